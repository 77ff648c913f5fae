//! Every way in which a rank waits or ends.

use amring_conformance::messages;
use amring_sim::driver::{Awaited, Platform};
use amring_sim::{
    Disruption, Endpoint, Error, Fault, Faults, Handler, Links, Problem, RANKS_MAX, Range, Rank, Simulation,
};
use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// How a job of three ends if rank 1 does `odd` while the others finalize.
fn problem(odd: impl Fn(&mut Endpoint) -> Result<(), Error>) -> Option<Problem> {
    let rank = |endpoint: &mut Endpoint| if endpoint.rank() == Rank(1) { odd(endpoint) } else { Ok(()) };
    Simulation::new(3).steps_max(100_000).run(rank).err().map(|failure| failure.problem)
}

#[test]
fn a_seed_has_one_digest_and_other_seeds_have_others() {
    let (simulation, mut reports) = (Simulation::new(3).faults(Faults::RECOVERABLE), Vec::new());
    let keep = |report| {
        reports.push(report);
        ControlFlow::Continue(())
    };
    simulation.clone().twice().sweep_with(0..8, messages::every_shape_polling, keep).unwrap();
    assert_eq!(reports.iter().map(|report| report.digest).collect::<BTreeSet<_>>().len(), 8);
    for (report, seed) in reports.into_iter().zip(0..) {
        assert_eq!(simulation.clone().seed(seed).run(messages::every_shape_polling), Ok(report));
    }
}

#[test]
fn errors_panics_and_aborts_name_their_rank() {
    assert_eq!(problem(|_| Err(Error::TimedOut)), Some(Problem::Error(Rank(1), "timed out".into())));
    assert_eq!(problem(|_| panic!("plain")), Some(Problem::Panic(Rank(1), "plain".into())));
    assert_eq!(problem(|endpoint| panic!("{}", endpoint.size())), Some(Problem::Panic(Rank(1), "3".into())));
    assert_eq!(problem(|endpoint| endpoint.abort(7)), Some(Problem::Abort(Rank(1), 7, None)));
    assert_eq!(problem(|endpoint| endpoint.abort(0)), None);
    let unhandled = problem(|endpoint| endpoint.request(Rank(0), Handler::at(9).short(&())));
    assert!(matches!(unhandled, Some(Problem::Abort(Rank(1), 1, Some(Fault::Returned { handler: 9, .. })))));
}

#[test]
fn endless_traffic_ends_at_the_limit() {
    assert_eq!(
        problem(|endpoint| loop {
            endpoint.get(Range::in_segment(Rank(0), 0, 0), &mut ())?
        }),
        Some(Problem::TooLong)
    );
}

#[test]
fn time_passes_however_a_rank_waits_for_it() {
    let waits: [fn(&mut Endpoint, u64); 3] = [
        |endpoint, until| endpoint.wait_until(|endpoint| endpoint.now() >= until).unwrap(),
        |endpoint, until| while endpoint.now() < until {},
        |endpoint, until| {
            while endpoint.now() < until {
                endpoint.poll();
            }
        },
    ];
    for wait in waits {
        let report = Simulation::new(2)
            .run(|endpoint| {
                wait(endpoint, 50_000_000);
                endpoint.barrier()
            })
            .unwrap();
        assert!((50..80).contains(&report.elapsed.as_millis()));
    }
    let day = Duration::from_secs(86_400);
    let slept = Simulation::new(2).run(|endpoint| endpoint.wait_timeout(day, |_| false)).unwrap_err();
    assert_eq!(slept.report.elapsed.as_secs(), day.as_secs());
}

#[test]
fn a_sender_that_only_retries_lets_its_receiver_run() {
    let result = Simulation::new(2).sweep(0..4, |endpoint| {
        let count = endpoint.store(0)?;
        let note = endpoint.on_request(count, |count, _, (): &()| *count += 1)?;
        if endpoint.rank() == Rank(1) {
            return endpoint.wait_until(|endpoint| endpoint[count] == 100);
        }
        for _ in 0..100 {
            while endpoint.try_request(Rank(1), note.medium(&(), &[0u8; 9000])) == Err(Error::Full) {}
        }
        Ok(())
    });
    result.unwrap();
}

#[test]
fn a_failed_run_drops_what_its_ranks_hold() {
    let held = Arc::new(());
    let result = Simulation::new(3).run(|endpoint| {
        let _on_the_stack = held.clone();
        endpoint.store(held.clone())?;
        endpoint.wait_until(|_| false)
    });
    assert_eq!((result.unwrap_err().problem, Arc::strong_count(&held)), (Problem::Deadlock, 1));
}

#[test]
fn waiting_on_another_thread_is_refused() {
    let refused = problem(|endpoint| {
        let panic = std::thread::scope(|scope| scope.spawn(|| endpoint.barrier()).join()).unwrap_err();
        std::panic::resume_unwind(panic)
    });
    assert!(matches!(refused, Some(Problem::Panic(Rank(1), text)) if text.contains("its rank's own thread")));
}

#[test]
fn a_wake_is_kept_for_the_next_sleep() {
    let woken = AtomicBool::new(false);
    let result = Simulation::new(2).run_bare(|mut node| {
        if node.rank() == Rank(0) {
            node.wake(Rank(1));
            woken.store(true, Relaxed);
            return Ok::<_, Error>(());
        }
        node.sleep(Awaited::Room(Rank(0)), Some(1));
        while !woken.load(Relaxed) {
            node.pause();
        }
        node.wake(Rank(1));
        node.sleep(Awaited::Room(Rank(0)), None);
        node.sleep(Awaited::Transfer(Rank(0)), None);
        Ok(())
    });
    assert!(result.unwrap_err().to_string().contains("rank 1: waiting for a transfer or flush to rank 0"));
}

#[test]
fn a_simulation_that_cannot_be_says_why() {
    let (second, two) = (Duration::from_secs(1), || Simulation::new(2));
    let cases = [
        (Simulation::new(0), "1 to 8192 ranks, not 0"),
        (Simulation::new(RANKS_MAX + 1), "not 8193"),
        (two().links(Links { bytes_per_second: 0, ..Links::default() }), "links need bandwidth"),
        (two().links(Links { latency: Duration::MAX, ..Links::default() }), "at most 10s"),
        (two().script(Disruption::Crash(Rank(2)), second..second), "cannot happen in a job of 2"),
        (two().script(Disruption::Loss(101), second..second), "Loss(101) cannot happen"),
        (two().script(Disruption::TinyQueues, second..Duration::ZERO), "ends before it begins"),
        (two().stack_bytes(1 << 60), "no stack for rank 0"),
    ];
    for (simulation, reason) in cases {
        let failure = simulation.sweep(0..3, |endpoint| endpoint.barrier()).unwrap_err();
        assert!(matches!(&failure.problem, Problem::Setup(text) if text.contains(reason)), "{failure}");
    }
    assert!(two().sweep(None, |endpoint| endpoint.barrier()).is_err());
}
