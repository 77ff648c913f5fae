//! Put, get and queued requests.

use super::pattern::{Shape, Stride};
use super::queue::{Mode, Operation, Work};
use crate::am::message::Envelope;
use crate::base::error::at_most;
use crate::memory::gpu::DeviceSpan;
use crate::memory::payload::{Origin, Target};
use crate::memory::region::{Pin, RegionId};
use crate::{
    Counter, Destination, Endpoint, Error, Kind, MemoryKind, Message, Peer, Range, Sink, Source, Span,
    Status, Track,
};

#[cold]
fn unlikely() -> Option<Span> {
    None
}

/// The first `len` bytes of `range`, if there are any and they lie in `segment`.
#[inline(always)]
fn within(segment: Span, range: Range, len: u64) -> Option<Span> {
    let last = range.start.wrapping_add(len).wrapping_sub(1);
    if range.region != RegionId::SEGMENT
        || last < range.start
        || last >= range.end
        || last >= segment.len() as u64
    {
        return unlikely();
    }
    #[allow(unsafe_code)]
    // SAFETY: they were just found to lie in the span.
    Some(unsafe { Span::new(segment.as_ptr().add(range.start as usize), len as usize) })
}

impl Endpoint {
    /// The first `len` bytes of `range`, if they can be loaded and stored now: the fast path of a put or a
    /// get alone, for a caller that keeps the rest out of line. `None` says nothing of why.
    ///
    /// # Safety
    /// The span is not used after the endpoint is dropped.
    #[allow(unsafe_code)]
    #[inline(always)]
    pub unsafe fn direct(&self, range: Range, len: u64) -> Option<Span> {
        self.reachable(range, len)
    }

    #[inline(always)]
    pub(super) fn reachable(&self, range: Range, len: u64) -> Option<Span> {
        let segment =
            self.shared.peer_table.peers.open().get(usize::try_from(range.owner.key()).ok()?)?.direct;
        within(segment, range, len)
    }

    /// As [`direct`](Self::direct), for the local side.
    #[inline(always)]
    fn own(&self, range: Range) -> Option<Span> {
        if range.owner.key() != self.name().key() {
            return unlikely();
        }
        within(self.shared.regions.segment_memory(), range, range.end.wrapping_sub(range.start))
    }

    /// The fast path of a put. Gives back a source that needs the slow one.
    #[inline(always)]
    fn put_directly<'a>(&mut self, to: Range, source: Source<'a>) -> Option<Source<'a>> {
        let local = if let Origin::Range(range) = source.0 { self.own(range) } else { source.span() };
        match local.and_then(|local| Some((local, self.reachable(to, local.len() as u64)?))) {
            Some((local, remote)) => remote.copy_from(local),
            None => return Some(source.rebuilt()),
        }
        None
    }

    #[inline(always)]
    fn get_directly<'a>(&mut self, from: Range, mut sink: Sink<'a>) -> Option<Sink<'a>> {
        let local = if let Target::Range(range) = sink.0 { self.own(range) } else { sink.span() };
        match local.and_then(|local| Some((local, self.reachable(from, local.len() as u64)?))) {
            Some((local, remote)) => local.copy_from(remote),
            None => return Some(sink.rebuilt()),
        }
        None
    }

    /// Writes `from`, of any length, at the start of `to`. Polls until the source is free again.
    ///
    /// The bytes may land later, and in any order with other operations: see [`flush`](Self::flush) and
    /// [`fence`](Self::fence). An error at the target is reported by the next flush.
    #[inline(always)]
    pub fn put<'a>(&mut self, to: Range, from: impl Into<Source<'a>>) -> Result<(), Error> {
        match self.put_directly(to, from.into()) {
            None => Ok(()),
            Some(source) => self.submit_put(to.rebuilt(), source, None, Mode::Block, Track::NONE).map(|_| ()),
        }
    }

    /// As [`put`](Self::put), but never blocks: the put is done, in progress, or refused with
    /// [`Error::Full`] and nothing done.
    ///
    /// A range is read until `track` says that it is reusable. A borrowed source that cannot leave at once
    /// is copied, and may then be at most [`Limits::long_bytes_max`](crate::Limits::long_bytes_max) long.
    #[inline(always)]
    pub fn try_put<'a>(
        &mut self,
        to: Range,
        from: impl Into<Source<'a>>,
        track: impl Into<Track>,
    ) -> Result<Status, Error> {
        match self.put_directly(to, from.into()) {
            None => Ok(Status::Done),
            Some(source) => self.submit_put(to.rebuilt(), source, None, Mode::Queue, track.into()),
        }
    }

    /// Fills `into`, of any length, from the start of `from`. Polls until it has arrived.
    #[inline(always)]
    pub fn get<'a>(&mut self, from: Range, into: impl Into<Sink<'a>>) -> Result<(), Error> {
        match self.get_directly(from, into.into()) {
            None => Ok(()),
            Some(sink) => {
                self.submit_get(from.rebuilt(), sink, None, Mode::Block, Counter::OWN.into()).map(|_| ())
            }
        }
    }

    /// As [`get`](Self::get), but never blocks, so `into` is a range or a span.
    #[inline(always)]
    pub fn try_get(
        &mut self,
        from: Range,
        into: impl Into<Sink<'static>>,
        track: impl Into<Track>,
    ) -> Result<Status, Error> {
        let sink = into.into().require_lent()?;
        match self.get_directly(from, sink) {
            None => Ok(Status::Done),
            Some(sink) => self.submit_get(from.rebuilt(), sink, None, Mode::Queue, track.into()),
        }
    }

    /// As [`put`](Self::put), for equally spaced blocks.
    pub fn put_strided<'a>(
        &mut self,
        to: Range,
        from: impl Into<Source<'a>>,
        stride: Stride,
    ) -> Result<(), Error> {
        self.submit_put(to, from.into(), Some(stride), Mode::Block, Track::NONE).map(|_| ())
    }

    /// As [`try_put`](Self::try_put), for equally spaced blocks.
    pub fn try_put_strided<'a>(
        &mut self,
        to: Range,
        from: impl Into<Source<'a>>,
        stride: Stride,
        track: impl Into<Track>,
    ) -> Result<Status, Error> {
        self.submit_put(to, from.into(), Some(stride), Mode::Queue, track.into())
    }

    /// As [`get`](Self::get), for equally spaced blocks.
    pub fn get_strided<'a>(
        &mut self,
        from: Range,
        into: impl Into<Sink<'a>>,
        stride: Stride,
    ) -> Result<(), Error> {
        self.submit_get(from, into.into(), Some(stride), Mode::Block, Counter::OWN.into()).map(|_| ())
    }

    /// As [`try_get`](Self::try_get), for equally spaced blocks.
    pub fn try_get_strided(
        &mut self,
        from: Range,
        into: impl Into<Sink<'static>>,
        stride: Stride,
        track: impl Into<Track>,
    ) -> Result<Status, Error> {
        let sink = into.into().require_lent()?;
        self.submit_get(from, sink, Some(stride), Mode::Queue, track.into())
    }

    /// Sends a request now, or else leaves it in the peer's pending queue, from which polls send it.
    /// No later operation on that peer overtakes it. Never blocks: [`Error::Full`] if the queue is.
    ///
    /// The payload is treated as in [`try_put`](Self::try_put). The request is complete once its handler
    /// has run, and the handler of its reply too.
    pub fn queue_request(
        &mut self,
        to: impl Destination,
        mut message: Message<'_>,
        track: impl Into<Track>,
    ) -> Result<Status, Error> {
        let peer;
        (peer, message.envelope.tag) = to.route(self)?;
        self.submit_request(peer, message, Mode::Queue, track.into())
    }

    /// Ends the operations in the pending queue of `peer` that have not begun, with [`Error::Cancelled`].
    /// Returns how many there were.
    pub fn cancel(&mut self, peer: impl Destination) -> Result<usize, Error> {
        let (peer, _) = peer.route(self)?;
        self.shared.peer_table.live(peer)?;
        Ok(self.enter(|endpoint| endpoint.purge(peer, Error::Cancelled, true)))
    }

    pub(super) fn submit_request(
        &mut self,
        peer: Peer,
        message: Message<'_>,
        mode: Mode,
        track: Track,
    ) -> Result<Status, Error> {
        message.envelope.check()?;
        let Message { envelope: Envelope { kind, handler, arguments, offset, tag }, payload: mut source } =
            message;
        let len = source.len();
        let (pin, device) = self.resolve_source(&mut source)?;
        if device.is_some() && kind != Kind::Long {
            return Err(Error::DeviceMemory);
        }
        let limits = self.limits();
        at_most(len, if kind == Kind::Long { limits.long_bytes_max } else { limits.medium_bytes_max })?;
        let arguments = heapless::Vec::from_slice(arguments).unwrap_or_default();
        let mut operation =
            Operation::new(peer, Work::Message { kind, handler, arguments, offset, tag }, track);
        (operation.shape, operation.pin, operation.device) = (Shape::dense(len), pin, device);
        operation.source = source;
        self.submit(operation, mode)
    }

    fn submit_put(
        &mut self,
        to: Range,
        mut source: Source<'_>,
        stride: Option<Stride>,
        mode: Mode,
        track: Track,
    ) -> Result<Status, Error> {
        let len = source.len();
        let (pin, device) = self.resolve_source(&mut source)?;
        let mut operation = self.access(to, true, len, stride, track)?;
        (operation.pin, operation.device, operation.source) = (pin, device, source);
        self.submit(operation, mode)
    }

    fn submit_get(
        &mut self,
        from: Range,
        mut sink: Sink<'_>,
        stride: Option<Stride>,
        mode: Mode,
        track: Track,
    ) -> Result<Status, Error> {
        let len = sink.len();
        let (pin, device, sink) = match self.shared.regions.local_on_device(sink.range())? {
            Some((memory, pin)) => (pin, Some(memory), Sink::NONE),
            None => (self.shared.regions.resolve_sink(&mut sink)?, None, sink),
        };
        let mut operation = self.access(from, false, len, stride, track)?;
        (operation.pin, operation.device, operation.sink) = (pin, device, sink);
        self.submit(operation, mode)
    }

    /// Replaces a range by its memory, or by nothing if that is a device's.
    #[inline]
    fn resolve_source(&self, source: &mut Source<'_>) -> Result<(Pin, Option<DeviceSpan>), Error> {
        let Some((memory, pin)) = self.shared.regions.local_on_device(source.range())? else {
            return Ok((self.shared.regions.resolve_source(source)?, None));
        };
        *source = Span::EMPTY.into();
        Ok((pin, Some(memory)))
    }

    /// A put or get whose two sides have been checked.
    #[inline]
    fn access<'a>(
        &mut self,
        remote: Range,
        is_put: bool,
        local_bytes: usize,
        stride: Option<Stride>,
        track: Track,
    ) -> Result<Operation<'a>, Error> {
        let shape = stride.map_or(Ok(Shape::dense(local_bytes)), Shape::strided)?;
        let len = shape.local.extent(shape.total);
        if len > local_bytes as u64 {
            return Err(Error::OutOfBounds { offset: 0, len });
        }
        let peer = self.check_target(remote, shape.remote.extent(shape.total))?;
        let on_device = remote.kind() != MemoryKind::Host;
        let work = Work::Access { is_put, region: remote.region, offset: remote.start, on_device };
        let mut operation = Operation::new(peer, work, track);
        operation.shape = shape;
        Ok(operation)
    }

    /// As [`check_target`](Self::check_target), for an access that only host memory takes.
    pub(super) fn check_remote(&mut self, remote: Range, len: u64) -> Result<Peer, Error> {
        if remote.kind() == MemoryKind::Host {
            self.check_target(remote, len)
        } else {
            Err(Error::DeviceMemory)
        }
    }

    /// All that the caller can know of an access: its rank, its range, and a segment's length.
    fn check_target(&mut self, remote: Range, len: u64) -> Result<Peer, Error> {
        let peer = self.shared.peer_table.resolve(remote.owner)?;
        self.shared.peer_table.live(peer)?;
        remote.check(len)?;
        let segment = self.segment(remote.rank());
        if (remote.owner, remote.region) == (segment.owner, segment.region) && !segment.is_empty() {
            segment.at(remote.start).check(len)?;
        }
        Ok(peer)
    }
}
