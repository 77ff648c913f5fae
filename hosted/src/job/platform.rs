//! The platform of a process: it spins briefly, yields, and then sleeps.

use super::factory::Factory;
use crate::control::ControlHandle;
use crate::gpu::Cuda;
use crate::sys::diagnostic::{report, warn};
use crate::sys::waiter::Waiter;
use crate::sys::{flush_output, sleep_on};
use amring_core::driver::{Awaited, Idle, Others, Platform, StoredDevice};
use amring_core::{Endpoint, Error, Fault, MemoryKind, Rank, Resource, Storage};
use rustix::thread::sched_getaffinity;
use std::collections::HashSet;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::task;
use std::time::{Duration, Instant};

/// Some 20 µs: far longer than any round trip, and far shorter than a time slice.
const SPINS: u32 = 300;
/// A peer that is this slow is computing, and a wake-up is cheap beside it.
const YIELD_FOR: Duration = Duration::from_micros(500);
/// Most waits among crowded ranks end within this many yields, so those are not timed.
const UNTIMED_YIELDS: u32 = 8;
/// A yield that takes this long has let another thread run.
const SWITCHED: Duration = Duration::from_micros(5);
const NAP_MIN: Duration = Duration::from_micros(50);
const NAP_MAX: Duration = Duration::from_millis(4);

pub(crate) struct Host {
    factory: Arc<Factory>,
    waiter: Arc<Waiter>,
    control: ControlHandle,
    watched: HashSet<Rank>,
    /// The cores that this rank may keep busy: its share of the host's, and no more than it is bound to.
    cores: u32,
    crowded: bool,
    shares_core: bool,
    idle_since: Instant,
    stall_reported: bool,
}

impl Host {
    pub fn new(factory: Arc<Factory>, waiter: Arc<Waiter>, control: ControlHandle) -> Self {
        // A launcher may have bound each rank to one core, so its own set counts too.
        let cores = [None, rustix::process::getppid()]
            .map(|process| sched_getaffinity(process).map_or(1, |set| set.count()));
        let share = cores[0].max(cores[1]) / factory.local_ranks.max(1);
        Self {
            factory,
            waiter,
            control,
            watched: HashSet::new(),
            cores: share.min(cores[0]),
            crowded: share == 0,
            shares_core: false,
            idle_since: Instant::now(),
            stall_reported: false,
        }
    }
}

impl task::Wake for Waiter {
    fn wake(self: Arc<Self>) {
        self.waker.wake();
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // The default endpoint ends with its rank, which the control plane tells the others.
        if self.control.me().endpoint != 0 {
            self.control.close();
        }
    }
}

impl Platform for Host {
    fn now(&self) -> u64 {
        crate::sys::monotonic_nanoseconds()
    }

    fn spins(&self) -> u32 {
        if self.crowded { 0 } else { SPINS }
    }

    fn pauses(&self) -> bool {
        self.control.topology().verbs.is_none() || self.control.topology().shares_memory_with_others()
    }

    fn idle(&mut self, round: u32) -> Idle {
        let start = (!self.crowded || round >= UNTIMED_YIELDS).then(Instant::now);
        if let Some(start) = start.filter(|_| round == if self.crowded { UNTIMED_YIELDS } else { 0 }) {
            (self.idle_since, self.stall_reported) = (start, false);
        }
        // Two ranks that yield to each other stay on their one core, but a sleeper is woken on an idle one.
        if std::mem::take(&mut self.shares_core)
            || start.is_some_and(|start| start - self.idle_since > YIELD_FOR)
        {
            return Idle::Sleep;
        }
        std::thread::yield_now();
        self.shares_core = !self.crowded && start.is_some_and(|start| start.elapsed() > SWITCHED);
        Idle::Poll
    }

    fn sleep(&mut self, awaited: Awaited, timeout_ns: Option<u64>) {
        self.sleep_with(awaited, timeout_ns, &mut std::iter::empty());
    }

    fn sleep_with(&mut self, awaited: Awaited, timeout_ns: Option<u64>, others: Others<'_>) {
        let idle = self.idle_since.elapsed();
        if let Some(rank) = awaited.rank().filter(|&rank| self.watched.insert(rank)) {
            self.control.watch(rank);
        }
        let stall = Duration::from_secs(self.factory.settings.stall_seconds.into());
        let stall = Some(stall).filter(|stall| !stall.is_zero() && !self.stall_reported);
        if stall.is_some_and(|stall| idle >= stall) {
            warn(
                self.control.me().rank,
                format_args!("has waited {} s for {awaited}, and goes on waiting", idle.as_secs()),
            );
            self.stall_reported = true;
        }
        let nap = matches!(awaited, Awaited::Condition(_)).then(|| (idle / 4).clamp(NAP_MIN, NAP_MAX));
        let limits =
            [timeout_ns.map(Duration::from_nanos), nap, stall.map(|stall| stall.saturating_sub(idle))];
        let (timeout, mut others) = (limits.into_iter().flatten().min(), others.flatten().peekable());
        if others.peek().is_none() {
            return self.waiter.sleep(timeout);
        }
        sleep_on(others.chain(self.descriptor()), timeout);
        self.acknowledge();
    }

    fn descriptor(&self) -> Option<i32> {
        Some(self.waiter.epoll.as_raw_fd())
    }

    fn acknowledge(&mut self) {
        self.waiter.waker.reset();
    }

    fn abort(&mut self, status: u8, fault: Option<&Fault>) -> ! {
        flush_output();
        if let Some(fault) = fault {
            report(self.control.me().rank, fault);
        }
        self.control.abort(status)
    }

    fn waker(&self) -> task::Waker {
        self.waiter.clone().into()
    }

    fn create_endpoint(&mut self) -> Result<Endpoint, Error> {
        self.control.open().and_then(|control| self.factory.endpoint(control)).map_err(|error| {
            report(self.control.me().rank, error);
            Error::Exhausted(Resource::Endpoints)
        })
    }

    fn device(&mut self, kind: MemoryKind, storage: &mut Storage) -> Result<StoredDevice, Error> {
        match kind {
            MemoryKind::Cuda => StoredDevice::new(storage, Cuda::new(self.cores as usize)),
            _ => Err(Error::Unsupported),
        }
    }
}
