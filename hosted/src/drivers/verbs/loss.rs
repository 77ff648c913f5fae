//! How connections end: a peer is lost or freed, or the connection breaks.

use super::driver_state::{DeferredAction, DriverState};
use crate::sys::diagnostic::report;
use amring_core::Peer;
use std::fmt::Display;
use std::time::{Duration, Instant};

/// Far longer than a stopped queue pair takes to give a receive buffer back.
const RETIREMENT: Duration = Duration::from_secs(1);

impl DriverState {
    /// Stops all traffic with the peer. What has arrived stays.
    pub fn close(&mut self, peer: Peer) {
        if let Some(connection) = &mut self.connections[peer.index()] {
            connection.numbers().for_each(|number| _ = self.owners.remove(&number));
            connection.close(&mut self.resources);
        }
    }

    /// The peer is gone, and the core is to hear of that after its last frames.
    pub fn lose(&mut self, peer: Peer) {
        self.close(peer);
        if !std::mem::replace(&mut self.is_lost[peer.index()], true) {
            self.draining.add(peer);
        }
    }

    /// The core has given the peer up, and is to hear nothing more of it.
    pub fn abandon(&mut self, peer: Peer) {
        self.close(peer);
        self.is_lost[peer.index()] = true;
        self.resources.forget_ended(peer);
        if let Some((connection, resources)) = self.connection(peer) {
            connection.inbound.iter_mut().for_each(|inbound| inbound.clear(&mut resources.buffers));
        }
    }

    /// Clears the entry of a freed endpoint, for another.
    pub fn forget(&mut self, peer: Peer) {
        self.abandon(peer);
        self.drain();
        self.retired.retain(|(since, _)| since.elapsed() < RETIREMENT);
        let connection = self.connections[peer.index()].take().filter(|connection| !connection.has_left);
        self.retired.extend(connection.map(|connection| (Instant::now(), connection)));
        self.is_lost[peer.index()] = false;
        self.busy.retain(|&other| other != peer);
        self.ready.retain(|&(other, _)| other != peer);
        self.draining.remove(peer);
        self.deferred.retain(|action| !matches!(action, DeferredAction::Send(to, _) if *to == peer));
    }

    /// The connection is broken. The control plane tells the job, and then this driver too, that the peer's rank is
    /// lost; or, if the fault lies here, that this one is.
    #[cold]
    pub fn fail(&mut self, peer: Peer, why: impl Display) {
        let Some((connection, _)) = self.connection(peer).filter(|(connection, _)| connection.open.is_some())
        else {
            return;
        };
        let (has_left, me, rank) =
            (connection.has_left, self.control.me().rank, self.control.name(peer).rank);
        let trouble = self.trouble.as_ref().map_or(String::new(), |event| format!(", after \"{event}\""));
        let message = format!(
            "its connection with rank {rank} over {} has failed{trouble}: {why}",
            self.resources.device
        );
        if !has_left && rank == me {
            self.give_up(message);
        } else if !has_left {
            report(me, message);
            if self.is_broken || !self.resources.device.is_active() {
                self.control.withdraw()
            } else {
                self.control.cut_off(peer)
            }
        }
        // Another endpoint would look freed, if it were reported before its rank.
        if has_left || peer.0 < self.control.size() { self.lose(peer) } else { self.close(peer) }
    }

    #[cold]
    pub fn fail_all(&mut self, why: impl Display) {
        self.is_broken = true;
        (0..self.connections.len() as u32).for_each(|peer| self.fail(Peer(peer), &why));
    }
}
