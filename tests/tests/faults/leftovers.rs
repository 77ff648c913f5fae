//! Nothing outlives the job. Every test's job is also checked for the processes and files that it leaves.

use crate::common::scratch::{Scratch, entries, eventually};
use crate::common::{Driver, compute_for_ever, job, process, wrapped};
use amring::Job;
use amring_conformance::{flow, turnover};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

crate::on_each_driver! {
    computing_ranks_end_with_a_killed_launcher,
    ranks_under_a_wrapper_end_with_a_killed_launcher,
    shared_memory_has_no_name,
    clients_that_come_and_go_leave_nothing_with_their_server,
    finalizing_gives_back_every_descriptor_and_thread,
}

/// The test starts itself as a launcher, which starts the test as each rank.
fn ranks_end_with_their_launcher(driver: Driver, script: &str) {
    const IS_LAUNCHER: &str = "TEST_IS_LAUNCHER";
    if amring::is_launched() {
        job(driver.launch(3, &[]), || {
            let mut job = Job::join().unwrap();
            job.barrier().unwrap();
            println!("computing");
            compute_for_ever()
        });
    }
    let mut launch = driver.launch(3, &[(IS_LAUNCHER, "1")]);
    if std::env::var_os(IS_LAUNCHER).is_some() {
        let ended = wrapped(launch, script).run(&mut std::io::stdout(), &mut std::io::stderr());
        panic!("the job ended by itself: {ended:?}");
    }
    let (scratch, mut command) = (Scratch::new(&mut launch), Command::new(launch.program));
    let mut launcher =
        command.args(launch.arguments).envs(launch.environment).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(launcher.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let computing = lines.filter(|line| line == "computing").take(3).count();
    launcher.kill().and_then(|()| launcher.wait()).unwrap();
    assert_eq!(computing, 3);
    scratch.check_nothing_is_left();
}

fn computing_ranks_end_with_a_killed_launcher(driver: Driver) {
    ranks_end_with_their_launcher(driver, r#"exec "$0" "$@""#);
}

/// The kernel ends only the launcher's own children.
fn ranks_under_a_wrapper_end_with_a_killed_launcher(driver: Driver) {
    ranks_end_with_their_launcher(driver, r#""$0" "$@"; true"#);
}

fn shared_memory_has_no_name(driver: Driver) {
    driver.passes(2, &[], |endpoint| {
        let own = endpoint.attach(4096)?;
        endpoint.get(endpoint.segment(endpoint.neighbour(1)), own)?;
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let shared: Vec<&str> = maps.lines().filter(|line| line.contains(" rw-s ")).collect();
        let is_nameless =
            |line: &&str| ["/memfd:amring-", "infiniband"].iter().any(|kind| line.contains(kind));
        assert!(!shared.is_empty() && shared.iter().all(is_nameless), "{shared:#?}");
        Ok(())
    });
}

fn finalizing_gives_back_every_descriptor_and_thread(driver: Driver) {
    let ended = job(driver.launch(3, &[]), || {
        // The launcher's socket stays open until the process ends, since MPI may be using it.
        let descriptors = || {
            let mut all = process::descriptors();
            all.retain(|(_, what)| *what != process::launchers_socket());
            all
        };
        let (before, threads) = (descriptors(), entries("/proc/self/task").count());
        let mut job = Job::join().unwrap();
        flow::all_to_all_with_largest_replies(&mut job).unwrap();
        job.finalize().unwrap();
        assert_eq!(descriptors(), before);
        // A thread that has been joined is listed for a moment longer.
        eventually("the threads end", || (entries("/proc/self/task").count() == threads).then_some(()));
    });
    assert_eq!(ended.failure, None);
}

fn clients_that_come_and_go_leave_nothing_with_their_server(driver: Driver) {
    let mappings = || std::fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    driver.passes(2, &[], |endpoint| {
        let before = (process::descriptors().len(), mappings());
        turnover::a_server_outlives_any_number_of_clients(endpoint)?;
        // A few are the allocator's, or those of a second control connection.
        let is_flat = || process::descriptors().len() <= before.0 + 3 && mappings() <= before.1 + 20;
        eventually("the last client is gone", || (endpoint.poll() == 0 && is_flat()).then_some(()));
        Ok(())
    });
}
