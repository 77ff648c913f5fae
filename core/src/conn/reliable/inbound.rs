//! The receiving end of one lane.
//!
//! Bytes go straight to their place in a linear buffer, in whatever order they arrive, so a frame is always
//! in one piece. What is left after a release moves to the front when that is cheap, or needed.
//!
//! ```text
//! base ≤ handled ≤ framed ≤ received ≤ runs ≤ base + buffer.len()
//! ```

use super::serial::{Run, Runs, Serial};
use crate::Span;
use crate::wire::buffer::published_bytes;

#[derive(Debug)]
pub(super) struct Inbound {
    buffer: Span,
    frame_bytes_max: usize,
    /// The position of the buffer's first byte.
    base: Serial,
    handled: Serial,
    /// The end of the last whole frame.
    framed: Serial,
    received: Serial,
    /// The limit that the peer was last told.
    advertised: Serial,
    pub runs: Runs,
}

impl Inbound {
    pub fn new(buffer: Span, frame_bytes_max: usize, origin: Serial) -> Self {
        Self {
            buffer,
            frame_bytes_max,
            base: origin,
            handled: origin,
            framed: origin,
            received: origin,
            advertised: origin + frame_bytes_max,
            runs: Runs::default(),
        }
    }

    fn limit(&self) -> Serial {
        self.base + self.buffer.len()
    }

    fn between(&self, start: Serial, end: Serial) -> Span {
        self.buffer.part(start - self.base, end - start)
    }

    /// Whether a peer that keeps to the limit could have sent these bytes.
    pub fn admits(&self, position: Serial, len: usize) -> bool {
        self.limit() - (position + len) <= 1 << 31
    }

    /// Stores bytes that it [`admits`](Self::admits). False if they show a loss: of data, or of an answer.
    pub fn store(&mut self, position: Serial, data: &[u8]) -> bool {
        let in_order = position == self.received && self.runs.as_slice().is_empty();
        let end = position + data.len();
        if !end.is_within(self.received + 1, self.limit() + 1) {
            return false;
        }
        // The core may be reading what came before.
        let start = position.later(self.received);
        if start == self.received || self.runs.insert(Run { start, end }) {
            self.between(start, end).write(&data[start - position..]);
        }
        if start == self.received {
            self.received = self.runs.advance(end);
            self.framed += published_bytes(self.between(self.framed, self.received));
        }
        in_order
    }

    #[inline]
    pub fn frames(&self) -> Option<Span> {
        (self.handled != self.framed).then(|| self.between(self.handled, self.framed))
    }

    /// Whether what follows the last whole frame is long enough to be one, and is not.
    pub fn is_garbled(&self) -> bool {
        self.received - self.framed >= self.frame_bytes_max
    }

    pub fn release(&mut self, bytes: usize) {
        assert!(bytes <= self.framed - self.handled);
        self.handled += bytes;
        let end = self.runs.as_slice().last().map_or(self.received, |run| run.end);
        let (freed, len) = (self.handled - self.base, self.buffer.len());
        let is_cheap = end - self.handled <= freed / 8;
        if freed > 0 && (is_cheap || len - freed < self.frame_bytes_max.max(len / 2)) {
            self.buffer.copy_from(self.between(self.handled, end));
            self.base = self.handled;
        }
    }

    /// Whether the peer believes in less than half of the room that there is.
    pub fn has_news_of_room(&self) -> bool {
        let believed = self.advertised.later(self.received) - self.received;
        2 * believed < self.limit() - self.received
    }

    pub fn advertise(&mut self) -> Run {
        self.advertised = self.limit();
        Run { start: self.received, end: self.advertised }
    }
}
