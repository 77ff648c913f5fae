//! All that the driver knows of one peer.

use super::envelope::{ENVELOPE_BYTES, Kind};
use super::gso_batch::{Destination, GsoBatch};
use super::mtu::PathMtu;
use crate::drivers::net::Coalescer;
use crate::sys::error::{Doing, StartError};
use crate::sys::random;
use crate::sys::socket::Pages;
use amring_core::driver::{Lane, Meters};
use amring_core::reliable::{Config, Connection};
use amring_core::{Peer, Span};

/// Bytes that fail to arrive this often in a row, while answers do, cast doubt on the path's MTU.
const SETBACKS_MAX: u32 = 4;
const SECOND_NS: u64 = 1_000_000_000;

/// How much of what is waiting to send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flush {
    All,
    /// More is on its way, so a remainder that would not fill a datagram waits for it.
    WholeDatagrams,
}

pub(super) struct Link {
    pub connection: Connection,
    pub coalescer: Coalescer,
    /// What the peer's datagrams start with. A late one from its entry's last endpoint has another.
    pub key: [u8; 8],
    /// When to [`pump`](Self::pump) next.
    pub deadline: Option<u64>,
    /// Whether it is in the list that a poll visits.
    pub is_active: bool,
    /// The peer needs no more data.
    pub has_left: bool,
    /// Nothing more is sent to it or taken from it.
    pub is_closed: bool,
    /// Known once the peer's control message has come. Its datagrams may come first.
    route: Option<(Destination, PathMtu)>,
    /// The length of the peer's latest probe.
    probe_bytes: usize,
    /// Since the last datagram: how many pings the peer has answered over the control connection, and when
    /// the next may be sent.
    pub pongs: u32,
    ping_at: Option<u64>,
    _memory: Pages,
}

impl Link {
    pub fn new(config: &Config) -> Result<Self, StartError> {
        let memory = Pages::new(config.memory_bytes()).doing("make a peer's buffers")?;
        Ok(Self {
            connection: Connection::new(config, memory.span())?,
            coalescer: Coalescer::new(Box::default()),
            key: random().doing("get random bytes")?,
            deadline: None,
            is_active: false,
            has_left: false,
            is_closed: false,
            route: None,
            probe_bytes: 0,
            pongs: 0,
            ping_at: Some(0),
            _memory: memory,
        })
    }

    pub fn open(&mut self, destination: Destination, datagram_bytes_max: usize) {
        self.route.get_or_insert((destination, PathMtu::new(datagram_bytes_max)));
        self.deadline = Some(0);
    }

    pub fn has_frames(&self) -> bool {
        Lane::BOTH.into_iter().any(|lane| self.connection.batch(Peer(0), lane).is_some())
    }

    /// Takes a datagram from the peer. False if it was of no use.
    pub fn take(&mut self, now: u64, kind: Kind, body: &[u8], gso_batch: &mut GsoBatch) -> bool {
        self.deadline = Some(0);
        let length = body.try_into().map(u16::from_le_bytes).map(usize::from);
        match (kind, length, &mut self.route) {
            (Kind::Data, ..) => {
                self.pongs = 0;
                return self.connection.receive(now, body).is_ok();
            }
            (Kind::Probe, ..) => self.probe_bytes = ENVELOPE_BYTES + body.len(),
            (Kind::Query, Ok(bytes), Some((to, _))) => {
                let kind =
                    if std::mem::take(&mut self.probe_bytes) == bytes { Kind::Arrived } else { Kind::Missed };
                gso_batch.push(to, kind, body, Span::EMPTY);
            }
            (Kind::Arrived | Kind::Missed, Ok(bytes), Some((_, mtu))) => {
                mtu.answered(now, bytes, kind == Kind::Arrived);
            }
            (Kind::Fin, ..) => self.has_left = true,
            _ => return false,
        }
        true
    }

    /// Adds whatever is due to the GSO batch. The caller then reschedules, which can wait until the GSO batch has left.
    pub fn pump(&mut self, now: u64, flush: Flush, gso_batch: &mut GsoBatch, meters: &Meters) {
        let Some((to, mtu)) = self.route.as_mut().filter(|_| !self.is_closed) else { return };
        if self.connection.setbacks() >= SETBACKS_MAX {
            mtu.doubt();
        }
        let room = mtu.datagram_bytes() - ENVELOPE_BYTES;
        let repeats = self.connection.statistics().retransmitted;
        while let Some(datagram) = self.connection.transmit_parts(now, room) {
            gso_batch.push(to, Kind::Data, datagram.head(), datagram.data());
            if datagram.head().len() + datagram.data().len() == room {
                mtu.was_filled(now);
            }
            if flush == Flush::WholeDatagrams && self.connection.unsent_bytes() < room {
                break;
            }
        }
        if let Some(bytes) = mtu.take_probe(now) {
            gso_batch.push_probe(to, bytes);
        }
        meters.retransmissions.add(self.connection.statistics().retransmitted.wrapping_sub(repeats).into());
    }

    #[inline]
    pub fn reschedule(&mut self) {
        self.deadline = self.route.as_ref().filter(|_| !self.is_closed).and_then(|(_, mtu)| {
            self.connection.next_deadline().into_iter().chain(mtu.next_deadline()).min()
        });
    }

    /// Tells the peer not to wait for acknowledgements. It gets no answer, so it is said three times.
    pub fn send_fin(&self, gso_batch: &mut GsoBatch) {
        if let Some((to, _)) = self.route.as_ref().filter(|_| !self.is_closed) {
            (0..3).for_each(|_| gso_batch.push(to, Kind::Fin, &[], Span::EMPTY));
        }
    }

    /// Whether it is time to ask over the control connection if the peer runs: once a second, while it
    /// answers that and no datagram.
    pub fn is_suspect(&self, now: u64) -> bool {
        self.is_silent(now) && self.ping_at.is_some_and(|at| now >= at)
    }

    fn is_silent(&self, now: u64) -> bool {
        !self.has_left && self.connection.unanswered_ns(now) >= SECOND_NS
    }

    pub fn await_pong(&mut self) {
        self.ping_at = None;
    }

    pub fn take_pong(&mut self, now: u64) {
        self.pongs += u32::from(self.is_silent(now));
        self.ping_at = Some(now + SECOND_NS);
    }
}
