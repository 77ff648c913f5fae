//! Links that lose, repeat, reorder and damage datagrams, under the core's reliable delivery.
//!
//! Each link's sender has a [`Connection`], which runs whatever its rank is doing, as on a host's service
//! thread. Only a run with such a fault uses them.

use super::World;
use super::channels::{Block, Channel};
use super::event_queue::{Event, EventQueue, NEVER};
use crate::heap::Pages;
use crate::port::PAYLOAD_BYTES_MAX;
use crate::{Disruption, Incident};
use amring_core::driver::{Lane, Meters, TxBuffer, frame_bytes_max};
use amring_core::reliable::{Config, Connection};
use amring_core::{Peer, Rank};
use std::collections::BTreeMap;
use zerocopy::IntoBytes;

/// A sender that has had no answer for this many ticks leaves a cut link alone until something heals, so
/// that a cut that never does ends as a deadlock.
const PROBING_TICKS: u64 = 1 << 16;

struct End {
    connection: Connection,
    memory: Pages,
    /// Its earliest `Timer`.
    due: u64,
    /// When its last datagram arrives. Only a fault lets a later one arrive sooner.
    last_arrival: u64,
}

impl End {
    /// Copies as many of the channel's frames into the connection as it has room for.
    fn load(&mut self, lane: Lane, channel: &mut Channel) {
        let (memory, mut window) = (self.memory.span(), TxBuffer::closed());
        while let Some(&(_, blocks)) = channel.flights.front() {
            let bytes = blocks * size_of::<Block>();
            if !self.connection.reserve(lane, bytes.saturating_sub(frame_bytes_max(0)), &mut window) {
                return;
            }
            let room = memory.skip(window.cursor().addr() - memory.as_ptr().addr());
            room.write(channel.sent.make_contiguous()[..blocks].as_bytes());
            self.connection.publish(lane, room.skip(bytes).as_ptr());
            channel.sent.drain(..blocks);
            channel.flights.pop_front();
            window = TxBuffer::closed();
        }
    }

    /// Copies the frames that have come out of the connection. True if there were any.
    fn unload(&mut self, lane: Lane, channel: &mut Channel) -> bool {
        let before = channel.arrived.len();
        while let Some(batch) = self.connection.batch(Peer(0), lane) {
            let start = channel.arrived.len();
            channel.arrived.resize(start + batch.frames.len() / size_of::<Block>(), Block::default());
            batch.frames.read(channel.arrived[start..].as_mut_bytes());
            self.connection.release(lane, batch.frames.len());
        }
        channel.arrived.len() > before
    }
}

pub(super) struct Datagrams {
    pub are_used: bool,
    pub harmed: u64,
    config: Config,
    /// As long as the longest datagram.
    buffer: Vec<u8>,
    ends: BTreeMap<u32, End>,
    /// Each with its link.
    flights: BTreeMap<u32, (u32, Vec<u8>)>,
    launched: u32,
}

impl Datagrams {
    /// The seed also decides the sizes of datagrams and buffers, and how soon the counters wrap.
    pub fn new(incidents: &[Incident], event_queue: &mut EventQueue) -> Self {
        let are_used = incidents.iter().any(|incident| incident.disruption.is_lossy());
        let ticks = |count: u64| (count * event_queue.tick).min(600_000_000_000);
        let buffer_bytes = frame_bytes_max(PAYLOAD_BYTES_MAX) * event_queue.random.u32(1..=2) as usize;
        let config = Config {
            send_bytes: buffer_bytes,
            receive_bytes: buffer_bytes,
            checksum: incidents
                .iter()
                .any(|incident| matches!(incident.disruption, Disruption::Corruption(_))),
            ack_delay_ns: ticks(4),
            round_trip_ns: ticks(16),
            timeout_ns_min: ticks(32),
            timeout_ns_max: ticks(4096),
            origin: u32::MAX - (event_queue.random.u32(..1 << 20) >> event_queue.random.u32(..20)),
            ..Config::new(PAYLOAD_BYTES_MAX)
        };
        let buffer = vec![0; [548, 1472, 8972][event_queue.random.u32(..3) as usize]];
        Self {
            are_used,
            harmed: 0,
            config,
            buffer,
            ends: BTreeMap::new(),
            flights: BTreeMap::new(),
            launched: 0,
        }
    }

    fn end(&mut self, link: u32) -> &mut End {
        self.ends.entry(link).or_insert_with(|| {
            let memory = Pages::new(self.config.memory_bytes());
            let connection = Connection::new(&self.config, memory.span()).expect("the sizes are sound");
            End { connection, memory, due: NEVER, last_arrival: 0 }
        })
    }
}

impl World {
    /// Has the link's sender transmit once the present turn is over, so that its frames are packed.
    pub(super) fn transmit_soon(&mut self, link: u32) {
        self.set_timer(link, self.event_queue.now);
    }

    fn set_timer(&mut self, link: u32, due: u64) {
        let (end, due) = (self.datagrams.end(link), due.max(self.event_queue.now));
        if due < end.due {
            end.due = due;
            self.event_queue.at(due, Event::Timer(link));
        }
    }

    fn ranks_of(&self, link: u32) -> (Rank, Rank) {
        let channel = &self.channels[2 * link as usize];
        (self.rank_of(channel.from), self.rank_of(channel.to))
    }

    /// Those of the link's sender.
    fn meters(&self, link: u32) -> &Meters {
        &self.stations[self.channels[2 * link as usize].from as usize].meters
    }

    /// Whether the link's sender has crashed, or has stopped listening to its receiver.
    fn has_given_up(&self, link: u32) -> bool {
        let Channel { from, to, .. } = self.channels[2 * link as usize];
        self.ranks.has_crashed(self.rank_of(from)) || self.stations[from as usize].severed.contains(&to)
    }

    pub(super) fn take_timer(&mut self, link: u32) {
        let (now, (from, to)) = (self.event_queue.now, self.ranks_of(link));
        let end = self.datagrams.end(link);
        if end.due > now {
            return;
        }
        let is_silent = end.connection.unanswered_ns(now) > PROBING_TICKS * self.event_queue.tick;
        let event = Event::Timer(link);
        if is_silent
            && (self.active_faults.parks(from, to, event) || self.active_faults.parks(to, from, event))
        {
            return;
        }
        end.due = NEVER;
        if !self.has_given_up(link) && self.count_step() {
            self.transmit(link);
        }
    }

    fn transmit(&mut self, link: u32) {
        for (lane, channel) in Lane::BOTH.into_iter().zip(&mut self.channels[2 * link as usize..]) {
            self.datagrams.end(link).load(lane, channel);
        }
        let repeated = self.datagrams.end(link).connection.statistics().retransmitted;
        let mut buffer = std::mem::take(&mut self.datagrams.buffer);
        while let Some(len) = self.datagrams.end(link).connection.transmit(self.event_queue.now, &mut buffer)
        {
            self.launch(link, buffer[..len].to_vec());
        }
        self.datagrams.buffer = buffer;
        let connection = &self.datagrams.end(link).connection;
        let (deadline, statistics) = (connection.next_deadline(), connection.statistics());
        self.meters(link).retransmissions.add(statistics.retransmitted.wrapping_sub(repeated).into());
        self.set_timer(link, deadline.unwrap_or(NEVER));
    }

    fn launch(&mut self, link: u32, mut datagram: Vec<u8>) {
        let (from, to) = self.ranks_of(link);
        let sender = &mut self.stations[self.channels[2 * link as usize].from as usize];
        let end = self.datagrams.end(link);
        end.last_arrival =
            end.last_arrival.max(self.event_queue.arrival(&mut sender.free_at, datagram.len()));
        let (mut due, mut copies) = (end.last_arrival, 1);
        let (random, late) = (&mut self.event_queue.random, 32 * self.event_queue.tick);
        for disruption in self.active_faults.active() {
            match *disruption {
                Disruption::Loss(share) if random.u8(..100) < share => copies = 0,
                Disruption::Duplication(share) if random.u8(..100) < share => copies *= 2,
                Disruption::Reordering(share) if random.u8(..100) < share => due += random.u64(1..late),
                Disruption::Corruption(share) if random.u8(..100) < share => {
                    let bit = random.u32(..8 * datagram.len() as u32);
                    datagram[bit as usize / 8] ^= 1 << (bit % 8);
                }
                _ if disruption.cuts(from, to) => copies = 0,
                _ => continue,
            }
            self.datagrams.harmed += 1;
        }
        for datagram in std::iter::repeat_n(datagram, copies) {
            self.datagrams.launched = self.datagrams.launched.wrapping_add(1);
            self.datagrams.flights.insert(self.datagrams.launched, (link, datagram));
            self.event_queue.at(due, Event::Datagram(self.datagrams.launched));
            due += self.event_queue.jitter();
        }
    }

    pub(super) fn take_datagram(&mut self, id: u32) {
        let (from, to) = self.ranks_of(self.datagrams.flights[&id].0);
        if self.active_faults.parks(from, to, Event::Datagram(id)) {
            return;
        }
        let Some((link, datagram)) = self.datagrams.flights.remove(&id) else { return };
        let back = link ^ 1;
        if self.has_given_up(back) {
            return;
        }
        if self.datagrams.end(back).connection.receive(self.event_queue.now, &datagram).is_err() {
            return self.meters(back).discarded_packets.add(1);
        }
        for (lane, channel) in Lane::BOTH.into_iter().zip(2 * link..) {
            if self.datagrams.end(back).unload(lane, &mut self.channels[channel as usize]) {
                self.announce(channel);
            }
        }
        self.transmit(back);
    }
}
