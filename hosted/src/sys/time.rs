//! The clock, and waiting by it.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

/// `CLOCK_MONOTONIC`, which is also the clock of an endpoint on this host.
pub fn monotonic_nanoseconds() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it only fills `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Naps until `is_done`, for at most `limit`.
pub(crate) fn linger(limit: Duration, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() && start.elapsed() < limit {
        std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_micros(50), Duration::from_millis(10)));
    }
}
