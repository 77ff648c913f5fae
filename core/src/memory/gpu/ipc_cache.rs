//! What an endpoint has allocated, which of its regions peers have mapped, and which of theirs it has.
//!
//! Memory must outlive every mapping of it, so each grant is remembered until it has been revoked.
#![allow(unsafe_code)]

use super::{Device, DeviceSpan, Export, Memory};
use crate::base::storage::Owned;
use crate::memory::region::RegionId;
use crate::{Error, Peer, Resource, Storage};

/// The most mappings in each direction. Further regions are staged.
const MAPPINGS_MAX: usize = 1024;

/// How far a peer's region has come towards being mapped here.
#[derive(Clone, Copy)]
pub(crate) enum Import {
    Asked,
    Refused,
    /// Not now: the next operation is staged, and the one after it asks again.
    Deferred,
    /// With no export it lies in this process.
    Mapped(DeviceSpan, Option<Export>),
}

#[derive(Clone, Copy)]
struct Grant {
    peer: Peer,
    region: RegionId,
    address: u64,
}

pub(crate) struct IpcCache {
    allocations: Owned<[Option<(Memory, u64)>]>,
    grants: Owned<[Option<Grant>]>,
    imports: Owned<[Option<(Peer, RegionId, Import)>]>,
    /// The region that is going, or with `Some(None)` the whole endpoint. It is granted to nobody new.
    pub closing: Option<Option<RegionId>>,
}

impl IpcCache {
    pub fn new(storage: &mut Storage, regions_max: usize) -> Result<Self, Error> {
        Ok(Self {
            // A segment is allocated while the one that it replaces still exists.
            allocations: storage.table(regions_max + 1, |_| None)?,
            grants: storage.table(MAPPINGS_MAX, |_| None)?,
            imports: storage.table(MAPPINGS_MAX, |_| None)?,
            closing: None,
        })
    }

    pub fn allocate(&mut self, device: &mut dyn Device, memory: Memory, bytes: usize) -> Result<u64, Error> {
        let entry = vacancy(&mut self.allocations).ok_or(Error::Exhausted(Resource::Regions))?;
        Ok(entry.insert((memory, device.allocate(memory, bytes)?)).1)
    }

    /// No copy of this endpoint's uses it. If a peer still has it mapped, it is left to the process's exit.
    pub fn free(&mut self, device: &mut dyn Device, address: u64) {
        let taken = self.allocations.iter_mut().find_map(|entry| entry.take_if(|entry| entry.1 == address));
        let is_mapped = self.grants.iter().flatten().any(|grant| grant.address == address);
        if let Some((memory, address)) = taken.filter(|_| !is_mapped) {
            // SAFETY: `allocate` made it, and as said above.
            unsafe { device.free(memory, address) };
        }
    }

    /// Whether `peer` may map the region at `address`. If so, it is told before that goes.
    pub fn grant(&mut self, peer: Peer, region: RegionId, address: u64) -> bool {
        self.forget_grants(|to, id| (to, id) == (peer, region));
        vacancy(&mut self.grants).map(|entry| *entry = Some(Grant { peer, region, address })).is_some()
    }

    pub fn is_closing(&self, region: RegionId) -> bool {
        self.closing.is_some_and(|closing| closing.is_none_or(|closing| closing == region))
    }

    /// A grant of this region, or of any.
    pub fn granted(&self, region: Option<RegionId>) -> Option<(Peer, RegionId)> {
        let mut grants = self.grants.iter().flatten().map(|grant| (grant.peer, grant.region));
        grants.find(|grant| region.is_none_or(|region| grant.1 == region))
    }

    pub fn forget_grants(&mut self, is_chosen: impl Fn(Peer, RegionId) -> bool) {
        for entry in self.grants.iter_mut() {
            entry.take_if(|grant| is_chosen(grant.peer, grant.region));
        }
    }

    pub fn import(&mut self, peer: Peer, region: RegionId) -> Option<&mut Import> {
        let found = self.imports.iter_mut().flatten().find(|entry| (entry.0, entry.1) == (peer, region));
        found.map(|entry| &mut entry.2)
    }

    /// Where to remember a new import. A refusal gives way, since it costs only a question to learn again.
    pub fn import_vacancy(&mut self) -> Option<&mut Option<(Peer, RegionId, Import)>> {
        let refusal = || {
            self.imports
                .iter()
                .position(|entry| matches!(entry, Some((_, _, Import::Refused | Import::Deferred))))
        };
        let index = self.imports.iter().position(Option::is_none).or_else(refusal)?;
        Some(&mut self.imports[index])
    }

    /// Ends the imports that `is_chosen` picks. No copy uses them.
    pub fn close(&mut self, device: &mut dyn Device, is_chosen: impl Fn(Peer, RegionId) -> bool) {
        for entry in self.imports.iter_mut() {
            if let Some((_, _, Import::Mapped(memory, Some(export)))) =
                entry.take_if(|entry| is_chosen(entry.0, entry.1))
            {
                // SAFETY: that export gave this address, and as said above.
                unsafe { device.close(&export, memory.address) };
            }
        }
    }

    /// Ends every import and allocation. No copy is in flight.
    pub fn clear(&mut self, device: &mut dyn Device) {
        self.close(device, |_, _| true);
        for index in 0..self.allocations.len() {
            self.allocations[index].into_iter().for_each(|(_, address)| self.free(device, address));
        }
    }
}

fn vacancy<T>(table: &mut [Option<T>]) -> Option<&mut Option<T>> {
    table.iter_mut().find(|entry| entry.is_none())
}
