//! Giving the entries of freed endpoints to new ones. Firmware has only ranks for peers, and does without.
//!
//! An entry stays while a translation names it. It also stays, at the moment of the loss, if this endpoint
//! has used it since its last flush of everything, since a blocked call may hold it. Those go at the next
//! call that names an endpoint, when no call is blocked.

use crate::peer::{PeerState, PeerTable};
use crate::{Endpoint, Error, Name, Peer};
use zerocopy::FromZeros;

#[derive(Default)]
pub(crate) struct Recycling {
    /// Some entry may be waiting for its turn.
    is_due: bool,
    /// An endpoint that was freed with requests unflushed, for the next flush of everything to report.
    pub unflushed: Option<Name>,
}

/// Keeps the entry of `peer` from being recycled while `attempt` waits for room.
#[inline(always)]
pub(crate) fn holding<T>(
    peer: Peer,
    mut attempt: impl FnMut(&mut Endpoint) -> Result<T, Error>,
) -> impl FnMut(&mut Endpoint) -> Result<T, Error> {
    move |endpoint| {
        let result = attempt(endpoint);
        if matches!(result, Err(Error::Full)) && peer.0 >= endpoint.size() {
            endpoint.shared.peer_table.list(peer);
        }
        result
    }
}

impl PeerTable {
    /// The last step of a loss, inside a poll.
    pub fn recycle_if_idle(&mut self, peer: Peer) {
        if peer.0 >= self.size && self.peers[peer.index()].listed {
            self.recycling.is_due = true;
        } else {
            self.recycle(peer);
        }
    }

    /// The entry of an endpoint other than a default one. If it is known to be freed, it stays so.
    pub fn resolve_recycling(&mut self, name: Name) -> Result<Peer, Error> {
        let found = self.look_up(name);
        if core::mem::take(&mut self.recycling.is_due) {
            let others = (self.size..self.peers.len() as u32).map(Peer).filter(|&peer| Ok(peer) != found);
            others.for_each(|peer| self.recycle(peer));
            self.recycling.is_due = found.is_ok_and(|peer| self.peers[peer.index()].lost);
        }
        found.or_else(|_| self.look_up(name))
    }

    fn look_up(&mut self, name: Name) -> Result<Peer, Error> {
        self.directory.as_mut().ok_or(Error::Unsupported)?.resolve(name)
    }

    /// Frees the entry, if its endpoint has been freed and no translation names it. No call is blocked on it.
    pub fn recycle(&mut self, peer: Peer) {
        let state = &self.peers[peer.index()];
        if peer.0 < self.size || !state.lost || state.translation != 0 {
            return;
        }
        let (name, unflushed, listed, next_listed) =
            (self.name(peer), state.unflushed, state.listed, state.next_listed);
        if self.transport.forget(peer) {
            self.reply_credit.withdraw();
            self.retire_tally(peer);
            self.recycling.unflushed = self.recycling.unflushed.or((listed && unflushed).then_some(name));
            self.peers[peer.index()] = PeerState { listed, next_listed, ..PeerState::new_zeroed() };
        }
    }
}
