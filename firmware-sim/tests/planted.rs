//! Bugs planted in users' code, each of which the simulator finds. The same code without the bug passes.

use amring_sim::driver::Awaited;
use amring_sim::{
    Activity, Atomic, Disruption, Endpoint, Error, Failure, Faults, Phase, Problem, Rank, Simulation, Track,
};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn expect(found: u64, expected: u64) -> Outcome {
    if found == expected { Ok(()) } else { Err(format!("found {found}, not {expected}").into()) }
}

fn word(endpoint: &mut Endpoint, offset: u64) -> Result<u64, Error> {
    endpoint.atomic(endpoint.segment(endpoint.rank()).at(offset), Atomic::Get)
}

/// Sweeps `program` with its fix, which must pass, and without. The failure must replay exactly.
fn found(simulation: &Simulation, program: fn(&mut Endpoint, bool) -> Outcome) -> Failure {
    simulation.sweep(0..40, |endpoint| program(endpoint, true)).unwrap();
    let failure = simulation.sweep(0..40, |endpoint| program(endpoint, false)).unwrap_err();
    let text = failure.to_string();
    let seed: amring_sim::Seed = text.rsplit_once("AMRING_SEED=").unwrap().1.parse().unwrap();
    assert_eq!(simulation.clone().seed(seed).run(|endpoint| program(endpoint, false)), Err(failure.clone()));
    failure
}

fn assert_wrong_value(failure: &Failure) {
    assert!(matches!(&failure.problem, Problem::Error(_, text) if text.starts_with("found")), "{failure}");
}

#[test]
fn a_missing_flush() {
    let failure = found(&Simulation::new(4), |endpoint, fixed| {
        endpoint.attach(8)?;
        endpoint.put(endpoint.segment(endpoint.neighbour(1)), &42u64)?;
        if fixed {
            endpoint.flush_all()?;
        }
        endpoint.barrier()?;
        expect(word(endpoint, 0)?, 42)
    });
    let Problem::Error(reader, _) = failure.problem else { panic!("{failure}") };
    let put = format!("put of 8 bytes to offset 0 on rank {reader} has not landed");
    assert!(failure.to_string().contains(&put), "{failure}");
}

#[test]
fn a_missing_fence() {
    assert_wrong_value(&found(&Simulation::new(2), |endpoint, fixed| {
        endpoint.attach(16)?;
        let remote = endpoint.segment(endpoint.neighbour(1));
        endpoint.put(remote.at(8), &42u64)?;
        if fixed {
            endpoint.fence(remote.rank())?;
        }
        endpoint.put(remote, &1u64)?;
        endpoint.wait_until(|endpoint| word(endpoint, 0) == Ok(1))?;
        expect(word(endpoint, 8)?, 42)
    }));
}

#[test]
fn a_source_that_is_reused_too_soon() {
    assert_wrong_value(&found(&Simulation::new(2), |endpoint, fixed| {
        let (source, reusable) = (endpoint.attach(16)?.at(8), endpoint.counter()?);
        let (remote, track) =
            (endpoint.segment(endpoint.neighbour(1)), Track { reusable: Some(reusable), complete: None });
        endpoint.put(source, &42u64)?;
        endpoint.retry(|endpoint| endpoint.try_put(remote, source, track))?;
        if fixed {
            endpoint.wait(reusable)?;
        }
        endpoint.put(source, &7u64)?;
        endpoint.flush_all()?;
        endpoint.barrier()?;
        expect(word(endpoint, 0)?, 42)
    }));
}

#[test]
fn a_refusal_that_is_not_expected() {
    let failure = found(&Simulation::new(2), |endpoint, fixed| {
        let (note, next) = (endpoint.on_request((), |(), _, (): &()| ())?, endpoint.neighbour(1));
        let send = |endpoint: &mut Endpoint| endpoint.try_request(next, note.short(&()));
        Ok((0..4).try_for_each(|_| if fixed { endpoint.retry(send) } else { send(endpoint) })?)
    });
    assert!(matches!(&failure.problem, Problem::Error(_, text) if *text == Error::Full.to_string()));
}

/// Each rank passes a token on once it has one. Somebody has to start.
fn token_ring(endpoint: &mut Endpoint, fixed: bool, polls: bool) -> Outcome {
    let has_token = endpoint.store(fixed && endpoint.rank() == Rank(0))?;
    let give = endpoint.on_request(has_token, |has_token, _, (): &()| *has_token = true)?;
    while polls && !endpoint[has_token] {
        endpoint.poll();
    }
    endpoint.wait_on(endpoint.neighbour(-1), |endpoint| endpoint[has_token])?;
    Ok(endpoint.request(endpoint.neighbour(1), give.short(&()))?)
}

#[test]
fn a_wait_cycle() {
    let failure = found(&Simulation::new(3), |endpoint, fixed| token_ring(endpoint, fixed, false));
    let cycle = [2, 0, 1].map(|rank| Activity::Waiting(Awaited::Condition(Some(Rank(rank))), Phase::Working));
    assert_eq!((&failure.problem, &failure.report.ranks[..]), (&Problem::Deadlock, &cycle[..]));
    assert!(failure.to_string().contains("rank 1: waiting for a condition that depends on rank 0"));
}

#[test]
fn a_cycle_of_ranks_that_poll() {
    Simulation::new(3).sweep(0..40, |endpoint| token_ring(endpoint, true, true)).unwrap();
    let failure = Simulation::new(3).run(|endpoint| token_ring(endpoint, false, true)).unwrap_err();
    assert_eq!(
        (&failure.problem, &failure.report.ranks[..]),
        (&Problem::Livelock, &[Activity::Polling; 3][..])
    );
}

#[test]
fn a_result_that_depends_on_arrival_order() {
    assert_wrong_value(&found(&Simulation::new(4), |endpoint, fixed| {
        let digits = endpoint.store(Vec::new())?;
        let add = endpoint.on_request(digits, |digits, _, digit: &u64| digits.push(*digit))?;
        endpoint.request(Rank(0), add.short(&endpoint.rank().0.into()))?;
        if endpoint.rank() != Rank(0) {
            return Ok(());
        }
        endpoint.wait_until(|endpoint| endpoint[digits].len() == 4)?;
        if fixed {
            endpoint[digits].sort_unstable();
        }
        expect(endpoint[digits].iter().fold(0, |number, digit| 10 * number + digit), 123)
    }));
}

#[test]
fn a_timeout_that_one_fault_breaks_is_reduced_to_that_fault() {
    let simulation = Simulation::new(2).faults(Faults::RECOVERABLE);
    let program = |endpoint: &mut Endpoint| {
        (0..50).try_for_each(|_| {
            let start = endpoint.now();
            endpoint.barrier()?;
            (endpoint.now() - start < 20_000_000).then_some(()).ok_or(Error::TimedOut)
        })
    };
    let is_rich = |&seed: &u64| {
        simulation.clone().seed(seed).run(program).is_err_and(|failure| failure.report.incidents.len() > 3)
    };
    let failure = simulation.sweep((0..1000).find(is_rich), program).unwrap_err();
    let [culprit] = &failure.report.incidents[..] else { panic!("{failure}") };
    assert!(culprit.during.end - culprit.during.start > Duration::from_millis(10));
    assert!(matches!(
        culprit.disruption,
        Disruption::Stall(_) | Disruption::Partition(_) | Disruption::OneWayPartition(_)
    ));
    assert_eq!(simulation.seed(failure.report.seed).run(program), Err(failure));
}

#[test]
fn a_message_that_depends_on_a_static() {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let failure = |fixed: bool| {
        let result = Simulation::new(3).twice().run(|endpoint| {
            let note = endpoint.on_request((), |(), _, _: &u64| ())?;
            let is_odd = !fixed && endpoint.rank() == Rank(1);
            let value = if is_odd { CALLS.fetch_add(1, Ordering::Relaxed) } else { 0 };
            endpoint.request(Rank(0), note.short(&value))
        });
        result.err().map(|failure| failure.problem)
    };
    assert_eq!([failure(true), failure(false)], [None, Some(Problem::Nondeterminism(Rank(1)))]);
}
