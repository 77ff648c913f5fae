//! Transfer frames as they arrive: requests to answer, and answers to this rank's operations.

use super::atomic::apply_update;
use super::queue::{Operation, Work};
use super::wire::{Access, Ack, Data, UNTRACKED, Update};
use crate::am::dispatch::Stop;
use crate::driver::{Event, Lane};
use crate::peer::Head;
use crate::wire::frame::{Frame, Malformed, Type};
use crate::{Endpoint, Error, Peer, Span};
use zerocopy::IntoBytes;

impl Endpoint {
    /// A request's answer always has room, so sending it fails only if its peer is lost, and is ignored.
    pub(super) fn serve(&mut self, peer: Peer, frame: &mut Frame<'_>) -> Result<(), Stop> {
        let on_device = frame.header.handler() != 0;
        match frame.header.frame_type()? {
            Type::Put => self.serve_put(peer, &self.access_in(frame)?, on_device, frame.payload)?,
            Type::Get => self.serve_get(peer, &self.access_in(frame)?, on_device)?,
            Type::Atomic => self.serve_atomic(peer, &frame.take()?)?,
            Type::Ack => self.take_ack(peer, frame.take()?)?,
            Type::Data => self.take_data(peer, &frame.take()?, frame.payload)?,
            Type::Share => self.serve_share(peer, frame.take()?),
            Type::Grant => self.take_grant(peer, frame.take()?)?,
            Type::Revoke => self.serve_revoke(peer, frame.take()?)?,
            _ => self.serve_flush_only(peer, frame)?,
        }
        Ok(())
    }

    /// All that an endpoint without transfers does with their frames.
    pub(super) fn serve_flush_only(&mut self, peer: Peer, frame: &mut Frame<'_>) -> Result<(), Malformed> {
        let error = match frame.header.frame_type()? {
            Type::Flush => None,
            Type::Put | Type::Get | Type::Atomic => Some(Error::Unsupported),
            _ => return Err(Malformed),
        };
        self.acknowledge(peer, frame.take()?, error);
        Ok(())
    }

    pub(super) fn acknowledge(&mut self, peer: Peer, ticket: u32, error: Option<Error>) {
        if ticket != UNTRACKED || error.is_some() {
            let ack = Ack::new(ticket, error);
            let _ = self.shared.peer_table.send(
                peer,
                Lane::Reply,
                Head::library(Type::Ack, ack.as_bytes()),
                Span::EMPTY,
            );
        }
    }

    /// The fields of a put's or a get's frame, if they agree with each other.
    fn access_in(&self, frame: &mut Frame<'_>) -> Result<Access, Malformed> {
        let access: Access = frame.take()?;
        let inside = access.position.checked_add(access.len).is_some_and(|end| end <= access.total);
        (inside && access.len <= self.shared.peer_table.payload_bytes_max as u64)
            .then_some(access)
            .ok_or(Malformed)
    }

    /// The memory of the whole transfer that a frame is part of.
    fn accessed(&self, access: &Access) -> Result<Span, Error> {
        self.shared.regions.check(access.region, access.offset, access.pattern.extent(access.total))
    }

    fn serve_put(
        &mut self,
        peer: Peer,
        access: &Access,
        on_device: bool,
        payload: &[u8],
    ) -> Result<(), Stop> {
        if access.len != payload.len() as u64 {
            return Err(Stop::Malformed);
        }
        let store = |memory: Span| {
            for (at, place) in access.pattern.runs(access.position, payload.len()) {
                memory.skip(at).write(&payload[place]);
            }
        };
        let error = match on_device {
            true => self.shared.put_on_device(peer, access, payload)?,
            false => self.accessed(access).map(store).err(),
        };
        if access.position + access.len == access.total {
            self.acknowledge(peer, access.ticket, error);
        }
        Ok(())
    }

    fn serve_get(&mut self, peer: Peer, access: &Access, on_device: bool) -> Result<(), Stop> {
        let data = Data { ticket: access.ticket, reserved: 0, position: access.position };
        let head = Head::library(Type::Data, data.as_bytes());
        let error = match on_device {
            true => self.shared.get_on_device(peer, access, head)?,
            false => (self.accessed(access))
                .and_then(|memory| {
                    self.shared.peer_table.send_with(peer, Lane::Reply, head, access.len as usize, |buffer| {
                        for (at, place) in access.pattern.runs(access.position, buffer.len()) {
                            memory.skip(at).read(&mut buffer[place]);
                        }
                    })
                })
                .err(),
        };
        if error.is_some() {
            self.acknowledge(peer, access.ticket, error);
        }
        Ok(())
    }

    fn serve_atomic(&mut self, peer: Peer, update: &Update) -> Result<(), Malformed> {
        match self.shared.regions.memory(update.region).and_then(|memory| apply_update(update, memory)) {
            Ok(old) if update.ticket != UNTRACKED => {
                let data = Data { ticket: update.ticket, reserved: 0, position: 0 };
                let _ = self.shared.peer_table.send(
                    peer,
                    Lane::Reply,
                    Head::library(Type::Data, data.as_bytes()),
                    Span::of(old.as_bytes()),
                );
            }
            result => self.acknowledge(peer, update.ticket, result.err()),
        }
        Ok(())
    }

    /// The operation that an answer from `peer` is for.
    fn answered(&mut self, peer: Peer, ticket: u32) -> Result<&mut Operation<'static>, Malformed> {
        self.transfers
            .find(ticket)
            .filter(|operation| operation.peer == peer && operation.answers > 0)
            .ok_or(Malformed)
    }

    fn take_ack(&mut self, peer: Peer, ack: Ack) -> Result<(), Malformed> {
        if ack.ticket == UNTRACKED {
            self.remember_failure(peer, ack.error());
            return Ok(());
        }
        let is_flush = matches!(self.answered(peer, ack.ticket)?.work, Work::Flush { holds: false });
        let failure = &mut self.shared.peer_table.peers[peer.index()].queue.failure;
        let earlier = if is_flush { core::mem::take(failure).error() } else { None };
        let operation = self.transfers.get(ack.ticket);
        operation.fail(earlier.or(ack.error()));
        operation.answers -= 1;
        self.settle(ack.ticket);
        Ok(())
    }

    fn take_data(&mut self, peer: Peer, data: &Data, payload: &[u8]) -> Result<(), Stop> {
        self.answered(peer, data.ticket)?;
        let operation = self.transfers.get(data.ticket);
        let end = data.position.checked_add(payload.len() as u64).ok_or(Malformed)?;
        match operation.work {
            Work::Atomic(_) => operation.sink.write(0, payload.get(..operation.sink.len()).ok_or(Malformed)?),
            Work::Access { is_put: false, .. }
                if operation.received <= data.position && end <= operation.sent =>
            {
                match operation.device_layout() {
                    Some(to) => {
                        operation.fail(self.shared.land((peer, Lane::Reply), to, data.position, payload)?)
                    }
                    None => (operation.shape.local.runs(data.position, payload.len()))
                        .for_each(|(at, place)| operation.sink.write(at, &payload[place])),
                }
                operation.received = end;
            }
            _ => return Err(Stop::Malformed),
        }
        operation.answers -= 1;
        self.settle(data.ticket);
        Ok(())
    }

    pub(super) fn transfer_event(&mut self, event: &Event) {
        match *event {
            Event::Lost(peer) => self.fail_operations(peer),
            Event::SourceRead(ticket) => {
                self.transfers.get(ticket.operation).source_in_use = false;
                self.settle(ticket.operation);
            }
            Event::Finished(ticket, result) => {
                let operation = self.transfers.get(ticket.operation);
                if let (Ok(data), true) = (result, operation.sink.is_borrowed()) {
                    operation.sink.load(ticket.position as usize, data);
                }
                operation.fail(result.err());
                operation.posted -= 1;
                operation.source_in_use &= operation.posted > 0;
                self.shared.peer_table.peers[operation.peer.index()].queue.posted -= 1;
                self.settle(ticket.operation);
            }
            Event::Frames(_) => {}
        }
    }
}
