//! Bytes that have arrived and are not yet handled. An empty inbox starts again at its first byte.

use crate::sys::error::{Doing, StartError};
use crate::sys::socket::Pages;
use amring_core::Span;
use amring_core::driver::FRAME_ALIGNMENT;

pub(crate) struct Inbox {
    memory: Pages,
    start: usize,
    end: usize,
}

impl Inbox {
    pub fn new(bytes: usize) -> Result<Self, StartError> {
        Ok(Self { memory: Pages::new(bytes).doing("make a peer's buffers")?, start: 0, end: 0 })
    }

    #[inline]
    pub fn bytes(&self) -> Span {
        self.memory.span().part(self.start, self.end - self.start)
    }

    /// Moves the bytes, if need be, so that they start where a frame may and can grow to `len`.
    #[inline]
    pub fn settle(&mut self, len: usize) {
        if !self.start.is_multiple_of(FRAME_ALIGNMENT) || self.start + len > self.memory.span().len() {
            self.memory.span().copy_from(self.bytes());
            (self.start, self.end) = (0, self.end - self.start);
        }
    }

    #[inline]
    pub fn room(&self) -> Span {
        self.memory.span().skip(self.end)
    }

    /// The first `bytes` of the room have been written.
    #[inline]
    pub fn fill(&mut self, bytes: usize) {
        self.end += bytes;
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        self.start += bytes;
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
        }
    }
}
