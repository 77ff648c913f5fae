//! The segment. GASNet names remote memory by its owner's address, so each rank learns every base.

use super::client::{Object, refuse};
use super::event::Handle;
use super::segment_limit::PAGE_BYTES;
use super::team::{self, Tm};
use super::{ERR_BAD_ARG, ERR_NOT_INIT, ERR_RESOURCE, Flags, IMMEDIATE, OK, topology};
use crate::boundary::{Array, Call, Out};
use crate::{gate, process};
use amring::{Range, Rank};
use std::ffi::c_int;
use std::sync::OnceLock;

struct Segment {
    base: usize,
    len: usize,
    /// Its address here, or zero, once someone has asked.
    mapping: OnceLock<usize>,
}

static SEGMENTS: OnceLock<Box<[Segment]>> = OnceLock::new();
static OWN: Object = Object::new();

#[inline(always)]
fn of(rank: Rank) -> Option<&'static Segment> {
    SEGMENTS.get()?.get(rank.index())
}

/// The base of the segment of `rank`.
#[inline(always)]
pub fn base(call: Call, rank: Rank) -> usize {
    #[cold]
    fn missing(call: Call, rank: Rank) -> ! {
        team::check_rank(call, rank.0, process::get(call).size);
        call.fail("no segment has been attached")
    }
    of(rank).unwrap_or_else(|| missing(call, rank)).base
}

/// What the owner knows as `len` bytes at `address`. The core checks it against the segment's end.
#[inline(always)]
pub fn range(call: Call, rank: Rank, address: usize, len: usize) -> Range {
    Range::in_segment(rank, address.wrapping_sub(base(call, rank)) as u64, len as u64)
}

/// As [`range`], for a fast path: `None` for all but a rank of the world that has a segment.
#[inline(always)]
pub fn world_range(tm: Tm, rank: u32, address: usize) -> Option<Range> {
    let base = of(Rank(rank)).filter(|_| tm == Tm::WORLD)?.base;
    Some(Range::in_segment(Rank(rank), address.wrapping_sub(base) as u64, u64::MAX))
}

/// As [`range`], for a Long payload, which the core would leave for its receiver to refuse. An empty one
/// needs no segment, so its address travels as it is.
pub fn long_offset(call: Call, rank: Rank, address: usize, len: usize) -> u64 {
    if len == 0 {
        return address as u64;
    }
    let offset = range(call, rank, address, len).offset();
    if offset.saturating_add(len as u64) > of(rank).map_or(0, |segment| segment.len) as u64 {
        call.fail(format_args!("{len} bytes at {address:#x} are out of bounds on rank {rank}"));
    }
    offset
}

/// Only `gasnet_attach` may ask for no bytes.
#[unsafe(no_mangle)]
extern "C" fn amring_gex_attach(
    call: Call,
    segment: Out<&Object>,
    tm: Tm,
    len: usize,
    len_min: usize,
) -> c_int {
    if process::started().is_none() || SEGMENTS.get().is_some() {
        return refuse(call, ERR_NOT_INIT, "a process attaches one segment, after initialising");
    }
    let len_max = topology::get(call).segment_bytes_max[0];
    if tm != Tm::WORLD {
        return refuse(call, ERR_BAD_ARG, "the team is not the one that initialising gave");
    } else if !len.is_multiple_of(PAGE_BYTES) || !(len_min..=len_max).contains(&len) {
        let rule = format!("a multiple of {PAGE_BYTES} from {len_min} to {len_max} (GASNET_MAX_SEGSIZE)");
        return refuse(call, ERR_BAD_ARG, format_args!("a segment of {len} bytes is not {rule}"));
    }
    team::with_all(call, tm, |endpoint| {
        let own = match endpoint.attach(len) {
            Ok(own) => own,
            Err(error) => return refuse(call, ERR_RESOURCE, error),
        };
        let base = if len == 0 { 0 } else { call.check(endpoint.address(own)).expose_provenance() };
        let bases = topology::gather(call, endpoint, base);
        let describe = |(rank, base)| Segment {
            base,
            len: endpoint.segment(rank).len() as usize,
            mapping: OnceLock::new(),
        };
        SEGMENTS.get_or_init(|| endpoint.ranks().zip(bases).map(describe).collect());
        segment.set(&OWN);
        // No rank may be sent an address before it knows the bases.
        call.check(endpoint.join());
        OK
    })
}

/// Null before there is one.
#[unsafe(no_mangle)]
extern "C" fn amring_gex_segment() -> Option<&'static Object> {
    of(process::started()?.rank).filter(|segment| segment.len > 0).map(|_| &OWN)
}

/// Where `segment`, of `rank`, lies in this process, or zero. `None` if finding out would take a wait.
fn mapping(call: Call, rank: Rank, segment: &Segment, may_wait: bool) -> Option<usize> {
    if rank == process::get(call).rank {
        return Some(segment.base);
    } else if !topology::get(call).neighbourhoods.includes(rank) {
        return Some(0);
    } else if may_wait && segment.mapping.get().is_none() {
        let memory = call.check(gate::with(call, |runtime| runtime.job.mapping(rank)));
        segment.mapping.get_or_init(|| memory.map_or(0, |memory| memory.expose_provenance()));
    }
    segment.mapping.get().copied()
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
    let rank = tm.checked_job_rank(call, rank);
    let segment = of(rank);
    if let Some(segment) = segment.filter(|_| local.is_wanted()) {
        let Some(address) = mapping(call, rank, segment, flags & IMMEDIATE == 0) else {
            return Handle::NO_OP;
        };
        local.set(address);
    }
    owner.set(segment.map_or(0, |segment| segment.base));
    len.set(segment.map_or(0, |segment| segment.len));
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
extern "C" fn gasnet_getNodeInfo(table: Array<std::mem::MaybeUninit<NodeInfo>>, count: c_int) -> c_int {
    let call = Call::new(c"gasnet_getNodeInfo");
    let topology::Topology { hosts, neighbourhoods, .. } = topology::get(call);
    let Ok(count @ 1..) = usize::try_from(count) else {
        return refuse(call, ERR_BAD_ARG, "the table is empty");
    };
    for (index, entry) in table.slice_mut(count.min(hosts.groups.len())).iter_mut().enumerate() {
        let rank = Rank(index as u32);
        let offset = of(rank).and_then(|segment| {
            Some(
                mapping(call, rank, segment, true)
                    .filter(|&address| address != 0)?
                    .wrapping_sub(segment.base),
            )
        });
        let (host, neighbourhood) = (hosts.groups[index], neighbourhoods.groups[index]);
        entry.write(NodeInfo { host, neighbourhood, offset: offset.unwrap_or(0), reserved: 0 });
    }
    OK
}
