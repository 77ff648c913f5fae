//! What calls return ([`Error`]) and what reaches the error handler ([`Fault`]).

use crate::{Kind, Name, Rank, TypeName};
use core::fmt;

/// Why a call or an operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// There is no room now, and nothing was done. Poll and try again.
    Full,
    /// More bytes, or arguments, than this call takes.
    TooLarge {
        /// What was asked for.
        len: u64,
        /// The limit.
        max: u64,
    },
    /// The job or team has no such rank.
    NoSuchRank {
        /// What was asked for.
        rank: u32,
        /// How many there are.
        size: u32,
    },
    /// The rank died, or can no longer be reached.
    PeerLost(Rank),
    /// The endpoint has been freed, or never existed.
    Freed(Name),
    /// This entry of the translation table is not in use.
    Unmapped(u32),
    /// This entry of the translation table is in use.
    Mapped(u32),
    /// An access reaches past its range or region. No memory was touched.
    OutOfBounds {
        /// The first byte of the access.
        offset: u64,
        /// Its length.
        len: u64,
    },
    /// An atomic's address is not a multiple of its size.
    Misaligned {
        /// Its offset in the region.
        offset: u64,
    },
    /// The region was released, or never existed.
    StaleKey,
    /// The operation needs host memory, and a range of it lies in a device's. No memory was touched.
    DeviceMemory,
    /// A device or its driver failed or is missing, as the text says.
    Device(&'static str),
    /// The members of a team passed different barrier names or started different collectives, or one left the
    /// job or destroyed the team in place of starting this one.
    Mismatch,
    /// The operation was taken out of the pending queue before it began.
    Cancelled,
    /// A call or its reply could not be delivered. The error handler of its sender has the cause.
    Undelivered,
    /// The time allowed ran out.
    TimedOut,
    /// A table that was fixed at set-up has no free entry.
    Exhausted(Resource),
    /// The endpoint at one end or the other does not offer this.
    Unsupported,
    /// The arguments break a rule of the call, which the text states.
    Invalid(&'static str),
}

/// Something of which an endpoint has a fixed amount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resource {
    /// The memory behind [`Storage`](crate::Storage), or behind a segment.
    Memory,
    /// Handler slots.
    Handlers,
    /// Values in [`Endpoint::store`](crate::Endpoint::store).
    States,
    /// Completion counters.
    Counters,
    /// Registered regions.
    Regions,
    /// Teams.
    Teams,
    /// Endpoints, or what the platform makes them from.
    Endpoints,
    /// Entries for peers other than the ranks' default endpoints.
    Peers,
    /// Free entries of the translation table.
    Translations,
}

/// Why a message came back to its sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
#[non_exhaustive]
pub enum Cause {
    /// No handler is registered at its index.
    NoHandler = 1,
    /// A request named a reply handler, or the reverse.
    WrongDirection,
    /// It has more or fewer arguments than the handler's type.
    WrongArguments,
    /// Its payload would reach past the end of the segment.
    OutOfSegment,
    /// The receiver's tag does not admit the one that it carried.
    WrongTag,
    /// The receiver has a tag, and its translation table does not name the sender.
    UnknownSender,
    /// The receiver was being closed.
    Freed,
    /// The copy of its payload into the receiver's device memory failed.
    Device,
    /// It has a Long payload, and the receiver has no segment.
    NoSegment,
    /// Its arguments have another type than the handler takes. The sender gets [`Fault::WrongType`].
    WrongType,
}

impl Cause {
    pub(crate) fn from_wire(code: u8) -> Option<Self> {
        let all = [
            Self::NoHandler,
            Self::WrongDirection,
            Self::WrongArguments,
            Self::OutOfSegment,
            Self::WrongTag,
            Self::UnknownSender,
            Self::Freed,
            Self::Device,
            Self::NoSegment,
            Self::WrongType,
        ];
        all.into_iter().find(|&cause| cause as u8 == code)
    }
}

/// A failure that belongs to no call in progress. See [`Endpoint::on_error`](crate::Endpoint::on_error).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// A message could not be delivered. By default this ends the job.
    Returned {
        /// Where it was sent.
        to: Name,
        /// The handler index that it named.
        handler: u8,
        /// Short, Medium or Long.
        kind: Kind,
        /// A request, or else a reply.
        is_request: bool,
        /// Why it was refused.
        cause: Cause,
    },
    /// A message was not delivered, because the receiver's handler at that index takes another type. The two
    /// ranks have probably registered their handlers in different orders. By default this ends the job.
    WrongType {
        /// Where it was sent.
        to: Name,
        /// The handler index that it named.
        handler: u8,
        /// The type of its arguments.
        sent: &'static str,
        /// The type that the receiver's handler takes.
        expected: TypeName,
    },
    /// A handler returned an error. By default this ends the job.
    HandlerFailed {
        /// The handler's index.
        handler: u8,
        /// What it returned.
        error: Error,
    },
    /// A rank is gone. Operations on it fail with [`Error::PeerLost`], and the job goes on.
    PeerLost(Rank),
    /// An endpoint that this one has talked to is gone, and what was on its way there with it. Operations on
    /// it fail with [`Error::Freed`], and the job goes on.
    Freed(Name),
    /// A rank sent bytes that are no frame. It is cut off, and counts as lost.
    BadFrame(Rank),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full => f.write_str("no room now; poll and try again"),
            Self::TooLarge { len, max } => write!(f, "a length of {len} is over the limit of {max}"),
            Self::NoSuchRank { rank, size } => write!(f, "there is no rank {rank} among {size}"),
            Self::PeerLost(rank) => write!(f, "rank {rank} is lost"),
            Self::Freed(name) => write!(f, "{name} has been freed, or never existed"),
            Self::Unmapped(index) => write!(f, "translation {index} is not in use"),
            Self::Mapped(index) => write!(f, "translation {index} is in use"),
            Self::OutOfBounds { offset, len } => {
                write!(f, "{len} bytes at offset {offset} are out of bounds")
            }
            Self::Misaligned { offset } => {
                write!(f, "an atomic at offset {offset} is not aligned to its size")
            }
            Self::StaleKey => f.write_str("the region was released, or never existed"),
            Self::DeviceMemory => f.write_str(
                "device memory takes only puts, gets and Long payloads, by the range that its owner made",
            ),
            Self::Mismatch => f.write_str(
                "the team's members disagree on a barrier's name or a collective, or one left in place of joining it",
            ),
            Self::Cancelled => f.write_str("the operation was cancelled"),
            Self::Undelivered => f.write_str("the call or its reply could not be delivered"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Exhausted(resource) => write!(f, "the endpoint has run out of {resource}"),
            Self::Unsupported => f.write_str("the endpoint does not offer this operation"),
            Self::Invalid(text) | Self::Device(text) => f.write_str(text),
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Memory => "memory",
            Self::Handlers => "handler slots",
            Self::States => "slots for stored values",
            Self::Counters => "completion counters",
            Self::Regions => "slots for regions",
            Self::Endpoints => "what a new endpoint needs",
            Self::Translations => "free translations",
            Self::Peers => "entries for peers",
            Self::Teams => "slots for teams",
        })
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoHandler => "no handler is registered there",
            Self::WrongDirection => "that handler takes only the other of requests and replies",
            Self::WrongArguments => "that handler takes a different number of arguments",
            Self::WrongType => "that handler takes another type of arguments",
            Self::WrongTag => "the endpoint's tag refuses it",
            Self::UnknownSender => "the endpoint has a tag, and no translation for the sender",
            Self::Freed => "the endpoint has been freed",
            Self::Device => "its payload could not be copied to the device",
            Self::NoSegment => "the endpoint has no segment for its payload",
            Self::OutOfSegment => "its payload reaches past the end of the segment",
        })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Returned { to, handler, kind, is_request, cause } => {
                let what = if *is_request { "request" } else { "reply" };
                write!(f, "{to} returned a {kind:?} {what} for handler {handler}: {cause}")
            }
            Self::WrongType { to, handler, sent, expected } => write!(
                f,
                "handler {handler} takes `{sent}` here, but `{expected}` on {to}; register handlers in the same \
                 order on every rank"
            ),
            Self::HandlerFailed { handler, error } => write!(f, "handler {handler} failed: {error}"),
            Self::PeerLost(rank) => Error::PeerLost(*rank).fmt(f),
            Self::Freed(name) => Error::Freed(*name).fmt(f),
            Self::BadFrame(rank) => write!(f, "rank {rank} sent a malformed frame and is cut off"),
        }
    }
}

impl core::error::Error for Error {}
impl core::error::Error for Fault {}

/// Refuses a length that is over its limit.
#[inline]
pub(crate) fn at_most(len: usize, max: usize) -> Result<(), Error> {
    if len <= max { Ok(()) } else { Err(Error::TooLarge { len: len as u64, max: max as u64 }) }
}
