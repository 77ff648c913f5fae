//! Kinds of memory, and regions that the host cannot address.
//!
//! | Module | Job |
//! |---|---|
//! | `device` | The contract between the core and one vendor's devices |
//! | `copier` | Copies in flight, and staging through pinned buffers |
//! | `ipc_cache` | What an endpoint has allocated, lent to peers and borrowed from them |
//!
//! The `device`, `relay` and `share` modules of `transfer` join these to operations and frames.

mod copier;
mod device;
mod ipc_cache;

pub(crate) use copier::{Copier, Layout, Reader};
pub use device::{Blocks, Device, Export};
pub(crate) use ipc_cache::{Import, IpcCache};

use crate::base::storage::Owned;
use crate::endpoint::Shared;
use crate::memory::region::{Backing, Place};
use crate::{Capabilities, Endpoint, Error, Features, Range, Span};
use core::fmt;

/// Who can address a region's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// The host's processors.
    Host = 0,
    /// An NVIDIA GPU. In a simulation, a simulated device.
    Cuda = 1,
}

impl MemoryKind {
    /// Every kind.
    pub const ALL: &[Self] = &[Self::Host, Self::Cuda];
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Host => "host",
            Self::Cuda => "cuda",
        })
    }
}

/// Where a region lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Memory {
    /// Ordinary host memory.
    Host,
    /// The memory of the CUDA device with this ordinal.
    Cuda(u32),
    /// Host memory that is pinned, so that this CUDA device and the others copy to and from it directly.
    CudaPinned(u32),
}

impl Memory {
    /// The kind of a region that lies here.
    pub const fn kind(self) -> MemoryKind {
        match self {
            Self::Host | Self::CudaPinned(_) => MemoryKind::Host,
            Self::Cuda(_) => MemoryKind::Cuda,
        }
    }

    /// The kind and ordinal of the device that provides it, if one does.
    pub const fn device(self) -> Option<(MemoryKind, u32)> {
        match self {
            Self::Host => None,
            Self::Cuda(ordinal) | Self::CudaPinned(ordinal) => Some((MemoryKind::Cuda, ordinal)),
        }
    }

    /// The host memory that its device copies through.
    const fn pinned(self) -> Self {
        match self {
            Self::Host => Self::Host,
            Self::Cuda(ordinal) | Self::CudaPinned(ordinal) => Self::CudaPinned(ordinal),
        }
    }
}

/// How a transport's puts and gets reach a peer's memory of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// The caller's processor or device copies, with no help from the peer once the memory is mapped.
    Direct,
    /// The driver moves the data, with no copy into frames.
    Offloaded,
    /// As frames.
    Framed,
    /// As frames, which the peer copies through pinned buffers.
    Staged,
}

impl Capabilities {
    /// The best way in which this transport reaches memory of `kind`. Where a region cannot be mapped,
    /// a direct transport falls back to frames.
    pub fn reach(&self, kind: MemoryKind) -> Reach {
        match kind {
            _ if self.features.contains(Features::DIRECT) => Reach::Direct,
            MemoryKind::Host if self.features.contains(Features::OFFLOAD) => Reach::Offloaded,
            MemoryKind::Host => Reach::Framed,
            _ => Reach::Staged,
        }
    }
}

/// Bytes at a device's address. It is no [`Span`], so nothing can load or store through it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeviceSpan {
    pub address: u64,
    pub len: u64,
}

impl DeviceSpan {
    pub fn get(self, offset: u64, len: u64) -> Result<Self, Error> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => Ok(Self { address: self.address.wrapping_add(offset), len }),
            _ => Err(Error::OutOfBounds { offset, len }),
        }
    }
}

/// All that an endpoint has once it uses a device.
pub(crate) struct Devices {
    pub kind: MemoryKind,
    pub copier: Copier,
    pub ipc_cache: IpcCache,
}

impl Drop for Devices {
    fn drop(&mut self) {
        self.copier.drain();
        self.ipc_cache.clear(self.copier.device());
    }
}

/// An endpoint's [`Devices`], if it has opened any.
#[derive(Default)]
pub(crate) struct Opened(Option<Owned<Devices>>);

impl Opened {
    /// Bare metal has no device driver, so its images link none of the code behind this.
    #[inline(always)]
    pub fn get(&mut self) -> Option<&mut Devices> {
        self.0.as_deref_mut().filter(|_| cfg!(not(target_os = "none")))
    }

    /// For code that holds device memory, which shows that a device is open.
    #[inline(always)]
    pub fn copier(&mut self) -> Result<&mut Copier, Error> {
        self.get().map(|devices| &mut devices.copier).ok_or(Error::Unsupported)
    }
}

impl Shared {
    /// Gives back the memory of a region that nothing uses any longer.
    pub(crate) fn free(&mut self, backing: Backing) {
        if let (Backing::Device(allocation), Some(devices)) = (backing, self.devices.get()) {
            devices.ipc_cache.free(devices.copier.device(), allocation);
        }
    }
}

#[allow(unsafe_code)]
impl Endpoint {
    /// Loads the driver that `memory` needs, or says why it cannot be used. The other calls that take a
    /// [`Memory`] do this too.
    ///
    /// A rank with no device memory of its own calls it to reach its neighbours' directly. Without that,
    /// its transfers are staged by their targets, and it takes nothing of any device.
    pub fn open_memory(&mut self, memory: Memory) -> Result<(), Error> {
        let Some((kind, ordinal)) = memory.device() else { return Ok(()) };
        self.transfers.service.ok_or(Error::Unsupported)?;
        match self.shared.devices.get() {
            Some(devices) if devices.kind == kind => return devices.copier.device().open(ordinal),
            Some(_) => return Err(Error::Invalid("an endpoint uses the devices of one vendor")),
            None => {}
        }
        let mut device = self.shared.platform.device(kind, &mut self.storage)?;
        device.0.open(ordinal)?;
        let ipc_cache = IpcCache::new(&mut self.storage, self.shared.regions.slots())?;
        let (peer_table, operations_max) = (&self.shared.peer_table, self.transfers.operations_max());
        let copier = Copier::new(&mut self.storage, device.0, memory.pinned(), peer_table, operations_max)?;
        self.shared.devices = Opened(Some(self.storage.own(Devices { kind, copier, ipc_cache })?));
        Ok(())
    }

    /// As [`allocate`](Self::allocate), in any memory.
    pub fn allocate_in(&mut self, memory: Memory, bytes: usize) -> Result<Range, Error> {
        if memory == Memory::Host {
            return self.allocate(bytes);
        }
        let slot = self.free_region()?;
        let (place, backing) = self.allocate_on_device(memory, bytes)?;
        self.open_region(slot, place, backing)
    }

    /// As [`allocate_segment`](Self::allocate_segment), in any memory: Long messages then land there.
    pub fn allocate_segment_in(&mut self, memory: Memory, bytes: usize) -> Result<Range, Error> {
        if memory == Memory::Host {
            return self.allocate_segment(bytes);
        }
        let (place, backing) = self.allocate_on_device(memory, bytes)?;
        self.open_segment(place, backing)
    }

    /// As [`register`](Self::register), in any memory. The bytes may lie anywhere in a larger allocation.
    /// What the device's driver does not know as such memory is refused.
    ///
    /// # Safety
    /// The `bytes` at `address` stay valid until the region is released or the endpoint has gone, and no
    /// Rust reference to them conflicts with a transfer. Dropping an endpoint does not end its neighbours'
    /// mappings, so for device memory "gone" means [closed](Self::close), or finalized after every other
    /// endpoint that used the region was closed. Failing that, they stay valid until the process exits.
    pub unsafe fn register_in(
        &mut self,
        memory: Memory,
        address: *mut u8,
        bytes: usize,
    ) -> Result<Range, Error> {
        let slot = self.free_region()?;
        // SAFETY: the caller's promise.
        let place = unsafe { self.adopt(memory, address, bytes) }?;
        self.open_region(slot, place, Backing::Caller)
    }

    /// As [`set_segment`](Self::set_segment), in any memory.
    ///
    /// # Safety
    /// As for [`register_in`](Self::register_in), with replacing the segment in place of releasing it.
    pub unsafe fn set_segment_in(
        &mut self,
        memory: Memory,
        address: *mut u8,
        bytes: usize,
    ) -> Result<Range, Error> {
        // SAFETY: the caller's promise.
        let place = unsafe { self.adopt(memory, address, bytes) }?;
        self.open_segment(place, Backing::Caller)
    }

    fn allocate_on_device(&mut self, memory: Memory, bytes: usize) -> Result<(Place, Backing), Error> {
        self.open_memory(memory)?;
        let devices = self.shared.devices.get().ok_or(Error::Unsupported)?;
        let address = devices.ipc_cache.allocate(devices.copier.device(), memory, bytes)?;
        // SAFETY: the allocation lasts until its region has been closed.
        Ok((unsafe { place(memory, address, bytes) }, Backing::Device(address)))
    }

    /// # Safety
    /// As for [`place`].
    unsafe fn adopt(&mut self, memory: Memory, address: *mut u8, bytes: usize) -> Result<Place, Error> {
        self.open_memory(memory)?;
        let address = address.expose_provenance() as u64;
        if memory != Memory::Host && bytes > 0 {
            self.shared.devices.copier()?.device().check(memory, address, bytes as u64)?;
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { place(memory, address, bytes) })
    }
}

/// # Safety
/// The `bytes` at `address` lie in `memory`, and stay valid for as long as the place is used.
#[allow(unsafe_code)]
unsafe fn place(memory: Memory, address: u64, bytes: usize) -> Place {
    let pointer = core::ptr::with_exposed_provenance_mut(address as usize);
    match memory.kind() {
        // SAFETY: the caller's promise.
        MemoryKind::Host => Place::Host(unsafe { Span::new(pointer, bytes) }),
        kind => Place::Device(kind, DeviceSpan { address, len: bytes as u64 }),
    }
}

/// A [`Device`] in an endpoint's storage.
pub struct StoredDevice(Owned<dyn Device>);

impl StoredDevice {
    /// Moves `device` into `storage`.
    pub fn new(storage: &mut crate::Storage, device: impl Device + 'static) -> Result<Self, Error> {
        Ok(Self(crate::base::storage::unsize!(storage.own(device)?)))
    }
}
