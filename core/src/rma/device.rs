//! Puts and gets with a side in device memory, whose target is mapped: one copy where the device reaches
//! both sides, and otherwise piece by piece through the copier's buffers.

use super::pattern::Pattern;
use super::queue::{Operation, Work};
use crate::driver::{Event, Mapping, Ticket};
use crate::memory::gpu::{Copier, DeviceSpan, Layout, Reader};
use crate::memory::region::Place;
use crate::rlog::Direct;
use crate::{Endpoint, Error, Sink, Source, Span};

/// A put this short is staged sooner than the device can say whether its source is pinned.
const SMALL_BYTES: u64 = 4096;

impl DeviceSpan {
    pub(super) fn layout(self, pattern: Pattern, total: u64) -> Layout {
        Layout { address: self.address, pattern, total }
    }
}

impl Operation<'_> {
    /// Whether either side is device memory.
    #[inline(always)]
    pub(super) fn uses_device(&self) -> bool {
        cfg!(not(target_os = "none"))
            && (self.device.is_some() || matches!(self.work, Work::Access { on_device: true, .. }))
    }

    /// Its own side, if that is device memory.
    pub(super) fn device_layout(&self) -> Option<Layout> {
        self.device.map(|memory| memory.layout(self.shape.local, self.shape.total))
    }
}

/// Moves along a put or get whose remote side is mapped, at `remote`, and one of whose sides is a device's.
fn copy(
    copier: &mut Copier,
    operation: &mut Operation<'_>,
    ticket: u32,
    is_put: bool,
    remote: Place,
) -> Result<(), Error> {
    let shape = operation.shape;
    let lent = if is_put {
        operation.source.lent().filter(|_| shape.total > SMALL_BYTES)
    } else {
        operation.sink.lent()
    };
    let mut usable = |place: Option<Place>, pattern| match place? {
        Place::Device(_, memory) => Some(memory.layout(pattern, shape.total)),
        Place::Host(memory) => {
            copier.device().is_pinned(memory).then(|| Layout::on_host(memory, pattern, shape.total))
        }
    };
    let near = operation.device_layout().or_else(|| usable(lent.map(Place::Host), shape.local));
    let (reader, sent) = (Reader::Operation(ticket), &mut operation.sent);
    match (near, usable(Some(remote), shape.remote), remote) {
        (Some(near), Some(far), _) => {
            if shape.is_dense() && near.address.abs_diff(far.address) < shape.total {
                return Err(Error::Invalid("the two sides of a transfer in device memory must not overlap"));
            }
            let (to, from) = if is_put { (far, near) } else { (near, far) };
            copier.copy((to, *sent), (from, *sent), shape.total - *sent)?;
            (*sent, operation.source_in_use) = (shape.total, is_put);
        }
        (None, Some(far), _) if is_put => write(copier, far, sent, &mut operation.source, shape.local)?,
        (None, Some(far), _) => return read(copier, reader, far, sent, &mut operation.sink, shape.local),
        (Some(near), None, Place::Host(memory)) if is_put => {
            return read(copier, reader, near, sent, &mut memory.into(), shape.remote);
        }
        (Some(near), None, Place::Host(memory)) => {
            write(copier, near, sent, &mut memory.into(), shape.remote)?
        }
        _ => unreachable!(),
    }
    (operation.copies, operation.posted) = (copier.started(), 1);
    copier.awaiting.push(ticket);
    Ok(())
}

/// Starts the rest of `source`, after `sent`, on its way to the device.
fn write(
    copier: &mut Copier,
    to: Layout,
    sent: &mut u64,
    source: &mut Source<'_>,
    pattern: Pattern,
) -> Result<(), Error> {
    while *sent < to.total {
        let len = copier.piece_bytes(to.total).min(to.total - *sent) as usize;
        copier.write(to, *sent, len, |device, buffer| match source.span() {
            Some(memory) if pattern.is_dense() => {
                device.copy_on_host(buffer, memory.part(*sent as usize, len))
            }
            _ => pattern
                .runs(*sent, len)
                .for_each(|(at, place)| source.store(at, buffer.part(place.start, place.len()))),
        })?;
        *sent += len as u64;
    }
    Ok(())
}

/// Gives `sink` the rest of `from`, after `sent`.
pub(super) fn read(
    copier: &mut Copier,
    reader: Reader,
    from: Layout,
    sent: &mut u64,
    sink: &mut Sink<'_>,
    pattern: Pattern,
) -> Result<(), Error> {
    loop {
        copier.advance(reader, from, *sent);
        if *sent == from.total {
            return Ok(());
        }
        let buffer = copier.read(reader, from, *sent, 1)?;
        match sink.span() {
            Some(memory) if pattern.is_dense() => {
                copier.device().copy_on_host(memory.part(*sent as usize, buffer.len()), buffer);
            }
            _ => (pattern.runs(*sent, buffer.len()))
                .for_each(|(at, place)| sink.load(at, buffer.part(place.start, place.len()))),
        }
        *sent += buffer.len() as u64;
    }
}

impl Endpoint {
    /// Ends the operations whose copies have. Returns a count of what happened.
    #[inline(always)]
    pub(super) fn pump_copies(&mut self) -> usize {
        let Some(devices) = self.shared.devices.get() else { return 0 };
        usize::from(devices.copier.pump())
            + if devices.copier.awaiting.len() > 0 { self.reap_copies() } else { 0 }
    }

    /// Moves along a put or a get that [`uses_device`](Operation::uses_device), if its target is mapped.
    pub(super) fn issue_mapped(&mut self, ticket: u32, mapping: Mapping) -> Result<bool, Error> {
        let operation = self.transfers.get(ticket);
        let (Work::Access { is_put, region, offset, on_device }, false) = (&operation.work, operation.framed)
        else {
            return Ok(false);
        };
        let (peer, is_put, region, offset, shape) =
            (operation.peer, *is_put, *region, *offset, operation.shape);
        let place = match mapping {
            Mapping::Mapped(memory) => Some(Place::Host(memory)),
            _ if !on_device => None,
            _ if self.shared.peer_table.name(peer) == self.name() => {
                self.shared.regions.on_device(region)?;
                self.shared.regions.place(region).ok()
            }
            _ => self.imported(peer, region)?,
        };
        let Some(place) = place else { return Ok(false) };
        let (operation, remote) =
            (self.transfers.get(ticket), place.get(offset, shape.remote.extent(shape.total))?);
        copy(self.shared.devices.copier()?, operation, ticket, is_put, remote)?;
        self.shared.peer_table.peers[peer.index()].queue.posted += operation.posted;
        self.shared.peer_table.offloaded(peer, Direct::access(is_put), shape.total);
        Ok(true)
    }

    pub(super) fn reap_copies(&mut self) -> usize {
        let mut ended = 0;
        while let Ok(copier) = self.shared.devices.copier()
            && let Some(operation) = copier.awaiting.first()
            && let result = copier.reached(self.transfers.get(operation).copies)
            && result != Err(Error::Full)
        {
            copier.awaiting.pop();
            self.transfer_event(&Event::Finished(
                Ticket { operation, position: 0 },
                result.map(|()| Span::EMPTY),
            ));
            ended += 1;
        }
        ended
    }

    /// The operation is ending. One that failed halfway may have left copies in flight.
    pub(super) fn end_on_device(&mut self, ticket: u32) {
        let operation = self.transfers.get(ticket);
        if let Some(devices) = self.shared.devices.get().filter(|_| operation.uses_device()) {
            devices.copier.forget(Reader::Operation(ticket));
            if operation.error.is_some() {
                devices.copier.drain();
            }
        }
    }
}
