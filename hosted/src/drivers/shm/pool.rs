//! A sender's memory for payloads that are too long for a ring, shared among all its peers on one lane.
//!
//! It is cut into chunks of one largest payload. A peer fills a chunk at a time, and a chunk is free again
//! when that peer has released its last payload, in whatever order peers do so. A peer gets another only
//! while it holds fewer than are free, so those that stop polling leave room for the rest. Chunks are
//! taken in rotation, since payloads stream fastest through more memory than a core's own cache holds.

use crate::drivers::PAYLOAD_BYTES_MAX;
use amring_core::{Peer, Span};
use std::ops::Range;
use std::sync::atomic::Ordering;

const CHUNK_BYTES: usize = PAYLOAD_BYTES_MAX;
const CACHE_LINE: usize = 64;

/// One peer's use of a pool.
#[derive(Clone)]
struct Account {
    /// What is left of the chunk that it is filling, as offsets in the pool.
    room: Range<usize>,
    chunks: usize,
    /// Our count of the payloads that were reserved for it, and its count of those that it has finished with.
    reserved: u32,
    released: Span,
}

impl Account {
    const CLOSED: Self = Self { room: 0..0, chunks: 0, reserved: 0, released: Span::EMPTY };
}

#[derive(Clone, Copy)]
struct Tenant {
    peer: Peer,
    /// The count of its last payload in the chunk, once it has moved on to another.
    until: Option<u32>,
}

pub(super) struct Pool {
    memory: Span,
    /// By peer, up to the highest that is connected.
    accounts: Vec<Account>,
    chunks: Vec<Option<Tenant>>,
    free: usize,
    next: usize,
}

impl Pool {
    pub fn new(memory: Span) -> Self {
        let chunks = memory.len() / CHUNK_BYTES;
        Self { memory, accounts: Vec::new(), chunks: vec![None; chunks], free: chunks, next: 0 }
    }

    /// Opens the account of a peer that counts the payloads it has finished with in `released`.
    pub fn admit(&mut self, peer: Peer, released: Span) {
        self.accounts.resize(self.accounts.len().max(peer.index() + 1), Account::CLOSED);
        self.accounts[peer.index()] =
            Account { reserved: released.load(Ordering::Relaxed), released, ..Account::CLOSED };
    }

    /// Takes back what a lost peer holds.
    pub fn forget(&mut self, peer: Peer) {
        self.evict(|tenant, _| tenant.peer == peer);
        self.accounts.get_mut(peer.index()).into_iter().for_each(|account| *account = Account::CLOSED);
    }

    /// Whether [`take`](Self::take) would succeed.
    #[inline]
    pub fn can_take(&mut self, peer: Peer, bytes: usize) -> bool {
        self.may_grow(peer) || bytes <= self.accounts[peer.index()].room.len() || {
            self.evict(|tenant, account| {
                // Acquire: pairs with the release in `Pair::release`.
                let released = account.released.load(Ordering::Acquire);
                released.wrapping_sub(tenant.until.unwrap_or(account.reserved)) as i32 >= 0
            });
            self.may_grow(peer)
        }
    }

    #[inline]
    fn may_grow(&self, peer: Peer) -> bool {
        self.accounts[peer.index()].chunks < self.free
    }

    /// Room for one payload, and its offset in the pool.
    #[inline]
    pub fn take(&mut self, peer: Peer, bytes: usize) -> Option<(u32, Span)> {
        let account = self.accounts.get_mut(peer.index())?;
        let offset = account.room.start;
        if offset + bytes > account.room.end {
            return self.take_from_new_chunk(peer, bytes);
        }
        account.room.start = (offset + bytes + (CACHE_LINE - 1)) & !(CACHE_LINE - 1);
        account.reserved = account.reserved.wrapping_add(1);
        Some((offset as u32, self.memory.get(offset as u64, bytes as u64)?))
    }

    #[cold]
    fn take_from_new_chunk(&mut self, peer: Peer, bytes: usize) -> Option<(u32, Span)> {
        let is_open = !self.accounts[peer.index()].released.is_empty();
        (is_open && bytes <= CHUNK_BYTES && self.can_take(peer, bytes)).then_some(())?;
        let chunk =
            (self.next..self.chunks.len()).chain(0..self.next).find(|&chunk| self.chunks[chunk].is_none())?;
        let account = &mut self.accounts[peer.index()];
        if let Some(last) = account.room.end.checked_sub(1) {
            self.chunks[last / CHUNK_BYTES] = Some(Tenant { peer, until: Some(account.reserved) });
        }
        self.chunks[chunk] = Some(Tenant { peer, until: None });
        (account.room, account.chunks) = (chunk * CHUNK_BYTES..(chunk + 1) * CHUNK_BYTES, account.chunks + 1);
        (self.free, self.next) = (self.free - 1, chunk + 1);
        self.take(peer, bytes)
    }

    fn evict(&mut self, is_done: impl Fn(Tenant, &Account) -> bool) {
        for chunk in &mut self.chunks {
            let Some(tenant) = chunk.take_if(|tenant| is_done(*tenant, &self.accounts[tenant.peer.index()]))
            else {
                continue;
            };
            let account = &mut self.accounts[tenant.peer.index()];
            if tenant.until.is_none() {
                account.room = 0..0;
            }
            (account.chunks, self.free) = (account.chunks - 1, self.free + 1);
        }
    }
}
