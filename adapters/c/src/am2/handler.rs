//! Handlers, their tokens, and messages that come back.

use super::endpoint::{EndpointName, Found, Id, find, with};
use super::statistics::Statistics;
use super::{Outcome, bad, calls, resource};
use crate::boundary::{Call, Out, report};
use crate::callback::Function;
use crate::exit;
use amring::{Cause, Endpoint, Fault, Kind, Name, Request, Span, State, Tag, Translation};
use std::ffi::c_int;

/// What an endpoint's handlers share.
pub struct Local {
    id: Id,
    /// Where its segment starts.
    pub segment: Span,
    /// Handler 0 takes returned messages, and is never sent to.
    functions: [Option<Function>; 256],
    /// The default endpoint outlives its handle.
    pub is_freed: bool,
    pub returned: u64,
    /// The statistics when they were last reset.
    pub baseline: Statistics,
}

/// What a token points to. For a returned message, the peer is the one that refused it.
pub struct Token<'a> {
    pub request: Option<Request<'a>>,
    endpoint: Id,
    peer: Name,
    tag: Option<Tag>,
    translation: Option<Translation>,
    handler: u8,
    kind: Kind,
    is_request: bool,
}

fn deliver(local: &mut Local, message: amring::Token<'_>, arguments: &[u32]) {
    let (handler, kind, range) = (message.handler(), message.kind(), message.range());
    let payload = match kind {
        Kind::Short => None,
        Kind::Medium => Some((message.payload().as_ptr().cast_mut(), message.payload().len())),
        Kind::Long => {
            Some((local.segment.as_ptr().wrapping_add(range.offset() as usize), range.len() as usize))
        }
    };
    let mut token = Token {
        endpoint: local.id,
        peer: message.sender(),
        tag: Some(message.tag()),
        translation: message.translation(),
        handler,
        kind,
        is_request: message.is_request(),
        request: message.into_request(),
    };
    if let Some(function) = local.functions[usize::from(handler)] {
        function.call((&raw mut token).cast(), payload, arguments);
    }
}

fn fail(local: &mut Local, fault: &Fault) {
    if crate::exit::is_another_ranks_exit(fault) {
        return;
    }
    match (*fault, local.functions[0]) {
        // AM-2 drops what a stranger sends, and has no word for an endpoint that is gone.
        (Fault::Freed(_) | Fault::Returned { cause: Cause::UnknownSender, .. }, _) => {}
        (Fault::Returned { to, handler, kind, is_request, cause }, Some(function)) => {
            let status = match cause {
                Cause::WrongTag => 3,
                Cause::NoHandler => 4,
                Cause::NoSegment => 5,
                Cause::OutOfSegment => 6,
                Cause::Freed => 7,
                _ => 1,
            };
            let opcode = kind as c_int + if is_request { 1 } else { 4 };
            let mut token = Token {
                request: None,
                endpoint: local.id,
                peer: to,
                tag: None,
                translation: None,
                handler,
                kind,
                is_request,
            };
            local.returned += 1;
            if !local.is_freed {
                function.call_returned(status, opcode, (&raw mut token).cast());
            }
        }
        _ => {
            report(fault);
            exit::abort(1)
        }
    }
}

pub fn equip(endpoint: &mut Endpoint, id: Id) -> Outcome<State<Local>> {
    let baseline = Statistics::default();
    let local =
        Local { id, segment: Span::EMPTY, functions: [None; 256], is_freed: false, returned: 0, baseline };
    let local = endpoint.store(local)?;
    endpoint.on_error(local, fail)?;
    Ok(local)
}

/// Sets the handler at the index that `choose` gives, and returns that.
fn set(
    call: Call,
    id: Id,
    function: Option<Function>,
    choose: impl FnOnce(&Local) -> Outcome<u8>,
) -> Outcome<u8> {
    with(call, |runtime| {
        let Found { endpoint, local, .. } = find(runtime, id)?;
        let (function, index) = (function.ok_or(bad("the function is null"))?, choose(&endpoint[local])?);
        if endpoint[local].functions[usize::from(index)].replace(function).is_none() && index != 0 {
            endpoint.at(index).on_message(local, deliver)?;
        }
        Ok(index)
    })
}

pub fn open<T>(token: Option<T>) -> Outcome<T> {
    token.ok_or(bad("the token is null"))
}

calls! {
    fn _AM_SetHandler(call, id: Id, index: u8, function: Option<Function>) {
        set(call, id, function, |_| Ok(index)).map(drop)
    }

    fn _AM_SetHandlerAny(call, id: Id, index: Out<u8>, function: Option<Function>) {
        let lowest = |local: &Local| (1..=u8::MAX).find(|&index| local.functions[usize::from(index)].is_none());
        index.required()?.give(set(call, id, function, |local| lowest(local).ok_or(resource("every handler is in use")))?)
    }

    fn AM_GetSourceEndpoint(_, token: Option<&Token<'_>>, name: Out<EndpointName>) {
        name.give(open(token)?.peer.into())
    }

    fn AM_GetDestEndpoint(_, token: Option<&Token<'_>>, id: Out<Id>) {
        id.give(open(token)?.endpoint)
    }

    fn AM_GetMsgTag(_, token: Option<&Token<'_>>, tag: Out<Tag>) {
        tag.give(open(token)?.tag.ok_or(resource("a returned message does not keep its tag"))?)
    }

    fn AMUDP_GetSourceId(_, token: Option<&Token<'_>>, index: Out<u32>) {
        index.give(open(token)?.translation.ok_or(resource("the message has no translation here"))?.0)
    }

    fn AMUDP_GetTokenInfo(_, token: Option<&Token<'_>>, handler: Out<u8>, kind: Out<c_int>, is_request: Out<c_int>) {
        let token = open(token)?;
        handler.set(token.handler);
        kind.set(token.kind as c_int);
        is_request.set(token.is_request.into());
        Ok(())
    }
}
