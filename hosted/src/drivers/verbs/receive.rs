//! Packets as they arrive: the buffers that all peers share, and each lane's unhandled frames.
//!
//! A packet is handled in its buffer if its lane is empty. Otherwise it is copied and its buffer posted again,
//! so frames that have to wait never keep another peer's packets out.

use super::credit::{LANE_BYTES, PACKETS_MAX, PACKETS_MIN};
use super::device::{Device, Pinned};
use super::queues::{CHAIN_MAX, ReceiveQueue};
use super::sys::ibv_sge;
use crate::drivers::net::Inbox;
use crate::sys::error::{Doing, StartError};
use amring_core::Span;
use amring_core::driver::FRAME_ALIGNMENT;
use std::io;
use std::sync::Arc;

/// Set in the id of a receive, beside its buffer's index.
pub(super) const RECEIVE: u64 = 1 << 63;
/// Buffers that are promised to nobody: those whose frames are handled in place, and a chain to post. So one that
/// has been filled is replaced at once, and its credit returned.
const IN_PLACE_MAX: usize = 16;
const SPARE: usize = IN_PLACE_MAX + CHAIN_MAX;
/// The lengths that buffers may have. A job of many ranks gets more and shorter ones.
const BUFFER_BYTES: [usize; 4] = [8 << 10, 4 << 10, 2 << 10, 1 << 10];
/// Shares are kept for this many endpoints beside the ranks' own.
const FURTHER_PEERS: usize = 2;

pub(super) struct Buffers {
    pub queue: Arc<ReceiveQueue>,
    pub count: usize,
    pub bytes: usize,
    memory: Pinned,
    /// The latest to come back is posted first, and no more than are promised, so that few pages are in use.
    unposted: Vec<(u64, ibv_sge)>,
    posted: usize,
    in_place: usize,
    promised: usize,
    /// How many more ranks may yet connect.
    expected: usize,
}

impl Buffers {
    pub fn new(device: &Device, pool_bytes: usize, ranks: usize) -> Result<Self, StartError> {
        let limits = &device.context.limits;
        let most = limits.max_srq_wr.min(limits.max_cqe / 2) as usize;
        let needed = (SPARE + PACKETS_MIN * (ranks + FURTHER_PEERS)).min(most);
        let bytes =
            BUFFER_BYTES.into_iter().find(|bytes| pool_bytes / bytes >= needed).unwrap_or(BUFFER_BYTES[3]);
        let count = (pool_bytes / bytes).min(most);
        if count < SPARE + PACKETS_MIN {
            return Err(StartError::new(format!(
                "{} takes only {most} receive buffers",
                device.context.name
            )));
        }
        let memory = device.pinned(count * bytes, 0)?;
        let queue = ReceiveQueue::new(&device.context, count).doing("make a shared receive queue")?;
        let unposted = Vec::with_capacity(count);
        let mut buffers = Self {
            queue,
            count,
            bytes,
            memory,
            unposted,
            posted: 0,
            in_place: 0,
            promised: 0,
            expected: ranks,
        };
        (0..count as u64).rev().for_each(|index| buffers.recycle(RECEIVE | index));
        Ok(buffers)
    }

    /// Posts an equal share of what is left, for a new connection.
    pub fn promise(&mut self, is_rank: bool) -> Result<usize, StartError> {
        let share = (self.count - SPARE).saturating_sub(self.promised) / (self.expected + FURTHER_PEERS);
        let share = share.clamp(PACKETS_MIN, PACKETS_MAX);
        (self.promised, self.expected) = (self.promised + share, self.expected - usize::from(is_rank));
        self.post().doing("post receive buffers").map(|()| share)
    }

    pub fn withdraw(&mut self, promised: usize) {
        self.promised -= promised;
    }

    /// If so, the device itself has to hold senders back whenever all send at once.
    pub fn is_overpromised(&self) -> bool {
        self.promised + SPARE > self.count
    }

    #[inline]
    pub fn buffer(&self, id: u64) -> Span {
        self.memory.memory.part((id & !RECEIVE) as usize * self.bytes, self.bytes)
    }

    #[inline]
    pub fn recycle(&mut self, id: u64) {
        self.unposted.push((id, self.memory.element(self.buffer(id))));
    }

    /// The device has taken a buffer from the queue.
    #[inline]
    pub fn count_taken(&mut self) {
        self.posted -= 1;
    }

    /// Posts whole chains, until the queue has what is promised.
    #[inline]
    pub fn post(&mut self) -> io::Result<()> {
        while self.posted < self.promised
            && let Some(start) = self.unposted.len().checked_sub(CHAIN_MAX)
        {
            self.queue.post(&mut self.unposted[start..])?;
            self.unposted.truncate(start);
            self.posted += CHAIN_MAX;
        }
        Ok(())
    }
}

/// The frames of one peer and lane. Those in place come first. A batch that the core has stays where it is,
/// whatever arrives.
pub(super) struct Inbound {
    in_place: Option<(u64, Span)>,
    inbox: Inbox,
    /// How much of the inbox is whole frames.
    whole: usize,
    /// Whether it is among the lanes that rounds offer.
    pub is_listed: bool,
}

impl Inbound {
    pub fn new() -> Result<Self, StartError> {
        Ok(Self { in_place: None, inbox: Inbox::new(2 * LANE_BYTES)?, whole: 0, is_listed: false })
    }

    /// Takes a packet and its buffer. False if the peer has broken the rules.
    #[inline]
    pub fn arrive(&mut self, id: u64, packet: Span, is_whole: bool, buffers: &mut Buffers) -> bool {
        let len = self.inbox.bytes().len() + packet.len();
        let is_sound = !packet.is_empty() && len <= LANE_BYTES && len.is_multiple_of(FRAME_ALIGNMENT);
        let is_alone = is_whole && len == packet.len() && self.in_place.is_none();
        if is_sound && is_alone && buffers.in_place < IN_PLACE_MAX {
            (self.in_place, buffers.in_place) = (Some((id, packet)), buffers.in_place + 1);
            return true;
        }
        if is_sound {
            self.inbox.room().copy_from(packet);
            self.inbox.fill(packet.len());
            self.whole = if is_whole { len } else { self.whole };
        }
        buffers.recycle(id);
        is_sound
    }

    #[inline]
    pub fn frames(&self) -> Span {
        self.in_place.map_or_else(|| self.inbox.bytes().part(0, self.whole), |(_, frames)| frames)
    }

    /// The first `bytes` of the frames have been handled.
    #[inline]
    pub fn release(&mut self, bytes: usize, buffers: &mut Buffers) {
        match &mut self.in_place {
            Some((_, frames)) if bytes < frames.len() => *frames = frames.skip(bytes),
            Some((id, _)) => {
                buffers.recycle(*id);
                (self.in_place, buffers.in_place) = (None, buffers.in_place - 1);
            }
            None => {
                self.inbox.consume(bytes);
                self.inbox.settle(LANE_BYTES);
                self.whole -= bytes;
            }
        }
    }

    /// Throws the frames away.
    pub fn clear(&mut self, buffers: &mut Buffers) {
        (0..2).for_each(|_| self.release(self.frames().len(), buffers));
    }
}
