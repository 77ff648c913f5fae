//! All of an endpoint's connections. The endpoint and the service thread share them under a lock, and either
//! may take completions and send.

use super::connection::{Connection, OFFER, Outcome, RENEW};
use super::receive::RECEIVE;
use super::resources::Resources;
use super::sys::{self, ibv_wc};
use crate::control::{ControlHandle, ControlMessage};
use crate::drivers::net::Draining;
use crate::sys::diagnostic::{report, warn};
use crate::sys::error::StartError;
use amring_core::driver::Lane;
use amring_core::{Fault, Peer};
use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::time::Instant;

/// The most completions in one poll.
pub(super) const POLLED_MAX: usize = 32;

/// What only the endpoint can do, once it has unlocked the driver state.
pub(super) enum DeferredAction {
    Send(Peer, ControlMessage),
    Abort,
}

pub(super) struct DriverState {
    /// By peer. They come first, so that the device has stopped before anything else goes.
    pub connections: Vec<Option<Box<Connection>>>,
    /// Those of peers that went with no FIN, and so perhaps in the middle of a packet.
    pub retired: Vec<(Instant, Box<Connection>)>,
    pub is_lost: Vec<bool>,
    /// Whose each queue pair is, by its number.
    pub owners: BTreeMap<u32, Peer>,
    pub resources: Resources,
    pub control: ControlHandle,
    /// The peers for which something is held or has found no room.
    pub busy: Vec<Peer>,
    /// The lanes that have frames.
    pub ready: VecDeque<(Peer, Lane)>,
    pub draining: Draining,
    pub deferred: Vec<DeferredAction>,
    /// The latest event on the port, which may explain a failure.
    pub trouble: Option<String>,
    /// What all connections share is out of order.
    pub is_broken: bool,
    /// The device has gone, and its descriptor for events is for ever ready.
    pub is_defunct: bool,
    entries: [ibv_wc; POLLED_MAX],
}

impl DriverState {
    pub fn new(control: &ControlHandle, resources: Resources) -> Self {
        let peers = control.peers_max() as usize;
        Self {
            connections: (0..peers).map(|_| None).collect(),
            retired: Vec::new(),
            is_lost: vec![false; peers],
            owners: BTreeMap::new(),
            resources,
            control: control.clone(),
            busy: Vec::with_capacity(peers),
            ready: VecDeque::with_capacity(2 * peers),
            draining: Draining::default(),
            deferred: Vec::new(),
            trouble: None,
            is_broken: false,
            is_defunct: false,
            entries: [ibv_wc::default(); POLLED_MAX],
        }
    }

    #[inline]
    pub fn connection(&mut self, peer: Peer) -> Option<(&mut Connection, &mut Resources)> {
        Some((self.connections[peer.index()].as_deref_mut()?, &mut self.resources))
    }

    /// Makes this end of a connection, unless there is one or the peer is lost. True if it did.
    pub fn create(&mut self, peer: Peer) -> Result<bool, StartError> {
        if self.connections[peer.index()].is_some() || self.is_lost[peer.index()] {
            return Ok(false);
        }
        let was_overpromised = self.resources.buffers.is_overpromised();
        let connection = Box::new(Connection::new(peer, peer.0 < self.control.size(), &mut self.resources)?);
        self.owners.extend(connection.numbers().map(|number| (number, peer)));
        self.connections[peer.index()] = Some(connection);
        if self.resources.buffers.is_overpromised() && !was_overpromised {
            let advice = "so senders may have to pause; raise AMRING_VERBS_RECEIVE_BYTES";
            warn(
                self.control.me().rank,
                format_args!("has more peers than its receive buffers are enough for, {advice}"),
            );
        }
        Ok(true)
    }

    /// As [`connection`](Self::connection), but the first use asks the peer for one.
    #[inline]
    pub fn reach(&mut self, peer: Peer) -> Option<(&mut Connection, &mut Resources)> {
        if self.connections[peer.index()].is_none() {
            self.offer(peer);
        }
        self.connection(peer)
    }

    #[cold]
    fn offer(&mut self, peer: Peer) {
        match self.create(peer) {
            Ok(true) => self.tell(peer, OFFER),
            Ok(false) => {}
            Err(why) => self.give_up(why),
        }
    }

    #[cold]
    fn tell(&mut self, peer: Peer, what: u32) {
        let message =
            self.connection(peer).and_then(|(connection, resources)| connection.message(what, resources));
        self.deferred.extend(message.map(|message| DeferredAction::Send(peer, message)));
    }

    pub fn give_up(&mut self, why: impl Display) {
        report(self.control.me().rank, why);
        self.deferred.push(DeferredAction::Abort);
    }

    /// Sees to it that later rounds and the service thread look at the peer.
    #[inline]
    pub fn enlist(&mut self, peer: Peer) {
        if let Some((connection, _)) = self.connection(peer)
            && !std::mem::replace(&mut connection.is_busy, true)
        {
            self.busy.push(peer);
        }
    }

    /// Posts the peer's transfers, and its frames too if `with_frames`. True if something is left.
    #[inline]
    pub fn pump(&mut self, peer: Peer, with_frames: bool) -> bool {
        let Some((connection, resources)) = self.connection(peer) else { return false };
        let mut left =
            if with_frames { connection.pump(resources).map(|is_done| !is_done) } else { Ok(true) };
        if let Some(open) = connection.open.as_mut().filter(|open| open.engine.has_backlog()) {
            left =
                left.and_then(|left| open.engine.pump(resources).map(|()| left || open.engine.has_backlog()));
        }
        left.unwrap_or_else(|error| {
            self.refuse(peer, error);
            true
        })
    }

    /// Posts all that the peer has, and has any rest posted later.
    #[inline(never)]
    pub fn send(&mut self, peer: Peer) {
        if self.pump(peer, true) {
            self.enlist(peer);
        }
    }

    /// As [`send`](Self::send), for a frame that was just published on `lane`.
    #[inline(always)]
    pub fn send_latest(&mut self, peer: Peer, lane: Lane) {
        let Some((connection, resources)) = self.connection(peer) else { return };
        match connection.is_clear().then(|| connection.sender.send_lone(lane, &mut resources.places)) {
            Some(Ok(true)) => {}
            Some(Err(error)) => self.refuse(peer, error),
            _ => self.send(peer),
        }
    }

    #[cold]
    fn refuse(&mut self, peer: Peer, error: std::io::Error) {
        self.fail(peer, format_args!("the device takes no request: {error}"));
    }

    /// Posts for each busy peer. `decide` says whether its frames leave too, and whether it stays busy in any case.
    #[inline(never)]
    pub fn pump_busy(&mut self, mut decide: impl FnMut(&mut Connection) -> (bool, bool)) {
        for index in (0..self.busy.len()).rev() {
            let peer = self.busy[index];
            let Some((with_frames, stays)) = self.connection(peer).map(|(connection, _)| decide(connection))
            else {
                continue;
            };
            if !(self.pump(peer, with_frames) | stays) {
                self.connection(peer).into_iter().for_each(|(connection, _)| connection.is_busy = false);
                self.busy.swap_remove(index);
            }
        }
    }

    /// Takes a batch of completions, and says how many. Credit that this makes due is left to a later pump.
    #[inline]
    pub fn poll(&mut self) -> usize {
        let polled = self.resources.completions.poll(&mut self.entries);
        let count = *polled.as_ref().unwrap_or(&0);
        (0..count).for_each(|index| self.take(self.entries[index]));
        if let Err(error) = polled.and_then(|_| self.resources.buffers.post()) {
            self.fail_all(error);
        }
        count
    }

    /// Takes the completions that are there now.
    pub fn drain(&mut self) -> bool {
        let most = self.resources.entries.div_ceil(POLLED_MAX);
        (0..most).take_while(|_| self.poll() > 0).count() > 0
    }

    #[inline]
    fn take(&mut self, entry: ibv_wc) {
        let peer = self.owners.get(&entry.qp_num).copied();
        let is_receive = entry.wr_id & RECEIVE != 0;
        if is_receive {
            self.resources.buffers.count_taken();
            if peer.is_none() || entry.status != sys::IBV_WC_SUCCESS {
                self.resources.buffers.recycle(entry.wr_id);
            }
        }
        let Some(peer) = peer else { return };
        let Some(connection) = &mut self.connections[peer.index()] else { return };
        if is_receive && entry.status == sys::IBV_WC_SUCCESS {
            let is_sound = connection.arrive(&entry, &mut self.resources);
            return if is_sound {
                self.review(peer)
            } else {
                self.fail(peer, Fault::BadFrame(self.control.name(peer).rank))
            };
        }
        self.complete(peer, &entry);
    }

    #[inline(never)]
    fn complete(&mut self, peer: Peer, entry: &ibv_wc) {
        let Some(connection) = &mut self.connections[peer.index()] else { return };
        match connection.complete(entry, &mut self.resources) {
            Outcome::Fine => {}
            Outcome::Renewed => {
                self.owners.remove(&entry.qp_num);
                self.owners.extend(connection.numbers().map(|number| (number, peer)));
                self.tell(peer, RENEW);
                self.enlist(peer);
            }
            Outcome::Broken(why) => self.fail(peer, why),
        }
    }

    /// Lists the peer's lanes that have frames, and the peer if it is owed credit.
    #[inline(always)]
    pub fn review(&mut self, peer: Peer) {
        let Some(connection) = &mut self.connections[peer.index()] else { return };
        for (lane, inbound) in Lane::BOTH.into_iter().zip(&mut connection.inbound) {
            if !inbound.is_listed && !inbound.frames().is_empty() {
                inbound.is_listed = true;
                self.ready.push_back((peer, lane));
            }
        }
        if connection.sender.credit.is_owed() {
            self.enlist(peer);
        }
    }
}
