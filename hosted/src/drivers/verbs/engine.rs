//! This endpoint's puts, gets and atomics on one peer, as RDMA.
//!
//! They have a connection to themselves, in this direction only, because a device answers a stale key by ending
//! the connection. No write or atomic after the refused request has then run, so the rest is posted again on a new
//! one, and the refused request ends as its region's entry in the peer's table now says.

use super::bounce::Slot;
use super::context::Registration;
use super::piece::{ATOMIC_BYTES, Order, Piece};
use super::queues::{CHAIN_MAX, Chain, QueuePair, Work};
use super::regions::{Key, SLOTS, Table};
use super::resources::{ENDED_MAX, Ended, Resources};
use super::send_queue::SendQueue;
use super::sys::{IBV_SEND_FENCE, IBV_WR_RDMA_READ};
use amring_core::driver::{Posted, RegionId, Transfer};
use amring_core::{Atomic, Error, Peer};
use std::collections::VecDeque;
use std::io;

/// A longer transfer takes a device more time than its own post does.
const GATHERED_BYTES_MAX: usize = 1024;

/// A work request that has been posted.
enum Request {
    /// With the address of the region whose key it bears.
    Piece(Piece, u64),
    Lookup(RegionId, Slot),
}

pub(super) struct Engine {
    pub queue: SendQueue,
    /// Whether the peer's end is known to be ready.
    pub is_ready: bool,
    pub table: Table,
    peer: Peer,
    /// By slot, as they were last read.
    keys: Box<[Key; SLOTS]>,
    /// The region whose key is to be read next, and whether a key is being read.
    wanted: Option<RegionId>,
    is_looking_up: bool,
    /// The key has been read for the sake of the first waiting piece, so that piece fails if it does not fit.
    is_rechecked: bool,
    /// The address of the latest region whose key the peer's device refused.
    refused: Option<u64>,
    /// Whether the latest piece to be posted was a get's.
    was_get: bool,
    /// What an earlier piece of the present order failed with.
    failure: Option<Error>,
    waiting: VecDeque<Piece>,
    posted: VecDeque<Request>,
}

impl Engine {
    pub fn new(peer: Peer, pair: QueuePair) -> Self {
        Self {
            waiting: VecDeque::with_capacity(2 * pair.depth),
            posted: VecDeque::with_capacity(pair.depth),
            queue: SendQueue::new(pair),
            is_ready: false,
            table: Table::default(),
            peer,
            keys: Box::new([Key::default(); SLOTS]),
            wanted: None,
            is_looking_up: false,
            is_rechecked: false,
            refused: None,
            was_get: false,
            failure: None,
        }
    }

    #[inline]
    fn key(&mut self, region: RegionId) -> &mut Key {
        &mut self.keys[region.slot() % SLOTS]
    }

    /// Whether something is still to be posted.
    #[inline]
    pub fn has_backlog(&self) -> bool {
        !self.waiting.is_empty() || self.wanted.is_some()
    }

    /// In a burst of short transfers, the latest waits for others to share its chain and its completion.
    #[inline]
    pub fn is_gathering(&self) -> bool {
        let is_short = self.waiting.back().is_some_and(|latest| latest.order.len <= GATHERED_BYTES_MAX);
        is_short && self.posted.len() >= CHAIN_MAX && self.waiting.len() < CHAIN_MAX
    }

    pub fn awaits_rkey(&self) -> bool {
        self.wanted.is_some() || self.is_looking_up
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.posted.is_empty()
    }

    /// Whether the device may still touch memory through `registration`.
    pub fn uses(&self, registration: &Registration) -> bool {
        let is_held = |piece: &Piece| piece.direct().is_some_and(|memory| registration.holds(memory));
        self.posted.iter().any(|request| matches!(request, Request::Piece(piece, _) if is_held(piece)))
    }

    /// Takes a transfer, once the peer's table has said that RDMA reaches its region. A pump follows.
    #[inline]
    pub fn start(
        &mut self,
        transfer: &Transfer,
        atomic: Option<Atomic<u64>>,
        resources: &mut Resources,
    ) -> Posted {
        let key = *self.key(transfer.region);
        if !key.is_for(transfer.region) {
            self.wanted = Some(transfer.region).filter(|_| !self.is_looking_up);
            return Posted::Full;
        }
        let is_aligned = key.address.wrapping_add(transfer.offset).is_multiple_of(ATOMIC_BYTES as u64);
        if key.needs_frames() || atomic.is_some() && !is_aligned {
            return Posted::Declined;
        }
        let has_room = self.waiting.len() < self.queue.pair.depth && resources.ended.len() < ENDED_MAX;
        let Some(piece) = has_room.then(|| Piece::new(transfer, atomic, resources)).flatten() else {
            return Posted::Full;
        };
        self.waiting.push_back(piece);
        Posted::Started
    }

    /// Posts what there is room for.
    pub fn pump(&mut self, resources: &mut Resources) -> io::Result<()> {
        while self.is_ready && self.has_backlog() {
            let (mut chain, room) = (Chain::new(), self.queue.room(&resources.places));
            while chain.len() < room {
                let Some(work) = self.next_piece(resources).or_else(|| self.next_lookup(resources)) else {
                    break;
                };
                chain.extend([work]);
            }
            self.queue.post(&mut chain, true, &mut resources.places)?;
            if chain.len() < CHAIN_MAX {
                break;
            }
        }
        Ok(())
    }

    #[inline]
    fn next_piece(&mut self, resources: &mut Resources) -> Option<Work> {
        let key = self.key_of_first(resources)?;
        let first = self.waiting.front_mut()?;
        let (piece, work) = first.cut(self.peer, &self.queue, resources)?;
        if first.is_empty() {
            self.waiting.pop_front();
        }
        // A device may run what follows a read before it, and refuse the read only then.
        let follows_get = std::mem::replace(&mut self.was_get, piece.is_get()) && !self.posted.is_empty();
        let flags = work.flags | if follows_get && !piece.is_get() { IBV_SEND_FENCE } else { 0 };
        self.posted.push_back(Request::Piece(piece, key.address));
        Some(Work {
            remote_address: key.address + work.remote_address,
            remote_key: key.remote_key,
            flags,
            ..work
        })
    }

    /// A key that opens all of the first waiting order, so that a bad one touches nothing. A remembered key may
    /// be out of date, so an order fails only by one that was read after it had come first.
    #[inline]
    fn key_of_first(&mut self, resources: &mut Resources) -> Option<Key> {
        loop {
            let Order { region, offset, len, .. } = self.waiting.front()?.order;
            let key = *self.key(region);
            match key.check(region, offset, len as u64) {
                Ok(()) => {
                    self.is_rechecked = false;
                    return Some(key);
                }
                Err(_) if !self.posted.is_empty() => return None,
                Err(_) if !self.is_rechecked => {
                    self.wanted = Some(region);
                    return None;
                }
                Err(error) => {
                    let piece = self.waiting.pop_front()?;
                    (self.is_rechecked, self.failure) = (false, Some(error));
                    // The next transfer asks again, since a segment may come into being.
                    if region == RegionId::SEGMENT {
                        *self.key(region) = Key::default();
                    }
                    self.finish(piece, resources);
                }
            }
        }
    }

    fn next_lookup(&mut self, resources: &mut Resources) -> Option<Work> {
        let region = self.wanted.filter(|_| !self.is_looking_up)?;
        let slot = resources.bounce.take(self.peer, size_of::<Key>())?;
        let work = Work {
            opcode: IBV_WR_RDMA_READ,
            local: resources.bounce.element(&slot),
            remote_address: self.table.address + Table::offset(region) as u64,
            remote_key: self.table.remote_key,
            ..Work::default()
        };
        self.is_rechecked =
            self.posted.is_empty() && self.waiting.front().is_some_and(|first| first.order.region == region);
        (self.wanted, self.is_looking_up) = (None, true);
        self.posted.push_back(Request::Lookup(region, slot));
        Some(work)
    }

    #[inline]
    fn finish(&mut self, mut piece: Piece, resources: &mut Resources) {
        let (ticket, is_last) = (piece.order.ticket, piece.is_last());
        piece
            .slot
            .take_if(|_| self.failure.is_some())
            .into_iter()
            .for_each(|slot| resources.bounce.give_back(slot));
        let data = piece.land(resources);
        if is_last {
            let result = self.failure.take().map_or(Ok(data), Err);
            resources.ended.push_back(Ended { peer: self.peer, ticket, result });
        }
    }

    /// Request `id` has succeeded, and all before it. False if the peer's table offers a key that its device
    /// has refused.
    #[inline]
    pub fn end(&mut self, id: u64, resources: &mut Resources) -> bool {
        let mut is_sound = true;
        for _ in 0..self.queue.end(id, &mut resources.places) {
            match self.posted.pop_front() {
                Some(Request::Piece(piece, _)) => self.finish(piece, resources),
                Some(Request::Lookup(region, slot)) => {
                    let key = Key::read(slot.bytes, region);
                    is_sound &= self.refused != Some(key.address);
                    (*self.key(region), self.is_looking_up) = (key, false);
                    resources.bounce.give_back(slot);
                }
                None => {}
            }
        }
        is_sound
    }

    /// The peer's device has refused the key of request `id`, so `pair` takes over. False if that was the key
    /// of the table itself.
    pub fn renew(&mut self, id: u64, pair: QueuePair, resources: &mut Resources) -> bool {
        let is_sound = self.end(id.saturating_sub(1), resources);
        let Some(&Request::Piece(ref piece, address)) = self.posted.front().filter(|_| is_sound) else {
            return false;
        };
        *self.key(piece.order.region) = Key::default();
        self.refused = Some(address);
        self.recall(resources);
        self.queue = SendQueue::new(pair);
        true
    }

    /// Stops the device, and puts what was posted back in front of what waits.
    fn recall(&mut self, resources: &mut Resources) {
        self.queue.pair.stop();
        self.queue.end(u64::MAX, &mut resources.places);
        (self.is_ready, self.is_looking_up, self.is_rechecked) = (false, false, false);
        while let Some(request) = self.posted.pop_back() {
            match request {
                Request::Piece(piece, _) => self.waiting.push_front(piece),
                Request::Lookup(_, slot) => resources.bounce.give_back(slot),
            }
        }
    }

    /// Drops every transfer, with no event. Only a queue pair that is destroyed is sure to touch no memory.
    pub fn close(mut self, resources: &mut Resources) {
        self.recall(resources);
        drop(self.queue);
        self.waiting
            .into_iter()
            .filter_map(|piece| piece.slot)
            .for_each(|slot| resources.bounce.give_back(slot));
    }
}
