//! Moving one operation along: by loads and stores, through the driver's own engine, or as frames.

use super::atomic::apply_update;
use super::device;
use super::nic_atomic::post_atomic;
use super::pattern::Pattern;
use super::queue::{Operation, Work};
use super::wire::{Access, Naming, UNTRACKED, Update};
use crate::am::message::Envelope;
use crate::driver::{Lane, Local, Mapping, Posted, Ticket, Transfer};
use crate::endpoint::Shared;
use crate::memory::gpu::Reader;
use crate::memory::region::RegionId;
use crate::peer::{Head, PeerTable};
use crate::rlog::Direct;
use crate::wire::frame::{Extent, Type};
use crate::{Endpoint, Error, Kind, Span, Tag};
use zerocopy::IntoBytes;

impl Endpoint {
    /// Does as much of the operation as there is room for. True once nothing of it is left to issue.
    pub(super) fn issue(&mut self, ticket: u32) -> bool {
        let result = self.reach(ticket).and_then(|mapping| {
            if let Mapping::Pending = mapping {
                return Err(Error::Full);
            }
            if self.transfers.get(ticket).uses_device() && self.issue_mapped(ticket, mapping)? {
                return Ok(());
            }
            let (shared, operation) = (&mut self.shared, self.transfers.get(ticket));
            let peer_table = &mut shared.peer_table;
            if post_atomic(peer_table, operation, ticket)? {
                return Ok(());
            }
            match (&operation.work, mapping) {
                (Work::Message { .. }, _) => message(shared, operation, ticket, mapping),
                (&Work::Access { is_put, offset, .. }, Mapping::Mapped(memory))
                    if !operation.uses_device() =>
                {
                    peer_table.moved(operation.peer, Direct::access(is_put), operation.shape.total);
                    copy(operation, is_put, offset, memory)
                }
                (Work::Access { .. }, _) => access(shared, operation, ticket),
                (Work::Atomic(update), Mapping::Mapped(memory)) => {
                    let old = apply_update(update, memory)?;
                    peer_table.moved(operation.peer, Direct::Atomic, 0);
                    operation.sink.write(0, &old.as_bytes()[..operation.sink.len()]);
                    Ok(())
                }
                (&Work::Atomic(update), _) => atomic(peer_table, operation, ticket, update),
                (&Work::Revoke(region), _) => {
                    ask(peer_table, operation, Type::Revoke, Naming { ticket, region }.as_bytes())
                }
                (&Work::Flush { holds }, _) => flush(peer_table, operation, ticket, holds),
            }
        });
        self.transfers.get(ticket).fail(result.err().filter(|&error| error != Error::Full));
        result != Err(Error::Full)
    }

    /// Whether the operation's source would be read over more than one frame.
    pub(super) fn needs_several_frames(&mut self, ticket: u32) -> bool {
        self.transfers.get(ticket).shape.total > self.shared.peer_table.payload_bytes_max as u64
            && matches!(self.reach(ticket), Ok(Mapping::Unmapped))
    }

    /// The whole of the region that the operation is for, if loads and stores reach it. Finding a
    /// segment also opens the fast path to it.
    pub(super) fn reach(&mut self, ticket: u32) -> Result<Mapping, Error> {
        let operation = self.transfers.get(ticket);
        let (peer, is_message) = (operation.peer, matches!(operation.work, Work::Message { .. }));
        let region = match operation.work {
            // A tag is checked before any data lands.
            Work::Message { kind: Kind::Long, tag: Tag::ALL, .. } if operation.shape.total > 0 => {
                RegionId::SEGMENT
            }
            Work::Access { region, on_device: false, .. } | Work::Atomic(Update { region, .. }) => region,
            _ => return Ok(Mapping::Unmapped),
        };
        let name = self.shared.peer_table.name(peer);
        // Only an attached segment is safe from being replaced, so any other gets its messages as frames.
        let is_attached = name.endpoint == 0 && self.teams.segment_bytes(name.rank) > 0;
        let mapping = if name == self.name() && (is_attached || !is_message) {
            Mapping::Mapped(self.shared.regions.memory(region)?)
        } else if region == RegionId::SEGMENT && is_attached {
            self.shared.peer_table.map(peer)
        } else {
            Mapping::Unmapped
        };
        if let (RegionId::SEGMENT, Mapping::Mapped(memory)) = (region, mapping) {
            let state = &mut self.shared.peer_table.peers[peer.index()];
            if state.queue.is_empty() && is_attached {
                state.direct = memory;
            }
        }
        Ok(mapping)
    }
}

fn copy(operation: &mut Operation<'_>, is_put: bool, offset: u64, memory: Span) -> Result<(), Error> {
    let shape = operation.shape;
    let len = shape.remote.extent(shape.total);
    let memory = memory.get(offset, len).ok_or(Error::OutOfBounds { offset, len })?;
    let total = shape.total as usize;
    let local = if is_put { operation.source.span() } else { operation.sink.span() };
    if let Some(local) = local.filter(|_| !shape.is_dense()) {
        let (local, remote) = ((local, shape.local), (memory, shape.remote));
        let (to, from) = if is_put { (remote, local) } else { (local, remote) };
        Pattern::copy(to, from, shape.total);
        return Ok(());
    }
    for ((local, place), (remote, _)) in shape.local.runs(0, total).zip(shape.remote.runs(0, total)) {
        let remote = memory.part(remote, place.len());
        if is_put { operation.source.store(local, remote) } else { operation.sink.load(local, remote) }
    }
    Ok(())
}

/// Sends the next `len` bytes of the source under `head`.
fn send_piece(
    shared: &mut Shared,
    operation: &mut Operation<'_>,
    ticket: u32,
    head: Head<'_>,
    len: usize,
) -> Result<(), Error> {
    let (peer, position) = (operation.peer, operation.sent);
    match operation.device_layout() {
        Some(from) => shared.send_from_device(
            (peer, Lane::Request, head),
            Reader::Operation(ticket),
            from,
            position,
            len,
        ),
        None => shared.peer_table.send_with(peer, Lane::Request, head, len, |buffer| {
            for (at, place) in operation.shape.local.runs(position, len) {
                operation.source.read(at, &mut buffer[place]);
            }
        }),
    }?;
    operation.sent += len as u64;
    Ok(())
}

fn message(
    shared: &mut Shared,
    operation: &mut Operation<'_>,
    ticket: u32,
    mapping: Mapping,
) -> Result<(), Error> {
    let Work::Message { kind, handler, ref arguments, offset, tag } = operation.work else { unreachable!() };
    let (peer, total, arguments) = (operation.peer, operation.shape.total, arguments.clone());
    let envelope = Envelope { kind, handler, arguments: &arguments, offset, tag };
    while !operation.delivered {
        let (left, frame_bytes) = (total - operation.sent, shared.peer_table.payload_bytes_max);
        if let Mapping::Mapped(segment) = mapping {
            // What does not fit is left to the receiver, which sends the message back.
            let memory = segment.get(offset, total);
            if let (Some(memory), Some(from)) = (memory, operation.device_layout()) {
                let (copier, reader) = (shared.devices.copier()?, Reader::Operation(ticket));
                device::read(copier, reader, from, &mut operation.sent, &mut memory.into(), from.pattern)?;
            }
            envelope.with_head(total as usize, |head| {
                let mut slot = shared.peer_table.reserve(peer, Lane::Request, head.words(), 0)?;
                if let (Some(memory), None) = (memory, operation.device) {
                    operation.source.store(0, memory);
                }
                shared.peer_table.publish(&mut slot, head, 0);
                Ok::<_, Error>(())
            })?;
        } else if left > frame_bytes as u64 {
            let extent = Extent { offset: offset.saturating_add(operation.sent), len: left as u32 };
            let head = Head { tag, ..Head::library(Type::Fragment, extent.as_bytes()) };
            send_piece(shared, operation, ticket, head, frame_bytes)?;
            continue;
        } else {
            envelope.with_head(total as usize, |head| {
                send_piece(shared, operation, ticket, head, left as usize)
            })?;
        }
        operation.delivered = true;
    }
    if operation.track.complete.is_none() {
        return Ok(());
    }
    ask(&mut shared.peer_table, operation, Type::Flush, ticket.as_bytes())
}

/// Sends a frame that an `Ack` answers.
fn ask(
    peer_table: &mut PeerTable,
    operation: &mut Operation<'_>,
    frame_type: Type,
    fields: &[u8],
) -> Result<(), Error> {
    peer_table.send(operation.peer, Lane::Request, Head::library(frame_type, fields), Span::EMPTY)?;
    operation.answers += 1;
    Ok(())
}

fn access(shared: &mut Shared, operation: &mut Operation<'_>, own_ticket: u32) -> Result<(), Error> {
    let Work::Access { is_put, region, offset, on_device } = operation.work else { unreachable!() };
    let (total, pattern) = (operation.shape.total, operation.shape.remote);
    // No driver reaches device memory.
    operation.framed |= operation.uses_device();
    while !operation.delivered {
        let position = operation.sent;
        let len = (total - position).min(shared.peer_table.payload_bytes_max as u64);
        if operation.framed
            || !offload(&mut shared.peer_table, operation, own_ticket, is_put, region, offset, len as usize)?
        {
            // Only the last frame of a put is answered: it fails if any before it did. If an offloaded part
            // may fail too, the answer keeps that from being reported twice.
            let is_awaited =
                operation.track.complete.is_some() || operation.posted > 0 || operation.error.is_some();
            let answered = !is_put || (position + len == total && is_awaited);
            operation.framed = true;
            let ticket = if answered { own_ticket } else { UNTRACKED };
            let fields = Access { ticket, region, offset, pattern, total, position, len };
            let frame_type = if is_put { Type::Put } else { Type::Get };
            let head = Head { handler: on_device.into(), ..Head::library(frame_type, fields.as_bytes()) };
            if is_put {
                send_piece(shared, operation, own_ticket, head, len as usize)?;
            } else {
                shared.peer_table.send(operation.peer, Lane::Request, head, Span::EMPTY)?;
                operation.sent += len;
            }
            operation.answers += u32::from(answered);
        }
        operation.delivered = operation.sent == total;
    }
    Ok(())
}

/// Offers the driver the rest of a lent buffer, or the next `piece` bytes of a borrowed one.
fn offload(
    peer_table: &mut PeerTable,
    operation: &mut Operation<'_>,
    ticket: u32,
    is_put: bool,
    region: RegionId,
    offset: u64,
    piece: usize,
) -> Result<bool, Error> {
    let memory = if is_put { operation.source.span() } else { operation.sink.span() };
    let Some(memory) = memory.filter(|_| operation.shape.is_dense() && piece > 0) else { return Ok(false) };
    let (peer, position) = (operation.peer, operation.sent);
    let rest = memory.part(position as usize, (operation.shape.total - position) as usize);
    let (local, len) = match (operation.source.is_borrowed(), operation.sink.is_borrowed()) {
        (true, _) => (Local::Inject(rest.part(0, piece)), piece),
        (_, true) => (Local::Bounce(piece), piece),
        _ => (Local::ZeroCopy(rest), rest.len()),
    };
    let ticket = Ticket { operation: ticket, position };
    let transfer = Transfer { ticket, peer, is_put, region, offset: offset + position, local };
    match peer_table.transport.rma().map_or(Posted::Declined, |driver| driver.post(&transfer)) {
        Posted::Declined => Ok(false),
        Posted::Full => Err(Error::Full),
        Posted::Started => {
            peer_table.offloaded(peer, Direct::access(is_put), len as u64);
            operation.sent += len as u64;
            operation.posted += 1;
            operation.source_in_use = is_put && matches!(local, Local::ZeroCopy(_));
            peer_table.peers[peer.index()].queue.posted += 1;
            Ok(true)
        }
    }
}

fn atomic(
    peer_table: &mut PeerTable,
    operation: &mut Operation<'_>,
    ticket: u32,
    update: Update,
) -> Result<(), Error> {
    let answered = operation.track.complete.is_some() || operation.sink.len() > 0;
    let update = Update { ticket: if answered { ticket } else { UNTRACKED }, ..update };
    peer_table.send(
        operation.peer,
        Lane::Request,
        Head::library(Type::Atomic, update.as_bytes()),
        Span::EMPTY,
    )?;
    (operation.delivered, operation.answers) = (true, answered.into());
    Ok(())
}

fn flush(
    peer_table: &mut PeerTable,
    operation: &mut Operation<'_>,
    ticket: u32,
    holds: bool,
) -> Result<(), Error> {
    let index = operation.peer.index();
    if !operation.delivered {
        let state = &peer_table.peers[index];
        if state.queue.posted > 0 {
            return Err(Error::Full);
        }
        if state.unflushed || state.queue.in_flight > 0 {
            ask(peer_table, operation, Type::Flush, ticket.as_bytes())?;
            // The next request has to borrow the transmit buffer anew, which marks the peer again.
            peer_table.peers[index].tx_buffers[Lane::Request as usize].close();
            peer_table.peers[index].unflushed = false;
        } else if !holds {
            operation.fail(core::mem::take(&mut peer_table.peers[index].queue.failure).error());
        }
        operation.delivered = true;
    }
    if holds && operation.answers > 0 { Err(Error::Full) } else { Ok(()) }
}
