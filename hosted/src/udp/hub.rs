//! What the endpoint's thread and the service thread share under one lock: the socket and the links.

use super::envelope::{self, Label};
use super::link::{Flush, Link};
use super::socket::{MESSAGES_MAX, READ_BYTES, Socket};
use super::train::Train;
use crate::error::{Doing, StartError};
use crate::network::Pace;
use crate::system::random;
use crate::transports::PAYLOAD_BYTES_MAX;
use amring_core::Peer;
use amring_core::driver::frame_bytes_max;
use amring_core::reliable::Config;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Each lane's buffers, of which only as much is ever touched as is in use at once.
const SEND_BYTES: usize = 512 << 10;
const RECEIVE_BYTES: usize = 1 << 20;
/// The reads in one system call while datagrams keep coming.
const READS_MAX: usize = 8;
/// How often the service thread looks in on an endpoint that sends and receives for itself.
const WATCH_PERIOD: Duration = Duration::from_millis(4);

pub(super) struct Hub {
    pub socket: Arc<Socket>,
    pub train: Train,
    pub links: Vec<Option<Box<Link>>>,
    /// The peers with frames to offer or anything to send, now or later. Only a poll takes one out.
    pub active: Vec<Peer>,
    /// Lost peers that are yet to be reported, each with its remaining rounds.
    pub dying: Vec<(Peer, u32)>,
    /// The endpoint is asleep, or about to be.
    pub is_armed: bool,
    /// Within how long the service thread will tick. With `None` it waits for a datagram or a deadline.
    pub tick_period: Option<Duration>,
    /// The period that the endpoint's traffic has called for since the last tick.
    pub wanted_period: Option<Duration>,
    /// The last read found datagrams, and may have left more.
    pub is_flowing: bool,
    inbox: Box<[u8]>,
    config: Config,
    key: [u8; 8],
    started: Instant,
}

impl Hub {
    pub fn new(socket: Arc<Socket>, peers: usize) -> Result<Self, StartError> {
        // What one peer may have in flight should fit the socket, where overhead can take half.
        let receive_bytes =
            (socket.buffer_bytes / 2).clamp(2 * frame_bytes_max(PAYLOAD_BYTES_MAX), RECEIVE_BYTES);
        Ok(Self {
            train: Train::new(socket.clone())?,
            socket,
            links: (0..peers).map(|_| None).collect(),
            active: Vec::with_capacity(peers),
            dying: Vec::new(),
            is_armed: false,
            tick_period: None,
            wanted_period: None,
            is_flowing: false,
            inbox: vec![0; READS_MAX * READ_BYTES].into(),
            config: Config {
                send_bytes: SEND_BYTES,
                receive_bytes: receive_bytes & !15,
                checksum: false,
                ..Config::new(PAYLOAD_BYTES_MAX)
            },
            key: random().doing("get random bytes")?,
            started: Instant::now(),
        })
    }

    #[inline]
    pub fn now(&self) -> u64 {
        let elapsed = self.started.elapsed();
        elapsed.as_secs() * 1_000_000_000 + u64::from(elapsed.subsec_nanos())
    }

    /// What `peer` marks its datagrams with.
    pub fn label(&self, peer: Peer) -> Label {
        Label { key: self.key, slot: peer.0 }
    }

    /// Makes the peer's link, unless it has one.
    pub fn connect(&mut self, peer: Peer) -> Result<(), StartError> {
        if self.links[peer.index()].is_none() {
            self.links[peer.index()] = Some(Box::new(Link::new(&self.config)?));
        }
        Ok(())
    }

    /// The peer's link, which polls now visit.
    #[inline]
    pub fn activate(&mut self, peer: Peer) -> Option<&mut Link> {
        activate(&mut self.links, &mut self.active, peer)
    }

    /// Makes one system call to read the socket, and gives the time if anything came.
    pub fn read(&mut self) -> Option<u64> {
        // A lone read is the quickest way to a lone datagram.
        let room = if self.is_flowing { self.inbox.len() } else { READ_BYTES };
        let mut lengths = [0; MESSAGES_MAX];
        let reads = self.socket.read(&mut self.inbox[..room], &mut lengths);
        self.is_flowing = reads > 0;
        let now = self.is_flowing.then(|| self.now())?;
        for (bytes, &len) in self.inbox.chunks(READ_BYTES).zip(&lengths[..reads]) {
            for (envelope, body) in envelope::open(&bytes[..len], self.key) {
                if let Some(link) = activate(&mut self.links, &mut self.active, Peer(envelope.label.slot)) {
                    link.take(now, envelope.kind, body, &mut self.train);
                }
            }
        }
        self.train.send();
        Some(now)
    }

    /// Reads until the socket is empty, or for a bounded while. True if anything came.
    pub fn drain(&mut self) -> bool {
        (0..16).map_while(|_| self.read()).count() > 0
    }

    /// Sends to one peer. True if bytes are left waiting.
    pub fn pump(&mut self, peer: Peer, flush: Flush) -> bool {
        let now = self.now();
        let Some(link) = activate(&mut self.links, &mut self.active, peer) else { return false };
        link.pump(now, flush, &mut self.train);
        self.train.send();
        link.connection.unsent_bytes() > 0
    }

    /// Sends to each active peer whose deadline has come, or for which `is_urged` holds. Gives the time
    /// until the next deadline.
    pub fn pump_active(
        &mut self,
        now: u64,
        mut is_urged: impl FnMut(Peer, &mut Link) -> bool,
    ) -> Option<u64> {
        let mut earliest = None;
        for &peer in &self.active {
            let Some(link) = &mut self.links[peer.index()] else { continue };
            if is_urged(peer, link) || link.deadline.is_some_and(|at| now >= at) {
                link.pump(now, Flush::All, &mut self.train);
            }
            earliest = earliest.into_iter().chain(link.deadline).min();
        }
        self.train.send();
        earliest.map(|at| at.saturating_sub(now))
    }

    /// Takes peers that have nothing left to do out of the active list.
    pub fn retire_idle(&mut self) {
        self.active.retain(|peer| {
            let Some(link) = &mut self.links[peer.index()] else { return false };
            link.is_active =
                !link.is_closed && (link.deadline.is_some() || link.pace.is_holding() || link.has_frames());
            link.is_active
        });
    }

    /// The endpoint has had traffic, which the service thread must take over if the endpoint now stops
    /// calling: soon, if bytes are waiting. True if that thread has to be woken for it.
    #[inline]
    pub fn summon(&mut self, has_waiting_bytes: bool) -> bool {
        let period = if has_waiting_bytes { Pace::TICK } else { WATCH_PERIOD };
        self.wanted_period = Some(self.wanted_period.map_or(period, |wanted| wanted.min(period)));
        let is_too_late = self.tick_period.is_none_or(|current| current > period);
        if is_too_late {
            self.tick_period = Some(period);
        }
        is_too_late
    }
}

#[inline]
fn activate<'a>(
    links: &'a mut [Option<Box<Link>>],
    active: &mut Vec<Peer>,
    peer: Peer,
) -> Option<&'a mut Link> {
    let link = links.get_mut(peer.index())?.as_deref_mut().filter(|link| !link.is_closed)?;
    if !std::mem::replace(&mut link.is_active, true) {
        active.push(peer);
    }
    Some(link)
}
