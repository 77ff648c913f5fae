//! Two drivers as one: each peer belongs to the near one or to the far one. Only the near driver maps
//! memory, and only the far one posts transfers.

mod throttle;

use crate::control::ControlHandle;
use amring_core::driver::{
    Channel, Consumed, Event, Lane, Mapping, Meters, Posted, RegionId, Rma, RxBatch, SharedMap, Transfer,
    TxBuffer,
};
use amring_core::{Atomic, Capabilities, Error, Features, Name, Peer, Span};
use throttle::Throttle;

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
    is_near: fn(&ControlHandle, Name) -> bool,
    /// Whom the near driver's frames are from, if it has only one peer and does not know its number.
    only_near_peer: Option<Peer>,
    control: ControlHandle,
}

impl<Near, Far> Router<Near, Far> {
    /// `near` reaches the ranks that share memory with this one.
    pub fn by_memory(control: ControlHandle, near: Near, far: Far) -> Self {
        Self {
            near,
            far,
            is_far_turn: false,
            throttle: control.topology().shares_memory_with_others().then(Throttle::new),
            routes: vec![None; control.peers_max() as usize],
            is_near: |control, name| control.topology().shares_memory(name.rank),
            only_near_peer: None,
            control,
        }
    }

    /// `loopback` reaches only the endpoint itself.
    pub fn by_identity(control: ControlHandle, loopback: Near, far: Far) -> Result<Self, Error> {
        let only_near_peer = Some(control.resolve(control.me())?);
        Ok(Self {
            is_near: |control, name| name == control.me(),
            only_near_peer,
            ..Self::by_memory(control, loopback, far)
        })
    }
}

impl<Near: Channel, Far: Channel> Router<Near, Far> {
    #[inline]
    fn is_near(&mut self, peer: Peer) -> bool {
        *self.routes[peer.index()]
            .get_or_insert_with(|| (self.is_near)(&self.control, self.control.name(peer)))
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
            self.abandon_atomics(peer);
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

// SAFETY: every transmit buffer, batch and span belongs to one of the two drivers, and goes only to that one.
#[allow(unsafe_code)]
unsafe impl<Near: Channel, Far: Channel> Channel for Router<Near, Far> {
    fn capabilities(&self, peer: Peer) -> Capabilities {
        let far = self.far.capabilities(peer);
        if !(self.is_near)(&self.control, self.control.name(peer)) {
            return far;
        }
        let near = self.near.capabilities(peer);
        Capabilities { features: near.features | far.features & Features::NIC_ATOMICS, ..near }
    }

    fn forget(&mut self, peer: Peer) -> bool {
        self.routes[peer.index()] = None;
        // The entry is vacant once the last of them has cleared it.
        self.near.forget(peer) | self.far.forget(peer)
    }

    fn reserve(&mut self, peer: Peer, lane: Lane, payload_bytes: usize, tx_buffer: &mut TxBuffer) -> bool {
        route!(self, peer, reserve(peer, lane, payload_bytes, tx_buffer))
    }

    fn reserve_payload(&mut self, peer: Peer, lane: Lane, bytes: usize) -> Option<(u32, Span)> {
        route!(self, peer, reserve_payload(peer, lane, bytes))
    }

    fn kick(&mut self, peer: Peer, lane: Lane, tx_buffer: &mut TxBuffer) {
        route!(self, peer, kick(peer, lane, tx_buffer))
    }

    #[inline]
    fn receive(&mut self) -> Option<Event> {
        if self.is_far_turn {
            return self.receive_far();
        }
        match self.near.receive() {
            Some(Event::Frames(batch)) if self.only_near_peer.is_some() => {
                self.only_near_peer.map(|peer| Event::Frames(RxBatch { peer, ..batch }))
            }
            Some(Event::Lost(peer)) => self.receive_loss(peer),
            None if self.throttle.as_mut().is_none_or(Throttle::is_due) => self.receive_far(),
            event => event,
        }
    }

    fn release(&mut self, batch: &RxBatch, consumed: Consumed) {
        if self.is_far_turn { self.far.release(batch, consumed) } else { self.near.release(batch, consumed) }
    }

    fn disconnect(&mut self, peer: Peer) {
        route!(self, peer, disconnect(peer));
        self.abandon_atomics(peer);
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

    fn rma(&mut self) -> Option<&mut dyn Rma> {
        Some(self)
    }

    fn shared_map(&mut self) -> Option<&mut dyn SharedMap> {
        Some(self)
    }
}

// SAFETY: every span goes to the far driver alone.
#[allow(unsafe_code)]
unsafe impl<Near: Channel, Far: Channel> Rma for Router<Near, Far> {
    fn register(&mut self, region: RegionId, memory: Span) -> Result<(), Error> {
        self.far.rma().map_or(Ok(()), |far| far.register(region, memory))
    }

    fn deregister(&mut self, region: RegionId) {
        if let Some(far) = self.far.rma() {
            far.deregister(region);
        }
    }

    fn post(&mut self, transfer: &Transfer) -> Posted {
        if self.is_near(transfer.peer) {
            return Posted::Declined;
        }
        self.use_far().rma().map_or(Posted::Declined, |far| far.post(transfer))
    }

    fn awaits_rkey(&mut self, peer: Peer) -> bool {
        self.far.rma().is_some_and(|far| far.awaits_rkey(peer))
    }

    /// Even a near peer's go through its NIC, or they would not be atomic against those of far ones.
    fn post_atomic(&mut self, get: &Transfer, atomic: Atomic<u64>) -> Posted {
        self.use_far().rma().map_or(Posted::Declined, |far| far.post_atomic(get, atomic))
    }

    fn abandon_atomics(&mut self, peer: Peer) {
        if let Some(far) = self.far.rma() {
            far.abandon_atomics(peer);
        }
    }
}

// SAFETY: every span is the near driver's.
#[allow(unsafe_code)]
unsafe impl<Near: Channel, Far: Channel> SharedMap for Router<Near, Far> {
    fn create_segment(&mut self, bytes: usize) -> Result<Option<Span>, Error> {
        self.near.shared_map().map_or(Ok(None), |near| near.create_segment(bytes))
    }

    fn destroy_segment(&mut self) {
        if let Some(near) = self.near.shared_map() {
            near.destroy_segment();
        }
    }

    fn map(&mut self, peer: Peer) -> Mapping {
        if !self.is_near(peer) {
            return Mapping::Unmapped;
        }
        self.near.shared_map().map_or(Mapping::Unmapped, |near| near.map(peer))
    }

    /// A job that needs a router has ranks which could not map it.
    fn collective_area(&mut self, _bytes: usize) -> Mapping {
        Mapping::Unmapped
    }

    fn wake(&mut self, peer: Peer) {
        if let Some(near) = self.near.shared_map() {
            near.wake(peer);
        }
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
        drop(Router::by_memory(ControlHandle::alone().unwrap(), near, far));
        assert!(dropped.iter().eq(["far", "near"]));
    }
}
