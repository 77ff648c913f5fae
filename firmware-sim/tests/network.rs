//! Links, faults and stepping do what they say.

use amring_conformance::{flow, messages};
use amring_sim::{
    Activity, Atomic, Disruption, Endpoint, Error, Faults, Links, Name, Problem, Rank, Simulation, Tag,
};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const ALWAYS: std::ops::Range<Duration> = Duration::ZERO..Duration::MAX;

fn milliseconds(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn idle(endpoint: &mut Endpoint, duration: Duration) {
    assert_eq!(endpoint.wait_timeout(duration, |_| false), Err(Error::TimedOut));
}

/// After a millisecond, rank 0 sends rank 1 `bytes`. Gives the nanoseconds until they were handled.
fn one_way(simulation: Simulation, bytes: usize) -> u64 {
    let (sent_at, handled_at) = (AtomicU64::new(0), AtomicU64::new(0));
    let result = simulation.run(|endpoint| {
        let got = endpoint.store(false)?;
        let note = endpoint.on_request(got, |got, _, (): &()| *got = true)?;
        if endpoint.rank() == Rank(0) {
            idle(endpoint, milliseconds(1));
            sent_at.store(endpoint.now(), Relaxed);
            endpoint.request(Rank(1), note.medium(&(), &vec![0u8; bytes][..]))
        } else {
            endpoint.wait_until(|endpoint| endpoint[got]).map(|()| handled_at.store(endpoint.now(), Relaxed))
        }
    });
    result.map(|_| handled_at.into_inner() - sent_at.into_inner()).unwrap()
}

#[test]
fn a_frame_takes_its_latency_and_its_bytes_time() {
    let latency = Duration::from_micros(7);
    let links =
        Links { latency, jitter: Duration::ZERO, bytes_per_second: 1_000_000_000, ..Links::default() };
    assert_eq!(one_way(Simulation::new(2).links(links), 4000), 7000 + 16 + 4000);
    let jittery =
        |seed: u64| one_way(Simulation::new(2).seed(seed).links(Links { jitter: latency, ..links }), 0);
    assert!(jittery(1) > 7016 && jittery(1) != jittery(2));
}

#[test]
fn what_a_fault_holds_up_arrives_once_it_heals() {
    let delay = |disruption| {
        let during = Duration::from_micros(500)..milliseconds(31);
        Duration::from_nanos(one_way(Simulation::new(2).script(disruption, during), 100))
    };
    let hold = |from, to| Disruption::Hold { from: Rank(from), to: Rank(to) };
    let stopping =
        [Disruption::Loss(100), Disruption::Corruption(100), Disruption::Stall(Rank(1)), hold(0, 1)];
    for disruption in
        stopping.into_iter().chain([Disruption::Partition(1..2), Disruption::OneWayPartition(0..1)])
    {
        assert!((milliseconds(29)..milliseconds(40)).contains(&delay(disruption.clone())), "{disruption}");
    }
    for disruption in [Disruption::OneWayPartition(1..2), hold(1, 0)] {
        assert!(delay(disruption.clone()) < milliseconds(1), "{disruption}");
    }
}

#[test]
fn frames_survive_each_kind_of_harm_to_datagrams() {
    for harm in [Disruption::Loss, Disruption::Duplication, Disruption::Reordering, Disruption::Corruption] {
        let report = Simulation::new(2).script(harm(30), ALWAYS).run(messages::checksum_stress).unwrap();
        assert!(report.harmed_datagrams > 10, "{}", harm(30));
    }
}

#[test]
fn an_endpoint_counts_its_retransmissions_and_discards() {
    let counts = |simulation: Simulation| {
        let counted = Mutex::new((0, 0));
        let result = simulation.run(|endpoint| {
            messages::checksum_stress(endpoint).map(|()| {
                let (statistics, mut counted) = (endpoint.statistics(), counted.lock().unwrap());
                *counted = (counted.0 + statistics.retransmissions, counted.1 + statistics.discarded_packets);
            })
        });
        (result.unwrap().harmed_datagrams, counted.into_inner().unwrap())
    };
    assert_eq!(counts(Simulation::new(2).script(Disruption::Corruption(0), ALWAYS)), (0, (0, 0)));
    let (harmed, (repeated, discarded)) =
        counts(Simulation::new(2).script(Disruption::Corruption(20), ALWAYS));
    assert!(repeated > 0 && (harmed / 2..=harmed).contains(&discarded));
}

#[test]
fn tiny_queues_hold_one_frame() {
    let simulation = Simulation::new(2).script(Disruption::TinyQueues, ALWAYS);
    let result = simulation.sweep(0..10, |endpoint| {
        let note = endpoint.on_request((), |(), _, (): &()| ())?;
        let accepted = (0..50).filter(|_| endpoint.try_request(endpoint.rank(), note.short(&())).is_ok());
        assert_eq!(accepted.count(), 1);
        flow::all_to_all_with_largest_replies(endpoint)
    });
    result.unwrap();
}

#[test]
fn a_partition_that_never_heals_is_a_deadlock() {
    let simulation = Simulation::new(4).script(Disruption::Partition(2..4), milliseconds(1)..Duration::MAX);
    let result = simulation.run(|endpoint| {
        idle(endpoint, milliseconds(2));
        endpoint.barrier()
    });
    let failure = result.unwrap_err();
    assert_eq!(failure.problem, Problem::Deadlock);
    assert!(
        failure.to_string().contains("at 1ms, nothing passes between ranks 2 to 3 and the rest"),
        "{failure}"
    );
}

/// Uses every kind of operation on every peer until one fails.
fn churn(endpoint: &mut Endpoint) -> Result<(), Error> {
    let own = endpoint.attach(200_000)?;
    let echo = endpoint.on_reply((), |(), _, (): &()| ())?;
    let ask = endpoint.on_request((), move |(), request, (): &()| request.reply(echo.short(&())))?;
    let done = endpoint.counter()?;
    loop {
        for rank in endpoint.ranks() {
            let remote = endpoint.segment(rank);
            endpoint.request(rank, ask.long(&(), own.part(0, 70_000), 100_000))?;
            endpoint.retry(|endpoint| endpoint.try_put(remote, own.part(0, 999), done))?;
            endpoint.retry(|endpoint| endpoint.try_get(remote, own.part(1000, 999), done))?;
            endpoint.atomic(remote, Atomic::Add(1u64))?;
        }
        endpoint.wait(done)?;
        endpoint.barrier()?;
    }
}

#[test]
fn no_survivor_hangs_on_a_crashed_rank() {
    for seed in 0..30 {
        let (told, at) = (AtomicU32::new(0), Duration::from_micros(37 * seed));
        let simulation =
            Simulation::new(4).seed(seed).script(Disruption::Crash(Rank(seed as u32 % 4)), at..at);
        let result = simulation.faults(Faults::all()).run(|endpoint| match churn(endpoint) {
            Err(Error::PeerLost(_)) => Ok(_ = told.fetch_add(1, Relaxed)),
            other => other,
        });
        let crashed = result.unwrap().ranks.iter().filter(|&&activity| activity == Activity::Crashed).count();
        assert!(crashed > 0 && crashed + told.into_inner() as usize >= 4, "seed {seed}");
    }
}

#[test]
fn a_test_can_step_hold_a_link_and_crash_a_rank() {
    let log = Arc::new(Mutex::new(Vec::new()));
    let shared = log.clone();
    let program = move |endpoint: &mut Endpoint| {
        let log = shared.clone();
        let note = endpoint
            .on_request((), move |(), request, (): &()| log.lock().unwrap().push(request.source()))?;
        if endpoint.rank() != Rank(0) {
            idle(endpoint, milliseconds(2));
            endpoint.request(Rank(0), note.short(&()))?;
        }
        assert_eq!(endpoint.wait_on(Rank(2), |_| false), Err(Error::PeerLost(Rank(2))));
        Ok::<_, Error>(())
    };
    let mut run = Simulation::new(3).start(program).unwrap();
    assert!(run.step().is_some() && run.report().steps == 1);
    run.run_for(milliseconds(1) - run.now());
    run.hold(Rank(1), Rank(0));
    run.run_for(milliseconds(9));
    assert_eq!((run.now(), &log.lock().unwrap()[..]), (milliseconds(10), &[Rank(2)][..]));
    run.release(Rank(1), Rank(0));
    run.run_for(milliseconds(1));
    assert_eq!(*log.lock().unwrap(), [Rank(2), Rank(1)]);
    run.crash(Rank(2));
    assert_eq!(run.finish().unwrap().ranks, [Activity::Finished, Activity::Finished, Activity::Crashed]);
}

#[test]
fn a_further_endpoint_of_a_crashed_rank_is_lost_and_not_freed() {
    let simulation = Simulation::new(2).script(Disruption::Crash(Rank(1)), milliseconds(1)..Duration::MAX);
    let result = simulation.sweep(0..20, |home| {
        let mut further = home.create_endpoint(Tag::ALL)?;
        home.barrier()?;
        let other = further.map_any(Name { rank: home.neighbour(1), endpoint: 1 }, Tag::ALL)?;
        assert_eq!(further.wait_on(other, |_| false), Err(Error::PeerLost(Rank(1))));
        Ok::<_, Error>(())
    });
    result.unwrap();
}
