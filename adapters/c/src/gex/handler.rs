//! Registering the client's handlers, running them, and their tokens.

use super::client::refuse;
use super::endpoint::{self, Ep};
use super::{ERR_BAD_ARG, ERR_RESOURCE, Flags, OK, directory};
use crate::boundary::{Array, Call, Out};
use crate::callback::{Function, Payload};
use crate::{api_lock, exit};
use amring::{ARGUMENTS_MAX, Endpoint, Error, Kind, Rank, Request};
use std::ffi::c_int;
use std::sync::OnceLock;

const INDEX_BASE: u8 = 128;
const SHORT: Flags = 1;
const MEDIUM: Flags = 1 << 1;
const LONG: Flags = 1 << 2;
const REQUEST: Flags = 1 << 3;
const REPLY: Flags = 1 << 4;
/// The argument count of a handler from `gasnet_attach`, which declares none.
const ANY_COUNT: u32 = 255;
const TOKEN_INFO_ALL: u32 = 31;
const DELIVERY: Call = Call::new(c"delivering a message");

/// `gex_AM_Entry_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Entry {
    index: u8,
    function: Option<Function>,
    flags: Flags,
    arguments: u32,
    client_data: usize,
    name: usize,
}

static ENTRIES: [OnceLock<Entry>; 256] = [const { OnceLock::new() }; 256];

/// What a `gex_Token_t` points to.
pub struct Token<'a> {
    /// The right to reply, until it is used.
    request: Option<Request<'a>>,
    pub source: Rank,
    entry: &'static Entry,
    /// The message's kind and direction, as an entry declares them.
    flags: Flags,
}

impl<'a> Token<'a> {
    #[inline(always)]
    pub fn check_may_reply(&self, call: Call) {
        match self.request {
            Some(_) => {}
            None if self.flags & REQUEST != 0 => call.fail("the request has already had its reply"),
            None => call.fail("a reply handler cannot reply"),
        }
    }

    #[inline(always)]
    pub fn take_request(&mut self, call: Call) -> Request<'a> {
        self.check_may_reply(call);
        self.request.take().unwrap_or_else(|| unreachable!())
    }

    #[inline(always)]
    fn run(&mut self, payload: Option<Payload>, arguments: &[u32]) {
        let Entry { function, flags, arguments: count, .. } = *self.entry;
        let takes =
            flags & self.flags == self.flags && (count == arguments.len() as u32 || count == ANY_COUNT);
        match function {
            Some(function) if takes => function.call((&raw mut *self).cast(), payload, arguments),
            _ => self.mismatched(arguments.len()),
        }
    }

    #[cold]
    fn mismatched(&self, count: usize) -> ! {
        let kind = ["Short", "Medium", "Long"][self.flags.trailing_zeros() as usize];
        let direction = if self.flags & REQUEST != 0 { "request" } else { "reply" };
        let (index, source) = (self.entry.index, self.source);
        DELIVERY.fail(format_args!(
            "handler {index} is not registered for the {kind} {direction} with {count} arguments that rank {source} sent"
        ))
    }
}

#[inline(always)]
fn medium(message: &amring::Token<'_>) -> Option<Payload> {
    Some((message.payload().as_ptr().cast_mut(), message.payload().len()))
}

#[inline(always)]
fn deliver(entry: &'static Entry, message: amring::Token<'_>, arguments: &[u32]) {
    let (kind, payload) = match message.kind() {
        Kind::Short => (SHORT, None),
        Kind::Medium => (MEDIUM, medium(&message)),
        Kind::Long => {
            let range = message.range();
            let base = if range.is_empty() { 0 } else { directory::get(DELIVERY, range.rank(), 0).base };
            (
                LONG,
                Some((
                    std::ptr::with_exposed_provenance_mut(base + range.offset() as usize),
                    range.len() as usize,
                )),
            )
        }
    };
    let (source, flags) = (message.source(), kind | if message.is_request() { REQUEST } else { REPLY });
    Token { request: message.into_request(), source, entry, flags }.run(payload, arguments);
}

/// Installs a handler. Where it takes `COUNT` arguments, the compiler makes the call for that alone.
fn install<const COUNT: usize>(endpoint: &mut Endpoint, entry: &'static Entry) -> Result<(), Error> {
    #[inline(never)]
    fn deliver_any(entry: &'static Entry, message: amring::Token<'_>, arguments: &[u32]) {
        deliver(entry, message, arguments);
    }
    let run = move |(): &mut (), message: amring::Token<'_>, arguments: &[u32]| {
        if arguments.len() == COUNT && message.kind() != Kind::Long {
            deliver(entry, message, arguments);
        } else {
            deliver_any(entry, message, arguments);
        }
    };
    endpoint.at(entry.index).on_message((), run).map(drop)
}

/// Runs a handler as if `message` were a Medium reply with no arguments.
pub fn run_as_reply(index: u8, message: &amring::Token<'_>) {
    let missing = || DELIVERY.fail(format_args!("no handler is registered at {index}"));
    let entry = ENTRIES[usize::from(index)].get().unwrap_or_else(missing);
    if !exit::has_begun() {
        Token { request: None, source: message.source(), entry, flags: MEDIUM | REPLY }
            .run(medium(message), &[]);
    }
}

pub fn registered_indices() -> impl Iterator<Item = u8> {
    ENTRIES.iter().filter_map(|entry| Some(entry.get()?.index))
}

/// Checks a whole table and chooses its open indices: fixed entries first, then the highest free.
fn assign(table: &[Entry], mut taken: [bool; 256]) -> Result<Vec<u8>, (c_int, String)> {
    for (place, entry) in table.iter().enumerate() {
        let Entry { index, flags, arguments, .. } = *entry;
        let fault = if entry.function.is_none() {
            "has no function"
        } else if flags & (SHORT | MEDIUM | LONG) == 0 || flags & (REQUEST | REPLY) == 0 {
            "lacks a GEX_FLAG_AM_ category or direction"
        } else if arguments > ARGUMENTS_MAX as u32 && arguments != ANY_COUNT {
            "has more than 16 arguments"
        } else if (1..INDEX_BASE).contains(&index) {
            "is below GEX_AM_INDEX_BASE"
        } else if index != 0 && std::mem::replace(&mut taken[usize::from(index)], true) {
            "is already registered"
        } else {
            continue;
        };
        return Err((ERR_BAD_ARG, format!("entry {place}, for handler {index}, {fault}")));
    }
    let mut free = (INDEX_BASE..=u8::MAX).rev().filter(|&index| !taken[usize::from(index)]);
    let indices = table.iter().map(|entry| if entry.index == 0 { free.next() } else { Some(entry.index) });
    indices.collect::<Option<_>>().ok_or_else(|| (ERR_RESOURCE, "all 128 handler indices are taken".into()))
}

#[unsafe(no_mangle)]
extern "C" fn gex_EP_RegisterHandlers(handle: *const Ep, table: Array<Entry>, count: usize) -> c_int {
    let call = Call::new(c"gex_EP_RegisterHandlers");
    if endpoint::index_of(handle) != Ok(0) {
        return refuse(call, ERR_BAD_ARG, "only the first endpoint has handlers");
    }
    api_lock::with(call, |runtime| {
        let indices = match assign(table.slice(count), ENTRIES.each_ref().map(|entry| entry.get().is_some()))
        {
            Ok(indices) => indices,
            Err((code, message)) => return refuse(call, code, message),
        };
        for (place, index) in indices.into_iter().enumerate() {
            // A table of fixed indices may be in memory that cannot be written.
            if table.slice(count)[place].index == 0 {
                table.slice_mut(count)[place].index = index;
            }
            let entry = ENTRIES[usize::from(index)].get_or_init(|| table.slice(count)[place]);
            let installers = [install::<0>, install::<1>, install::<2>, install::<3>, install::<4>];
            let install = installers.get(entry.arguments as usize).unwrap_or(&installers[0]);
            call.check(install(&mut runtime.job, entry));
        }
        OK
    })
}

#[repr(C)]
struct TokenInfo {
    source: Rank,
    endpoint: &'static Ep,
    entry: &'static Entry,
    is_request: c_int,
    is_long: c_int,
}

#[unsafe(no_mangle)]
extern "C" fn gex_Token_Info(token: &Token<'_>, info: Out<TokenInfo>, _: u32) -> u32 {
    let [is_request, is_long] = [REQUEST, LONG].map(|flag| (token.flags & flag != 0).into());
    info.set(TokenInfo {
        source: token.source,
        endpoint: endpoint::FIRST,
        entry: token.entry,
        is_request,
        is_long,
    });
    TOKEN_INFO_ALL
}
