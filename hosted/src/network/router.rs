//! Two drivers as one: each peer belongs to the near one or to the far one. Either may be a router itself.

use super::throttle::Throttle;
use crate::mesh::Port;
use amring_core::driver::{
    Batch, Consumed, Event, Lane, Mapping, Meters, Offload, RegionId, Transfer, Transport, Window,
};
use amring_core::{Atomic, Capabilities, Error, Features, Name, Peer, Span};

pub(crate) struct Router<Near, Far> {
    // First, since it may still send from the segment as it is dropped, and the near driver owns that.
    far: Far,
    near: Near,
    /// Whether the round has passed from the near driver to the far one.
    is_far_turn: bool,
    /// None if there is no near rank to be quick for.
    throttle: Option<Throttle>,
    /// By peer, once known.
    routes: Vec<Option<bool>>,
    is_near: fn(&Port, Name) -> bool,
    /// Whom the near driver's frames are from, if it has only one peer and does not know its number.
    only_near_peer: Option<Peer>,
    port: Port,
}

impl<Near, Far> Router<Near, Far> {
    /// `near` reaches the ranks that share memory with this one.
    pub fn by_memory(port: Port, near: Near, far: Far) -> Self {
        Self {
            near,
            far,
            is_far_turn: false,
            throttle: port.roster().shares_memory_with_others().then(Throttle::new),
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
}

impl<Near: Transport, Far: Transport> Router<Near, Far> {
    #[inline]
    fn is_near(&mut self, peer: Peer) -> bool {
        *self.routes[peer.index()].get_or_insert_with(|| (self.is_near)(&self.port, self.port.name(peer)))
    }

    fn use_far(&mut self) -> &mut Far {
        self.throttle.iter_mut().for_each(Throttle::hurry);
        &mut self.far
    }

    /// Both drivers hear of every loss. The peer's own reports it, after the last frames.
    #[cold]
    fn receive_loss(&mut self, peer: Peer) -> Option<Event> {
        let mut event = Some(Event::Lost(peer));
        while matches!(event, Some(Event::Lost(peer)) if !self.is_near(peer)) {
            event = self.near.receive();
        }
        if let Some(Event::Lost(peer)) = event {
            self.far.abandon_atomics(peer);
        }
        event.or_else(|| self.receive_far())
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
        let far = self.far.capabilities(peer);
        if !(self.is_near)(&self.port, self.port.name(peer)) {
            return far;
        }
        let near = self.near.capabilities(peer);
        Capabilities { features: near.features | far.features & Features::NIC_ATOMICS, ..near }
    }

    fn resolve(&mut self, name: Name) -> Result<Peer, Error> {
        self.port.resolve(name)
    }

    fn forget(&mut self, peer: Peer) -> bool {
        self.routes[peer.index()] = None;
        // The entry is vacant once the last of them has cleared it.
        self.near.forget(peer) | self.far.forget(peer)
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
        if self.is_far_turn {
            return self.receive_far();
        }
        match self.near.receive() {
            Some(Event::Frames(batch)) if self.only_near_peer.is_some() => {
                self.only_near_peer.map(|peer| Event::Frames(Batch { peer, ..batch }))
            }
            Some(Event::Lost(peer)) => self.receive_loss(peer),
            None if self.throttle.as_mut().is_none_or(Throttle::is_due) => self.receive_far(),
            event => event,
        }
    }

    fn release(&mut self, batch: &Batch, consumed: Consumed) {
        if self.is_far_turn { self.far.release(batch, consumed) } else { self.near.release(batch, consumed) }
    }

    fn cut_off(&mut self, peer: Peer) {
        route!(self, peer, cut_off(peer));
        self.far.abandon_atomics(peer);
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

    fn destroy_segment(&mut self) {
        self.near.destroy_segment();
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

    fn awaits_key(&mut self, peer: Peer) -> bool {
        self.far.awaits_key(peer)
    }

    /// Even a near peer's go through its NIC, or they would not be atomic against those of far ones.
    fn offload_atomic(&mut self, get: &Transfer, atomic: Atomic<u64>) -> Offload {
        self.use_far().offload_atomic(get, atomic)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::mpsc::{Sender, channel};

    /// It does nothing but say when it is dropped.
    struct Named(&'static str, Sender<&'static str>);

    impl Drop for Named {
        fn drop(&mut self) {
            self.1.send(self.0).unwrap();
        }
    }

    #[test]
    fn the_far_driver_ends_while_the_segment_is_still_mapped() {
        let (sender, dropped) = channel();
        let (near, far) = (Named("near", sender.clone()), Named("far", sender));
        drop(Router::by_memory(Port::alone().unwrap(), near, far));
        assert!(dropped.iter().eq(["far", "near"]));
    }
}
