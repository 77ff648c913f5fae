//! The connected peers, with those that a round polls in front.

use super::pair::Pair;
use amring_core::Peer;

/// What `places` holds for a peer that is not connected. Otherwise it holds this plus the pair's index.
const UNKNOWN: u32 = 0;
const ASKED: u32 = 1;
const FIRST: u32 = 2;

pub(super) struct Pairs {
    pairs: Vec<Pair>,
    active: usize,
    places: Vec<u32>,
}

impl Pairs {
    pub fn new(peers: usize) -> Self {
        Self { pairs: Vec::new(), active: 0, places: vec![UNKNOWN; peers] }
    }

    #[inline]
    fn index(&self, peer: Peer) -> Option<usize> {
        self.places.get(peer.index())?.checked_sub(FIRST).map(|index| index as usize)
    }

    #[inline]
    pub fn get(&mut self, peer: Peer) -> Option<&mut Pair> {
        self.index(peer).and_then(|index| self.pairs.get_mut(index))
    }

    #[inline]
    pub fn active(&self) -> &[Pair] {
        self.pairs.get(..self.active).unwrap_or_default()
    }

    pub fn len(&self) -> usize {
        self.pairs.len()
    }

    /// True the first time that a peer which is not connected is asked for.
    pub fn ask(&mut self, peer: Peer) -> bool {
        let is_first = self.places[peer.index()] == UNKNOWN;
        self.places[peer.index()] += u32::from(is_first) * ASKED;
        is_first
    }

    pub fn add(&mut self, pair: Pair) {
        self.places[pair.peer.index()] = FIRST + self.pairs.len() as u32;
        self.pairs.push(pair);
    }

    pub fn remove(&mut self, peer: Peer) -> Option<Pair> {
        self.deactivate(peer);
        self.swap(self.index(peer)?, self.pairs.len() - 1);
        self.places[peer.index()] = ASKED;
        self.pairs.pop()
    }

    /// Makes a peer unknown. False if it was all along.
    pub fn forget(&mut self, peer: Peer) -> bool {
        self.remove(peer);
        std::mem::replace(&mut self.places[peer.index()], UNKNOWN) != UNKNOWN
    }

    pub fn activate(&mut self, peer: Peer) {
        if let Some(index) = self.index(peer).filter(|&index| index >= self.active) {
            self.pairs[index].was_used = true;
            self.swap(index, self.active);
            self.active += 1;
        }
    }

    fn deactivate(&mut self, peer: Peer) {
        if let Some(index) = self.index(peer).filter(|&index| index < self.active) {
            self.active -= 1;
            self.swap(index, self.active);
        }
    }

    fn swap(&mut self, a: usize, b: usize) {
        self.places.swap(self.pairs[a].peer.index(), self.pairs[b].peer.index());
        self.pairs.swap(a, b);
    }

    /// Stops polling the peers that have sent nothing since the last call, down to `kept`, and visits each.
    pub fn retire_idle(&mut self, kept: usize, mut visit: impl FnMut(Peer)) {
        for index in (0..self.active).rev() {
            if !std::mem::take(&mut self.pairs[index].was_used) && self.active > kept {
                let peer = self.pairs[index].peer;
                self.deactivate(peer);
                visit(peer);
            }
        }
    }

    /// Polls every peer that has frames.
    pub fn find_frames(&mut self) {
        for index in self.active..self.pairs.len() {
            if self.pairs[index].has_frames() {
                self.activate(self.pairs[index].peer);
            }
        }
    }
}
