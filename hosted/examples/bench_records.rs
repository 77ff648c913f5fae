//! Times trace records, from the first to the closed file. Argument: a folder to write them in.

use amring::rlog::StateId;
use amring::settings::Settings;
use amring::{Job, Rank};
use std::error::Error;
use std::time::Instant;

const RECORDS: u32 = 2_000_000;
const RUNS: usize = 7;

/// Nanoseconds for each record.
fn run(folder: &str, record: &impl Fn(&mut Job, StateId)) -> Result<f64, Box<dyn Error>> {
    let mut settings = Settings::default();
    settings.trace = folder.into();
    let mut job = Job::join_with(&settings)?;
    let state = job.trace().describe("work", None);
    let start = Instant::now();
    (0..RECORDS).for_each(|_| record(&mut job, state));
    job.finalize()?;
    let nanoseconds = start.elapsed().as_secs_f64() * 1e9 / f64::from(RECORDS);
    let file = format!("{folder}/log0.irlog");
    let bytes = std::fs::metadata(&file)?.len();
    std::fs::remove_file(file)?;
    assert!(bytes > 40 * u64::from(RECORDS), "records were dropped");
    Ok(nanoseconds)
}

fn time(title: &str, folder: &str, record: impl Fn(&mut Job, StateId)) -> Result<(), Box<dyn Error>> {
    let mut times = (0..RUNS).map(|_| run(folder, &record)).collect::<Result<Vec<_>, _>>()?;
    times.sort_by(f64::total_cmp);
    println!("{title:28} {:5.1} ns (median; {:.1} to {:.1})", times[RUNS / 2], times[0], times[RUNS - 1]);
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = &std::env::args().nth(1).ok_or("give a folder")?;
    time("an arrow's start", folder, |job, _| job.trace().send(Rank(0), 7, 8))?;
    time("an arrow's end", folder, |job, _| job.trace().receive(Rank(0), 7, 8))?;
    time("an event, with its two times", folder, |job, state| {
        let entered = job.trace().enter();
        job.trace().leave(entered, state);
    })
}
