//! Telling endpoints that a peer is gone: each in its own time, and after the frames that did arrive.

use super::event_queue::Event;
use super::{Notice, StationId, World};
use amring_core::Peer;

impl World {
    /// Everyone hears of a rank, and of another endpoint only those who have met it.
    pub(super) fn announce_loss(&mut self, lost: StationId) {
        let state = &mut self.stations[lost as usize];
        state.is_lost = true;
        let hearers: Vec<StationId> = match state.name.endpoint {
            0 => (0..self.stations.len() as StationId).collect(),
            _ => state.links.keys().copied().collect(),
        };
        hearers.into_iter().for_each(|station| self.mention_loss(station, lost));
    }

    /// Tells `station` soon, if `other` is lost.
    pub(super) fn mention_loss(&mut self, station: StationId, other: StationId) {
        if self.stations[other as usize].is_lost {
            self.schedule_loss(station, other);
        }
    }

    fn schedule_loss(&mut self, station: StationId, lost: StationId) {
        let delay = self.event_queue.tick * self.event_queue.random.u64(1..64);
        self.event_queue.after(delay, Event::Lost(station, lost));
    }

    /// Nothing more arrives at `station` from `lost`, and it is told so. Only a crash takes frames with it.
    pub(super) fn sever(&mut self, station: StationId, lost: StationId) {
        let state = &self.stations[station as usize];
        if state.is_closed || state.severed.contains(&lost) {
            return;
        }
        let still_sends = !self.ranks.has_crashed(self.rank_of(lost))
            && !self.stations[lost as usize].severed.contains(&station);
        if still_sends && self.has_frames_in_flight(station, lost) {
            self.count_step();
            return self.schedule_loss(station, lost);
        }
        let home = self.rank_of(lost);
        if lost != home.0 && self.ranks.has_crashed(home) {
            self.sever(station, home.0);
        }
        let state = &mut self.stations[station as usize];
        state.severed.insert(lost);
        state.losses.push(lost);
        self.wake(self.rank_of(station));
    }

    pub fn cut_off(&mut self, station: StationId, peer: Peer) {
        self.refuse(station, self.stations[station as usize].target(peer));
    }

    /// `station` takes no more from `other`, to which it then looks lost.
    pub(super) fn refuse(&mut self, station: StationId, other: StationId) {
        self.stations[station as usize].severed.insert(other);
        self.abandon_transfers(station, other);
        self.schedule_loss(other, station);
    }

    pub(super) fn next_loss(&mut self, station: StationId) -> Option<Notice> {
        let state = &self.stations[station as usize];
        // A dead rank comes before its further endpoints, which would otherwise seem to have been freed.
        let is_early = |lost| lost >= self.size() && state.losses.contains(&self.rank_of(lost).0);
        let is_due = |&lost: &StationId| !is_early(lost) && !self.has_frames_to_handle(station, lost);
        let index = state.losses.iter().position(is_due)?;
        let lost = self.stations[station as usize].losses.remove(index);
        self.abandon_transfers(station, lost);
        Some(Notice::Lost(self.stations[station as usize].peer(lost)))
    }
}
