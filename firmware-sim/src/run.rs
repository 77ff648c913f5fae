//! One run: gives ranks their turns until there is a verdict.

use crate::fiber::Fiber;
use crate::rank::{Ending, Program};
use crate::world::{SharedWorld, Turn, World, nanoseconds};
use crate::{Disruption, Failure, Node, Problem, Report, Seed, Simulation};
use amring_core::Rank;
use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Duration;

/// A run in progress, from [`Simulation::start`]. Dropping it unwinds the ranks that have not ended.
#[must_use = "a run fails only in `finish`"]
pub struct Run<'a> {
    fibers: Vec<Option<Fiber<'a, Ending>>>,
    world: SharedWorld,
}

fn panic_message(payload: &(dyn Any + Send)) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
    text.unwrap_or("a value that is not text").into()
}

impl<'a> Run<'a> {
    pub(crate) fn new(
        simulation: &Simulation,
        seed: Seed,
        program: impl Program + 'a,
    ) -> Result<Self, Failure> {
        simulation.check().map_err(Failure::setup)?;
        if let Some(folder) = &simulation.trace {
            crate::trace::prepare(folder, simulation.size).map_err(Failure::setup)?;
        }
        let (world, program) = (SharedWorld::new(World::new(simulation, seed)), Rc::new(program));
        let fiber = |rank| {
            let (node, program) = (Node::new(world.clone(), Rank(rank), simulation), program.clone());
            let fiber = Fiber::new(simulation.stack_bytes, move || program(node));
            fiber.map(Some).map_err(|error| Failure::setup(format!("no stack for rank {rank}: {error}")))
        };
        Ok(Self { fibers: (0..simulation.size).map(fiber).collect::<Result<_, _>>()?, world })
    }

    /// Gives one rank a turn, which lasts until it waits, and returns that rank. `None` once the run is
    /// over, or while nothing can move.
    pub fn step(&mut self) -> Option<Rank> {
        self.step_until(u64::MAX)
    }

    /// Lets `duration` of virtual time pass, unless the run ends sooner.
    pub fn run_for(&mut self, duration: Duration) {
        let until = nanoseconds(self.now().saturating_add(duration));
        while self.step_until(until).is_some() {}
    }

    /// The virtual time.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.world.now())
    }

    /// The run so far.
    pub fn report(&self) -> Report {
        self.world.lock().report()
    }

    /// Keeps what `from` sends to `to` on the link, until [`release`](Self::release).
    ///
    /// Like the other calls that name a rank, this panics if there is none such.
    pub fn hold(&mut self, from: Rank, to: Rank) {
        self.inject(Disruption::Hold { from, to });
    }

    /// Ends any hold of that link.
    pub fn release(&mut self, from: Rank, to: Rank) {
        self.world.lock().heal(&self.checked(Disruption::Hold { from, to }));
    }

    /// Kills `rank` now, or as soon as start-up has ended.
    pub fn crash(&mut self, rank: Rank) {
        self.inject(Disruption::Crash(rank));
    }

    /// Runs to the end.
    pub fn finish(mut self) -> Result<Report, Failure> {
        while self.step().is_some() {}
        self.world.lock().verdict()
    }

    fn inject(&mut self, disruption: Disruption) {
        self.world.lock().inject(self.checked(disruption));
    }

    fn checked(&self, disruption: Disruption) -> Disruption {
        disruption.check(self.fibers.len() as u32).unwrap_or_else(|reason| panic!("{reason}"));
        disruption
    }

    fn step_until(&mut self, until: u64) -> Option<Rank> {
        loop {
            match self.world.next_turn(until)? {
                Turn::Crash(rank) => self.fibers[rank.index()] = None,
                Turn::Resume(rank) => {
                    self.resume(rank);
                    return Some(rank);
                }
            }
        }
    }

    fn resume(&mut self, rank: Rank) {
        let fiber = &mut self.fibers[rank.index()];
        let problem = match catch_unwind(AssertUnwindSafe(|| fiber.as_mut()?.resume())) {
            Ok(None) => return,
            Ok(Some(Ending::Failed(error))) => Problem::Error(rank, error),
            Err(payload) => Problem::Panic(rank, panic_message(&*payload)),
            Ok(Some(ending)) => {
                *fiber = None;
                return self.world.lock().finish(rank, matches!(ending, Ending::Alone));
            }
        };
        self.world.lock().end(Err(problem));
    }
}

impl Simulation {
    pub(crate) fn run_seed(&self, seed: Seed, program: &impl Program) -> Result<Report, Failure> {
        let mut run = Run::new(self, seed, program)?;
        if self.twice {
            let mut second = Run::new(&self.untraced(), seed, program)?;
            while let Some(rank) = run.step() {
                let expected = (Some(rank), run.world.lock().digest());
                if (second.step(), second.world.lock().digest()) != expected {
                    run.world.lock().end(Err(Problem::Nondeterminism(rank)));
                }
            }
        }
        run.finish()
    }
}
