//! Many seeds on all cores, and the fewest faults that still fail.

use crate::rank::{Program, bare, joined};
use crate::{Failure, Node, Report, Seed, Simulation};
use amring_core::Endpoint;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::mem::discriminant;
use std::ops::ControlFlow;
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;

impl Simulation {
    /// Runs each of `seeds`, on all cores. It stops at the first that fails, and reduces that to as few
    /// faults as it can. If `AMRING_SEED` is set, it runs that seed alone.
    pub fn sweep<E: Display>(
        &self,
        seeds: impl IntoIterator<Item = u64, IntoIter: Send>,
        rank: impl Fn(&mut Endpoint) -> Result<(), E> + Sync,
    ) -> Result<(), Failure> {
        self.sweep_program(self.chosen_seed()?, seeds, &joined(self, rank), |_| ControlFlow::Continue(()))
    }

    /// As [`sweep`](Self::sweep), for a tool that chooses its own seeds, and so whatever `AMRING_SEED` says.
    /// It shows `passed` each run that passes, in order, until that breaks off.
    pub fn sweep_with<E: Display>(
        &self,
        seeds: impl IntoIterator<Item = u64, IntoIter: Send>,
        rank: impl Fn(&mut Endpoint) -> Result<(), E> + Sync,
        passed: impl FnMut(Report) -> ControlFlow<()>,
    ) -> Result<(), Failure> {
        self.sweep_program(self.seed, seeds, &joined(self, rank), passed)
    }

    /// [`sweep`](Self::sweep) for the ranks of [`run_bare`](Self::run_bare).
    pub fn sweep_bare<E: Display>(
        &self,
        seeds: impl IntoIterator<Item = u64, IntoIter: Send>,
        rank: impl Fn(Node) -> Result<(), E> + Sync,
    ) -> Result<(), Failure> {
        self.sweep_program(self.chosen_seed()?, seeds, &bare(rank), |_| ControlFlow::Continue(()))
    }

    fn sweep_program(
        &self,
        only: Option<Seed>,
        seeds: impl IntoIterator<Item = u64, IntoIter: Send>,
        program: &(impl Program + Sync),
        mut passed: impl FnMut(Report) -> ControlFlow<()>,
    ) -> Result<(), Failure> {
        if let Some(seed) = only {
            return self.run_seed(seed, program).map(|report| _ = passed(report));
        }
        let mut seeds = seeds.into_iter().peekable();
        if seeds.peek().is_none() {
            return Err(Failure::setup("a sweep needs at least one seed".into()));
        }
        let untraced = self.untraced();
        let flow = in_parallel(
            seeds,
            |number| untraced.run_seed(number.into(), program),
            |result| match result {
                Ok(report) => passed(report).map_break(|()| None),
                Err(failure) => ControlFlow::Break(Some(failure)),
            },
        );
        let Some(failure) = flow.flatten().map(|failure| untraced.reduce(failure, program)) else {
            return Ok(());
        };
        let traced = self.trace.as_ref().and_then(|_| self.run_seed(failure.report.seed, program).err());
        Err(traced.unwrap_or(failure))
    }

    /// Leaves out one fault after another, for as long as the run still fails in the same way.
    fn reduce(&self, mut failure: Failure, program: &impl Program) -> Failure {
        if failure.report.incidents.is_empty() {
            return failure;
        }
        let drawn = self.drawn(failure.report.seed).len() as u32;
        let fails_alike = |seed: Seed, failure: &Failure| {
            let again = self.run_seed(seed, program).err();
            again.filter(|again| discriminant(&again.problem) == discriminant(&failure.problem))
        };
        loop {
            let seed = failure.report.seed;
            let mut smaller =
                (0..drawn).filter(|&index| seed.keeps(index)).map(|index| seed.without(index, drawn));
            match smaller.find_map(|seed| fails_alike(seed, &failure)) {
                Some(reduced) => failure = reduced,
                None => return failure,
            }
        }
    }
}

/// Does `work` for each number on all cores, and gives `take` the results in order until it breaks off.
fn in_parallel<T: Send, B>(
    numbers: impl Iterator<Item = u64> + Send,
    work: impl Fn(u64) -> T + Sync,
    mut take: impl FnMut(T) -> ControlFlow<B>,
) -> Option<B> {
    let workers = thread::available_parallelism().map_or(1, usize::from);
    let unclaimed = Mutex::new(numbers.enumerate());
    let claim = || unclaimed.lock().unwrap_or_else(PoisonError::into_inner).next();
    thread::scope(|scope| {
        let (sender, results) = mpsc::sync_channel(workers);
        for sender in std::iter::repeat_n(sender, workers) {
            let (claim, work) = (&claim, &work);
            scope.spawn(move || {
                std::iter::from_fn(claim).all(|(index, number)| sender.send((index, work(number))).is_ok())
            });
        }
        let (mut next, mut early) = (0, BTreeMap::new());
        let flow = results.into_iter().try_for_each(|(index, result)| {
            early.insert(index, result);
            while let Some(result) = early.remove(&next) {
                next += 1;
                take(result)?;
            }
            ControlFlow::Continue(())
        });
        flow.break_value()
    })
}
