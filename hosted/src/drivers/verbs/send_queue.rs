//! Counting work requests, so that neither a queue pair nor the completion queue ever overflows.
//!
//! A request keeps its place until it, or a later one, has been seen to complete. Only the last of a chain is
//! ever signalled, and only if somebody waits for it or places are running out.

use super::queues::{CHAIN_MAX, QueuePair, Work};
use super::sys::{IBV_SEND_INLINE, IBV_SEND_SIGNALED, ibv_sge};
use amring_core::Span;
use std::io;

/// The places of all of an endpoint's queue pairs together, beside one each. After an error every request completes,
/// signalled or not.
pub(super) struct Places {
    pub total: usize,
    pub taken: usize,
}

pub(super) struct SendQueue {
    pub pair: QueuePair,
    /// The ids of the latest request, the latest signalled one, and the latest that has ended. They start at 1.
    pub posted: u64,
    signalled: u64,
    ended: u64,
}

impl SendQueue {
    pub fn new(pair: QueuePair) -> Self {
        Self { pair, posted: 0, signalled: 0, ended: 0 }
    }

    #[inline]
    pub fn in_flight(&self) -> usize {
        (self.posted - self.ended) as usize
    }

    /// How long the next chain may be. A queue grows only while it has fewer places than are free, and may always
    /// have one signalled request, so peers that have gone silent hold up only themselves.
    #[inline]
    pub fn room(&self, places: &Places) -> usize {
        let share = places.total.saturating_sub(places.taken + self.in_flight());
        let share = share.max((self.signalled <= self.ended).into());
        share.min(self.pair.depth - self.in_flight()).min(CHAIN_MAX)
    }

    /// The start of a request that carries `bytes` inside it, if they fit.
    #[inline]
    pub fn inline(&self, bytes: Span) -> Option<Work> {
        let local =
            ibv_sge { addr: bytes.as_ptr().expose_provenance() as u64, length: bytes.len() as u32, lkey: 0 };
        (bytes.len() <= self.pair.inline_bytes_max).then(|| Work {
            flags: IBV_SEND_INLINE,
            local,
            ..Work::default()
        })
    }

    #[inline(always)]
    pub fn post(&mut self, chain: &mut [Work], is_awaited: bool, places: &mut Places) -> io::Result<()> {
        places.taken += chain.len();
        for work in chain.iter_mut() {
            self.posted += 1;
            work.id = self.posted;
        }
        let Some(last) = chain.last_mut() else { return Ok(()) };
        // Idle connections keep their unsignalled requests, so those get at most half of all places.
        let is_short =
            (self.posted - self.signalled) as usize >= self.pair.depth / 4 || places.taken > places.total / 2;
        if is_awaited || is_short {
            (last.flags, self.signalled) = (last.flags | IBV_SEND_SIGNALED, self.posted);
        }
        self.pair.post(chain)
    }

    /// Request `id` has ended, and so have all before it. Returns how many that makes.
    #[inline]
    pub fn end(&mut self, id: u64, places: &mut Places) -> usize {
        let count = id.min(self.posted).saturating_sub(self.ended);
        (self.ended, places.taken) = (self.ended + count, places.taken - count as usize);
        count as usize
    }
}
