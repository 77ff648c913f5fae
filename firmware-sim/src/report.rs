//! How a run ended.

use crate::incident::name_ranks;
use crate::{Incident, Seed};
use amring_core::driver::Awaited;
use amring_core::{Fault, Rank};
use std::fmt;
use std::time::Duration;

/// The most lines that a failure prints of any one list.
const LINES_MAX: usize = 24;

/// What happened in a run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The seed that replays it.
    pub seed: Seed,
    /// A hash of every event, with its time, and of every byte that was sent.
    pub digest: u64,
    /// The virtual time at which it ended.
    pub elapsed: Duration,
    /// How many turns the ranks had.
    pub steps: u64,
    /// How many frames were sent, the library's own included.
    pub frames: u64,
    /// How many datagrams were dropped, duplicated, delayed or corrupted.
    pub harmed_datagrams: u64,
    /// The faults that had begun by the end.
    pub incidents: Vec<Incident>,
    /// What each rank was doing at the end.
    pub ranks: Vec<Activity>,
}

/// Which part of its life a rank is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Its function has not begun.
    Joining,
    /// In its function.
    Working,
    /// Its function has returned.
    Leaving,
}

/// What a rank is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activity {
    /// It is running, or about to.
    Running,
    /// It is in a blocking call.
    Waiting(Awaited, Phase),
    /// It polls, retries or reads the clock in a loop of its own.
    Polling,
    /// It has ended.
    Finished,
    /// A fault has killed it.
    Crashed,
}

/// Why a run failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Problem {
    /// A rank's function, or its start-up or finalizing, returned this error.
    Error(Rank, String),
    /// A rank panicked with this message.
    Panic(Rank, String),
    /// A rank ended the job with a status other than 0, perhaps for a fault that nobody handled.
    Abort(Rank, u8, Option<Fault>),
    /// Every rank that remains waits, and nothing will wake any.
    Deadlock,
    /// Ranks go on taking turns, but none gets anything from another.
    Livelock,
    /// The run passed [`Simulation::steps_max`](crate::Simulation::steps_max).
    TooLong,
    /// Two runs of one seed first differed in a turn of this rank.
    Nondeterminism(Rank),
    /// The simulation could not start, for this reason.
    Setup(String),
}

/// A run that failed. It prints as a report that ends with the line that replays it, for `unwrap` too.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// Why.
    pub problem: Problem,
    /// The run up to that moment.
    pub report: Box<Report>,
    /// The frames, puts and gets that were on their way, in words.
    pub in_flight: Vec<String>,
}

impl Failure {
    pub(crate) fn setup(reason: String) -> Self {
        let report = Report {
            seed: 0.into(),
            digest: 0,
            elapsed: Duration::ZERO,
            steps: 0,
            frames: 0,
            harmed_datagrams: 0,
            incidents: Vec::new(),
            ranks: Vec::new(),
        };
        Self { problem: Problem::Setup(reason), report: Box::new(report), in_flight: Vec::new() }
    }
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Running => f.write_str("running"),
            Self::Waiting(awaited, Phase::Joining) => write!(f, "starting up, and waiting for {awaited}"),
            Self::Waiting(awaited, Phase::Working) => write!(f, "waiting for {awaited}"),
            Self::Waiting(awaited, Phase::Leaving) => write!(f, "finalizing, and waiting for {awaited}"),
            Self::Polling => f.write_str("polling in a loop"),
            Self::Finished => f.write_str("finished"),
            Self::Crashed => f.write_str("crashed"),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Error(rank, error) => write!(f, "rank {rank} failed: {error}"),
            Self::Panic(rank, message) => write!(f, "rank {rank} panicked: {message}"),
            Self::Abort(rank, _, Some(fault)) => write!(f, "rank {rank} ended the job: {fault}"),
            Self::Abort(rank, status, None) => write!(f, "rank {rank} ended the job with status {status}"),
            Self::Deadlock => f.write_str("deadlock: every rank waits, and nothing will wake one"),
            Self::Livelock => f.write_str("livelock: ranks go on running, but none receives anything"),
            Self::TooLong => f.write_str("no end within `steps_max`: a livelock, or a run that needs more"),
            Self::Nondeterminism(rank) => write!(f, "rank {rank} acted differently in a second run"),
            Self::Setup(reason) => write!(f, "the simulation cannot start: {reason}"),
        }
    }
}

fn list(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    lines: impl Iterator<Item = impl fmt::Display>,
) -> fmt::Result {
    let mut lines = lines.peekable();
    if lines.peek().is_some() {
        writeln!(f, "{title}:")?;
    }
    lines.by_ref().take(LINES_MAX).try_for_each(|line| writeln!(f, "  {line}"))?;
    match lines.count() {
        0 => Ok(()),
        more => writeln!(f, "  and {more} more"),
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { seed, elapsed, incidents, ranks, .. } = &*self.report;
        if let Problem::Setup(_) = self.problem {
            return self.problem.fmt(f);
        }
        writeln!(f, "seed {seed} failed at {elapsed:?}: {}", self.problem)?;
        let mut next = 0;
        let groups = ranks.chunk_by(PartialEq::eq).map(|alike| {
            let first = next;
            next += alike.len() as u32;
            format!("{}: {}", name_ranks(&(first..next)), alike[0])
        });
        list(f, "ranks", groups)?;
        list(f, "in flight", self.in_flight.iter())?;
        list(f, "faults", incidents.iter())?;
        write!(f, "replay with AMRING_SEED={seed}")
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}
