//! What a handler is given. Only a [`Request`] can send, and only once, so no handler can block.

use crate::driver::Lane;
use crate::endpoint::Shared;
use crate::wire::frame::{Extent, Frame};
use crate::{Draft, Error, Kept, Kind, Message, Name, Peer, Range, Rank, Sink, Source, Tag, Translation};
use core::ops::{Deref, DerefMut};
use zerocopy::{FromBytes, Immutable, KnownLayout};

/// A user's message on its way to its handler.
pub(crate) struct Delivery<'a> {
    pub peer: Peer,
    pub lane: Lane,
    /// Its words are the user's arguments alone.
    pub frame: Frame<'a>,
    /// Where a Long message landed.
    pub extent: Option<&'a Extent>,
    pub tag: Tag,
}

/// The message that a handler is running for.
pub struct Token<'a> {
    pub(crate) shared: &'a mut Shared,
    pub(crate) delivery: &'a Delivery<'a>,
}

/// The token of a request, which may be answered once.
pub struct Request<'a>(Token<'a>);

impl<'a> Token<'a> {
    /// The rank that sent the message.
    #[inline]
    pub fn source(&self) -> Rank {
        self.sender().rank
    }

    /// The endpoint that sent it.
    #[inline]
    pub fn sender(&self) -> Name {
        self.shared.peer_table.name(self.delivery.peer)
    }

    /// The endpoint that is handling it.
    #[inline]
    pub fn receiver(&self) -> Name {
        self.shared.regions.owner()
    }

    /// The lowest entry of this endpoint's translation table that names the sender.
    pub fn translation(&self) -> Option<Translation> {
        self.shared.translation_of(self.delivery.peer)
    }

    /// The tag that it carried.
    pub fn tag(&self) -> Tag {
        self.delivery.tag
    }

    /// The rank that is handling it.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.receiver().rank
    }

    /// Short, Medium or Long.
    #[inline]
    pub fn kind(&self) -> Kind {
        Kind::from_wire(self.delivery.frame.header.type_code()).unwrap_or(Kind::Short)
    }

    /// The index of the running handler.
    #[inline]
    pub fn handler(&self) -> u8 {
        self.delivery.frame.header.handler()
    }

    /// Whether it is a request, or else a reply.
    #[inline]
    pub fn is_request(&self) -> bool {
        self.delivery.lane == Lane::Request
    }

    /// A Medium message's payload, in the transport's buffer and aligned to 16 bytes. Otherwise empty.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        self.delivery.frame.payload
    }

    /// The payload as a `zerocopy` value or slice.
    #[inline]
    pub fn payload_as<T: FromBytes + KnownLayout + Immutable + ?Sized>(&self) -> Result<&'a T, Error> {
        T::ref_from_bytes(self.payload())
            .map_err(|_| Error::Invalid("the payload's length does not fit that type"))
    }

    /// Where a Long message's payload lies in this rank's segment. Otherwise empty.
    #[inline]
    pub fn range(&self) -> Range {
        let (offset, len) = self.delivery.extent.map_or((0, 0), |extent| (extent.offset, extent.len.into()));
        Range {
            kind: self.shared.regions.segment_kind() as u32,
            ..Range::in_segment_of(self.receiver(), offset, len)
        }
    }

    /// Copies from this rank's own host memory.
    pub fn get<'b>(&self, from: Range, into: impl Into<Sink<'b>>) -> Result<(), Error> {
        let mut sink = into.into();
        self.shared.regions.resolve_sink(&mut sink)?;
        sink.load(0, self.shared.regions.local(from, sink.len() as u64)?);
        Ok(())
    }

    /// Copies into this rank's own host memory.
    pub fn put<'b>(&mut self, to: Range, from: impl Into<Source<'b>>) -> Result<(), Error> {
        let mut source = from.into();
        self.shared.regions.resolve_source(&mut source)?;
        source.store(0, self.shared.regions.local(to, source.len() as u64)?);
        Ok(())
    }

    /// Keeps the payload beyond the handler, in a buffer from the pool that
    /// [`reserve_kept`](crate::Endpoint::reserve_kept) made. [`Error::Full`] if every buffer is in use.
    pub fn keep(&mut self) -> Result<Kept, Error> {
        self.shared.kept.keep(self.delivery.frame.payload)
    }

    /// Ends every rank of the job with `status`.
    pub fn abort(&mut self, status: u8) -> ! {
        self.shared.platform.abort(status, None)
    }

    /// The right to reply, if this is a request.
    #[inline]
    pub fn into_request(self) -> Option<Request<'a>> {
        self.is_request().then_some(Request(self))
    }
}

impl<'a> Request<'a> {
    /// Answers the request. There is always room, and the payload is free again on return.
    ///
    /// A Medium or Long reply carries up to [`Limits::medium_bytes_max`](crate::Limits::medium_bytes_max).
    #[inline(always)]
    pub fn reply(self, message: Message<'_>) -> Result<(), Error> {
        let (shared, peer) = (self.0.shared, self.0.delivery.peer);
        match shared.post(peer, Lane::Reply, shared.reply_tag(peer), message) {
            None => Ok(()),
            Some(mut message) => shared.send_frame(peer, Lane::Reply, &mut message),
        }
    }

    /// Lends `len` bytes of the transport's buffer, to build the reply's payload in place.
    pub fn prepare(self, len: usize) -> Result<Draft<'a>, Error> {
        let (shared, peer) = (self.0.shared, self.0.delivery.peer);
        let tag = shared.reply_tag(peer);
        Draft::new(&mut shared.peer_table, peer, Lane::Reply, tag, len)
    }
}

impl<'a> Deref for Request<'a> {
    type Target = Token<'a>;

    #[inline]
    fn deref(&self) -> &Token<'a> {
        &self.0
    }
}

impl DerefMut for Request<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
