//! Starting one rank.

use super::output::{Outlet, Stream};
use super::{Launch, signals};
use crate::sys::error::{Doing, StartError};
use crate::sys::prepare_child;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::thread::CpuSet;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

/// What an outer launcher set, and would lead a rank's MPI to that one.
const OUTER_VARIABLES: [&str; 8] = [
    "PMI_PORT",
    "PMI_ID",
    "PMI_JOBID",
    "PMI_SUBVERSION",
    "PMIX_RANK",
    "PMIX_NAMESPACE",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
];

pub(super) struct Process {
    pub child: Child,
    /// What `kill` takes to reach it: its id, or the negative of that if it leads a group.
    pub target: i32,
    /// Readable once it has exited. Linux before 5.3 has no such thing.
    pub exit: Option<OwnedFd>,
    pub pmi: Option<UnixStream>,
    pub request: Vec<u8>,
    pub streams: [Option<Stream>; 2],
    pub status: Option<ExitStatus>,
    /// The status of a PMI abort that it asked for.
    pub aborted: Option<u8>,
    /// The signals that the launcher has sent it to end a job that failed.
    pub signals: Vec<i32>,
    /// It began to end by itself. A peer's word is not enough: that may only have lost the way to it.
    pub has_left: bool,
}

impl Process {
    pub fn spawn(
        launch: &Launch,
        rank: usize,
        outlets: &[Outlet<'_>; 2],
        processors: Option<CpuSet>,
        is_foreground: bool,
    ) -> Result<Self, StartError> {
        let (pmi, theirs) = UnixStream::pair().doing("make a rank's socket")?;
        let mut command = Command::new(&launch.program);
        for name in OUTER_VARIABLES {
            command.env_remove(name);
        }
        command.args(&launch.arguments).envs(launch.environment.iter().cloned());
        command.env("PMI_FD", theirs.as_raw_fd().to_string());
        command.envs(["PMI_RANK", "MPI_LOCALRANKID"].map(|name| (name, rank.to_string())));
        command.envs(["PMI_SIZE", "MPI_LOCALNRANKS"].map(|name| (name, launch.ranks.to_string())));
        command.stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
        let keeps_stderr = rank == 0 && launch.first_keeps_stderr;
        let streams =
            connect_output(&mut command, rank, outlets, keeps_stderr).doing("read a rank's output")?;
        // Only the terminal's foreground group may read it.
        let leads_group = is_foreground && !(rank == 0 && std::fs::File::open("/dev/tty").is_ok());
        if leads_group {
            command.process_group(0);
        } else if is_foreground {
            // The launcher then learns which process speaks PMI, in case this one is only a wrapper.
            rustix::net::sockopt::set_socket_passcred(&pmi, true).doing("set up a rank's socket")?;
        }
        prepare_child(&mut command, theirs.as_fd(), processors);
        let child = command.spawn().doing(format_args!("start {}", launch.program.display()))?;
        Ok(Self {
            target: if leads_group { -(child.id() as i32) } else { child.id() as i32 },
            exit: pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).ok(),
            child,
            pmi: Some(pmi),
            request: Vec::new(),
            streams,
            status: None,
            aborted: None,
            signals: Vec::new(),
            has_left: false,
        })
    }
}

/// Reads what has come on a rank's socket, and gives the process that wrote it if the socket asks for that.
pub(super) fn receive(socket: &UnixStream, buffer: &mut [u8]) -> rustix::io::Result<(usize, Option<i32>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = recvmsg(socket, &mut [IoSliceMut::new(buffer)], &mut control, RecvFlags::DONTWAIT)?;
    // At the end of the stream, the credentials name no process.
    if received.bytes == 0 {
        return Ok((0, None));
    }
    let sender = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmCredentials(sender)) => Some(sender.pid.as_raw_pid()),
        _ => None,
    };
    Ok((received.bytes, sender))
}

fn connect_output(
    command: &mut Command,
    rank: usize,
    [stdout, stderr]: &[Outlet<'_>; 2],
    keeps_stderr: bool,
) -> std::io::Result<[Option<Stream>; 2]> {
    let (first, theirs) = stdout.open(rank)?;
    let mut second = None;
    if keeps_stderr {
        command.stderr(Stdio::inherit());
    } else if stdout.is_same_terminal(stderr) {
        // One terminal shows both streams in the order in which they were written.
        command.stderr(theirs.try_clone()?);
    } else {
        let (stream, theirs) = stderr.open(rank)?;
        command.stderr(theirs);
        second = Some(stream);
    }
    command.stdout(theirs);
    Ok([Some(first), second])
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.status.is_none() {
            signals::send(self.target, libc::SIGKILL);
            let _ = self.child.wait();
        }
    }
}
