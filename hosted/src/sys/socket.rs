//! The network's system calls that have no safe wrapper. Spans go to the kernel as addresses, since a slice
//! may not cover a segment.
#![allow(unsafe_code)]

use amring_core::Span;
use linux_raw_sys::net::{TCP_RTO_MIN_US, tcp_info};
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

/// Zeroed, private memory, of which only the pages that are written cost anything.
pub(crate) struct Pages(Span);

impl Pages {
    pub fn new(bytes: usize) -> io::Result<Self> {
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel chooses the address, and users of the span keep this value alive.
        unsafe {
            let start = mmap_anonymous(std::ptr::null_mut(), bytes, access, flags)?;
            // Otherwise one short message may cost a huge page. A kernel that has none refuses.
            let _ = madvise(start, bytes, Advice::LinuxNoHugepage);
            Ok(Self(Span::new(start.cast(), bytes)))
        }
    }

    #[inline]
    pub fn span(&self) -> Span {
        self.0
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing uses it any more.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}

fn part(start: *const u8, len: usize) -> libc::iovec {
    libc::iovec { iov_base: start.cast_mut().cast(), iov_len: len }
}

fn message(parts: &mut [libc::iovec; 2]) -> libc::msghdr {
    // SAFETY: all zeros is a message with no address, parts or control data.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr(), 2);
    message
}

fn result_of(returned: isize) -> Result<usize, Errno> {
    usize::try_from(returned)
        .map_err(|_| Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))
}

/// How many bytes a call moved: `None` if the socket was not ready.
fn moved(result: Result<usize, Errno>) -> Result<Option<usize>, Errno> {
    match result {
        Err(Errno::AGAIN | Errno::INTR | Errno::NOBUFS | Errno::NOMEM) => Ok(None),
        result => result.map(Some),
    }
}

/// Writes as much of `head` and then `body` as the socket takes now.
pub(crate) fn send(socket: BorrowedFd<'_>, head: &[u8], body: Span) -> Result<Option<usize>, Errno> {
    // The kernel takes longer over a list of parts than a short copy does.
    if let Some(whole) = [0; 256].get_mut(..head.len() + body.len()) {
        whole[..head.len()].copy_from_slice(head);
        body.read(&mut whole[head.len()..]);
        return moved(rustix::net::send(socket, whole, rustix::net::SendFlags::NOSIGNAL));
    }
    let mut parts = [part(head.as_ptr(), head.len()), part(body.as_ptr(), body.len())];
    // SAFETY: both parts are valid for their lengths, and are only read.
    moved(result_of(unsafe { libc::sendmsg(socket.as_raw_fd(), &message(&mut parts), libc::MSG_NOSIGNAL) }))
}

/// Reads what has arrived into `first` and then `second`. Zero bytes is the end of the stream.
pub(crate) fn receive(socket: BorrowedFd<'_>, first: Span, second: Span) -> Result<Option<usize>, Errno> {
    let mut parts = [first, second].map(|span| part(span.as_ptr(), span.len()));
    // SAFETY: both spans are valid for their lengths.
    moved(result_of(unsafe {
        if first.is_empty() {
            libc::recv(socket.as_raw_fd(), second.as_ptr().cast(), second.len(), 0)
        } else {
            libc::recvmsg(socket.as_raw_fd(), &mut message(&mut parts), 0)
        }
    }))
}

/// Ends this side of a TCP connection, and says whether the other host has acknowledged all that was
/// written, or never will. Closing before that can lose data: anything that then arrives resets the
/// connection, and nothing is sent again.
pub(crate) fn has_delivered(socket: impl AsFd) -> bool {
    let _ = rustix::net::shutdown(&socket, rustix::net::Shutdown::Write);
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one `int`.
    let failed = unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) } != 0;
    // The end of the stream counts as a byte, and a connection that was reset has no peer.
    failed || bytes <= 1 || rustix::net::getpeername(socket).is_err()
}

/// How many bytes a TCP connection has had acknowledged, if it has since timed out and is retransmitting.
pub(crate) fn retransmitting_from(socket: impl AsFd) -> Option<u64> {
    let (socket, mut len) = (socket.as_fd().as_raw_fd(), size_of::<tcp_info>() as libc::socklen_t);
    // SAFETY: the structure holds only numbers, and the kernel writes at most `len` bytes of it.
    let info = unsafe {
        let mut info: tcp_info = std::mem::zeroed();
        libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut len);
        info
    };
    (info.tcpi_retransmits > 0).then_some(info.tcpi_bytes_acked)
}

/// Lets TCP retransmit after 20 ms, where the kernel has the option. Its usual 200 ms suit the Internet, and
/// are thousands of a cluster's round trips.
pub(crate) fn retransmit_sooner(socket: impl AsFd) {
    let (socket, microseconds): (_, libc::c_int) = (socket.as_fd().as_raw_fd(), 20_000);
    let (value, len) = ((&raw const microseconds).cast(), size_of_val(&microseconds) as libc::socklen_t);
    // SAFETY: the option is one `int`.
    unsafe { libc::setsockopt(socket, libc::IPPROTO_TCP, TCP_RTO_MIN_US as libc::c_int, value, len) };
}

/// A number that changes every few milliseconds, and takes a fraction of the time of the clock to read.
#[inline]
pub(crate) fn coarse_time() -> libc::c_long {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes one `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut time) };
    time.tv_nsec
}
