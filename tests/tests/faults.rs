//! How ranks on one host fail, stall and are disturbed.
#![allow(unsafe_code)]

mod common;

use amring::launcher::Failure;
use amring::{Atomic, Endpoint, Error, Handler, Job, Rank};
use amring_conformance::{collectives, flow, messages, sweep};
use common::{Ended, as_rank, job, launch, passes};
use std::time::Duration;

fn raise(signal: i32) {
    // SAFETY: it has no preconditions.
    unsafe { libc::raise(signal) };
}

fn rank_by_environment() -> u32 {
    std::env::var("PMI_RANK").unwrap().parse().unwrap()
}

/// Runs a job in which survivors go on, and `victim` is killed by its own hand.
fn with_a_death(ranks: u32, victim: u32, settings: &[(&str, &str)], rank: impl FnOnce(&mut Endpoint)) {
    let mut launch = launch(ranks, settings);
    launch.keep_going = true;
    let ended = job(launch, || {
        let mut job = Job::join().unwrap();
        rank(&mut job);
        println!("survived");
        // Stays, so that the others lose only the victim.
        let _ = job.wait_timeout(Duration::from_millis(1500), |_| false);
        assert!(matches!(job.finalize(), Err(Error::PeerLost(_))));
    });
    assert_eq!(ended.failure, Some(Failure::Killed(Rank(victim), libc::SIGKILL)));
    assert_eq!(ended.stdout.matches("survived").count(), ranks as usize - 1);
}

/// The victim dies only once every rank has left start-up.
fn die_after_everyone_has_joined(endpoint: &mut Endpoint, victim: u32) {
    let arrived = endpoint.store(0).unwrap();
    let arrive = endpoint.on_request(arrived, |arrived, _, (): &()| *arrived += 1).unwrap();
    endpoint.request(Rank(victim), arrive.short(&())).unwrap();
    if endpoint.rank().0 == victim {
        endpoint.wait_until(|endpoint| endpoint[arrived] == endpoint.size()).unwrap();
        raise(libc::SIGKILL);
    }
}

#[test]
fn a_death_fails_the_barrier_and_later_operations_of_every_rank() {
    // Deep enough that some ranks wait on the victim only through others.
    with_a_death(20, 19, &[], |endpoint| {
        die_after_everyone_has_joined(endpoint, 19);
        let lost = Err(Error::PeerLost(Rank(19)));
        assert_eq!([endpoint.barrier(), endpoint.barrier(), endpoint.wait_until(|_| false)], [lost; 3]);
        assert_eq!(
            [endpoint.request(Rank(19), Handler::at(0).short(&())), endpoint.flush(Rank(19))],
            [lost; 2]
        );
    });
}

#[test]
fn a_death_ends_a_large_put_a_get_and_a_full_queue_once_each() {
    with_a_death(2, 1, &[("AMRING_DIRECT", "off")], |endpoint| {
        let own = endpoint.attach(32 << 20).unwrap();
        if endpoint.rank() == Rank(1) {
            endpoint.wait_until(|endpoint| endpoint.atomic(own, Atomic::<u64>::Get) != Ok(0)).unwrap();
            raise(libc::SIGKILL);
        }
        let (remote, lost) = (endpoint.segment(Rank(1)), Err(Error::PeerLost(Rank(1))));
        let (done, results) = (endpoint.counter().unwrap(), endpoint.store(Vec::new()).unwrap());
        endpoint.on_zero(done, results, |results, result| results.push(result)).unwrap();
        endpoint.put(own, &1u64).unwrap();
        (0..20).for_each(|_| _ = endpoint.try_put(remote, own, done).unwrap());
        endpoint.try_get(remote, own, done).unwrap();
        assert_eq!([endpoint.get(remote, &mut 0u8), endpoint.wait(done)], [lost; 2]);
        assert_eq!(endpoint[results], [lost]);
    });
}

#[test]
fn what_a_rank_sent_before_it_died_arrives() {
    with_a_death(2, 1, &[], |endpoint| {
        let count = endpoint.store(0).unwrap();
        let note = endpoint.on_request(count, |count, _, (): &()| *count += 1).unwrap();
        // The death may be known before rank 0 has left the barrier.
        let _ = endpoint.barrier();
        if endpoint.rank() == Rank(1) {
            (0..3000).for_each(|_| endpoint.request(Rank(0), note.short(&())).unwrap());
            raise(libc::SIGKILL);
        }
        std::thread::sleep(Duration::from_millis(100));
        assert_eq!(
            (endpoint.wait_on(Rank(1), |_| false), endpoint[count]),
            (Err(Error::PeerLost(Rank(1))), 3000)
        );
    });
}

#[test]
fn a_death_in_start_up_ends_the_job_even_with_keep_going() {
    let mut launch = launch(3, &[]);
    launch.keep_going = true;
    let ended = job(launch, || {
        if rank_by_environment() == 1 {
            raise(libc::SIGKILL);
        }
        drop(Job::join());
    });
    assert_eq!(ended.failure, Some(Failure::Killed(Rank(1), libc::SIGKILL)));
}

#[test]
fn the_first_cause_is_named_although_others_fail_from_it() {
    let ended = job(launch(4, &[]), || {
        let mut job = Job::join().unwrap();
        die_after_everyone_has_joined(&mut job, 2);
        job.barrier().unwrap();
    });
    assert_eq!(ended.failure.map(Failure::status), Some(137));
    assert_eq!(ended.failure, Some(Failure::Killed(Rank(2), libc::SIGKILL)));
}

#[test]
fn a_stopped_rank_is_reported_but_not_lost_and_holds_up_only_itself() {
    let ended = passes(3, &[("AMRING_STALL_SECONDS", "1")], |endpoint| {
        let (processes, count) = (endpoint.store(None)?, endpoint.store(0)?);
        let tell = endpoint.on_request(processes, |process, _, id: &i32| *process = Some(*id))?;
        let note = endpoint.on_request(count, |count, _, (): &()| *count += 1)?;
        if endpoint.rank() == Rank(2) {
            endpoint.request(Rank(0), tell.short(&(std::process::id() as i32)))?;
            raise(libc::SIGSTOP);
        } else if endpoint.rank() == Rank(0) {
            endpoint.wait_until(|endpoint| endpoint[processes].is_some())?;
            let (process, payload) = (endpoint[processes].unwrap(), vec![0u8; 65_000]);
            while !std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap().contains(") T ") {
                std::thread::yield_now();
            }
            while endpoint.try_request(Rank(2), note.medium(&(), &payload[..])).is_ok() {}
            (0..500).try_for_each(|_| endpoint.request(Rank(1), note.medium(&(), &payload[..])))?;
            endpoint.flush(Rank(1))?;
            std::thread::spawn(move || {
                std::thread::sleep(Duration::from_millis(2500));
                // SAFETY: it has no preconditions, and the process is a rank of this job.
                unsafe { libc::kill(process, libc::SIGCONT) };
            });
            endpoint.flush(Rank(2))?;
        }
        Ok(())
    });
    assert!(ended.stderr.contains("rank 0: has waited") && ended.stderr.contains("flush to rank 2"));
}

fn ended_by(ranks: u32, rank: impl FnOnce(Job)) -> Ended {
    job(launch(ranks, &[]), || rank(Job::join().unwrap()))
}

#[test]
fn an_abort_keeps_its_status_and_every_ranks_partial_line() {
    let ended = ended_by(20, |mut job| {
        print!("<partial {}>", job.rank());
        job.barrier().unwrap();
        if job.rank() == Rank(19) {
            job.abort(42);
        }
        std::thread::sleep(Duration::MAX);
    });
    assert_eq!(ended.failure, Some(Failure::Exited(Rank(19), 42)));
    assert!(
        (0..20).all(|rank| ended.stdout.lines().any(|line| line == format!("<partial {rank}>"))),
        "{}",
        ended.stdout
    );
}

#[test]
fn an_abort_with_zero_from_a_handler_is_success() {
    let ended = ended_by(3, |mut job| {
        let end = job.on_request((), |(), mut request, (): &()| -> () { request.abort(0) }).unwrap();
        job.request(Rank(1), end.short(&())).unwrap();
        job.wait_until(|_| false).unwrap();
    });
    assert_eq!(ended.failure, None);
}

#[test]
fn an_undeliverable_message_ends_the_job_by_default() {
    let ended = ended_by(2, |mut job| {
        job.barrier().unwrap();
        if job.rank() == Rank(1) {
            job.request(Rank(0), Handler::at(77).short(&())).unwrap();
        }
        job.wait_until(|_| false).unwrap();
    });
    assert_eq!(ended.failure, Some(Failure::Exited(Rank(1), 1)));
    assert!(ended.stderr.contains("rank 0 returned a Short request for handler 77: no handler"));
}

#[test]
fn exiting_without_finalizing_is_a_failure() {
    let ended = ended_by(2, |mut job| {
        if job.rank() == Rank(0) {
            let _ = job.wait_until(|_| false);
            std::thread::sleep(Duration::MAX);
        }
    });
    assert_eq!(ended.failure, Some(Failure::Unfinalized(Rank(1))));
}

#[test]
fn a_rank_that_leaves_and_then_cleans_up_still_gives_its_own_status() {
    let ended = ended_by(2, |mut job| {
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

#[test]
fn an_accepted_put_lands_although_its_sender_never_calls_again() {
    passes(2, &[], |endpoint| {
        let (own, remote) = (endpoint.attach(4096)?, endpoint.segment(endpoint.neighbour(1)));
        endpoint.atomic(own, Atomic::<u32>::Get)?;
        endpoint.retry(|endpoint| endpoint.try_put(remote, &1u32, amring::Track::NONE))?;
        while endpoint.atomic(own, Atomic::<u32>::Get)? == 0 {
            std::thread::yield_now();
        }
        Ok(())
    });
}

#[test]
fn finalizing_at_once_loses_neither_requests_nor_replies() {
    let ended = ended_by(5, |mut job| {
        let answer = job.on_reply((), |(), _, (): &()| println!("answered")).unwrap();
        let ask = job.on_request((), move |(), request, (): &()| request.reply(answer.short(&()))).unwrap();
        let to = job.neighbour(2);
        (0..100).for_each(|_| job.request(to, ask.short(&())).unwrap());
        job.finalize().unwrap();
    });
    assert_eq!((ended.failure, ended.stdout.matches("answered").count()), (None, 500));
}

#[test]
fn ranks_that_disagree_on_a_setting_are_refused() {
    let ended = job(launch(2, &[]), || {
        let mut settings = amring::settings::Settings::default();
        settings.direct = rank_by_environment() == 0;
        Job::join_with(&settings).unwrap();
    });
    assert!(
        ended.failure.is_some()
            && ended.stderr.contains("AMRING_DIRECT=off")
            && ended.stderr.contains("AMRING_DIRECT=on")
    );
}

#[test]
fn a_fast_timer_signal_from_before_start_up_changes_nothing() {
    extern "C" fn ignore(_: i32) {}
    let ended = job(launch(3, &[]), || {
        // SAFETY: the structures are valid, and the handler does nothing. It does not restart calls.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = ignore as *const () as usize;
            libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut());
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo, event.sigev_notify_thread_id) =
                (libc::SIGEV_THREAD_ID, libc::SIGALRM, libc::gettid());
            let (mut timer, period) = (std::ptr::null_mut(), libc::timespec { tv_sec: 0, tv_nsec: 200_000 });
            assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
            libc::timer_settime(
                timer,
                0,
                &libc::itimerspec { it_interval: period, it_value: period },
                std::ptr::null_mut(),
            );
        }
        as_rank(|endpoint| {
            messages::every_shape_sleeping(endpoint).and_then(|()| sweep::every_operation_and_path(endpoint))
        });
    });
    assert_eq!(ended.failure, None);
}

#[test]
fn children_inherit_nothing_and_leave_the_job_alone() {
    let ended = job(launch(2, &[("AMRING_DIRECT", "off")]), || {
        let mut job = Job::join().unwrap();
        let (own, done) = (job.attach(16 << 20).unwrap(), job.counter().unwrap());
        let remote = job.segment(job.neighbour(1));
        job.try_put(remote.at(8 << 20), own.part(0, 8 << 20), done).unwrap();
        let listing = std::process::Command::new("ls").args(["-l", "/proc/self/fd/"]).output().unwrap();
        let listing = String::from_utf8(listing.stdout).unwrap();
        assert!(
            listing.contains("pipe:")
                && !["memfd", "socket:", "anon_inode"].iter().any(|kind| listing.contains(kind)),
            "{listing}"
        );
        // SAFETY: the child only drops its copy of the job.
        unsafe {
            let (child, mut status) = (libc::fork(), -1);
            if child == 0 {
                drop(job);
                libc::_exit(0);
            }
            assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
        }
        job.wait(done).unwrap();
        messages::checksum_stress(&mut job).unwrap();
        job.finalize().unwrap();
    });
    assert_eq!(ended.failure, None);
}

fn limit(resource: libc::__rlimit_resource_t, most: u64) {
    // SAFETY: the structure is valid.
    assert_eq!(unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most }) }, 0);
}

#[test]
fn too_few_descriptors_name_the_limit_and_the_remedy() {
    let ended = job(launch(12, &[]), || {
        limit(libc::RLIMIT_NOFILE, 24);
        as_rank(flow::all_to_all_with_largest_replies);
    });
    assert!(
        ended.failure.is_some()
            && ended.stderr.contains("the limit is 24 descriptors")
            && ended.stderr.contains("ulimit -n")
    );
}

#[test]
fn a_segment_that_one_rank_cannot_have_fails_on_all() {
    let ended = passes(3, &[], |endpoint| {
        assert!(endpoint.attach(if endpoint.rank() == Rank(1) { 1 << 62 } else { 4096 }).is_err());
        Ok(())
    });
    assert!(ended.stderr.contains("rank 1: could not make a segment"));
}

#[test]
fn eight_ranks_share_one_core() {
    let ended = job(launch(8, &[]), || {
        // SAFETY: the set is valid.
        unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            libc::sched_getaffinity(0, size_of_val(&set), &mut set);
            let first = (0..1024).find(|&core| libc::CPU_ISSET(core, &set)).unwrap();
            libc::CPU_ZERO(&mut set);
            libc::CPU_SET(first, &mut set);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
        }
        as_rank(collectives::teams_of_every_size);
    });
    assert_eq!(ended.failure, None);
}

#[test]
fn an_endpoint_refuses_to_run_after_a_handler_has_panicked() {
    let mut job = Job::join().unwrap();
    let fail = job.on_request((), |(), _, (): &()| -> () { panic!("planted") }).unwrap();
    job.request(Rank(0), fail.short(&())).unwrap();
    let mut poll =
        || std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| job.flush(Rank(0)))).unwrap_err();
    assert_eq!(poll().downcast_ref(), Some(&"planted"));
    assert!(poll().downcast_ref::<&str>().unwrap().contains("unusable after a panic"));
}

fn past_four_gibibytes(endpoint: &mut Endpoint) -> amring_conformance::Outcome {
    const LEN: usize = (4 << 30) + 4099;
    let mark = |at: usize| (at / 4093) as u8;
    endpoint.attach(if endpoint.rank() == Rank(1) { LEN } else { 0 })?;
    if endpoint.rank() == Rank(0) {
        let (remote, mut checked) = (endpoint.segment(Rank(1)), 0);
        let mut pack = |at: usize, buffer: &mut [u8]| {
            (at.next_multiple_of(4093)..at + buffer.len())
                .step_by(4093)
                .for_each(|place| buffer[place - at] = mark(place))
        };
        endpoint.put(remote, amring::Source::pack(LEN, &mut pack))?;
        endpoint.flush(Rank(1))?;
        let mut unpack = |at: usize, bytes: &[u8]| {
            checked += (at.next_multiple_of(4093)..at + bytes.len())
                .step_by(4093)
                .filter(|&place| bytes[place - at] == mark(place))
                .count()
        };
        endpoint.get(remote, amring::Sink::unpack(LEN, &mut unpack))?;
        assert_eq!(checked, LEN.div_ceil(4093));
    }
    Ok(())
}

#[test]
#[ignore = "needs 5 GiB of memory"]
fn large_transfers_pass_four_gibibytes() {
    for direct in ["on", "off"] {
        passes(2, &[("AMRING_DIRECT", direct)], past_four_gibibytes);
    }
}

#[test]
#[ignore = "starts 256 processes, and needs 2 GiB of memory"]
fn large_jobs_keep_their_queues_within_eight_mebibytes_a_rank() {
    passes(256, &[], |endpoint| {
        let answer = endpoint.on_reply((), |(), _, (): &()| ())?;
        let echo = endpoint.on_request((), move |(), request, (): &()| {
            let payload = request.payload();
            request.reply(answer.medium(&(), payload))
        })?;
        // Enough to go round every ring and both pools.
        let payload = vec![0u8; 65_000];
        for len in [100; 40].into_iter().chain([65_000]) {
            (1..=256).try_for_each(|distance| {
                endpoint.request(endpoint.neighbour(distance), echo.medium(&(), &payload[..len]))
            })?;
        }
        endpoint.flush_all()?;
        endpoint.barrier()?;
        let files = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
        let mut queues = files.filter(|file| {
            file.read_link().is_ok_and(|name| name.to_string_lossy().contains("amring-queues"))
        });
        let bytes = 512 * std::os::unix::fs::MetadataExt::blocks(&queues.next().unwrap().metadata().unwrap());
        eprintln!("queues: {} KiB", bytes >> 10);
        assert!((2 << 20..=8 << 20).contains(&bytes));
        Ok(())
    });
}
