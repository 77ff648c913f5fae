//! The UDP driver: one socket that all of an endpoint's peers send to, over the core's reliable delivery.
//!
//! | Module | Job |
//! |---|---|
//! | `driver_state`, `link` | The state of all peers and of one, under a lock shared with the service thread |
//! | `control_handler` | Connecting to peers; acknowledging, flushing and retransmitting while the application computes |
//! | `envelope`, `mtu` | Whose a datagram is, and how long it may be |
//! | `gso_batch`, `socket` | Batched system calls, with segmentation offload |

mod control_handler;
mod driver_state;
mod envelope;
#[cfg(fuzzing)]
pub mod fuzzing;
mod gso_batch;
mod link;
mod mtu;
mod socket;

use crate::control::ControlHandle;
use crate::drivers::{PAYLOAD_BYTES_MAX, UDP_TOPIC};
use crate::settings::Settings;
use crate::sys::error::StartError;
use crate::sys::{linger, lock, monotonic_nanoseconds};
use amring_core::driver::{Channel, Consumed, Event, Lane, Meters, Rma, RxBatch, SharedMap, TxBuffer};
use amring_core::{Capabilities, Fault, Features, Peer, Span};
use control_handler::UdpControlHandler;
use driver_state::DriverState;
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
    driver: Arc<Mutex<DriverState>>,
    /// How far this round has come through the active peers, counting lanes.
    cursor: Option<usize>,
    /// When this round's datagrams were read. It is near enough for what answers them.
    read_at: Option<u64>,
    control: ControlHandle,
    silence_seconds: u32,
}

impl Udp {
    pub fn new(control: &ControlHandle, settings: &Settings) -> Result<Self, StartError> {
        let socket = Arc::new(Socket::new(control.spans_hosts())?);
        let driver = Arc::new(Mutex::new(DriverState::new(socket, control.peers_max() as usize)?));
        control.serve(
            UDP_TOPIC,
            Box::new(UdpControlHandler {
                driver: Arc::downgrade(&driver),
                control: control.clone(),
                is_watching: false,
            }),
        );
        Ok(Self {
            driver,
            cursor: None,
            read_at: None,
            control: control.clone(),
            silence_seconds: settings.silence_seconds,
        })
    }

    /// Unlocks the driver state after traffic, with the service thread ready to take over.
    #[inline]
    fn hand_over(&self, mut driver: MutexGuard<'_, DriverState>, has_waiting_bytes: bool) {
        if driver.request_hand_over(has_waiting_bytes) {
            drop(driver);
            self.control.wake_service();
        }
    }

    /// The driver state is unlocked before any control message is sent, since the control plane calls the control
    /// handler under a lock of its own.
    #[cold]
    fn connect(&self, mut driver: MutexGuard<'_, DriverState>, peer: Peer) {
        let message =
            driver.connect(peer).map(|()| control_handler::message(control_handler::OFFER, &driver, peer));
        drop(driver);
        self.control.send(peer, self.control.or_abort(message));
    }

    /// Does what is due at the end of a round, and reports `Lost` once a dead peer's frames are drained.
    #[inline]
    fn end_round(&self, mut driver: MutexGuard<'_, DriverState>, read_at: Option<u64>) -> Option<Event> {
        driver.rounds = driver.rounds.wrapping_add(1);
        let loss = if driver.draining.is_empty() { None } else { driver.take_drained_loss() };
        let is_time_to_look = driver.rounds.is_multiple_of(ROUNDS_PER_LOOK);
        if !driver.active.is_empty() && (is_time_to_look || driver.has_work_by(read_at.unwrap_or(0))) {
            self.attend(driver, read_at);
        }
        loss.map(Event::Lost)
    }

    /// Sends what is due, and looks for peers that are not well.
    #[inline(never)]
    fn attend(&self, mut driver: MutexGuard<'_, DriverState>, read_at: Option<u64>) {
        let now = read_at.unwrap_or_else(monotonic_nanoseconds);
        let (mut has_traffic, mut has_waiting_bytes, mut suspect) = (false, false, None);
        driver.pump_active(now, |peer, link| {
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
        driver.retire_idle();
        if has_traffic {
            self.hand_over(driver, has_waiting_bytes);
        } else {
            drop(driver);
        }
        suspect.into_iter().for_each(|peer| self.examine(peer));
    }

    /// Cuts off a peer that sends no frames, or that runs and yet cannot be reached. Otherwise asks if it runs.
    #[cold]
    fn examine(&self, peer: Peer) {
        let (mut driver, rank) = (lock(&self.driver), self.control.name(peer).rank);
        let Some(link) = driver.activate(peer) else { return };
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
            let ping = control_handler::message(control_handler::PING, &driver, peer);
            drop(driver);
            return self.control.send(peer, ping);
        };
        link.is_closed = true;
        driver.draining.add(peer);
        drop(driver);
        self.control.cut_off_because(peer, cause);
    }
}

// SAFETY: transmit buffers and batches lie in a link's pages, which the driver state keeps until the peer is
// forgotten. A connection never writes a transmit buffer's room or a batch, whichever thread calls it.
#[allow(unsafe_code)]
unsafe impl Channel for Udp {
    fn capabilities(&self, _peer: Peer) -> Capabilities {
        CAPABILITIES
    }

    fn forget(&mut self, peer: Peer) -> bool {
        // A round in progress would lose its place among the active peers.
        self.cursor = None;
        self.control.forget(peer, UDP_TOPIC, || lock(&self.driver).clear(peer))
    }

    fn reserve(&mut self, peer: Peer, lane: Lane, payload_bytes: usize, tx_buffer: &mut TxBuffer) -> bool {
        let mut driver = lock(&self.driver);
        let Some(link) = &mut driver.links[peer.index()] else {
            self.connect(driver, peer);
            return self.reserve(peer, lane, payload_bytes, tx_buffer);
        };
        // Frames that come before the peer's address wait in the link, and the control handler sends them.
        if link.is_closed {
            return false;
        }
        let is_lent = link.connection.reserve(lane, payload_bytes, tx_buffer);
        let waiting = link.connection.unsent_bytes();
        if waiting >= if is_lent { BURST_BYTES } else { 1 } {
            let now = monotonic_nanoseconds();
            let has_waiting_bytes =
                driver.pump(now, peer, if is_lent { Flush::WholeDatagrams } else { Flush::All });
            self.hand_over(driver, has_waiting_bytes);
        }
        is_lent
    }

    fn kick(&mut self, peer: Peer, lane: Lane, tx_buffer: &mut TxBuffer) {
        let mut driver = lock(&self.driver);
        let Some(link) = driver.activate(peer) else { return };
        link.connection.publish(lane, tx_buffer.cursor());
        if link.coalescer.is_holding() {
            return;
        }
        let has_waiting_bytes = link.coalescer.hold(monotonic_nanoseconds) || {
            // A round that ran out of budget may be long past, but a reply comes from its handler.
            let now = self.read_at.filter(|_| lane == Lane::Reply).unwrap_or_else(monotonic_nanoseconds);
            let has_waiting_bytes = driver.pump(now, peer, Flush::All);
            driver.activate(peer).into_iter().for_each(|link| link.coalescer.sent(monotonic_nanoseconds));
            has_waiting_bytes
        };
        self.hand_over(driver, has_waiting_bytes);
    }

    fn receive(&mut self) -> Option<Event> {
        let mut driver = lock(&self.driver);
        let mut cursor = self.cursor.take().unwrap_or_else(|| {
            self.read_at = driver.read();
            0
        });
        while let Some(&peer) = driver.active.get(cursor / 2) {
            let lane = Lane::BOTH[cursor % 2];
            cursor += 1;
            let Some(link) = driver.links[peer.index()].as_mut().filter(|link| !link.is_closed) else {
                continue;
            };
            if let Some(batch) = link.connection.batch(peer, lane) {
                link.coalescer.heard();
                self.cursor = Some(cursor);
                return Some(Event::Frames(batch));
            }
        }
        let read_at = self.read_at.take();
        self.end_round(driver, read_at)
    }

    fn release(&mut self, batch: &RxBatch, consumed: Consumed) {
        let mut driver = lock(&self.driver);
        if consumed.bytes > 0
            && let Some(link) = driver.activate(batch.peer)
        {
            link.connection.release(batch.lane, consumed.bytes);
            link.reschedule();
            driver.draining.progress(batch.peer);
            self.hand_over(driver, false);
        }
    }

    fn disconnect(&mut self, peer: Peer) {
        lock(&self.driver).activate(peer).into_iter().for_each(|link| link.is_closed = true);
        self.control.cut_off_because(peer, Fault::BadFrame(self.control.name(peer).rank));
    }

    fn count_into(&mut self, meters: Meters) {
        lock(&self.driver).meters = meters;
    }

    fn arm(&mut self) -> Option<u64> {
        let mut driver = lock(&self.driver);
        // Only now, since a socket in an epoll set slows every datagram.
        let is_watched = driver.is_armed || self.control.waiter.add(&*driver.socket, 0).is_ok();
        (self.cursor, driver.is_armed, driver.rounds) = (None, is_watched, ROUNDS_PER_LOOK - 1);
        let timeout = driver.flush();
        let nap = if is_watched { None } else { Some(NAP_NS) };
        [timeout, nap, (!driver.draining.is_empty()).then_some(0)].into_iter().flatten().min()
    }

    fn disarm(&mut self) {
        let mut driver = lock(&self.driver);
        if std::mem::take(&mut driver.is_armed) {
            self.control.waiter.remove(&*driver.socket);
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
        if !self.control.is_forked() {
            lock(&self.driver).leave();
            linger(self.control.linger(), || lock(&self.driver).has_delivered());
        }
    }
}
