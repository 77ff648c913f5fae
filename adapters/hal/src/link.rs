//! The transport: a reliable connection to the other end, and a loopback to this one.
#![allow(unsafe_code)]

use crate::framing::{Decoder, Encoder, PACKET_BYTES_MAX};
use crate::{Broken, Wire};
use amring_core::driver::{
    Channel, Consumed, Event, Guarded, Lane, Loopback, Meters, Rma, RxBatch, SharedMap, TxBuffer,
};
use amring_core::reliable::{self, Connection};
use amring_core::{Capabilities, Error, Features, Peer, Rank, Span, Storage};

/// One exchange with the wire takes in at most this much, and one call makes at most so many.
const CHUNK_BYTES: usize = 32;
const EXCHANGES_MAX: usize = 4 * PACKET_BYTES_MAX;

/// One end of a link.
#[derive(Clone, Copy, Debug)]
pub struct LinkConfig {
    /// This end: 0 or 1.
    pub rank: Rank,
    /// Sizes and timers. Both ends have the same `payload_bytes_max`.
    pub reliable: reliable::Config,
    /// How long the peer may leave a packet unanswered before it is lost. By default 10 s, or the time of
    /// 256 packets if that is longer.
    pub silence_ns_max: Option<u64>,
    /// The longest that the endpoint sleeps without looking at the wire. By default one packet's time.
    pub nap_ns: u64,
}

impl LinkConfig {
    /// Timers that suit a wire of this speed, at ten bits a byte.
    pub const fn new(rank: Rank, payload_bytes_max: usize, bits_per_second: core::num::NonZeroU32) -> Self {
        let packet_ns = PACKET_BYTES_MAX as u64 * 10 * 1_000_000_000 / bits_per_second.get() as u64;
        let reliable = reliable::Config {
            ack_delay_ns: packet_ns,
            round_trip_ns: 8 * packet_ns,
            timeout_ns_min: 4 * packet_ns,
            timeout_ns_max: 32 * packet_ns,
            ..reliable::Config::new(payload_bytes_max)
        };
        let silence_ns_max = if 256 * packet_ns > 10_000_000_000 { 256 * packet_ns } else { 10_000_000_000 };
        Self { rank, reliable, silence_ns_max: Some(silence_ns_max), nap_ns: packet_ns }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Health {
    Working,
    /// The frames that did arrive are still being handled.
    Broken,
    Lost,
}

/// The transport of a job of two over `W`, with `C` as its clock.
pub struct Link<W, C> {
    wire: W,
    clock: C,
    config: LinkConfig,
    connection: Connection,
    loopback: Loopback,
    encoder: Encoder,
    decoder: Decoder,
    health: Health,
    /// The lane that this round offers next. After both come the loopback's.
    next_lane: usize,
    handled: bool,
    meters: Meters,
}

impl<W: Wire, C: FnMut() -> u64 + Send> Link<W, C> {
    /// `clock` gives nanoseconds. `memory` starts at a multiple of 16, has
    /// [`memory_bytes`](reliable::Config::memory_bytes), and outlives the link.
    pub fn new(
        storage: &mut Storage,
        config: &LinkConfig,
        memory: Span,
        wire: W,
        clock: C,
    ) -> Result<Guarded<Self>, Error> {
        if config.rank.0 > 1 {
            return Err(Error::NoSuchRank { rank: config.rank.0, size: 2 });
        }
        if !config.reliable.checksum {
            return Err(Error::Invalid("a link tells packets from noise by their checksums"));
        }
        Ok(Guarded::from(Self {
            wire,
            clock,
            config: *config,
            connection: Connection::new(&config.reliable, memory)?,
            // SAFETY: it gets only the calls that the core makes on this link.
            loopback: unsafe { Loopback::new(storage, config.reliable.payload_bytes_max)?.into_inner() },
            encoder: Encoder::EMPTY,
            decoder: Decoder::EMPTY,
            health: Health::Working,
            next_lane: 0,
            handled: false,
            meters: Meters::default(),
        }))
    }

    fn other(&self) -> Peer {
        Peer(1 - self.config.rank.0)
    }

    fn pump(&mut self) {
        let before = self.connection.statistics();
        if self.health == Health::Working && self.exchange().is_err() {
            self.health = Health::Broken;
        }
        let after = self.connection.statistics();
        self.meters.retransmissions.add(after.retransmitted.wrapping_sub(before.retransmitted).into());
        self.meters.discarded_packets.add(after.rejected.wrapping_sub(before.rejected).into());
    }

    /// Moves bytes until the wire is idle in both directions.
    fn exchange(&mut self) -> Result<(), Broken> {
        let now = (self.clock)();
        for _ in 0..EXCHANGES_MAX {
            let mut chunk = [0; CHUNK_BYTES];
            let outgoing = self.encoder.unsent(|buffer| self.connection.transmit(now, buffer));
            let moved = self.wire.exchange(outgoing, &mut chunk)?;
            self.encoder.advance(moved.sent);
            for &byte in &chunk[..moved.received] {
                if let Some(datagram) = self.decoder.push(byte) {
                    // The connection counts what it rejects, and the peer sends that again.
                    let _ = self.connection.receive(now, datagram);
                }
            }
            if moved.sent == 0 && chunk[..moved.received].iter().all(|&byte| byte == 0) {
                break;
            }
        }
        let silent = self.config.silence_ns_max.is_some_and(|max| self.connection.unanswered_ns(now) > max);
        if silent || self.connection.is_garbled() { Err(Broken) } else { Ok(()) }
    }
}

// SAFETY: every transmit buffer and batch is the connection's or the loopback's, whose memory lasts as long as they.
unsafe impl<W: Wire, C: FnMut() -> u64 + Send> Channel for Link<W, C> {
    fn capabilities(&self, _peer: Peer) -> Capabilities {
        let payload_bytes_max = self.config.reliable.payload_bytes_max;
        Capabilities { name: "wire", payload_bytes_max, features: Features::empty() }
    }

    fn reserve(&mut self, peer: Peer, lane: Lane, payload_bytes: usize, tx_buffer: &mut TxBuffer) -> bool {
        if peer == self.other() {
            self.connection.reserve(lane, payload_bytes, tx_buffer)
        } else {
            self.loopback.reserve(peer, lane, payload_bytes, tx_buffer)
        }
    }

    /// The loopback's transmit buffers never ask for this.
    fn kick(&mut self, _peer: Peer, lane: Lane, tx_buffer: &mut TxBuffer) {
        self.connection.publish(lane, tx_buffer.cursor());
        self.pump();
    }

    fn receive(&mut self) -> Option<Event> {
        if self.next_lane == 0 {
            self.pump();
            self.handled = false;
        }
        while let Some(&lane) = Lane::BOTH.get(self.next_lane) {
            self.next_lane += 1;
            if let Some(batch) =
                self.connection.batch(self.other(), lane).filter(|_| self.health != Health::Lost)
            {
                return Some(Event::Frames(batch));
            }
        }
        if let Some(Event::Frames(batch)) = self.loopback.receive() {
            return Some(Event::Frames(RxBatch { peer: self.config.rank.into(), ..batch }));
        }
        self.next_lane = 0;
        (self.health == Health::Broken && !self.handled).then(|| {
            self.health = Health::Lost;
            Event::Lost(self.other())
        })
    }

    fn release(&mut self, batch: &RxBatch, consumed: Consumed) {
        if batch.peer == self.other() {
            self.connection.release(batch.lane, consumed.bytes);
            self.handled |= consumed.bytes > 0;
        } else {
            self.loopback.release(batch, consumed);
        }
    }

    fn disconnect(&mut self, _peer: Peer) {
        self.health = Health::Lost;
    }

    fn count_into(&mut self, meters: Meters) {
        self.meters = meters;
    }

    fn arm(&mut self) -> Option<u64> {
        self.next_lane = 0;
        self.loopback.arm();
        let now = (self.clock)();
        // Work that is due already waits for room on the wire.
        let due = self.connection.next_deadline().filter(|&at| at > now).map_or(u64::MAX, |at| at - now);
        (self.health != Health::Lost).then_some(due.min(self.config.nap_ns))
    }

    fn reserve_payload(&mut self, _peer: Peer, _lane: Lane, _bytes: usize) -> Option<(u32, Span)> {
        None
    }

    fn forget(&mut self, _peer: Peer) -> bool {
        false
    }

    fn disarm(&mut self) {}

    fn rma(&mut self) -> Option<&mut dyn Rma> {
        None
    }

    fn shared_map(&mut self) -> Option<&mut dyn SharedMap> {
        None
    }
}
