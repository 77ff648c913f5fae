//! The shared-memory driver.
//!
//! Each rank has one sealed memory file (`layout`), which a peer maps when the two first need each other
//! (`agent`). Small frames go through a ring for each pair and lane, and larger payloads through the
//! sender's `pool`. A poll looks only at peers that were recently active; the others ring a `doorbell`.

mod agent;
mod doorbell;
mod layout;
mod pair;
mod pool;

use crate::diagnostic::report;
use crate::error::{Doing, StartError};
use crate::mesh::{Mailbox, Port, Topic};
use crate::settings::Settings;
use crate::system::SharedMemory;
use crate::transports::PAYLOAD_BYTES_MAX;
use crate::waiter::Waker;
use agent::{Home, News, ShmAgent};
use amring_core::driver::{Batch, Consumed, Event, Lane, Mapping, Transport, Window};
use amring_core::{Capabilities, Error, Fault, Features, Name, Peer, Resource, Span};
use doorbell::Doorbell;
use layout::{Layout, Memory};
use pair::Pair;
use pool::Pool;
use std::sync::Arc;

/// Idle peers beyond this many are no longer polled.
const ACTIVE_KEPT: usize = 2;
/// The rounds for which a dead peer's last frames are still offered before its loss is reported.
const LAST_ROUNDS: u32 = 64;
/// Stands in for `membarrier`: far longer than any store takes to become visible.
const NAP_NS: u64 = 1_000_000;

pub(crate) fn describe(direct: bool) -> Capabilities {
    let features = if direct { Features::DIRECT } else { Features::empty() };
    Capabilities { name: "shm", payload_bytes_max: PAYLOAD_BYTES_MAX, features }
}

pub(crate) fn probe() -> Result<(), StartError> {
    SharedMemory::create("amring-probe", 4096).doing("make shared memory").map(|_| ())
}

enum Slot {
    Unknown,
    Asked,
    Connected(Box<Pair>),
}

pub(crate) struct Shm {
    /// The peers that a round polls, and how far this round has come, counting lanes.
    active: Vec<u32>,
    cursor: usize,
    slots: Vec<Slot>,
    connected: Vec<u32>,
    rounds_until_sweep: usize,
    /// Lost peers that are yet to be reported, each with its remaining rounds.
    dying: Vec<(Peer, u32)>,
    doorbell: Doorbell,
    pools: [Pool; 2],
    home: Arc<Home>,
    news: Arc<Mailbox<News>>,
    port: Port,
    me: Peer,
    direct: bool,
    segment: Option<SharedMemory>,
}

impl Shm {
    pub fn new(port: Port, local_ranks: u32, settings: &Settings, waker: Waker) -> Result<Self, StartError> {
        let (memory, file) = Memory::create(Layout::new(port.peers_max(), local_ranks, settings))?;
        let doorbell = Doorbell::new(memory.clone());
        let home = Arc::new(Home::new(memory.clone(), file, waker.clone(), doorbell.is_fenced()));
        let news = Arc::new(Mailbox::new(waker.clone()));
        port.serve(Topic::Shm, Box::new(ShmAgent::new(home.clone(), news.clone())));
        let (peers, me) = (port.peers_max() as usize, port.resolve(port.me())?);
        let mut shm = Self {
            active: Vec::with_capacity(peers),
            cursor: 0,
            slots: (0..peers).map(|_| Slot::Unknown).collect(),
            connected: Vec::new(),
            rounds_until_sweep: 0,
            dying: Vec::new(),
            doorbell,
            pools: Lane::BOTH.map(|lane| Pool::new(memory.pool(lane), peers)),
            home,
            news,
            port,
            me,
            direct: settings.direct,
            segment: None,
        };
        shm.connect(me, Box::new(Pair::new(&memory, me, memory.clone(), me.0, waker, true)));
        Ok(shm)
    }

    #[inline]
    fn pair(&mut self, peer: Peer) -> Option<&mut Pair> {
        self.slots[peer.index()].pair()
    }

    fn connect(&mut self, peer: Peer, pair: Box<Pair>) {
        self.doorbell.expect(pair.is_fenced);
        self.slots[peer.index()] = Slot::Connected(pair);
        self.connected.push(peer.0);
        // It may have rung already. This rank's own rings are polled once it uses them.
        if peer != self.me {
            self.activate(peer);
        }
    }

    fn activate(&mut self, peer: Peer) {
        activate(&mut self.slots, &mut self.active, peer);
    }

    /// Takes what the service thread has posted, and the peers that have rung.
    fn attend(&mut self) {
        if self.news.has_mail() {
            for news in self.news.take() {
                match news {
                    News::Connected(peer, pair) => self.connect(peer, pair),
                    News::Segment(peer, memory) => self
                        .pair(peer)
                        .into_iter()
                        .zip([memory])
                        .for_each(|(pair, memory)| pair.set_segment(memory)),
                    News::Lost(peer) => {
                        self.activate(peer);
                        self.dying.push((peer, LAST_ROUNDS));
                    }
                }
            }
        }
        self.doorbell.answer(|peer| activate(&mut self.slots, &mut self.active, peer));
    }

    /// Polls the peers that have frames, and no longer those that have had none since the last sweep. A
    /// frame that crossed with the clearing of its bell is found by the next sweep.
    fn sweep(&mut self) {
        self.rounds_until_sweep = 1024.max(16 * self.connected.len());
        let mut active = self.active.len();
        self.active.retain(|&peer| {
            let Some(pair) = self.slots[peer as usize].pair() else { return false };
            if !std::mem::take(&mut pair.was_used) && active > ACTIVE_KEPT {
                (pair.is_active, active) = (false, active - 1);
                self.doorbell.listen_for(Peer(peer));
            }
            pair.is_active
        });
        self.find_frames();
    }

    fn find_frames(&mut self) {
        for &peer in &self.connected {
            if self.slots[peer as usize].pair().is_some_and(|pair| !pair.is_active && pair.has_frames()) {
                activate(&mut self.slots, &mut self.active, Peer(peer));
            }
        }
    }

    /// What is rare at the end of a round. Gives a loss whose time has come.
    #[cold]
    fn end_round(&mut self) -> Option<Event> {
        if self.rounds_until_sweep == 0 {
            self.sweep();
        }
        let (peer, rounds) = self.dying.first_mut()?;
        *rounds = rounds.saturating_sub(1);
        if *rounds > 0 && self.slots[peer.index()].pair().is_some_and(|pair| pair.has_frames()) {
            return None;
        }
        let (peer, _) = self.dying.remove(0);
        self.pools.iter_mut().for_each(|pool| pool.forget(peer));
        self.active.retain(|&active| active != peer.0);
        self.connected.retain(|&connected| connected != peer.0);
        // The mapping stays, since the core may still hold spans into it. Marked active, it is never polled.
        self.pair(peer).into_iter().for_each(|pair| pair.is_active = true);
        Some(Event::Lost(peer))
    }
}

impl Slot {
    #[inline]
    fn pair(&mut self) -> Option<&mut Pair> {
        if let Self::Connected(pair) = self { Some(pair) } else { None }
    }
}

fn activate(slots: &mut [Slot], active: &mut Vec<u32>, peer: Peer) {
    if let Some(pair) = slots.get_mut(peer.index()).and_then(Slot::pair).filter(|pair| !pair.is_active) {
        (pair.is_active, pair.was_used) = (true, true);
        active.push(peer.0);
    }
}

// SAFETY: every span lies in a mapping that a `Pair` or `home` keeps until the driver is dropped, at the
// alignments that `Layout` gives. Each ring has one writer, and a pool's chunk one user at a time.
#[allow(unsafe_code)]
unsafe impl Transport for Shm {
    fn capabilities(&self, _peer: Peer) -> Capabilities {
        describe(self.direct)
    }

    fn resolve(&mut self, name: Name) -> Result<Peer, Error> {
        self.port.resolve(name)
    }

    fn name(&self, peer: Peer) -> Name {
        self.port.name(peer)
    }

    fn lend(&mut self, peer: Peer, lane: Lane, payload_bytes: usize, window: &mut Window) -> bool {
        match &mut self.slots[peer.index()] {
            Slot::Connected(pair) => pair.lend(lane, payload_bytes, window, &mut self.pools[lane as usize]),
            Slot::Asked => false,
            slot @ Slot::Unknown => {
                *slot = Slot::Asked;
                self.port.send(peer, self.home.offer(peer, true));
                false
            }
        }
    }

    fn lend_payload(&mut self, peer: Peer, lane: Lane, bytes: usize) -> Option<(u32, Span)> {
        self.pools[lane as usize].lend(self.slots[peer.index()].pair()?.account(lane), bytes)
    }

    fn notify(&mut self, peer: Peer, _lane: Lane, _window: &mut Window) {
        self.pair(peer).into_iter().for_each(|pair| pair.ring());
    }

    #[inline]
    fn receive(&mut self) -> Option<Event> {
        if self.cursor == 0 && (self.doorbell.has_rung() || self.news.has_mail()) {
            self.attend();
        }
        while let Some(&peer) = self.active.get(self.cursor / 2) {
            let lane = Lane::BOTH[self.cursor % 2];
            self.cursor += 1;
            if let Some(batch) = self.pair(Peer(peer)).and_then(|pair| pair.batch(lane)) {
                return Some(Event::Frames(batch));
            }
        }
        self.cursor = 0;
        self.rounds_until_sweep = self.rounds_until_sweep.saturating_sub(1);
        if self.rounds_until_sweep == 0 || !self.dying.is_empty() { self.end_round() } else { None }
    }

    fn release(&mut self, batch: &Batch, consumed: Consumed) {
        self.pair(batch.peer).into_iter().for_each(|pair| pair.release(batch.lane, consumed));
    }

    fn cut_off(&mut self, peer: Peer) {
        report(self.port.me().rank, Fault::BadFrame(self.port.name(peer).rank));
        self.port.cut_off(peer);
    }

    fn arm(&mut self) -> Option<u64> {
        self.cursor = 0;
        self.doorbell.fall_asleep();
        self.attend();
        self.active.iter().for_each(|&peer| self.doorbell.listen_for(Peer(peer)));
        let settled = self.doorbell.settle();
        if settled.is_some() {
            self.find_frames();
        }
        if self.dying.is_empty() { (settled == Some(false)).then_some(NAP_NS) } else { Some(0) }
    }

    fn disarm(&mut self) {
        self.doorbell.wake_up();
    }

    fn create_segment(&mut self, bytes: usize) -> Result<Option<Span>, Error> {
        if !self.direct || bytes == 0 {
            return Ok(None);
        }
        let (memory, file) = SharedMemory::create("amring-segment", bytes)
            .doing(format_args!("make a segment of {bytes} bytes"))
            .map_err(|error| {
                report(self.port.me().rank, error);
                Error::Exhausted(Resource::Memory)
            })?;
        self.home.share_segment(file);
        Ok(Some(self.segment.insert(memory).span()))
    }

    fn map(&mut self, peer: Peer) -> Mapping {
        if !self.direct {
            return Mapping::Unmapped;
        }
        match self.slots[peer.index()].pair() {
            Some(pair) => pair.segment(|| self.port.send(peer, agent::segment_request())),
            None => {
                self.lend(peer, Lane::Request, 0, &mut Window::closed());
                Mapping::Pending
            }
        }
    }
}
