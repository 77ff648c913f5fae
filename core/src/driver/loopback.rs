//! The driver of an endpoint whose only peer is itself.
#![allow(unsafe_code)]

use crate::base::error::at_most;
use crate::base::storage::Buffer;
use crate::driver::{
    Capabilities, Channel, Consumed, Event, Features, Guarded, Lane, Meters, Rma, SharedMap,
};
use crate::wire::buffer::{Doorbell, RxBatch, TxBuffer};
use crate::wire::frame::frame_bytes_max;
use crate::wire::ring::{Reader, Ring, Writer};
use crate::{Error, Peer, Span, Storage};

/// Two private rings. A message waits in its ring until the next poll, as it would from any peer.
pub struct Loopback {
    lanes: [(Writer, Reader); 2],
    next_lane: usize,
    payload_bytes_max: usize,
    _memory: Buffer,
}

impl Loopback {
    /// The driver of rank 0 in a job of one, with rings just long enough for one such payload.
    pub fn new(storage: &mut Storage, payload_bytes_max: usize) -> Result<Guarded<Self>, Error> {
        at_most(payload_bytes_max, 1 << 29)?;
        let ring_bytes = frame_bytes_max(payload_bytes_max).next_power_of_two();
        let memory = storage.buffer(2 * ring_bytes + 8)?;
        let lanes = [0, 1].map(|lane| {
            let span = memory.span();
            let ring =
                Ring::new(span.part(lane * ring_bytes, ring_bytes), span.part(2 * ring_bytes + 4 * lane, 4));
            (Writer::new(ring, payload_bytes_max, Doorbell::NEVER), Reader::new(ring))
        });
        Ok(Self { lanes, next_lane: 0, payload_bytes_max, _memory: memory }.into())
    }

    /// What this driver offers with such a limit.
    pub const fn describe(payload_bytes_max: usize) -> Capabilities {
        Capabilities { name: "loopback", payload_bytes_max, features: Features::DIRECT }
    }
}

// SAFETY: the rings lie in `_memory`, which lives as long as the driver, and are aligned by `Buffer`.
unsafe impl Channel for Loopback {
    fn capabilities(&self, _peer: Peer) -> Capabilities {
        Self::describe(self.payload_bytes_max)
    }

    fn reserve(&mut self, _peer: Peer, lane: Lane, payload_bytes: usize, tx_buffer: &mut TxBuffer) -> bool {
        self.lanes[lane as usize].0.reserve(tx_buffer, frame_bytes_max(payload_bytes))
    }

    fn kick(&mut self, _peer: Peer, _lane: Lane, _tx_buffer: &mut TxBuffer) {}

    fn receive(&mut self) -> Option<Event> {
        while let Some(&lane) = Lane::BOTH.get(self.next_lane) {
            self.next_lane += 1;
            let reader = &self.lanes[lane as usize].1;
            if reader.is_ready() {
                return Some(Event::Frames(RxBatch {
                    peer: Peer(0),
                    lane,
                    frames: reader.frames(),
                    pool: Span::EMPTY,
                }));
            }
        }
        self.next_lane = 0;
        None
    }

    fn release(&mut self, batch: &RxBatch, consumed: Consumed) {
        self.lanes[batch.lane as usize].1.release(consumed.bytes);
    }

    fn arm(&mut self) -> Option<u64> {
        self.next_lane = 0;
        None
    }

    fn reserve_payload(&mut self, _peer: Peer, _lane: Lane, _bytes: usize) -> Option<(u32, Span)> {
        None
    }

    fn disconnect(&mut self, _peer: Peer) {}

    fn forget(&mut self, _peer: Peer) -> bool {
        false
    }

    fn count_into(&mut self, _meters: Meters) {}

    fn disarm(&mut self) {}

    fn rma(&mut self) -> Option<&mut dyn Rma> {
        None
    }

    fn shared_map(&mut self) -> Option<&mut dyn SharedMap> {
        None
    }
}
