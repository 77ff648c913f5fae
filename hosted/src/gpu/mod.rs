//! CUDA device memory, through the driver's own interface, which is loaded on first use.
//!
//! Memory is allocated in each device's primary context, which the CUDA runtime uses too. All of an
//! endpoint's copies run on one stream of the first device that it opened: under unified addressing that
//! reaches the memory of the others.
#![allow(unsafe_code)]

mod context;
mod copy_pool;
mod pointer;
mod stream;
mod sys;

use amring_core::driver::{Blocks, Device, Export};
use amring_core::{Error, Memory, Span};
use context::{Context, check, within};
use copy_pool::CopyPool;
use pointer::Pointer;
use std::ptr;
use stream::Stream;

/// At PCIe's speed a copy of this takes some ten times its fixed cost.
const STAGING_BYTES: usize = 2 << 20;
/// One core cannot keep the link busy in any case, and copies fastest between buffers that stay in its caches.
const LONE_STAGING_BYTES: usize = 256 << 10;

/// The name of each CUDA device of this host by its ordinal, or why none can be used.
pub fn cuda_devices() -> Result<Vec<String>, Error> {
    context::names()
}

pub(crate) struct Cuda {
    stream: Option<Stream>,
    contexts: Vec<(u32, Context)>,
    copy_pool: CopyPool,
}

impl Cuda {
    /// `cores` is how many this rank may keep busy.
    pub fn new(cores: usize) -> Self {
        Self { stream: None, contexts: Vec::new(), copy_pool: CopyPool::new(cores) }
    }

    fn context(&self, memory: Memory) -> Result<sys::CUcontext, Error> {
        let ordinal = memory.device().map(|(_, ordinal)| ordinal);
        let found = self.contexts.iter().find(|(open, _)| Some(*open) == ordinal);
        found.map(|(_, context)| context.raw()).ok_or(Error::Unsupported)
    }

    fn stream(&mut self) -> Result<&mut Stream, Error> {
        self.stream.as_mut().ok_or(Error::Unsupported)
    }
}

fn allocate_pinned(bytes: usize) -> Result<u64, Error> {
    let mut pointer = ptr::null_mut();
    // SAFETY: it gives that many bytes, or fails.
    unsafe {
        check(sys::cuMemHostAlloc(&raw mut pointer, bytes, sys::CU_MEMHOSTALLOC_PORTABLE))?;
        pointer.cast::<u8>().write_bytes(0, bytes);
    }
    Ok(pointer.expose_provenance() as u64)
}

/// The zeros are written on a stream of their own, since the default one would wait for the user's kernels.
fn allocate_on_device(context: sys::CUcontext, bytes: usize) -> Result<u64, Error> {
    let (mut stream, mut address) = (Stream::new(context)?, 0);
    // SAFETY: it gives that many bytes, or fails, and they are freed only once the stream is idle.
    unsafe {
        check(sys::cuMemAlloc_v2(&raw mut address, bytes))?;
        stream.zero(address, bytes).inspect_err(|_| _ = sys::cuMemFree_v2(address))?;
    }
    Ok(address)
}

// SAFETY: each method does what it says by the driver's call of that purpose.
unsafe impl Device for Cuda {
    fn open(&mut self, ordinal: u32) -> Result<(), Error> {
        if self.context(Memory::Cuda(ordinal)).is_err() {
            let context = Context::primary(ordinal)?;
            if self.stream.is_none() {
                self.stream = Some(Stream::new(context.raw())?);
            }
            self.contexts.push((ordinal, context));
        }
        Ok(())
    }

    fn allocate(&mut self, memory: Memory, bytes: usize) -> Result<u64, Error> {
        let (context, bytes) = (self.context(memory)?, bytes.max(1));
        within(context, || match memory {
            Memory::Cuda(_) => allocate_on_device(context, bytes),
            _ => allocate_pinned(bytes),
        })
    }

    unsafe fn free(&mut self, memory: Memory, address: u64) {
        if let Some(context) = self.context(memory).ok().filter(|_| !crate::sys::keeps_memory()) {
            // SAFETY: the caller's promise.
            let _ = within(context, || unsafe {
                check(match memory {
                    Memory::Cuda(_) => sys::cuMemFree_v2(address),
                    _ => sys::cuMemFreeHost(ptr::with_exposed_provenance_mut(address as usize)),
                })
            });
        }
    }

    fn check(&mut self, memory: Memory, address: u64, bytes: u64) -> Result<(), Error> {
        let ends = [address, address.saturating_add(bytes - 1)];
        let query = || Ok((Pointer::query(address)?, ends.into_iter().all(Pointer::is_mapped)));
        let (pointer, is_mapped) = within(self.context(memory)?, query)?;
        Err(Error::Invalid(match memory {
            Memory::Cuda(_) if !pointer.is_on_device() => "CUDA does not know that address as device memory",
            Memory::Cuda(ordinal) if pointer.ordinal != ordinal => {
                "that address belongs to another CUDA device"
            }
            Memory::CudaPinned(_) if !pointer.is_pinned() => {
                "CUDA does not know that address as pinned memory"
            }
            _ if !pointer.holds(address, bytes) => {
                "the region would reach past the end of its CUDA allocation"
            }
            Memory::Cuda(_) if !is_mapped => {
                "the region would reach addresses that have no memory behind them"
            }
            _ => return Ok(()),
        }))
    }

    fn is_pinned(&mut self, memory: Span) -> bool {
        let address = memory.as_ptr().addr() as u64;
        let pointer = self.stream().and_then(|stream| within(stream.context(), || Pointer::query(address)));
        pointer.is_ok_and(|pointer| pointer.is_pinned() && pointer.holds(address, memory.len() as u64))
    }

    fn staging_bytes(&self) -> usize {
        if self.copy_pool.is_alone() { LONE_STAGING_BYTES } else { STAGING_BYTES }
    }

    unsafe fn start(&mut self, blocks: &Blocks) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.stream()?.start(blocks) }
    }

    fn finished(&mut self, wait: bool) -> Result<u64, Error> {
        self.stream()?.finished(wait)
    }

    fn copy_on_host(&mut self, to: Span, from: Span) {
        self.copy_pool.copy(to, from);
    }

    /// Only what `cuMemAlloc` made can be exported, so pools and managed and mapped memory are staged.
    fn export(&mut self, address: u64) -> Option<Export> {
        let pointer = within(self.stream().ok()?.context(), || Pointer::query(address)).ok()?;
        let context = Some(pointer.context).filter(|context| !context.is_null())?;
        let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
        // SAFETY: it only writes the handle.
        within(context, || check(unsafe { sys::cuIpcGetMemHandle(&raw mut handle, pointer.start) })).ok()?;
        Some(Export { handle: zerocopy::transmute!(handle.reserved), offset: address - pointer.start })
    }

    fn import(&mut self, export: &Export, bytes: u64) -> Option<u64> {
        let (handle, mut start) = (sys::CUipcMemHandle { reserved: zerocopy::transmute!(export.handle) }, 0);
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        let mapped = within(self.stream().ok()?.context(), || {
            // SAFETY: the driver checks the handle, and a mapping that is not kept is closed at once.
            unsafe {
                check(sys::cuIpcOpenMemHandle_v2(&raw mut start, handle, flags))?;
                let is_inside =
                    |&address: &u64| Pointer::query(start).is_ok_and(|all| all.holds(address, bytes));
                let address = start.checked_add(export.offset).filter(is_inside);
                address.ok_or(Error::StaleKey).inspect_err(|_| _ = sys::cuIpcCloseMemHandle(start))
            }
        });
        mapped
            .inspect_err(|error| {
                log::info!("a peer's device memory cannot be mapped, and is staged: {error}")
            })
            .ok()
    }

    unsafe fn close(&mut self, export: &Export, address: u64) {
        // SAFETY: the caller's promise.
        let close = || check(unsafe { sys::cuIpcCloseMemHandle(address - export.offset) });
        let _ = self.stream().and_then(|stream| within(stream.context(), close));
    }
}
