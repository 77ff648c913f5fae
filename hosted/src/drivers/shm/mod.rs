//! The shared-memory driver.
//!
//! Each rank has one sealed memory file (`layout`), which a peer maps when the two first need each other
//! (`control_handler`). Small frames go through a ring for each pair and lane, and larger payloads through the
//! sender's `pool`. A poll looks only at peers that were recently active; the others ring a `doorbell`.

mod control_handler;
mod doorbell;
mod layout;
mod pair;
mod pairs;
mod pool;

use crate::control::ControlHandle;
use crate::drivers::net::Draining;
use crate::drivers::{PAYLOAD_BYTES_MAX, SHM_TOPIC};
use crate::settings::Settings;
use crate::sys::diagnostic::report;
use crate::sys::error::{Doing, StartError};
use crate::sys::waiter::Waker;
use crate::sys::{Mailbox, SharedMemory};
use amring_core::driver::{
    Channel, Consumed, Event, Lane, Mapping, Meters, Rma, RxBatch, SharedMap, TxBuffer,
};
use amring_core::{Capabilities, Error, Fault, Features, Peer, Resource, Span};
use control_handler::{Home, News, ShmControlHandler};
use doorbell::Listener;
use layout::{Layout, Memory};
use pair::Pair;
use pairs::Pairs;
use pool::Pool;
use std::sync::Arc;

/// Idle peers beyond this many are no longer polled.
const ACTIVE_KEPT: usize = 2;
/// Stands in for `membarrier`: far longer than any store takes to become visible.
const NAP_NS: u64 = 1_000_000;

pub(crate) fn describe(direct: bool) -> Capabilities {
    let features = if direct { Features::DIRECT } else { Features::empty() };
    Capabilities { name: "shm", payload_bytes_max: PAYLOAD_BYTES_MAX, features }
}

/// Makes a file as long as a rank's may become in a job of `size`.
pub(crate) fn probe(size: u32, settings: &Settings) -> Result<(), StartError> {
    let bytes = Layout::new(size + crate::control::NAMED_PEERS_MAX, size, settings).bytes(size);
    SharedMemory::file("amring-probe", bytes).doing("make shared memory").map(|_| ())
}

pub(crate) struct Shm {
    pairs: Pairs,
    /// How far this round has come through the active peers, counting lanes.
    cursor: usize,
    rounds_until_chores: usize,
    draining: Draining,
    /// The last one reported, whose memory the core may touch until it polls again.
    last_lost: Option<Pair>,
    doorbell: Listener,
    pools: [Pool; 2],
    home: Arc<Home>,
    news: Arc<Mailbox<News>>,
    control: ControlHandle,
    direct: bool,
    segment: Option<SharedMemory>,
    /// The user may still have their addresses.
    lost_peers_segments: Vec<SharedMemory>,
    /// The memory of rank 0, which holds the collective area even after that rank is lost.
    root_memory: Option<Memory>,
}

impl Shm {
    pub fn new(
        control: ControlHandle,
        local_ranks: u32,
        settings: &Settings,
        waker: Waker,
    ) -> Result<Self, StartError> {
        let (memory, file) = Memory::create(Layout::new(control.peers_max(), local_ranks, settings))?;
        let doorbell = Listener::new(memory.clone());
        let home = Arc::new(Home::new(memory.clone(), file, waker.clone(), doorbell.is_fenced()));
        let news = Arc::new(Mailbox::new(waker.clone()));
        control.serve(SHM_TOPIC, Box::new(ShmControlHandler::new(home.clone(), news.clone())));
        let (peers, me) = (control.peers_max() as usize, control.resolve(control.me())?);
        let mut shm = Self {
            pairs: Pairs::new(peers),
            cursor: 0,
            rounds_until_chores: 0,
            draining: Draining::default(),
            last_lost: None,
            doorbell,
            pools: Lane::BOTH.map(|lane| Pool::new(memory.pool(lane))),
            home,
            news,
            control,
            direct: settings.direct,
            segment: None,
            lost_peers_segments: Vec::new(),
            root_memory: None,
        };
        let memory = shm.home.memory_for(me)?;
        shm.add(Pair::new(&memory, me, memory.clone(), me.0, waker, true));
        Ok(shm)
    }

    fn add(&mut self, pair: Pair) {
        for lane in Lane::BOTH {
            self.pools[lane as usize].admit(pair.peer, pair.payloads_released(lane));
        }
        self.pairs.add(pair);
    }

    /// Takes what the service thread has posted, and the peers that have rung.
    #[cold]
    fn attend(&mut self) {
        for news in if self.news.has_mail() { self.news.take() } else { Vec::new() } {
            match news {
                News::Connected(peer, pair) => {
                    self.doorbell.expect(pair.is_fenced);
                    self.add(*pair);
                    // It may have rung already.
                    self.pairs.activate(peer);
                }
                News::Segment(peer, memory) => {
                    if let Some(pair) = self.pairs.get(peer) {
                        pair.set_segment(memory);
                    }
                }
                News::Lost(peer) => {
                    self.pairs.activate(peer);
                    self.draining.add(peer);
                    self.rounds_until_chores = 0;
                }
            }
        }
        self.doorbell.answer(|peer| self.pairs.activate(peer));
    }

    /// What is rare at the end of a round: reporting a loss, or else a sweep. That stops polling idle
    /// peers, and finds any frame that crossed with the clearing of its doorbell in the sweep before.
    #[cold]
    fn do_chores(&mut self) -> Option<Event> {
        self.last_lost = None;
        if self.draining.is_empty() {
            self.rounds_until_chores = 1024.max(16 * self.pairs.len());
            self.pairs.retire_idle(ACTIVE_KEPT, |peer| self.doorbell.listen_for(peer));
            self.pairs.find_frames();
            return None;
        }
        self.draining
            .progress_if(|peer| self.pairs.get(peer).is_some_and(|pair| std::mem::take(&mut pair.was_used)));
        let peer =
            self.draining.take_drained(|peer| self.pairs.get(peer).is_some_and(|pair| pair.has_frames()))?;
        self.pools.iter_mut().for_each(|pool| pool.forget(peer));
        self.last_lost = self.pairs.remove(peer);
        self.lost_peers_segments.extend(self.last_lost.as_mut().and_then(Pair::take_segment));
        Some(Event::Lost(peer))
    }

    /// A peer can post in the collective area before this thread has taken the news of its connection.
    #[cold]
    fn wake_newcomer(&mut self, peer: Peer) {
        self.attend();
        self.pairs.get(peer).into_iter().for_each(|pair| pair.ring_if_asked());
    }

    #[cold]
    fn connect(&mut self, peer: Peer) {
        if self.pairs.ask(peer) {
            self.control.send(peer, self.control.or_abort(self.home.offer(peer, true)));
        }
    }
}

// SAFETY: every span lies in a mapping that `home` or `root_memory` keeps, or a `Pair` until its peer is lost,
// at the alignments that `Layout` gives. Each ring has one writer, and a pool's chunk one user at a time.
#[allow(unsafe_code)]
unsafe impl Channel for Shm {
    fn capabilities(&self, _peer: Peer) -> Capabilities {
        describe(self.direct)
    }

    fn forget(&mut self, peer: Peer) -> bool {
        self.control.clone().forget(peer, SHM_TOPIC, || {
            // If another driver has the peer, this one may not have come to its loss yet.
            self.attend();
            self.draining.remove(peer);
            self.pools.iter_mut().for_each(|pool| pool.forget(peer));
            if self.pairs.forget(peer) {
                self.control.or_abort(self.home.clear(peer));
            }
        })
    }

    fn reserve(&mut self, peer: Peer, lane: Lane, payload_bytes: usize, tx_buffer: &mut TxBuffer) -> bool {
        let Some(pair) = self.pairs.get(peer) else {
            self.connect(peer);
            return false;
        };
        pair.reserve(lane, payload_bytes, tx_buffer, &mut self.pools[lane as usize])
    }

    fn reserve_payload(&mut self, peer: Peer, lane: Lane, bytes: usize) -> Option<(u32, Span)> {
        self.pools[lane as usize].take(peer, bytes)
    }

    fn kick(&mut self, peer: Peer, _lane: Lane, _tx_buffer: &mut TxBuffer) {
        self.pairs.get(peer).into_iter().for_each(|pair| pair.ring());
    }

    #[inline]
    fn receive(&mut self) -> Option<Event> {
        let mut cursor = self.cursor;
        if cursor == 0 && (self.doorbell.has_rung() || self.news.has_mail()) {
            self.attend();
        }
        while let Some(pair) = self.pairs.active().get(cursor / 2) {
            let first = cursor.is_multiple_of(2).then(|| pair.batch(Lane::Request)).flatten();
            if let Some(batch) = first.or_else(|| pair.batch(Lane::Reply)) {
                self.cursor = (cursor & !1) + batch.lane as usize + 1;
                return Some(Event::Frames(batch));
            }
            cursor = (cursor | 1) + 1;
        }
        self.cursor = 0;
        match self.rounds_until_chores.checked_sub(1) {
            Some(rounds) => self.rounds_until_chores = rounds,
            None => return self.do_chores(),
        }
        None
    }

    fn release(&mut self, batch: &RxBatch, consumed: Consumed) {
        if let Some(pair) = self.pairs.get(batch.peer) {
            pair.release(batch.lane, consumed);
        }
    }

    fn disconnect(&mut self, peer: Peer) {
        report(self.control.me().rank, Fault::BadFrame(self.control.name(peer).rank));
        self.control.cut_off(peer);
    }

    fn arm(&mut self) -> Option<u64> {
        self.cursor = 0;
        self.doorbell.fall_asleep();
        self.attend();
        self.pairs.active().iter().for_each(|pair| self.doorbell.listen_for(pair.peer));
        let settled = self.doorbell.settle();
        if settled.is_some() {
            self.pairs.find_frames();
        }
        if self.draining.is_empty() { (settled == Some(false)).then_some(NAP_NS) } else { Some(0) }
    }

    fn disarm(&mut self) {
        self.doorbell.wake_up();
    }

    fn count_into(&mut self, _meters: Meters) {}

    fn rma(&mut self) -> Option<&mut dyn Rma> {
        None
    }

    fn shared_map(&mut self) -> Option<&mut dyn SharedMap> {
        Some(self)
    }
}

// SAFETY: the driver keeps every mapping that it has given out, even after its owner is lost.
#[allow(unsafe_code)]
unsafe impl SharedMap for Shm {
    fn create_segment(&mut self, bytes: usize) -> Result<Option<Span>, Error> {
        if !self.direct || bytes == 0 {
            return Ok(None);
        }
        let created = SharedMemory::create("amring-segment", bytes);
        let (memory, file) = match created.doing(format_args!("make a segment of {bytes} bytes")) {
            Ok(created) => created,
            // No other rank would map it, so private memory will do, and `ulimit -f` does not apply to that.
            Err(_)
                if !self.control.topology().shares_memory_with_others()
                    && SharedMemory::exceeds_limit(bytes) =>
            {
                return Ok(None);
            }
            Err(error) => {
                report(self.control.me().rank, error);
                return Err(Error::Exhausted(Resource::Memory));
            }
        };
        self.home.share_segment(Some(file));
        Ok(Some(self.segment.insert(memory).span()))
    }

    fn destroy_segment(&mut self) {
        self.home.share_segment(None);
        self.segment = None;
    }

    fn collective_area(&mut self, bytes: usize) -> Mapping {
        if !self.direct || self.control.me().endpoint != 0 {
            return Mapping::Unmapped;
        }
        let Some(pair) = self.pairs.get(Peer(0)) else {
            self.connect(Peer(0));
            return Mapping::Pending;
        };
        Mapping::Mapped(self.root_memory.insert(pair.theirs.clone()).collective_area().part(0, bytes))
    }

    fn wake(&mut self, peer: Peer) {
        match self.pairs.get(peer) {
            Some(pair) => pair.ring_if_asked(),
            None => self.wake_newcomer(peer),
        }
    }

    fn map(&mut self, peer: Peer) -> Mapping {
        if !self.direct {
            return Mapping::Unmapped;
        }
        match self.pairs.get(peer) {
            Some(pair) => pair.segment(|| self.control.send(peer, control_handler::segment_request())),
            None => {
                self.connect(peer);
                Mapping::Pending
            }
        }
    }
}
