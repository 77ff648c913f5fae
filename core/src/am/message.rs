//! A message before it is sent: a typed handler index, arguments and a payload.

use crate::base::error::at_most;
use crate::peer::Head;
use crate::wire::argument_type::TypeCode;
use crate::wire::frame::{Extent, Type};
use crate::{ARGUMENTS_MAX, Error, Source, Tag};
use core::marker::PhantomData;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The three forms of an active message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Arguments only.
    Short,
    /// With a payload, which the handler borrows.
    Medium,
    /// With a payload, which lands in the receiver's segment before the handler runs.
    Long,
}

impl Kind {
    #[inline]
    pub(crate) const fn frame_type(self) -> Type {
        match self {
            Self::Short => Type::Short,
            Self::Medium => Type::Medium,
            Self::Long => Type::Long,
        }
    }

    #[inline]
    pub(crate) fn from_wire(code: u8) -> Option<Self> {
        [Self::Short, Self::Medium, Self::Long].into_iter().find(|kind| kind.frame_type() as u8 == code)
    }
}

/// What a handler takes: any `zerocopy` value of up to 64 bytes, or `[u32]` for 0 to 16 words.
pub trait Arguments: 'static {
    #[doc(hidden)]
    fn encode(&self) -> &[u8];

    /// Calls `then`, unless `words` cannot be a `Self`.
    #[doc(hidden)]
    fn decode<R>(words: &[u8], then: impl FnOnce(&Self) -> R) -> Option<R>;
}

impl<T: FromBytes + IntoBytes + Immutable + 'static> Arguments for T {
    #[inline]
    fn encode(&self) -> &[u8] {
        const {
            assert!(
                size_of::<T>() <= 4 * ARGUMENTS_MAX,
                "arguments take at most 64 bytes: send this as a payload"
            )
        };
        self.as_bytes()
    }

    #[inline]
    fn decode<R>(words: &[u8], then: impl FnOnce(&Self) -> R) -> Option<R> {
        let words = Some(words).filter(|words| words.len() == size_of::<T>().next_multiple_of(4))?;
        T::read_from_prefix(words).ok().map(|(value, _)| then(&value))
    }
}

impl Arguments for [u32] {
    #[inline]
    fn encode(&self) -> &[u8] {
        self.as_bytes()
    }

    #[inline]
    fn decode<R>(words: &[u8], then: impl FnOnce(&Self) -> R) -> Option<R> {
        Self::ref_from_bytes(words).ok().filter(|words| words.len() <= ARGUMENTS_MAX).map(then)
    }
}

/// The index of a handler that takes `A`, on whichever rank a message goes to.
///
/// Ranks that register the same handlers in the same order get the same indices. If the receiver's handler at
/// this index takes another type, the message comes back as [`Fault::WrongType`](crate::Fault::WrongType).
pub struct Handler<A: ?Sized = [u32]> {
    id: HandlerId,
    arguments: PhantomData<fn(&A)>,
}

/// A handler as a frame names it.
#[derive(Clone, Copy)]
pub(crate) struct HandlerId {
    pub index: u8,
    pub argument_type: TypeCode,
}

impl<A: ?Sized> Clone for Handler<A> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A: ?Sized> Copy for Handler<A> {}

impl<A: ?Sized> core::fmt::Debug for Handler<A> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "Handler({})", self.id.index)
    }
}

impl<A: Arguments + ?Sized> Handler<A> {
    /// The handler that receivers register [`at`](crate::Endpoint::at) `index`. They check only the size of
    /// its arguments, so it also reaches a handler that is written in C.
    #[inline]
    pub const fn at(index: u8) -> Self {
        Self::typed(index, TypeCode::UNCHECKED)
    }

    #[inline]
    pub(crate) const fn typed(index: u8, argument_type: TypeCode) -> Self {
        Self { id: HandlerId { index, argument_type }, arguments: PhantomData }
    }

    /// Its slot, of 256.
    #[inline]
    pub const fn index(self) -> u8 {
        self.id.index
    }

    /// A message of arguments only.
    #[inline]
    pub fn short(self, arguments: &A) -> Message<'_> {
        Message { envelope: self.envelope(Kind::Short, arguments, 0), payload: Source::from(&()) }
    }

    /// A message whose handler borrows `payload`.
    #[inline]
    pub fn medium<'a>(self, arguments: &'a A, payload: impl Into<Source<'a>>) -> Message<'a> {
        Message { envelope: self.envelope(Kind::Medium, arguments, 0), payload: payload.into() }
    }

    /// A message whose `payload` lands at `offset` in the receiver's segment.
    #[inline]
    pub fn long<'a>(self, arguments: &'a A, payload: impl Into<Source<'a>>, offset: u64) -> Message<'a> {
        Message { envelope: self.envelope(Kind::Long, arguments, offset), payload: payload.into() }
    }

    #[inline]
    pub(crate) fn envelope(self, kind: Kind, arguments: &A, offset: u64) -> Envelope<'_> {
        Envelope { kind, handler: self.id, arguments: arguments.encode(), offset, tag: Tag::ALL }
    }
}

/// A request or reply, ready to send. A [`Handler`] makes it.
#[must_use = "a message does nothing until it is sent"]
pub struct Message<'a> {
    pub(crate) envelope: Envelope<'a>,
    pub(crate) payload: Source<'a>,
}

/// All of a message but its payload.
#[derive(Clone, Copy)]
pub(crate) struct Envelope<'a> {
    pub kind: Kind,
    pub handler: HandlerId,
    pub arguments: &'a [u8],
    pub offset: u64,
    pub tag: Tag,
}

impl Envelope<'_> {
    #[inline]
    pub fn check(&self) -> Result<(), Error> {
        at_most(self.arguments.len().div_ceil(4), ARGUMENTS_MAX)
    }

    /// Calls `then` with the head of the frame that ends a message of `len` payload bytes.
    #[inline(always)]
    pub fn with_head<R>(&self, len: usize, then: impl FnOnce(Head<'_>) -> R) -> R {
        let extent = Extent { offset: self.offset, len: len as u32 };
        let fields = if self.kind == Kind::Long { extent.as_bytes() } else { &[] };
        then(Head {
            frame_type: self.kind.frame_type(),
            handler: self.handler.index,
            argument_type: self.handler.argument_type,
            fields,
            tag: self.tag,
            arguments: self.arguments,
        })
    }
}
