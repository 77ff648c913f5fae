//! The sending end of one lane.
//!
//! Frames are built in the buffer and stay there until acknowledged. None wraps: a lap ends early, and the
//! lane's positions go on with the next lap's first byte, so the unused end is never sent.
//!
//! ```text
//! acked ≤ resend ≤ lost ≤ sent ≤ written, and sent ≤ limit
//! ```

use super::BUFFER_BYTES_MAX;
use super::serial::{Run, Runs, Serial};
use crate::Span;

/// What a transmit buffer holds beyond the frame that was asked for. A lane that keeps up starts a new lap with each
/// one, so it touches no more of its memory than this.
const SPARE_BYTES: usize = 32 << 10;

#[derive(Debug)]
pub(super) struct Outbound {
    buffer: Span,
    /// The positions of the buffer's first byte, in this lap and the one before.
    lap: Serial,
    last_lap: Serial,
    acked: Serial,
    /// From here to `lost`, whatever no run covers is to be sent again.
    resend: Serial,
    lost: Serial,
    sent: Serial,
    written: Serial,
    /// Where the peer's room ends.
    limit: Serial,
    /// Losses before this have already slowed the connection.
    excused: Serial,
    runs: Runs,
    /// How often bytes were found lost since `acked` last moved.
    pub setbacks: u32,
}

impl Outbound {
    /// Until the peer says more, it has room for `frame_bytes_max`.
    pub fn new(buffer: Span, frame_bytes_max: usize, origin: Serial) -> Self {
        Self {
            buffer,
            lap: origin,
            last_lap: origin,
            acked: origin,
            resend: origin,
            lost: origin,
            sent: origin,
            written: origin,
            limit: origin + frame_bytes_max,
            excused: origin,
            runs: Runs::default(),
            setbacks: 0,
        }
    }

    /// Frames now reach up to the address `end`, in the room that was last given.
    #[inline]
    pub fn publish(&mut self, end: usize) {
        let offset = end.wrapping_sub(self.buffer.as_ptr().addr());
        assert!((self.written - self.lap..=self.buffer.len()).contains(&offset));
        self.written = self.lap + offset;
    }

    /// The room for the next frames: `bytes` or more, if there is that much in one piece.
    pub fn room(&mut self, bytes: usize) -> Span {
        let fits_at_end = self.buffer.len() - (self.written - self.lap) >= bytes;
        if self.is_drained() || (!fits_at_end && self.acked >= self.lap + bytes) {
            (self.last_lap, self.lap) = (self.lap, self.written);
        }
        let end = if self.acked < self.lap { self.acked - self.last_lap } else { self.buffer.len() };
        let start = self.written - self.lap;
        self.buffer.part(start, (end - start).min(bytes + SPARE_BYTES))
    }

    pub fn sent(&self) -> Serial {
        self.sent
    }

    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        self.written - self.sent
    }

    pub fn is_drained(&self) -> bool {
        self.acked == self.written
    }

    /// Whether the peer has yet to acknowledge something before `position`, an earlier value of `sent`.
    pub fn lacks(&self, position: Serial) -> bool {
        self.acked < position
    }

    /// Whether only word from the peer can move the lane on.
    pub fn awaits_peer(&self) -> bool {
        self.acked != self.sent || (self.sent == self.limit && !self.is_drained())
    }

    pub fn bytes_in_flight(&self) -> usize {
        if self.acked == self.sent {
            return 0;
        }
        self.runs.missing_bytes(self.acked, self.resend) + self.runs.missing_bytes(self.lost, self.sent)
    }

    pub fn next_lost(&self) -> Option<Run> {
        if self.resend == self.lost { None } else { self.runs.gaps(self.resend, self.lost).next() }
    }

    pub fn next_new(&self) -> Option<Run> {
        let end = self.written.earlier(self.limit);
        (self.sent != end).then_some(Run { start: self.sent, end })
    }

    /// Sends at most `bytes_max` from the start of `run`, which `next_lost` or `next_new` gave.
    pub fn take(&mut self, run: Run, bytes_max: usize) -> Span {
        let (lap, end) = if run.start < self.lap {
            (self.last_lap, run.end.earlier(self.lap))
        } else {
            (self.lap, run.end)
        };
        let data = self.buffer.part(run.start - lap, (end - run.start).min(bytes_max));
        let cursor = if run.start == self.sent { &mut self.sent } else { &mut self.resend };
        *cursor = run.start + data.len();
        data
    }

    /// Whether the peer could have reported this room, now or earlier.
    pub fn admits(&self, room: Run) -> bool {
        self.sent - room.start <= 1 << 31 && room.end - room.start <= BUFFER_BYTES_MAX
    }

    /// Takes a report that it [`admits`](Self::admits). True if bytes or room were freed.
    pub fn acknowledge(&mut self, room: Run, runs: impl Iterator<Item = Run>) -> bool {
        if !room.start.is_within(self.acked, self.sent) {
            return false;
        }
        let before = (self.acked, self.limit);
        self.limit = self.limit.later(room.end);
        for run in runs {
            if run.start.is_within(room.start, self.sent) && run.end.is_within(run.start, self.sent) {
                self.runs.insert(run);
            }
        }
        self.acked = self.runs.advance(room.start);
        if self.acked != before.0 {
            self.setbacks = 0;
            for position in [&mut self.resend, &mut self.lost, &mut self.excused] {
                *position = position.later(self.acked);
            }
        }
        before != (self.acked, self.limit)
    }

    /// Whatever is still missing before `position` is lost. True if that is news of congestion.
    pub fn give_up(&mut self, position: Serial) -> bool {
        if !self.lacks(position) {
            return false;
        }
        (self.resend, self.lost) = (self.acked, position);
        self.setbacks = self.setbacks.saturating_add(1);
        self.acked == self.excused || self.setbacks > 1
    }

    /// The connection has slowed down, for all that has been sent so far.
    pub fn excuse(&mut self) {
        self.excused = self.sent;
    }
}
