//! Requests and replies with a fixed payload. The core is done with a payload when its call returns, so
//! every local completion is immediate.
//!
//! Each entry point builds its message where it sends it. One that is passed to another function is copied
//! by loads wider than the stores that built it, and those wait for the last frame to reach its reader.

use super::handler::Token;
use super::team::Tm;
use super::{Flags, IMMEDIATE, directory};
use crate::boundary::{Array, Buffer, Call, entry_point};
use crate::{api_lock, process};
use amring::{Endpoint, Error, Handler, Message, Rank, Span};
use std::ffi::{CStr, c_int};

/// Sends a request, and gives 1 if it was not to wait and had to.
#[inline(always)]
pub fn send(call: Call, endpoint: &mut Endpoint, to: Rank, message: Message<'_>, may_wait: bool) -> c_int {
    match if may_wait { endpoint.request(to, message) } else { endpoint.try_request(to, message) } {
        Ok(()) => 0,
        Err(Error::Full) => 1,
        Err(error) => call.fail(error),
    }
}

#[inline(always)]
pub fn request(call: Call, to: Rank, message: Message<'_>, flags: Flags) -> c_int {
    send(call, &mut api_lock::enter(call).runtime().job, to, message, flags & IMMEDIATE == 0)
}

#[inline(always)]
pub fn reply(call: Call, token: &mut Token<'_>, message: Message<'_>) -> c_int {
    call.check(token.take_request(call).reply(message));
    0
}

/// A Long message if there is an address for it to land at, or else a Medium one.
#[inline(always)]
pub fn loaded(
    call: Call,
    to: Rank,
    index: u8,
    arguments: &[u32],
    payload: Span,
    address: Option<usize>,
) -> Message<'_> {
    match address {
        None => handler(index).medium(arguments, payload),
        Some(address) => {
            handler(index).long(arguments, payload, directory::long_offset(call, to, address, payload.len()))
        }
    }
}

/// The usual request: to a rank of the world, from the only thread, and not to be refused.
#[inline(always)]
fn request_plainly(
    name: &'static CStr,
    tm: Tm,
    rank: u32,
    message: Message<'_>,
    flags: Flags,
) -> Option<c_int> {
    if !tm.is_plain() || flags & IMMEDIATE != 0 {
        return None;
    }
    api_lock::if_alone(
        #[inline(always)]
        |runtime| send(Call::new(name), &mut runtime.job, Rank(rank), message, true),
    )
}

#[inline(always)]
fn handler(index: u8) -> Handler {
    Handler::at(index)
}

/// Short messages with few arguments have entry points of their own, which take them in a register.
macro_rules! short_entry_points {
    ($request:ident, $reply:ident, ($($parameter:ident: $type:ty),*), $words:expr) => {
        entry_point!(
            $request as "gex_AM_RequestShort",
            (tm: Tm, rank: u32, index: u8, flags: Flags, $($parameter: $type),*) -> c_int,
            request_plainly(c"gex_AM_RequestShort", tm, rank, handler(index).short($words), flags),
            |call| request(call, tm.job_rank(call, rank), handler(index).short($words), flags)
        );

        #[unsafe(no_mangle)]
        extern "C" fn $reply(token: &mut Token<'_>, index: u8, $($parameter: $type),*) -> c_int {
            reply(Call::new(c"gex_AM_ReplyShort"), token, handler(index).short($words))
        }
    };
}
short_entry_points!(amring_gex_request_0, amring_gex_reply_0, (), &[]);
short_entry_points!(amring_gex_request_1, amring_gex_reply_1, (word: u32), &[word]);
short_entry_points!(amring_gex_request_2, amring_gex_reply_2, (words: u64), &[words as u32, (words >> 32) as u32]);
short_entry_points!(amring_gex_request_short, amring_gex_reply_short, (words: Array<u32>, count: usize), words.slice(count));

entry_point!(
    amring_gex_request_medium as "gex_AM_RequestMedium",
    (tm: Tm, rank: u32, index: u8, from: Buffer, len: usize, flags: Flags, words: Array<u32>, count: usize) -> c_int,
    match count {
        0 => request_plainly(c"gex_AM_RequestMedium", tm, rank, handler(index).medium(&[], from.span(len)), flags),
        _ => None,
    },
    |call| request(call, tm.job_rank(call, rank), handler(index).medium(words.slice(count), from.span(len)), flags)
);

#[unsafe(no_mangle)]
extern "C" fn amring_gex_reply_medium(
    token: &mut Token<'_>,
    index: u8,
    from: Buffer,
    len: usize,
    words: Array<u32>,
    count: usize,
) -> c_int {
    reply(Call::new(c"gex_AM_ReplyMedium"), token, handler(index).medium(words.slice(count), from.span(len)))
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_request_long(
    tm: Tm,
    rank: u32,
    index: u8,
    from: Buffer,
    len: usize,
    address: usize,
    flags: Flags,
    words: Array<u32>,
    count: usize,
) -> c_int {
    let call = Call::new(c"gex_AM_RequestLong");
    let to = tm.job_rank(call, rank);
    request(call, to, loaded(call, to, index, words.slice(count), from.span(len), Some(address)), flags)
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_reply_long(
    token: &mut Token<'_>,
    index: u8,
    from: Buffer,
    len: usize,
    address: usize,
    words: Array<u32>,
    count: usize,
) -> c_int {
    let call = Call::new(c"gex_AM_ReplyLong");
    reply(call, token, loaded(call, token.source, index, words.slice(count), from.span(len), Some(address)))
}

/// The longest payload: of a Long request from the client's own buffer, or else of any message.
#[unsafe(no_mangle)]
pub extern "C" fn amring_gex_payload_max(call: Call, is_long_request: c_int) -> usize {
    let limits = process::get(call).limits;
    if is_long_request != 0 { limits.long_bytes_max } else { limits.medium_bytes_max }
}
