//! The receiving half of a connection, which only the endpoint uses.
//!
//! Frames are handled where they were read. Requests that have to wait move to a backlog, so that the
//! chunks behind them get their turn. The data of a put or a get is read straight into its place.

use super::link::{Link, Shared};
use super::sender::Answer;
use super::wire::{CREDIT_BYTES, Extent, FRAMES_BYTES_MAX, HEADER_BYTES, Header, Kind, Malformed};
use crate::drivers::net::Inbox;
use crate::sys;
use crate::sys::error::StartError;
use crate::sys::lock;
use amring_core::driver::{Event, Lane, RxBatch};
use amring_core::{Peer, Span};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

const INBOX_BYTES: usize = 4 * FRAMES_BYTES_MAX;
/// The most reads in a round, while each brings the data of a transfer.
const READS_MAX: u32 = 8;

/// What has happened on a connection, for the driver to act on.
#[derive(Default)]
pub(super) struct Signs {
    /// Bytes were read, or frames handled.
    pub has_moved: bool,
    /// The sender has something new to write.
    pub owes: bool,
    pub has_ended: bool,
}

pub(super) struct Receiver {
    pub socket: Arc<OwnedFd>,
    pub signs: Signs,
    peer: Peer,
    inbox: Inbox,
    backlog: Inbox,
    /// The chunk whose header has been taken. Its length and extent shrink as the rest is.
    chunk: Option<Header>,
    /// Where the rest of a `Data` chunk goes.
    sink: Span,
    /// How the put that is arriving will end.
    put_end: Kind,
    /// The last chunk was of a transfer, so the next is read no further than its header at first.
    pub expects_bulk: bool,
    /// This round's remaining reads, and the lanes that it has offered.
    reads: u32,
    offered: [bool; 2],
    is_deferred: bool,
}

impl Receiver {
    pub fn new(peer: Peer, socket: Arc<OwnedFd>) -> Result<Self, StartError> {
        Ok(Self {
            socket,
            signs: Signs::default(),
            peer,
            inbox: Inbox::new(INBOX_BYTES)?,
            // Twice the credit, so that its bytes are seldom moved.
            backlog: Inbox::new(2 * CREDIT_BYTES)?,
            chunk: None,
            sink: Span::EMPTY,
            put_end: Kind::Done,
            expects_bulk: false,
            reads: 0,
            offered: [false; 2],
            is_deferred: false,
        })
    }

    pub fn begin_round(&mut self, may_read: bool) {
        self.reads = if may_read { READS_MAX } else { 0 };
        (self.offered, self.is_deferred) = ([false; 2], false);
    }

    /// Whether the next round has frames to offer even if nothing more arrives.
    pub fn has_frames(&self) -> bool {
        self.is_deferred || !self.backlog.bytes().is_empty()
    }

    /// The next event of this round.
    pub fn next(&mut self, link: &Link, shared: &Shared) -> Result<Option<Event>, Malformed> {
        if !self.backlog.bytes().is_empty() && !self.offered[Lane::Request as usize] {
            return Ok(self.offer(Lane::Request, self.backlog.bytes()));
        }
        loop {
            let has_enough = match self.chunk {
                None if self.inbox.bytes().len() < HEADER_BYTES => self.read_more(HEADER_BYTES),
                None => match self.take_header(link, shared)? {
                    Some(event) => return Ok(Some(event)),
                    None => true,
                },
                Some(chunk @ Header { kind: Kind::Put | Kind::Data, .. }) => {
                    self.take_bulk(chunk, link, shared)?
                }
                Some(chunk) if self.inbox.bytes().len() < chunk.bytes as usize => {
                    self.read_more(chunk.bytes as usize)
                }
                Some(Header { kind: Kind::Requests, .. }) if !self.backlog.bytes().is_empty() => {
                    self.postpone()?;
                    true
                }
                Some(Header { kind, bytes, .. }) => {
                    let lane = if kind == Kind::Requests { Lane::Request } else { Lane::Reply };
                    self.inbox.settle(bytes as usize);
                    return Ok(self.offer(lane, self.inbox.bytes().part(0, bytes as usize)));
                }
            };
            if !has_enough {
                return Ok(None);
            }
        }
    }

    fn offer(&mut self, lane: Lane, frames: Span) -> Option<Event> {
        self.is_deferred = std::mem::replace(&mut self.offered[lane as usize], true);
        (!self.is_deferred).then_some(Event::Frames(RxBatch {
            peer: self.peer,
            lane,
            frames,
            pool: Span::EMPTY,
        }))
    }

    /// Takes back what was last offered, of which the first `bytes` were handled.
    pub fn release(&mut self, batch: &RxBatch, bytes: usize, link: &Link) -> Result<(), Malformed> {
        self.signs.has_moved |= bytes > 0;
        // To the core, a zero only ends the batch.
        if bytes == 0 && batch.frames.load(std::sync::atomic::Ordering::Relaxed) == 0 {
            return Err(Malformed);
        }
        match batch.lane {
            Lane::Request if !self.backlog.bytes().is_empty() => self.backlog.consume(bytes),
            Lane::Request if bytes == 0 => self.postpone()?,
            _ => self.pass(bytes),
        }
        self.signs.owes |= batch.lane == Lane::Request && link.lock().sender.release(bytes);
        Ok(())
    }

    /// Consumes frames of the present chunk.
    fn pass(&mut self, bytes: usize) {
        self.inbox.consume(bytes);
        self.chunk = self
            .chunk
            .map(|chunk| Header { bytes: chunk.bytes - bytes as u32, ..chunk })
            .filter(|chunk| chunk.bytes > 0);
    }

    /// Moves the rest of the present chunk to the backlog.
    fn postpone(&mut self) -> Result<(), Malformed> {
        let frames = self.inbox.bytes().part(0, self.chunk.map_or(0, |chunk| chunk.bytes as usize));
        let total = self.backlog.bytes().len() + frames.len();
        if total > CREDIT_BYTES {
            return Err(Malformed);
        }
        self.backlog.settle(total);
        self.backlog.room().copy_from(frames);
        self.backlog.fill(frames.len());
        self.pass(frames.len());
        Ok(())
    }

    fn take_header(&mut self, link: &Link, shared: &Shared) -> Result<Option<Event>, Malformed> {
        let mut bytes = [0; HEADER_BYTES];
        self.inbox.bytes().read(&mut bytes);
        self.inbox.consume(HEADER_BYTES);
        let header = Header::parse(&bytes)?;
        let sender = &mut link.lock().sender;
        sender.hear(header.released)?;
        match header.kind {
            Kind::Requests | Kind::Replies => self.expects_bulk = false,
            Kind::Put => self.expects_bulk = true,
            Kind::Data => (self.sink, self.expects_bulk) = (sender.sink(header.bytes as usize)?, true),
            Kind::Get => {
                let end = lock(&shared.regions).check(header.extent).err().unwrap_or(Kind::Done);
                sender.owe(Answer { data: header.extent, end })?;
                self.signs.owes = true;
            }
            end => return sender.finish(end).map(|(ticket, result)| Some(Event::Finished(ticket, result))),
        }
        self.chunk = Some(header).filter(|header| header.bytes > 0);
        Ok(None)
    }

    /// Moves some data of a transfer to its place. False if there is none now.
    fn take_bulk(&mut self, mut chunk: Header, link: &Link, shared: &Shared) -> Result<bool, Malformed> {
        let left = chunk.bytes as usize;
        // A region may be concealed between any two rounds. The rest of its put is then thrown away.
        let place = match chunk.kind {
            Kind::Data => Some(self.sink),
            _ if self.put_end != Kind::Done => None,
            _ => lock(&shared.regions).check(chunk.extent).map_err(|end| self.put_end = end).ok(),
        };
        let arrived = self.inbox.bytes().len().min(left);
        let moved = match place {
            None if arrived == 0 => return Ok(self.read(Span::EMPTY, left).is_some()),
            Some(place) if arrived == 0 => match self.read(place.part(0, left), HEADER_BYTES) {
                Some(bytes) => bytes.min(left),
                None => return Ok(false),
            },
            _ => {
                place.inspect(|place| place.copy_from(self.inbox.bytes().part(0, arrived)));
                self.inbox.consume(arrived);
                arrived
            }
        };
        chunk.bytes -= moved as u32;
        if chunk.kind == Kind::Data {
            self.sink = self.sink.skip(moved);
        } else {
            chunk.extent = chunk.extent.after(moved);
            if chunk.extent.len == 0 {
                let end = std::mem::replace(&mut self.put_end, Kind::Done);
                link.lock().sender.owe(Answer { data: Extent::NONE, end })?;
                self.signs.owes = true;
            }
        }
        self.chunk = Some(chunk).filter(|chunk| chunk.bytes > 0);
        Ok(true)
    }

    /// Reads towards having `len` bytes in the inbox. False if nothing came.
    fn read_more(&mut self, len: usize) -> bool {
        self.inbox.settle(len);
        let most = if self.expects_bulk { HEADER_BYTES } else { INBOX_BYTES };
        self.read(Span::EMPTY, most).is_some()
    }

    /// Reads into `place`, and then up to `most` bytes into the inbox. A read that leaves room is the last
    /// of its round.
    fn read(&mut self, place: Span, most: usize) -> Option<usize> {
        self.reads = self.reads.checked_sub(1)?;
        let room = self.inbox.room();
        let room = room.part(0, most.min(room.len()));
        match sys::socket::receive(self.socket.as_fd(), place, room) {
            Ok(Some(bytes)) if bytes > 0 => {
                self.inbox.fill(bytes.saturating_sub(place.len()));
                self.signs.has_moved = true;
                if bytes < place.len() + room.len() {
                    self.reads = 0;
                }
                Some(bytes)
            }
            result => {
                (self.reads, self.signs.has_ended) = (0, result != Ok(None));
                None
            }
        }
    }
}
