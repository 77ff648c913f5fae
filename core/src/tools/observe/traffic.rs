//! Frames as they leave and arrive: counted by peer and kind, and drawn as arrows.

use super::{COUNTING, Words};
use crate::am::handler::Verdict;
use crate::am::token::Delivery;
use crate::driver::Lane;
use crate::peer::{Head, PeerTable};
use crate::pvar::{Count, Direction, Kind, NAME_AT, ROW_WORDS};
use crate::rlog::{Direct, Recorder, StateId, tag};
use crate::wire::frame::{Extent, Frame, Type};
use crate::{Cause, Endpoint, Name, Peer};
use core::sync::atomic::{Ordering, compiler_fence};
use zerocopy::FromBytes;

/// One peer's row of counts.
pub(crate) type Tally = Words<ROW_WORDS>;

/// A row that starts a word later for the reply lane, so that the places of requests stand for replies.
pub(crate) type Arrivals = Words<{ ROW_WORDS - 1 }>;

/// A [`Kind`]'s number, and the bytes that count for it.
type Entry = (usize, u64);

#[inline(always)]
fn message_kind(type_code: u8, lane: Lane) -> usize {
    2 * (usize::from(type_code) - Type::Short as usize) + lane as usize
}

/// The kind of one of the library's own frames, unless it is no message by itself.
#[inline(always)]
fn library_kind(frame_type: Type) -> Option<Kind> {
    Some(match frame_type {
        Type::Short | Type::Medium | Type::Long | Type::Fragment | Type::Skip => return None,
        Type::Put => Kind::Put,
        Type::Get => Kind::Get,
        Type::Atomic => Kind::Atomic,
        Type::Data => Kind::Data,
        Type::Exchange | Type::Ready | Type::Bulk => Kind::Collective,
        _ => Kind::Control,
    })
}

#[inline(always)]
fn leaving(lane: Lane, head: Head<'_>, len: usize) -> Option<Entry> {
    let bytes = match head.frame_type {
        Type::Short | Type::Medium => len as u64,
        Type::Long => Extent::read_from_prefix(head.fields).ok()?.0.len.into(),
        other => return Some((library_kind(other)? as usize, len as u64)),
    };
    Some((message_kind(head.frame_type as u8, lane), bytes))
}

#[inline(always)]
fn arriving(delivery: &Delivery<'_>) -> Entry {
    let bytes = delivery.extent.map_or(delivery.frame.payload.len() as u64, |extent| extent.len.into());
    (message_kind(delivery.frame.header.type_code(), delivery.lane), bytes)
}

impl<const N: usize> Words<N> {
    #[inline(always)]
    fn count_empty(self, direction: Direction, kind: usize) {
        if COUNTING {
            self[direction.columns()[0] + kind].add(1);
        }
    }

    #[inline(always)]
    fn count(self, direction: Direction, (kind, bytes): Entry) {
        self.count_empty(direction, kind);
        // A constant zero, as of a Short message, then leaves no instruction behind.
        if COUNTING && (direction == Direction::Received || bytes != 0) {
            self[direction.columns()[1] + kind].add(bytes);
        }
    }
}

impl Tally {
    /// A frame leaves by the fast path, through a transmit buffer that [`PeerTable::ask_for_buffer`] opened.
    #[inline(always)]
    pub fn posted(&self, lane: Lane, head: Head<'_>, len: usize) {
        if let Some(entry) = leaving(lane, head, len) {
            self.count(Direction::Sent, entry);
        }
    }
}

impl PeerTable {
    /// The peer's row, which its first use finds.
    #[inline]
    fn tally(&mut self, peer: Peer) -> Tally {
        let tally = self.peers[peer.index()].tally;
        if COUNTING && tally.is_none() { self.find_tally(peer) } else { tally }
    }

    #[cold]
    fn find_tally(&mut self, peer: Peer) -> Tally {
        let (rows, name) = (self.observer.rows(), self.name(peer));
        let own = rows.get(peer.index() * ROW_WORDS..).filter(|row| !row.is_empty());
        let tally = Tally::at(own.unwrap_or(rows));
        tally[NAME_AT].set(name.rank.0.into());
        tally[NAME_AT + 1].set(name.endpoint.into());
        if self.observer.arrivals.is_none() {
            self.observer.arrivals = Words::at(&*tally);
        }
        self.peers[peer.index()].tally = tally;
        tally
    }

    /// Moves the counts of a freed endpoint to the last row, whose name is all ones.
    #[cfg(not(target_os = "none"))]
    pub fn retire_tally(&mut self, peer: Peer) {
        let (tally, last) = (self.peers[peer.index()].tally, self.peers.len() - 1);
        if let Some(row) = self.observer.rows().chunks(ROW_WORDS).nth(last).filter(|_| !tally.is_none()) {
            for (column, (total, count)) in row.iter().zip(tally.iter()).enumerate() {
                total.set(if column < NAME_AT {
                    total.get().wrapping_add(count.get())
                } else {
                    u32::MAX.into()
                });
                count.set(0);
            }
            self.peers[last].tally = Tally::at(row);
        }
    }

    /// The one way in which a transmit buffer gets room. The row comes first, since the fast path uses it unchecked
    /// and a driver's hook may panic with the transmit buffer open.
    #[inline]
    pub fn ask_for_buffer(&mut self, peer: Peer, lane: Lane, payload_bytes: usize) -> bool {
        self.tally(peer);
        let tx_buffer = &mut self.peers[peer.index()].tx_buffers[lane as usize];
        let lent = self.transport.reserve(peer, lane, payload_bytes, tx_buffer);
        if !lent {
            self.observer.word(Count::full_refusals).add(1);
        }
        lent
    }

    /// Frames from `peer` are about to be handled, if it exists and lives.
    #[inline(always)]
    pub fn receiving(&mut self, peer: Peer, lane: Lane) -> bool {
        let is_live = self.peers.get(peer.index()).is_some_and(|state| !state.lost);
        if COUNTING && is_live {
            self.observer.arrivals = Words::at(&self.tally(peer)[lane as usize..]);
        }
        is_live
    }

    /// A frame is about to be published by a slow path.
    #[inline]
    pub fn publishing(&mut self, peer: Peer, lane: Lane, head: Head<'_>, len: usize) {
        if let Some(entry) = leaving(lane, head, len) {
            self.pass_frame(peer, Direction::Sent, head.frame_type, entry);
        }
    }

    /// As [`delivering`](Self::delivering), for a message that is known to be Short.
    #[inline(always)]
    pub fn delivering_short(&self) {
        self.observer.arrivals.count_empty(Direction::Received, Kind::ShortRequest as usize);
    }

    /// A message goes to its handler by the fast path. The loop around this has no register to spare, so
    /// each kind has its own instructions, with constant places.
    #[inline(always)]
    pub fn delivering(&self, delivery: &Delivery<'_>) {
        let (arrivals, header) = (&self.observer.arrivals, delivery.frame.header);
        if !COUNTING {
            return;
        }
        if delivery.extent.is_some() {
            arrivals.count(Direction::Received, (Kind::LongRequest as usize, arriving(delivery).1));
        } else if header.first & Type::Medium as u32 == 0 {
            arrivals.count_empty(Direction::Received, Kind::ShortRequest as usize);
            // No instruction. It keeps the compiler from merging the branches, which costs more.
            compiler_fence(Ordering::Release);
        } else {
            arrivals.count(
                Direction::Received,
                (Kind::MediumRequest as usize, delivery.frame.payload.len() as u64),
            );
        }
    }

    /// A frame has arrived that is not a Short or Medium message.
    #[inline]
    pub fn received(&mut self, peer: Peer, frame: &Frame<'_>) {
        if let Ok(frame_type) = frame.header.frame_type()
            && let Some(kind) = library_kind(frame_type)
        {
            let entry = (kind as usize, frame.payload.len() as u64);
            self.pass_frame(peer, Direction::Received, frame_type, entry);
        }
    }

    /// A message goes back to its sender, who could not be told if the notice was `dropped`.
    pub fn refused(&mut self, delivery: &Delivery<'_>, cause: Cause, dropped: bool) {
        // For these two it has reached a handler, and was counted on the way.
        if !matches!(cause, Cause::WrongDirection | Cause::WrongArguments) {
            self.pass(delivery.peer, Direction::Received, arriving(delivery));
        }
        self.observer.word(Count::refused_messages).add(1);
        self.observer.word(Count::dropped_notices).add(dropped.into());
    }

    /// Of a collective, only the data is drawn. Its eager phase may reach a rank that has not started its trace.
    #[inline(always)]
    fn pass_frame(&mut self, peer: Peer, direction: Direction, frame_type: Type, entry: Entry) {
        match frame_type {
            Type::Exchange | Type::Ready => self.peers[peer.index()].tally.count(direction, entry),
            _ => self.pass(peer, direction, entry),
        }
    }

    /// Counts a frame, and records its end of an arrow. The count numbers the arrow at both ends, so they
    /// pair up whatever either rank has left out of its trace.
    #[inline]
    fn pass(&mut self, peer: Peer, direction: Direction, (kind, bytes): Entry) {
        let tally = self.peers[peer.index()].tally;
        tally.count(direction, (kind, bytes));
        if let Some((trace, peer)) = self.recorder_for(peer) {
            trace.frame(direction, peer, tag(kind, tally[direction.columns()[0] + kind].get()), bytes);
        }
    }

    /// The trace, if it is enabled, and what it knows `peer` by.
    #[inline(always)]
    fn recorder_for(&mut self, peer: Peer) -> Option<(&mut (dyn Recorder + 'static), Name)> {
        self.observer.recorder()?;
        let name = self.name(peer);
        Some((self.observer.recorder()?, name))
    }

    /// This rank has done a transfer by its own loads and stores.
    #[inline]
    pub fn moved(&mut self, peer: Peer, what: Direct, bytes: u64) {
        if let Some((trace, peer)) = self.recorder_for(peer) {
            trace.direct(peer, what, bytes);
        }
    }

    /// A driver, a NIC or a GPU has taken over a transfer.
    pub fn offloaded(&mut self, peer: Peer, what: Direct, bytes: u64) {
        let direction = if what == Direct::Get { Direction::Received } else { Direction::Sent };
        self.tally(peer).count(direction, (Kind::Offloaded as usize, bytes));
        self.moved(peer, what, bytes);
    }
}

impl Endpoint {
    /// Delivers a message that the fast path found no fitting handler for, as happens to all while tracing.
    #[cold]
    pub(crate) fn deliver_traced(&mut self, delivery: &Delivery<'_>) -> Verdict {
        let index = delivery.frame.header.handler();
        let Some(Some(handler)) = self.handlers.get_mut(usize::from(index)) else {
            return Verdict::Refused(Cause::NoHandler);
        };
        if !handler.takes.admits(delivery.frame.header.argument_type()) {
            return Verdict::Refused(Cause::WrongType);
        }
        if !COUNTING {
            return Verdict::Refused(Cause::NoHandler);
        }
        let peer_table = &mut self.shared.peer_table;
        peer_table.pass(delivery.peer, Direction::Received, arriving(delivery));
        let entered = peer_table.observer.enter();
        let verdict = (handler.call)(&mut self.shared, delivery);
        self.shared.peer_table.observer.leave(entered, || Some(StateId::handler(index)));
        verdict
    }
}
