//! One control connection. Nothing here blocks.

use super::note::{DESCRIPTORS_MAX, NOTE_BYTES, Note};
use crate::error::{Doing, StartError};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use std::collections::VecDeque;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(DESCRIPTORS_MAX));

fn local_socket(name: &str) -> Result<(OwnedFd, SocketAddrUnix), StartError> {
    let socket =
        net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None).doing("make a socket")?;
    Ok((socket, SocketAddrUnix::new_abstract_name(name.as_bytes()).doing("name a socket")?))
}

/// Anyone on the host can reach an abstract name, so both ends check who the other is.
fn is_same_user(socket: &OwnedFd) -> bool {
    net::sockopt::socket_peercred(socket).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

pub(super) fn listen(name: &str) -> Result<OwnedFd, StartError> {
    let (socket, address) = local_socket(name)?;
    net::bind(&socket, &address)
        .and_then(|()| net::listen(&socket, i32::MAX))
        .doing("listen on a local socket")?;
    Ok(socket)
}

pub(super) enum Dialled {
    Connected(Box<Connection>),
    /// The listener's backlog is full.
    Busy,
    Refused,
}

pub(super) enum Received {
    Note(Note),
    Nothing,
    Closed,
}

pub(super) struct Connection {
    socket: OwnedFd,
    incoming: Note,
    received: usize,
    outgoing: VecDeque<Note>,
    sent: usize,
}

impl Connection {
    fn new(socket: OwnedFd) -> Self {
        let incoming = Note { bytes: [0; NOTE_BYTES], descriptors: Vec::new() };
        Self { socket, incoming, received: 0, outgoing: VecDeque::new(), sent: 0 }
    }

    pub fn dial(name: &str) -> Result<Dialled, StartError> {
        let (socket, address) = local_socket(name)?;
        match net::connect(&socket, &address) {
            Ok(()) if is_same_user(&socket) => Ok(Dialled::Connected(Box::new(Self::new(socket)))),
            Ok(()) | Err(Errno::CONNREFUSED) => Ok(Dialled::Refused),
            Err(Errno::AGAIN) => Ok(Dialled::Busy),
            Err(error) => Err(error).doing("connect to a peer"),
        }
    }

    /// The next caller, unless there is none or it is another user.
    pub fn accept(listener: &OwnedFd) -> Result<Option<Self>, StartError> {
        match net::accept_with(listener, FLAGS) {
            Ok(socket) => Ok(is_same_user(&socket).then(|| Self::new(socket))),
            Err(Errno::AGAIN | Errno::CONNABORTED) => Ok(None),
            Err(error) => Err(error).doing("accept a peer's connection"),
        }
    }

    pub fn send(&mut self, note: Note) {
        self.outgoing.push_back(note);
        self.flush();
    }

    /// True if nothing is left to send. A broken connection is found by reading, after its last notes.
    pub fn flush(&mut self) -> bool {
        while let Some(note) = self.outgoing.front() {
            let descriptors: Vec<BorrowedFd<'_>> = note.descriptors.iter().map(AsFd::as_fd).collect();
            let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if self.sent == 0 && !descriptors.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(&descriptors));
            }
            match net::sendmsg(
                &self.socket,
                &[IoSlice::new(&note.bytes[self.sent..])],
                &mut control,
                SendFlags::NOSIGNAL,
            ) {
                Ok(bytes) => self.sent += bytes,
                // The second is the limit on descriptors in flight, which drains as peers read.
                Err(Errno::AGAIN | Errno::TOOMANYREFS | Errno::NOBUFS | Errno::NOMEM) => return false,
                Err(_) => self.sent = NOTE_BYTES,
            }
            if self.sent == NOTE_BYTES {
                self.outgoing.pop_front();
                self.sent = 0;
            }
        }
        true
    }

    /// Descriptors are taken only from a peer that is `trusted`; the kernel closes any others.
    pub fn receive(&mut self, trusted: bool) -> Result<Received, StartError> {
        while self.received < NOTE_BYTES {
            let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
            let mut control = RecvAncillaryBuffer::new(&mut space[..if trusted { CONTROL_BYTES } else { 0 }]);
            let buffer = IoSliceMut::new(&mut self.incoming.bytes[self.received..]);
            match net::recvmsg(&self.socket, &mut [buffer], &mut control, RecvFlags::CMSG_CLOEXEC) {
                Err(Errno::AGAIN) => return Ok(Received::Nothing),
                Ok(message) if trusted && message.flags.contains(ReturnFlags::CTRUNC) => {
                    return Err(Errno::MFILE).doing("take a peer's descriptors");
                }
                Ok(message) if message.bytes > 0 => self.received += message.bytes,
                _ => return Ok(Received::Closed),
            }
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                    self.incoming.descriptors.extend(descriptors.map(Arc::new));
                }
            }
        }
        self.received = 0;
        Ok(Received::Note(Note {
            bytes: self.incoming.bytes,
            descriptors: std::mem::take(&mut self.incoming.descriptors),
        }))
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
