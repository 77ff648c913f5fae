//! Requests and replies with a fixed payload. The core is done with a payload when its call returns, so
//! every local completion is immediate.

use super::handler::Token;
use super::team::Tm;
use super::{Flags, IMMEDIATE, segment};
use crate::boundary::{Array, Buffer, Call};
use crate::{gate, process};
use amring::{Endpoint, Error, Handler, Message, Rank, Span};
use std::ffi::c_int;

/// Sends a request, and gives 1 if it was allowed to refuse and did.
#[inline(always)]
pub fn request(call: Call, endpoint: &mut Endpoint, to: Rank, message: Message<'_>, flags: Flags) -> c_int {
    let sent = if flags & IMMEDIATE == 0 {
        endpoint.request(to, message)
    } else {
        endpoint.try_request(to, message)
    };
    match sent {
        Ok(()) => 0,
        Err(Error::Full) => 1,
        Err(error) => call.fail(error),
    }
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
    let handler = Handler::<[u32]>::at(index);
    match address {
        None => handler.medium(arguments, payload),
        Some(address) => {
            handler.long(arguments, payload, segment::long_offset(call, to, address, payload.len()))
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_request_short(
    tm: Tm,
    rank: u32,
    index: u8,
    flags: Flags,
    arguments: Array<u32>,
    count: usize,
) -> c_int {
    let call = Call::new(c"gex_AM_RequestShort");
    let (to, arguments) = (tm.job_rank(call, rank), arguments.slice(count));
    gate::with(call, move |runtime| {
        request(call, &mut runtime.job, to, Handler::<[u32]>::at(index).short(arguments), flags)
    })
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_reply_short(
    token: &mut Token<'_>,
    index: u8,
    arguments: Array<u32>,
    count: usize,
) -> c_int {
    reply(Call::new(c"gex_AM_ReplyShort"), token, Handler::<[u32]>::at(index).short(arguments.slice(count)))
}

macro_rules! loaded_entry_points {
    ($request:ident $request_name:literal, $reply:ident $reply_name:literal $(, $address:ident)?) => {
        #[unsafe(no_mangle)]
        extern "C" fn $request(
            tm: Tm, rank: u32, index: u8, payload: Buffer, len: usize, $($address: usize,)?
            flags: Flags, arguments: Array<u32>, count: usize,
        ) -> c_int {
            let call = Call::new($request_name);
            let to = tm.job_rank(call, rank);
            gate::with(call, move |runtime| {
                let address = None$(.or(Some($address)))?;
                let message = loaded(call, to, index, arguments.slice(count), payload.span(len), address);
                request(call, &mut runtime.job, to, message, flags)
            })
        }

        #[unsafe(no_mangle)]
        extern "C" fn $reply(
            token: &mut Token<'_>, index: u8, payload: Buffer, len: usize, $($address: usize,)?
            arguments: Array<u32>, count: usize,
        ) -> c_int {
            let (call, address) = (Call::new($reply_name), None$(.or(Some($address)))?);
            let message = loaded(call, token.source, index, arguments.slice(count), payload.span(len), address);
            reply(call, token, message)
        }
    };
}
loaded_entry_points!(amring_gex_request_medium c"gex_AM_RequestMedium", amring_gex_reply_medium c"gex_AM_ReplyMedium");
loaded_entry_points!(amring_gex_request_long c"gex_AM_RequestLong", amring_gex_reply_long c"gex_AM_ReplyLong", address);

/// The longest payload: of a Long request from the client's own buffer, or else of any message.
#[unsafe(no_mangle)]
pub extern "C" fn amring_gex_payload_max(call: Call, is_long_request: c_int) -> usize {
    let limits = process::get(call).limits;
    if is_long_request != 0 { limits.long_bytes_max } else { limits.medium_bytes_max }
}
