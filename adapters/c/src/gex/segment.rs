//! This rank's segments: the one that it attaches, and those that it creates, each a region of the core's.

use super::client::{Object, refuse};
use super::directory::{self, Place};
use super::kind::Kind;
use super::segment_limit::PAGE_BYTES;
use super::team::{self, Tm};
use super::{ERR_BAD_ARG, ERR_NOT_INIT, ERR_RESOURCE, Flags, OK, direct, endpoint, topology};
use crate::boundary::{Buffer, Call, Out};
use crate::{api_lock, process};
use amring::{Endpoint, Error, Memory, Span};
use std::ffi::c_int;
use std::ptr::NonNull;

/// What a `gex_Segment_t` points to.
#[repr(C)]
pub struct Segment {
    object: Object,
    pub place: Place,
    is_attached: bool,
}

impl Segment {
    fn new(place: Place, is_attached: bool) -> &'static Self {
        Box::leak(Box::new(Self { object: Object::new(), place, is_attached }))
    }

    /// The span is for the core, which `gex_Segment_Destroy` takes it from.
    pub fn host_memory(&self) -> Option<Span> {
        let (start, len) = (std::ptr::with_exposed_provenance_mut(self.place.base), self.place.range.len());
        // SAFETY: host memory stays valid until its segment is destroyed.
        (!self.place.is_on_device()).then(|| unsafe { Span::new(start, len as usize) })
    }
}

/// Only `gasnet_attach` may ask for no bytes.
#[unsafe(no_mangle)]
extern "C" fn amring_gex_attach(call: Call, new: Out<&Segment>, tm: Tm, len: usize, len_min: usize) -> c_int {
    if process::started().is_none() || direct::is_installed() {
        return refuse(call, ERR_NOT_INIT, "a process attaches one segment, after initialising");
    }
    let len_max = topology::get(call).segment_bytes_max[0];
    if tm != Tm::WORLD {
        return refuse(call, ERR_BAD_ARG, "the team is not the one that initialising gave");
    } else if !endpoint::segment_of(0).is_null() {
        return refuse(call, ERR_BAD_ARG, "the endpoint already has a segment");
    } else if !len.is_multiple_of(PAGE_BYTES) || !(len_min..=len_max).contains(&len) {
        let rule = format!("a multiple of {PAGE_BYTES} from {len_min} to {len_max} (GASNET_MAX_SEGSIZE)");
        return refuse(call, ERR_BAD_ARG, format_args!("a segment of {len} bytes is not {rule}"));
    }
    team::with_all(call, tm, |endpoint| {
        let range = match endpoint.attach(len) {
            Ok(range) => range,
            Err(error) => return refuse(call, ERR_RESOURCE, error),
        };
        let base = if len == 0 { 0 } else { call.check(endpoint.address(range)).expose_provenance() };
        let places = topology::gather(call, endpoint, Place { range, base });
        direct::install(&places);
        for place in places.into_iter().filter(|place| !place.range.is_empty()) {
            directory::record(call, 0, place);
        }
        if len > 0 {
            let segment = Segment::new(Place { range, base }, true);
            endpoint::bind(call, 0, segment);
            new.set(segment);
        }
        // No rank may be sent an address before it knows the bases.
        call.check(endpoint.join());
        OK
    })
}

/// Makes a region of the client's memory, or else of new memory.
fn open(endpoint: &mut Endpoint, memory: Memory, start: Buffer, len: usize) -> Result<Place, Error> {
    let range = if !start.is_null() {
        // SAFETY: the specification has the client keep it valid until the segment is destroyed.
        unsafe { endpoint.register_in(memory, start.span(0).as_ptr(), len) }?
    } else if memory == Memory::Host {
        // It starts on a page, as an attached segment does.
        let region = endpoint.allocate(len + PAGE_BYTES)?;
        region.part(endpoint.address(region)?.align_offset(PAGE_BYTES) as u64, len as u64)
    } else {
        endpoint.allocate_in(memory, len)?
    };
    Ok(Place { range, base: endpoint.address(range)?.expose_provenance() })
}

#[unsafe(no_mangle)]
extern "C" fn gex_Segment_Create(
    new: Out<&Segment>,
    _: *const Object,
    start: Buffer,
    len: usize,
    kind: Kind,
    flags: Flags,
) -> c_int {
    let call = Call::new(c"gex_Segment_Create");
    let (Some(memory), 0, true) = (kind.memory(), flags, new.is_wanted()) else {
        return refuse(call, ERR_BAD_ARG, "it takes a place for the segment, a kind and no flags");
    };
    let len_max = match memory {
        Memory::Host if start.is_null() => topology::get(call).segment_bytes_max[0],
        _ => usize::MAX - start.address(),
    };
    if !(1..=len_max).contains(&len) {
        return refuse(
            call,
            ERR_BAD_ARG,
            format_args!("a segment of {len} bytes is not from 1 to {len_max}"),
        );
    }
    match api_lock::with(call, |runtime| open(&mut runtime.job, memory, start, len)) {
        Ok(place) => new.set(Segment::new(place, false)),
        Err(error @ Error::Invalid(_)) => return refuse(call, ERR_BAD_ARG, error),
        Err(error) => return refuse(call, ERR_RESOURCE, error),
    }
    OK
}

const INVALID: &str = "the segment is invalid";

#[unsafe(no_mangle)]
extern "C" fn gex_Segment_Destroy(handle: Option<NonNull<Segment>>, _: Flags) {
    let call = Call::new(c"gex_Segment_Destroy");
    let handle = call.check(handle.ok_or(INVALID));
    // SAFETY: `Segment::new` made it, and the client does not use it after this.
    let segment = unsafe { Box::from_raw(handle.as_ptr()) };
    if segment.is_attached {
        call.fail("an attached segment lasts as long as the job");
    }
    api_lock::with(call, |runtime| {
        let first = directory::find(runtime.job.rank(), 0);
        if first.is_some_and(|first| first.range == segment.place.range) {
            call.check(runtime.job.set_segment(Span::EMPTY));
        }
        call.check(runtime.job.release(segment.place.range));
    });
}

#[unsafe(no_mangle)]
extern "C" fn gex_Segment_QueryAddr(segment: Option<&Segment>) -> usize {
    Call::new(c"gex_Segment_QueryAddr").check(segment.ok_or(INVALID)).place.base
}

#[unsafe(no_mangle)]
extern "C" fn gex_Segment_QuerySize(segment: Option<&Segment>) -> usize {
    Call::new(c"gex_Segment_QuerySize").check(segment.ok_or(INVALID)).place.range.len() as usize
}

/// The first endpoint's, or null.
#[unsafe(no_mangle)]
extern "C" fn amring_gex_segment() -> *const Segment {
    endpoint::segment_of(0)
}
