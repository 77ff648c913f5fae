//! Memory from the heap, and memory files that peers map.
#![allow(unsafe_code)]

use amring_core::Span;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::process::{Resource, getrlimit};
use std::alloc::{GlobalAlloc, Layout};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::{io, ptr};

static KEEPS_MEMORY: AtomicBool = AtomicBool::new(false);

/// Leaves [`Heap`], [`SharedMemory`] and device memory to the process's exit.
pub(crate) fn keep_memory() {
    KEEPS_MEMORY.store(true, Relaxed);
}

pub(crate) fn keeps_memory() -> bool {
    KEEPS_MEMORY.load(Relaxed)
}

/// Where endpoints' storage comes from.
pub(crate) struct Heap;

// SAFETY: it is the program's allocator, and not freeing is always sound.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { std::alloc::alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { std::alloc::alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        if !keeps_memory() {
            // SAFETY: the caller's promise.
            unsafe { std::alloc::dealloc(memory, layout) }
        }
    }
}

/// A mapping of a memory file that has no name, and so cannot outlive the job.
pub(crate) struct SharedMemory(Span);

impl SharedMemory {
    /// Zeroed memory, and the descriptor that lets a peer map it. `name` shows only in `/proc`.
    pub fn create(name: &str, bytes: usize) -> io::Result<(Self, OwnedFd)> {
        let file = Self::file(name, bytes)?;
        Ok((Self::map(&file)?, file))
    }

    /// A file of `bytes` that can grow and never shrinks.
    pub fn file(name: &str, bytes: usize) -> io::Result<OwnedFd> {
        let file = memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        Self::grow(&file, bytes).map(|()| file)
    }

    /// Whether the kernel would answer a file of that length with `SIGXFSZ`.
    pub fn exceeds_limit(bytes: usize) -> bool {
        getrlimit(Resource::Fsize).current.is_some_and(|most| bytes as u64 > most)
    }

    /// Makes the file at least `bytes` long.
    pub fn grow(file: &OwnedFd, bytes: usize) -> io::Result<()> {
        if Self::exceeds_limit(bytes) {
            return Err(io::Error::other(format!(
                "{bytes} bytes are over the limit on a file's size; raise `ulimit -f`"
            )));
        }
        match ftruncate(file, bytes as u64) {
            // It is longer already, and the seal keeps it so.
            Err(rustix::io::Errno::PERM) => Ok(()),
            result => Ok(result?),
        }
    }

    /// Maps all of a file that is sealed against shrinking, so that no access can raise `SIGBUS`.
    pub fn map(file: impl AsFd) -> io::Result<Self> {
        Self::map_part(&file, 0..fstat(&file)?.st_size as usize)
    }

    /// As [`map`](Self::map), for a part that starts on a page.
    pub fn map_part(file: impl AsFd, part: std::ops::Range<usize>) -> io::Result<Self> {
        if !fcntl_get_seals(&file)?.contains(SealFlags::SHRINK) {
            return Err(io::Error::other("the memory is not sealed"));
        }
        if part.end > fstat(&file)?.st_size as usize {
            return Err(io::Error::other("the memory is shorter than its owner says"));
        }
        let (at, bytes) = (part.start as u64, part.len());
        // SAFETY: the kernel chooses the address, and the span is not used after `drop`: its users keep
        // this value alive.
        unsafe {
            let start =
                mmap(ptr::null_mut(), bytes, ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED, file, at)?;
            Ok(Self(Span::new(start.cast(), bytes)))
        }
    }

    #[inline]
    pub fn span(&self) -> Span {
        self.0
    }

    /// The word at `offset`, which is only ever used atomically.
    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU32 {
        assert!(offset.is_multiple_of(4));
        // SAFETY: it is inside the mapping, which starts on a page.
        unsafe { AtomicU32::from_ptr(self.0.part(offset, 4).as_ptr().cast()) }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        if keeps_memory() {
            return;
        }
        // SAFETY: this is the whole mapping, and nothing uses it any more.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}

/// A word of shared memory that is reached with no check, for a poll loop.
pub(crate) struct Word {
    word: &'static AtomicU32,
    _mapping: Arc<SharedMemory>,
}

impl Word {
    pub fn new(mapping: Arc<SharedMemory>, offset: usize) -> Self {
        // SAFETY: the mapping is kept, and the reference leaves only with this value's lifetime.
        Self { word: unsafe { AtomicU32::from_ptr(mapping.word(offset).as_ptr()) }, _mapping: mapping }
    }
}

impl std::ops::Deref for Word {
    type Target = AtomicU32;

    #[inline]
    fn deref(&self) -> &AtomicU32 {
        self.word
    }
}
