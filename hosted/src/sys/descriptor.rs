//! Descriptors that others own: the launcher's socket, and those that an event loop sleeps on.
#![allow(unsafe_code)]

use rustix::fs::fstat;
use rustix::io::{FdFlags, fcntl_setfd};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

/// A copy of a descriptor that the launcher left open for this process. Neither is passed on to its children.
pub(crate) fn share_descriptor(descriptor: RawFd) -> io::Result<OwnedFd> {
    let copy = duplicate(descriptor)?;
    // SAFETY: it is open, and only its flag changes.
    fcntl_setfd(unsafe { BorrowedFd::borrow_raw(descriptor) }, FdFlags::CLOEXEC)?;
    Ok(copy)
}

/// Makes the launcher's `descriptor`, which nobody is using now, a copy of `new`.
pub(crate) fn replace_descriptor(descriptor: RawFd, new: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: no Rust value owns the descriptor, and it stays open.
    if unsafe { libc::dup3(new.as_raw_fd(), descriptor, libc::O_CLOEXEC) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

/// What tells a connected local socket from any other. `None` if the descriptor is something else, or closed.
pub(crate) fn socket_inode(descriptor: RawFd) -> Option<u64> {
    // Other sockets have no peer's user.
    peer_of(descriptor).filter(|peer| peer.uid != u32::MAX)?;
    // SAFETY: it only lets the kernel describe the descriptor, or say that it is closed.
    fstat(unsafe { BorrowedFd::borrow_raw(descriptor) }).ok().map(|status| status.st_ino)
}

/// Whether this process made both ends of a local socket.
pub(crate) fn is_made_here(descriptor: RawFd) -> bool {
    peer_of(descriptor).is_some_and(|peer| peer.pid as u32 == std::process::id())
}

/// Roughly how many of the bytes written to a local socket its peer has yet to read.
pub(crate) fn unread_by_peer(socket: BorrowedFd<'_>) -> i32 {
    let mut bytes = 0;
    // SAFETY: it writes one integer. On a socket the request is also known as SIOCOUTQ.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    bytes
}

/// The process at the other end of a local socket. rustix cannot say, since its type has no room for the
/// process id of zero that a peer in another PID namespace has.
pub(crate) fn peer_of(socket: RawFd) -> Option<libc::ucred> {
    let (mut peer, mut len) =
        (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: the structure is valid for that length.
    let status = unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    };
    (status == 0).then_some(peer)
}

/// A descriptor of our own for one that its owner keeps open during the call.
pub(crate) fn duplicate(descriptor: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: as the caller promises; for a wrong number the kernel gives an error.
    unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()
}

/// Returns when one of the descriptors is readable, the time is up, or a signal arrives. True in the first case.
pub(crate) fn sleep_on(
    descriptors: impl Iterator<Item = RawFd>,
    timeout: Option<std::time::Duration>,
) -> bool {
    use rustix::event::{PollFd, PollFlags, poll};
    // SAFETY: the kernel only looks at them, and reports one that is not open.
    let watch =
        |descriptor| PollFd::from_borrowed_fd(unsafe { BorrowedFd::borrow_raw(descriptor) }, PollFlags::IN);
    poll(
        &mut descriptors.map(watch).collect::<Vec<_>>(),
        timeout.and_then(|timeout| timeout.try_into().ok()).as_ref(),
    )
    .is_ok_and(|ready| ready > 0)
}
