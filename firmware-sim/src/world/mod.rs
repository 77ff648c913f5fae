//! Everything between the ranks of one run. It is a pure function of the seed and of what ranks ask of it.
//!
//! | Module | Job |
//! |---|---|
//! | `event_queue` | The clock, the seeded generator, the events to come and the digest |
//! | `shared` | The handle that ranks hold |
//! | `ranks` | Who sleeps, who wakes, and who is stuck |
//! | `stations` | Each endpoint's memory, its peers and its news |
//! | `losses` | Telling endpoints that a peer is gone |
//! | `channels` | Frames on their way, and back-pressure |
//! | `transfers` | Puts and gets, which happen late and out of order |
//! | `datagrams` | Frames over links that lose things, by the core's reliable delivery |
//! | `active_faults` | The faults that hold now |

mod active_faults;
mod channels;
mod datagrams;
mod event_queue;
mod losses;
mod ranks;
mod shared;
mod stations;
mod transfers;

pub(crate) use channels::Block;
pub(crate) use event_queue::nanoseconds;
pub(crate) use shared::SharedWorld;
pub(crate) use stations::{NAMED_PEERS_MAX, Notice, StationId};

use crate::device::Allocations;
use crate::window::CachedWindow;
use crate::{Failure, Problem, Report, Seed, Simulation};
use amring_core::{Name, Rank};
use event_queue::{Event, EventQueue};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// What only the owner of the ranks' stacks can do.
pub(crate) enum Turn {
    Resume(Rank),
    Crash(Rank),
}

pub(crate) struct World {
    seed: Seed,
    event_queue: EventQueue,
    ranks: ranks::Ranks,
    stations: Vec<stations::Station>,
    /// The stations that ranks have created.
    directory: BTreeMap<Name, StationId>,
    channels: Vec<channels::Channel>,
    transfers: transfers::Transfers,
    datagrams: datagrams::Datagrams,
    active_faults: active_faults::ActiveFaults,
    window: Option<Arc<Mutex<CachedWindow>>>,
    allocations: Arc<Mutex<Allocations>>,
    queue_bytes: usize,
    frames: u64,
    ended: Option<Result<(), Problem>>,
}

impl World {
    pub fn new(simulation: &Simulation, seed: Seed) -> Self {
        let mut event_queue = EventQueue::new(seed.number(), &simulation.links);
        let drawn = (0..).zip(simulation.drawn(seed)).filter(|&(index, _)| seed.keeps(index));
        let incidents: Vec<_> = simulation.script.iter().cloned().chain(drawn.map(|drawn| drawn.1)).collect();
        Self {
            seed,
            window: None,
            allocations: Arc::default(),
            ranks: ranks::Ranks::new(simulation, &mut event_queue),
            stations: (0..simulation.size)
                .map(|rank| stations::Station::new(Rank(rank).into(), simulation.size))
                .collect(),
            directory: BTreeMap::new(),
            channels: Vec::new(),
            transfers: transfers::Transfers::default(),
            datagrams: datagrams::Datagrams::new(&incidents, &mut event_queue),
            active_faults: active_faults::ActiveFaults::new(incidents, &mut event_queue),
            event_queue,
            queue_bytes: simulation.links.queue_bytes,
            frames: 0,
            ended: None,
        }
    }

    /// The run's one window, which the first rank to ask makes.
    pub fn window(&mut self, bytes: usize) -> Arc<Mutex<CachedWindow>> {
        let make = || Arc::new(Mutex::new(CachedWindow::new(bytes, self.seed.number())));
        self.window.get_or_insert_with(make).clone()
    }

    /// The memory of all the run's devices, and the number that decides how they behave.
    pub fn devices(&self) -> (Arc<Mutex<Allocations>>, u64) {
        (self.allocations.clone(), self.seed.number())
    }

    pub fn now(&self) -> u64 {
        self.event_queue.now
    }

    pub fn digest(&self) -> u64 {
        self.event_queue.digest
    }

    /// Ends the run. The last word counts.
    pub fn end(&mut self, verdict: Result<(), Problem>) {
        self.event_queue.record(if verdict.is_ok() { 1 } else { 2 });
        self.ended = Some(verdict);
    }

    #[inline]
    fn next_turn(&mut self, until: u64) -> Option<Turn> {
        while self.ended.is_none() {
            let event = self.event_queue.pop(until)?;
            if let Some(turn) = self.happen(event) {
                return Some(turn);
            }
        }
        None
    }

    #[inline]
    fn happen(&mut self, event: Event) -> Option<Turn> {
        match event {
            Event::Wake(rank) => return self.take_wake(rank),
            Event::Alarm(rank) => return self.take_alarm(rank),
            Event::Begin(incident) => return self.begin(incident),
            Event::End(incident) => self.end_incident(incident),
            Event::Arrive(channel) => self.arrive(channel),
            Event::Transfer(transfer) => self.advance_transfer(transfer),
            Event::Datagram(datagram) => self.take_datagram(datagram),
            Event::Timer(link) => self.take_timer(link),
            Event::Lost(station, lost) => self.sever(station, lost),
        }
        None
    }

    pub fn report(&self) -> Report {
        Report {
            seed: self.seed,
            digest: self.digest(),
            elapsed: Duration::from_nanos(self.now()),
            steps: self.ranks.steps,
            frames: self.frames,
            harmed_datagrams: self.datagrams.harmed,
            incidents: self.active_faults.begun(),
            ranks: self.ranks.activities(),
        }
    }

    /// How the run ended. If it has not, nothing is left to happen.
    pub fn verdict(&self) -> Result<Report, Failure> {
        let mut report = self.report();
        let Err(problem) = self.ended.clone().unwrap_or(Err(Problem::Deadlock)) else { return Ok(report) };
        if matches!(problem, Problem::Deadlock | Problem::Livelock) {
            report.elapsed = Duration::from_nanos(self.ranks.progress_at);
        }
        let in_flight = self.describe_transfers().chain(self.describe_channels()).collect();
        Err(Failure { problem, report: Box::new(report), in_flight })
    }
}
