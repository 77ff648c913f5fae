//! This endpoint's regions as the device knows them, and the table in which peers look their keys up.
//!
//! A peer reads the table with RDMA, so it needs no help from this processor. A region that could not be
//! registered has an entry that says so, and peers reach it through frames.

use super::context::Registration;
use super::device::{Device, Pinned};
use super::sys::{IBV_ACCESS_REMOTE_READ, ibv_sge};
use crate::sys::error::StartError;
use amring_core::driver::RegionId;
use amring_core::{Error, Span};
use std::sync::atomic::{Ordering, fence};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A hosted endpoint's segment and regions.
pub(super) const SLOTS: usize = 256;
pub(super) const TABLE_BYTES: usize = SLOTS * size_of::<Key>();

const REGISTERED: u32 = 1;
const UNREGISTERED: u32 = 2;

/// An entry of the table. All zeros is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Key {
    pub address: u64,
    len: u64,
    pub remote_key: u32,
    region: u32,
    state: u32,
    /// A read may cross with a change, and get some of each.
    checksum: u32,
}

impl Key {
    fn new(region: RegionId, len: usize, state: u32, registration: Option<&Registration>) -> Self {
        let (address, remote_key) = registration.map_or((0, 0), |known| (known.address, known.remote_key()));
        Self { address, len: len as u64, remote_key, region: region.0, state, checksum: 0 }.sealed()
    }

    fn sealed(self) -> Self {
        let fields = Self { checksum: 0, ..self };
        Self { checksum: siphasher::sip::SipHasher13::new().hash(fields.as_bytes()) as u32, ..self }
    }

    /// What a read of the entry of `region` shows. If the region is not there, a key that opens nothing.
    pub fn read(bytes: Span, region: RegionId) -> Self {
        let mut key = Self::default();
        bytes.read(key.as_mut_bytes());
        if key == key.sealed() && key.is_for(region) {
            key
        } else {
            Self { region: region.0, state: u32::MAX, ..Self::default() }
        }
    }

    #[inline]
    pub fn is_for(&self, region: RegionId) -> bool {
        self.state != 0 && self.region == region.0
    }

    #[inline]
    pub fn needs_frames(&self) -> bool {
        self.state == UNREGISTERED
    }

    /// Whether it opens these bytes of `region`.
    #[inline]
    pub fn check(&self, region: RegionId, offset: u64, len: u64) -> Result<(), Error> {
        let exists = self.state == REGISTERED && self.region == region.0;
        match offset.checked_add(len) {
            Some(end) if exists && end <= self.len => Ok(()),
            _ if exists || region == RegionId::SEGMENT => Err(Error::OutOfBounds { offset, len }),
            _ => Err(Error::StaleKey),
        }
    }
}

/// Where an endpoint's table is.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed(4))]
pub(super) struct Table {
    pub address: u64,
    pub remote_key: u32,
}

impl Table {
    /// Where the entry of `region` is, from the table's start.
    pub fn offset(region: RegionId) -> usize {
        region.slot() % SLOTS * size_of::<Key>()
    }
}

pub(super) struct Regions {
    table: Pinned,
    registered: Vec<(RegionId, Registration)>,
    /// What peers may do to a region.
    pub access: u32,
    /// How peers reach the segment. They remember that, so its successors have to be reached in the same way.
    segment_state: Option<u32>,
}

impl Regions {
    pub fn new(device: &Device, access: u32) -> Result<Self, StartError> {
        let table = device.pinned(TABLE_BYTES, IBV_ACCESS_REMOTE_READ)?;
        Ok(Self { table, registered: Vec::new(), access, segment_state: None })
    }

    pub fn table(&self) -> Table {
        Table { address: self.table.address, remote_key: self.table.remote_key() }
    }

    fn publish(&mut self, region: RegionId, key: Key) {
        self.table.memory.skip(Table::offset(region)).write(key.as_bytes());
        fence(Ordering::SeqCst);
    }

    /// If peers will have to use frames, says why. An error means that nothing was done.
    pub fn register(
        &mut self,
        device: &Device,
        region: RegionId,
        memory: Span,
    ) -> Result<Option<StartError>, StartError> {
        let settled = self.segment_state.filter(|_| region == RegionId::SEGMENT);
        let register = || device.register(memory, device.context.fresh_address(memory), self.access);
        let is_wanted = !memory.is_empty() && settled != Some(UNREGISTERED);
        let (registration, failure) = match is_wanted.then(register).transpose() {
            Err(why) if settled.is_some() => return Err(why),
            Err(why) => (None, Some(why)),
            Ok(registration) => (registration, None),
        };
        let state = settled.unwrap_or(if failure.is_some() { UNREGISTERED } else { REGISTERED });
        if region == RegionId::SEGMENT {
            self.segment_state = Some(state);
        }
        self.publish(region, Key::new(region, memory.len(), state, registration.as_ref()));
        self.registered.extend(registration.map(|registration| (region, registration)));
        Ok(failure)
    }

    /// Takes the region out of the table. Peers that have its key reach it until the result is dropped.
    pub fn deregister(&mut self, region: RegionId) -> Option<Registration> {
        self.publish(region, Key::default());
        let index = self.registered.iter().position(|(known, _)| *known == region)?;
        Some(self.registered.remove(index).1)
    }

    /// The device's name for `local`, if it lies in a region.
    #[inline]
    pub fn element(&self, local: Span) -> Option<ibv_sge> {
        self.registered.iter().find(|(_, known)| known.holds(local)).map(|(_, known)| known.element(local))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::socket::Pages;

    #[test]
    fn an_entry_that_is_torn_or_a_successors_opens_nothing() {
        let (region, page) = (RegionId(0x1001), Pages::new(4096).unwrap());
        let read = |key: Key, region| {
            page.span().write(key.as_bytes());
            Key::read(page.span(), region)
        };
        let key = Key::new(region, 64, REGISTERED, None);
        assert_eq!(read(key, region).check(region, 56, 8), Ok(()));
        assert_eq!(read(key, region).check(region, 57, 8), Err(Error::OutOfBounds { offset: 57, len: 8 }));
        assert_eq!(read(Key { address: 8, ..key }, region).check(region, 0, 8), Err(Error::StaleKey));
        assert_eq!(read(key, RegionId(1)).check(RegionId(1), 0, 8), Err(Error::StaleKey));
    }
}
