//! Two connections and a faulty link between them, in virtual time.

use crate::base::storage::Buffer;
use crate::driver::Lane;
use crate::reliable::{Config, Connection};
use crate::wire::buffer::TxBuffer;
use crate::wire::frame::{Header, Type, aligned};
use crate::{Peer, Storage};
use std::collections::BTreeMap;
use std::vec;
use std::vec::Vec;

fn mix(value: u64) -> u64 {
    let value = (value ^ (value >> 31)).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (value ^ (value >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 16
}

pub struct End {
    pub connection: Connection,
    pub memory: Buffer,
    tx_buffers: [TxBuffer; 2],
    payload_bytes_max: u64,
    /// Counts of frames, for each lane.
    pub to_send: [u64; 2],
    sent: [u64; 2],
    pub received: [u64; 2],
    pub reads: [bool; 2],
    pub verifies: bool,
}

impl End {
    pub fn new(config: &Config) -> Self {
        let memory = Storage::heap(&std::alloc::System).buffer(config.memory_bytes()).unwrap();
        Self {
            connection: Connection::new(config, memory.span()).unwrap(),
            memory,
            tx_buffers: [TxBuffer::closed(); 2],
            payload_bytes_max: config.payload_bytes_max as u64,
            to_send: [0; 2],
            sent: [0; 2],
            received: [0; 2],
            reads: [true; 2],
            verifies: true,
        }
    }

    pub fn send(&mut self, lane: Lane, payload: &[u8]) -> bool {
        let tx_buffer = &mut self.tx_buffers[lane as usize];
        if !tx_buffer.fits(payload.len()) && !self.connection.reserve(lane, payload.len(), tx_buffer) {
            return false;
        }
        let frame = tx_buffer.next(16 + aligned(payload.len())).unwrap();
        frame.skip(16).write(payload);
        assert!(tx_buffer.publish(frame, Header::new(Type::Medium, 7, 0, 16, payload.len())));
        self.connection.publish(lane, tx_buffer.cursor());
        true
    }

    /// The payload of a lane's frame number `index`.
    fn payload(&self, lane: Lane, index: u64) -> Vec<u8> {
        let key = mix(2 * index + lane as u64);
        let len =
            if key.is_multiple_of(5) { self.payload_bytes_max } else { key % (self.payload_bytes_max + 1) };
        (0..len).map(|at| mix(key + at) as u8).collect()
    }

    /// Handles frames one at a time, and sends as many as there is room for.
    fn work(&mut self, lane: Lane) {
        let at = lane as usize;
        while let Some(batch) = self.connection.batch(Peer(0), lane).filter(|_| self.reads[at]) {
            let mut frame = crate::wire::frame::Frame::EMPTY;
            let Ok(Some(rest)) = batch.read(batch.frames, &mut frame, &mut 0) else {
                return assert!(!self.verifies);
            };
            let bytes = batch.frames.len() - rest.len();
            assert!(!self.verifies || frame.payload == self.payload(lane, self.received[at]));
            self.received[at] += 1;
            self.connection.release(lane, bytes);
        }
        while self.sent[at] < self.to_send[at] && self.send(lane, &self.payload(lane, self.sent[at])) {
            self.sent[at] += 1;
        }
    }
}

/// The first three are percentages.
#[derive(Clone, Copy)]
pub struct Faults {
    pub lose: u64,
    pub repeat: u64,
    pub damage: u64,
    pub latency_ns: u64,
    pub jitter_ns: u64,
    pub bytes_max: usize,
    pub queue_max: usize,
}

pub struct Link {
    pub ends: [End; 2],
    pub faults: Faults,
    pub datagram_bytes: usize,
    pub now: u64,
    /// By sender.
    pub dropped: [u32; 2],
    /// By time of arrival and a unique number: the receiver and the bytes.
    flying: BTreeMap<(u64, u64), (usize, Vec<u8>)>,
    draws: u64,
}

impl Link {
    pub fn new(configs: [Config; 2], seed: u64) -> Self {
        let (bytes_max, queue_max) = (usize::MAX, usize::MAX);
        Self {
            ends: configs.each_ref().map(End::new),
            faults: Faults {
                lose: 0,
                repeat: 0,
                damage: 0,
                latency_ns: 20_000,
                jitter_ns: 0,
                bytes_max,
                queue_max,
            },
            datagram_bytes: 1400,
            now: 0,
            dropped: [0; 2],
            flying: BTreeMap::new(),
            draws: mix(seed),
        }
    }

    fn draw(&mut self, below: u64) -> u64 {
        self.draws += 1;
        mix(self.draws) % below
    }

    fn carry(&mut self, from: usize, datagram: &[u8]) {
        let faults = self.faults;
        let queued = self.flying.values().filter(|(to, _)| *to != from).count();
        if self.draw(100) < faults.lose || datagram.len() > faults.bytes_max || queued >= faults.queue_max {
            self.dropped[from] += 1;
            return;
        }
        for _ in 0..=u64::from(self.draw(100) < faults.repeat) {
            let mut bytes = datagram.to_vec();
            if self.draw(100) < faults.damage {
                bytes[self.draw(datagram.len() as u64) as usize] ^= 1 << self.draw(8);
            }
            let arrival = self.now + faults.latency_ns + self.draw(faults.jitter_ns + 1);
            self.flying.insert((arrival, self.draws), (from ^ 1, bytes));
        }
    }

    /// Jumps from event to event. True if none is left by the time `until`.
    pub fn run(&mut self, until: u64) -> bool {
        let mut buffer = vec![0; self.datagram_bytes];
        loop {
            for side in 0..2 {
                Lane::BOTH.into_iter().for_each(|lane| self.ends[side].work(lane));
                let is_due = self.ends[side].connection.next_deadline().is_some_and(|at| at <= self.now);
                while let Some(len) = self.ends[side].connection.transmit(self.now, &mut buffer) {
                    assert!(is_due);
                    self.carry(side, &buffer[..len]);
                }
                assert!(self.ends[side].connection.next_deadline().is_none_or(|at| at > self.now));
            }
            let arrival = self.flying.keys().next().map(|&(at, _)| at);
            let deadlines = self.ends.iter().filter_map(|end| end.connection.next_deadline());
            let Some(next) = deadlines.chain(arrival).min() else { return true };
            self.now = next.min(until);
            if next > until {
                return false;
            }
            if arrival == Some(next) {
                let (_, (to, bytes)) = self.flying.pop_first().unwrap();
                let outcome = self.ends[to].connection.receive(self.now, &bytes);
                assert!(outcome.is_ok() || self.faults.damage > 0, "{outcome:?}");
            }
        }
    }
}
