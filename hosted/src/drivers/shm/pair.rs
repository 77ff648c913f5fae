//! This rank's end of its connection with one peer.

use super::doorbell;
use super::layout::Memory;
use super::pool::Pool;
use crate::sys::waiter::Waker;
use crate::sys::{SharedMemory, Word};
use amring_core::driver::{
    Consumed, Doorbell, Lane, Mapping, Reader, RxBatch, TxBuffer, Writer, frame_bytes_max,
};
use amring_core::{Peer, Span};
use std::sync::atomic::{Ordering, compiler_fence};

/// Longer payloads go through the pool, where the reader need not zero them.
const INLINE_BYTES_MAX: usize = 112;

struct Inbound {
    reader: Reader,
    pool: Span,
    payloads_released: Span,
    payloads: u32,
}

enum Segment {
    Unknown,
    Asked,
    Known(Option<SharedMemory>),
}

pub(super) struct Pair {
    inbound: [Inbound; 2],
    pub was_used: bool,
    /// Whether `membarrier` reaches the peer.
    pub is_fenced: bool,
    pub peer: Peer,
    outbound: [Writer; 2],
    pub theirs: Memory,
    /// Keeps the inbound rings mapped.
    _ours: Memory,
    /// This rank's slot in the peer's memory.
    slot: u32,
    doorbell: Word,
    waker: Waker,
    segment: Segment,
}

impl Pair {
    pub fn new(ours: &Memory, peer: Peer, theirs: Memory, slot: u32, waker: Waker, is_fenced: bool) -> Self {
        let inbound = Lane::BOTH.map(|lane| Inbound {
            reader: Reader::new(ours.ring(peer.0, lane)),
            pool: theirs.pool(lane),
            payloads_released: ours.payloads_released(peer.0, lane),
            payloads: 0,
        });
        #[allow(unsafe_code)]
        // SAFETY: the pair keeps the mapping for as long as the driver, and so its transmit buffers, exist.
        let doorbell = unsafe { Doorbell::new(theirs.doorbell(slot)) };
        let outbound =
            Lane::BOTH.map(|lane| Writer::new(theirs.ring(slot, lane), INLINE_BYTES_MAX, doorbell));
        Self {
            inbound,
            was_used: false,
            is_fenced,
            peer,
            outbound,
            doorbell: theirs.bell_word(slot),
            theirs,
            _ours: ours.clone(),
            slot,
            waker,
            segment: Segment::Unknown,
        }
    }

    pub fn reserve(
        &mut self,
        lane: Lane,
        payload_bytes: usize,
        tx_buffer: &mut TxBuffer,
        pool: &mut Pool,
    ) -> bool {
        if payload_bytes > INLINE_BYTES_MAX && !pool.can_take(self.peer, payload_bytes) {
            return false;
        }
        let bytes = frame_bytes_max(payload_bytes.min(INLINE_BYTES_MAX));
        if tx_buffer.room() >= bytes {
            return true;
        }
        let before = tx_buffer.cursor();
        let reserved = self.outbound[lane as usize].reserve(tx_buffer, bytes);
        if tx_buffer.cursor() != before {
            self.ring_if_asked();
        }
        reserved
    }

    /// The peer's count of this rank's pooled payloads that it has finished with.
    pub fn payloads_released(&self, lane: Lane) -> Span {
        self.theirs.payloads_released(self.slot, lane)
    }

    #[inline]
    pub fn batch(&self, lane: Lane) -> Option<RxBatch> {
        let Inbound { reader, pool, .. } = &self.inbound[lane as usize];
        reader.is_ready().then(|| RxBatch { peer: self.peer, lane, frames: reader.frames(), pool: *pool })
    }

    pub fn has_frames(&self) -> bool {
        self.inbound.iter().any(|inbound| inbound.reader.is_ready())
    }

    #[inline]
    pub fn release(&mut self, lane: Lane, consumed: Consumed) {
        self.was_used = true;
        let inbound = &mut self.inbound[lane as usize];
        if consumed.pooled > 0 {
            inbound.payloads = inbound.payloads.wrapping_add(consumed.pooled);
            // Release: pairs with the acquire in `Pool::can_take`.
            inbound.payloads_released.store(inbound.payloads, Ordering::Release);
        }
        if inbound.reader.release(consumed.bytes) || consumed.pooled > 0 {
            self.ring_if_asked();
        }
    }

    #[inline]
    pub fn ring_if_asked(&self) {
        compiler_fence(Ordering::SeqCst);
        if self.doorbell.load(Ordering::Relaxed) == 0 {
            self.ring();
        }
    }

    pub fn ring(&self) {
        doorbell::ring(&self.theirs, self.slot, &self.waker);
    }

    /// The peer's segment. The first call has `ask` fetch it.
    pub fn segment(&mut self, ask: impl FnOnce()) -> Mapping {
        match &self.segment {
            Segment::Known(Some(memory)) => Mapping::Mapped(memory.span()),
            Segment::Known(None) => Mapping::Unmapped,
            Segment::Asked => Mapping::Pending,
            Segment::Unknown => {
                ask();
                self.segment = Segment::Asked;
                Mapping::Pending
            }
        }
    }

    /// The segment's mapping, which has to outlive the pair: the user may have its address.
    pub fn take_segment(&mut self) -> Option<SharedMemory> {
        if let Segment::Known(memory) = &mut self.segment { memory.take() } else { None }
    }

    pub fn set_segment(&mut self, memory: Option<SharedMemory>) {
        if matches!(self.segment, Segment::Asked) {
            self.segment = Segment::Known(memory);
        }
    }
}
