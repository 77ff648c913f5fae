//! Letting MPI start after amring under `srun --mpi=pmi2`.
//!
//! Slurm takes one `init` on a rank's socket, and leaves a second unanswered. So `PMI_FD` is pointed at a thread
//! that answers the next `init` itself, and from then on copies bytes in both directions.

use super::field;
use crate::sys::error::{Doing, StartError};
use crate::sys::{replace_descriptor, spawn_quietly};
use rustix::event::{PollFd, PollFlags, poll};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

pub(super) const REMEDY: &str = "under `srun --mpi=pmi2`, amring can share the launcher only with an MPI that speaks \
    PMI-1; use `srun --mpi=pmix`, or join through MPI's allgather";

/// Makes `descriptor` lead to `launcher` through the relay.
pub(super) fn interpose(descriptor: RawFd, launcher: OwnedFd) -> Result<(), StartError> {
    let (ours, theirs) = UnixStream::pair().doing("make a socket for MPI")?;
    replace_descriptor(descriptor, theirs.as_fd()).doing("make a socket for MPI")?;
    spawn_quietly("amring-relay", move || relay(&ours, &launcher.into())).doing("start a thread")?;
    Ok(())
}

/// Returns when either side closes.
fn relay(mut client: &UnixStream, launcher: &UnixStream) -> io::Result<()> {
    // The client waits for the answer, so the buffer takes nothing past this line.
    let mut init = String::new();
    if BufReader::new(client).read_line(&mut init)? == 0 {
        return Ok(());
    }
    if field(&init, "pmi_version") != Some("1") {
        let _ = writeln!(io::stderr(), "amring: {REMEDY}");
        return client.write_all(b"cmd=response_to_init rc=-1 pmi_version=1 pmi_subversion=1\n");
    }
    client.write_all(b"cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1\n")?;
    loop {
        let mut ends = [PollFd::new(client, PollFlags::IN), PollFd::new(launcher, PollFlags::IN)];
        poll(&mut ends, None)?;
        let (mut from, mut to) =
            if ends[0].revents().is_empty() { (launcher, client) } else { (client, launcher) };
        let mut buffer = [0; 4096];
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            len => to.write_all(&buffer[..len])?,
        }
    }
}
