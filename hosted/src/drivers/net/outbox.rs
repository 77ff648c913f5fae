//! Frames to one peer on one lane, from when the core builds them until a socket or a device has taken them.
//!
//! The core fills its transmit buffer with no lock. Whoever holds the driver's lock, on either thread, finds the
//! frames by their headers, so the room after them is all zero. An empty outbox starts again at its first
//! byte: light traffic stays in one page, and in the cache.

use super::Coalescer;
use crate::drivers::PAYLOAD_BYTES_MAX;
use crate::sys::error::{Doing, StartError};
use crate::sys::socket::Pages;
use amring_core::Span;
use amring_core::driver::{TxBuffer, published_bytes};

pub(crate) struct Outbox {
    memory: Pages,
    /// Where the consumed frames end, and where those that have been found end.
    consumed: usize,
    found: usize,
}

impl Outbox {
    /// `bytes` is a multiple of 16, and holds at least the longest frame.
    pub fn new(bytes: usize) -> Result<Self, StartError> {
        Ok(Self { memory: Pages::new(bytes).doing("make a peer's buffers")?, consumed: 0, found: 0 })
    }

    /// Gives `tx_buffer` all the room there is, and says whether that is `bytes` or more. The frames that are
    /// not yet consumed may then grow to `allowance`, a multiple of 16.
    pub fn reserve(
        &mut self,
        tx_buffer: &mut TxBuffer,
        bytes: usize,
        allowance: usize,
        coalescer: &Coalescer,
    ) -> bool {
        let memory = self.memory.span();
        self.found = tx_buffer.cursor().addr().saturating_sub(memory.as_ptr().addr());
        if self.found == self.consumed {
            memory.part(0, self.found).zero();
            (self.consumed, self.found) = (0, 0);
        }
        let end = self.consumed.saturating_add(allowance).clamp(self.found, memory.len());
        #[allow(unsafe_code)]
        // SAFETY: a driver keeps a peer's coalescer for as long as its outboxes, which the buffer points into.
        let doorbell = unsafe { coalescer.doorbell() };
        *tx_buffer = TxBuffer::new(memory.part(self.found, end - self.found), PAYLOAD_BYTES_MAX, doorbell);
        tx_buffer.room() >= bytes
    }

    /// The whole frames that are not yet consumed, or as many of them as fit in `limit`.
    #[inline(always)]
    pub fn published(&mut self, limit: usize) -> Span {
        let memory = self.memory.span();
        self.found += published_bytes(memory.skip(self.found));
        let frames = memory.part(self.consumed, self.found - self.consumed);
        if frames.len() <= limit { frames } else { frames.part(0, published_bytes(frames.part(0, limit))) }
    }

    /// The first `bytes` of what is published, in whole frames, are no longer needed.
    pub fn consume(&mut self, bytes: usize) {
        self.consumed += bytes;
        debug_assert!(self.consumed <= self.found);
    }
}
