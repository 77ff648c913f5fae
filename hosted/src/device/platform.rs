//! The platform of an endpoint whose only peer is firmware, and which so belongs to no job.

use super::HOST;
use crate::sys::diagnostic::report;
use crate::sys::waiter::Waiter;
use crate::sys::{exit_now, flush_output};
use amring_core::Fault;
use amring_core::driver::{Awaited, Idle, Platform};
use std::time::{Duration, Instant};

/// Together, several round trips over a bus. The firmware has cores of its own, so spinning never delays it.
const SPINS: u32 = 250;
const YIELDS: u32 = 64;

pub(super) struct Process {
    pub waiter: Waiter,
    pub origin: Instant,
}

impl Platform for Process {
    fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    fn spins(&self) -> u32 {
        SPINS
    }

    fn idle(&mut self, round: u32) -> Idle {
        std::thread::yield_now();
        if round < YIELDS { Idle::Poll } else { Idle::Sleep }
    }

    /// The hooks keep every sleep short enough for a condition that another thread makes true.
    fn sleep(&mut self, _awaited: Awaited, timeout_ns: Option<u64>) {
        self.waiter.sleep(timeout_ns.map(Duration::from_nanos));
    }

    fn abort(&mut self, status: u8, fault: Option<&Fault>) -> ! {
        flush_output();
        fault.into_iter().for_each(|fault| report(HOST, fault));
        exit_now(status)
    }
}
