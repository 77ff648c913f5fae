//! The life of an operation once it is admitted: pending behind its peer's earlier ones, issued, and ended.
//!
//! While a peer has anything pending, its fast paths stay closed, so nothing overtakes.

use super::pattern::Shape;
use super::staging::Staging;
use super::wire::{Ack, UNTRACKED, Update};
use super::{Service, TransferConfig};
use crate::base::storage::Owned;
use crate::base::worklist::Worklist;
use crate::memory::gpu::DeviceSpan;
use crate::memory::region::{Pin, RegionId};
use crate::pvar::Level;
use crate::rlog::Activity;
use crate::{ARGUMENTS_MAX, Endpoint, Error, Kind, Peer, Sink, Source, Storage, Tag, Track};
use zerocopy::FromZeros;

/// What a call does when its operation cannot be issued at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Waits until the caller's buffer has been read or filled.
    Block,
    /// Refuses.
    Try,
    /// Leaves it pending.
    Queue,
}

#[derive(FromZeros)]
pub(crate) struct PeerQueue {
    pub(super) first: u32,
    pub(super) last: u32,
    pub(super) pending: u32,
    /// Issued, but not ended.
    pub(super) in_flight: u32,
    pub(super) posted: u32,
    pub(super) staged_blocks: u32,
    /// The first error of an operation that had no counter, for the next flush.
    pub(super) failure: Ack,
}

impl PeerQueue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pending == 0
    }
}

pub(super) enum Work {
    Message {
        kind: Kind,
        handler: crate::am::message::HandlerId,
        arguments: heapless::Vec<u8, { 4 * ARGUMENTS_MAX }>,
        offset: u64,
        tag: Tag,
    },
    Access {
        is_put: bool,
        region: RegionId,
        offset: u64,
        /// Whether the remote side is device memory.
        on_device: bool,
    },
    Atomic(Update),
    /// Ends the peer's mapping of a device region of this endpoint's.
    Revoke(RegionId),
    /// With `holds`, a fence: what follows stays pending until the answer has come.
    Flush {
        holds: bool,
    },
}

impl Work {
    #[inline(always)]
    pub fn activity(&self) -> Activity {
        match self {
            Self::Message { .. } => Activity::Request,
            Self::Access { is_put: true, .. } => Activity::Put,
            Self::Access { is_put: false, .. } => Activity::Get,
            Self::Atomic(_) => Activity::Atomic,
            Self::Flush { holds: true } => Activity::Fence,
            Self::Flush { holds: false } | Self::Revoke(_) => Activity::Flush,
        }
    }
}

pub(super) struct Operation<'a> {
    pub peer: Peer,
    pub work: Work,
    pub shape: Shape,
    pub source: Source<'a>,
    pub sink: Sink<'a>,
    /// The local side in place of those, if it is device memory.
    pub device: Option<DeviceSpan>,
    pub pin: Pin,
    pub track: Track,
    /// Bytes on their way, and bytes that came back as frames.
    pub sent: u64,
    pub received: u64,
    /// Whether all of it has been sent, apart from a message's closing flush.
    pub delivered: bool,
    /// The driver declined a part, so all the rest goes as frames: the last one vouches for the others.
    pub framed: bool,
    /// Frames that await an answer, and transfers that the driver has yet to finish.
    pub answers: u32,
    pub posted: u32,
    /// If a device does that work, how many copies it will then have finished.
    pub copies: u64,
    /// The driver may still read the source.
    pub source_in_use: bool,
    pub error: Option<Error>,
    pub issued: bool,
    /// Whether the counters of `track` have been raised. A lowered one is taken out of `track`.
    pub counted: bool,
    pub staged_blocks: u64,
}

impl<'a> Operation<'a> {
    #[inline]
    pub fn new(peer: Peer, work: Work, track: Track) -> Self {
        Self {
            peer,
            work,
            shape: Shape::default(),
            source: crate::Span::EMPTY.into(),
            sink: Sink::NONE,
            device: None,
            pin: Pin::default(),
            track,
            sent: 0,
            received: 0,
            delivered: false,
            framed: false,
            answers: 0,
            posted: 0,
            copies: 0,
            source_in_use: false,
            error: None,
            issued: false,
            counted: false,
            staged_blocks: 0,
        }
    }

    pub fn fail(&mut self, error: Option<Error>) {
        self.error = self.error.or(error);
    }

    pub fn has_begun(&self) -> bool {
        self.sent > 0 || self.delivered
    }
}

pub(super) struct Entry {
    /// The next in its peer's queue, or the next free one.
    pub(super) next: u32,
    pub(super) operation: Option<Operation<'static>>,
}

// SAFETY: only a borrowed closure is not `Send`, and it is used only while its call blocks.
#[allow(unsafe_code)]
unsafe impl Send for Entry {}

#[derive(Default)]
pub(crate) struct Transfers {
    pub service: Option<&'static Service>,
    pub(super) entries: Owned<[Entry]>,
    pub(super) first_free: u32,
    pub(super) in_use: u32,
    /// The peers that have operations pending.
    pub(super) waiting: Worklist,
    pub(super) staging: Staging,
}

impl Transfers {
    pub(super) fn new(
        storage: &mut Storage,
        config: &TransferConfig,
        service: &'static Service,
    ) -> Result<Self, Error> {
        crate::base::error::at_most(config.long_bytes_max, u32::MAX as usize / 2)?;
        let len = config.operations_max.max(2);
        Ok(Self {
            service: Some(service),
            entries: storage.table(len, |index| Entry { next: index as u32 + 1, operation: None })?,
            first_free: 0,
            in_use: 0,
            waiting: Worklist::new(storage, len)?,
            staging: Staging::new(storage, config.long_bytes_max)?,
        })
    }

    pub fn long_bytes_max(&self) -> usize {
        self.staging.bytes_max
    }

    pub fn operations_max(&self) -> usize {
        self.entries.len()
    }

    pub fn awaited(&self) -> Option<Peer> {
        if self.in_use == 0 {
            return None;
        }
        let operation = self.entries.iter().find_map(|entry| entry.operation.as_ref())?;
        Some(operation.peer)
    }

    pub(super) fn find(&mut self, ticket: u32) -> Option<&mut Operation<'static>> {
        self.entries.get_mut(ticket as usize)?.operation.as_mut()
    }

    pub(super) fn get(&mut self, ticket: u32) -> &mut Operation<'static> {
        self.find(ticket).unwrap_or_else(|| unreachable!())
    }
}

impl Endpoint {
    /// Moves each waiting peer's queue along. Returns a count of what moved.
    pub(super) fn pump_queues(&mut self) -> usize {
        let mut work = self.pump_copies();
        for _ in 0..self.transfers.waiting.len() {
            let Some(peer) = self.transfers.waiting.pop() else { break };
            while let Some(ticket) = self.first_pending(Peer(peer)) {
                let before = self.transfers.get(ticket).sent;
                if !self.issue(ticket) {
                    work += usize::from(self.transfers.get(ticket).sent != before);
                    self.shared.peer_table.peers[peer as usize].close();
                    self.transfers.waiting.push(peer);
                    break;
                }
                self.dequeue(Peer(peer));
                self.settle(ticket);
                work += 1;
            }
        }
        work + usize::from(self.shared.devices.get().is_some_and(|devices| devices.copier.end_poll()))
    }

    fn first_pending(&self, peer: Peer) -> Option<u32> {
        let queue = &self.shared.peer_table.peers[peer.index()].queue;
        (!queue.is_empty()).then_some(queue.first)
    }

    /// Takes the first pending operation out of the queue, as issued.
    fn dequeue(&mut self, peer: Peer) {
        let queue = &mut self.shared.peer_table.peers[peer.index()].queue;
        self.transfers.get(queue.first).issued = true;
        queue.first = self.transfers.entries[queue.first as usize].next;
        (queue.pending, queue.in_flight) = (queue.pending - 1, queue.in_flight + 1);
        self.shared.peer_table.observer.lower(Level::Pending);
    }

    /// Lowers the counters whose moments have come, and ends the operation if nothing is left of it.
    pub(super) fn settle(&mut self, ticket: u32) {
        let operation = self.transfers.get(ticket);
        if !(operation.issued && operation.counted) {
            return;
        }
        let (peer, error, source_free) = (operation.peer, operation.error, !operation.source_in_use);
        let ended = operation.answers + operation.posted == 0;
        let reusable = operation.track.reusable.take_if(|_| source_free);
        let complete = operation.track.complete.filter(|_| ended);
        if ended {
            self.remove(ticket);
            self.shared.peer_table.peers[peer.index()].queue.in_flight -= 1;
            if reusable.or(complete).is_none() {
                self.remember_failure(peer, error);
            }
        }
        // Only the end reports an error, so that it is reported once.
        let error = error.filter(|_| ended);
        reusable.into_iter().chain(complete).for_each(|counter| self.counters.lower(counter, error));
    }

    /// Keeps an error that no counter took for the next flush. A loss needs no keeping: it lasts.
    pub(super) fn remember_failure(&mut self, peer: Peer, error: Option<Error>) {
        if !matches!(error, None | Some(Error::Cancelled | Error::PeerLost(_) | Error::Freed(_))) {
            let failure = &mut self.shared.peer_table.list(peer).queue.failure;
            *failure = Ack::new(UNTRACKED, failure.error().or(error));
        }
    }

    /// Frees the operation's entry and all that it held, and returns its error.
    pub(super) fn remove(&mut self, ticket: u32) -> Option<Error> {
        self.end_on_device(ticket);
        let entry = &mut self.transfers.entries[ticket as usize];
        let operation = entry.operation.as_ref()?;
        let error = operation.error;
        self.shared.regions.count(operation.pin, -1);
        self.transfers.staging.give_back(operation.staged_blocks);
        self.shared.peer_table.peers[operation.peer.index()].queue.staged_blocks -=
            operation.staged_blocks.count_ones();
        (entry.operation, entry.next) = (None, self.transfers.first_free);
        self.transfers.first_free = ticket;
        self.transfers.in_use -= 1;
        self.shared.peer_table.observer.lower(Level::Operations);
        error
    }

    /// Ends the pending operations of `peer` with `error`: all, or all but one that has begun.
    pub(super) fn purge(&mut self, peer: Peer, error: Error, spare_begun: bool) -> usize {
        let first = self.first_pending(peer);
        let spared = first.filter(|&ticket| spare_begun && self.transfers.get(ticket).has_begun());
        if let Some(ticket) = spared {
            let queue = &mut self.shared.peer_table.peers[peer.index()].queue;
            (queue.first, queue.pending) = (self.transfers.entries[ticket as usize].next, queue.pending - 1);
        }
        let mut purged = 0;
        while let Some(ticket) = self.first_pending(peer) {
            self.dequeue(peer);
            self.transfers.get(ticket).fail(Some(error));
            self.settle(ticket);
            purged += 1;
        }
        match spared {
            Some(ticket) => {
                let queue = &mut self.shared.peer_table.peers[peer.index()].queue;
                (queue.first, queue.last, queue.pending) = (ticket, ticket, 1);
            }
            None => self.transfers.waiting.remove(peer.0),
        }
        purged
    }

    /// Ends every operation on a lost peer.
    pub(super) fn fail_operations(&mut self, peer: Peer) {
        let error = self.shared.peer_table.loss(peer);
        self.unshare(peer);
        for ticket in 0..self.transfers.entries.len() as u32 {
            if let Some(operation) = self.transfers.find(ticket).filter(|operation| operation.peer == peer) {
                (operation.answers, operation.posted, operation.source_in_use) = (0, 0, false);
                operation.fail(Some(error));
                self.shared.peer_table.list(peer).unflushed = true;
                self.settle(ticket);
            }
        }
        self.purge(peer, error, false);
    }
}
