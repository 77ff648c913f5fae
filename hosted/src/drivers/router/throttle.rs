//! Which of a router's rounds include its far driver.
//!
//! A poll of that driver is a system call, which takes as long as a whole round trip through shared memory.
//! So while the far peers are quiet and rounds follow each other closely, it is polled by the clock.

use crate::sys::socket::coarse_time;
use std::time::{Duration, Instant};

/// How long after its last use the far driver is polled in every round.
const EAGER_FOR: Duration = Duration::from_micros(100);
/// How often it is polled after that.
const QUIET_PERIOD: Duration = Duration::from_micros(20);
/// The rounds between looks at the clock, while they follow each other closely; and between glances at the
/// coarse clock, which show that they no longer do.
const ROUNDS_PER_LOOK: u32 = 64;
const ROUNDS_PER_GLANCE: u32 = 4;

pub(super) struct Throttle {
    rounds_to_skip: u32,
    was_used: bool,
    used_at: Instant,
    polled_at: Instant,
    looked_at: Instant,
    coarse_time: libc::c_long,
}

impl Throttle {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            rounds_to_skip: 0,
            was_used: false,
            used_at: now,
            polled_at: now,
            looked_at: now,
            coarse_time: 0,
        }
    }

    #[inline]
    pub fn is_due(&mut self) -> bool {
        if self.rounds_to_skip > 0 {
            self.rounds_to_skip -= 1;
            if !self.rounds_to_skip.is_multiple_of(ROUNDS_PER_GLANCE) || coarse_time() == self.coarse_time {
                return false;
            }
        }
        self.look()
    }

    #[inline(never)]
    fn look(&mut self) -> bool {
        let now = Instant::now();
        self.rounds_to_skip = 0;
        if std::mem::take(&mut self.was_used) {
            self.used_at = now;
        }
        let is_seldom = now - std::mem::replace(&mut self.looked_at, now) >= QUIET_PERIOD;
        if !is_seldom && now - self.used_at >= EAGER_FOR {
            (self.rounds_to_skip, self.coarse_time) = (ROUNDS_PER_LOOK, coarse_time());
            if now - self.polled_at < QUIET_PERIOD {
                return false;
            }
        }
        self.polled_at = now;
        true
    }

    /// The far driver has been used.
    pub fn hurry(&mut self) {
        (self.rounds_to_skip, self.was_used) = (0, true);
    }
}
