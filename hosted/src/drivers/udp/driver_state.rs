//! What the endpoint's thread and the service thread share under one lock: the socket and the links.

use super::envelope::{self, Label};
use super::gso_batch::GsoBatch;
use super::link::{Flush, Link};
use super::socket::{MESSAGES_MAX, READ_BYTES, Socket};
use crate::drivers::PAYLOAD_BYTES_MAX;
use crate::drivers::net::Draining;
use crate::sys::error::StartError;
use crate::sys::monotonic_nanoseconds;
use amring_core::Peer;
use amring_core::conn::TICK;
use amring_core::driver::{Meters, frame_bytes_max};
use amring_core::reliable::Config;
use std::sync::Arc;
use std::time::Duration;

/// Each lane's buffers, of which only as much is ever touched as is in use at once.
const SEND_BYTES: usize = 1 << 20;
const RECEIVE_BYTES: usize = 2 << 20;
/// Where the counters start: just below their wrap, so that it is no rare event.
const ORIGIN: u32 = u32::MAX - 1000;
/// The reads in one system call while datagrams keep coming.
const READS_MAX: usize = 8;
/// How often the service thread looks in on an endpoint that sends and receives for itself.
const WATCH_PERIOD: Duration = Duration::from_millis(8);

pub(super) struct DriverState {
    pub socket: Arc<Socket>,
    gso_batch: GsoBatch,
    pub links: Vec<Option<Box<Link>>>,
    /// The peers with frames to offer or anything to send, now or later. Only a poll takes one out.
    pub active: Vec<Peer>,
    pub draining: Draining,
    /// The endpoint is asleep, or about to be.
    pub is_armed: bool,
    /// Within how long the service thread will tick. With `None` it waits for a datagram or a deadline.
    pub tick_period: Option<Duration>,
    /// The period that the endpoint's traffic has called for since the last tick.
    pub wanted_period: Option<Duration>,
    /// Whether the last read found datagrams, and whether it may have left some.
    is_flowing: bool,
    is_backlogged: bool,
    /// Counts the polls.
    pub rounds: u32,
    pub meters: Meters,
    inbox: Box<[u8]>,
    config: Config,
}

impl DriverState {
    pub fn new(socket: Arc<Socket>, peers: usize) -> Result<Self, StartError> {
        // What one peer may have in flight should fit the socket, where overhead can take half.
        let receive_bytes =
            (socket.buffer_bytes / 2).clamp(2 * frame_bytes_max(PAYLOAD_BYTES_MAX), RECEIVE_BYTES);
        Ok(Self {
            gso_batch: GsoBatch::new(socket.clone())?,
            socket,
            links: (0..peers).map(|_| None).collect(),
            active: Vec::with_capacity(peers),
            draining: Draining::default(),
            is_armed: false,
            tick_period: None,
            wanted_period: None,
            is_flowing: false,
            is_backlogged: false,
            rounds: 0,
            meters: Meters::default(),
            inbox: vec![0; READS_MAX * READ_BYTES].into(),
            config: Config {
                send_bytes: SEND_BYTES,
                receive_bytes: receive_bytes & !15,
                checksum: false,
                origin: ORIGIN,
                ..Config::new(PAYLOAD_BYTES_MAX)
            },
        })
    }

    /// What `peer` marks its datagrams with.
    pub fn label(&self, peer: Peer) -> Label {
        Label { key: self.links[peer.index()].as_ref().map_or([0; 8], |link| link.key), slot: peer.0 }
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
        (self.is_flowing, self.is_backlogged) = (reads > 0, reads * READ_BYTES == room);
        let now = self.is_flowing.then(monotonic_nanoseconds)?;
        for (bytes, &len) in self.inbox.chunks(READ_BYTES).zip(&lengths[..reads]) {
            for datagram in envelope::open(&bytes[..len]) {
                let is_taken = datagram.is_some_and(|(envelope, body)| {
                    let Label { key, slot } = envelope.label;
                    let is_ours =
                        matches!(self.links.get(slot as usize), Some(Some(link)) if link.key == key);
                    is_ours
                        && activate(&mut self.links, &mut self.active, Peer(slot))
                            .is_some_and(|link| link.take(now, envelope.kind, body, &mut self.gso_batch))
                });
                self.meters.discarded_packets.add((!is_taken).into());
            }
        }
        self.gso_batch.send();
        Some(now)
    }

    /// Reads until the socket is empty, or for a bounded while. True if anything came.
    pub fn drain(&mut self) -> bool {
        (0..16).map_while(|_| self.read()).count() > 0
    }

    /// Sends to one peer. True if bytes are left waiting.
    pub fn pump(&mut self, now: u64, peer: Peer, flush: Flush) -> bool {
        let Some(link) = activate(&mut self.links, &mut self.active, peer) else { return false };
        link.pump(now, flush, &mut self.gso_batch, &self.meters);
        self.gso_batch.send();
        link.reschedule();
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
                link.pump(now, Flush::All, &mut self.gso_batch, &self.meters);
                link.reschedule();
            }
            earliest = earliest.into_iter().chain(link.deadline).min();
        }
        self.gso_batch.send();
        earliest.map(|at| at.saturating_sub(now))
    }

    /// Sends all that is being held back, and gives the time until the next deadline.
    pub fn flush(&mut self) -> Option<u64> {
        self.pump_active(monotonic_nanoseconds(), |_, link| {
            link.coalescer.end_hold();
            link.connection.hurry();
            true
        })
    }

    /// Leaves nothing of a freed endpoint.
    pub fn clear(&mut self, peer: Peer) {
        self.links[peer.index()] = None;
        self.active.retain(|&active| active != peer);
        self.draining.remove(peer);
    }

    /// At the end of a round: a lost peer, once the socket is empty and its last frames have been handled.
    #[cold]
    pub fn take_drained_loss(&mut self) -> Option<Peer> {
        self.draining.progress_if(|_| self.is_backlogged);
        let has_frames = |peer: Peer| {
            self.links[peer.index()].as_ref().is_some_and(|link| !link.is_closed && link.has_frames())
        };
        let peer = self.draining.take_drained(has_frames)?;
        // Its memory stays, since the core may still hold spans into it.
        if let Some(link) = &mut self.links[peer.index()] {
            link.is_closed = true;
        }
        Some(peer)
    }

    /// The endpoint is gone, and its counts with it.
    pub fn leave(&mut self) {
        self.meters = Meters::default();
        self.links.iter().flatten().for_each(|link| link.send_fin(&mut self.gso_batch));
    }

    /// Serves the socket once, and says whether every peer has all that it will ever take.
    pub fn has_delivered(&mut self) -> bool {
        self.drain();
        self.flush();
        let is_done = |link: &Link| link.is_closed || link.has_left || link.connection.is_drained();
        (0..).zip(&self.links).all(|(peer, link)| {
            link.as_deref().is_none_or(is_done) || self.draining.peers().any(|lost| lost == Peer(peer))
        })
    }

    /// Whether there may be something to send by `time`.
    #[inline]
    pub fn has_work_by(&self, time: u64) -> bool {
        let mut links = self.active.iter().filter_map(|peer| self.links[peer.index()].as_ref());
        links.any(|link| link.deadline.is_some_and(|at| at <= time) || link.coalescer.is_holding())
    }

    /// Takes peers that have nothing left to do out of the active list.
    pub fn retire_idle(&mut self) {
        self.active.retain(|peer| {
            let Some(link) = &mut self.links[peer.index()] else { return false };
            link.is_active = !link.is_closed
                && (link.deadline.is_some() || link.coalescer.is_holding() || link.has_frames());
            link.is_active
        });
    }

    /// The endpoint has had traffic, which the service thread must take over if the endpoint now stops
    /// calling: soon, if bytes are waiting. True if that thread has to be woken for it.
    #[inline]
    pub fn request_hand_over(&mut self, has_waiting_bytes: bool) -> bool {
        let period = if has_waiting_bytes { TICK } else { WATCH_PERIOD };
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
