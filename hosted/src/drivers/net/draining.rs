//! The peers that a driver has lost and has yet to report.

use amring_core::Peer;
use amring_core::conn::Drain;

#[derive(Default)]
pub(crate) struct Draining(Vec<(Peer, Drain)>);

impl Draining {
    pub fn add(&mut self, peer: Peer) {
        self.0.push((peer, Drain::default()));
    }

    pub fn remove(&mut self, peer: Peer) {
        self.0.retain(|&(lost, _)| lost != peer);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        self.0.iter().map(|&(peer, _)| peer)
    }

    /// Bytes from `peer`, which may be any peer, have been read or handled.
    #[inline]
    pub fn progress(&mut self, peer: Peer) {
        self.progress_if(|lost| lost == peer);
    }

    /// As [`progress`](Self::progress), for each lost peer that `has_progressed`.
    #[inline]
    pub fn progress_if(&mut self, mut has_progressed: impl FnMut(Peer) -> bool) {
        for (peer, drain) in &mut self.0 {
            if has_progressed(*peer) {
                drain.progress();
            }
        }
    }

    /// At the end of a round, gives a peer whose loss is to be reported now. If there is none, the next round begins.
    #[cold]
    pub fn take_drained(&mut self, mut has_frames: impl FnMut(Peer) -> bool) -> Option<Peer> {
        let Some(index) = self.0.iter().position(|(peer, drain)| drain.is_over(has_frames(*peer))) else {
            self.0.iter_mut().for_each(|(_, drain)| drain.next_round());
            return None;
        };
        Some(self.0.remove(index).0)
    }
}
