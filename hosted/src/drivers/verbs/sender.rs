//! Frames to one peer, from their outboxes to packets.

use super::bounce::Slot;
use super::credit::{Credit, Kind};
use super::queues::{CHAIN_MAX, Chain, QueuePair, Work};
use super::resources::Resources;
use super::send_queue::{Places, SendQueue};
use super::sys::IBV_WR_SEND_WITH_IMM;
use crate::drivers::PAYLOAD_BYTES_MAX;
use crate::drivers::net::{Coalescer, Outbox};
use crate::sys::error::StartError;
use amring_core::driver::{FRAME_ALIGNMENT, Lane, TxBuffer, frame_bytes_max};
use amring_core::{Peer, Span};
use std::collections::VecDeque;
use std::io;

const OUTBOX_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fin {
    NotYet,
    /// It follows the last frame.
    Due,
    Sent,
}

struct Outbound {
    outbox: Outbox,
    /// Whole frames that have their room at the peer: as many as fit a packet, or else a long one and what
    /// follows. And how much of them has left.
    run: Span,
    sent: usize,
}

pub(super) struct Sender {
    pub queue: SendQueue,
    pub credit: Credit,
    pub coalescer: Coalescer,
    /// The length of the peer's receive buffers.
    pub packet_bytes_max: usize,
    pub fin: Fin,
    peer: Peer,
    lanes: [Outbound; 2],
    /// The buffers of packets in flight, with their requests' ids.
    slots: VecDeque<(u64, Slot)>,
}

impl Sender {
    pub fn new(peer: Peer, pair: QueuePair, promised: usize) -> Result<Self, StartError> {
        let lane = || Outbox::new(OUTBOX_BYTES).map(|outbox| Outbound { outbox, run: Span::EMPTY, sent: 0 });
        Ok(Self {
            slots: VecDeque::with_capacity(pair.depth),
            queue: SendQueue::new(pair),
            credit: Credit::new(promised),
            coalescer: Coalescer::new(Box::default()),
            packet_bytes_max: 0,
            fin: Fin::NotYet,
            peer,
            lanes: [lane()?, lane()?],
        })
    }

    #[inline]
    pub fn reserve(&mut self, lane: Lane, bytes: usize, tx_buffer: &mut TxBuffer) -> bool {
        self.lanes[lane as usize].outbox.reserve(tx_buffer, bytes, OUTBOX_BYTES, &self.coalescer)
    }

    #[inline]
    pub fn waiting_bytes(&mut self) -> usize {
        self.lanes.iter_mut().map(|lane| lane.outbox.published(OUTBOX_BYTES).len()).sum()
    }

    /// The short way for what was just published, when nothing else waits: sends it if it is one inline packet.
    #[inline(always)]
    pub fn send_lone(&mut self, lane: Lane, places: &mut Places) -> io::Result<bool> {
        let outbox = &mut self.lanes[lane as usize].outbox;
        let frames = outbox.published(OUTBOX_BYTES);
        let has_room = self.credit.has_packet()
            && self.credit.has_room(lane, frames.len())
            && self.queue.room(places) > 0;
        let Some(work) = self.queue.inline(frames).filter(|_| has_room && !frames.is_empty()) else {
            return Ok(false);
        };
        outbox.consume(frames.len());
        let word = self.credit.spend(Kind::Frames(lane, true), frames.len());
        self.queue.post(&mut [packet(work, word)], false, places).map(|()| true)
    }

    /// Sends what there is credit and room for. True if nothing is left.
    pub fn pump(&mut self, resources: &mut Resources) -> io::Result<bool> {
        loop {
            let (mut chain, room) = (Chain::new(), self.queue.room(&resources.places));
            let (slots, mut is_done) = (self.slots.len(), true);
            for lane in [Lane::Reply, Lane::Request] {
                is_done &= self.cut(lane, &mut chain, room, resources);
            }
            let is_last = is_done && self.fin == Fin::Due;
            let is_due = is_last || self.credit.is_owed() && self.fin != Fin::Sent;
            if is_due && chain.len() < room && self.credit.has_packet() {
                let word = self.credit.spend(if is_last { Kind::Fin } else { Kind::Credit }, 0);
                chain.extend([packet(Work::default(), word)]);
                self.fin = if is_last { Fin::Sent } else { self.fin };
            } else {
                is_done &= !is_due;
            }
            let is_awaited = self.slots.len() > slots || self.fin == Fin::Sent;
            self.queue.post(&mut chain, is_awaited, &mut resources.places)?;
            if is_done || chain.len() < CHAIN_MAX {
                return Ok(is_done);
            }
        }
    }

    /// Adds the lane's packets to `chain`, until that has `room` of them. True if none is left.
    #[inline]
    fn cut(&mut self, lane: Lane, chain: &mut Chain, room: usize, resources: &mut Resources) -> bool {
        let outbound = &mut self.lanes[lane as usize];
        loop {
            if outbound.run.is_empty() {
                let mut run = outbound.outbox.published(frame_bytes_max(PAYLOAD_BYTES_MAX));
                if run.is_empty() {
                    return true;
                } else if run.len() > self.packet_bytes_max {
                    let first = outbound.outbox.published(self.packet_bytes_max);
                    run = if first.is_empty() { run } else { first };
                }
                if !self.credit.has_room(lane, run.len()) {
                    return false;
                }
                outbound.run = run;
            }
            if chain.len() == room || !self.credit.has_packet() {
                return false;
            }
            let rest = outbound.run.skip(outbound.sent);
            let mut bytes = rest.part(0, rest.len().min(self.packet_bytes_max));
            let inline_bytes = self.queue.pair.inline_bytes_max / FRAME_ALIGNMENT * FRAME_ALIGNMENT;
            let slot =
                (bytes.len() > inline_bytes).then(|| resources.bounce.take(self.peer, bytes.len())).flatten();
            let work = if let Some(slot) = slot {
                slot.bytes.copy_from(bytes);
                let local = resources.bounce.element(&slot);
                self.slots.push_back((self.queue.posted + 1 + chain.len() as u64, slot));
                Some(Work { local, ..Work::default() })
            } else {
                // With no buffer of its own coming back, it does not wait for those that other peers hold.
                if self.slots.is_empty() && inline_bytes > 0 {
                    bytes = bytes.part(0, bytes.len().min(inline_bytes));
                }
                self.queue.inline(bytes)
            };
            let Some(work) = work else { return false };
            let is_whole = bytes.len() == rest.len();
            chain.extend([packet(work, self.credit.spend(Kind::Frames(lane, is_whole), bytes.len()))]);
            outbound.sent += bytes.len();
            if is_whole {
                // The bytes stay where they are until the outbox is next lent, and so until they are posted.
                outbound.outbox.consume(outbound.sent);
                (outbound.run, outbound.sent) = (Span::EMPTY, 0);
            }
        }
    }

    /// Request `id` has ended, and all before it.
    #[inline]
    pub fn end(&mut self, id: u64, resources: &mut Resources) {
        self.queue.end(id, &mut resources.places);
        let ended = self.slots.partition_point(|&(user, _)| user <= id);
        self.slots.drain(..ended).for_each(|(_, slot)| resources.bounce.give_back(slot));
    }

    /// Throws away the frames for a peer that needs no more.
    pub fn discard(&mut self) {
        for outbound in &mut self.lanes {
            let bytes = outbound.outbox.published(OUTBOX_BYTES).len();
            outbound.outbox.consume(bytes);
            (outbound.run, outbound.sent) = (Span::EMPTY, 0);
        }
    }
}

#[inline]
fn packet(work: Work, word: u32) -> Work {
    Work { opcode: IBV_WR_SEND_WITH_IMM, operands: [word.into(), 0], ..work }
}
