//! Starts a job's ranks on this host, serves them PMI-1, and passes their output on in whole lines.

mod binding;
mod output;
mod process;
mod server;
mod signals;
mod supervisor;

pub use binding::Bind;
#[cfg(fuzzing)]
pub use server::pmi_server;

use crate::StartError;
use amring_core::Rank;
use output::{Outlet, OwnStream};
use std::ffi::OsString;
use std::fmt;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::time::Duration;

/// The most ranks that one launcher starts.
pub const RANKS_MAX: u32 = 4096;

/// A job to start.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch {
    /// How many ranks, up to [`RANKS_MAX`].
    pub ranks: u32,
    /// What each runs.
    pub program: OsString,
    /// With which arguments.
    pub arguments: Vec<OsString>,
    /// Added to each rank's environment.
    pub environment: Vec<(OsString, OsString)>,
    /// Lets the others go on when a rank dies after start-up.
    pub keep_going: bool,
    /// Lets rank 0 write straight to this process's standard error, as a progress bar needs.
    pub first_keeps_stderr: bool,
    /// The processors that each rank may run on.
    pub bind: Bind,
    /// Starts each line of output with its rank, as in `[3] `.
    pub tag_output: bool,
    /// How long ranks get to act on a signal that [`run_in_foreground`](Self::run_in_foreground) passes on.
    pub grace: Duration,
}

/// Why a job did not succeed: the first cause, where there were several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Failure {
    /// A rank exited with a status other than 0, or ended the job with one.
    Exited(Rank, u8),
    /// A signal killed a rank.
    Killed(Rank, i32),
    /// A rank left while the others still counted on it, and gave no other status.
    Unfinalized(Rank),
    /// The ranks succeeded, but their output could not be written.
    Output(ErrorKind),
    /// The launcher got this signal, and then had to kill ranks that did not end.
    Interrupted(i32),
}

impl Launch {
    /// `ranks` copies of `program`, with no arguments.
    pub fn new(ranks: u32, program: impl Into<OsString>) -> Self {
        let program = program.into();
        Self {
            ranks,
            program,
            arguments: Vec::new(),
            environment: Vec::new(),
            keep_going: false,
            first_keeps_stderr: false,
            bind: Bind::None,
            tag_output: false,
            grace: Duration::from_secs(30),
        }
    }

    /// Runs the job to its end, and returns its failure, if it had one. Rank 0 reads this process's
    /// standard input. The ranks end if the calling thread does.
    ///
    /// This raises the process's soft limits on descriptors and locked memory, which the ranks inherit.
    pub fn run(&self, stdout: &mut dyn Write, stderr: &mut dyn Write) -> Result<Option<Failure>, StartError> {
        self.check()?;
        supervisor::run(
            self,
            [Outlet::new(stdout, self.tag_output, None), Outlet::new(stderr, self.tag_output, None)],
            false,
        )
    }

    /// Runs the job as a shell runs a command, for a process that does nothing else. Returns the job's status, after
    /// printing any failure.
    ///
    /// The ranks write to this process's standard streams, and see a terminal where it does. This takes over the
    /// process's signals for good, and passes them on. After one that asks a program to end, ranks are killed at a
    /// second `SIGINT` or when [`grace`](Self::grace) is over. If they die of `SIGINT` or after it, so does this
    /// process.
    pub fn run_in_foreground(&self) -> Result<u8, StartError> {
        self.check()?;
        let (stdout, stderr) = (io::stdout(), io::stderr());
        let mut streams = [OwnStream(stdout.as_fd()), OwnStream(stderr.as_fd())];
        let outlets = streams.each_mut().map(|stream| {
            let terminal = stream.terminal();
            Outlet::new(stream, self.tag_output, terminal)
        });
        signals::take_over(self.grace);
        let Some(failure) = supervisor::run(self, outlets, true)? else { return Ok(0) };
        // A shell says nothing of a reader that has had enough, as in `| head`.
        if !matches!(failure, Failure::Output(ErrorKind::BrokenPipe) | Failure::Killed(_, libc::SIGPIPE)) {
            let _ = streams[1].write_all(format!("amring: {failure}\n").as_bytes());
        }
        if signals::interrupt() == Some(libc::SIGINT)
            && let Failure::Killed(_, libc::SIGINT) | Failure::Interrupted(_) = failure
        {
            signals::die_of(libc::SIGINT);
        }
        Ok(if let Failure::Output(_) = failure { 0 } else { failure.status() })
    }

    fn check(&self) -> Result<(), StartError> {
        if !(1..=RANKS_MAX).contains(&self.ranks) {
            return Err(StartError::new(format!("a job has 1 to {RANKS_MAX} ranks, not {}", self.ranks)));
        }
        Ok(())
    }
}

/// Whether a launcher started this process as one of several ranks, or does not say how many there are.
pub fn is_one_of_several() -> bool {
    crate::launch::pmi::is_one_of_several()
}

impl Failure {
    /// The status that a shell expects: the rank's own, or 128 plus the signal.
    pub fn status(self) -> u8 {
        match self {
            Self::Exited(_, status) => status,
            Self::Killed(_, signal) | Self::Interrupted(signal) => 128 + signal as u8,
            Self::Output(ErrorKind::BrokenPipe) => 128 + libc::SIGPIPE as u8,
            Self::Unfinalized(_) | Self::Output(_) => 1,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use std::os::unix::process::ExitStatusExt;
        match *self {
            Self::Exited(rank, status) => write!(f, "rank {rank} ended with status {status}"),
            Self::Killed(rank, signal) => {
                write!(f, "rank {rank} was killed by {}", std::process::ExitStatus::from_raw(signal))
            }
            Self::Interrupted(signal) => {
                write!(
                    f,
                    "killed the ranks that still ran after {}",
                    std::process::ExitStatus::from_raw(signal)
                )
            }
            Self::Unfinalized(rank) => write!(f, "rank {rank} exited without finalizing"),
            Self::Output(kind) => write!(f, "could not write the job's output: {kind}"),
        }
    }
}
