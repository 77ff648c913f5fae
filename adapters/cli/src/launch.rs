//! `amring run`, and the jobs that `bench` and `check` start for themselves.

use crate::Outcome;
use amring::launcher::{self, Bind, Launch, RANKS_MAX};
use amring::settings::Settings;
use amring::{Endpoint, TransportChoice};
use clap::builder::{PossibleValuesParser, RangedI64ValueParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressStyle};
use std::ffi::OsString;
use std::path::{self, PathBuf};
use std::time::Duration;

fn rank_count() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(RANKS_MAX))
}

fn transport() -> impl TypedValueParser<Value = TransportChoice> {
    PossibleValuesParser::new(TransportChoice::ALL.iter().map(|&(name, _)| name))
        .try_map(|name| name.parse::<TransportChoice>())
}

fn bind() -> impl TypedValueParser<Value = Bind> {
    PossibleValuesParser::new(["core", "numa", "none"]).map(|name| match name.to_ascii_lowercase().as_str() {
        "core" => Bind::Core,
        "numa" => Bind::Numa,
        _ => Bind::None,
    })
}

/// Start a program as the ranks of a job on this host
///
/// Output is passed on in whole lines, rank 0 reads standard input, and signals reach every rank. The status
/// is 0 only if every rank's is; otherwise it is that of the first rank to fail, or 128 plus the signal that killed it.
#[derive(clap::Args)]
#[command(after_help = "Example: amring run -n 4 ./my-program --its-option")]
pub struct Run {
    /// How many ranks to start; also spelled -np
    #[arg(short = 'n', long, alias = "np", value_name = "N", value_parser = rank_count())]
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
    /// Bind each rank to a core or to a NUMA node
    #[arg(long, alias = "bind-to", value_name = "TO", default_value = "none", value_parser = bind(), ignore_case = true)]
    bind: Bind,
    /// Start each line of output with its rank
    #[arg(short = 'l', long, aliases = ["label", "prepend-rank"])]
    tag_output: bool,
    /// How long ranks get to end after Ctrl-C or SIGTERM; a second Ctrl-C kills them at once
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    grace: u32,
    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Run {
    pub fn execute(mut self) -> Outcome {
        let mut launch = Launch::new(self.ranks, self.command.remove(0));
        (launch.arguments, launch.keep_going) = (self.command, self.keep_going);
        (launch.bind, launch.tag_output) = (self.bind, self.tag_output);
        launch.grace = Duration::from_secs(self.grace.into());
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
    Ok(launch.run_in_foreground()?.into())
}

/// The job of a command that is its own program. As one rank of a launcher's job, it ignores these.
#[derive(clap::Args)]
pub struct OwnJob {
    /// How many ranks to start, unless a launcher started this as one of several [default: 2]
    #[arg(short = 'n', long, alias = "np", value_name = "N", value_parser = rank_count())]
    ranks: Option<u32>,
    /// The transport for every pair of ranks [default: AMRING_TRANSPORT, or auto]
    #[arg(long, value_parser = transport(), ignore_case = true)]
    transport: Option<TransportChoice>,
}

impl OwnJob {
    /// How many ranks this command starts, unless it is one itself. Asking for several from inside a launcher's job
    /// of one, such as a shell, starts them.
    pub fn ranks_to_start(&self) -> Option<u32> {
        match self.ranks {
            Some(ranks @ 2..) if !launcher::is_one_of_several() => Some(ranks),
            _ if amring::is_launched() => None,
            ranks => Some(ranks.unwrap_or(2)),
        }
    }

    /// Runs `rank` if this process is one, and otherwise starts this same command as each.
    pub fn execute(
        &self,
        rank: impl FnOnce(&mut Endpoint) -> Result<(), Box<dyn std::error::Error>>,
    ) -> Outcome {
        if let Some(ranks) = self.ranks_to_start() {
            let mut launch = Launch::new(ranks, std::env::current_exe()?);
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
