//! Two drivers as one: each peer belongs to the near one or to the far one. Either may be a router itself.
//!
//! A poll of the far driver is a system call, which takes as long as a whole round trip through shared
//! memory. So while the far peers are quiet, and there are near ones, it is polled by the clock.

use crate::mesh::Port;
use amring_core::driver::{
    Batch, Consumed, Event, Lane, Mapping, Meters, Offload, RegionId, Transfer, Transport, Window,
};
use amring_core::{Capabilities, Error, Name, Peer, Span};
use std::time::{Duration, Instant};

/// How long after its last use the far driver is polled in every round.
const EAGER_FOR: Duration = Duration::from_micros(100);
/// How often it is polled after that.
const QUIET_PERIOD: Duration = Duration::from_micros(10);
/// The rounds between looks at the clock, while they follow each other closely.
const ROUNDS_PER_LOOK: u32 = 16;

/// Decides which rounds include the far driver.
struct Throttle {
    rounds_to_skip: u32,
    was_used: bool,
    used_at: Instant,
    polled_at: Instant,
    looked_at: Instant,
}

impl Throttle {
    #[inline]
    fn is_due(&mut self) -> bool {
        if self.rounds_to_skip > 0 {
            self.rounds_to_skip -= 1;
            return false;
        }
        self.look()
    }

    #[inline(never)]
    fn look(&mut self) -> bool {
        let now = Instant::now();
        if std::mem::take(&mut self.was_used) {
            self.used_at = now;
        }
        let is_seldom = now - std::mem::replace(&mut self.looked_at, now) >= QUIET_PERIOD;
        if !is_seldom && now - self.used_at >= EAGER_FOR {
            self.rounds_to_skip = ROUNDS_PER_LOOK;
            if now - self.polled_at < QUIET_PERIOD {
                return false;
            }
        }
        self.polled_at = now;
        true
    }

    fn hurry(&mut self) {
        (self.rounds_to_skip, self.was_used) = (0, true);
    }
}

pub(crate) struct Router<Near, Far> {
    near: Near,
    far: Far,
    /// Whether the round has passed from the near driver to the far one.
    is_far_turn: bool,
    /// None if there is no near rank to be quick for.
    throttle: Option<Throttle>,
    /// By peer, once known.
    routes: Vec<Option<bool>>,
    is_near: fn(&Port, Name) -> bool,
    /// What the near driver's frames are from, if it has only one peer and does not know its number.
    only_near_peer: Option<Peer>,
    port: Port,
}

impl<Near: Transport, Far: Transport> Router<Near, Far> {
    /// `near` reaches the ranks that share memory with this one.
    pub fn by_memory(port: Port, near: Near, far: Far) -> Self {
        let now = Instant::now();
        let throttle =
            Throttle { rounds_to_skip: 0, was_used: false, used_at: now, polled_at: now, looked_at: now };
        Self {
            near,
            far,
            is_far_turn: false,
            throttle: port.roster().shares_memory_with_others().then_some(throttle),
            routes: vec![None; port.peers_max() as usize],
            is_near: |port, name| port.roster().shares_memory(name.rank),
            only_near_peer: None,
            port,
        }
    }

    /// `loopback` reaches only the endpoint itself.
    pub fn by_identity(port: Port, loopback: Near, far: Far) -> Result<Self, Error> {
        let only_near_peer = Some(port.resolve(port.me())?);
        Ok(Self {
            is_near: |port, name| name == port.me(),
            only_near_peer,
            ..Self::by_memory(port, loopback, far)
        })
    }

    #[inline]
    fn is_near(&mut self, peer: Peer) -> bool {
        *self.routes[peer.index()].get_or_insert_with(|| (self.is_near)(&self.port, self.port.name(peer)))
    }

    fn use_far(&mut self) -> &mut Far {
        self.throttle.iter_mut().for_each(Throttle::hurry);
        &mut self.far
    }

    #[inline]
    fn receive_near(&mut self) -> Option<Event> {
        loop {
            match self.near.receive()? {
                Event::Frames(batch) => {
                    return Some(Event::Frames(Batch {
                        peer: self.only_near_peer.unwrap_or(batch.peer),
                        ..batch
                    }));
                }
                // Both drivers hear of every loss. The peer's own reports it, after the last frames.
                Event::Lost(peer) if !self.is_near(peer) => {}
                event => return Some(event),
            }
        }
    }

    #[inline(never)]
    fn receive_far(&mut self) -> Option<Event> {
        self.is_far_turn = true;
        while let Some(event) = self.far.receive() {
            self.use_far();
            if !matches!(event, Event::Lost(peer) if self.is_near(peer)) {
                return Some(event);
            }
        }
        self.is_far_turn = false;
        None
    }
}

/// Calls a method of the driver that reaches the peer.
macro_rules! route {
    ($router:ident, $peer:expr, $($call:tt)*) => {
        if $router.is_near($peer) { $router.near.$($call)* } else { $router.use_far().$($call)* }
    };
}

// SAFETY: every window, batch and span belongs to one of the two drivers, and goes only to that one.
#[allow(unsafe_code)]
unsafe impl<Near: Transport, Far: Transport> Transport for Router<Near, Far> {
    fn capabilities(&self, peer: Peer) -> Capabilities {
        if (self.is_near)(&self.port, self.port.name(peer)) {
            self.near.capabilities(peer)
        } else {
            self.far.capabilities(peer)
        }
    }

    fn resolve(&mut self, name: Name) -> Result<Peer, Error> {
        self.port.resolve(name)
    }

    fn name(&self, peer: Peer) -> Name {
        self.port.name(peer)
    }

    fn lend(&mut self, peer: Peer, lane: Lane, payload_bytes: usize, window: &mut Window) -> bool {
        route!(self, peer, lend(peer, lane, payload_bytes, window))
    }

    fn lend_payload(&mut self, peer: Peer, lane: Lane, bytes: usize) -> Option<(u32, Span)> {
        route!(self, peer, lend_payload(peer, lane, bytes))
    }

    fn notify(&mut self, peer: Peer, lane: Lane, window: &mut Window) {
        route!(self, peer, notify(peer, lane, window))
    }

    #[inline]
    fn receive(&mut self) -> Option<Event> {
        if !self.is_far_turn {
            if let Some(event) = self.receive_near() {
                return Some(event);
            }
            if self.throttle.as_mut().is_some_and(|throttle| !throttle.is_due()) {
                return None;
            }
        }
        self.receive_far()
    }

    fn release(&mut self, batch: &Batch, consumed: Consumed) {
        if self.is_far_turn { self.far.release(batch, consumed) } else { self.near.release(batch, consumed) }
    }

    fn cut_off(&mut self, peer: Peer) {
        route!(self, peer, cut_off(peer))
    }

    fn count_into(&mut self, meters: Meters) {
        self.near.count_into(meters);
        self.far.count_into(meters);
    }

    fn arm(&mut self) -> Option<u64> {
        self.is_far_turn = false;
        // An armed round leaves nothing out, however late it comes.
        let timeouts = [self.near.arm(), self.use_far().arm()];
        timeouts.into_iter().flatten().min()
    }

    fn disarm(&mut self) {
        self.near.disarm();
        self.use_far().disarm();
    }

    fn create_segment(&mut self, bytes: usize) -> Result<Option<Span>, Error> {
        self.near.create_segment(bytes)
    }

    fn map(&mut self, peer: Peer) -> Mapping {
        route!(self, peer, map(peer))
    }

    fn expose(&mut self, region: RegionId, memory: Span) -> Result<(), Error> {
        self.near.expose(region, memory)?;
        self.far.expose(region, memory).inspect_err(|_| self.near.conceal(region))
    }

    fn conceal(&mut self, region: RegionId) {
        self.near.conceal(region);
        self.far.conceal(region);
    }

    fn offload(&mut self, transfer: &Transfer) -> Offload {
        route!(self, transfer.peer, offload(transfer))
    }
}
