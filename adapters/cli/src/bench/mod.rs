//! `amring bench`: what to time, and how to show it.

mod kernels;
mod messages;
mod rows;
mod transfers;

use crate::Outcome;
use crate::launch::{OwnJob, describe_job, progress};
use crate::memory::MemoryChoice;
use crate::table::table;
use amring::Endpoint;
use amring::settings::Bytes;
use clap::ValueEnum;
use kernels::{Kernel, Kernels, SEGMENT_BYTES};
use rows::{Row, Rows};
use std::io::Write;

const ROUNDS: usize = 7;
/// How long a round takes when the number of operations is left open.
const ROUND_NS: f64 = 20e6;
const DEFAULT_ROWS: &str = "rtt:8 rtt:512 rtt:4k stream:8 stream:256 stream:8k put:8 put:1M put:32M get:8 fadd:8 barrier:0 allreduce:8 allreduce:1M";
const DEFAULT_DEVICE_ROWS: &str = "put:8 put:64k put:1M put:256M get:8 get:1M get:256M";

/// Measure latency, message rate and bandwidth
///
/// Each figure is the median of seven rounds after a warm-up, between ranks 0 and 1 unless the kernel is
/// collective. Keep the cores idle meanwhile. With `--memory cuda`, both sides of a put or get and the payload
/// of a Long request lie in device memory.
#[derive(clap::Args)]
#[command(after_help = format!("Kernels:\n{}\nExample: amring bench rtt:8 stream:256:100000 put:0..64M", kernel_help()))]
pub struct Bench {
    #[command(flatten)]
    job: OwnJob,
    #[command(flatten)]
    memory: MemoryChoice,
    /// What to time, with its size in bytes and the operations in a round. A size of FROM..TO doubles from the one
    /// to the other [default: a standard table]
    #[arg(value_name = "KERNEL[:SIZE[:OPS]]")]
    rows: Vec<Rows>,
    /// Print `KERNEL:SIZE NANOSECONDS` lines. With no kernel, only start, attach, pass a barrier and exit
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
}

fn kernel_help() -> String {
    let values = Kernel::value_variants().iter().filter_map(Kernel::to_possible_value);
    values
        .map(|value| format!("  {:13}{}\n", value.get_name(), value.get_help().cloned().unwrap_or_default()))
        .collect()
}

impl Bench {
    pub fn execute(mut self) -> Outcome {
        if self.rows.is_empty() && !self.raw {
            let rows = if self.memory.is_device() { DEFAULT_DEVICE_ROWS } else { DEFAULT_ROWS };
            self.rows = rows.split(' ').map(str::parse).collect::<Result<_, _>>()?;
        }
        // A launcher's job may be larger, so each rank checks again.
        if let Err(cause) = self.checked_rows(self.job.ranks_to_start().unwrap_or(2)) {
            clap::Error::raw(clap::error::ErrorKind::InvalidValue, cause + "\n").exit();
        }
        self.memory.probe()?;
        self.job.execute(|endpoint| self.rank(endpoint))
    }

    fn checked_rows(&self, ranks: u32) -> Result<Vec<Row>, String> {
        let rows = self.rows.iter().flat_map(|rows| &rows.0);
        rows.map(|&row| row.check(ranks, self.memory.is_device()).map(|()| row)).collect()
    }

    fn rank(&self, endpoint: &mut Endpoint) -> Result<(), Box<dyn std::error::Error>> {
        let (rows, memory) = (self.checked_rows(endpoint.size())?, self.memory.open(endpoint)?);
        let mut kernels = Kernels::new(endpoint, memory)?;
        endpoint.attach(SEGMENT_BYTES)?;
        let (bar, mut figures) = (progress(endpoint, rows.len()), Vec::new());
        for row in rows {
            bar.set_message(format!("{}:{}", row.kernel.name(), row.size));
            figures.push((row, measure(endpoint, &mut kernels, row)?));
            bar.inc(1);
        }
        endpoint.barrier()?;
        bar.finish_and_clear();
        if endpoint.rank().0 == 0 {
            std::io::stdout().write_all(self.show(&describe_job(endpoint)?, &figures).as_bytes())?;
        }
        Ok(())
    }

    fn show(&self, job: &str, figures: &[(Row, f64)]) -> String {
        let memory = if self.memory.is_device() { "cuda" } else { "host" };
        if self.raw {
            return figures
                .iter()
                .map(|(row, ns)| format!("{}:{} {ns:.3}\n", row.kernel.name(), row.size))
                .collect();
        }
        if self.json {
            let row = |(row, ns): &(Row, f64)| serde_json::json!({ "kernel": row.kernel.name(), "bytes": row.size, "nanoseconds": ns });
            return format!(
                "{:#}\n",
                serde_json::json!({ "job": job, "memory": memory, "results": figures.iter().map(row).collect::<Vec<_>>() })
            );
        }
        let row = |&(row, ns): &(Row, f64)| {
            let bandwidth = if row.size > 8 {
                scaled(row.size as f64 / ns * 1e9, ["B/s", "kB/s", "MB/s", "GB/s"])
            } else {
                String::new()
            };
            let (time, rate) =
                (scaled(ns, ["ns", "µs", "ms", "s"]), scaled(1e9 / ns, ["/s", "k/s", "M/s", "G/s"]));
            [row.kernel.name(), Bytes(row.size).to_string(), time, rate, bandwidth]
        };
        format!(
            "{job}, in {memory} memory\n\n{}",
            table(["Kernel", ">Size", ">Time", ">Rate", ">Bandwidth"], figures.iter().map(row))
        )
    }
}

fn scaled(value: f64, units: [&str; 4]) -> String {
    let power = (value.log10() / 3.0).clamp(0.0, 3.0) as usize;
    format!("{:.1} {}", value / 1000f64.powi(power as i32), units[power])
}

/// Nanoseconds for one operation.
fn measure(endpoint: &mut Endpoint, kernels: &mut Kernels, row: Row) -> Result<f64, amring::Error> {
    kernels.prepare(endpoint, row.kernel, row.size)?;
    let round = |endpoint: &mut Endpoint, operations: u64| {
        endpoint.barrier()?;
        let start = endpoint.now();
        kernels.run(endpoint, row.kernel, row.size, operations)?;
        Ok((endpoint.now() - start) as f64 / operations as f64)
    };
    let mut operations = row.operations.unwrap_or(1);
    let mut each = round(endpoint, operations)?;
    while row.operations.is_none() {
        endpoint.run(amring::Team::WORLD, amring::Collective::broadcast(0, &mut each))?;
        if operations > 1 && each * operations as f64 > ROUND_NS / 2.0 {
            break;
        }
        operations = ((ROUND_NS / each) as u64).clamp(2, 10 * operations);
        each = round(endpoint, operations)?;
    }
    let mut times =
        (0..ROUNDS).map(|_| round(endpoint, operations)).collect::<Result<Vec<f64>, amring::Error>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[ROUNDS / 2])
}
