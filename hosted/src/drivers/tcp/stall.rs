//! Noticing a connection whose packets vanish while the peer's host still answers, as they do where a
//! switch has a smaller MTU than both ends. The kernel would try for a quarter of an hour.
//!
//! A peer that merely does not poll closes its window, and then nothing is retransmitted.

use crate::sys::socket::retransmitting_from;
use amring_core::Peer;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// Looks are a quarter of the limit on silence apart, so this many take twice that limit. A host that is
/// wholly silent has been reported as such by then.
const STUCK_LOOKS_MAX: u32 = 8;

struct Watched {
    peer: Peer,
    socket: Weak<OwnedFd>,
    position: Option<u64>,
    stuck_looks: u32,
}

pub(super) struct Stalls {
    watched: Vec<Watched>,
    period: Duration,
    looked_at: Instant,
}

impl Stalls {
    pub fn new(silence_seconds: u32) -> Self {
        let period = Duration::from_secs(silence_seconds.into()) / 4;
        Self { watched: Vec::new(), period, looked_at: Instant::now() }
    }

    pub fn watch(&mut self, peer: Peer, socket: &Arc<OwnedFd>) {
        self.watched.push(Watched { peer, socket: Arc::downgrade(socket), position: None, stuck_looks: 0 });
    }

    /// Calls `give_up` once for each stalled peer, and returns how soon to look again.
    pub fn look(&mut self, mut give_up: impl FnMut(Peer)) -> Option<Duration> {
        self.watched.first()?;
        if self.looked_at.elapsed() >= self.period {
            self.looked_at = Instant::now();
            self.watched.retain_mut(|watched| {
                let Some(socket) = watched.socket.upgrade() else { return false };
                let before = std::mem::replace(&mut watched.position, retransmitting_from(&socket));
                let is_stuck = before.is_some() && before == watched.position;
                watched.stuck_looks = if is_stuck { watched.stuck_looks + 1 } else { 0 };
                if watched.stuck_looks == STUCK_LOOKS_MAX {
                    give_up(watched.peer);
                }
                watched.stuck_looks < STUCK_LOOKS_MAX
            });
        }
        Some(self.period.saturating_sub(self.looked_at.elapsed()))
    }
}
