//! `amring run`, and the jobs that `bench` and `check` start for themselves.

use crate::Outcome;
use amring::launcher::{Failure, Launch, RANKS_MAX};
use amring::settings::Settings;
use amring::{Endpoint, TransportChoice};
use clap::builder::{PossibleValuesParser, RangedI64ValueParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressStyle};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{self, PathBuf};
use std::process::ExitCode;

fn rank_count() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(RANKS_MAX))
}

fn transport() -> impl TypedValueParser<Value = TransportChoice> {
    PossibleValuesParser::new(TransportChoice::ALL.iter().map(|&(name, _)| name))
        .try_map(|name| name.parse::<TransportChoice>())
}

/// Start a program as the ranks of a job on this host
///
/// Output is passed on in whole lines, and rank 0 reads standard input. The status is 0 only if every
/// rank's is; otherwise it is that of the first rank to fail, or 128 plus the signal that killed it.
#[derive(clap::Args)]
#[command(after_help = "Example: amring run -n 4 ./my-program --its-option")]
pub struct Run {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", value_parser = rank_count())]
    ranks: u32,
    /// The transport for every pair of ranks [default: AMRING_TRANSPORT, or auto]
    #[arg(long, value_parser = transport(), ignore_case = true)]
    transport: Option<TransportChoice>,
    /// Trace every handler, message, transfer and collective into this folder [default: AMRING_TRACE]
    #[arg(long, value_name = "DIR")]
    trace: Option<PathBuf>,
    /// When a rank dies, give the others a peer-lost error in place of ending the job
    #[arg(long)]
    keep_going: bool,
    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Run {
    pub fn execute(mut self) -> Outcome {
        let mut launch = Launch::new(self.ranks, self.command.remove(0));
        (launch.arguments, launch.keep_going) = (self.command, self.keep_going);
        if let Some(folder) = self.trace {
            amring::observe::prepare_trace_folder(&folder)?;
            // The final separator keeps any space at the name's end from being trimmed.
            launch.environment.push(("AMRING_TRACE".into(), path::absolute(folder)?.join("").into()));
        }
        start(launch, self.transport)
    }
}

fn start(mut launch: Launch, transport: Option<TransportChoice>) -> Outcome {
    // A bad setting is reported once here, and not by every rank.
    Settings::from_environment()?;
    launch
        .environment
        .extend(transport.map(|transport| ("AMRING_TRANSPORT".into(), transport.to_string().into())));
    let Some(failure) = launch.run(&mut io::stdout(), &mut io::stderr())? else {
        return Ok(ExitCode::SUCCESS);
    };
    if failure != Failure::Output(ErrorKind::BrokenPipe) {
        eprintln!("amring: {failure}");
    }
    Ok(failure.status().into())
}

/// The job of a command that is its own program. Under a launcher it is one rank, and these do not apply.
#[derive(clap::Args)]
pub struct OwnJob {
    /// How many ranks to start, unless a launcher started this as one of them
    #[arg(short = 'n', long, value_name = "N", default_value_t = 2, value_parser = rank_count())]
    pub ranks: u32,
    /// The transport for every pair of ranks [default: AMRING_TRANSPORT, or auto]
    #[arg(long, value_parser = transport(), ignore_case = true)]
    transport: Option<TransportChoice>,
}

impl OwnJob {
    /// Runs `rank` if this process is one, and otherwise starts this same command as each.
    pub fn execute(
        &self,
        rank: impl FnOnce(&mut Endpoint) -> Result<(), Box<dyn std::error::Error>>,
    ) -> Outcome {
        if !amring::is_launched() {
            let mut launch = Launch::new(self.ranks, std::env::current_exe()?);
            (launch.arguments, launch.first_keeps_stderr) = (std::env::args_os().skip(1).collect(), true);
            return start(launch, self.transport);
        }
        // A bad setting is left to the join, which tells the other ranks of it.
        if let (Some(transport), Ok((settings, _))) = (self.transport, Settings::from_environment())
            && transport != settings.transport
        {
            return Err(
                "under a launcher, choose the transport with AMRING_TRANSPORT or `amring run --transport`"
                    .into(),
            );
        }
        Ok(amring::run(rank))
    }
}

/// A bar of `steps` on rank 0's terminal, and nothing anywhere else. It starts no thread.
pub fn progress(endpoint: &Endpoint, steps: usize) -> ProgressBar {
    let bar = if endpoint.rank().0 == 0 { ProgressBar::new(steps as u64) } else { ProgressBar::hidden() };
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}");
    bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

/// The job's size and the drivers that rank 0 uses, such as `4 ranks over shm`.
pub fn describe_job(endpoint: &mut Endpoint) -> Result<String, amring::Error> {
    let mut names = Vec::new();
    for rank in endpoint.ranks().skip(usize::from(endpoint.size() > 1)) {
        let name = endpoint.capabilities(rank)?.name;
        names.extend(Some(name).filter(|name| !names.contains(name)));
    }
    let plural = if endpoint.size() == 1 { "" } else { "s" };
    Ok(format!("{} rank{plural} over {}", endpoint.size(), names.join(" and ")))
}
