//! Where each endpoint's bound segment lies. GASNet names remote memory by its owner's address, so a rank
//! learns every base. An entry is written once, and any thread may read it without the API lock.

use super::client::refuse;
use super::endpoint::ENDPOINTS_MAX;
use super::event::Handle;
use super::team::{self, Tm};
use super::{ERR_BAD_ARG, Flags, IMMEDIATE, OK, direct, topology};
use crate::boundary::{Array, Call, Out};
use crate::{api_lock, process};
use amring::{MemoryKind, Range, Rank};
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A segment, and its address in its owner's process or on its owner's device.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Place {
    pub range: Range,
    pub base: usize,
}

/// By endpoint index, and then by rank.
static PLACES: [OnceLock<Box<[OnceLock<Place>]>>; ENDPOINTS_MAX] = [const { OnceLock::new() }; ENDPOINTS_MAX];

pub fn record(call: Call, index: u16, place: Place) {
    let blank = || (0..process::get(call).size).map(|_| OnceLock::new()).collect();
    PLACES[usize::from(index)].get_or_init(blank)[place.range.rank().index()].get_or_init(|| place);
}

#[inline(always)]
pub fn find(rank: Rank, index: u16) -> Option<&'static Place> {
    PLACES.get(usize::from(index))?.get()?.get(rank.index())?.get()
}

#[inline(always)]
pub fn get(call: Call, rank: Rank, index: u16) -> &'static Place {
    #[cold]
    fn missing(call: Call, rank: Rank, index: u16) -> ! {
        team::check_rank(call, rank.0, process::get(call).size);
        call.fail(format_args!("endpoint {index} of rank {rank} has no attached or published segment"))
    }
    find(rank, index).unwrap_or_else(|| missing(call, rank, index))
}

impl Place {
    /// What the owner knows as `len` bytes at `address`.
    #[inline(always)]
    pub fn at(&self, call: Call, address: usize, len: usize) -> Range {
        #[cold]
        fn outside(call: Call, place: &Place, address: usize, len: usize) -> ! {
            let (rank, base, bytes) = (place.range.rank(), place.base, place.range.len());
            call.fail(format_args!(
                "{len} bytes at {address:#x} are out of bounds: rank {rank}'s segment has {bytes} at {base:#x}"
            ))
        }
        let offset = address.wrapping_sub(self.base) as u64;
        if offset.saturating_add(len as u64) > self.range.len() {
            outside(call, self, address, len);
        }
        self.range.part(offset, len as u64)
    }

    pub fn is_on_device(&self) -> bool {
        self.range.kind() != MemoryKind::Host
    }

    /// Where it lies in this process, or zero. `None` if finding out would take a wait.
    fn mapping(&self, call: Call, may_wait: bool) -> Option<usize> {
        let rank = self.range.rank();
        if rank == process::get(call).rank && !self.is_on_device() {
            return Some(self.base);
        }
        let is_near = topology::get(call).neighbourhoods.includes(rank);
        let Some(window) = direct::window(rank).filter(|window| is_near && window.is_onto(self)) else {
            return Some(0);
        };
        let ask = || call.check(api_lock::with(call, |runtime| runtime.job.mapping(rank)));
        let start = window.start().or_else(|| may_wait.then(|| window.set_start(ask())))?;
        Some(start.expose_provenance())
    }
}

/// Where a Long payload lands in the segment of `rank`. An empty one needs no segment, so its address
/// travels as it is.
#[inline(always)]
pub fn long_offset(call: Call, rank: Rank, address: usize, len: usize) -> u64 {
    if len == 0 {
        return address as u64;
    }
    let place = get(call, rank, 0);
    place.at(call, address, len).offset() - place.range.offset()
}

#[unsafe(no_mangle)]
extern "C" fn gex_EP_QueryBoundSegmentNB(
    tm: Tm,
    rank: u32,
    owner: Out<usize>,
    local: Out<usize>,
    len: Out<usize>,
    flags: Flags,
) -> Handle {
    let call = Call::new(c"gex_EP_QueryBoundSegmentNB");
    let route = tm.route(call, rank);
    team::check_rank(call, route.rank.0, process::get(call).size);
    let place = find(route.rank, route.remote);
    if local.is_wanted() {
        let Some(address) = place.map_or(Some(0), |place| place.mapping(call, flags & IMMEDIATE == 0)) else {
            return Handle::NO_OP;
        };
        local.set(address);
    }
    owner.set(place.map_or(0, |place| place.base));
    len.set(place.map_or(0, |place| place.range.len() as usize));
    Handle::DONE
}

#[repr(C)]
struct NodeInfo {
    host: u32,
    neighbourhood: u32,
    /// From the owner's addresses to this process's.
    offset: usize,
    reserved: usize,
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_getNodeInfo(table: Array<MaybeUninit<NodeInfo>>, count: c_int) -> c_int {
    let call = Call::new(c"gasnet_getNodeInfo");
    let topology::Topology { hosts, neighbourhoods, .. } = topology::get(call);
    let Ok(count @ 1..) = usize::try_from(count) else {
        return refuse(call, ERR_BAD_ARG, "the table is empty");
    };
    for (index, entry) in table.slice_mut(count.min(hosts.groups.len())).iter_mut().enumerate() {
        let offset = find(Rank(index as u32), 0).and_then(|place| {
            Some(place.mapping(call, true).filter(|&address| address != 0)?.wrapping_sub(place.base))
        });
        let (host, neighbourhood) = (hosts.groups[index], neighbourhoods.groups[index]);
        entry.write(NodeInfo { host, neighbourhood, offset: offset.unwrap_or(0), reserved: 0 });
    }
    OK
}
