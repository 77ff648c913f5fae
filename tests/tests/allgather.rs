//! Joining through the caller's own allgather. The ranks are threads, so no launcher is near.

use amring::settings::Settings;
use amring::{Allgather, Job, StartError, TransportChoice};
use amring_conformance::STAGES;
use std::sync::{Barrier, Mutex};

/// Runs `size` ranks, each of which calls itself `name(place)`, and has `settings(place)`.
fn group<T: Send>(
    size: u32,
    name: impl Fn(u32) -> u32 + Sync,
    settings: impl Fn(u32) -> Settings + Sync,
    rank: impl Fn(Result<Job, StartError>) -> T + Sync,
) -> Vec<T> {
    let (values, barrier) = (Mutex::new(vec![Vec::new(); size as usize]), Barrier::new(size as usize));
    let member = |place: u32| {
        let allgather = Allgather::new(name(place), size, |own: &[u8], all: &mut [u8]| {
            values.lock().unwrap()[place as usize] = own.to_vec();
            barrier.wait();
            all.copy_from_slice(&values.lock().unwrap().concat());
            barrier.wait();
            Ok::<(), String>(())
        });
        rank(Job::join_through_with(allgather, &settings(place)))
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..size).map(|place| scope.spawn(move || member(place))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn over(transport: TransportChoice) -> Settings {
    let mut settings = Settings::default();
    settings.transport = transport;
    settings
}

#[test]
fn one_process_makes_job_after_job_on_every_transport() {
    for transport in [TransportChoice::Shm, TransportChoice::Tcp, TransportChoice::Udp] {
        let names = group(
            3,
            |place| place,
            |_| over(transport),
            |job| {
                let mut job = job.unwrap();
                STAGES.iter().for_each(|(_, stage)| stage(&mut job).unwrap());
                let next = job.neighbour(1);
                let name = format!("{} {}", job.rank(), job.capabilities(next).unwrap().name);
                job.finalize().map(|()| name).unwrap()
            },
        );
        assert_eq!(names, [0, 1, 2].map(|rank| format!("{rank} {transport}")));
    }
}

#[test]
fn every_rank_learns_why_there_is_no_job() {
    let why = |job: Result<Job, StartError>| job.err().unwrap().to_string();
    let swapped = group(2, |place| 1 - place, |_| Settings::default(), why);
    assert!(swapped.iter().all(|why| why.contains("put rank 1 in place 0")), "{swapped:?}");

    let transports = [TransportChoice::Tcp, TransportChoice::Udp];
    let differing = group(2, |place| place, |place| over(transports[place as usize]), why);
    assert!(differing.iter().all(|why| why.contains("ranks must agree")), "{differing:?}");

    let failing =
        |rank| why(Job::join_through(Allgather::new(rank, 2, |_: &[u8], _: &mut [u8]| Err("no network"))));
    assert_eq!(failing(1), "the caller's allgather failed: no network");
    assert!(failing(2).contains("there is no rank 2 among 2"));
}
