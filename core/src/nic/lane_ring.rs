//! One lane to one peer: a ring out and a ring in. Positions count bytes, and wrap at 2³².

use super::Loss;
use crate::Span;
use crate::driver::{Doorbell, FRAME_ALIGNMENT, Ring, TxBuffer, Writer, frame_bytes_max};
use core::sync::atomic::Ordering;

/// What one side writes of a channel.
#[derive(Clone, Copy)]
pub(super) struct End {
    pub ring: Span,
    /// Two words: how far it has written its own ring, and how far it has read the other.
    pub positions: Span,
}

pub(super) struct LaneRing {
    mine: End,
    theirs: End,
    /// Made at the first send, by when the other side has set its positions.
    writer: Option<Writer>,
    written: u32,
    read: u32,
}

impl LaneRing {
    pub const CLOSED: Self = {
        let end = End { ring: Span::EMPTY, positions: Span::EMPTY };
        Self { mine: end, theirs: end, writer: None, written: 0, read: 0 }
    };

    /// Both rings have the same length. A channel to oneself has the same end twice.
    pub fn open(&mut self, mine: End, theirs: End) {
        (self.mine, self.theirs) = (mine, theirs);
        // One lap short of the wrap, so that every session crosses it.
        let start = mine.ring.len().wrapping_neg();
        self.publish(start);
        self.release(start);
    }

    fn offset(&self, position: u32) -> usize {
        position as usize & (self.mine.ring.len() - 1)
    }

    /// Even a refusal may leave a frame that skips the ring's end to be published.
    pub fn reserve(
        &mut self,
        tx_buffer: &mut TxBuffer,
        payload_bytes: usize,
        payload_bytes_max: usize,
    ) -> bool {
        let ring = || Ring::new(self.mine.ring, self.theirs.positions.skip(4));
        let writer =
            self.writer.get_or_insert_with(|| Writer::new(ring(), payload_bytes_max, Doorbell::ALWAYS));
        writer.reserve(tx_buffer, frame_bytes_max(payload_bytes))
    }

    /// The frames that `tx_buffer` has taken since the last [`publish`](Self::publish).
    pub fn unpublished(&self, tx_buffer: &TxBuffer) -> Span {
        let cursor = tx_buffer.cursor().addr().wrapping_sub(self.mine.ring.as_ptr().addr()) as u32;
        self.mine.ring.part(self.offset(self.written), self.offset(cursor.wrapping_sub(self.written)))
    }

    pub fn publish(&mut self, bytes: usize) {
        self.written = self.written.wrapping_add(bytes as u32);
        // Release: pairs with the acquire in `arrived`.
        self.mine.positions.store(self.written, Ordering::Release);
    }

    /// The published frames that are unread, as far as the ring's end.
    pub fn arrived(&self) -> Result<Span, Loss> {
        let bytes = self.theirs.positions.load(Ordering::Acquire).wrapping_sub(self.read) as usize;
        if bytes > self.theirs.ring.len() || !bytes.is_multiple_of(FRAME_ALIGNMENT) {
            return Err(Loss::Garbled);
        }
        let rest = self.theirs.ring.skip(self.offset(self.read));
        Ok(rest.part(0, bytes.min(rest.len())))
    }

    pub fn release(&mut self, bytes: usize) {
        self.read = self.read.wrapping_add(bytes as u32);
        // Release: pairs with the acquire in `Writer::reserve`.
        self.mine.positions.skip(4).store(self.read, Ordering::Release);
    }
}
