//! Memory that others may write at any time, and so is copied to and from but never borrowed.
#![allow(unsafe_code)]

use core::ptr;
use core::sync::atomic::{AtomicU32, Ordering};
use zerocopy::FromZeros;

/// An address and a length. Making one is `unsafe`; every use of it is checked against its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromZeros)]
pub struct Span {
    start: *mut u8,
    len: usize,
}

// SAFETY: `new` makes the memory's validity the maker's duty, on whichever thread.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

impl Span {
    /// No memory.
    pub const EMPTY: Self = Self { start: ptr::null_mut(), len: 0 };

    /// # Safety
    /// For as long as this span or any copy or part of it is used, the `len` bytes at `start` are valid
    /// for that use, and no Rust reference to them conflicts with it.
    #[inline]
    pub const unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    /// The caller only reads it, and not after the borrow has ended.
    #[inline]
    pub(crate) const fn of(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr().cast_mut(), len: bytes.len() }
    }

    /// The first byte's address.
    #[inline]
    pub const fn as_ptr(self) -> *mut u8 {
        self.start
    }

    /// The length in bytes.
    #[inline]
    pub const fn len(self) -> usize {
        self.len
    }

    /// Whether the length is zero.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The `len` bytes at `offset`, if they lie inside.
    #[inline]
    pub fn get(self, offset: u64, len: u64) -> Option<Self> {
        let inside = offset.checked_add(len)? <= self.len as u64;
        inside.then(|| Self { start: self.start.wrapping_add(offset as usize), len: len as usize })
    }

    /// The `len` bytes at `offset`. Panics unless they lie inside.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        self.get(offset as u64, len as u64).unwrap_or_else(|| outside())
    }

    /// Everything from `offset` on. Panics if that is past the end.
    #[inline]
    pub fn skip(self, offset: usize) -> Self {
        let len = self.len.checked_sub(offset).unwrap_or_else(|| outside());
        Self { start: self.start.wrapping_add(offset), len }
    }

    /// Copies `bytes` to the start. Panics if they do not fit.
    #[inline]
    pub fn write(self, bytes: &[u8]) {
        self.copy_from(Self::of(bytes));
    }

    /// Fills `bytes` from the start. Panics if there are too few.
    #[inline]
    pub fn read(self, bytes: &mut [u8]) {
        let into = Self { start: bytes.as_mut_ptr(), len: bytes.len() };
        into.copy_from(self.part(0, into.len));
    }

    /// Copies `source`, which may overlap, to the start. Panics if it does not fit.
    #[inline]
    pub fn copy_from(self, source: Self) {
        let to = self.part(0, source.len);
        // SAFETY: both are valid by `new`, and `source.len` bytes long.
        unsafe { copy(source.start, to.start, source.len) };
        #[cfg(loom)]
        crate::base::model::copied(source, to);
    }

    /// Copies `count` blocks in rising order, whose starts lie `step` apart here and `source_step` apart in
    /// `source`. Panics if they do not fit.
    pub(crate) fn copy_blocks(
        self,
        step: usize,
        source: Self,
        source_step: usize,
        block: usize,
        count: usize,
    ) {
        let Some(last) = count.checked_sub(1) else { return };
        let to = self.part(0, last.saturating_mul(step).saturating_add(block)).start;
        let from = source.part(0, last.saturating_mul(source_step).saturating_add(block)).start;
        let copy_all = |block| {
            for at in 0..count {
                // SAFETY: the last block of each side was just found to lie inside, and so all do.
                unsafe { copy(from.add(at * source_step), to.add(at * step), block) };
            }
        };
        // With a constant length, an element of an array is one load and one store.
        match block {
            4 => copy_all(4),
            8 => copy_all(8),
            16 => copy_all(16),
            _ => copy_all(block),
        }
    }

    /// Sets every byte to zero.
    #[inline]
    pub fn zero(self) {
        // SAFETY: valid by `new`.
        unsafe { self.start.write_bytes(0, self.len) };
        #[cfg(loom)]
        crate::base::model::copied(Self::EMPTY, self);
    }

    /// Atomically loads the first 32 bits. Panics unless they exist and are aligned.
    #[inline]
    pub fn load(self, order: Ordering) -> u32 {
        // SAFETY: `word` checked the length and alignment.
        unsafe { load(self.word(), order) }
    }

    /// Atomically stores the first 32 bits. Panics unless they exist and are aligned.
    #[inline]
    pub fn store(self, value: u32, order: Ordering) {
        // SAFETY: `word` checked the length and alignment.
        unsafe { store(self.word(), value, order) }
    }

    #[inline]
    fn word(self) -> *mut u32 {
        let word = self.part(0, 4).start.cast::<u32>();
        if word.is_aligned() { word } else { outside() }
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.start < other.start.wrapping_add(other.len) && other.start < self.start.wrapping_add(self.len)
    }
}

#[cold]
fn outside() -> ! {
    panic!("an access outside a span")
}

/// # Safety
/// `word` is valid and aligned.
#[inline(always)]
pub(crate) unsafe fn load(word: *const u32, order: Ordering) -> u32 {
    #[cfg(loom)]
    if let Some(value) = crate::base::model::load(word, order) {
        return value;
    }
    // SAFETY: the caller's promise.
    unsafe { AtomicU32::from_ptr(word.cast_mut()) }.load(order)
}

/// # Safety
/// `word` is valid and aligned.
#[inline(always)]
pub(crate) unsafe fn store(word: *mut u32, value: u32, order: Ordering) {
    #[cfg(loom)]
    crate::base::model::store(word, value, order);
    // SAFETY: the caller's promise.
    unsafe { AtomicU32::from_ptr(word) }.store(value, order);
}

/// `memmove`, without the call for the few bytes that most operations carry.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    /// The first and the last `T` cover everything, and both are read before either is written.
    #[inline(always)]
    unsafe fn ends<T>(from: *const u8, to: *mut u8, len: usize) {
        let last = len - size_of::<T>();
        // SAFETY: the caller's lengths are between one and two of `T`.
        unsafe {
            let values = (from.cast::<T>().read_unaligned(), from.add(last).cast::<T>().read_unaligned());
            to.cast::<T>().write_unaligned(values.0);
            to.add(last).cast::<T>().write_unaligned(values.1);
        }
    }
    // SAFETY: the caller has `len` valid bytes at each.
    unsafe {
        match len {
            8..=16 if cfg!(all(target_pointer_width = "64", not(target_os = "none"))) => {
                ends::<u64>(from, to, len)
            }
            0 => {}
            _ => ptr::copy(from, to, len),
        }
    }
}
