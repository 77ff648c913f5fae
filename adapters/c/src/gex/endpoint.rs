//! Endpoints. The first is the job's. Any other is only an index to which a segment is bound, since
//! transfers are all that it offers, and the job's endpoint can make those from any of its regions.

use super::client::{Object, refuse};
use super::directory::{self, Place};
use super::segment::Segment;
use super::team::{self, Tm};
use super::{ERR_BAD_ARG, ERR_RESOURCE, Flags, OK};
use crate::boundary::{Array, Call, Out};
use crate::{api_lock, process};
use amring::{Collective, Endpoint, Error, Operator, Reduction, Team};
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU16, AtomicU32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// As `GASNET_MAXEPS`.
pub const ENDPOINTS_MAX: usize = 64;
const CAPABILITY_RMA: u32 = 1;
const CAPABILITY_VIS: u32 = 1 << 2;
const HINTS: Flags = 3;

/// What a `gex_EP_t` points to.
#[repr(C)]
pub struct Ep {
    object: Object,
    flags: AtomicU32,
    /// Only a handle to give back, since the client may have destroyed it.
    segment: AtomicPtr<Segment>,
}

static ALL: [Ep; ENDPOINTS_MAX] =
    [const { Ep { object: Object::new(), flags: AtomicU32::new(0), segment: AtomicPtr::new(null_mut()) } };
        ENDPOINTS_MAX];
pub static FIRST: &Ep = &ALL[0];
static COUNT: AtomicU16 = AtomicU16::new(1);

/// The index of the endpoint that `handle` names.
pub fn index_of(handle: *const Ep) -> Result<u16, &'static str> {
    let index = handle.addr().wrapping_sub(ALL.as_ptr().addr()) / size_of::<Ep>();
    if index < COUNT.load(Relaxed).into() { Ok(index as u16) } else { Err("the endpoint is invalid") }
}

/// The segment that is bound to this rank's endpoint of that index, or null.
pub fn segment_of(index: u16) -> *const Segment {
    ALL[usize::from(index)].segment.load(Relaxed)
}

pub fn bind(call: Call, index: u16, segment: &Segment) {
    directory::record(call, index, segment.place);
    ALL[usize::from(index)].segment.store(std::ptr::from_ref(segment).cast_mut(), Relaxed);
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_endpoint() -> &'static Ep {
    FIRST
}

#[unsafe(no_mangle)]
extern "C" fn gex_EP_Create(new: Out<&Ep>, _: *const Object, capabilities: u32, flags: Flags) -> c_int {
    let call = Call::new(c"gex_EP_Create");
    process::get(call);
    if capabilities == 0 || capabilities & !(CAPABILITY_RMA | CAPABILITY_VIS) != 0 {
        let rule = "a further endpoint has GEX_EP_CAPABILITY_RMA, GEX_EP_CAPABILITY_VIS or both";
        return refuse(call, ERR_BAD_ARG, rule);
    } else if flags & !HINTS != 0 || !new.is_wanted() {
        return refuse(call, ERR_BAD_ARG, "it takes a place for the endpoint, and no flags but hints");
    }
    let one_more = |count: u16| (usize::from(count) < ENDPOINTS_MAX).then_some(count + 1);
    let Ok(index) = COUNT.fetch_update(Relaxed, Relaxed, one_more) else {
        return refuse(call, ERR_RESOURCE, format_args!("a rank has at most {ENDPOINTS_MAX} endpoints"));
    };
    let endpoint = &ALL[usize::from(index)];
    endpoint.flags.store(flags, Relaxed);
    new.set(endpoint);
    OK
}

#[unsafe(no_mangle)]
extern "C" fn gex_EP_QueryIndex(handle: *const Ep) -> u16 {
    Call::new(c"gex_EP_QueryIndex").check(index_of(handle))
}

#[unsafe(no_mangle)]
extern "C" fn gex_EP_QueryFlags(handle: *const Ep) -> Flags {
    ALL[usize::from(Call::new(c"gex_EP_QueryFlags").check(index_of(handle)))].flags.load(Relaxed)
}

#[unsafe(no_mangle)]
extern "C" fn gex_EP_QuerySegment(handle: *const Ep) -> *const Segment {
    segment_of(Call::new(c"gex_EP_QuerySegment").check(index_of(handle)))
}

#[unsafe(no_mangle)]
extern "C" fn gex_EP_BindSegment(handle: *const Ep, segment: Option<&Segment>, flags: Flags) -> c_int {
    let call = Call::new(c"gex_EP_BindSegment");
    let (Ok(index), Some(segment), 0) = (index_of(handle), segment, flags) else {
        return refuse(call, ERR_BAD_ARG, "it takes an endpoint, a segment and no flags");
    };
    api_lock::with(call, |runtime| {
        if !segment_of(index).is_null() {
            return refuse(call, ERR_BAD_ARG, "the endpoint already has a segment");
        }
        if index == 0 {
            // Long messages land in the core's own segment.
            let Some(memory) = segment.host_memory() else {
                return refuse(call, ERR_BAD_ARG, "the first endpoint's segment is in host memory");
            };
            if let Err(error) = runtime.job.set_segment(memory) {
                return refuse(call, ERR_RESOURCE, error);
            }
        }
        bind(call, index, segment);
        OK
    })
}

/// One bound segment, as it travels. An empty one is padding.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Publication {
    place: Place,
    index: u64,
}

fn exchange(call: Call, endpoint: &mut Endpoint, team: Team, mut own: Vec<Publication>) -> Result<(), Error> {
    let mut most = own.len() as u64;
    endpoint.run(team, Collective::allreduce(&mut most, Reduction::of::<u64>(Operator::Max)))?;
    if most == 0 {
        return Ok(());
    }
    own.resize(most as usize, Publication::new_zeroed());
    let mut all = vec![Publication::new_zeroed(); own.len() * endpoint.team_size(team)? as usize];
    endpoint.run(team, Collective::allgather(&mut *all).with_source(&*own))?;
    for Publication { place, index } in all.into_iter().filter(|entry| !entry.place.range.is_empty()) {
        directory::record(call, index as u16, place);
    }
    // No member may be asked for a Long reply before it knows where that goes.
    endpoint.run(team, Collective::barrier())
}

#[unsafe(no_mangle)]
extern "C" fn gex_EP_PublishBoundSegment(tm: Tm, handles: Array<*const Ep>, count: usize, _: Flags) -> c_int {
    let call = Call::new(c"gex_EP_PublishBoundSegment");
    let (team, me) = (tm.team(call), process::get(call).rank);
    let publication = |&handle: &*const Ep| {
        let index = call.check(index_of(handle));
        Some(Publication { place: *directory::find(me, index)?, index: index.into() })
    };
    let own = handles.slice(count).iter().filter_map(publication).collect();
    call.check(team::with_all(call, tm, |endpoint| exchange(call, endpoint, team, own)));
    OK
}
