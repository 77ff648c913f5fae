//! Gathering datagrams for one system call.
//!
//! Those of equal length to one peer become a single message, which the kernel or the NIC cuts up again.
//! Long data is not copied, so a GSO batch leaves before any connection next receives.

use super::envelope::{ENVELOPE_BYTES, Envelope, Kind, Label};
use super::mtu::DATAGRAM_BYTES_MAX;
use super::socket::{MESSAGES_MAX, Message, Outlet, PARTS_MAX, Socket};
use crate::sys::error::{Doing, StartError};
use crate::sys::socket::Pages;
use amring_core::Span;
use rustix::net::SocketAddrAny;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use zerocopy::IntoBytes;

/// The most datagrams in a message that every kernel with segmentation takes.
const SEGMENTS_MAX: usize = 64;
/// Data up to this length is cheaper to copy than to name.
const COPIED_BYTES_MAX: usize = 512;
const HEADS_BYTES: usize = 64 << 10;
/// How many GSO batches in a row to one peer repay connecting a socket to it.
const SHORTCUT_STREAK: u32 = 256;

/// Where a peer takes datagrams.
pub(super) struct Destination {
    pub address: SocketAddrAny,
    pub label: Label,
}

pub(super) struct GsoBatch {
    socket: Arc<Socket>,
    shortcut: Shortcut,
    can_segment: bool,
    messages: Vec<Message>,
    parts: Vec<Span>,
    /// Envelopes, heads and short data, and after them zeros to pad probes with.
    memory: Pages,
    used_bytes: usize,
    /// Whether the last message is of data, and ends with a datagram of its full length.
    is_open: bool,
}

impl GsoBatch {
    pub fn new(socket: Arc<Socket>) -> Result<Self, StartError> {
        Ok(Self {
            can_segment: socket.can_segment,
            socket,
            shortcut: Shortcut::default(),
            messages: Vec::with_capacity(MESSAGES_MAX),
            parts: Vec::with_capacity(PARTS_MAX),
            memory: Pages::new(HEADS_BYTES + DATAGRAM_BYTES_MAX).doing("make the UDP driver's buffers")?,
            used_bytes: 0,
            is_open: false,
        })
    }

    /// Adds a datagram whose body is `head` and then `data`.
    pub fn push(&mut self, to: &Destination, kind: Kind, head: &[u8], data: Span) {
        let (copied, named) =
            if data.len() <= COPIED_BYTES_MAX { (data, None) } else { (Span::EMPTY, Some(data)) };
        let own_bytes = ENVELOPE_BYTES + head.len() + copied.len();
        if self.messages.len() == MESSAGES_MAX
            || self.parts.len() + 2 > PARTS_MAX
            || self.used_bytes + own_bytes > HEADS_BYTES
        {
            self.send();
        }
        let own = self.memory.span().part(self.used_bytes, own_bytes);
        self.used_bytes += own_bytes;
        let body_bytes = head.len() + data.len();
        own.write(Envelope { label: to.label, kind, body_bytes: body_bytes as u16 }.as_bytes());
        own.skip(ENVELOPE_BYTES).write(head);
        own.skip(ENVELOPE_BYTES + head.len()).copy_from(copied);
        let first = self.parts.len();
        self.parts.extend([own].into_iter().chain(named));
        self.couple(&to.address, first, ENVELOPE_BYTES + body_bytes, kind == Kind::Data);
    }

    /// Makes the parts from `first` on the end of the last message, or else a new one.
    fn couple(&mut self, to: &SocketAddrAny, first: usize, bytes: usize, is_data: bool) {
        let is_open = is_data && self.can_segment;
        match self.messages.last_mut().filter(|last| is_open && self.is_open && last.to == *to) {
            Some(last)
                if bytes <= last.datagram_bytes
                    && last.bytes + bytes <= DATAGRAM_BYTES_MAX.min(SEGMENTS_MAX * last.datagram_bytes) =>
            {
                (last.parts.end, last.bytes) = (self.parts.len(), last.bytes + bytes);
                self.is_open = bytes == last.datagram_bytes;
            }
            _ => {
                let parts = first..self.parts.len();
                self.messages.push(Message { to: to.clone(), parts, bytes, datagram_bytes: bytes });
                self.is_open = is_open;
            }
        }
    }

    /// Adds a probe of `bytes` in all, twice so that chance seldom decides, and its query.
    pub fn push_probe(&mut self, to: &Destination, bytes: usize) {
        let padding = self.memory.span().part(HEADS_BYTES, bytes - ENVELOPE_BYTES);
        (0..2).for_each(|_| self.push(to, Kind::Probe, &[], padding));
        self.push(to, Kind::Query, &(bytes as u16).to_le_bytes(), Span::EMPTY);
    }

    #[inline]
    pub fn send(&mut self) {
        let [first, others @ ..] = self.messages.as_slice() else { return };
        let only = others.iter().all(|other| other.to == first.to).then_some(&first.to);
        let outlet = self.shortcut.outlet(&self.socket, only);
        match self.parts.as_slice() {
            &[datagram] => outlet.send_one(&first.to, datagram),
            parts => self.can_segment &= outlet.send_all(&self.messages, parts),
        }
        self.messages.clear();
        self.parts.clear();
        self.used_bytes = 0;
    }
}

/// A second, connected socket, for the latest peer that had all of the traffic for a while.
#[derive(Default)]
struct Shortcut {
    connected: Option<(SocketAddrAny, OwnedFd)>,
    /// The only address of the latest GSO batches, and how many those were.
    streak: (Option<SocketAddrAny>, u32),
}

impl Shortcut {
    /// The outlet for a GSO batch, which may be `only` for one address.
    #[inline]
    fn outlet<'a>(&'a mut self, socket: &'a Socket, only: Option<&SocketAddrAny>) -> Outlet<'a> {
        if self.streak.0.as_ref() != only {
            self.streak = (only.cloned(), 0);
        }
        self.streak.1 = self.streak.1.saturating_add(1);
        if let Some(to) = only.filter(|_| self.streak.1 == SHORTCUT_STREAK) {
            self.connected.take_if(|(address, _)| address != to);
            self.connected = self.connected.take().or_else(|| Some((to.clone(), socket.shortcut(to).ok()?)));
        }
        match self.connected.as_ref().filter(|(address, _)| Some(address) == only) {
            Some((_, descriptor)) => Outlet { descriptor: descriptor.as_fd(), is_connected: true },
            None => Outlet { descriptor: socket.as_fd(), is_connected: false },
        }
    }
}
