//! A round of the endpoint's polling: taking news, visiting the connections that have something, and
//! reporting losses.

use super::control_handler::{self, News};
use super::{Connection, Slot, Tcp};
use crate::sys::lock;
use amring_core::Peer;
use amring_core::driver::{Channel, Event};
use std::time::Instant;

impl Tcp {
    pub(super) fn next_event(&mut self) -> Option<Event> {
        if !std::mem::replace(&mut self.is_in_round, true) {
            self.begin_round();
        }
        while let Some(&peer) = self.visited.last() {
            let connection = self.slots[peer.index()].connection();
            match connection.map(|connection| connection.receiver.next(&connection.link, &self.shared)) {
                Some(Ok(Some(event))) => return Some(event),
                Some(Err(_)) => self.refuse(peer),
                _ => self.end_visit(peer),
            }
            self.visited.pop();
        }
        let loss = if self.draining.is_empty() { None } else { self.report_drained_loss() };
        self.is_in_round = loss.is_some();
        loss
    }

    /// Leaves the visits that remain to the next round.
    pub(super) fn abandon_round(&mut self) {
        while let Some(peer) = self.visited.pop() {
            self.end_visit(peer);
            self.left_over.extend((!self.left_over.contains(&peer)).then_some(peer));
        }
        self.is_in_round = false;
    }

    #[cold]
    fn take_news(&mut self) {
        for news in self.news.take() {
            match news {
                News::Connected(peer, link, receiver) => match &mut self.slots[peer.index()] {
                    slot @ (Slot::Unknown | Slot::Asked(_)) => {
                        let connection = Connection {
                            link,
                            receiver,
                            is_visited: false,
                            is_unwritten: true,
                            is_watched: true,
                        };
                        *slot = Slot::Connected(Box::new(connection));
                        self.unwritten.push(peer);
                        self.watch.count();
                    }
                    slot => {
                        self.shared.control.waiter.remove(&receiver.socket);
                        if let Slot::Lost = slot {
                            link.lock().sender.close();
                        }
                    }
                },
                News::Lost(peer) => self.draining.add(peer),
            }
        }
    }

    fn begin_round(&mut self) {
        if self.news.has_mail() {
            self.take_news();
        }
        self.write_held(false);
        let mut visit = |peer: Peer, may_read| {
            if let Some(connection) = self.slots.get_mut(peer.index()).and_then(Slot::connection)
                && !std::mem::replace(&mut connection.is_visited, true)
            {
                connection.receiver.begin_round(may_read && connection.is_watched);
                self.visited.push(peer);
            }
        };
        self.watch.look(|peer| visit(peer, true));
        self.draining.peers().for_each(|peer| visit(peer, true));
        self.left_over.drain(..).for_each(|peer| visit(peer, false));
    }

    /// Acts on what the visit to a peer has shown.
    fn end_visit(&mut self, peer: Peer) {
        let Some(connection) = self.slots[peer.index()].connection() else { return };
        let signs = std::mem::take(&mut connection.receiver.signs);
        connection.is_visited = false;
        self.left_over.extend(connection.receiver.has_frames().then_some(peer));
        if signs.has_moved {
            self.draining.progress(peer);
        }
        if signs.has_moved && connection.is_watched {
            self.watch.credit(peer, &connection.receiver.socket);
        }
        if signs.has_moved && connection.receiver.expects_bulk {
            self.moved_bulk_at = Some(Instant::now());
        }
        // Whether that is a death, an endpoint's end or a fault of the network is for the control plane to find.
        if signs.has_ended && std::mem::take(&mut connection.is_watched) {
            self.watch.remove(peer, &connection.receiver.socket);
            connection.link.lock().sender.close();
            self.shared.control.send(peer, control_handler::ended());
        }
        if signs.owes {
            self.write(peer, |link, shared| (!link.pump(&mut link.lock(), shared), ()));
        }
    }

    /// Reports `Lost` once a dead peer's frames are drained.
    #[cold]
    fn report_drained_loss(&mut self) -> Option<Event> {
        let has_frames =
            |peer: Peer| self.slots[peer.index()].connection().is_some_and(|open| open.receiver.has_frames());
        let peer = self.draining.take_drained(has_frames)?;
        self.close(peer);
        Some(Event::Lost(peer))
    }

    pub(super) fn close(&mut self, peer: Peer) {
        if let Slot::Connected(connection) = std::mem::replace(&mut self.slots[peer.index()], Slot::Lost)
            && connection.is_watched
        {
            self.watch.remove(peer, &connection.receiver.socket);
        }
        let link = lock(&self.shared.links).get(&peer).cloned();
        link.inspect(|link| link.lock().sender.close());
    }

    /// Leaves nothing of a freed endpoint, even if another driver was the one to report it.
    pub(super) fn clear(&mut self, peer: Peer) {
        self.take_news();
        self.close(peer);
        self.draining.remove(peer);
        for peers in [&mut self.visited, &mut self.left_over, &mut self.unwritten] {
            peers.retain(|&listed| listed != peer);
        }
        lock(&self.shared.links).remove(&peer);
        self.slots[peer.index()] = Slot::Unknown;
    }

    /// The peer's stream is not made of chunks.
    #[cold]
    pub(super) fn refuse(&mut self, peer: Peer) {
        self.disconnect(peer);
        self.draining.add(peer);
    }
}
