//! The UDP driver: one socket that all of an endpoint's peers send to, over the core's reliable delivery.
//!
//! | Module | Job |
//! |---|---|
//! | `hub`, `link` | The state of all peers and of one, under a lock shared with the service thread |
//! | `agent` | Meeting peers; acknowledging, flushing and retransmitting while the application computes |
//! | `envelope`, `mtu` | Whose a datagram is, and how long it may be |
//! | `train`, `socket` | Batched system calls, with segmentation offload |

mod agent;
mod envelope;
#[cfg(fuzzing)]
pub mod fuzzing;
mod hub;
mod link;
mod mtu;
mod socket;
mod train;

use crate::error::StartError;
use crate::mesh::{Port, Topic, lock};
use crate::network::linger;
use crate::observe::monotonic_nanoseconds;
use crate::settings::Settings;
use crate::transports::PAYLOAD_BYTES_MAX;
use agent::UdpAgent;
use amring_core::driver::{Channel, Consumed, Event, Lane, Meters, Rma, RxBatch, SharedMap, TxBuffer};
use amring_core::{Capabilities, Fault, Features, Peer, Span};
use hub::Hub;
use link::Flush;
use socket::Socket;
use std::sync::{Arc, Mutex, MutexGuard};

/// A burst that has gathered this much starts to leave, so that the peer works while it goes on.
const BURST_BYTES: usize = 16 << 10;
/// How long an endpoint sleeps if the kernel cannot watch its socket.
const NAP_NS: u64 = 1_000_000;
/// Of the polls that find nothing to do, one in this many reads the clock for the timers.
const ROUNDS_PER_LOOK: u32 = 8;

pub(crate) const CAPABILITIES: Capabilities =
    Capabilities { name: "udp", payload_bytes_max: PAYLOAD_BYTES_MAX, features: Features::empty() };

pub(crate) fn probe() -> Result<(), StartError> {
    Socket::new(false).map(drop)
}

pub(crate) struct Udp {
    hub: Arc<Mutex<Hub>>,
    /// How far this round has come through the active peers, counting lanes.
    cursor: Option<usize>,
    /// When this round's datagrams were read. It is near enough for what answers them.
    read_at: Option<u64>,
    port: Port,
    silence_seconds: u32,
}

impl Udp {
    pub fn new(port: &Port, settings: &Settings) -> Result<Self, StartError> {
        let socket = Arc::new(Socket::new(port.spans_hosts())?);
        let hub = Arc::new(Mutex::new(Hub::new(socket, port.peers_max() as usize)?));
        port.serve(
            Topic::Udp,
            Box::new(UdpAgent { hub: Arc::downgrade(&hub), port: port.clone(), is_watching: false }),
        );
        Ok(Self {
            hub,
            cursor: None,
            read_at: None,
            port: port.clone(),
            silence_seconds: settings.silence_seconds,
        })
    }

    /// Unlocks the hub after traffic, with the service thread ready to take over.
    #[inline]
    fn hand_over(&self, mut hub: MutexGuard<'_, Hub>, has_waiting_bytes: bool) {
        if hub.summon(has_waiting_bytes) {
            drop(hub);
            self.port.wake_service();
        }
    }

    /// The hub is unlocked before any note is sent, since the mesh calls the agent under a lock of its own.
    #[cold]
    fn connect(&self, mut hub: MutexGuard<'_, Hub>, peer: Peer) {
        let note = hub.connect(peer).map(|()| agent::note(agent::OFFER, &hub, peer));
        drop(hub);
        self.port.send(peer, self.port.or_abort(note));
    }

    /// Does what is due at the end of a round, and reports `Lost` once a dead peer's frames are drained.
    #[inline]
    fn end_round(&self, mut hub: MutexGuard<'_, Hub>, read_at: Option<u64>) -> Option<Event> {
        hub.rounds = hub.rounds.wrapping_add(1);
        let loss = if hub.draining.is_empty() { None } else { hub.take_drained_loss() };
        let is_time_to_look = hub.rounds.is_multiple_of(ROUNDS_PER_LOOK);
        if !hub.active.is_empty() && (is_time_to_look || hub.has_work_by(read_at.unwrap_or(0))) {
            self.attend(hub, read_at);
        }
        loss.map(Event::Lost)
    }

    /// Sends what is due, and looks for peers that are not well.
    #[inline(never)]
    fn attend(&self, mut hub: MutexGuard<'_, Hub>, read_at: Option<u64>) {
        let now = read_at.unwrap_or_else(monotonic_nanoseconds);
        let (mut has_traffic, mut has_waiting_bytes, mut suspect) = (false, false, None);
        hub.pump_active(now, |peer, link| {
            if link.connection.is_garbled() || link.is_suspect(now) {
                suspect = Some(peer);
            }
            let waiting = link.connection.unsent_bytes();
            let is_urged = link.coalescer.is_holding() && link.coalescer.poll(waiting, monotonic_nanoseconds);
            if is_urged || link.deadline.is_some_and(|at| now >= at) {
                (has_traffic, has_waiting_bytes) = (true, has_waiting_bytes || waiting > 0);
            }
            is_urged
        });
        hub.retire_idle();
        if has_traffic {
            self.hand_over(hub, has_waiting_bytes);
        } else {
            drop(hub);
        }
        suspect.into_iter().for_each(|peer| self.examine(peer));
    }

    /// Cuts off a peer that sends no frames, or that runs and yet cannot be reached. Otherwise asks if it runs.
    #[cold]
    fn examine(&self, peer: Peer) {
        let (mut hub, rank) = (lock(&self.hub), self.port.name(peer).rank);
        let Some(link) = hub.activate(peer) else { return };
        let cause = if link.connection.is_garbled() {
            Fault::BadFrame(rank).to_string()
        } else if link.pongs >= self.silence_seconds {
            format!(
                "rank {rank} runs, but has answered no datagram for {} s and is cut off; let UDP through, or set \
                 AMRING_TRANSPORT=tcp",
                self.silence_seconds
            )
        } else {
            link.await_pong();
            let ping = agent::note(agent::PING, &hub, peer);
            drop(hub);
            return self.port.send(peer, ping);
        };
        link.is_closed = true;
        hub.draining.add(peer);
        drop(hub);
        self.port.cut_off_because(peer, cause);
    }
}

// SAFETY: windows and batches lie in a link's pages, which the hub keeps until the peer is forgotten. A
// connection never writes a window's room or a batch, whichever thread calls it.
#[allow(unsafe_code)]
unsafe impl Channel for Udp {
    fn capabilities(&self, _peer: Peer) -> Capabilities {
        CAPABILITIES
    }

    fn forget(&mut self, peer: Peer) -> bool {
        // A round in progress would lose its place among the active peers.
        self.cursor = None;
        self.port.forget(peer, Topic::Udp, || lock(&self.hub).clear(peer))
    }

    fn reserve(&mut self, peer: Peer, lane: Lane, payload_bytes: usize, window: &mut TxBuffer) -> bool {
        let mut hub = lock(&self.hub);
        let Some(link) = &mut hub.links[peer.index()] else {
            self.connect(hub, peer);
            return self.reserve(peer, lane, payload_bytes, window);
        };
        // Frames that come before the peer's address wait in the link, and the agent sends them.
        if link.is_closed {
            return false;
        }
        let is_lent = link.connection.reserve(lane, payload_bytes, window);
        let waiting = link.connection.unsent_bytes();
        if waiting >= if is_lent { BURST_BYTES } else { 1 } {
            let now = monotonic_nanoseconds();
            let has_waiting_bytes =
                hub.pump(now, peer, if is_lent { Flush::WholeDatagrams } else { Flush::All });
            self.hand_over(hub, has_waiting_bytes);
        }
        is_lent
    }

    fn kick(&mut self, peer: Peer, lane: Lane, window: &mut TxBuffer) {
        let mut hub = lock(&self.hub);
        let Some(link) = hub.activate(peer) else { return };
        link.connection.publish(lane, window.cursor());
        if link.coalescer.is_holding() {
            return;
        }
        let has_waiting_bytes = link.coalescer.hold(monotonic_nanoseconds) || {
            // A round that ran out of budget may be long past, but a reply comes from its handler.
            let now = self.read_at.filter(|_| lane == Lane::Reply).unwrap_or_else(monotonic_nanoseconds);
            let has_waiting_bytes = hub.pump(now, peer, Flush::All);
            hub.activate(peer).into_iter().for_each(|link| link.coalescer.sent(monotonic_nanoseconds));
            has_waiting_bytes
        };
        self.hand_over(hub, has_waiting_bytes);
    }

    fn receive(&mut self) -> Option<Event> {
        let mut hub = lock(&self.hub);
        let mut cursor = self.cursor.take().unwrap_or_else(|| {
            self.read_at = hub.read();
            0
        });
        while let Some(&peer) = hub.active.get(cursor / 2) {
            let lane = Lane::BOTH[cursor % 2];
            cursor += 1;
            let Some(link) = hub.links[peer.index()].as_mut().filter(|link| !link.is_closed) else {
                continue;
            };
            if let Some(batch) = link.connection.batch(peer, lane) {
                link.coalescer.heard();
                self.cursor = Some(cursor);
                return Some(Event::Frames(batch));
            }
        }
        let read_at = self.read_at.take();
        self.end_round(hub, read_at)
    }

    fn release(&mut self, batch: &RxBatch, consumed: Consumed) {
        let mut hub = lock(&self.hub);
        if consumed.bytes > 0
            && let Some(link) = hub.activate(batch.peer)
        {
            link.connection.release(batch.lane, consumed.bytes);
            link.reschedule();
            hub.draining.progress(batch.peer);
            self.hand_over(hub, false);
        }
    }

    fn disconnect(&mut self, peer: Peer) {
        lock(&self.hub).activate(peer).into_iter().for_each(|link| link.is_closed = true);
        self.port.cut_off_because(peer, Fault::BadFrame(self.port.name(peer).rank));
    }

    fn count_into(&mut self, meters: Meters) {
        lock(&self.hub).meters = meters;
    }

    fn arm(&mut self) -> Option<u64> {
        let mut hub = lock(&self.hub);
        // Only now, since a socket in an epoll set slows every datagram.
        let is_watched = hub.is_armed || self.port.waiter.add(&*hub.socket, 0).is_ok();
        (self.cursor, hub.is_armed, hub.rounds) = (None, is_watched, ROUNDS_PER_LOOK - 1);
        let timeout = hub.flush();
        let nap = if is_watched { None } else { Some(NAP_NS) };
        [timeout, nap, (!hub.draining.is_empty()).then_some(0)].into_iter().flatten().min()
    }

    fn disarm(&mut self) {
        let mut hub = lock(&self.hub);
        if std::mem::take(&mut hub.is_armed) {
            self.port.waiter.remove(&*hub.socket);
        }
    }

    fn reserve_payload(&mut self, _peer: Peer, _lane: Lane, _bytes: usize) -> Option<(u32, Span)> {
        None
    }

    fn rma(&mut self) -> Option<&mut dyn Rma> {
        None
    }

    fn shared_map(&mut self) -> Option<&mut dyn SharedMap> {
        None
    }
}

/// Keeps answering and retransmitting until every peer has what was sent to it, or needs it no more.
impl Drop for Udp {
    fn drop(&mut self) {
        if !self.port.is_forked() {
            lock(&self.hub).leave();
            linger(self.port.linger(), || lock(&self.hub).has_delivered());
        }
    }
}
