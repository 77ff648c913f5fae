//! The clocks that a trace can be timed by.
#![allow(unsafe_code)]

use crate::sys::monotonic_nanoseconds;
use amring_core::rlog::ticks;
use std::time::Duration;

/// Long enough to find the counter's rate to a few parts in a million.
const CALIBRATION: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug)]
pub(super) enum Clock {
    /// The processor's own counter, which takes a third of the time to read. A count is `scale` × 2⁻⁶⁴ s.
    Counter { origin: u64, scale: u64 },
    /// The kernel's clock, whose rate is kept true. The origin wraps if it lies before that clock's own.
    Monotonic { origin: u64 },
}

#[inline(always)]
fn counter(_in_order: bool) -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has both instructions.
    unsafe {
        if _in_order {
            std::arch::x86_64::_mm_lfence();
        }
        std::arch::x86_64::_rdtsc()
    }
    #[cfg(not(target_arch = "x86_64"))]
    monotonic_nanoseconds()
}

impl Clock {
    /// Whether the kernel has found the counter steady, and the same on all cores.
    pub fn has_counter() -> bool {
        let source = std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        cfg!(target_arch = "x86_64") && source.is_ok_and(|name| name == b"tsc\n")
    }

    /// The origin and the scale of a counter that starts now.
    pub fn calibrate() -> [u64; 2] {
        let moment = || {
            let tries = (0..16).map(|_| (counter(true), monotonic_nanoseconds(), counter(true)));
            let best = tries.min_by_key(|(before, _, after)| after.wrapping_sub(*before)).unwrap_or_default();
            (best.0.midpoint(best.2), best.1)
        };
        let start = moment();
        std::thread::sleep(CALIBRATION);
        let end = moment();
        [
            end.0,
            ((u128::from(ticks(end.1 - start.1)) << 32) / u128::from(end.0.wrapping_sub(start.0).max(1)))
                as u64,
        ]
    }

    /// Units of 2⁻³² s since the origin, or 0 before it.
    #[inline(always)]
    pub fn ticks(self, in_order: bool) -> u64 {
        match self {
            Self::Counter { origin, scale } => {
                ((u128::from(counter(in_order).saturating_sub(origin)) * u128::from(scale)) >> 32) as u64
            }
            Self::Monotonic { origin } => {
                ticks((monotonic_nanoseconds().wrapping_sub(origin) as i64).max(0) as u64)
            }
        }
    }
}
