//! Negotiated payloads.
//!
//! A long request is built in the transport's own buffer, so its thread keeps the API lock from Prepare to
//! Commit. A short one is built aside, since copying it costs less than that. So is a reply, because the
//! client may cancel it and reply anew.

use super::event::Handle;
use super::handler::Token;
use super::message::{amring_gex_payload_max, loaded, reply, request};
use super::rma::LocalCompletion;
use super::team::Tm;
use super::{Flags, IMMEDIATE, directory};
use crate::api_lock::{self, Guard};
use crate::boundary::{Array, Buffer, Call};
use amring::{Draft, Error, Handler, Rank, Span};
use std::cell::Cell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::sync::OnceLock;

const ASIDE_BYTES_MAX: usize = 1024;

/// `amring_gex_offer_t`: what the client gives Prepare.
#[repr(C)]
struct Offer {
    call: Call,
    buffer: Buffer,
    least: usize,
    most: usize,
    local: LocalCompletion,
    flags: Flags,
    arguments: u32,
    is_long: c_int,
}

/// What Commit needs to know of its Prepare.
#[derive(Clone, Copy)]
struct Prepared {
    to: Rank,
    payload: Span,
    local: LocalCompletion,
    arguments: u32,
    is_long: bool,
    /// Null for a request.
    token: *mut Token<'static>,
    is_draft: bool,
}

/// A thread's own. It has no destructor, so that exit hooks can use it.
struct Desk {
    prepared: Cell<Option<Prepared>>,
    /// False from the start of a Commit, in which handlers may prepare replies.
    is_open: Cell<bool>,
    /// The draft borrows what the guard holds, and is dropped first.
    draft: Cell<Option<ManuallyDrop<(Draft<'static>, Guard)>>>,
    aside: Cell<[u128; ASIDE_BYTES_MAX / size_of::<u128>()]>,
}

thread_local! {
    static DESK: Desk = const {
        Desk {
            prepared: Cell::new(None),
            is_open: Cell::new(false),
            draft: Cell::new(None),
            aside: Cell::new([0; ASIDE_BYTES_MAX / size_of::<u128>()]),
        }
    };
}

/// `gex_AM_SrcDesc_t`: the address of its thread's [`Desk`].
type Descriptor = usize;

impl Desk {
    #[inline(always)]
    fn open(&self, call: Call, prepared: Prepared) -> Descriptor {
        if self.is_open.replace(true) {
            call.fail("the last Prepare has been neither committed nor cancelled");
        }
        self.prepared.set(Some(prepared));
        std::ptr::from_ref(self).addr()
    }

    #[inline(always)]
    fn read(&self, call: Call, given: Descriptor) -> Prepared {
        match self.prepared.get() {
            Some(prepared) if self.is_open.get() && given == std::ptr::from_ref(self).addr() => prepared,
            _ => call.fail("the descriptor is not this thread's open one"),
        }
    }

    fn take_draft(&self) -> Option<(Draft<'static>, Guard)> {
        self.draft.take().map(ManuallyDrop::into_inner)
    }

    /// Takes the API lock and the transport's buffer. `None` if there is no room and the client will not wait.
    #[inline(never)]
    fn start_draft(&self, offer: &Offer, to: Rank, len: usize) -> Option<Span> {
        let mut guard = api_lock::enter(offer.call);
        // SAFETY: the runtime is static, and nothing uses the guard while the draft that goes with it lives.
        let endpoint = unsafe { &mut *std::ptr::from_mut(&mut guard.runtime().job) };
        let may_wait = offer.flags & IMMEDIATE == 0;
        let mut draft = match if may_wait { endpoint.prepare(to, len) } else { endpoint.try_prepare(to, len) }
        {
            Err(Error::Full) => return None,
            drafted => offer.call.check(drafted),
        };
        // SAFETY: the buffer is the client's until the draft is sent or dropped.
        let payload = unsafe { Span::new(draft.payload().as_mut_ptr(), len) };
        self.draft.set(Some(ManuallyDrop::new((draft, guard))));
        Some(payload)
    }
}

/// Handlers run one at a time, so they share it.
fn reply_buffer(call: Call) -> Span {
    static BUFFER: OnceLock<Span> = OnceLock::new();
    *BUFFER.get_or_init(|| {
        let len = amring_gex_payload_max(call, 0);
        let blocks = vec![0u128; len.div_ceil(size_of::<u128>())].leak();
        // SAFETY: it is that long, is never freed, and is reached only through this span.
        unsafe { Span::new(blocks.as_mut_ptr().cast(), len) }
    })
}

impl Offer {
    #[inline(always)]
    fn grant(&self, is_request: bool) -> usize {
        let is_long_request = is_request && self.is_long != 0 && !self.buffer.is_null();
        let max = amring_gex_payload_max(self.call, is_long_request.into());
        if self.least > self.most {
            self.call.fail("the least payload is more than the most");
        } else if self.least > max {
            self.call.fail(Error::TooLarge { len: self.least as u64, max: max as u64 });
        }
        self.most.min(max)
    }

    #[inline(always)]
    fn prepared(&self, to: Rank, payload: Span) -> Prepared {
        let Self { local, arguments, is_long, .. } = *self;
        Prepared { to, payload, local, arguments, is_long: is_long != 0, token: null_mut(), is_draft: false }
    }
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_prepare_request(offer: &Offer, tm: Tm, rank: u32) -> Descriptor {
    let (call, len) = (offer.call, offer.grant(true));
    let to = tm.checked_job_rank(call, rank);
    DESK.with(|desk| {
        // Only a draft can tell beforehand that there is no room.
        let is_draft = offer.buffer.is_null() && (len > ASIDE_BYTES_MAX || offer.flags & IMMEDIATE != 0);
        let payload = if is_draft {
            let Some(payload) = desk.start_draft(offer, to, len) else { return 0 };
            payload
        } else if offer.buffer.is_null() {
            // SAFETY: it is long enough, lasts as long as the thread, and no reference to it is made.
            unsafe { Span::new(desk.aside.as_ptr().cast(), len) }
        } else {
            offer.buffer.span(len)
        };
        desk.open(call, Prepared { is_draft, ..offer.prepared(to, payload) })
    })
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_prepare_reply(offer: &Offer, token: *mut Token<'static>) -> Descriptor {
    // SAFETY: the client passes its handler's token.
    let (running, len) = (unsafe { &*token }, offer.grant(false));
    running.check_may_reply(offer.call);
    let payload =
        if offer.buffer.is_null() { reply_buffer(offer.call).part(0, len) } else { offer.buffer.span(len) };
    DESK.with(|desk| desk.open(offer.call, Prepared { token, ..offer.prepared(running.source, payload) }))
}

#[unsafe(no_mangle)]
extern "C" fn gex_AM_SrcDescAddr(given: Descriptor) -> *mut u8 {
    DESK.with(|desk| desk.read(Call::new(c"gex_AM_SrcDescAddr"), given).payload.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn gex_AM_SrcDescSize(given: Descriptor) -> usize {
    DESK.with(|desk| desk.read(Call::new(c"gex_AM_SrcDescSize"), given).payload.len())
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_cancel(call: Call, given: Descriptor) -> c_int {
    DESK.with(|desk| {
        desk.read(call, given);
        desk.is_open.set(false);
        drop(desk.take_draft());
    });
    0
}

/// `address` is null for a Medium message.
#[unsafe(no_mangle)]
extern "C" fn amring_gex_commit(
    call: Call,
    given: Descriptor,
    index: u8,
    len: usize,
    address: Option<&usize>,
    flags: Flags,
    arguments: Array<u32>,
    count: usize,
) -> c_int {
    let prepared = DESK.with(|desk| (desk.read(call, given), desk.is_open.set(false)).0);
    let Prepared { to, payload, token, .. } = prepared;
    if count != prepared.arguments as usize || address.is_some() != prepared.is_long {
        call.fail("its kind or its number of arguments is not the one that was prepared");
    } else if len > payload.len() {
        call.fail(Error::TooLarge { len: len as u64, max: payload.len() as u64 });
    }
    let (payload, arguments, address) = (payload.part(0, len), arguments.slice(count), address.copied());
    if prepared.is_draft {
        send_draft(call, to, Handler::at(index), arguments, len, address);
    // SAFETY: the client commits a reply before its handler returns.
    } else if let Some(token) = unsafe { token.as_mut() } {
        reply(call, token, loaded(call, to, index, arguments, payload, address));
    } else if request(call, to, loaded(call, to, index, arguments, payload, address), flags) != 0 {
        // A request that may be refused does not poll, so no handler has prepared meanwhile.
        DESK.with(|desk| desk.is_open.set(true));
        return 1;
    }
    prepared.local.set(Handle::DONE);
    0
}

#[inline(never)]
fn send_draft(call: Call, to: Rank, handler: Handler, arguments: &[u32], len: usize, address: Option<usize>) {
    let (draft, _guard) = DESK.with(Desk::take_draft).unwrap_or_else(|| unreachable!());
    call.check(match address {
        None => draft.medium(handler, arguments, len),
        Some(address) => draft.long(handler, arguments, len, directory::long_offset(call, to, address, len)),
    });
}
