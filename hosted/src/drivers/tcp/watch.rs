//! Which sockets a round reads.
//!
//! They are in the endpoint's epoll set. One that has had all of the recent traffic is taken out and read
//! in every round, which saves the set's system call here and its bookkeeping when a segment arrives.

use crate::sys::waiter::Waiter;
use amring_core::Peer;
use std::os::fd::OwnedFd;
use std::sync::Arc;

/// How many arrivals in a row make a socket the busy one.
const STREAK: u32 = 8;
/// Beside a busy socket, the set is asked once in this many rounds.
const ROUNDS_PER_LOOK: u32 = 4;

pub(super) struct Watch {
    waiter: Arc<Waiter>,
    busy: Option<(Peer, Arc<OwnedFd>)>,
    /// How many sockets there are, the busy one included.
    sockets: usize,
    streak: (Peer, u32),
    round: u32,
}

impl Watch {
    pub fn new(waiter: Arc<Waiter>) -> Self {
        Self { waiter, busy: None, sockets: 0, streak: (Peer(0), 0), round: 0 }
    }

    /// The control handler has put another socket in the set.
    pub fn count(&mut self) {
        self.sockets += 1;
    }

    pub fn remove(&mut self, peer: Peer, socket: &OwnedFd) {
        self.busy.take_if(|(busy, _)| *busy == peer);
        self.waiter.remove(socket);
        self.sockets -= 1;
    }

    /// Visits the peers whose sockets are worth reading.
    pub fn look(&mut self, mut visit: impl FnMut(Peer)) {
        self.round = self.round.wrapping_add(1);
        let is_due = match self.busy {
            Some((peer, _)) => {
                visit(peer);
                self.sockets > 1 && self.round.is_multiple_of(ROUNDS_PER_LOOK)
            }
            None => self.sockets > 0,
        };
        if is_due {
            self.waiter.peek().filter_map(|token| u32::try_from(token).ok()).map(Peer).for_each(visit);
        }
    }

    /// Something has arrived on the peer's socket.
    pub fn credit(&mut self, peer: Peer, socket: &Arc<OwnedFd>) {
        self.streak = (peer, if self.streak.0 == peer { self.streak.1.saturating_add(1) } else { 1 });
        if self.streak.1 == STREAK && self.busy.as_ref().is_none_or(|(busy, _)| *busy != peer) && self.rest()
        {
            self.waiter.remove(socket);
            self.busy = Some((peer, socket.clone()));
        }
    }

    /// Puts the busy socket back in the set. False if the kernel has no room for it there.
    pub fn rest(&mut self) -> bool {
        self.busy.take_if(|(peer, socket)| self.waiter.add(socket, peer.0.into()).is_ok());
        // Even if none was busy: the last look before a sleep must not take a socket out of the set.
        self.streak.1 = 0;
        self.busy.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    /// An endpoint rests, looks once more, and sleeps on the set. That look may bring the arrival that
    /// would have completed a streak.
    #[test]
    fn after_a_rest_and_one_more_arrival_the_set_has_the_socket() {
        for arrivals in 0..2 * STREAK {
            let (waiter, (ours, mut theirs)) =
                (Arc::new(Waiter::new().unwrap()), UnixStream::pair().unwrap());
            let (mut watch, socket) = (Watch::new(waiter.clone()), Arc::new(OwnedFd::from(ours)));
            theirs.write_all(b"unread").unwrap();
            waiter.add(&socket, 7).unwrap();
            watch.count();
            (0..arrivals).for_each(|_| watch.credit(Peer(7), &socket));
            assert_eq!(waiter.peek().count(), usize::from(arrivals < STREAK));
            assert!(watch.rest());
            watch.credit(Peer(7), &socket);
            assert!(waiter.peek().eq([7]), "after {arrivals} arrivals");
        }
    }
}
