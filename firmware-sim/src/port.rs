//! The driver of a simulated endpoint. It owns the memory that frames are built in, and leaves every
//! decision to the world.
#![allow(unsafe_code)]

use crate::Node;
use crate::heap::Pages;
use crate::world::{Block, Notice, StationId};
use amring_core::driver::{
    Channel, Consumed, Directory, Doorbell, Event, Lane, Meters, Posted, RegionId, Rma, RxBatch, SharedMap,
    Transfer, TxBuffer, frame_bytes_max,
};
use amring_core::{Atomic, Capabilities, Error, Features, Name, Peer, Span};

/// As on a host.
pub(crate) const PAYLOAD_BYTES_MAX: usize = 64 << 10;

/// The empty polls of a blocking call on its way to sleep, which are spared the world's lock.
const QUIET_POLLS: u32 = 3;

pub(crate) struct Port {
    node: Node,
    station: StationId,
    /// Every transmit buffer of this endpoint. It holds one frame, which leaves as soon as it is published.
    scratch: Pages,
    /// The data of the last get that had no memory of its own.
    bounced: Vec<u8>,
    /// How many lanes this round has yet to offer. `None` between rounds.
    round: Option<usize>,
    /// A turn in which nothing is left to receive, and how many more polls may rely on that.
    quiet: (u64, u32),
}

impl Port {
    pub fn new(node: Node, station: StationId) -> Self {
        let scratch = Pages::new(frame_bytes_max(PAYLOAD_BYTES_MAX));
        Self { node, station, scratch, bounced: Vec::new(), round: None, quiet: (0, 0) }
    }

    fn open(&mut self, tx_buffer: &mut TxBuffer) {
        *tx_buffer = TxBuffer::new(self.scratch.span(), PAYLOAD_BYTES_MAX, Doorbell::ALWAYS);
    }
}

// SAFETY: transmit buffers lie in `scratch`, in which the core builds one frame at a time. A batch lies in a buffer
// of the world's, which this driver keeps alive, and which only its next `receive` changes.
unsafe impl Channel for Port {
    fn capabilities(&self, _peer: Peer) -> Capabilities {
        Capabilities { name: "sim", payload_bytes_max: PAYLOAD_BYTES_MAX, features: Features::OFFLOAD }
    }

    fn forget(&mut self, peer: Peer) -> bool {
        // The round may have counted a lane that goes with it.
        self.round = None;
        self.node.world.lock().forget(self.station, peer)
    }

    fn reserve(&mut self, peer: Peer, lane: Lane, _payload_bytes: usize, tx_buffer: &mut TxBuffer) -> bool {
        let has_room = self.node.ask(|world| world.grant(self.station, peer, lane));
        if has_room {
            self.open(tx_buffer);
        }
        has_room
    }

    fn kick(&mut self, peer: Peer, lane: Lane, tx_buffer: &mut TxBuffer) {
        let start = self.scratch.span().as_ptr().cast::<Block>();
        let blocks = (tx_buffer.cursor().addr() - start.addr()) / size_of::<Block>();
        // SAFETY: the transmit buffer's cursor lies in the scratch, and the core has finished the frame before it.
        let frame = unsafe { std::slice::from_raw_parts(start, blocks) };
        let stays_open = self.node.world.lock().send(self.station, peer, lane, frame);
        self.open(tx_buffer);
        if !stays_open {
            tx_buffer.close();
        }
    }

    fn receive(&mut self) -> Option<Event> {
        if self.quiet.0 == self.node.world.turn() && self.quiet.1 > 0 {
            (self.round, self.quiet.1) = (None, self.quiet.1 - 1);
            return None;
        }
        let event = self.node.ask(|world| {
            let is_first = self.round.is_none();
            let left = self.round.get_or_insert_with(|| world.ready_lanes(self.station));
            if *left > 0 {
                *left -= 1;
                let (peer, lane, blocks) = world.offer(self.station);
                // SAFETY: see the `impl`.
                let frames = unsafe { Span::new(blocks.as_mut_ptr().cast(), size_of_val(blocks)) };
                return Some(Event::Frames(RxBatch { peer, lane, frames, pool: Span::EMPTY }));
            }
            Some(match world.next_notice(self.station, is_first)? {
                Notice::Lost(peer) => Event::Lost(peer),
                Notice::SourceRead(ticket) => Event::SourceRead(ticket),
                Notice::Finished(ticket, result) => {
                    let lend = |data| {
                        self.bounced = data;
                        // SAFETY: the buffer is left alone until the next `receive`.
                        unsafe { Span::new(self.bounced.as_mut_ptr(), self.bounced.len()) }
                    };
                    Event::Finished(ticket, result.map(lend))
                }
            })
        });
        self.round.take_if(|_| event.is_none());
        event
    }

    fn release(&mut self, batch: &RxBatch, consumed: Consumed) {
        self.node.ask(|world| {
            world.release(self.station, batch.peer, batch.lane, consumed.bytes);
            if world.is_quiet(self.station) {
                self.quiet = (self.node.world.turn(), QUIET_POLLS);
            }
        });
    }

    fn disconnect(&mut self, peer: Peer) {
        self.node.world.lock().cut_off(self.station, peer);
    }

    fn count_into(&mut self, meters: Meters) {
        self.node.world.lock().set_meters(self.station, meters);
    }

    fn arm(&mut self) -> Option<u64> {
        self.round = None;
        None
    }

    fn reserve_payload(&mut self, _peer: Peer, _lane: Lane, _bytes: usize) -> Option<(u32, Span)> {
        None
    }

    fn disarm(&mut self) {}

    fn rma(&mut self) -> Option<&mut dyn Rma> {
        Some(self)
    }

    fn shared_map(&mut self) -> Option<&mut dyn SharedMap> {
        None
    }
}

// SAFETY: the world forgets registered and zero-copy memory when it is told to, and when this driver is dropped.
unsafe impl Rma for Port {
    fn register(&mut self, region: RegionId, memory: Span) -> Result<(), Error> {
        self.node.world.lock().set_region(self.station, region, Some(memory));
        Ok(())
    }

    fn deregister(&mut self, region: RegionId) {
        self.node.world.lock().set_region(self.station, region, None);
    }

    fn post(&mut self, transfer: &Transfer) -> Posted {
        self.node.ask(|world| world.offload(self.station, transfer))
    }

    fn awaits_rkey(&mut self, _peer: Peer) -> bool {
        false
    }

    fn post_atomic(&mut self, _get: &Transfer, _atomic: Atomic<u64>) -> Posted {
        Posted::Declined
    }

    fn abandon_atomics(&mut self, _peer: Peer) {}
}

impl Drop for Port {
    fn drop(&mut self) {
        self.node.world.lock().close(self.station);
    }
}

/// The world's names for one endpoint's peers.
pub(crate) struct Names(pub Node, pub StationId);

impl Directory for Names {
    fn resolve(&mut self, name: Name) -> Result<Peer, Error> {
        self.0.world.lock().resolve(self.1, name)
    }

    fn name(&self, peer: Peer) -> Name {
        self.0.world.lock().name(self.1, peer)
    }
}
