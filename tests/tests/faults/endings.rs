//! However a job ends, its messages and output arrive, and its status names the first cause.

use crate::common::scratch::{Scratch, eventually, hear, heard, tell};
use crate::common::{Driver, as_rank, compute_for_ever, job, process};
use crate::deaths::die_after_everyone_has_joined;
use amring::launcher::Failure;
use amring::{Collective, Error, Handler, Job, Rank, Team};
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

crate::on_each_driver! {
    finalizing_at_once_loses_neither_requests_nor_replies,
    exiting_without_finalizing_is_a_failure,
    finalizing_is_no_part_in_the_others_barrier,
    an_abort_keeps_its_status_and_every_ranks_partial_line,
    an_abort_with_zero_from_a_handler_is_success,
    an_undeliverable_message_ends_the_job_by_default,
    a_killed_rank_is_the_cause_although_others_fail_from_it,
    a_rank_that_exits_is_the_cause_although_its_peer_ends_first,
    a_rank_that_leaves_and_then_cleans_up_still_gives_its_own_status,
    output_that_nobody_reads_any_more_ends_the_job,
}

fn finalizing_at_once_loses_neither_requests_nor_replies(driver: Driver) {
    let ended = driver.ended_by(5, |mut job| {
        let answer = job.on_reply((), |(), _, (): &()| println!("answered")).unwrap();
        let ask = job.on_request((), move |(), request, (): &()| request.reply(answer.short(&()))).unwrap();
        let to = job.neighbour(2);
        (0..100).for_each(|_| job.request(to, ask.short(&())).unwrap());
        job.finalize().unwrap();
    });
    assert_eq!((ended.failure, ended.stdout.matches("answered").count()), (None, 500));
}

fn exiting_without_finalizing_is_a_failure(driver: Driver) {
    let ended = driver.ended_by(2, |mut job| {
        if job.rank() == Rank(0) {
            let _ = job.wait_until(|_| false);
            compute_for_ever();
        }
    });
    assert_eq!(ended.failure, Some(Failure::Unfinalized(Rank(1))));
}

fn finalizing_is_no_part_in_the_others_barrier(driver: Driver) {
    for team in ["world", "split"] {
        let ended = job(driver.launch(3, &[("TEAM", team)]), || {
            let mut job = Job::join().unwrap();
            let split = job.split(Team::WORLD, Some(0), 0).unwrap().unwrap();
            let team = if std::env::var("TEAM").unwrap() == "world" { Team::WORLD } else { split };
            if job.rank() != Rank(1) {
                // The first to see the mismatch may be gone before the others do.
                let ended = job.run(team, Collective::barrier());
                assert!(matches!(ended, Err(Error::Mismatch | Error::PeerLost(_))));
                println!("refused");
            }
            assert!(job.finalize().is_err());
        });
        assert_eq!(ended.stdout.matches("refused").count(), 2, "{team}");
    }
}

fn an_abort_keeps_its_status_and_every_ranks_partial_line(driver: Driver) {
    let ended = driver.ended_by(20, |mut job| {
        print!("<partial {}>", job.rank());
        job.barrier().unwrap();
        if job.rank() == Rank(19) {
            job.abort(42);
        }
        compute_for_ever();
    });
    assert_eq!(ended.failure, Some(Failure::Exited(Rank(19), 42)));
    assert!(
        (0..20).all(|rank| ended.stdout.lines().any(|line| line == format!("<partial {rank}>"))),
        "{}",
        ended.stdout
    );
}

fn an_abort_with_zero_from_a_handler_is_success(driver: Driver) {
    let ended = driver.ended_by(3, |mut job| {
        let end = job.on_request((), |(), mut request, (): &()| -> () { request.abort(0) }).unwrap();
        job.request(Rank(1), end.short(&())).unwrap();
        job.wait_until(|_| false).unwrap();
    });
    assert_eq!(ended.failure, None);
}

fn an_undeliverable_message_ends_the_job_by_default(driver: Driver) {
    let ended = driver.ended_by(2, |mut job| {
        job.barrier().unwrap();
        if job.rank() == Rank(1) {
            job.request(Rank(0), Handler::at(77).short(&())).unwrap();
        }
        job.wait_until(|_| false).unwrap();
    });
    assert_eq!(ended.failure, Some(Failure::Exited(Rank(1), 1)));
    assert!(ended.stderr.contains("rank 0 returned a Short request for handler 77: no handler"));
}

fn a_killed_rank_is_the_cause_although_others_fail_from_it(driver: Driver) {
    let ended = driver.ended_by(4, |mut job| {
        die_after_everyone_has_joined(&mut job, 2);
        job.barrier().unwrap();
    });
    assert_eq!(ended.failure.map(Failure::status), Some(137));
    assert_eq!(ended.failure, Some(Failure::Killed(Rank(2), libc::SIGKILL)));
}

/// An exit closes descriptors one by one, and may lose its core before it comes to the launcher's.
fn a_rank_that_exits_is_the_cause_although_its_peer_ends_first(driver: Driver) {
    let ended = driver.ended_by(2, |mut job| {
        if job.rank() == Rank(1) {
            tell("process", std::process::id());
            job.wait_on(Rank(0), |_| false).unwrap_err();
            std::process::exit(5);
        }
        job.wait_until(|_| heard("process").is_some()).unwrap();
        let peer = format!("/proc/{}", hear("process"));
        let sockets = process::all_sockets().into_iter().map(UnixStream::from);
        sockets
            .filter(|socket| socket.peer_addr().is_ok())
            .for_each(|socket| _ = socket.shutdown(Shutdown::Write));
        eventually("the launcher has seen the peer end", || (!Path::new(&peer).exists()).then_some(()));
        std::process::exit(7);
    });
    assert_eq!(ended.failure, Some(Failure::Exited(Rank(0), 7)));
}

fn a_rank_that_leaves_and_then_cleans_up_still_gives_its_own_status(driver: Driver) {
    let ended = driver.ended_by(2, |mut job| {
        if job.rank() == Rank(1) {
            let met = job.barrier().and_then(|()| job.barrier());
            // Even a launcher that is short of a core sees rank 0 leave first.
            std::thread::sleep(Duration::from_millis(300));
            met.unwrap();
        }
        job.barrier().unwrap();
        drop(job);
        std::thread::sleep(Duration::from_millis(600));
        std::process::exit(7);
    });
    assert_eq!(ended.failure, Some(Failure::Exited(Rank(0), 7)));
}

/// As `| head -1` does, once every rank is in the job.
fn output_that_nobody_reads_any_more_ends_the_job(driver: Driver) {
    struct Head;
    impl Write for Head {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let is_closed = String::from_utf8_lossy(bytes).contains("joined");
            if is_closed { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(bytes.len()) }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut launch = driver.launch(3, &[]);
    if amring::is_launched() {
        job(launch.clone(), || {
            as_rank(|endpoint| {
                loop {
                    endpoint.barrier()?;
                    println!("joined");
                }
            })
        });
    }
    let scratch = Scratch::new(&mut launch);
    let failure = launch.run(&mut Head, &mut io::sink()).unwrap();
    assert!(matches!(failure, Some(Failure::Killed(_, libc::SIGPIPE))), "{failure:?}");
    scratch.check_nothing_is_left();
}
