//! When a driver reports the loss of a peer: after the frames that did arrive.

/// How many rounds in a row frames may wait without any being handled. A request waits like that if its reply has no
/// room, which a dead peer will never make.
const STALLED_ROUNDS_MAX: u8 = 64;
/// How many rounds a drain lasts at the most. A peer that was disconnected may be alive, and go on sending.
const ROUNDS_MAX: u16 = 4096;

/// A peer that is gone, and whose last frames are still being offered to the core.
///
/// A driver makes one when it learns of the loss. At the end of each of its rounds, it reports
/// [`Event::Lost`](crate::driver::Event::Lost) if [`is_over`](Self::is_over), and otherwise calls
/// [`next_round`](Self::next_round).
#[derive(Clone, Copy, Debug)]
pub struct Drain {
    rounds: u16,
    stalled_rounds: u8,
    has_progressed: bool,
}

impl Default for Drain {
    /// The present round counts as progress, since it may have passed the peer before its last frames came.
    fn default() -> Self {
        Self { rounds: 0, stalled_rounds: 0, has_progressed: true }
    }
}

impl Drain {
    /// Bytes from the peer have been read or handled in this round.
    pub fn progress(&mut self) {
        self.has_progressed = true;
    }

    /// Whether to report the loss now. `has_frames` says whether any of the peer's are still waiting.
    pub fn is_over(&self, has_frames: bool) -> bool {
        let is_stuck = self.stalled_rounds >= STALLED_ROUNDS_MAX;
        self.rounds >= ROUNDS_MAX || (!self.has_progressed && (!has_frames || is_stuck))
    }

    /// Begins another round.
    pub fn next_round(&mut self) {
        self.rounds = self.rounds.saturating_add(1);
        self.stalled_rounds = if self.has_progressed { 0 } else { self.stalled_rounds.saturating_add(1) };
        self.has_progressed = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The round in which the loss is reported, if frames are handled in the first `busy` rounds.
    fn last_round(busy: u32, frames_remain: bool) -> u32 {
        let mut drain = Drain::default();
        let is_over = |&round: &u32| {
            if round < busy {
                drain.progress();
            }
            let is_over = drain.is_over(round < busy || frames_remain);
            drain.next_round();
            is_over
        };
        (0..10_000).find(is_over).unwrap()
    }

    #[test]
    fn a_loss_comes_after_one_whole_quiet_round() {
        assert_eq!([0, 1, 2, 1000].map(|busy| last_round(busy, false)), [1, 1, 2, 1000]);
    }

    #[test]
    fn neither_frames_that_are_stuck_nor_an_endless_stream_hold_it_back() {
        assert_eq!([last_round(100, true), last_round(u32::MAX, true)], [164, 4096]);
    }
}
