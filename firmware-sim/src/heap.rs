//! The memory behind simulated endpoints, most of which is never touched and must cost nothing.
//!
//! `calloc` clears large blocks once it has begun to recycle them, which thousands of ranks cannot afford.
#![allow(unsafe_code)]

use amring_core::Span;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use std::alloc::{GlobalAlloc, Layout, System, handle_alloc_error};
use std::ptr;

/// Takes large blocks straight from the kernel.
pub(crate) struct LazyHeap;

fn is_mapped(layout: Layout) -> bool {
    layout.size() >= 64 << 10 && layout.align() <= 4096
}

// SAFETY: a fresh mapping is zeroed, page-aligned and private, and a layout always goes to the same place.
unsafe impl GlobalAlloc for LazyHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !is_mapped(layout) {
            // SAFETY: the caller's promise.
            return unsafe { System.alloc_zeroed(layout) };
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address.
        let block = unsafe { mmap_anonymous(ptr::null_mut(), layout.size(), access, MapFlags::PRIVATE) };
        #[cfg(target_os = "linux")]
        if let Ok(block) = block {
            // SAFETY: the advice changes no content. A kernel that refuses it has no huge pages.
            let _ = unsafe { rustix::mm::madvise(block, layout.size(), rustix::mm::Advice::LinuxNoHugepage) };
        }
        block.map_or(ptr::null_mut(), |block| block.cast())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` gave the block for this layout. If unmapping fails, it only leaks.
        unsafe {
            if is_mapped(layout) {
                let _ = munmap(block.cast(), layout.size());
            } else {
                System.dealloc(block, layout);
            }
        }
    }
}

/// Zeroed memory at a multiple of 16, reached only through a span.
pub(crate) struct Pages(Span);

impl Pages {
    fn layout(bytes: usize) -> Layout {
        Layout::from_size_align(bytes.max(1), 16).expect("the length fits the address space")
    }

    pub fn new(bytes: usize) -> Self {
        // SAFETY: the size is not zero.
        let block = unsafe { LazyHeap.alloc(Self::layout(bytes)) };
        if block.is_null() {
            handle_alloc_error(Self::layout(bytes));
        }
        // SAFETY: the block is ours until `drop`.
        Self(unsafe { Span::new(block, bytes) })
    }

    /// Whoever owns the pages stops using the span before dropping them.
    pub fn span(&self) -> Span {
        self.0
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: `new` took the block with this layout.
        unsafe { LazyHeap.dealloc(self.0.as_ptr(), Self::layout(self.0.len())) };
    }
}
