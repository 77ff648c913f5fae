//! The sending half of a connection. The endpoint and the service thread share it under a lock.

use super::wire::{
    CREDIT_BYTES, Extent, FRAMES_BYTES_MAX, HEADER_BYTES, Header, Kind, Malformed, ORIGIN, PIECE_BYTES_MAX,
    Regions, TRANSFERS_MAX,
};
use crate::drivers::net::{Coalescer, Outbox};
use crate::sys;
use crate::sys::error::StartError;
use crate::sys::lock;
use crate::sys::waiter::Waker;
use amring_core::driver::{Lane, Ticket, TxBuffer};
use amring_core::{Error, Span};
use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use zerocopy::IntoBytes;

/// The most writes in one go, so that a long transfer holds nobody up.
const WRITES_MAX: usize = 8;

/// A put or a get of this endpoint's.
pub(super) struct Bulk {
    pub ticket: Ticket,
    pub is_put: bool,
    pub remote: Extent,
    pub local: Span,
    /// How much of it has been sent, or for a get, received.
    pub moved: usize,
}

/// What a peer's transfer is owed: the rest of its data, if it is a get, and then its end.
pub(super) struct Answer {
    pub data: Extent,
    pub end: Kind,
}

/// The chunk that is being written.
struct Chunk {
    header: Header,
    /// Empty for `Data`, whose region may go away in the middle of it.
    body: Span,
    written: usize,
}

pub(super) struct Sender {
    /// `None` while connecting, when frames wait; and once nothing more can be written, when they are
    /// thrown away.
    pub socket: Option<Arc<OwnedFd>>,
    pub is_connecting: bool,
    pub coalescer: Coalescer,
    outboxes: [Outbox; 2],
    chunk: Option<Chunk>,
    /// Which of the four sources of chunks is asked first.
    turn: usize,
    /// Bytes of requests, modulo 2³²: ours that were written, ours that were handled, the peer's that were
    /// handled, and how many of those it has been told of.
    requested: u32,
    acknowledged: u32,
    released: u32,
    announced: u32,
    /// In flight, oldest first; and how many of them have been written.
    transfers: VecDeque<Bulk>,
    issued: usize,
    answers: VecDeque<Answer>,
    regions: Arc<Mutex<Regions>>,
    /// Whether the endpoint has been refused room, and how to wake it.
    refused: bool,
    waker: Waker,
}

impl Sender {
    pub fn new(regions: Arc<Mutex<Regions>>, waker: Waker) -> Result<Self, StartError> {
        Ok(Self {
            socket: None,
            is_connecting: true,
            coalescer: Coalescer::new(Box::default()),
            outboxes: [Outbox::new(FRAMES_BYTES_MAX)?, Outbox::new(FRAMES_BYTES_MAX)?],
            chunk: None,
            turn: 0,
            requested: ORIGIN,
            acknowledged: ORIGIN,
            released: ORIGIN,
            announced: ORIGIN,
            transfers: VecDeque::with_capacity(TRANSFERS_MAX),
            issued: 0,
            answers: VecDeque::with_capacity(TRANSFERS_MAX),
            regions,
            refused: false,
            waker,
        })
    }

    /// Requests get only the room that there is credit for, so whatever is accepted can leave without
    /// anyone reading the socket.
    pub fn reserve(&mut self, lane: Lane, bytes: usize, tx_buffer: &mut TxBuffer) -> bool {
        let unhandled = self.requested.wrapping_sub(self.acknowledged) as usize;
        let allowance = if lane == Lane::Request { CREDIT_BYTES - unhandled } else { FRAMES_BYTES_MAX };
        self.outboxes[lane as usize].reserve(tx_buffer, bytes, allowance, &self.coalescer)
    }

    /// Wakes the endpoint when a chunk has next been written.
    pub fn refuse(&mut self) {
        self.refused = true;
    }

    pub fn waiting_bytes(&mut self) -> usize {
        self.outboxes.iter_mut().map(|outbox| outbox.published(FRAMES_BYTES_MAX).len()).sum()
    }

    /// Takes the `released` of a header from the peer.
    pub fn hear(&mut self, released: u32) -> Result<(), Malformed> {
        self.coalescer.heard();
        if released.wrapping_sub(self.acknowledged) > self.requested.wrapping_sub(self.acknowledged) {
            return Err(Malformed);
        }
        self.acknowledged = released;
        Ok(())
    }

    /// Some of the peer's requests have been handled. True if it has to be told so now.
    pub fn release(&mut self, bytes: usize) -> bool {
        self.released = self.released.wrapping_add(bytes as u32);
        self.owes_credit()
    }

    fn owes_credit(&self) -> bool {
        self.released.wrapping_sub(self.announced) as usize >= CREDIT_BYTES / 4
    }

    /// False if there are too many in flight.
    pub fn start(&mut self, transfer: Bulk) -> bool {
        let has_room = self.transfers.len() < TRANSFERS_MAX;
        self.transfers.extend(has_room.then_some(transfer));
        has_room
    }

    pub fn owe(&mut self, answer: Answer) -> Result<(), Malformed> {
        if self.answers.len() == TRANSFERS_MAX {
            return Err(Malformed);
        }
        self.answers.extend(self.socket.is_some().then_some(answer));
        Ok(())
    }

    /// Where the next `bytes` of the oldest get go.
    pub fn sink(&mut self, bytes: usize) -> Result<Span, Malformed> {
        let get = self.transfers.front_mut().filter(|get| self.issued > 0 && !get.is_put).ok_or(Malformed)?;
        let sink = get.local.get(get.moved as u64, bytes as u64).ok_or(Malformed)?;
        get.moved += bytes;
        Ok(sink)
    }

    /// Ends the oldest transfer.
    pub fn finish(&mut self, end: Kind) -> Result<(Ticket, Result<Span, Error>), Malformed> {
        let oldest = self.transfers.front().filter(|_| self.issued > 0).ok_or(Malformed)?;
        let result = match end {
            Kind::Stale => Err(Error::StaleKey),
            Kind::Outside => Err(Error::OutOfBounds { offset: oldest.remote.offset, len: oldest.remote.len }),
            _ if oldest.moved == oldest.local.len() => Ok(Span::EMPTY),
            _ => return Err(Malformed),
        };
        let ticket = oldest.ticket;
        self.transfers.pop_front();
        self.issued -= 1;
        Ok((ticket, result))
    }

    /// Stops touching the socket, and all memory that was lent.
    pub fn close(&mut self) {
        (self.socket, self.is_connecting, self.chunk) = (None, false, None);
        self.answers.clear();
    }

    /// Writes what the socket takes. True if nothing is left.
    pub fn pump(&mut self) -> bool {
        if self.is_connecting {
            return false;
        }
        for _ in 0..WRITES_MAX {
            let Some(mut chunk) = self.chunk.take().or_else(|| self.next_chunk()) else { return true };
            match self.write(&chunk) {
                Ok(bytes) => chunk.written += bytes.unwrap_or(0),
                // The receiving half finds that out too, after the peer's last chunks.
                Err(_) => {
                    self.close();
                    chunk.written = usize::MAX;
                }
            }
            if chunk.written < HEADER_BYTES + chunk.header.bytes as usize {
                self.chunk = Some(chunk);
                return false;
            }
            self.complete(&chunk.header);
        }
        false
    }

    fn write(&mut self, chunk: &Chunk) -> Result<Option<usize>, rustix::io::Errno> {
        let socket = self.socket.as_ref().ok_or(rustix::io::Errno::PIPE)?.as_fd();
        let head = chunk.header.as_bytes().get(chunk.written..).unwrap_or_default();
        let done = chunk.written.saturating_sub(HEADER_BYTES);
        let Some(answer) = self.answers.front_mut().filter(|_| chunk.header.kind == Kind::Data) else {
            return sys::socket::send(socket, head, chunk.body.skip(done));
        };
        let left = chunk.header.bytes as usize - done;
        // The lock keeps the region from being concealed during the call.
        match lock(&self.regions).check(answer.data) {
            Ok(data) => sys::socket::send(socket, head, data.part(done, left)),
            Err(end) => {
                // The chunk that was announced still has to be filled.
                answer.end = end;
                let filling = if head.is_empty() { &[0; 4096][..left.min(4096)] } else { head };
                sys::socket::send(socket, filling, Span::EMPTY)
            }
        }
    }

    fn next_chunk(&mut self) -> Option<Chunk> {
        let sources = [Self::replies, Self::requests, Self::answer, Self::transfer];
        let (kind, bytes, extent, body) = (0..sources.len()).find_map(|_| {
            self.turn = (self.turn + 1) % sources.len();
            sources[self.turn](self)
        })?;
        self.announced = self.released;
        Some(Chunk {
            header: Header { kind, bytes: bytes as u32, released: self.released, extent },
            body,
            written: 0,
        })
    }

    fn replies(&mut self) -> Option<(Kind, usize, Extent, Span)> {
        let frames = self.outboxes[Lane::Reply as usize].published(FRAMES_BYTES_MAX);
        (!frames.is_empty() || self.owes_credit()).then_some((
            Kind::Replies,
            frames.len(),
            Extent::NONE,
            frames,
        ))
    }

    fn requests(&mut self) -> Option<(Kind, usize, Extent, Span)> {
        let frames = self.outboxes[Lane::Request as usize].published(FRAMES_BYTES_MAX);
        (!frames.is_empty()).then_some((Kind::Requests, frames.len(), Extent::NONE, frames))
    }

    fn answer(&mut self) -> Option<(Kind, usize, Extent, Span)> {
        let answer = self.answers.front()?;
        let bytes = if answer.end == Kind::Done { answer.data.len.min(PIECE_BYTES_MAX as u64) } else { 0 };
        Some((if bytes > 0 { Kind::Data } else { answer.end }, bytes as usize, Extent::NONE, Span::EMPTY))
    }

    fn transfer(&mut self) -> Option<(Kind, usize, Extent, Span)> {
        let transfer = self.transfers.get(self.issued).filter(|_| self.socket.is_some())?;
        let rest = transfer.local.skip(transfer.moved);
        let (kind, bytes) =
            if transfer.is_put { (Kind::Put, rest.len().min(PIECE_BYTES_MAX)) } else { (Kind::Get, 0) };
        Some((kind, bytes, transfer.remote.after(transfer.moved), rest.part(0, bytes)))
    }

    /// The chunk has been written, or never will be.
    fn complete(&mut self, header: &Header) {
        let bytes = header.bytes as usize;
        match header.kind {
            Kind::Replies => self.outboxes[Lane::Reply as usize].consume(bytes),
            Kind::Requests => {
                self.outboxes[Lane::Request as usize].consume(bytes);
                self.requested = self.requested.wrapping_add(header.bytes);
            }
            Kind::Put | Kind::Get => {
                self.transfers[self.issued].moved += bytes;
                self.issued += usize::from(header.kind == Kind::Get || bytes as u64 == header.extent.len);
            }
            Kind::Data => {
                self.answers.iter_mut().take(1).for_each(|answer| answer.data = answer.data.after(bytes))
            }
            Kind::Done | Kind::Stale | Kind::Outside => drop(self.answers.pop_front()),
        }
        if std::mem::take(&mut self.refused) {
            self.waker.wake();
        }
    }
}
