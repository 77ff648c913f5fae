//! Sending requests, and the steps that replies share with them.

use crate::am::message::Envelope;
use crate::base::error::at_most;
use crate::driver::Lane;
use crate::endpoint::Shared;
use crate::memory::payload::Origin;
use crate::peer::{PeerTable, Slot};
use crate::rma::Mode;
use crate::wire::frame::WORDS_MAX;
use crate::{
    Arguments, Destination, Endpoint, Error, Handler, Kind, Message, Peer, Source, Span, Status, Tag, Track,
};

impl Shared {
    /// The fast path, which the caller's constants reduce to a few stores. Gives back what it cannot send.
    #[inline(always)]
    pub(crate) fn post<'a>(
        &mut self,
        peer: Peer,
        lane: Lane,
        tag: Tag,
        message: Message<'a>,
    ) -> Option<Message<'a>> {
        let Message { envelope, payload } = message;
        let is_sent = match payload.span() {
            _ if tag != Tag::ALL || envelope.check().is_err() => false,
            // Its data may go directly, so in a frame it could be overtaken by that of a later one.
            _ if envelope.kind == Kind::Long => {
                cfg!(not(target_os = "none"))
                    && lane == Lane::Request
                    && self.post_long(peer, envelope, &payload)
            }
            Some(bytes) => envelope.with_head(
                bytes.len(),
                #[inline(always)]
                |head| self.peer_table.post(peer, lane, head, bytes),
            ),
            None => false,
        };
        if is_sent {
            return None;
        }
        // Built anew, so that the fast path need not keep the message in memory.
        let Envelope { kind, handler, arguments, offset, .. } = envelope;
        Some(Message {
            envelope: Envelope { kind, handler, arguments, offset, tag },
            payload: payload.rebuilt(),
        })
    }

    /// Copies a Long request's payload into the peer's segment and posts its head, if both are open.
    #[inline(always)]
    fn post_long(&mut self, peer: Peer, envelope: Envelope<'_>, payload: &Source<'_>) -> bool {
        let source = match payload.0 {
            Origin::Range(range) => self.regions.local(range, range.len()).ok(),
            _ => payload.span(),
        };
        let Some(source) = source.filter(|source| source.len() <= self.peer_table.payload_bytes_max) else {
            return false;
        };
        let state = self.peer_table.peers.open().get(peer.index());
        let state = state.filter(|state| state.tx_buffers[Lane::Request as usize].fits(0));
        let Some(memory) = state.and_then(|state| state.direct.get(envelope.offset, source.len() as u64))
        else {
            return false;
        };
        memory.copy_from(source);
        envelope.with_head(
            source.len(),
            #[inline(always)]
            |head| self.peer_table.post(peer, Lane::Request, head, Span::EMPTY),
        )
    }

    /// Sends a message as one frame, or does nothing and says why.
    pub(crate) fn send_frame(
        &mut self,
        peer: Peer,
        lane: Lane,
        message: &mut Message<'_>,
    ) -> Result<(), Error> {
        self.fetch_payload(message)?;
        let Message { envelope, payload } = message;
        envelope.check()?;
        self.regions.resolve_source(payload)?;
        at_most(payload.len(), self.peer_table.payload_bytes_max)?;
        envelope.with_head(payload.len(), |head| match payload.span() {
            // Firmware saves the stack and the code of this shorter way.
            Some(bytes) if cfg!(not(target_os = "none")) => self.peer_table.send(peer, lane, head, bytes),
            _ => self.peer_table.send_with(peer, lane, head, payload.len(), |buffer| payload.read(0, buffer)),
        })
    }
}

impl Endpoint {
    /// Sends a request, polling for as long as there is no room. The payload is free again on return.
    ///
    /// Requests to one peer are handled in the order sent. Returning says nothing of when:
    /// [`flush`](Self::flush) waits for that.
    #[inline(always)]
    pub fn request(&mut self, to: impl Destination, message: Message<'_>) -> Result<(), Error> {
        let (peer, tag) = to.route(self)?;
        match self.shared.post(peer, Lane::Request, tag, message) {
            None => Ok(()),
            Some(message) => self.request_slowly(peer, message, Mode::Block),
        }
    }

    /// As [`request`](Self::request), but gives [`Error::Full`] in place of waiting, with nothing sent.
    ///
    /// A Long request that needs several frames, or lies in device memory, is copied, and what finds no room
    /// leaves during polls.
    #[inline(always)]
    pub fn try_request(&mut self, to: impl Destination, message: Message<'_>) -> Result<(), Error> {
        let (peer, tag) = to.route(self)?;
        match self.shared.post(peer, Lane::Request, tag, message) {
            None => Ok(()),
            Some(message) => self.request_slowly(peer, message, Mode::Try),
        }
    }

    fn request_slowly(&mut self, peer: Peer, mut message: Message<'_>, mode: Mode) -> Result<(), Error> {
        if message.envelope.kind == Kind::Long
            && let Some(service) = self.transfers.service
        {
            return (service.request)(self, peer, message, mode, Track::NONE).map(|_: Status| ());
        }
        let mut attempt = |endpoint: &mut Self| {
            endpoint.check_turn(peer)?;
            endpoint.shared.send_frame(peer, Lane::Request, &mut message)
        };
        match attempt(self) {
            Err(Error::Full) if mode == Mode::Block => self.retry_on(peer, attempt),
            result => result,
        }
    }

    /// Nothing overtakes a peer's pending queue.
    #[inline]
    fn check_turn(&mut self, peer: Peer) -> Result<(), Error> {
        if self.shared.peer_table.live(peer)?.queue.is_empty() { Ok(()) } else { Err(Error::Full) }
    }

    /// Lends `len` bytes of the transport's buffer, up to the Medium limit, to build a request's payload
    /// in place. Polls for as long as there is no room.
    #[inline]
    pub fn prepare(&mut self, to: impl Destination, len: usize) -> Result<Draft<'_>, Error> {
        let (peer, tag) = to.route(self)?;
        let mut slot = self.reserve_draft(peer, len);
        if let Err(Error::Full) = slot {
            slot = self.await_draft(peer, len);
        }
        Ok(Draft { peer_table: &mut self.shared.peer_table, slot: slot?, tag })
    }

    #[inline(always)]
    fn reserve_draft(&mut self, peer: Peer, len: usize) -> Result<Slot, Error> {
        self.check_turn(peer)?;
        Draft::reserve(&mut self.shared.peer_table, peer, Lane::Request, len)
    }

    #[cold]
    fn await_draft(&mut self, peer: Peer, len: usize) -> Result<Slot, Error> {
        self.retry_on(peer, |endpoint| endpoint.reserve_draft(peer, len))
    }

    /// As [`prepare`](Self::prepare), but gives [`Error::Full`] in place of waiting.
    pub fn try_prepare(&mut self, to: impl Destination, len: usize) -> Result<Draft<'_>, Error> {
        let (peer, tag) = to.route(self)?;
        self.check_turn(peer)?;
        Draft::new(&mut self.shared.peer_table, peer, Lane::Request, tag, len)
    }
}

/// A message being built in the transport's buffer. Dropping it sends nothing.
#[must_use = "a draft does nothing until it is sent"]
pub struct Draft<'a> {
    peer_table: &'a mut PeerTable,
    slot: Slot,
    tag: Tag,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(
        peer_table: &'a mut PeerTable,
        peer: Peer,
        lane: Lane,
        tag: Tag,
        len: usize,
    ) -> Result<Self, Error> {
        Ok(Self { slot: Self::reserve(peer_table, peer, lane, len)?, peer_table, tag })
    }

    #[inline(always)]
    fn reserve(peer_table: &mut PeerTable, peer: Peer, lane: Lane, len: usize) -> Result<Slot, Error> {
        at_most(len, peer_table.payload_bytes_max)?;
        let slot = peer_table.reserve(peer, lane, WORDS_MAX, len)?;
        peer_table.hold(slot);
        Ok(slot)
    }

    /// The buffer, aligned to 16 bytes. It starts with whatever it last held.
    #[inline]
    pub fn payload(&mut self) -> &mut [u8] {
        self.slot.payload()
    }

    /// Sends the buffer's first `len` bytes as a Medium message.
    #[inline]
    pub fn medium<A: Arguments + ?Sized>(
        self,
        handler: Handler<A>,
        arguments: &A,
        len: usize,
    ) -> Result<(), Error> {
        self.send(handler.envelope(Kind::Medium, arguments, 0), len)
    }

    /// Sends the buffer's first `len` bytes as a Long message, to `offset` in the receiver's segment.
    #[inline]
    pub fn long<A: Arguments + ?Sized>(
        self,
        handler: Handler<A>,
        arguments: &A,
        len: usize,
        offset: u64,
    ) -> Result<(), Error> {
        self.send(handler.envelope(Kind::Long, arguments, offset), len)
    }

    #[inline]
    fn send(mut self, envelope: Envelope<'_>, len: usize) -> Result<(), Error> {
        envelope.check()?;
        at_most(len, self.payload().len())?;
        Envelope { tag: self.tag, ..envelope }
            .with_head(len, |head| self.peer_table.publish(&mut self.slot, head, len));
        Ok(())
    }
}

impl Drop for Draft<'_> {
    #[inline]
    fn drop(&mut self) {
        self.peer_table.abandon();
    }
}
