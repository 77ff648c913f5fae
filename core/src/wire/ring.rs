//! A ring of frames with one writer and one reader, on 32-bit loads and stores alone.
//!
//! Free space is all zero, so the reader polls the very word that publishes the next frame, and a message
//! costs one cache line. The reader zeroes what it has handled in bulk, every quarter ring and at each
//! wrap, and only then publishes its position. A frame never wraps: the writer skips to the start.
//!
//! Positions count bytes and wrap at 2³². Neither side trusts the other's with an access.

use crate::Span;
use crate::wire::buffer::{Doorbell, TxBuffer};
use crate::wire::frame::{FRAME_ALIGNMENT, Header, Type};
use core::sync::atomic::Ordering;

/// Where a ring lies. Both parts start zeroed.
#[derive(Clone, Copy, Debug)]
pub struct Ring {
    frames: Span,
    released: Span,
}

impl Ring {
    /// `frames` starts at a multiple of 16, and its length is a power of two from 16 bytes to 1 GiB.
    /// `released` is the 32-bit word for the reader's position, best on a cache line of its own.
    pub fn new(frames: Span, released: Span) -> Self {
        assert!(frames.len().is_power_of_two() && (FRAME_ALIGNMENT..=1 << 30).contains(&frames.len()));
        assert!(frames.as_ptr().addr().is_multiple_of(FRAME_ALIGNMENT));
        Self { frames, released }
    }

    /// Where a lap starts: the position of an unused ring, or of one at which a test starts it.
    fn first_lap(&self) -> u32 {
        self.released.load(Ordering::Relaxed) & !(self.frames.len() as u32 - 1)
    }
}

/// The sending side. The write position is the cursor of the [`TxBuffer`] that it lends.
#[derive(Debug)]
pub struct Writer {
    ring: Ring,
    lap: u32,
    inline_bytes_max: usize,
    doorbell: Doorbell,
}

impl Writer {
    /// The other arguments are those of the transmit buffers that it will lend.
    pub fn new(ring: Ring, inline_bytes_max: usize, doorbell: Doorbell) -> Self {
        Self { ring, lap: ring.first_lap(), inline_bytes_max, doorbell }
    }

    /// Extends `tx_buffer` as far as the reader allows, and says whether it now has `bytes` of room.
    ///
    /// Even a refusal may have published a frame that skips the ring's end, so the caller wakes a reader
    /// that may be asleep. Once the reader has caught up, any `bytes` up to the ring's length are granted.
    pub fn reserve(&mut self, tx_buffer: &mut TxBuffer, bytes: usize) -> bool {
        let frames = self.ring.frames;
        let mut at =
            if tx_buffer.cursor().is_null() { 0 } else { tx_buffer.cursor().addr() - frames.as_ptr().addr() };
        // Acquire: pairs with the release in `Reader::release`.
        let released = self.ring.released.load(Ordering::Acquire);
        let rest = frames.len() - at;
        if rest < bytes && self.free_until(released) == frames.len() {
            if rest > 0 {
                let skip = Header::new(Type::Skip, 0, 0, FRAME_ALIGNMENT, rest - FRAME_ALIGNMENT);
                TxBuffer::new(frames.skip(at), 0, Doorbell::NEVER).publish(frames.skip(at), skip);
            }
            self.lap = self.lap.wrapping_add(frames.len() as u32);
            at = 0;
        }
        let room = self.free_until(released).saturating_sub(at);
        *tx_buffer = TxBuffer::new(frames.part(at, room), self.inline_bytes_max, self.doorbell);
        room >= bytes
    }

    /// The offset up to which this lap may be written.
    fn free_until(&self, released: u32) -> usize {
        let len = self.ring.frames.len();
        let until = released.wrapping_add(len as u32).wrapping_sub(self.lap) as i32;
        (until.max(0) as usize).min(len)
    }
}

/// The receiving side.
#[derive(Debug)]
pub struct Reader {
    /// From the next frame to the ring's end, so never empty.
    rest: Span,
    /// Room is given back once no more than this is left.
    due: usize,
    zeroed: usize,
    lap: u32,
    ring: Ring,
}

impl Reader {
    /// Starts at the beginning of the ring.
    pub fn new(ring: Ring) -> Self {
        Self { rest: ring.frames, due: ring.frames.len() / 4 * 3, zeroed: 0, lap: ring.first_lap(), ring }
    }

    /// The ring from the next frame to its end, whether or not that frame is published.
    #[inline]
    pub fn frames(&self) -> Span {
        self.rest
    }

    /// Whether the next frame is published.
    #[allow(unsafe_code)]
    #[inline]
    pub fn is_ready(&self) -> bool {
        // SAFETY: `release` keeps the rest aligned, and at least one frame long.
        unsafe { crate::base::span::load(self.rest.as_ptr().cast(), Ordering::Relaxed) != 0 }
    }

    /// Passes over `bytes` of whole frames. True if that gave the writer room, and so may have to wake it.
    #[inline]
    pub fn release(&mut self, bytes: usize) -> bool {
        self.rest = self.rest.skip(bytes & !(FRAME_ALIGNMENT - 1));
        let due = self.rest.len() <= self.due;
        if due {
            self.give_back();
        }
        due
    }

    #[cold]
    fn give_back(&mut self) {
        let frames = self.ring.frames;
        let at = frames.len() - self.rest.len();
        frames.part(self.zeroed, at - self.zeroed).zero();
        let position = self.lap.wrapping_add(at as u32);
        // Release: pairs with the acquire in `Writer::reserve`.
        self.ring.released.store(position, Ordering::Release);
        if self.rest.is_empty() {
            (self.lap, self.rest) = (position, frames);
        }
        (self.zeroed, self.due) =
            (frames.len() - self.rest.len(), self.rest.len().saturating_sub(frames.len() / 4));
    }
}

#[cfg(test)]
mod tests;
