//! A sender's memory for payloads that are too long for a ring, shared among all its peers on one lane.
//!
//! It is cut into chunks of one largest payload. A peer fills a chunk at a time, and a chunk is free again
//! when that peer has released its last payload, in whatever order peers do so. A peer gets another only
//! while it holds fewer than are free, so those that stop polling leave room for the rest. Chunks are
//! taken in rotation, since payloads stream fastest through more memory than a core's own cache holds.

use crate::transports::PAYLOAD_BYTES_MAX;
use amring_core::{Peer, Span};
use std::sync::atomic::Ordering;

const CHUNK_BYTES: usize = PAYLOAD_BYTES_MAX;
const CACHE_LINE: usize = 64;

/// One peer's use of a pool.
pub(super) struct Account {
    peer: Peer,
    /// The peer's count of the payloads that it has finished with, and ours of those lent.
    released: Span,
    lent: u32,
    chunk: usize,
    used: usize,
}

impl Account {
    pub fn new(peer: Peer, released: Span) -> Self {
        Self { peer, released, lent: released.load(Ordering::Relaxed), chunk: 0, used: CHUNK_BYTES }
    }
}

#[derive(Clone, Copy)]
struct Tenant {
    peer: Peer,
    released: Span,
    /// The count of its last payload in the chunk.
    until: u32,
}

pub(super) struct Pool {
    memory: Span,
    chunks: Vec<Option<Tenant>>,
    /// Chunks held, by peer.
    held: Vec<u16>,
    free: usize,
    next: usize,
}

impl Pool {
    pub fn new(memory: Span, peers: usize) -> Self {
        let chunks = memory.len() / CHUNK_BYTES;
        Self { memory, chunks: vec![None; chunks], held: vec![0; peers], free: chunks, next: 0 }
    }

    #[inline]
    fn has_room(&self, account: &Account, bytes: usize) -> bool {
        account.used + bytes <= CHUNK_BYTES
            && self.chunks[account.chunk].is_some_and(|tenant| tenant.peer == account.peer)
    }

    /// Whether [`lend`](Self::lend) would succeed.
    #[inline]
    pub fn can_lend(&mut self, account: &Account, bytes: usize) -> bool {
        let may_grow = |pool: &Self| usize::from(pool.held[account.peer.index()]) < pool.free;
        may_grow(self) || self.has_room(account, bytes) || {
            // Acquire: pairs with the release in `Pair::release`.
            self.evict(|tenant| {
                tenant.released.load(Ordering::Acquire).wrapping_sub(tenant.until) as i32 >= 0
            });
            may_grow(self)
        }
    }

    /// Room for one payload, and its offset in the pool.
    #[inline]
    pub fn lend(&mut self, account: &mut Account, bytes: usize) -> Option<(u32, Span)> {
        if !self.has_room(account, bytes) {
            self.grow(account, bytes)?;
        }
        let offset = account.chunk * CHUNK_BYTES + account.used;
        account.used += bytes.next_multiple_of(CACHE_LINE);
        account.lent = account.lent.wrapping_add(1);
        self.chunks[account.chunk] =
            Some(Tenant { peer: account.peer, released: account.released, until: account.lent });
        Some((offset as u32, self.memory.part(offset, bytes)))
    }

    fn grow(&mut self, account: &mut Account, bytes: usize) -> Option<()> {
        self.can_lend(account, bytes).then_some(())?;
        let chunk =
            (self.next..self.chunks.len()).chain(0..self.next).find(|&chunk| self.chunks[chunk].is_none())?;
        (account.chunk, account.used, self.next) = (chunk, 0, chunk + 1);
        self.held[account.peer.index()] += 1;
        self.free -= 1;
        Some(())
    }

    /// Takes back what a lost peer holds.
    pub fn forget(&mut self, peer: Peer) {
        self.evict(|tenant| tenant.peer == peer);
    }

    fn evict(&mut self, is_done: impl Fn(&Tenant) -> bool) {
        for tenant in self.chunks.iter_mut().filter_map(|chunk| chunk.take_if(|tenant| is_done(tenant))) {
            self.held[tenant.peer.index()] -= 1;
            self.free += 1;
        }
    }
}
