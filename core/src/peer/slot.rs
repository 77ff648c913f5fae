//! Sending in steps: finding room for a frame, filling its payload, and publishing it.

use super::{Head, PeerTable};
use crate::driver::Lane;
use crate::wire::frame::{HEAD_BYTES_MAX, Type, aligned, head_bytes};
use crate::{Error, Peer, Span};

/// Room for one frame. It is published or abandoned before the peer table is used again.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    peer: Peer,
    lane: Lane,
    head_bytes: usize,
    pool_offset: Option<u32>,
    payload: Span,
}

impl Slot {
    #[allow(unsafe_code)]
    #[inline]
    pub fn payload(&mut self) -> &mut [u8] {
        // SAFETY: the driver lent this memory, and nobody reads it before the frame is published.
        unsafe { core::slice::from_raw_parts_mut(self.payload.as_ptr(), self.payload.len()) }
    }
}

impl PeerTable {
    pub(super) fn send_slowly(
        &mut self,
        peer: Peer,
        lane: Lane,
        head: Head<'_>,
        payload: Span,
    ) -> Result<(), Error> {
        let mut slot = self.reserve(peer, lane, head.words(), payload.len())?;
        slot.payload.copy_from(payload);
        self.publish(&mut slot, head, payload.len());
        Ok(())
    }

    /// As [`send`](Self::send), with a payload that `fill` writes. That may be the user's code.
    #[inline]
    pub fn send_with(
        &mut self,
        peer: Peer,
        lane: Lane,
        head: Head<'_>,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Error> {
        let mut slot = self.reserve(peer, lane, head.words(), len)?;
        self.hold(slot);
        fill(slot.payload());
        self.publish(&mut slot, head, len);
        Ok(())
    }

    /// Finds room for a frame of at most this many words and payload bytes.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn reserve(&mut self, peer: Peer, lane: Lane, words: usize, len: usize) -> Result<Slot, Error> {
        debug_assert!(len <= self.payload_bytes_max && head_bytes(words + 1) <= HEAD_BYTES_MAX);
        self.abandon();
        self.reply_credit.spend_buffer();
        if !self.live(peer)?.tx_buffers[lane as usize].fits(len) {
            self.open_buffer(peer, lane, len)?;
        }
        let tx_buffer = &self.peers[peer.index()].tx_buffers[lane as usize];
        if len <= tx_buffer.inline_bytes_max() {
            let head_bytes = head_bytes(words);
            let payload = tx_buffer.next(head_bytes + len).ok_or(Error::Full)?.skip(head_bytes);
            return Ok(Slot { peer, lane, head_bytes, pool_offset: None, payload });
        }
        let (offset, payload) = self.transport.reserve_payload(peer, lane, len).ok_or(Error::Full)?;
        if lane == Lane::Reply {
            self.reply_credit.withdraw();
        }
        let payload = payload.part(0, len);
        Ok(Slot { peer, lane, head_bytes: head_bytes(words + 1), pool_offset: Some(offset), payload })
    }

    /// Closes the slot's transmit buffer while code that may panic, or forget the slot, fills it.
    #[inline]
    pub fn hold(&mut self, slot: Slot) {
        let tx_buffer = &mut self.peers[slot.peer.index()].tx_buffers[slot.lane as usize];
        self.held = Some((slot, tx_buffer.room()));
        tx_buffer.close();
    }

    /// Gives up the held slot, if there is one, and leaves its transmit buffer closed.
    #[inline]
    pub fn abandon(&mut self) {
        if let Some((slot, _)) = self.held {
            self.abandon_held(slot);
        }
    }

    #[cold]
    fn abandon_held(&mut self, mut slot: Slot) {
        if slot.pool_offset.is_some() {
            // The driver counts pooled frames to learn when their memory is free.
            self.publish(&mut slot, Head::library(Type::Skip, &[]), 0);
            self.peers[slot.peer.index()].tx_buffers[slot.lane as usize].close();
        } else {
            slot.payload.zero();
            self.held = None;
        }
    }

    /// Sends the slot with the first `len` bytes of its payload.
    #[inline]
    pub fn publish(&mut self, slot: &mut Slot, head: Head<'_>, len: usize) {
        self.publishing(slot.peer, slot.lane, head, len);
        let tx_buffer = &mut self.peers[slot.peer.index()].tx_buffers[slot.lane as usize];
        if let Some((_, room)) = self.held.take() {
            tx_buffer.reopen(room);
        }
        let inline_bytes = if slot.pool_offset.is_some() { 0 } else { aligned(len) };
        let Some(frame) = tx_buffer.next(slot.head_bytes + inline_bytes) else { unreachable!() };
        let mut header = head.write(frame, slot.head_bytes, len);
        if let Some(offset) = slot.pool_offset {
            frame.skip(slot.head_bytes - 4).write(&offset.to_le_bytes());
            header = header.pooled();
        } else if len < slot.payload.len() {
            // A ring's free space must read as zero.
            slot.payload.skip(len).zero();
        }
        if tx_buffer.publish(frame, header) {
            self.kick(slot.peer, slot.lane);
        }
    }
}
