//! The memory that a driver lends: a [`TxBuffer`] to build frames in, and an [`RxBatch`] to read them from.
//! The only stores and loads that publish a frame are here.
#![allow(unsafe_code)]

use super::Lane;
use crate::Peer;
use crate::base::span::{self, Span};
use crate::wire::frame::{FRAME_ALIGNMENT, Frame, HEADER_BYTES, Header, Malformed, frame_bytes_max};
use core::slice;
use core::sync::atomic::{AtomicU32, Ordering, compiler_fence};
use zerocopy::FromZeros;

/// A word that the sender loads after each frame. While it is zero, the driver is notified.
///
/// No fence stands between the frame and that load. Whoever clears a doorbell and relies on hearing of later
/// frames first makes the sender's stores visible, as `membarrier` does, and then looks again.
#[derive(Clone, Copy, Debug, FromZeros)]
pub struct Doorbell(*const u32);

// SAFETY: it is only loaded, atomically.
unsafe impl Send for Doorbell {}

impl Doorbell {
    /// Notifies after every frame.
    pub const ALWAYS: Self = Self(&0);
    /// Never kicks the driver.
    pub const NEVER: Self = Self(&1);

    /// # Safety
    /// `word` outlives every transmit buffer that holds the doorbell.
    #[inline]
    pub const unsafe fn new(word: &AtomicU32) -> Self {
        Self(word.as_ptr())
    }
}

/// Room for frames to one peer on one lane. The core fills it with no call to the driver.
#[derive(Clone, Copy, Debug, FromZeros)]
pub struct TxBuffer {
    cursor: *mut u8,
    end: *mut u8,
    doorbell: Doorbell,
    inline_bytes_max: usize,
}

// SAFETY: it stands for a `Span`.
unsafe impl Send for TxBuffer {}

impl TxBuffer {
    /// Lends `room`, which starts at a multiple of 16. Payloads longer than `inline_bytes_max` go
    /// through [`reserve_payload`](crate::driver::Channel::reserve_payload).
    #[inline]
    pub fn new(room: Span, inline_bytes_max: usize, doorbell: Doorbell) -> Self {
        assert!(room.as_ptr().addr().is_multiple_of(FRAME_ALIGNMENT));
        Self {
            cursor: room.as_ptr(),
            end: room.as_ptr().wrapping_add(room.len()),
            doorbell,
            inline_bytes_max,
        }
    }

    /// A transmit buffer that has never had room.
    pub fn closed() -> Self {
        Self::new_zeroed()
    }

    /// Where the next frame would go, so where the published ones end. Null until it first has room.
    #[inline]
    pub fn cursor(&self) -> *mut u8 {
        self.cursor
    }

    /// Takes the remaining room back. The cursor stays.
    #[inline]
    pub fn close(&mut self) {
        self.end = self.cursor;
    }

    /// Undoes [`close`](Self::close), with the room that it had and before the driver has seen it again.
    #[inline]
    pub(crate) fn reopen(&mut self, room: usize) {
        self.end = self.cursor.wrapping_add(room);
    }

    /// The bytes that are left.
    #[inline]
    pub fn room(&self) -> usize {
        self.end.addr() - self.cursor.addr()
    }

    #[inline]
    pub(crate) fn inline_bytes_max(&self) -> usize {
        self.inline_bytes_max
    }

    /// Whether any frame with this payload fits, apart from what goes to the pool.
    #[inline]
    pub(crate) fn fits(&self, payload_bytes: usize) -> bool {
        self.room() >= frame_bytes_max(payload_bytes.min(self.inline_bytes_max))
    }

    /// The next `bytes` of room.
    #[inline]
    pub(crate) fn next(&self, bytes: usize) -> Option<Span> {
        // SAFETY: they lie in the span that the driver lent.
        (bytes <= self.room()).then(|| unsafe { Span::new(self.cursor, bytes) })
    }

    /// Publishes `frame`, which [`next`](Self::next) gave and whose body is written. True if the driver
    /// wants to hear of it.
    #[inline(always)]
    pub(crate) fn publish(&mut self, frame: Span, header: Header) -> bool {
        debug_assert!(frame.as_ptr() == self.cursor && header.frame_bytes(self.room()) == Ok(frame.len()));
        frame.part(4, 4).write(&header.second.to_le_bytes());
        self.cursor = frame.as_ptr().wrapping_add(frame.len());
        let doorbell = self.doorbell.0;
        // SAFETY: the frame is aligned and not empty, and a transmit buffer with room has a doorbell.
        unsafe {
            // Release: pairs with the acquire in `header_at`.
            span::store(frame.as_ptr().cast(), header.first, Ordering::Release);
            compiler_fence(Ordering::SeqCst);
            span::load(doorbell, Ordering::Relaxed) == 0
        }
    }
}

/// Frames from one peer on one lane. They end at the end of `frames`, or at a word of zero.
#[derive(Clone, Copy, Debug)]
pub struct RxBatch {
    /// Who sent them.
    pub peer: Peer,
    /// On which lane.
    pub lane: Lane,
    /// The frames, at a multiple of 16. More may be published while the core reads.
    pub frames: Span,
    /// What pooled payloads' offsets refer to, at a multiple of 16. Empty if the driver has no pool.
    pub pool: Span,
}

impl RxBatch {
    /// Checks the frame at the start of `rest`, which is what is left of the batch, and returns what
    /// follows it. It counts a pooled frame in `pooled`. The caller drops `frame` before releasing the batch.
    #[inline(always)]
    pub(crate) fn read(
        &self,
        rest: Span,
        frame: &mut Frame<'_>,
        pooled: &mut u32,
    ) -> Result<Option<Span>, Malformed> {
        let Some(header) = header_at(rest) else { return Ok(None) };
        frame.header = header;
        let (start, head, len) = (rest.as_ptr(), header.head_bytes(), header.payload_bytes() as usize);
        let (bytes, payload) = if header.is_pooled() {
            let bytes = header.frame_bytes(rest.len())?;
            // SAFETY: `frame_bytes` found the head, of 16 bytes or more, inside the batch.
            let at = unsafe { span::load(start.add(head - 4).cast(), Ordering::Relaxed) };
            let is_sound = !self.pool.is_empty() && (at as usize).is_multiple_of(FRAME_ALIGNMENT);
            let payload = self.pool.get(at.into(), len as u64).filter(|_| is_sound).ok_or(Malformed)?;
            *pooled += 1;
            (bytes, payload.as_ptr())
        } else if len == 0 {
            // A frame of a head alone has a branch of its own, so that the next frame's address is known sooner.
            (Header { second: 0, ..header }.frame_bytes(rest.len())?, start)
        } else {
            (header.frame_bytes(rest.len())?, start.wrapping_add(head))
        };
        // SAFETY: all three were checked to lie in lent memory, and no rank rewrites a published frame.
        unsafe {
            let words = slice::from_raw_parts(start.add(HEADER_BYTES), header.word_bytes());
            (frame.words, frame.payload) = (words, slice::from_raw_parts(payload, len));
            Ok(Some(Span::new(start.add(bytes), rest.len() - bytes)))
        }
    }
}

/// If the next frame has the very header of `frame`, which was checked and is a head alone, makes `frame`
/// that one and returns what follows it.
#[inline(always)]
pub(crate) fn read_repeat(rest: Span, frame: &mut Frame<'_>) -> Option<Span> {
    let next = header_at(rest)?;
    let head = next.head_bytes();
    if next.first != frame.header.first || next.second != frame.header.second || head > rest.len() {
        return None;
    }
    // SAFETY: the same header passed `RxBatch::read`, and its head lies in the batch.
    unsafe {
        frame.words = slice::from_raw_parts(rest.as_ptr().add(HEADER_BYTES), frame.words.len());
        Some(Span::new(rest.as_ptr().add(head), rest.len() - head))
    }
}

/// One copy of the header at the start of `frames`, if one is published.
#[inline(always)]
fn header_at(frames: Span) -> Option<Header> {
    let words = frames.get(0, FRAME_ALIGNMENT as u64)?.as_ptr().cast::<u32>();
    debug_assert!(words.addr().is_multiple_of(FRAME_ALIGNMENT));
    // SAFETY: the words are inside the span, and drivers align their frames.
    unsafe {
        // Acquire: pairs with the release in `TxBuffer::publish`.
        let first = span::load(words, Ordering::Acquire);
        (first != 0).then(|| Header { first, second: span::load(words.add(1), Ordering::Relaxed) })
    }
}

/// How many bytes at the start of `frames` are whole, published frames. For drivers that move frames
/// on as bytes. `frames` starts at a multiple of 16.
#[inline]
pub fn published_bytes(frames: Span) -> usize {
    assert!(frames.as_ptr().addr().is_multiple_of(FRAME_ALIGNMENT));
    let mut rest = frames;
    while let Some(Ok(bytes)) = header_at(rest).map(|header| header.frame_bytes(rest.len())) {
        rest = rest.skip(bytes);
    }
    frames.len() - rest.len()
}
