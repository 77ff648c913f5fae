//! Where everything lies in a window. All words are 32 bits and little-endian.
//!
//! | Offset | Holds | Written by |
//! |---|---|---|
//! | 0 | A [`Block`] | The device |
//! | 128 | A [`Block`] | The host |
//! | 256 | A ring of requests, then one of replies | The device |
//! | 256 + 2 rings | The same | The host |

use crate::driver::{Lane, frame_bytes_max};
use crate::{Error, Rank, Span};
use core::sync::atomic::Ordering;

/// The version of the window's layout and of the frames in it. Both sides must have the same.
pub const VERSION: u32 = 2;

/// The longest cache line that a window allows for. A window starts at a multiple of this.
pub const LINE_BYTES: usize = 128;

pub(super) const MAGIC: u32 = u32::from_le_bytes(*b"AMRW");

/// The sizes of a window's parts. The device chooses them, and the host reads them from the window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// Each of the four rings: a power of two up to 256 MiB, at least 128 bytes over the payload.
    pub ring_bytes: usize,
    /// The payload of a Medium message.
    pub payload_bytes_max: usize,
}

impl Geometry {
    /// How long the window must be.
    pub const fn window_bytes(self) -> usize {
        2 * LINE_BYTES + 4 * self.ring_bytes
    }

    pub(super) fn check(self, window: Span) -> Result<(), Error> {
        let Self { ring_bytes, payload_bytes_max } = self;
        if !ring_bytes.is_power_of_two() || !(2 * LINE_BYTES..=1 << 28).contains(&ring_bytes) {
            return Err(Error::Invalid("a window's ring is a power of two from 256 bytes to 256 MiB"));
        }
        // Atomics return their old values as payloads.
        if !(16..=ring_bytes - LINE_BYTES).contains(&payload_bytes_max) {
            return Err(Error::Invalid("a window's payload is from 16 bytes to 128 less than its ring"));
        }
        const { assert!(frame_bytes_max(1) < LINE_BYTES, "no frame fills a whole ring") };
        crate::base::error::at_most(self.window_bytes(), window.len())
    }

    /// The ring that `writer` fills.
    pub(super) fn ring(self, window: Span, writer: Rank, lane: Lane) -> Span {
        let index = 2 * side(writer) + lane as usize;
        window.part(2 * LINE_BYTES + index * self.ring_bytes, self.ring_bytes)
    }
}

pub(super) fn other(rank: Rank) -> Rank {
    Rank(rank.0 ^ 1)
}

fn side(rank: Rank) -> usize {
    usize::from(rank != super::DEVICE)
}

/// A word of a [`Block`], by its index. The first two keep their places in every version.
#[derive(Clone, Copy)]
pub(super) enum Word {
    Magic,
    Version,
    RingBytes,
    PayloadBytesMax,
    Session,
    /// Changed to ask for a sign of life.
    Ask,
    /// The other side's last `Ask`.
    Answer,
    /// For each lane, two positions: how far this side has written, and how far it has read.
    Positions = 8,
}

/// The words that one side writes, on a cache line of their own.
#[derive(Clone, Copy)]
pub(super) struct Block(pub Span);

impl Block {
    /// Whether `window` has room for both blocks, on cache lines of their own.
    pub fn fit(window: Span) -> bool {
        window.as_ptr().addr().is_multiple_of(LINE_BYTES) && window.len() >= 2 * LINE_BYTES
    }

    pub fn of(window: Span, writer: Rank) -> Self {
        Self(window.part(side(writer) * LINE_BYTES, LINE_BYTES))
    }

    /// Acquire: pairs with the release in `set`.
    pub fn get(self, word: Word) -> u32 {
        self.0.skip(4 * word as usize).load(Ordering::Acquire)
    }

    pub fn set(self, word: Word, value: u32) {
        self.0.skip(4 * word as usize).store(value, Ordering::Release);
    }

    /// The written and the read position of `lane`.
    pub fn positions(self, lane: Lane) -> Span {
        self.0.part(4 * Word::Positions as usize + 8 * lane as usize, 8)
    }
}
