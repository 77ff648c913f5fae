//! How fast merging runs, and in how much memory: `cargo bench -p amring-trace [-- RANKS:MILLIONS...]`.
//!
//! The time covers opening, pairing and writing, through the page cache. Each million records takes 66 MB of disk.

mod synthetic;

use amring_trace::Trace;
use std::error::Error;
use std::fs;
use std::time::Instant;

fn main() -> Result<(), Box<dyn Error>> {
    let mut cases: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if cases.is_empty() {
        cases = ["8:1", "8:10", "8:50", "1024:10"].map(Into::into).into();
    }
    println!("Ranks  Million records  Seconds  Million a second  Peak memory");
    for case in cases {
        let (ranks, millions) = case.split_once(':').ok_or("expected RANKS:MILLIONS")?;
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        synthetic::write(folder.path(), ranks.parse()?, millions.parse::<u64>()? * 1_000_000)?;
        // Resets the peak of resident memory.
        fs::write("/proc/self/clear_refs", "5")?;

        let start = Instant::now();
        let tally = Trace::open(&[folder.path()])?.merge(&folder.path().join("merged.rlog"))?;
        let seconds = start.elapsed().as_secs_f64();

        assert_eq!((tally.unpaired, tally.events), (0, 2 * tally.arrows));
        let rate = (tally.events + 2 * tally.arrows) as f64 / seconds / 1e6;
        let status = fs::read_to_string("/proc/self/status")?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?.trim();
        println!("{ranks:>5}  {millions:>15}  {seconds:7.2}  {rate:16.1}  {peak:>11}");
    }
    Ok(())
}
