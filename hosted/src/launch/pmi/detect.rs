//! Finding the launcher whose rank this process is.
//!
//! The environment may show several: a job can start inside another, and inside a shell that Slurm started. The
//! innermost launcher that no ancestor has already joined is the one that counts.

use super::number;
use crate::sys::lineage::{claim, generations, is_claimed};
use crate::sys::{is_made_here, socket_inode};
use std::env::var_os;
use std::ffi::OsString;

/// A way to reach a launcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Channel {
    /// PMI-1 on an inherited socket.
    Socket,
    /// PMI-1 on a TCP port.
    Port,
    Pmix,
}

/// What the environment says of this process.
#[derive(Clone, Copy)]
pub(super) enum Found {
    Alone,
    Rank(Channel),
    /// This variable shows a launcher, but there is no way to reach it.
    Unreachable(&'static str),
}

const CHANNELS: [Channel; 3] = [Channel::Socket, Channel::Port, Channel::Pmix];
const SIZES: [&str; 3] = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];
/// What a process claims to say that it is a rank, whichever launcher started it.
const ANY_LAUNCHER: &str = "a launcher";

impl Channel {
    /// The first is the one that shows the channel.
    pub fn variables(self) -> &'static [&'static str] {
        match self {
            Self::Socket => &["PMI_FD", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"],
            Self::Port => &["PMI_PORT", "PMI_ID"],
            Self::Pmix => &["PMIX_RANK", "PMIX_NAMESPACE"],
        }
    }

    /// What tells this rank's channel from every other's. `None` if the process has no such channel.
    fn identity(self) -> Option<(Vec<Option<OsString>>, u64)> {
        var_os(self.variables()[0])?;
        let mut inode = 0;
        if self == Self::Socket {
            // If the launcher's socket was not passed on, the number may by now be one of this process's own.
            let descriptor = number("PMI_FD")? as i32;
            inode = socket_inode(descriptor).filter(|_| !is_made_here(descriptor))?;
        }
        Some((self.variables().iter().map(var_os).collect(), inode))
    }

    /// The job's size, where the environment gives it.
    pub fn size(self) -> Option<u32> {
        match self {
            Self::Socket => number("PMI_SIZE"),
            Self::Port => None,
            Self::Pmix => number("OMPI_COMM_WORLD_SIZE").or_else(|| number("SLURM_STEP_NUM_TASKS")),
        }
    }
}

/// Whether this is a command in a shell that `srun --pty` started, and so none of that step's ranks.
fn is_in_slurms_shell() -> bool {
    let Some(task) = number("SLURM_TASK_PID") else { return false };
    if var_os("SLURM_PTY_PORT").is_none() || std::fs::File::open("/dev/tty").is_err() {
        return false;
    }
    // A shell gives each command a process group of its own, and a wrapper script does not.
    number("SLURM_STEP_NUM_TASKS") == Some(1) || rustix::process::getpgrp().as_raw_pid() as u32 != task
}

pub(super) fn find() -> Found {
    let is_free = |channel: &Channel| channel.identity().is_some_and(|identity| !is_claimed(identity));
    let mut channels: Vec<Channel> = CHANNELS.into_iter().filter(is_free).collect();
    let is_in_shell = is_in_slurms_shell();
    if is_in_shell {
        let shell = generations(&["SLURM_TASK_PID"]);
        channels.retain(|channel| generations(channel.variables()) < shell);
    }
    if channels.len() > 1 {
        channels.sort_by_cached_key(|channel| generations(channel.variables()));
    }
    if let Some(&innermost) = channels.first() {
        return Found::Rank(innermost);
    }
    if is_in_shell || is_claimed(ANY_LAUNCHER) {
        return Found::Alone;
    }
    // One of several ranks must never run as a job of its own.
    let several = SIZES.into_iter().find(|size| number(size).is_some_and(|size| size > 1));
    several.map_or(Found::Alone, Found::Unreachable)
}

/// Makes this process's children jobs of their own.
pub(crate) fn claim_launchers() {
    if !matches!(find(), Found::Alone) {
        claim(ANY_LAUNCHER);
        CHANNELS.into_iter().filter_map(Channel::identity).for_each(claim);
    }
}
