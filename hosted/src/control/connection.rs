//! One connection that carries control messages, on a local socket or over TCP. Nothing here blocks.

use super::message::{ControlMessage, DESCRIPTORS_MAX, MESSAGE_BYTES, Path};
use crate::sys::error::{Doing, StartError};
use crate::sys::socket::{has_delivered, retransmit_sooner};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};
use std::collections::VecDeque;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(DESCRIPTORS_MAX));

#[derive(Clone)]
pub(crate) enum Address {
    /// An abstract name.
    Local(String),
    Tcp(SocketAddr),
}

fn local_socket(name: &str) -> Result<(OwnedFd, SocketAddrUnix), Errno> {
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
    Ok((socket, SocketAddrUnix::new_abstract_name(name.as_bytes())?))
}

fn tcp_socket(address: IpAddr) -> Result<OwnedFd, Errno> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::STREAM, FLAGS, None)?;
    // Loopback has no congestion, and an algorithm that paces, as BBR does, only slows it down. Pacing
    // outlasts a change after connecting. Anyone may choose Reno; on a real network the host's choice stands.
    if address.is_loopback() {
        let _ = sockopt::set_tcp_congestion(&socket, "reno");
    }
    Ok(socket)
}

/// Sets a TCP socket up for short messages, and has the kernel end its connection once the other host has
/// acknowledged nothing for `seconds`. The other kernel answers the probes, so a rank that computes or is
/// stopped is never taken for silent.
fn tune(socket: &OwnedFd, seconds: u32) -> Result<(), Errno> {
    retransmit_sooner(socket);
    sockopt::set_tcp_nodelay(socket, true)?;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, Duration::from_secs((seconds / 3).max(1).into()))?;
    sockopt::set_tcp_keepintvl(socket, Duration::from_secs((seconds / 30).max(1).into()))?;
    sockopt::set_tcp_keepcnt(socket, 30)?;
    sockopt::set_tcp_user_timeout(socket, 1000 * seconds)
}

fn is_exhaustion(error: Errno) -> bool {
    matches!(error, Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM)
}

/// Anyone on the host can reach an abstract name, so both ends check who the other is.
fn is_same_user(socket: &OwnedFd) -> bool {
    crate::sys::peer_of(socket.as_raw_fd())
        .is_some_and(|peer| peer.uid == rustix::process::geteuid().as_raw())
}

pub(crate) fn listen_locally(name: &str) -> Result<OwnedFd, StartError> {
    let listen = |(socket, address)| {
        net::bind(&socket, &address)?;
        net::listen(&socket, i32::MAX).map(|()| socket)
    };
    local_socket(name).and_then(listen).doing("listen on a local socket")
}

/// With a port of zero, the kernel chooses one.
pub(crate) fn listen_on(address: SocketAddr) -> Result<(OwnedFd, SocketAddr), Errno> {
    let socket = tcp_socket(address.ip())?;
    net::bind(&socket, &address)?;
    net::listen(&socket, i32::MAX)?;
    let address = net::getsockname(&socket)?.try_into()?;
    Ok((socket, address))
}

pub(crate) enum Dialled {
    /// Or, over TCP, still connecting.
    Connected(Box<Connection>),
    /// The listener's backlog is full.
    Busy,
    Failed(Errno),
}

pub(crate) enum Received {
    ControlMessage(ControlMessage),
    Nothing,
    /// With the reason, unless the other end closed it.
    Closed(Option<Errno>),
}

pub(crate) struct Connection {
    socket: OwnedFd,
    /// `None` for a local socket.
    pub path: Option<Path>,
    incoming: ControlMessage,
    received: usize,
    outgoing: VecDeque<ControlMessage>,
    sent: usize,
    /// The kernel gives a socket's error once, to a write or to a read.
    error: Option<Errno>,
}

impl Connection {
    fn new(socket: OwnedFd, path: Option<Path>) -> Box<Self> {
        let incoming = ControlMessage { bytes: [0; MESSAGE_BYTES], descriptors: Vec::new(), path };
        Box::new(Self {
            socket,
            path,
            incoming,
            received: 0,
            outgoing: VecDeque::new(),
            sent: 0,
            error: None,
        })
    }

    fn over_tcp(socket: OwnedFd, remote: SocketAddr) -> Result<Box<Self>, Errno> {
        let local = SocketAddr::try_from(net::getsockname(&socket)?)?;
        Ok(Self::new(socket, Some(Path { local: local.ip(), remote: remote.ip() })))
    }

    pub fn dial(address: &Address, silence_seconds: u32) -> Result<Dialled, StartError> {
        let connection = match address {
            Address::Local(name) => local_socket(name).and_then(|(socket, address)| {
                net::connect(&socket, &address)?;
                if is_same_user(&socket) { Ok(Self::new(socket, None)) } else { Err(Errno::ACCESS) }
            }),
            Address::Tcp(address) => tcp_socket(address.ip()).and_then(|socket| {
                tune(&socket, silence_seconds)?;
                match net::connect(&socket, address) {
                    Ok(()) | Err(Errno::INPROGRESS) => Self::over_tcp(socket, *address),
                    Err(error) => Err(error),
                }
            }),
        };
        match connection {
            Ok(connection) => Ok(Dialled::Connected(connection)),
            Err(Errno::AGAIN) => Ok(Dialled::Busy),
            Err(error) if is_exhaustion(error) => Err(error).doing("connect to a peer"),
            Err(error) => Ok(Dialled::Failed(error)),
        }
    }

    /// The next caller, unless there is none, it has gone again, or it is another user.
    pub fn accept(listener: &OwnedFd, silence_seconds: u32) -> Result<Option<Box<Self>>, StartError> {
        let connection = net::acceptfrom_with(listener, FLAGS).and_then(|(socket, caller)| {
            match caller.and_then(|caller| SocketAddr::try_from(caller).ok()) {
                Some(caller) => {
                    tune(&socket, silence_seconds)?;
                    Self::over_tcp(socket, caller).map(Some)
                }
                None => Ok(is_same_user(&socket).then(|| Self::new(socket, None))),
            }
        });
        match connection {
            Err(error) if is_exhaustion(error) => Err(error).doing("accept a peer's connection"),
            connection => Ok(connection.unwrap_or(None)),
        }
    }

    pub fn is_local(&self) -> bool {
        self.path.is_none()
    }

    /// The socket, for a driver. A peer that does not poll leaves such a stream full for any length of
    /// time, which the limit on unacknowledged data would take for silence.
    pub fn into_stream(self) -> OwnedFd {
        let _ = sockopt::set_tcp_user_timeout(&self.socket, 0);
        self.socket
    }

    /// Whether closing would lose nothing. After this has been true, nothing more can be sent.
    pub fn is_finished(&mut self) -> bool {
        self.flush() && (self.is_local() || has_delivered(&self.socket))
    }

    pub fn send(&mut self, message: ControlMessage) {
        self.outgoing.push_back(message);
        self.flush();
    }

    /// True if nothing is left to send. A broken connection is found by reading, after its last control messages.
    pub fn flush(&mut self) -> bool {
        while let Some(message) = self.outgoing.front() {
            let descriptors: Vec<BorrowedFd<'_>> = message.descriptors.iter().map(AsFd::as_fd).collect();
            let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if self.sent == 0 && !descriptors.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(&descriptors));
            }
            match net::sendmsg(
                &self.socket,
                &[IoSlice::new(&message.bytes[self.sent..])],
                &mut control,
                SendFlags::NOSIGNAL,
            ) {
                Ok(bytes) => self.sent += bytes,
                // The second is the limit on descriptors in flight, which drains as peers read.
                Err(Errno::AGAIN | Errno::TOOMANYREFS | Errno::NOBUFS | Errno::NOMEM) => return false,
                Err(error) => (self.sent, self.error) = (MESSAGE_BYTES, self.error.or(Some(error))),
            }
            if self.sent == MESSAGE_BYTES {
                self.outgoing.pop_front();
                self.sent = 0;
            }
        }
        true
    }

    /// Descriptors are taken only from a peer that is `trusted`; the kernel closes any others.
    pub fn receive(&mut self, trusted: bool) -> Result<Received, StartError> {
        while self.received < MESSAGE_BYTES {
            let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
            let mut control = RecvAncillaryBuffer::new(&mut space[..if trusted { CONTROL_BYTES } else { 0 }]);
            let buffer = IoSliceMut::new(&mut self.incoming.bytes[self.received..]);
            match net::recvmsg(&self.socket, &mut [buffer], &mut control, RecvFlags::CMSG_CLOEXEC) {
                Err(Errno::AGAIN) => return Ok(Received::Nothing),
                Ok(message) if trusted && message.flags.contains(ReturnFlags::CTRUNC) => {
                    return Err(Errno::MFILE).doing("take a peer's descriptors");
                }
                Ok(message) if message.bytes > 0 => self.received += message.bytes,
                ended => {
                    let mut errors = self.error.into_iter().chain(ended.err());
                    return Ok(Received::Closed(
                        errors.find(|error| !matches!(*error, Errno::CONNRESET | Errno::PIPE)),
                    ));
                }
            }
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                    self.incoming.descriptors.extend(descriptors.map(Arc::new));
                }
            }
        }
        self.received = 0;
        Ok(Received::ControlMessage(ControlMessage {
            bytes: self.incoming.bytes,
            descriptors: std::mem::take(&mut self.incoming.descriptors),
            path: self.path,
        }))
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
