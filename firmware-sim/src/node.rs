//! The platform of a simulated rank: its clock is virtual, and waiting switches to another rank.

use crate::device::Simulated;
use crate::fiber::suspend;
use crate::heap::LazyHeap;
use crate::port::Port;
use crate::trace::TraceFile;
use crate::world::{NAMED_PEERS_MAX, SharedWorld, StationId, World};
use crate::{Phase, Problem, Simulation};
use amring_core::driver::{Awaited, Idle, Platform, StoredDevice};
use amring_core::{Config, Endpoint, Error, Fault, MemoryKind, Rank, Storage, TransferConfig, pvar};
use std::cell::Cell;
use std::path::PathBuf;

/// Far more than one turn makes, unless it waits for the clock.
const CLOCK_READS_MAX: u32 = 100_000;

/// The machine under one simulated rank, for [`Simulation::run_bare`](crate::Simulation::run_bare).
#[derive(Clone)]
pub struct Node {
    pub(crate) world: SharedWorld,
    rank: Rank,
    pub(crate) transfers: TransferConfig,
    trace: Option<PathBuf>,
    /// Whether the next sleep is the first since the rank had something to do.
    is_fresh: bool,
    /// A turn, and how often the clock has been read without any other reason to leave it.
    clock_reads: Cell<(u64, u32)>,
}

impl Node {
    pub(crate) fn new(world: SharedWorld, rank: Rank, simulation: &Simulation) -> Self {
        Self {
            world,
            rank,
            transfers: simulation.tables.0,
            trace: simulation.trace.clone(),
            is_fresh: true,
            clock_reads: Cell::default(),
        }
    }

    /// This rank.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// How many ranks the job has.
    pub fn size(&self) -> u32 {
        self.world.lock().size()
    }

    /// Ends the sleep of `rank`, or else its next one. Panics if there is no such rank.
    pub fn wake(&self, rank: Rank) {
        let mut world = self.world.lock();
        world.note_progress(self.rank);
        world.wake(rank);
    }

    /// Lets other ranks run, for a moment that the seed decides.
    pub fn pause(&self) {
        self.ask(|world| world.pause(self.rank));
    }

    /// This rank's endpoint `number`, with transfers and variables but no collectives.
    pub(crate) fn endpoint(&self, station: StationId, number: u32) -> Result<Endpoint, Error> {
        let (size, port) = (self.size(), Port::new(self.clone(), station));
        let config =
            Config { endpoint: number, peers_max: size + NAMED_PEERS_MAX, ..Config::new(self.rank, size) };
        let mut endpoint = Endpoint::new(Storage::heap(&LazyHeap), &config, port, self.clone())?;
        endpoint.set_directory(crate::port::Names(self.clone(), station))?;
        endpoint.enable_variables(&pvar::Config::default())?;
        if let (Some(folder), 0) = (&self.trace, number) {
            endpoint.start_trace(TraceFile::new(self.clone(), folder))?;
        }
        endpoint.enable_transfers(&self.transfers)?;
        Ok(endpoint)
    }

    pub(crate) fn enter(&self, phase: Phase) {
        self.world.lock().enter(self.rank, phase);
    }

    /// Asks the world, and then switches to another rank if that has put this one to sleep.
    #[inline]
    pub(crate) fn ask<T>(&self, question: impl FnOnce(&mut World) -> T) -> T {
        let mut world = self.world.lock();
        let answer = question(&mut world);
        if world.take_switch() {
            drop(world);
            suspend();
        }
        answer
    }
}

impl Platform for Node {
    fn now(&self) -> u64 {
        let (turn, reads) = self.clock_reads.get();
        let reads = if turn == self.world.turn() { reads.saturating_add(1) } else { 0 };
        if reads > CLOCK_READS_MAX {
            self.ask(|world| world.let_time_pass(self.rank));
        }
        self.clock_reads.set((self.world.turn(), reads));
        self.world.now()
    }

    fn idle(&mut self, round: u32) -> Idle {
        self.is_fresh |= round == 0;
        Idle::Sleep
    }

    fn sleep(&mut self, awaited: Awaited, timeout_ns: Option<u64>) {
        let is_fresh = std::mem::take(&mut self.is_fresh);
        self.ask(|world| world.sleep(self.rank, awaited, timeout_ns, is_fresh));
    }

    fn abort(&mut self, status: u8, fault: Option<&Fault>) -> ! {
        let problem = Problem::Abort(self.rank, status, fault.copied());
        self.world.lock().end(if status == 0 { Ok(()) } else { Err(problem) });
        loop {
            suspend();
        }
    }

    fn create_endpoint(&mut self) -> Result<Endpoint, Error> {
        let (station, number) = self.world.lock().open(self.rank);
        self.endpoint(station, number)
    }

    fn device(&mut self, _kind: MemoryKind, storage: &mut Storage) -> Result<StoredDevice, Error> {
        StoredDevice::new(storage, Simulated::new(self.world.clone(), self.rank))
    }
}
