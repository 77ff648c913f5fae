//! Talking to the launcher: PMI-1 on a socket (`wire`), or PMIx through the launcher's library (`pmix`).
//!
//! MPI may share the channel, and may start and finalize before or after amring. So amring asks the launcher
//! questions only while it joins, and afterwards sends nothing that has an answer until the process ends.

mod detect;
mod pmix;
mod relay;
mod wire;

pub(crate) use detect::claim_launchers;
#[cfg(fuzzing)]
pub use wire::pmi_client;
pub(crate) use wire::{LINE_BYTES_MAX, field, finalize_before_exit};

use crate::launch::bootstrap::Bootstrap;
use crate::sys::error::StartError;
use crate::sys::exit_now;
use amring_core::Rank;
use detect::{Channel, Found};
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;

/// The field by which `amring run` says that it takes [`Notice`]s.
pub(crate) const TAKES_NOTICES: &str = "amring_takes_notices";

/// What a rank tells `amring run`, so that it can name a failure's first cause. A notice has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    /// This rank is ending the job, or leaving it without finalizing.
    Ending,
    /// That rank ended before this one.
    Lost(Rank),
}

/// A connection to the launcher.
pub(crate) trait Pmi: Bootstrap + Send {
    /// Start-up is over, and the channel is MPI's to use.
    fn hand_over(&mut self) -> Result<(), StartError>;

    /// This rank has left its job in order.
    fn finalize(self: Box<Self>) -> Result<(), StartError>;

    /// Has the launcher kill the job. Output that ranks have not yet written is lost.
    fn abort(&mut self, status: u8);

    fn notify(&mut self, notice: Notice);

    /// What hangs up when the launcher has gone, unless the client watches for that itself.
    fn lifeline(&self) -> Option<BorrowedFd<'_>>;

    /// Asked once the lifeline has hung up, which it also does when MPI finalizes the channel.
    fn is_launcher_alive(&self) -> bool;
}

/// Ranks end when their launcher does.
pub(crate) fn follow_launcher() -> ! {
    exit_now(128 + libc::SIGHUP as u8)
}

fn number(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.parse().ok()
}

/// Set when the process connects, since MPI may close the channel later.
static JOINED: OnceLock<Channel> = OnceLock::new();

fn find() -> Found {
    JOINED.get().map_or_else(detect::find, |&channel| Found::Rank(channel))
}

pub(crate) fn is_launched() -> bool {
    !matches!(find(), Found::Alone)
}

pub(crate) fn is_one_of_several() -> bool {
    match find() {
        Found::Alone => false,
        Found::Rank(channel) => channel.size() != Some(1),
        Found::Unreachable(_) => true,
    }
}

fn unusable(variable: &str, lacking: &str) -> StartError {
    StartError::new(format!(
        "{variable} is set, so a launcher started this process, but it gave no usable {lacking}; use \
         `amring run`, `srun --mpi=pmi2` or `--mpi=pmix`, MPICH's `mpiexec` or Open MPI's `mpirun`"
    ))
}

/// `None` if no launcher started this process.
pub(crate) fn connect() -> Result<Option<Box<dyn Pmi>>, StartError> {
    let channel = match find() {
        Found::Alone => return Ok(None),
        Found::Unreachable(variable) => return Err(unusable(variable, "PMI_FD, PMI_PORT or PMIX_RANK")),
        Found::Rank(channel) => channel,
    };
    if JOINED.set(channel).is_err() {
        return Err(StartError::new("a process joins its launcher's job only once"));
    }
    claim_launchers();
    let pmi: Box<dyn Pmi> = match channel {
        Channel::Socket => Box::new(wire::Client::inherit()?),
        Channel::Port => Box::new(wire::Client::dial()?),
        Channel::Pmix => Box::new(pmix::Client::load()?),
    };
    if pmi.rank().0 >= pmi.size() {
        return Err(unusable(channel.variables()[0], &format!("rank: {} among {}", pmi.rank(), pmi.size())));
    }
    Ok(Some(pmi))
}
