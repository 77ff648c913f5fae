//! Making, finding and ending an endpoint's segment and regions.

use super::{Backing, Place, Region, RegionId};
use crate::base::storage::fill_in;
use crate::driver::Mapping;
use crate::{Endpoint, Error, Range, Rank, Resource, Span};

impl Endpoint {
    /// The whole segment of `rank`, as [`attach`](Self::attach) made it. It is empty before that, and for
    /// a rank that does not exist.
    #[inline]
    pub fn segment(&self, rank: Rank) -> Range {
        let own = self.shared.regions.range(RegionId::SEGMENT).filter(|_| self.name() == rank.into());
        own.unwrap_or_else(|| Range::in_segment(rank, 0, self.teams.segment_bytes(rank)))
    }

    /// Makes `memory` this endpoint's segment, in place of [`attach`](Self::attach) and without telling any
    /// peer. It replaces an earlier such segment, after waiting for this endpoint's operations on that.
    pub fn set_segment(&mut self, memory: Span) -> Result<Range, Error> {
        self.open_segment(Place::Host(memory), Backing::Caller)
    }

    /// As [`set_segment`](Self::set_segment), with `bytes` of zeros that the endpoint owns.
    pub fn allocate_segment(&mut self, bytes: usize) -> Result<Range, Error> {
        let backing =
            self.storage.buffer(bytes.checked_add(PAGE_BYTES).ok_or(Error::Exhausted(Resource::Memory))?)?;
        let memory = backing.span();
        let memory = memory.part(memory.as_ptr().align_offset(PAGE_BYTES), bytes);
        self.open_segment(Place::Host(memory), Backing::Storage(backing))
    }

    /// Makes the segment that peers may map, and that so can never be replaced.
    pub(crate) fn create_segment(&mut self, bytes: usize) -> Result<Range, Error> {
        if self.shared.regions.is_attached {
            return Err(ATTACHED);
        }
        let driver = self.shared.peer_table.transport.shared_map();
        let range = match driver.map_or(Ok(None), |driver| driver.create_segment(bytes))? {
            Some(memory) => self.set_segment(memory),
            None => self.allocate_segment(bytes),
        };
        match range {
            Ok(_) => self.shared.regions.is_attached = true,
            Err(_) => self.free_shared_segment(),
        }
        range
    }

    /// Undoes [`create_segment`](Self::create_segment), for an attach that has failed.
    pub(crate) fn destroy_segment(&mut self) {
        self.close_region(RegionId::SEGMENT, RegionId::SEGMENT);
        self.shared.regions.is_attached = false;
        self.free_shared_segment();
    }

    fn free_shared_segment(&mut self) {
        if let Some(driver) = self.shared.peer_table.transport.shared_map() {
            driver.destroy_segment();
        }
    }

    pub(crate) fn open_segment(&mut self, place: Place, backing: Backing) -> Result<Range, Error> {
        if self.shared.regions.is_attached {
            self.shared.free(backing);
            return Err(ATTACHED);
        }
        if self.shared.regions.place(RegionId::SEGMENT).is_ok() {
            self.close_region(RegionId::SEGMENT, RegionId::SEGMENT);
        }
        let range = self.open_region(0, place, backing)?;
        self.shared.regions.segment = if let Place::Host(memory) = place { memory } else { Span::EMPTY };
        Ok(range)
    }

    /// Waits until neither this endpoint's operations nor its peers' mappings use the region, and ends it.
    /// Its slot will have the key `next`.
    fn close_region(&mut self, id: RegionId, next: RegionId) {
        if let Some(service) = self.transfers.service {
            (service.await_unused)(self, id);
        }
        if let Ok(Place::Host(_)) = self.shared.regions.place(id)
            && let Some(driver) = self.shared.peer_table.transport.rma()
        {
            driver.deregister(id);
        }
        if id == RegionId::SEGMENT {
            self.shared.regions.segment = Span::EMPTY;
        }
        let closed = core::mem::replace(&mut self.shared.regions.table[id.slot()], Region::vacant(next));
        self.shared.free(closed.backing);
    }

    pub(crate) fn await_unused(&mut self, id: RegionId) {
        self.block(Self::awaited_operation, |endpoint| {
            (endpoint.shared.regions.table[id.slot()].users == 0).then_some(())
        });
        self.revoke(Some(id));
    }

    /// Makes a region of `bytes` zeros beside the segment, aligned for any type. Send its range to the
    /// peers that are to use it.
    pub fn allocate(&mut self, bytes: usize) -> Result<Range, Error> {
        let slot = self.free_region()?;
        let backing = self.storage.buffer(bytes)?;
        self.open_region(slot, Place::Host(backing.span()), Backing::Storage(backing))
    }

    /// Makes a region of the caller's own memory, which stays valid until it is released or the endpoint
    /// is dropped.
    pub fn register(&mut self, memory: Span) -> Result<Range, Error> {
        let slot = self.free_region()?;
        self.open_region(slot, Place::Host(memory), Backing::Caller)
    }

    /// A slot whose use count has run out is never used again, so no key can come back to life.
    pub(crate) fn free_region(&self) -> Result<usize, Error> {
        let free =
            |region: &Region| region.place.is_none() && region.id.0.checked_add(RegionId::SLOTS).is_some();
        let slot = self.shared.regions.table.iter().skip(1).position(free);
        slot.map(|slot| slot + 1).ok_or(Error::Exhausted(Resource::Regions))
    }

    pub(crate) fn open_region(
        &mut self,
        slot: usize,
        place: Place,
        backing: Backing,
    ) -> Result<Range, Error> {
        let id = self.shared.regions.table[slot].id;
        if let Place::Host(memory) = place
            && let Some(driver) = self.shared.peer_table.transport.rma()
            && let Err(error) = driver.register(id, memory)
        {
            self.shared.free(backing);
            return Err(error);
        }
        fill_in(&mut self.shared.regions.table[slot], Region { id, place: Some(place), backing, users: 0 });
        self.shared.regions.range(id).ok_or(Error::StaleKey)
    }

    /// Ends the region that `range` lies in, after waiting for this rank's own operations from or into it.
    /// What peers still send to it fails with [`Error::StaleKey`].
    ///
    /// Neighbours that have mapped a device region must let go of it first, so this waits for them to poll.
    pub fn release(&mut self, range: Range) -> Result<(), Error> {
        self.address(range.part(0, 0))?;
        if range.region == RegionId::SEGMENT {
            return Err(Error::Invalid("the segment is no region to release"));
        }
        self.close_region(range.region, RegionId(range.region.0 + RegionId::SLOTS));
        Ok(())
    }

    /// The address of a range of this rank's own memory, for `unsafe` code and other languages: in device
    /// memory, the device's. It is valid until the region is released or the endpoint dropped.
    pub fn address(&self, range: Range) -> Result<*mut u8, Error> {
        match self.shared.regions.local_on_device(Some(range))? {
            Some((memory, _)) => Ok(core::ptr::without_provenance_mut(memory.address as usize)),
            None => self.shared.regions.local(range, range.len()).map(Span::as_ptr),
        }
    }

    /// Where the attached segment of `rank` lies in this process, if loads and stores reach it. It stays
    /// there until the endpoint is dropped. Polls until that is known.
    pub fn mapping(&mut self, rank: Rank) -> Result<Option<*mut u8>, Error> {
        let memory = self.retry(|endpoint| {
            endpoint.check(rank)?;
            let is_own = endpoint.name() == rank.into();
            if is_own || endpoint.segment(rank).is_empty() {
                let own = endpoint.shared.regions.place(RegionId::SEGMENT).ok().filter(|_| is_own);
                return Ok(if let Some(Place::Host(memory)) = own { Some(memory) } else { None });
            }
            match endpoint.shared.peer_table.map(rank.into()) {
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
