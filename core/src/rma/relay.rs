//! Frames whose payloads come from device memory or go to it, through the copier's buffers.
//!
//! A frame that has to wait for a copy stays in its lane. So frames take effect in their order, as they do
//! in host memory, and flushes and fences need to know nothing of devices.

use super::pattern::Pattern;
use super::wire::Access;
use crate::am::dispatch::Stop;
use crate::base::error::at_most;
use crate::driver::Lane;
use crate::endpoint::Shared;
use crate::memory::gpu::{DeviceSpan, Layout, Reader};
use crate::memory::region::RegionId;
use crate::peer::Head;
use crate::wire::frame::Extent;
use crate::{Cause, Error, Kind, Message, Peer, Span};

impl Shared {
    /// Sends `len` bytes from `position` in `from` under `head`, or gives [`Error::Full`] and fetches them.
    pub(super) fn send_from_device(
        &mut self,
        (peer, lane, head): (Peer, Lane, Head<'_>),
        reader: Reader,
        from: Layout,
        position: u64,
        len: usize,
    ) -> Result<(), Error> {
        let copier = self.devices.copier()?;
        // A peer that takes nothing gets no buffer. An answer always has room.
        if lane == Lane::Request && !copier.has(reader, from, position, len as u64) {
            self.peer_table.open_buffer(peer, lane, len)?;
        }
        let buffer = copier.read(reader, from, position, len as u64)?;
        self.peer_table.send(peer, lane, head, buffer.part(0, len))?;
        copier.advance(reader, from, position + len as u64);
        Ok(())
    }

    /// Blocks until `to` holds the bytes of `from`.
    pub(super) fn copy_from_device(&mut self, to: Span, from: DeviceSpan) -> Result<(), Error> {
        let copier = self.devices.copier()?;
        let piece_bytes = copier.buffer_bytes();
        (0..to.len()).step_by(piece_bytes).try_for_each(|at| {
            let piece = copier.read_now(from.address + at as u64, piece_bytes.min(to.len() - at))?;
            to.skip(at).copy_from(piece);
            Ok(())
        })
    }

    /// Replaces a Long payload in device memory by a copy, which lasts until the next one is made.
    #[inline(always)]
    pub(crate) fn fetch_payload(&mut self, message: &mut Message<'_>) -> Result<(), Error> {
        let range = message.payload.range().filter(|_| message.envelope.kind == Kind::Long);
        if let Some((memory, _)) = self.regions.local_on_device(range)? {
            at_most(memory.len as usize, self.peer_table.payload_bytes_max)?;
            message.payload = self.devices.copier()?.read_now(memory.address, memory.len as usize)?.into();
        }
        Ok(())
    }

    /// Leaves the frame that is being handled in its lane, until a copy has ended.
    pub(super) fn hold_frame(&mut self, peer: Peer, lane: Lane) -> Stop {
        self.devices.get().into_iter().for_each(|devices| devices.copier.hold_frame(peer, lane));
        Stop::Later
    }

    /// What became of a frame's part in a transfer, unless it has to wait.
    fn unless_held(
        &mut self,
        (peer, lane): (Peer, Lane),
        result: Result<(), Error>,
    ) -> Result<Option<Error>, Stop> {
        if result == Err(Error::Full) { Err(self.hold_frame(peer, lane)) } else { Ok(result.err()) }
    }

    /// Copies the payload of the frame that is being handled to `position` in `to`.
    pub(super) fn land(
        &mut self,
        lane: (Peer, Lane),
        to: Layout,
        position: u64,
        payload: &[u8],
    ) -> Result<Option<Error>, Stop> {
        let result = self.devices.copier().and_then(|copier| copier.land(to, position, payload));
        self.unless_held(lane, result)
    }

    /// Whether the frame that is about to be handled is seen for the first time.
    #[inline(always)]
    pub(crate) fn begin_frame(&mut self, peer: Peer, lane: Lane) -> bool {
        self.devices.get().is_none_or(|devices| devices.copier.begin_frame(peer, lane))
    }

    /// Lands part of a Long payload in a device segment. The last part is there when this succeeds.
    pub(crate) fn land_on_device(
        &mut self,
        lane: (Peer, Lane),
        extent: Extent,
        start: usize,
        bytes: &[u8],
    ) -> Result<Option<Cause>, Stop> {
        match self
            .regions
            .on_device(RegionId::SEGMENT)
            .and_then(|segment| segment.get(extent.offset, extent.len.into()))
        {
            Ok(memory) => {
                let to = memory.layout(Pattern::default(), memory.len);
                Ok(self.land(lane, to, start as u64, bytes)?.map(|_| Cause::Device))
            }
            Err(_) => Ok((extent.len > 0).then_some(Cause::OutOfSegment)),
        }
    }

    fn accessed_on_device(&self, access: &Access) -> Result<Layout, Error> {
        let memory = self.regions.on_device(access.region)?;
        Ok(memory
            .get(access.offset, access.pattern.extent(access.total))?
            .layout(access.pattern, access.total))
    }

    /// A put's frame, whose fields agree with each other.
    pub(super) fn put_on_device(
        &mut self,
        peer: Peer,
        access: &Access,
        payload: &[u8],
    ) -> Result<Option<Error>, Stop> {
        match self.accessed_on_device(access) {
            Ok(to) => self.land((peer, Lane::Request), to, access.position, payload),
            Err(error) => Ok(Some(error)),
        }
    }

    /// The same for a get, which this answers under `head` unless it fails.
    pub(super) fn get_on_device(
        &mut self,
        peer: Peer,
        access: &Access,
        head: Head<'_>,
    ) -> Result<Option<Error>, Stop> {
        let result = self.accessed_on_device(access).and_then(|from| {
            let (reader, len) = (Reader::Answer(peer), access.len as usize);
            self.send_from_device((peer, Lane::Reply, head), reader, from, access.position, len)
        });
        self.unless_held((peer, Lane::Request), result)
    }
}
