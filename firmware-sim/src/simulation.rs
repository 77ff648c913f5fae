//! What a test asks for.

use crate::rank::{bare, joined};
use crate::{Disruption, Failure, Faults, Incident, Node, Report, Run, Seed};
use amring_core::{CollectiveConfig, Endpoint, TransferConfig};
use std::fmt::Display;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

/// The most ranks of a simulation. Each takes several of the 65,530 mappings that Linux gives a process.
pub const RANKS_MAX: u32 = 8192;

const DELAY_MAX: Duration = Duration::from_secs(10);

/// The network between any two ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Links {
    /// The least time from one rank to another, up to 10 s.
    pub latency: Duration,
    /// The most that is usually added to that, up to 10 s. Once in 16 times it may be 16 times as much.
    pub jitter: Duration,
    /// How fast an endpoint sends, to all its peers together.
    pub bytes_per_second: u64,
    /// A lane refuses frames once it holds this much that its receiver has not handled.
    pub queue_bytes: usize,
}

impl Default for Links {
    /// A cluster's network: 1 µs, as much jitter, 100 Gbit/s and 64 KiB.
    fn default() -> Self {
        let latency = Duration::from_micros(1);
        Self { latency, jitter: latency, bytes_per_second: 12_500_000_000, queue_bytes: 64 << 10 }
    }
}

impl Links {
    /// The unit for the times of faults and late transfers.
    pub(crate) fn tick(&self) -> Duration {
        self.latency.max(self.jitter).max(Duration::from_nanos(100))
    }
}

/// A job, its network and its faults. One simulation can run many times.
#[derive(Clone, Debug)]
#[must_use = "a simulation does nothing until it is run"]
pub struct Simulation {
    pub(crate) size: u32,
    pub(crate) seed: Option<Seed>,
    pub(crate) links: Links,
    pub(crate) faults: Faults,
    pub(crate) script: Vec<Incident>,
    pub(crate) twice: bool,
    pub(crate) trace: Option<PathBuf>,
    bad_trace_setting: Option<String>,
    pub(crate) steps_max: u64,
    pub(crate) stack_bytes: usize,
    pub(crate) tables: (TransferConfig, CollectiveConfig),
}

fn trace_from_environment() -> Result<Option<PathBuf>, String> {
    let setting = std::env::var_os("AMRING_TRACE").unwrap_or_default();
    match amring_core::rlog::trace_folder(&setting.to_string_lossy()) {
        Ok(folder) => Ok(folder.map(|_| PathBuf::from(&setting))),
        Err(expected) => Err(format!("AMRING_TRACE is {setting:?}, but takes {expected}")),
    }
}

impl Simulation {
    /// A job of 1 to [`RANKS_MAX`] ranks, with a host's limits, default [`Links`] and no faults.
    pub fn new(ranks: u32) -> Self {
        let (host, trace) = (TransferConfig::default(), trace_from_environment());
        let transfers = if ranks > 1024 {
            TransferConfig { operations_max: 64, counters_max: 512, ..host }
        } else {
            host
        };
        Self {
            size: ranks,
            seed: None,
            links: Links::default(),
            faults: Faults::empty(),
            script: Vec::new(),
            twice: false,
            trace: trace.clone().unwrap_or_default(),
            bad_trace_setting: trace.err(),
            steps_max: 50_000_000,
            stack_bytes: 2 << 20,
            tables: (transfers, CollectiveConfig::default()),
        }
    }

    /// The one seed to run, even in a sweep. The default is `AMRING_SEED`, and without that 0 for one run.
    pub fn seed(self, seed: impl Into<Seed>) -> Self {
        Self { seed: Some(seed.into()), ..self }
    }

    /// Sets the network.
    pub fn links(self, links: Links) -> Self {
        Self { links, ..self }
    }

    /// Lets each seed draw one to eight faults of these kinds.
    pub fn faults(self, faults: Faults) -> Self {
        Self { faults, ..self }
    }

    /// Adds a fault to every run, `during` some virtual time. An end of [`Duration::MAX`] is never.
    pub fn script(mut self, disruption: Disruption, during: Range<Duration>) -> Self {
        self.script.push(Incident { disruption, during });
        self
    }

    /// Runs each seed twice, turn by turn, and fails where the two first differ. That finds a rank function
    /// whose messages depend on a real clock, an address, a static or a `HashMap`'s order.
    pub fn twice(self) -> Self {
        Self { twice: true, ..self }
    }

    /// Writes the run's trace, in virtual time, into a folder that holds no other. Of a sweep, only the seed
    /// that fails is traced. The default is `AMRING_TRACE`. Tracing changes no digest.
    pub fn trace(self, folder: impl Into<PathBuf>) -> Self {
        Self { trace: Some(folder.into()), bad_trace_setting: None, ..self }
    }

    pub(crate) fn untraced(&self) -> Self {
        Self { trace: None, ..self.clone() }
    }

    /// Fails a run whose ranks take more turns than this. The default is 50 million.
    pub fn steps_max(self, steps_max: u64) -> Self {
        Self { steps_max, ..self }
    }

    /// Each rank's stack, of which only what is used takes memory. The default is 2 MiB.
    pub fn stack_bytes(self, stack_bytes: usize) -> Self {
        Self { stack_bytes, ..self }
    }

    /// The sizes of each endpoint's tables. The defaults are a host's, except that a job of over 1,024 ranks
    /// has 64 operations in flight and 512 counters on each.
    pub fn tables(self, transfers: TransferConfig, collectives: CollectiveConfig) -> Self {
        Self { tables: (transfers, collectives), ..self }
    }

    /// Runs one seed. Each rank starts up, runs `rank` and finalizes, as under `amring::run`.
    pub fn run<E: Display>(&self, rank: impl Fn(&mut Endpoint) -> Result<(), E>) -> Result<Report, Failure> {
        self.run_seed(self.single_seed()?, &joined(self, rank))
    }

    /// As [`run`](Self::run), for a test of a driver: each rank gets only a platform, and makes its own
    /// endpoint. Of the faults, stalls and crashes apply.
    pub fn run_bare<E: Display>(&self, rank: impl Fn(Node) -> Result<(), E>) -> Result<Report, Failure> {
        self.run_seed(self.single_seed()?, &bare(rank))
    }

    /// Sets up one seed's run, for the caller to step. It runs once, whatever [`twice`](Self::twice) says.
    pub fn start<E: Display + 'static>(
        &self,
        rank: impl Fn(&mut Endpoint) -> Result<(), E> + 'static,
    ) -> Result<Run<'static>, Failure> {
        Run::new(self, self.single_seed()?, joined(self, rank))
    }

    pub(crate) fn chosen_seed(&self) -> Result<Option<Seed>, Failure> {
        self.seed.map_or_else(Seed::from_environment, |seed| Ok(Some(seed))).map_err(Failure::setup)
    }

    fn single_seed(&self) -> Result<Seed, Failure> {
        Ok(self.chosen_seed()?.unwrap_or(0.into()))
    }

    /// All the faults that the seed's number draws, whether or not the seed keeps them.
    pub(crate) fn drawn(&self, seed: Seed) -> Vec<Incident> {
        self.faults.draw(seed.number(), self.size, self.links.tick())
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        if let Some(why) = &self.bad_trace_setting {
            return Err(why.clone());
        }
        let Links { latency, jitter, bytes_per_second, queue_bytes } = self.links;
        if !(1..=RANKS_MAX).contains(&self.size) {
            return Err(format!("a job has 1 to {RANKS_MAX} ranks, not {}", self.size));
        }
        if latency.max(jitter) > DELAY_MAX || bytes_per_second == 0 || queue_bytes == 0 {
            return Err(format!(
                "links need bandwidth, a queue and delays of at most {DELAY_MAX:?}: {:?}",
                self.links
            ));
        }
        match self.script.iter().find(|incident| incident.during.start > incident.during.end) {
            Some(incident) => Err(format!("a fault ends before it begins: {incident}")),
            None => self.script.iter().try_for_each(|incident| incident.disruption.check(self.size)),
        }
    }
}
