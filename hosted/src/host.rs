//! The platform of a process: it spins briefly, yields, and then sleeps.

use crate::diagnostic::report;
use crate::mesh::Port;
use crate::system::{exit_now, flush_output};
use crate::waiter::Waiter;
use amring_core::driver::{Awaited, Idle, Platform};
use amring_core::{Fault, Rank};
use rustix::thread::sched_getaffinity;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Some 20 µs: far longer than any round trip, and far shorter than a time slice.
const SPINS: u32 = 1000;
/// A peer that is this slow is computing, and a wake-up is cheap beside it.
const YIELD_FOR: Duration = Duration::from_micros(500);
/// Yields before the clock is first read. Most waits among crowded ranks end within them.
const UNTIMED_YIELDS: u32 = 8;
const NAP_MIN: Duration = Duration::from_micros(50);
const NAP_MAX: Duration = Duration::from_millis(4);

pub(crate) struct Host {
    rank: Rank,
    waiter: Arc<Waiter>,
    port: Option<Port>,
    crowded: bool,
    stall: Option<Duration>,
    origin: Instant,
    idle_since: Instant,
    stall_reported: bool,
}

impl Host {
    pub fn new(
        rank: Rank,
        local_ranks: u32,
        stall_seconds: u32,
        waiter: Arc<Waiter>,
        port: Option<Port>,
    ) -> Self {
        // A launcher may have bound each rank to one core, so its own set counts too.
        let cores = [None, rustix::process::getppid()]
            .map(|process| sched_getaffinity(process).map_or(1, |set| set.count()));
        let crowded = local_ranks > cores[0].max(cores[1]);
        let stall = (stall_seconds > 0).then(|| Duration::from_secs(stall_seconds.into()));
        let origin = Instant::now();
        Self { rank, waiter, port, crowded, stall, origin, idle_since: origin, stall_reported: false }
    }
}

impl Platform for Host {
    fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    fn spins(&self) -> u32 {
        if self.crowded { 0 } else { SPINS }
    }

    fn idle(&mut self, round: u32) -> Idle {
        if round == UNTIMED_YIELDS {
            (self.idle_since, self.stall_reported) = (Instant::now(), false);
        } else if round > UNTIMED_YIELDS && self.idle_since.elapsed() > YIELD_FOR {
            return Idle::Sleep;
        }
        std::thread::yield_now();
        Idle::Poll
    }

    fn sleep(&mut self, awaited: Awaited, timeout_ns: Option<u64>) {
        let idle = self.idle_since.elapsed();
        if let (Some(rank), Some(port)) = (awaited.rank(), &mut self.port) {
            port.watch(rank);
        }
        let stall = self.stall.filter(|_| !self.stall_reported);
        if stall.is_some_and(|stall| idle >= stall) {
            report(
                self.rank,
                format_args!("has waited {} s for {awaited}, and goes on waiting", idle.as_secs()),
            );
            self.stall_reported = true;
        }
        let nap = matches!(awaited, Awaited::Condition(_)).then(|| (idle / 4).clamp(NAP_MIN, NAP_MAX));
        let limits =
            [timeout_ns.map(Duration::from_nanos), nap, stall.map(|stall| stall.saturating_sub(idle))];
        self.waiter.sleep(limits.into_iter().flatten().min());
    }

    fn abort(&mut self, status: u8, fault: Option<&Fault>) -> ! {
        flush_output();
        if let Some(fault) = fault {
            report(self.rank, fault);
        }
        match &self.port {
            Some(port) => port.abort(status),
            None => exit_now(status),
        }
    }
}
