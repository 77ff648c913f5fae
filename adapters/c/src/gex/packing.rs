//! Many short pieces of one VIS transfer as one Medium message, since on a network an operation for each
//! costs far more than copying it.
//!
//! A request's payload has a [`Record`] for each piece, which in a put the piece's bytes follow. The reply,
//! which completes them, has a get's bytes alone.

use super::event::Share;
use super::issuer::Issuer;
use crate::boundary::Call;
use amring::{Endpoint, Error, Handler, Range, Request, Span, Token};
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned, little_endian};

/// What is longer is worth an operation of its own.
pub const PIECE_BYTES_MAX: usize = 2048;

/// Clients' indices start at 128, and 1 is for peer completion.
const PUT: Handler<Asked> = Handler::at(2);
const GET: Handler<Asked> = Handler::at(3);
const DONE: Handler<u64> = Handler::at(4);

const MALFORMED: Error = Error::Invalid("the pieces of a VIS transfer do not match their message");

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Record {
    offset: little_endian::U64,
    len: little_endian::U16,
}

impl Record {
    fn within(self, segment: Range) -> Range {
        segment.part(self.offset.get(), self.len.get().into())
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Asked {
    segment: Range,
    ticket: u64,
}

/// A pack in flight.
struct Sent {
    sinks: Vec<Span>,
    share: Share,
}

fn awaited() -> MutexGuard<'static, BTreeMap<u64, Sent>> {
    static AWAITED: Mutex<BTreeMap<u64, Sent>> = Mutex::new(BTreeMap::new());
    AWAITED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The pieces that have yet to be sent, all of one remote segment.
pub struct Pack {
    segment: Range,
    is_put: bool,
    bytes_max: usize,
    payload: Vec<u8>,
    sinks: Vec<Span>,
    reply_bytes: usize,
}

impl Pack {
    pub fn new(segment: Range, is_put: bool, bytes_max: usize) -> Self {
        Self { segment, is_put, bytes_max, payload: Vec::new(), sinks: Vec::new(), reply_bytes: 0 }
    }

    /// Adds a piece, after sending the others if it would not fit beside them.
    #[inline]
    pub fn add(&mut self, issuer: &mut Issuer, local: Span, offset: u64) {
        if self.payload.len().max(self.reply_bytes) + size_of::<Record>() + local.len() > self.bytes_max {
            self.send(issuer);
        }
        let record = Record { offset: offset.into(), len: (local.len() as u16).into() };
        self.payload.extend_from_slice(record.as_bytes());
        if self.is_put {
            let start = self.payload.len();
            self.payload.resize(start + local.len(), 0);
            local.read(&mut self.payload[start..]);
        } else {
            self.sinks.push(local);
            self.reply_bytes += local.len();
        }
    }

    pub fn send(&mut self, issuer: &mut Issuer) {
        static TICKETS: AtomicU64 = AtomicU64::new(0);
        let asked = Asked { segment: self.segment, ticket: TICKETS.fetch_add(1, Relaxed) };
        let message = if self.is_put { PUT } else { GET }.medium(&asked, &self.payload[..]);
        let sinks = std::mem::take(&mut self.sinks);
        issuer.request(self.segment.rank(), message, |share| {
            awaited().insert(asked.ticket, Sent { sinks, share });
        });
        self.payload.clear();
        self.reply_bytes = 0;
    }
}

fn put((): &mut (), mut request: Request<'_>, asked: &Asked) -> Result<(), Error> {
    let mut rest = request.payload();
    while !rest.is_empty() {
        let (record, after) = Record::read_from_prefix(rest).map_err(|_| MALFORMED)?;
        let bytes;
        (bytes, rest) = after.split_at_checked(record.len.get().into()).ok_or(MALFORMED)?;
        request.put(record.within(asked.segment), bytes)?;
    }
    request.reply(DONE.short(&asked.ticket))
}

fn get((): &mut (), request: Request<'_>, asked: &Asked) -> Result<(), Error> {
    let mut bytes = Vec::new();
    for record in request.payload_as::<[Record]>()? {
        let start = bytes.len();
        bytes.resize(start + usize::from(record.len.get()), 0u8);
        request.get(record.within(asked.segment), &mut bytes[start..])?;
    }
    request.reply(DONE.medium(&asked.ticket, &bytes[..]))
}

fn done((): &mut (), reply: Token<'_>, ticket: &u64) -> Result<(), Error> {
    let mut rest = reply.payload();
    let Sent { sinks, share } = awaited().remove(ticket).ok_or(MALFORMED)?;
    for sink in sinks {
        let bytes;
        (bytes, rest) = rest.split_at_checked(sink.len()).ok_or(MALFORMED)?;
        sink.write(bytes);
    }
    share.end();
    Ok(())
}

pub fn serve(call: Call, endpoint: &mut Endpoint) {
    call.check(endpoint.at(PUT.index()).on_request((), put));
    call.check(endpoint.at(GET.index()).on_request((), get));
    call.check(endpoint.at(DONE.index()).on_reply((), done));
}
