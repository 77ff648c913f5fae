//! `amring check`.

use crate::Outcome;
use crate::launch::{OwnJob, describe_job, progress};
use crate::table::table;
use amring::Endpoint;
use amring_conformance::STAGES;
use std::io::Write;

/// Verify this machine or cluster
///
/// Runs a checksum stress, every message shape around a ring of ranks both polling and sleeping, a size
/// sweep of every transfer, the atomics and the collectives. Any mismatch gives a non-zero status.
#[derive(clap::Args)]
#[command(after_help = "Examples: amring check -n 8\n          srun --mpi=pmi2 -n 64 amring check")]
pub struct Check {
    #[command(flatten)]
    job: OwnJob,
}

impl Check {
    pub fn execute(self) -> Outcome {
        self.job.execute(rank)
    }
}

fn rank(endpoint: &mut Endpoint) -> Result<(), Box<dyn std::error::Error>> {
    // The sweep's sizes follow the segment. Large jobs take less, so that the check stays quick.
    endpoint.attach(((64 << 20) / endpoint.size() as usize).clamp(256 << 10, 16 << 20))?;
    let (bar, mut rows) = (progress(endpoint, STAGES.len()), Vec::new());
    for &(title, stage) in STAGES {
        bar.set_message(title);
        let start = endpoint.now();
        stage(endpoint).map_err(|failure| format!("{title} failed: {failure}"))?;
        endpoint.barrier()?;
        rows.push([title.into(), "ok".into(), format!("{:.2} s", (endpoint.now() - start) as f64 / 1e9)]);
        bar.inc(1);
    }
    bar.finish_and_clear();
    if endpoint.rank().0 == 0 {
        let table = table(["Check", "Result", ">Time"], rows);
        writeln!(std::io::stdout(), "{table}\nAll checks passed on {}.", describe_job(endpoint)?)?;
    }
    Ok(())
}
