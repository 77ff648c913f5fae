//! Where an endpoint's tables come from. Only set-up calls take storage: sending, polling and
//! dispatching never do.
#![allow(unsafe_code)]

use crate::{Error, Resource, Span};
use core::alloc::{GlobalAlloc, Layout};
use core::mem::{self, MaybeUninit};
use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};
use zerocopy::FromZeros;

type Heap = &'static (dyn GlobalAlloc + Sync);

const NO_MEMORY: Error = Error::Exhausted(Resource::Memory);

/// Memory that the caller lends to an endpoint.
pub struct Storage {
    arena: &'static mut [MaybeUninit<u8>],
    heap: Option<Heap>,
}

impl Storage {
    /// A fixed array, as firmware has. What is taken from it is never given back.
    pub fn arena(bytes: &'static mut [MaybeUninit<u8>]) -> Self {
        Self { arena: bytes, heap: None }
    }

    /// An allocator, as a host has.
    pub fn heap(heap: &'static (dyn GlobalAlloc + Sync)) -> Self {
        Self { arena: &mut [], heap: Some(heap) }
    }

    /// Zeroed memory. An allocator gives large blocks untouched, so unused entries cost nothing.
    fn take(&mut self, layout: Layout) -> Result<NonNull<u8>, Error> {
        if layout.size() == 0 {
            return NonNull::new(ptr::without_provenance_mut(layout.align())).ok_or(NO_MEMORY);
        }
        if let Some(heap) = self.heap {
            // SAFETY: the size is not zero.
            return NonNull::new(unsafe { heap.alloc_zeroed(layout) }).ok_or(NO_MEMORY);
        }
        let padding = self.arena.as_ptr().align_offset(layout.align());
        let taken = self.arena.split_off_mut(..padding.saturating_add(layout.size())).ok_or(NO_MEMORY)?;
        let block = taken.get_mut(padding..).ok_or(NO_MEMORY)?;
        block.fill(MaybeUninit::new(0));
        Ok(NonNull::from(block).cast())
    }

    /// Room for one value, which is never given back.
    pub fn reserve<T>(&mut self) -> Result<&'static mut MaybeUninit<T>, Error> {
        // SAFETY: the block has T's layout, is ours alone, and is never freed.
        self.take(Layout::new::<T>()).map(|block| unsafe { block.cast().as_mut() })
    }

    pub(crate) fn own<T>(&mut self, value: T) -> Result<Owned<T>, Error> {
        let pointer = self.take(Layout::new::<T>())?.cast::<T>();
        // SAFETY: the block has T's layout and is ours alone.
        unsafe { pointer.write(value) };
        Ok(Owned { pointer, heap: self.heap })
    }

    pub(crate) fn table<T>(&mut self, len: usize, entry: impl Fn(usize) -> T) -> Result<Owned<[T]>, Error> {
        let first = self.take(Layout::array::<T>(len).map_err(|_| NO_MEMORY)?)?.cast::<T>();
        for index in 0..len {
            // SAFETY: the block holds `len` entries and is ours alone.
            unsafe { first.add(index).write(entry(index)) };
        }
        Ok(Owned { pointer: NonNull::slice_from_raw_parts(first, len), heap: self.heap })
    }

    pub(crate) fn zeroed<T: FromZeros>(&mut self, len: usize) -> Result<Owned<[T]>, Error> {
        let first = self.take(Layout::array::<T>(len).map_err(|_| NO_MEMORY)?)?.cast::<T>();
        Ok(Owned { pointer: NonNull::slice_from_raw_parts(first, len), heap: self.heap })
    }

    pub(crate) fn buffer(&mut self, len: usize) -> Result<Buffer, Error> {
        Ok(Buffer { blocks: self.zeroed(len.div_ceil(size_of::<Block>()))?, len })
    }
}

/// Replaces a table that is still empty, without linking the code that drops a full one.
#[inline(always)]
pub(crate) fn fill_in<T>(empty: &mut T, table: T) {
    mem::forget(mem::replace(empty, table));
}

/// A value in [`Storage`], which never moves: the core's `Box`.
pub(crate) struct Owned<T: ?Sized> {
    pointer: NonNull<T>,
    heap: Option<Heap>,
}

// SAFETY: it is the only owner of its value, and the allocator is `Sync`.
unsafe impl<T: ?Sized + Send> Send for Owned<T> {}

impl<T: ?Sized> Owned<T> {
    pub fn pointer(&self) -> NonNull<T> {
        self.pointer
    }

    /// # Safety
    /// `coerce` returns its argument, changed by nothing but an unsizing coercion.
    pub unsafe fn unsize<U: ?Sized>(self, coerce: fn(NonNull<T>) -> NonNull<U>) -> Owned<U> {
        let unsized_ = Owned { pointer: coerce(self.pointer), heap: self.heap };
        mem::forget(self);
        unsized_
    }
}

impl<T> Default for Owned<[T]> {
    #[inline(always)]
    fn default() -> Self {
        Self { pointer: NonNull::slice_from_raw_parts(NonNull::dangling(), 0), heap: None }
    }
}

/// Turns an `Owned<T>` into the `Owned<dyn Trait>` that the context wants.
macro_rules! unsize {
    ($owned:expr) => {{
        let owned = $owned;
        #[allow(unsafe_code)]
        // SAFETY: the closure can do nothing but coerce.
        let owned = unsafe { owned.unsize(|pointer| pointer as _) };
        owned
    }};
}
pub(crate) use unsize;

impl<T: ?Sized> Deref for Owned<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the value is initialised and lives until `drop`.
        unsafe { self.pointer.as_ref() }
    }
}

impl<T: ?Sized> DerefMut for Owned<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`, and we are its only owner.
        unsafe { self.pointer.as_mut() }
    }
}

impl<T: ?Sized> Drop for Owned<T> {
    fn drop(&mut self) {
        let layout = Layout::for_value::<T>(self);
        // SAFETY: the value is initialised, and `heap` gave the block with this layout.
        unsafe {
            self.pointer.drop_in_place();
            if let Some(heap) = self.heap.filter(|_| layout.size() != 0) {
                heap.dealloc(self.pointer.as_ptr().cast(), layout);
            }
        }
    }
}

#[derive(FromZeros)]
#[repr(C, align(16))]
struct Block([u8; 16]);

/// Bytes in [`Storage`], aligned for any type and reached only through a [`Span`].
#[derive(Default)]
pub(crate) struct Buffer {
    blocks: Owned<[Block]>,
    len: usize,
}

impl Buffer {
    /// Whoever owns the buffer stops using the span before dropping it.
    #[inline]
    pub fn span(&self) -> Span {
        // SAFETY: the blocks hold `len` bytes, and no reference to them exists before `drop`.
        unsafe { Span::new(self.blocks.pointer.as_ptr().cast(), self.len) }
    }
}
