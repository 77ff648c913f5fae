//! Copies in flight, and staging through pinned buffers, written once over [`Device`].
//!
//! A buffer on its way to the device is free when its copy ends, whatever any peer does. One that was read
//! from the device waits for its reader, but is only a cache: if it lies unused, another may take it. So a
//! peer that stops polling holds up nobody else.
#![allow(unsafe_code)]

use super::{Blocks, Device, Memory};
use crate::base::storage::Owned;
use crate::base::worklist::Worklist;
use crate::driver::Lane;
use crate::peer::PeerTable;
use crate::rma::Pattern;
use crate::{Error, Peer, Span, Storage};

const BUFFERS: usize = 16;
/// A reader has the buffer that it is reading, and this many more on their way.
const AHEAD: usize = 2;
/// The polls for which a buffer waits for its reader.
const PATIENCE: u64 = 64;
/// How long a wait may sleep while copies are in flight, since their end wakes nobody.
const NAP_NS: u64 = 20_000;

/// One side of a transfer of `total` bytes, at an address that copies can use. Its extent has been checked.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub address: u64,
    pub pattern: Pattern,
    pub total: u64,
}

/// Who reads a transfer out of device memory, from its start to its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reader {
    /// This endpoint's operation, by its ticket.
    Operation(u32),
    /// The answers to a peer's get.
    Answer(Peer),
}

/// The bytes of a reader's transfer that a buffer has, or will have when its copy ends.
#[derive(Clone, Copy)]
struct Cached {
    reader: Reader,
    address: u64,
    start: u64,
    end: u64,
    /// The last poll in which it was on its way, or its reader made progress.
    wanted: u64,
}

#[derive(Clone, Copy, Default)]
struct Buffer {
    /// It is in use until this many copies have finished.
    copy: u64,
    cached: Option<Cached>,
}

pub(crate) struct Copier {
    device: Owned<dyn Device>,
    pinned: (Memory, Span),
    buffers: [Buffer; BUFFERS],
    frame_bytes: u64,
    started: u64,
    finished: u64,
    /// A device that has failed once is not trusted again.
    failure: Option<Error>,
    polls: u64,
    /// Somebody found no buffer in this poll.
    is_starved: bool,
    was_busy: bool,
    /// The operations that wait only for their copies, oldest first.
    pub awaiting: Worklist,
    /// For each peer's lanes: 0, or else a frame has been left there, and waits for this copy less 2.
    held: Owned<[[u64; 2]]>,
    /// The entry of the frame that is being handled.
    current: u64,
}

impl Copier {
    pub fn new(
        storage: &mut Storage,
        mut device: Owned<dyn Device>,
        memory: Memory,
        peer_table: &PeerTable,
        operations_max: usize,
    ) -> Result<Self, Error> {
        let (awaiting, held) =
            (Worklist::new(storage, operations_max)?, storage.zeroed(peer_table.peers.len())?);
        let frame_bytes = peer_table.payload_bytes_max.max(1);
        let bytes = BUFFERS * device.staging_bytes().next_multiple_of(frame_bytes);
        let address = device.allocate(memory, bytes)? as usize;
        // SAFETY: pinned memory is the host's, and this lasts until `drop`.
        let span = unsafe { Span::new(core::ptr::with_exposed_provenance_mut(address), bytes) };
        Ok(Self {
            device,
            pinned: (memory, span),
            buffers: Default::default(),
            frame_bytes: frame_bytes as u64,
            started: 0,
            finished: 0,
            failure: None,
            polls: 0,
            is_starved: false,
            was_busy: false,
            awaiting,
            held,
            current: 0,
        })
    }

    pub fn device(&mut self) -> &mut dyn Device {
        &mut *self.device
    }

    /// How many copies have been started.
    pub fn started(&self) -> u64 {
        self.started
    }

    /// Succeeds once `copies` have finished, and is [`Error::Full`] until then.
    pub fn reached(&self, copies: u64) -> Result<(), Error> {
        self.failure.or((self.finished < copies).then_some(Error::Full)).map_or(Ok(()), Err)
    }

    fn note(&mut self, finished: Result<u64, Error>) {
        self.failure = self.failure.or(finished.err());
        self.finished = finished.unwrap_or(self.started);
    }

    /// Learns which copies have ended. True if any has.
    #[inline]
    pub fn pump(&mut self) -> bool {
        let before = self.finished;
        if before < self.started {
            let in_flight = self.buffers.iter_mut().filter(|buffer| buffer.copy > before);
            in_flight.flat_map(|buffer| &mut buffer.cached).for_each(|cached| cached.wanted = self.polls);
            let finished = self.device.finished(false);
            self.note(finished);
        }
        self.finished > before
    }

    fn is_busy(&self) -> bool {
        self.is_starved || self.finished < self.started
    }

    /// True if it has become busy since the last poll, so that a timeout from before this one is too long.
    #[inline]
    pub fn end_poll(&mut self) -> bool {
        let was_busy = self.was_busy;
        (self.was_busy, self.is_starved, self.polls) = (self.is_busy(), false, self.polls + 1);
        self.was_busy && !was_busy
    }

    /// The time within which it must be polled again.
    pub fn timeout_ns(&self) -> Option<u64> {
        (self.was_busy || self.is_busy()).then_some(NAP_NS)
    }

    /// Blocks until no copy is in flight.
    pub fn drain(&mut self) {
        if self.finished < self.started {
            let finished = self.device.finished(true);
            self.note(finished);
        }
    }

    /// Starts to copy `len` bytes: those from `position` in each layout.
    ///
    /// Whoever frees or unmaps either side drains the copier first.
    pub fn copy(&mut self, to: (Layout, u64), from: (Layout, u64), len: u64) -> Result<(), Error> {
        self.reached(0)?;
        let blocked = if to.0.pattern.is_dense() { from } else { to };
        for (at, block_bytes, count) in blocked.0.pattern.rectangles(blocked.1, len) {
            let side = |(layout, position): (Layout, u64)| {
                (layout.address + layout.pattern.offset(position + at), layout.pattern.stride(block_bytes))
            };
            let ((to, to_stride), (from, from_stride)) = (side(to), side(from));
            // SAFETY: as said above.
            match unsafe {
                self.device.start(&Blocks { from, to, block_bytes, count, from_stride, to_stride })
            } {
                Ok(()) => self.started += 1,
                Err(error) => {
                    self.drain();
                    self.failure = Some(error);
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    pub fn buffer_bytes(&self) -> usize {
        self.pinned.1.len() / BUFFERS
    }

    fn memory(&self, buffer: usize) -> Span {
        self.pinned.1.part(buffer * self.buffer_bytes(), self.buffer_bytes())
    }

    fn layout(&self, buffer: usize) -> (Layout, u64) {
        (Layout::on_host(self.memory(buffer), Pattern::default(), 0), 0)
    }

    /// How much of a transfer of `total` bytes to stage at a time, so that even a short one has its two
    /// copies overlap. It is a whole number of frames.
    pub fn piece_bytes(&self, total: u64) -> u64 {
        (total / 4).max(1).next_multiple_of(self.frame_bytes).min(self.buffer_bytes() as u64)
    }

    fn take(&mut self) -> Result<usize, Error> {
        self.reached(0)?;
        let idle = || (0..BUFFERS).filter(|&index| self.buffers[index].copy <= self.finished);
        let is_stale = |cached: Cached| self.polls - cached.wanted > PATIENCE;
        let found = idle()
            .find(|&index| self.buffers[index].cached.is_none())
            .or_else(|| idle().find(|&index| self.buffers[index].cached.is_some_and(is_stale)));
        self.is_starved |= found.is_none();
        found.ok_or(Error::Full)
    }

    /// Starts `len` bytes, at most a piece, on their way to `position` in `to`. `fill` writes them, unless
    /// this is refused.
    pub fn write(
        &mut self,
        to: Layout,
        position: u64,
        len: usize,
        fill: impl FnOnce(&mut dyn Device, Span),
    ) -> Result<(), Error> {
        let buffer = self.take()?;
        self.buffers[buffer].cached = None;
        let memory = self.memory(buffer).part(0, len);
        fill(self.device(), memory);
        self.copy((to, position), self.layout(buffer), len as u64)?;
        self.buffers[buffer].copy = self.started;
        Ok(())
    }

    fn find(&self, reader: Reader, from: Layout, position: u64, len: u64) -> Option<(usize, Cached)> {
        self.buffers.iter().enumerate().find_map(|(index, buffer)| {
            let cached = buffer.cached?;
            let is_same = cached.reader == reader && cached.address == from.address;
            (is_same && cached.start <= position && position + len <= cached.end).then_some((index, cached))
        })
    }

    /// Whether [`read`](Self::read) would need no further buffer.
    pub fn has(&self, reader: Reader, from: Layout, position: u64, len: u64) -> bool {
        len == 0 || self.find(reader, from, position, len).is_some()
    }

    /// At least `len` bytes, up to a frame's, from `position` in `from`. Until they are here it gives
    /// [`Error::Full`]. The bytes after them are fetched meanwhile.
    pub fn read(&mut self, reader: Reader, from: Layout, position: u64, len: u64) -> Result<Span, Error> {
        if len == 0 {
            return Ok(Span::EMPTY);
        }
        let (buffer, cached) = match self.find(reader, from, position, len) {
            Some(found) => found,
            None => self.fetch(reader, from, position)?,
        };
        self.reached(self.buffers[buffer].copy)?;
        Ok(self.memory(buffer).part((position - cached.start) as usize, (cached.end - position) as usize))
    }

    fn fetch(&mut self, reader: Reader, from: Layout, start: u64) -> Result<(usize, Cached), Error> {
        let (buffer, end) = (self.take()?, from.total.min(start + self.piece_bytes(from.total)));
        let cached = Cached { reader, address: from.address, start, end, wanted: self.polls };
        self.copy(self.layout(buffer), (from, start), end - start)?;
        self.buffers[buffer] = Buffer { copy: self.started, cached: Some(cached) };
        Ok((buffer, cached))
    }

    /// The reader is done with the bytes before `position`, and will want those after it.
    pub fn advance(&mut self, reader: Reader, from: Layout, mut position: u64) {
        let polls = self.polls;
        self.each_of(reader, |cached| (cached.end > position).then_some(Cached { wanted: polls, ..cached }));
        for _ in 0..=AHEAD {
            let found = self.find(reader, from, position, 1);
            let next =
                found.or_else(|| (position < from.total).then(|| self.fetch(reader, from, position).ok())?);
            let Some((_, cached)) = next else { break };
            position = cached.end;
        }
    }

    /// The reader's transfer has ended, so nothing that was fetched for it may be read again.
    pub fn forget(&mut self, reader: Reader) {
        self.each_of(reader, |_| None);
    }

    fn each_of(&mut self, reader: Reader, update: impl Fn(Cached) -> Option<Cached>) {
        for buffer in &mut self.buffers {
            if let Some(cached) = buffer.cached.filter(|cached| cached.reader == reader) {
                buffer.cached = update(cached);
            }
        }
    }

    /// As [`read`](Self::read), for a caller that cannot come back: blocks until `len` bytes, up to a
    /// buffer's, are here. They last until the next call.
    pub fn read_now(&mut self, address: u64, len: usize) -> Result<Span, Error> {
        self.drain();
        let buffer = self.buffers.iter().position(|buffer| buffer.cached.is_none()).unwrap_or(0);
        self.buffers[buffer].cached = None;
        let from = Layout { address, pattern: Pattern::default(), total: len as u64 };
        self.copy(self.layout(buffer), (from, 0), from.total)?;
        self.drain();
        self.reached(0).map(|()| self.memory(buffer).part(0, len))
    }

    /// A frame is about to be handled. False if it has been seen before, and was left in its lane.
    pub fn begin_frame(&mut self, peer: Peer, lane: Lane) -> bool {
        self.current = core::mem::take(&mut self.held[peer.index()][lane as usize]);
        self.current == 0
    }

    /// The frame that is being handled stays in its lane.
    pub fn hold_frame(&mut self, peer: Peer, lane: Lane) {
        self.held[peer.index()][lane as usize] = self.current.max(1);
    }

    /// Copies the payload of the frame that is being handled to `position` in `to`. The last frame of a
    /// transfer gives [`Error::Full`] until all of it is there, so whatever follows in the lane sees it.
    pub fn land(&mut self, to: Layout, position: u64, payload: &[u8]) -> Result<(), Error> {
        if self.current < 2 {
            if !payload.is_empty() {
                self.write(to, position, payload.len(), |_, buffer| buffer.write(payload))?;
            }
            self.current = self.started + 2;
        }
        self.reached(if position + payload.len() as u64 == to.total { self.current - 2 } else { 0 })
    }

    /// A region is going. Nothing is in flight afterwards, and frames that wait start anew.
    pub fn reset(&mut self) {
        self.drain();
        self.buffers = Default::default();
        self.held.iter_mut().flatten().filter(|held| **held > 1).for_each(|held| *held = 1);
    }

    /// The peer is gone.
    pub fn lose(&mut self, peer: Peer) {
        self.forget(Reader::Answer(peer));
        self.held[peer.index()] = [0; 2];
    }
}

impl Drop for Copier {
    fn drop(&mut self) {
        self.drain();
        // SAFETY: `new` allocated it, and no copy is in flight.
        unsafe { self.device.free(self.pinned.0, self.pinned.1.as_ptr().addr() as u64) };
    }
}

impl Layout {
    /// `memory` is pinned.
    pub fn on_host(memory: Span, pattern: Pattern, total: u64) -> Self {
        Self { address: memory.as_ptr().expose_provenance() as u64, pattern, total }
    }
}
