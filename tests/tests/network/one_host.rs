//! The network transports between ranks on one host, which needs no privileges.

use crate::common::{as_rank, job, launch, passes};
use crate::{compute_for_ever, fill_the_lane, process, tally};
use amring::launcher::Failure;
use amring::{Error, Job, Rank};
use amring_conformance::{messages, sweep};
use std::time::Duration;

on_each_transport! {
    a_named_transport_carries_every_pair_on_loopback_alone,
    the_end_of_a_burst_leaves_though_its_sender_never_calls_again,
    a_full_lane_drains_though_its_sender_never_calls_again,
    what_was_sent_just_before_finalizing_arrives,
    a_rank_killed_in_a_long_put_fails_every_operation_on_it,
    signals_and_forks_disturb_no_transfer,
}

fn a_named_transport_carries_every_pair_on_loopback_alone(transport: &str) {
    passes(3, &[("AMRING_TRANSPORT", transport)], |endpoint| {
        assert_eq!(endpoint.capabilities(endpoint.neighbour(1))?.name, transport);
        let sockets = process::sockets();
        assert!(!sockets.is_empty() && sockets.iter().all(|(_, address)| address.ip().is_loopback()));
        Ok(())
    });
}

#[test]
fn a_job_on_shared_memory_has_no_network_socket() {
    let inherited = process::sockets().len();
    passes(3, &[], |_| {
        assert_eq!(process::sockets().len(), inherited);
        Ok(())
    });
}

#[test]
fn a_rank_without_shared_memory_is_reached_over_tcp() {
    let ended = job(launch(3, &[]), || {
        if std::env::var("PMI_RANK").unwrap() == "1" {
            process::forbid_shared_memory();
        }
        as_rank(|endpoint| {
            let expected = [["shm", "tcp", "shm"], ["tcp", "loopback", "tcp"], ["shm", "tcp", "shm"]];
            for rank in endpoint.ranks() {
                assert_eq!(
                    endpoint.capabilities(rank)?.name,
                    expected[endpoint.rank().index()][rank.index()]
                );
            }
            messages::checksum_stress(endpoint)
        });
    });
    assert_eq!(ended.failure, None);
}

fn the_end_of_a_burst_leaves_though_its_sender_never_calls_again(transport: &str) {
    let ended = job(launch(2, &[("AMRING_TRANSPORT", transport)]), || {
        as_rank(|endpoint| {
            let (count, handler) = tally(endpoint)?;
            if endpoint.rank() == Rank(0) {
                (0..1000).try_for_each(|_| endpoint.request(Rank(1), handler.short(&())))?;
                compute_for_ever();
            }
            endpoint.wait_until(|endpoint| endpoint[count] == 1000)?;
            endpoint.abort(42)
        })
    });
    assert_eq!(ended.failure, Some(Failure::Exited(Rank(1), 42)));
}

/// The receiver starts to poll only once the sender has stopped for good.
fn a_full_lane_drains_though_its_sender_never_calls_again(transport: &str) {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR"));
    let file = folder.join(format!("accepted-{transport}-{}", std::process::id()));
    let ended = job(launch(2, &[("AMRING_TRANSPORT", transport), ("FILE", file.to_str().unwrap())]), || {
        as_rank(|endpoint| {
            let ((count, handler), file) = (tally(endpoint)?, std::env::var("FILE").unwrap());
            if endpoint.rank() == Rank(0) {
                std::fs::write(file, fill_the_lane(endpoint, handler).to_string()).unwrap();
                compute_for_ever();
            }
            let accepted = loop {
                match std::fs::read_to_string(&file).unwrap_or_default().parse::<u32>() {
                    Ok(accepted) => break accepted,
                    Err(_) => std::thread::sleep(Duration::from_millis(5)),
                }
            };
            assert!(accepted > 100);
            endpoint.wait_until(|endpoint| endpoint[count] == accepted)?;
            endpoint.abort(42)
        })
    });
    std::fs::remove_file(file).unwrap();
    assert_eq!(ended.failure, Some(Failure::Exited(Rank(1), 42)));
}

fn what_was_sent_just_before_finalizing_arrives(transport: &str) {
    let ended = job(launch(4, &[("AMRING_TRANSPORT", transport)]), || {
        as_rank(|endpoint| {
            let print = endpoint.on_request((), |(), _, (): &()| println!("arrived"))?;
            endpoint.barrier()?;
            Ok((0..50)
                .try_for_each(|distance| endpoint.request(endpoint.neighbour(distance), print.short(&())))?)
        })
    });
    assert_eq!((ended.failure, ended.stdout.matches("arrived").count()), (None, 4 * 50));
}

fn a_rank_killed_in_a_long_put_fails_every_operation_on_it(transport: &str) {
    let mut launch = launch(3, &[("AMRING_TRANSPORT", transport)]);
    launch.keep_going = true;
    let ended = job(launch, || {
        let mut job = Job::join().unwrap();
        let (own, lost) = (job.attach(32 << 20).unwrap(), Err(Error::PeerLost(Rank(1))));
        let (count, handler) = tally(&mut job).unwrap();
        let (victim, done) = (job.segment(Rank(1)), job.counter().unwrap());
        job.request(Rank(1), handler.short(&())).unwrap();
        match job.rank().0 {
            0 => {
                let puts =
                    std::iter::repeat_with(|| job.try_put(victim, own, done).and_then(|_| job.wait(done)));
                assert_eq!({ puts }.find(Result::is_err), Some(lost));
            }
            1 => job
                .wait_until(|endpoint| endpoint[count] == 3)
                .map(|()| process::raise(libc::SIGKILL))
                .unwrap(),
            _ => assert_eq!(job.wait_on(Rank(1), |_| false), lost),
        }
        assert_eq!(job.request(Rank(1), handler.short(&())), lost);
        println!("survived");
    });
    assert_eq!(ended.failure, Some(Failure::Killed(Rank(1), libc::SIGKILL)));
    assert_eq!(ended.stdout.matches("survived").count(), 2);
}

fn signals_and_forks_disturb_no_transfer(transport: &str) {
    let ended = job(launch(2, &[("AMRING_TRANSPORT", transport)]), || {
        process::start_fast_timer();
        let mut job = Job::join().unwrap();
        let (own, done) = (job.attach(16 << 20).unwrap(), job.counter().unwrap());
        let theirs = job.segment(job.neighbour(1));
        job.try_put(theirs.at(8 << 20), own.part(0, 8 << 20), done).unwrap();
        let mut job = process::drop_in_child(job);
        let listing = std::process::Command::new("ls").args(["-l", "/proc/self/fd"]).output().unwrap();
        assert!(!String::from_utf8_lossy(&listing.stdout).contains("socket:"));
        job.wait(done).and_then(|()| job.barrier()).unwrap();
        sweep::every_operation_and_path(&mut job).unwrap();
        job.finalize().unwrap();
    });
    assert_eq!(ended.failure, None);
}
