//! Signals, children and panics in a rank's own process.

use crate::common::{Driver, as_rank, job, launch, process, wrapped};
use amring::{Job, Rank};
use amring_conformance::{messages, sweep};
use std::process::Command;

crate::on_each_driver! {
    a_fast_timer_signal_from_before_start_up_changes_nothing,
    children_inherit_nothing_and_leave_a_transfer_alone,
}

fn a_fast_timer_signal_from_before_start_up_changes_nothing(driver: Driver) {
    driver.passes_after(3, process::start_fast_timer, |endpoint| {
        messages::every_shape_sleeping(endpoint).and_then(|()| sweep::every_operation_and_path(endpoint))
    });
}

fn children_inherit_nothing_and_leave_a_transfer_alone(driver: Driver) {
    let ended = job(driver.launch(2, &[("AMRING_DIRECT", "off")]), || {
        let mut job = Job::join().unwrap();
        let (own, done) = (job.attach(16 << 20).unwrap(), job.counter().unwrap());
        let (remote, data) = (job.segment(job.neighbour(1)), Vec::from_iter(0..1u64 << 20));
        job.put(own, &data[..]).unwrap();
        job.retry(|job| job.try_put(remote.at(8 << 20), own.part(0, 8 << 20), done)).unwrap();
        let mut job = process::drop_in_child(job);
        let listing = Command::new("ls").args(["-l", "/proc/self/fd/"]).output().unwrap();
        let listing = String::from_utf8(listing.stdout).unwrap();
        let kinds = ["memfd", "socket:", "anon_inode", "infiniband"];
        assert!(listing.contains("pipe:") && !kinds.iter().any(|kind| listing.contains(kind)), "{listing}");
        let mut landed = vec![0u64; data.len()];
        job.wait(done).and_then(|()| job.barrier()).unwrap();
        job.get(own.at(8 << 20), &mut landed[..]).unwrap();
        assert!(landed == data);
        messages::checksum_stress(&mut job).unwrap();
        job.finalize().unwrap();
    });
    assert_eq!(ended.failure, None);
}

/// The test starts itself once more from each rank, as a tool. That inherits the launcher's variables and the trace's.
#[test]
fn a_ranks_child_is_a_job_of_its_own() {
    if std::env::var_os("IS_TOOL").is_some() {
        let job = Job::join().unwrap();
        assert_eq!((amring::is_launched(), job.size()), (false, 1));
        return job.finalize().unwrap();
    }
    let launch = wrapped(launch(2, &[]), r#"AMRING_TRACE=$TEST_JOB_FOLDER/trace exec "$0" "$@""#);
    let ended = job(launch, || {
        as_rank(|endpoint| {
            let tool = crate::common::launch(1, &[]);
            assert!(
                Command::new(tool.program)
                    .args(tool.arguments)
                    .env("IS_TOOL", "1")
                    .status()
                    .unwrap()
                    .success()
            );
            Ok(endpoint.barrier()?)
        })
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
