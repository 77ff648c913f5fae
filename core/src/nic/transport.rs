//! The driver of either side of a window.
#![allow(unsafe_code)]

use super::lane_ring::{End, LaneRing};
use super::layout::{Block, other};
use super::session::{Offer, Session};
use super::{DEVICE, Geometry, HOST, Hooks, LINE_BYTES, Loss};
use crate::base::storage::{Buffer, Owned};
use crate::driver::{
    Channel, Consumed, Event, FRAME_ALIGNMENT, Guarded, Lane, Meters, Rma, RxBatch, SharedMap, TxBuffer,
};
use crate::{Capabilities, Error, Features, Peer, Rank, Span, Storage};
use core::sync::atomic::Ordering;

/// Carries frames between [`HOST`] and [`DEVICE`] through a window, and from each to itself.
///
/// It takes about four payloads and 1 KiB of storage. Dropping it tells the other side that this one has
/// stopped. The window outlives it, and this side touches the window through nothing else.
pub struct WindowTransport<H: Hooks> {
    session: Session<H>,
    /// By peer, and then by lane.
    rings: Owned<[LaneRing]>,
    /// The rings to this side itself.
    _private: Buffer,
    payload_bytes_max: usize,
    other: Peer,
    /// The ring that this round offers next.
    next: u8,
    /// The other side had stopped when this round began, and nothing of its has been handled since.
    drained: bool,
    lost: bool,
}

impl<H: Hooks> WindowTransport<H> {
    /// The firmware's side. It formats `window`, whatever that held, and returns at once: sends find no
    /// room until a host has come. After that host is lost, a new transport serves the next one.
    #[inline]
    pub fn device(
        storage: &mut Storage,
        window: Span,
        geometry: Geometry,
        mut hooks: H,
    ) -> Result<Guarded<Self>, Error> {
        Self::new(storage, &Offer::make(window, geometry, &mut hooks)?, DEVICE, hooks)
    }

    /// The host's side.
    pub fn host(storage: &mut Storage, offer: Offer, hooks: H) -> Result<Guarded<Self>, Error> {
        Self::new(storage, &offer, HOST, hooks)
    }

    #[inline]
    fn new(storage: &mut Storage, offer: &Offer, me: Rank, hooks: H) -> Result<Guarded<Self>, Error> {
        let own_ring_bytes = (offer.geometry.payload_bytes_max + LINE_BYTES).next_power_of_two();
        let private = storage.buffer(2 * (FRAME_ALIGNMENT + own_ring_bytes))?;
        let mut rings = storage.table(4, |_| LaneRing::CLOSED)?;
        open(&mut rings, offer, me, private.span());
        Ok(Guarded(Self {
            session: Session::open(offer, me, hooks),
            rings,
            _private: private,
            payload_bytes_max: offer.geometry.payload_bytes_max,
            other: other(me).into(),
            next: 0,
            drained: false,
            lost: false,
        }))
    }

    /// The next batch of this round.
    fn next_batch(&mut self) -> Result<Option<RxBatch>, Loss> {
        if self.next == 0 && !self.lost {
            self.session.refresh();
            self.drained = self.session.has_stopped();
            if self.session.is_joined()? && !self.drained {
                self.session.watch()?;
            }
        }
        while let Some(ring) = self.rings.get(usize::from(self.next)) {
            let (peer, lane) = (Peer((self.next / 2).into()), Lane::BOTH[usize::from(self.next % 2)]);
            self.next += 1;
            // A position counts only if the session held both before and after it was loaded.
            let (had_met, arrived) = (self.session.met || peer != self.other, ring.arrived());
            if !had_met || arrived.is_ok_and(Span::is_empty) || !self.reaches(peer)? {
                continue;
            }
            let frames = arrived?;
            if peer == self.other {
                self.session.hooks.invalidate(frames);
            }
            // The core would wait for ever at a first word of zero.
            if frames.load(Ordering::Relaxed) == 0 {
                return Err(Loss::Garbled);
            }
            return Ok(Some(RxBatch { peer, lane, frames, pool: Span::EMPTY }));
        }
        self.next = 0;
        if self.drained && !self.lost { Err(Loss::Stopped) } else { Ok(None) }
    }

    fn reaches(&mut self, peer: Peer) -> Result<bool, Loss> {
        Ok(peer != self.other || (!self.lost && self.session.is_joined()?))
    }

    fn lose(&mut self, why: Loss) {
        self.lost = true;
        self.session.close();
        self.session.hooks.lost(why);
    }
}

/// Each half of `private` is the positions and then the ring of a lane from `me` to itself.
#[inline(never)]
fn open(rings: &mut [LaneRing], offer: &Offer, me: Rank, private: Span) {
    for lane in Lane::BOTH {
        let half = private.part(lane as usize * (private.len() / 2), private.len() / 2);
        let own = End { ring: half.skip(FRAME_ALIGNMENT), positions: half };
        rings[index(me.into(), lane)].open(own, own);
        let end = |writer| End {
            ring: offer.geometry.ring(offer.window, writer, lane),
            positions: Block::of(offer.window, writer).positions(lane),
        };
        rings[index(other(me).into(), lane)].open(end(me), end(other(me)));
    }
}

fn index(peer: Peer, lane: Lane) -> usize {
    2 * peer.index() + lane as usize
}

// SAFETY: the rings lie in the window, whose maker keeps it valid, or in `_private`. Both are aligned, a
// ring has one writer, and that writes only what the reader has released.
unsafe impl<H: Hooks> Channel for WindowTransport<H> {
    fn capabilities(&self, _peer: Peer) -> Capabilities {
        Capabilities {
            name: "window",
            payload_bytes_max: self.payload_bytes_max,
            features: Features::empty(),
        }
    }

    fn reserve(&mut self, peer: Peer, lane: Lane, payload_bytes: usize, tx_buffer: &mut TxBuffer) -> bool {
        self.session.refresh();
        if self.reaches(peer) != Ok(true) {
            return false;
        }
        let reserved =
            self.rings[index(peer, lane)].reserve(tx_buffer, payload_bytes, self.payload_bytes_max);
        self.kick(peer, lane, tx_buffer);
        reserved
    }

    fn kick(&mut self, peer: Peer, lane: Lane, tx_buffer: &mut TxBuffer) {
        let ring = &mut self.rings[index(peer, lane)];
        let frames = ring.unpublished(tx_buffer);
        if peer != self.other {
            ring.publish(frames.len());
        } else if !frames.is_empty() {
            self.session.hooks.write_back(frames);
            ring.publish(frames.len());
            self.session.announce();
        }
    }

    fn receive(&mut self) -> Option<Event> {
        match self.next_batch() {
            Ok(batch) => batch.map(Event::Frames),
            Err(why) => {
                self.lose(why);
                Some(Event::Lost(self.other))
            }
        }
    }

    fn release(&mut self, batch: &RxBatch, consumed: Consumed) {
        self.rings[index(batch.peer, batch.lane)].release(consumed.bytes);
        if batch.peer == self.other && consumed.bytes > 0 {
            self.drained = false;
            self.session.announce();
        }
    }

    fn disconnect(&mut self, _peer: Peer) {
        self.lose(Loss::Garbled);
    }

    fn arm(&mut self) -> Option<u64> {
        self.next = 0;
        self.session.hooks.arm()
    }

    fn reserve_payload(&mut self, _peer: Peer, _lane: Lane, _bytes: usize) -> Option<(u32, Span)> {
        None
    }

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
