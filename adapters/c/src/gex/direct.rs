//! The attached segments that loads and stores reach, kept where any thread can find them without the API lock.
//!
//! A window opens once the core has called an access direct. The core also holds direct accesses back behind
//! pending ones, but GASNet orders none of them, so only a trace, which records each, closes a window again.

use super::directory::Place;
use super::team::Tm;
use crate::api_lock;
use amring::{Endpoint, Range, Rank, Span};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

#[repr(align(32))]
pub struct Window {
    /// The owner's address and length.
    base: usize,
    len: usize,
    /// This process's address, once known.
    start: AtomicPtr<u8>,
    /// The length while it is open, and otherwise zero. Its store releases `start` to [`view`].
    open_bytes: AtomicUsize,
}

static WINDOWS: OnceLock<Box<[Window]>> = OnceLock::new();

/// Makes a closed window onto each rank's attached segment.
pub fn install(places: &[Place]) {
    let closed = |place: &Place| Window {
        base: place.base,
        len: place.range.len() as usize,
        start: AtomicPtr::default(),
        open_bytes: AtomicUsize::new(0),
    };
    WINDOWS.get_or_init(|| places.iter().map(closed).collect());
}

pub fn is_installed() -> bool {
    WINDOWS.get().is_some()
}

#[inline(always)]
pub fn window(rank: Rank) -> Option<&'static Window> {
    WINDOWS.get()?.get(rank.index())
}

impl Window {
    pub fn is_onto(&self, place: &Place) -> bool {
        place.range == Range::in_segment(place.range.rank(), 0, self.len as u64)
    }

    pub fn start(&self) -> Option<*mut u8> {
        Some(self.start.load(Relaxed)).filter(|start| !start.is_null())
    }

    pub fn set_start(&self, start: Option<*mut u8>) -> *mut u8 {
        start.inspect(|&start| self.start.store(start, Relaxed)).unwrap_or(null_mut())
    }
}

/// Opens the window onto `rank`, if the core reaches its segment directly now.
#[inline]
pub fn try_open(endpoint: &Endpoint, rank: Rank) {
    let Some(window) = window(rank) else { return };
    let len = window.len as u64;
    // SAFETY: the endpoint is dropped only by finalizing for exit, which leaves its mappings in place.
    if let Some(memory) = unsafe { endpoint.direct(Range::in_segment(rank, 0, len), len) }
        && window.open_bytes.load(Relaxed) == 0
    {
        window.set_start(Some(memory.as_ptr()));
        window.open_bytes.store(memory.len(), Release);
    }
}

pub fn close_all() {
    WINDOWS.get().into_iter().flatten().for_each(|window| window.open_bytes.store(0, Relaxed));
}

/// What an open window shows: a segment, and its owner's address for it.
#[derive(Clone, Copy)]
pub struct View {
    base: usize,
    memory: Span,
}

impl View {
    pub const NONE: Self = Self { base: 0, memory: Span::EMPTY };

    /// The `len` bytes, at least one, that the owner knows at `address`.
    #[inline(always)]
    pub fn get(self, address: usize, len: usize) -> Option<Span> {
        self.memory.get(address.wrapping_sub(self.base) as u64, len as u64).filter(|_| len > 0)
    }
}

#[inline(always)]
pub fn view(tm: Tm, rank: u32) -> Option<View> {
    let window = window(Rank(rank)).filter(|_| tm.is_plain() && !api_lock::is_taken())?;
    let open_bytes = window.open_bytes.load(Acquire);
    // SAFETY: an open window is onto that many mapped bytes, which last until the process exits.
    Some(View { base: window.base, memory: unsafe { Span::new(window.start.load(Relaxed), open_bytes) } })
}

#[inline(always)]
pub fn find(tm: Tm, rank: u32, address: usize, len: usize) -> Option<Span> {
    view(tm, rank)?.get(address, len)
}

/// Copies `count` blocks of `len` bytes. Each side has the distance from one of its blocks to the next.
pub fn copy_blocks(to: (Span, u64), from: (Span, u64), len: usize, count: u64) {
    #[inline(always)]
    fn each(to: (Span, u64), from: (Span, u64), len: usize, count: u64) {
        let block = |(all, step): (Span, u64), index: u64| all.part((index * step) as usize, len);
        for index in 0..count {
            block(to, index).copy_from(block(from, index));
        }
    }
    // With a constant length, the copy is no call.
    match len {
        4 => each(to, from, 4, count),
        8 => each(to, from, 8, count),
        16 => each(to, from, 16, count),
        32 => each(to, from, 32, count),
        64 => each(to, from, 64, count),
        _ => each(to, from, len, count),
    }
}
