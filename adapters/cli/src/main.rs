//! The `amring` command: arguments and presentation only.

mod bench;
mod check;
mod info;
mod launch;
mod memory;
mod pvars;
mod sim;
mod soak;
mod table;
mod top;
mod trace;

use clap::{Parser, Subcommand};
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

/// What a subcommand gives back: its exit status, or an error to print.
type Outcome = Result<ExitCode, Box<dyn std::error::Error>>;

/// Active messages and one-sided communication for HPC.
#[derive(Parser)]
#[command(
    name = "amring",
    version,
    after_help = "Exit status 2 means a usage error. `amring info` lists the settings."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(launch::Run),
    Bench(bench::Bench),
    Check(check::Check),
    Soak(soak::Soak),
    Info(info::Info),
    Sim(sim::Sim),
    Trace(trace::Tools),
    Pvars(pvars::Pvars),
    Top(top::Top),
}

/// Takes `mpirun`'s `-np` for `-n`. Where the line parses as it is, any `-np` belongs to the program that is run.
fn arguments() -> Arguments {
    Arguments::try_parse().unwrap_or_else(|_| {
        let mut words: Vec<_> = std::env::args_os().collect();
        if let Some(word) = words.iter_mut().find(|word| *word == "-np") {
            *word = "-n".into();
        }
        Arguments::parse_from(words)
    })
}

fn main() -> ExitCode {
    let outcome = match arguments().command {
        Command::Run(run) => run.execute(),
        Command::Bench(bench) => bench.execute(),
        Command::Check(check) => check.execute(),
        Command::Soak(soak) => soak.execute(),
        Command::Info(info) => info.execute(),
        Command::Sim(sim) => sim.execute(),
        Command::Trace(tools) => tools.execute(),
        Command::Pvars(pvars) => pvars.execute(),
        Command::Top(top) => top.execute(),
    };
    outcome.unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            return ExitCode::from(141);
        }
        let _ = writeln!(io::stderr(), "amring: {error}");
        ExitCode::FAILURE
    })
}
