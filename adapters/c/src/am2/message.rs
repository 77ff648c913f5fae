//! Requests and replies.

use super::endpoint::{Found, Id, find, members, poll, with};
use super::handler::{Token, open};
use super::{Outcome, Refusal, bad, conclude, resource};
use crate::boundary::{Array, Buffer, Call};
use amring::{Bundle, Endpoint, Error, Handler, Message, Translation};
use std::ffi::c_int;

/// As `AM_MaxMedium` and `AM_MaxLong`.
const PAYLOAD_BYTES_MAX: usize = 65000;
const SHORT: c_int = 0;
const MEDIUM: c_int = 1;

/// `amring_am2_message_t`.
#[repr(C)]
struct Description<'a> {
    call: Call,
    kind: c_int,
    handler: u8,
    payload: Buffer,
    len: usize,
    offset: usize,
    arguments: Array<'a, u32>,
    count: usize,
}

impl Description<'_> {
    fn check(&self) -> Outcome {
        if self.len > PAYLOAD_BYTES_MAX {
            return Err(Error::TooLarge { len: self.len as u64, max: PAYLOAD_BYTES_MAX as u64 }.into());
        }
        if self.len > 0 && self.payload.is_null() { Err(bad("the payload is null")) } else { Ok(()) }
    }

    fn message(&self) -> Message<'_> {
        let (handler, arguments) = (Handler::<[u32]>::at(self.handler), self.arguments.slice(self.count));
        match self.kind {
            SHORT => handler.short(arguments),
            MEDIUM => handler.medium(arguments, self.payload.span(self.len)),
            _ => handler.long(arguments, self.payload.span(self.len), self.offset as u64),
        }
    }
}

fn request(id: Id, to: Translation, description: &Description<'_>, may_block: bool) -> Outcome {
    description.check()?;
    with(description.call, |runtime| {
        let Found { endpoint, bundle: &mut bundle, prepared: &mut prepared, .. } = find(runtime, id)?;
        if !prepared {
            return Err(Refusal::NotInitialised("AM_SetExpectedResources has not been called"));
        }
        let (name, is_loopback) =
            (endpoint.name(), endpoint.translation(to).map_err(Refusal::BadArgument)?.0 == endpoint.name());
        poll(runtime, bundle);
        let mut sent = find(runtime, id)?.endpoint.try_request(to, description.message());
        if sent == Err(Error::Full) && may_block {
            // The room may depend on any endpoint of the bundle.
            let mut all =
                Bundle::<_, &mut Endpoint>::new(members(runtime, bundle, false).collect::<Vec<_>>());
            all.wait_until(|members| {
                for sender in members.iter_mut().filter(|member| member.name() == name) {
                    sent = sender.try_request(to, description.message());
                }
                sent != Err(Error::Full)
            })?;
        }
        sent.map_err(|error| if error == Error::Full { Refusal::InUse } else { error.into() })?;
        // Its handler, and that of its reply, run inside the call.
        for _ in 0..2 * usize::from(is_loopback) {
            find(runtime, id)?.endpoint.poll();
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn amring_am2_request(id: Id, to: u32, description: &Description<'_>, may_block: c_int) -> c_int {
    conclude(description.call, request(id, Translation(to), description, may_block != 0))
}

#[unsafe(no_mangle)]
extern "C" fn amring_am2_reply(token: Option<&mut Token<'_>>, description: &Description<'_>) -> c_int {
    let replied = description.check().and_then(|()| {
        let request =
            open(token)?.request.take().ok_or(resource("only a request has a reply, and only one"))?;
        Ok(request.reply(description.message())?)
    });
    conclude(description.call, replied)
}
