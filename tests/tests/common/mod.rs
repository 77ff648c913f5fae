//! Runs a test as a real job: the test binary starts itself, for that one test, as each rank.
#![allow(dead_code)]

use amring::launcher::{Failure, Launch};
use amring::{Endpoint, Job};
use amring_conformance::Outcome;
use std::time::Duration;

pub struct Ended {
    pub failure: Option<Failure>,
    pub stdout: String,
    pub stderr: String,
}

/// The job that runs the calling test again, with `settings` in its environment.
pub fn launch(ranks: u32, settings: &[(&str, &str)]) -> Launch {
    // A test for another architecture needs its emulator in front of each rank too.
    let mut command: Vec<_> = std::env::var_os("TEST_RUNNER").into_iter().collect();
    command.push(std::env::current_exe().unwrap().into());
    let mut launch = Launch::new(ranks, command.remove(0));
    let test = std::thread::current().name().unwrap().to_owned();
    command.extend(["--exact", &test, "--nocapture", "--include-ignored", "--quiet"].map(Into::into));
    launch.arguments = command;
    launch.environment = settings.iter().map(|(name, value)| (name.into(), value.into())).collect();
    launch
}

/// In a rank, runs `rank` and exits. In the test itself, runs the job and says how it ended.
pub fn job(launch: Launch, rank: impl FnOnce()) -> Ended {
    if amring::is_launched() {
        watchdog();
        rank();
        std::process::exit(0);
    }
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let failure = launch.run(&mut stdout, &mut stderr).unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    eprint!("{stderr}");
    Ended { failure, stdout, stderr }
}

/// Bounds every wait: a rank that hangs fails its test.
fn watchdog() {
    std::thread::spawn(|| {
        std::thread::sleep(Duration::from_secs(150));
        eprintln!("the rank is still running at its deadline");
        std::process::exit(99);
    });
}

/// Joins, runs `case` and finalizes.
pub fn as_rank(case: impl FnOnce(&mut Endpoint) -> Outcome) {
    let mut job = Job::join().unwrap();
    if let Err(failure) = case(&mut job) {
        panic!("rank {}: {failure}", job.rank());
    }
    job.finalize().unwrap();
    println!("rank passed");
}

/// Runs `case` on every rank of a job, which must succeed.
pub fn passes(ranks: u32, settings: &[(&str, &str)], case: impl FnOnce(&mut Endpoint) -> Outcome) -> Ended {
    let ended = job(launch(ranks, settings), || as_rank(case));
    assert_eq!(ended.failure, None);
    assert_eq!(ended.stdout.matches("rank passed").count(), ranks as usize);
    ended
}
