//! Put and get.

use super::event::{Category, Handle};
use super::issuer::{Form, Issuer};
use super::team::Tm;
use super::{Flags, segment};
use crate::boundary::{Buffer, Call, entry_point};
use crate::gate;
use amring::{Range, Span};
use std::ffi::c_int;

/// A source this short is copied, if need be, where the client wants it back at once.
const COPY_BYTES_MAX: usize = 4096;

/// `lc_opt`: one of the constants, or a place for an event.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct LocalCompletion(*mut Handle);

impl LocalCompletion {
    const NOW: Self = Self(std::ptr::without_provenance_mut(1));
    const DEFER: Self = Self(std::ptr::without_provenance_mut(2));
    const GROUP: usize = 3;

    /// Stores `event`, if the client gave a place for it.
    #[inline(always)]
    pub fn set(self, event: Handle) {
        if self.0.addr() > Self::GROUP {
            // SAFETY: it is no constant, so the client has made it the address of an event.
            unsafe { self.0.write(event) };
        }
    }
}

/// The remote side, unless there is nothing to move.
#[inline(always)]
fn remote(call: Call, tm: Tm, rank: u32, address: usize, len: usize) -> Option<Range> {
    (len > 0).then(|| segment::range(call, tm.job_rank(call, rank), address, len))
}

#[inline(always)]
fn put(
    call: Call,
    form: Form,
    to: Option<Range>,
    from: Span,
    local: LocalCompletion,
    flags: Flags,
) -> Handle {
    let mut issuer = Issuer::new(call, form, Category::Put, flags);
    let Some(to) = to else {
        local.set(Handle::DONE);
        return Handle::DONE;
    };
    if local == LocalCompletion::NOW && from.len() <= COPY_BYTES_MAX {
        // SAFETY: the client's buffer is valid during the call, and the core only copies from it.
        let from = unsafe { std::slice::from_raw_parts(from.as_ptr(), from.len()) };
        issuer.start(|endpoint, track| endpoint.try_put(to, from, track));
        return issuer.finish();
    }
    issuer.tracks_source = local != LocalCompletion::DEFER;
    issuer.start(|endpoint, track| endpoint.try_put(to, from, track));
    if local == LocalCompletion::NOW {
        issuer.source().wait(call);
    }
    local.set(issuer.source());
    issuer.finish()
}

#[inline(always)]
fn get(call: Call, form: Form, into: Span, from: Option<Range>, flags: Flags) -> Handle {
    let mut issuer = Issuer::new(call, form, Category::Get, flags);
    if let Some(from) = from {
        issuer.start(|endpoint, track| endpoint.try_get(from, into, track));
    }
    issuer.finish()
}

/// Moves a word or two. Anything longer would need a call, and so a frame.
#[inline(always)]
fn directly(tm: Tm, rank: u32, address: usize, len: usize, copy: impl FnOnce(Span)) -> Option<Handle> {
    let range = segment::world_range(tm, rank, address).filter(|_| (8..=16).contains(&len))?;
    // SAFETY: the span is used at once, and segments last until the process exits.
    gate::peek(|endpoint| unsafe { endpoint.direct(range, len as u64) }).map(copy).map(|()| Handle::DONE)
}

macro_rules! put {
    ($name:ident, $form:ident, $result:ty $(, $local:ident)?) => {
        entry_point!(
            $name as stringify!($name), (tm: Tm, rank: u32, to: usize, from: Buffer, len: usize, $($local: LocalCompletion,)? flags: Flags) -> $result,
            directly(tm, rank, to, len, |to| {
                to.copy_from(from.span(len));
                $($local.set(Handle::DONE);)?
            }),
            |call| {
                let local = [$($local,)? LocalCompletion::DEFER][0];
                put(call, Form::$form, remote(call, tm, rank, to, len), from.span(len), local, flags)
            }
        );
    };
}
put!(gex_RMA_PutBlocking, Blocking, c_int);
put!(gex_RMA_PutNB, Explicit, Handle, local);
put!(gex_RMA_PutNBI, Implicit, c_int, local);

macro_rules! get {
    ($name:ident, $form:ident, $result:ty) => {
        entry_point!(
            $name as stringify!($name), (tm: Tm, into: Buffer, rank: u32, from: usize, len: usize, flags: Flags) -> $result,
            directly(tm, rank, from, len, |from| into.span(len).copy_from(from)),
            |call| get(call, Form::$form, into.span(len), remote(call, tm, rank, from, len), flags)
        );
    };
}
get!(gex_RMA_GetBlocking, Blocking, c_int);
get!(gex_RMA_GetNB, Explicit, Handle);
get!(gex_RMA_GetNBI, Implicit, c_int);

/// Refuses a length that a `gex_RMA_Value_t` cannot hold.
#[unsafe(no_mangle)]
extern "C" fn amring_gex_value_too_long(call: Call, len: usize) -> ! {
    call.fail(amring::Error::TooLarge { len: len as u64, max: size_of::<u64>() as u64 })
}
