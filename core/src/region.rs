//! Memory that peers can reach: the segment, further regions, and the [`Range`]s that name them.

use crate::payload::{Origin, Target};
use crate::storage::{Buffer, Owned, fill_in};
use crate::transport::Mapping;
use crate::{Endpoint, Error, Name, Rank, Resource, Sink, Source, Span, Storage};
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

/// Some bytes of a region on some rank: an address for put, get and atomics, and a key to hand to a peer.
///
/// It is plain data, so it can travel as a message's arguments. It holds nothing alive, and every use
/// checks it: one that outlives its region gives [`Error::StaleKey`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Range {
    pub(crate) owner: Name,
    pub(crate) region: RegionId,
    reserved: u32,
    pub(crate) start: u64,
    pub(crate) end: u64,
}

impl Range {
    /// `len` bytes at `offset` in the segment of `rank`. [`Endpoint::segment`] knows the real length.
    #[inline]
    pub const fn in_segment(rank: Rank, offset: u64, len: u64) -> Self {
        Self::in_segment_of(Name { rank, endpoint: 0 }, offset, len)
    }

    /// `len` bytes at `offset` in the segment of any endpoint.
    #[inline]
    pub const fn in_segment_of(owner: Name, offset: u64, len: u64) -> Self {
        Self { owner, region: RegionId::SEGMENT, reserved: 0, start: offset, end: offset.saturating_add(len) }
    }

    /// The endpoint whose memory it is.
    #[inline]
    pub const fn owner(self) -> Name {
        self.owner
    }

    /// Whose memory it is.
    #[inline]
    pub const fn rank(self) -> Rank {
        self.owner.rank
    }

    /// Where it starts in its region.
    #[inline]
    pub const fn offset(self) -> u64 {
        self.start
    }

    /// Its length in bytes.
    #[inline]
    pub const fn len(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// Whether the length is zero.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Everything from `offset` bytes in. If that is past the end, any use is [`Error::OutOfBounds`].
    #[inline]
    pub const fn at(self, offset: u64) -> Self {
        Self { start: self.start.saturating_add(offset), ..self }
    }

    /// `len` bytes from `offset` bytes in. If they pass the end, any use is [`Error::OutOfBounds`].
    #[inline]
    pub const fn part(self, offset: u64, len: u64) -> Self {
        let from = self.at(offset);
        let end = from.start.saturating_add(len);
        if end <= self.end { Self { end, ..from } } else { Self { start: end, ..self } }
    }

    /// A copy for a slow path, so that the fast path beside it need not keep the range in memory.
    #[inline(always)]
    pub(crate) const fn rebuilt(self) -> Self {
        Self {
            owner: Name { rank: self.owner.rank, endpoint: self.owner.endpoint },
            region: self.region,
            reserved: 0,
            start: self.start,
            end: self.end,
        }
    }

    /// Whether its first `len` bytes exist.
    #[inline]
    pub(crate) fn check(self, len: u64) -> Result<(), Error> {
        match self.start.checked_add(len) {
            Some(end) if end <= self.end => Ok(()),
            _ => Err(Error::OutOfBounds { offset: self.start, len }),
        }
    }
}

struct Region {
    id: RegionId,
    memory: Option<Span>,
    _backing: Buffer,
    /// Operations in flight on this rank's own behalf.
    users: u32,
}

/// Keeps a region from being released while an operation uses it as its local side.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pin(Option<u16>);

impl Pin {
    pub const NONE: Self = Self(None);
}

pub(crate) struct Regions {
    owner: Name,
    /// The first region's memory, kept here for the fast paths.
    segment: Span,
    is_attached: bool,
    table: Owned<[Region]>,
}

impl Regions {
    #[inline(always)]
    pub fn blank(owner: Name) -> Self {
        Self { owner, segment: Span::EMPTY, is_attached: false, table: Owned::default() }
    }

    pub fn furnish(&mut self, storage: &mut Storage, regions_max: usize) -> Result<(), Error> {
        crate::error::at_most(regions_max, RegionId::SLOTS as usize - 1)?;
        let region =
            |slot| Region { id: RegionId(slot as u32), memory: None, _backing: Buffer::default(), users: 0 };
        fill_in(&mut self.table, storage.table(1 + regions_max, region)?);
        Ok(())
    }

    #[inline]
    pub fn owner(&self) -> Name {
        self.owner
    }

    pub fn segment(&self) -> Option<Span> {
        self.table.first().and_then(|region| region.memory)
    }

    /// The segment, or nothing.
    #[inline]
    pub fn segment_memory(&self) -> Span {
        self.segment
    }

    /// The only way from what a peer or a user names to memory.
    #[inline]
    pub fn memory(&self, id: RegionId) -> Result<Span, Error> {
        if id == RegionId::SEGMENT {
            return Ok(self.segment);
        }
        self.table
            .get(id.slot())
            .filter(|region| region.id == id)
            .and_then(|region| region.memory)
            .ok_or(Error::StaleKey)
    }

    #[inline]
    pub fn check(&self, id: RegionId, offset: u64, len: u64) -> Result<Span, Error> {
        self.memory(id)?.get(offset, len).ok_or(Error::OutOfBounds { offset, len })
    }

    /// The first `len` bytes of a range of this rank's.
    #[inline]
    pub fn local(&self, range: Range, len: u64) -> Result<Span, Error> {
        if range.owner != self.owner {
            return Err(Error::Invalid("the local side of an operation must be this endpoint's own memory"));
        }
        range.check(len)?;
        self.check(range.region, range.start, len)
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

impl Endpoint {
    /// The whole segment of `rank`, as [`attach`](Self::attach) made it. It is empty before that, and for
    /// a rank that does not exist.
    #[inline]
    pub fn segment(&self, rank: Rank) -> Range {
        let own = self.shared.regions.segment().filter(|_| self.name() == rank.into());
        Range::in_segment(
            rank,
            0,
            own.map_or_else(|| self.teams.segment_bytes(rank), |span| span.len() as u64),
        )
    }

    /// Makes `memory` this endpoint's segment, in place of [`attach`](Self::attach) and without telling any
    /// peer. It replaces an earlier such segment, after waiting for this endpoint's operations on that.
    pub fn set_segment(&mut self, memory: Span) -> Result<Range, Error> {
        self.open_segment(memory, Buffer::default())
    }

    /// As [`set_segment`](Self::set_segment), with `bytes` of zeros that the endpoint owns.
    pub fn allocate_segment(&mut self, bytes: usize) -> Result<Range, Error> {
        let backing =
            self.storage.buffer(bytes.checked_add(PAGE_BYTES).ok_or(Error::Exhausted(Resource::Memory))?)?;
        let memory = backing.span();
        self.open_segment(memory.part(memory.as_ptr().align_offset(PAGE_BYTES), bytes), backing)
    }

    /// Makes the segment that peers may map, and that so can never be replaced.
    pub(crate) fn create_segment(&mut self, bytes: usize) -> Result<Range, Error> {
        if self.shared.regions.is_attached {
            return Err(ATTACHED);
        }
        let range = match self.shared.link.transport.create_segment(bytes)? {
            Some(memory) => self.set_segment(memory),
            None => self.allocate_segment(bytes),
        };
        self.shared.regions.is_attached = range.is_ok();
        range
    }

    fn open_segment(&mut self, memory: Span, backing: Buffer) -> Result<Range, Error> {
        if self.shared.regions.is_attached {
            return Err(ATTACHED);
        }
        if self.shared.regions.segment().is_some() {
            self.close_region(RegionId::SEGMENT);
        }
        self.shared.regions.segment = Span::EMPTY;
        let range = self.open_region(0, memory, backing)?;
        self.shared.regions.segment = memory;
        Ok(range)
    }

    /// Waits until no operation of this endpoint's uses the region, and hides it from peers.
    fn close_region(&mut self, id: RegionId) {
        if let Some(service) = self.transfers.service {
            (service.await_unused)(self, id);
        }
        self.shared.link.transport.conceal(id);
    }

    pub(crate) fn await_unused(&mut self, id: RegionId) {
        self.block(Self::awaited_operation, |endpoint| {
            (endpoint.shared.regions.table[id.slot()].users == 0).then_some(())
        });
    }

    /// Makes a region of `bytes` zeros beside the segment, aligned for any type. Send its range to the
    /// peers that are to use it.
    pub fn allocate(&mut self, bytes: usize) -> Result<Range, Error> {
        let slot = self.free_region()?;
        let backing = self.storage.buffer(bytes)?;
        self.open_region(slot, backing.span(), backing)
    }

    /// Makes a region of the caller's own memory, which stays valid until it is released or the endpoint
    /// is dropped.
    pub fn register(&mut self, memory: Span) -> Result<Range, Error> {
        let slot = self.free_region()?;
        self.open_region(slot, memory, Buffer::default())
    }

    /// A slot whose use count has run out is never used again, so no key can come back to life.
    fn free_region(&self) -> Result<usize, Error> {
        let free =
            |region: &Region| region.memory.is_none() && region.id.0.checked_add(RegionId::SLOTS).is_some();
        let slot = self.shared.regions.table.iter().skip(1).position(free);
        slot.map(|slot| slot + 1).ok_or(Error::Exhausted(Resource::Regions))
    }

    fn open_region(&mut self, slot: usize, memory: Span, backing: Buffer) -> Result<Range, Error> {
        let region = &mut self.shared.regions.table[slot];
        let id = region.id;
        self.shared.link.transport.expose(id, memory)?;
        *region = Region { id, memory: Some(memory), _backing: backing, users: 0 };
        Ok(Range { region: id, ..Range::in_segment_of(self.name(), 0, memory.len() as u64) })
    }

    /// Ends the region that `range` lies in, after waiting for this rank's own operations from or into it.
    /// What peers still send to it fails with [`Error::StaleKey`].
    pub fn release(&mut self, range: Range) -> Result<(), Error> {
        self.shared.regions.local(range, 0)?;
        if range.region == RegionId::SEGMENT {
            return Err(Error::Invalid("the segment is no region to release"));
        }
        let slot = range.region.slot();
        self.close_region(range.region);
        let id = RegionId(range.region.0 + RegionId::SLOTS);
        self.shared.regions.table[slot] = Region { id, memory: None, _backing: Buffer::default(), users: 0 };
        Ok(())
    }

    /// The address of a range of this rank's own memory, for `unsafe` code and other languages. It is
    /// valid until the region is released or the endpoint dropped.
    pub fn address(&self, range: Range) -> Result<*mut u8, Error> {
        self.shared.regions.local(range, range.len()).map(Span::as_ptr)
    }

    /// Where the attached segment of `rank` lies in this process, if loads and stores reach it. It stays
    /// there until the endpoint is dropped. Polls until that is known.
    pub fn mapping(&mut self, rank: Rank) -> Result<Option<*mut u8>, Error> {
        let memory = self.retry(|endpoint| {
            endpoint.check(rank)?;
            let is_own = endpoint.name() == rank.into();
            if is_own || endpoint.segment(rank).is_empty() {
                return Ok(endpoint.shared.regions.segment().filter(|_| is_own));
            }
            match endpoint.shared.link.transport.map(rank.into()) {
                Mapping::Mapped(memory) => Ok(Some(memory)),
                Mapping::Pending => Err(Error::Full),
                Mapping::Unmapped => Ok(None),
            }
        })?;
        Ok(memory.map(Span::as_ptr))
    }
}

const ATTACHED: Error = Error::Invalid("a segment that has been attached lasts as long as its endpoint");

/// Segments start on a page, as GASNet's clients expect.
const PAGE_BYTES: usize = 4096;
