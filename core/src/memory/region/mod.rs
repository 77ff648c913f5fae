//! Memory that peers can reach: the segment, and further regions.

mod calls;

use crate::base::storage::{Buffer, Owned, fill_in};
use crate::memory::gpu::DeviceSpan;
use crate::memory::payload::{Origin, Target};
use crate::{Error, MemoryKind, Name, Range, Sink, Source, Span, Storage};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// One region in one endpoint's lifetime: a slot in the low 12 bits, and above them its use count.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(transparent)]
pub struct RegionId(pub u32);

impl RegionId {
    /// The segment, which Long messages address.
    pub const SEGMENT: Self = Self(0);
    pub(crate) const SLOTS: u32 = 1 << 12;

    /// Its place in the table. Regions that exist together have different slots.
    #[inline]
    pub const fn slot(self) -> usize {
        (self.0 % Self::SLOTS) as usize
    }
}

/// Bytes of either kind.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Host(Span),
    Device(MemoryKind, DeviceSpan),
}

impl Place {
    pub fn get(self, offset: u64, len: u64) -> Result<Self, Error> {
        match self {
            Self::Host(memory) => {
                memory.get(offset, len).map(Self::Host).ok_or(Error::OutOfBounds { offset, len })
            }
            Self::Device(kind, memory) => Ok(Self::Device(kind, memory.get(offset, len)?)),
        }
    }
}

/// Who frees a region's memory.
#[derive(Default)]
pub(crate) enum Backing {
    #[default]
    Caller,
    Storage(#[expect(dead_code, reason = "it is only dropped")] Buffer),
    /// The address of one of the endpoint's allocations on a device.
    Device(u64),
}

struct Region {
    id: RegionId,
    place: Option<Place>,
    backing: Backing,
    /// Operations in flight on this rank's own behalf.
    users: u32,
}

impl Region {
    fn vacant(id: RegionId) -> Self {
        Self { id, place: None, backing: Backing::Caller, users: 0 }
    }
}

/// Keeps a region from being released while an operation uses it as its local side.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pin(Option<u16>);

impl Pin {
    pub const NONE: Self = Self(None);
}

pub(crate) struct Regions {
    owner: Name,
    /// The first region's memory, if it is the host's, kept here for the fast paths.
    segment: Span,
    is_attached: bool,
    table: Owned<[Region]>,
}

impl Regions {
    #[inline(always)]
    pub fn blank(owner: Name) -> Self {
        Self { owner, segment: Span::EMPTY, is_attached: false, table: Owned::default() }
    }

    pub fn init(&mut self, storage: &mut Storage, regions_max: usize) -> Result<(), Error> {
        crate::base::error::at_most(regions_max, RegionId::SLOTS as usize - 1)?;
        fill_in(
            &mut self.table,
            storage.table(1 + regions_max, |slot| Region::vacant(RegionId(slot as u32)))?,
        );
        Ok(())
    }

    #[inline]
    pub fn owner(&self) -> Name {
        self.owner
    }

    pub fn slots(&self) -> usize {
        self.table.len()
    }

    /// The whole of a region that exists.
    #[inline]
    pub fn range(&self, id: RegionId) -> Option<Range> {
        let (kind, len) = match self.place(id).ok()? {
            Place::Host(memory) => (MemoryKind::Host, memory.len() as u64),
            Place::Device(kind, memory) => (kind, memory.len),
        };
        Some(Range { region: id, kind: kind as u32, ..Range::in_segment_of(self.owner, 0, len) })
    }

    /// The kind of memory that Long messages land in.
    #[inline]
    pub fn segment_kind(&self) -> MemoryKind {
        match self.place(RegionId::SEGMENT) {
            Ok(Place::Device(kind, _)) if cfg!(not(target_os = "none")) => kind,
            _ => MemoryKind::Host,
        }
    }

    /// The segment, or nothing.
    #[inline]
    pub fn segment_memory(&self) -> Span {
        self.segment
    }

    /// The only way from what a peer or a user names to memory.
    #[inline]
    pub fn place(&self, id: RegionId) -> Result<Place, Error> {
        let region = self.table.get(id.slot()).filter(|region| region.id == id);
        region.and_then(|region| region.place).ok_or(Error::StaleKey)
    }

    /// A region for loads and stores. A segment that does not exist is empty.
    #[inline]
    pub fn memory(&self, id: RegionId) -> Result<Span, Error> {
        match self.place(id) {
            Ok(Place::Host(memory)) => Ok(memory),
            Ok(Place::Device(..)) => Err(Error::DeviceMemory),
            Err(_) if id == RegionId::SEGMENT => Ok(Span::EMPTY),
            Err(error) => Err(error),
        }
    }

    /// A region for a device's copies. A key that says so of host memory is of a segment since replaced.
    pub fn on_device(&self, id: RegionId) -> Result<DeviceSpan, Error> {
        if let Place::Device(_, memory) = self.place(id)? { Ok(memory) } else { Err(Error::StaleKey) }
    }

    #[inline]
    pub fn check(&self, id: RegionId, offset: u64, len: u64) -> Result<Span, Error> {
        self.memory(id)?.get(offset, len).ok_or(Error::OutOfBounds { offset, len })
    }

    #[inline]
    fn check_local(&self, range: Range, len: u64) -> Result<(), Error> {
        if range.owner != self.owner {
            return Err(Error::Invalid("the local side of an operation must be this endpoint's own memory"));
        }
        range.check(len)
    }

    /// The first `len` bytes of a range of this rank's.
    #[inline]
    pub fn local(&self, range: Range, len: u64) -> Result<Span, Error> {
        self.check_local(range, len)?;
        self.check(range.region, range.start, len)
    }

    /// As [`local`](Self::local) for the whole of a range, if it is one and lies in device memory.
    #[inline]
    pub fn local_on_device(&self, range: Option<Range>) -> Result<Option<(DeviceSpan, Pin)>, Error> {
        let is_on_device = |range: &Range| cfg!(not(target_os = "none")) && range.kind() != MemoryKind::Host;
        let Some(range) = range.filter(is_on_device) else { return Ok(None) };
        self.check_local(range, range.len())?;
        let memory = self.on_device(range.region)?.get(range.start, range.len())?;
        Ok(Some((memory, Pin(Some(range.region.slot() as u16)))))
    }

    /// Replaces a range by its memory. An operation that keeps that beyond the call counts the pin.
    #[inline]
    pub fn resolve_source(&self, source: &mut Source<'_>) -> Result<Pin, Error> {
        let Origin::Range(range) = source.0 else { return Ok(Pin(None)) };
        *source = self.local(range, range.len())?.into();
        Ok(Pin(Some(range.region.slot() as u16)))
    }

    #[inline]
    pub fn resolve_sink(&self, sink: &mut Sink<'_>) -> Result<Pin, Error> {
        let Target::Range(range) = sink.0 else { return Ok(Pin(None)) };
        *sink = self.local(range, range.len())?.into();
        Ok(Pin(Some(range.region.slot() as u16)))
    }

    #[inline]
    pub fn count(&mut self, pin: Pin, change: i32) {
        if let Some(slot) = pin.0 {
            let users = &mut self.table[usize::from(slot)].users;
            *users = users.wrapping_add_signed(change);
        }
    }
}
