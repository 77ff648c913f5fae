//! The memory that counts are kept in, and the table whose bounds check doubles as the test for tracing.
#![allow(unsafe_code)]

use crate::Span;
use crate::base::storage::Owned;
use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::{ptr, slice};
use zerocopy::FromZeros;

/// A count with one writer at a time, which others may read at any moment. It needs no read-modify-write.
#[derive(FromZeros)]
#[repr(C, align(8))]
pub(crate) struct Word(UnsafeCell<u64>);

#[cfg(target_has_atomic = "64")]
impl Word {
    #[inline(always)]
    fn atomic(&self) -> &core::sync::atomic::AtomicU64 {
        // SAFETY: the cell is aligned, and is only ever used through this.
        unsafe { core::sync::atomic::AtomicU64::from_ptr(self.0.get()) }
    }

    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.atomic().load(core::sync::atomic::Ordering::Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.atomic().store(value, core::sync::atomic::Ordering::Relaxed);
    }
}

#[cfg(not(target_has_atomic = "64"))]
impl Word {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        // SAFETY: on such a core, a driver uses its meters only inside the endpoint's calls.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        // SAFETY: as in `get`.
        unsafe { self.0.get().write_volatile(value) }
    }
}

// SAFETY: see `get`.
unsafe impl Sync for Word {}

impl Word {
    #[inline(always)]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    /// The whole words of `memory`, which is aligned for them.
    pub fn all_in(memory: &Span) -> &[Self] {
        assert!(memory.as_ptr().cast::<Self>().is_aligned() && !memory.is_empty());
        // SAFETY: a span is valid, any bytes make a word, and a word allows shared writes.
        unsafe { slice::from_raw_parts(memory.as_ptr().cast(), memory.len() / size_of::<Self>()) }
    }
}

/// The address of `N` words in memory that the endpoint keeps until it is dropped, or else null.
#[derive(Clone, Copy, FromZeros)]
pub(crate) struct Words<const N: usize>(*const [Word; N]);

// SAFETY: words are `Sync`.
unsafe impl<const N: usize> Send for Words<N> {}
// SAFETY: as above.
unsafe impl<const N: usize> Sync for Words<N> {}

impl<const N: usize> Words<N> {
    pub const NONE: Self = Self(ptr::null());

    /// The first `N` of `words`, which outlive every use of the result.
    #[inline]
    pub fn at(words: &[Word]) -> Self {
        words.first_chunk().map_or(Self::NONE, |words| Self(words))
    }

    #[inline(always)]
    pub fn is_none(self) -> bool {
        self.0.is_null()
    }
}

impl<const N: usize> Deref for Words<N> {
    type Target = [Word; N];

    #[inline(always)]
    fn deref(&self) -> &[Word; N] {
        debug_assert!(!self.is_none());
        // SAFETY: by `at`. The fast paths use a peer's words only after `PeerTable::tally` has set them.
        unsafe { &*self.0 }
    }
}

/// A count that a driver adds to, from one thread at a time and until it is dropped. The default counts nowhere.
#[derive(Clone, Copy)]
pub struct Meter(pub(crate) Words<1>);

impl Default for Meter {
    fn default() -> Self {
        Self(Words::NONE)
    }
}

impl Meter {
    /// Counts `amount` more.
    #[inline]
    pub fn add(&self, amount: u64) {
        if !self.0.is_none() {
            self.0[0].add(amount);
        }
    }

    /// Sets the count, for a driver that keeps a total of its own.
    #[inline]
    pub fn set(&self, total: u64) {
        if !self.0.is_none() {
            self.0[0].set(total);
        }
    }
}

/// A table that looks empty to the fast paths while it is shut. They check an index against it anyway, so
/// turning them away for a trace costs them nothing.
pub(crate) struct Gated<T> {
    table: Owned<[T]>,
    open_len: usize,
}

impl<T> From<Owned<[T]>> for Gated<T> {
    #[inline]
    fn from(table: Owned<[T]>) -> Self {
        Self { open_len: table.len(), table }
    }
}

impl<T> Gated<T> {
    pub fn shut(&mut self, shut: bool) {
        self.open_len = if shut { 0 } else { self.table.len() };
    }

    #[inline(always)]
    pub fn open(&self) -> &[T] {
        // SAFETY: `open_len` is at most the table's length.
        unsafe { self.table.get_unchecked(..self.open_len) }
    }

    #[inline(always)]
    pub fn open_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `open`.
        unsafe { self.table.get_unchecked_mut(..self.open_len) }
    }
}

impl<T> Deref for Gated<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.table
    }
}

impl<T> DerefMut for Gated<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.table
    }
}
