//! The verbs driver, for InfiniBand and RoCE: frames as sends to a shared receive queue, and transfers as RDMA.
//!
//! | Module | Job |
//! |---|---|
//! | `sys`, `context`, `queues` | The library, and its objects with their lifetimes |
//! | `device`, `probe` | Choosing a port, and finding out whether it reaches the job |
//! | `driver_state`, `connection`, `resources` | The state of all peers, of one, and what they share |
//! | `sender`, `receive`, `credit` | Frames as packets, and how many may be sent |
//! | `engine`, `piece`, `regions` | Puts, gets and atomics, and their keys |
//! | `send_queue`, `bounce` | Room for work requests, and for bytes that the device cannot reach |
//! | `loss` | How connections end |
//! | `round`, `control_handler` | The endpoint's polls, and the service thread's part |

mod bounce;
mod connection;
mod context;
mod control_handler;
mod credit;
mod device;
mod driver_state;
mod engine;
mod loss;
mod piece;
mod probe;
mod queues;
mod receive;
mod regions;
mod resources;
mod round;
mod send_queue;
mod sender;
mod sys;

pub(crate) use probe::{Invitation, Probe};

use crate::control::ControlHandle;
use crate::drivers::{PAYLOAD_BYTES_MAX, VERBS_TOPIC};
use crate::settings::Settings;
use crate::sys::diagnostic::{report, warn};
use crate::sys::error::StartError;
use crate::sys::{linger, lock, monotonic_nanoseconds};
use amring_core::driver::{
    Channel, Consumed, Event, Lane, Meters, Posted, RegionId, Rma, RxBatch, SharedMap, Transfer, TxBuffer,
    frame_bytes_max,
};
use amring_core::{Atomic, Capabilities, Error, Fault, Features, Peer, Resource, Span};
use control_handler::{HandOver, VerbsControlHandler};
use driver_state::{DeferredAction, DriverState};
use resources::Resources;
use round::Round;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// How long an endpoint sleeps if its completions cannot wake it.
const NAP_NS: u64 = 1_000_000;

pub(crate) fn describe(has_atomics: bool) -> Capabilities {
    let atomics = if has_atomics { Features::NIC_ATOMICS } else { Features::empty() };
    Capabilities {
        name: "verbs",
        payload_bytes_max: PAYLOAD_BYTES_MAX,
        features: Features::OFFLOAD | atomics,
    }
}

/// Whether the kernel has a device at all, which is far quicker to learn than by loading the library.
pub(crate) fn is_present() -> bool {
    let is_device = |entry: std::fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b"uverbs");
    std::fs::read_dir("/dev/infiniband").is_ok_and(|entries| entries.flatten().any(is_device))
}

/// What the endpoint and the service thread share.
struct Locked {
    driver: DriverState,
    round: Round,
    hand_over: HandOver,
    /// The endpoint has polled since the last tick, and so will probably poll again.
    is_attended: bool,
    is_armed: bool,
}

pub(crate) struct Verbs {
    /// Empty once the driver has been dropped, which the control handler may outlive.
    state: Arc<Mutex<Option<Locked>>>,
    control: ControlHandle,
    has_atomics: bool,
    has_warned: bool,
}

impl Verbs {
    pub fn new(control: &ControlHandle, settings: &Settings, has_atomics: bool) -> Result<Self, StartError> {
        let device = device::Device::open(settings)?;
        let resources = Resources::new(device, settings, control.size(), control.peers_max(), has_atomics)?;
        control.waiter.add(resources.completions.channel(), 0)?;
        let driver = DriverState::new(control, resources);
        let state = Locked {
            driver,
            round: Round::default(),
            hand_over: HandOver::None,
            is_attended: false,
            is_armed: false,
        };
        let state = Arc::new(Mutex::new(Some(state)));
        control.serve(VERBS_TOPIC, Box::new(VerbsControlHandler(state.clone())));
        control.wake_service();
        Ok(Self { state, control: control.clone(), has_atomics, has_warned: false })
    }

    /// Runs `work` under the lock. Whatever it leaves unsent, the service thread is ready to take over.
    #[inline(always)]
    fn locked<T>(&self, work: impl FnOnce(&mut Locked) -> T) -> T {
        let mut guard = lock(&self.state);
        let Some(state) = &mut *guard else { unreachable!("only dropping takes the state") };
        let result = work(state);
        let needs_hand_over =
            !state.driver.busy.is_empty() && matches!(state.hand_over, HandOver::None | HandOver::Completion);
        if needs_hand_over || !state.driver.deferred.is_empty() {
            state.hand_over = if needs_hand_over { HandOver::Requested } else { state.hand_over };
            let deferred = std::mem::take(&mut state.driver.deferred);
            drop(guard);
            self.run_deferred(needs_hand_over, deferred);
        }
        result
    }

    /// The control plane calls the control handler under a lock of its own, so ours is not held.
    #[cold]
    fn run_deferred(&self, needs_hand_over: bool, deferred: Vec<DeferredAction>) {
        if needs_hand_over {
            self.control.wake_service();
        }
        for action in deferred {
            match action {
                DeferredAction::Send(peer, message) => self.control.send(peer, message),
                DeferredAction::Abort => self.control.abort(1),
            }
        }
    }

    fn start(&mut self, transfer: &Transfer, atomic: Option<Atomic<u64>>) -> Posted {
        self.locked(|Locked { driver, .. }| {
            let Some((connection, resources)) = driver.reach(transfer.peer) else { return Posted::Full };
            let Some(open) = &mut connection.open else { return Posted::Full };
            let answer = open.engine.start(transfer, atomic, resources);
            if answer == Posted::Started && open.engine.is_gathering() {
                driver.enlist(transfer.peer);
            } else {
                driver.send(transfer.peer);
            }
            answer
        })
    }
}

// SAFETY: transmit buffers lie in a connection's outboxes, which are kept until the core has forgotten the peer. A
// batch lies in a receive buffer, which is posted again only after its release, or in an inbox, which until then only
// grows.
#[allow(unsafe_code)]
unsafe impl Channel for Verbs {
    fn capabilities(&self, _peer: Peer) -> Capabilities {
        describe(self.has_atomics)
    }

    fn forget(&mut self, peer: Peer) -> bool {
        self.control.forget(peer, VERBS_TOPIC, || self.locked(|state| state.driver.forget(peer)))
    }

    fn reserve(&mut self, peer: Peer, lane: Lane, payload_bytes: usize, tx_buffer: &mut TxBuffer) -> bool {
        self.locked(|Locked { driver, .. }| {
            let mut reserve = |driver: &mut DriverState| {
                let bytes = frame_bytes_max(payload_bytes);
                driver
                    .reach(peer)
                    .is_some_and(|(connection, _)| connection.sender.reserve(lane, bytes, tx_buffer))
            };
            reserve(driver) || {
                driver.send(peer);
                reserve(driver)
            }
        })
    }

    fn kick(&mut self, peer: Peer, lane: Lane, tx_buffer: &mut TxBuffer) {
        self.locked(|Locked { driver, .. }| {
            if driver
                .connection(peer)
                .is_some_and(|(connection, _)| connection.sender.coalescer.hold(monotonic_nanoseconds))
            {
                return driver.enlist(peer);
            }
            driver.send_latest(peer, lane);
            if let Some((connection, _)) = driver.connection(peer) {
                connection.sender.coalescer.sent(monotonic_nanoseconds);
                // This takes an empty outbox back to its start.
                connection.sender.reserve(lane, 0, tx_buffer);
            }
        });
    }

    fn receive(&mut self) -> Option<Event> {
        self.locked(|state| {
            state.is_attended = true;
            state.round.next(&mut state.driver)
        })
    }

    fn release(&mut self, batch: &RxBatch, consumed: Consumed) {
        self.locked(|state| round::release(&mut state.driver, batch, consumed.bytes));
    }

    fn disconnect(&mut self, peer: Peer) {
        self.locked(|state| state.driver.abandon(peer));
        report(self.control.me().rank, Fault::BadFrame(self.control.name(peer).rank));
        self.control.cut_off(peer);
    }

    fn arm(&mut self) -> Option<u64> {
        self.locked(|Locked { driver, round, is_armed, .. }| {
            driver.resources.completions.clear();
            *is_armed = driver.resources.completions.arm().is_ok();
            // Only later completions wake the endpoint, and a round takes only some of the earlier ones.
            driver.drain();
            round.restart(driver);
            if driver.draining.is_empty() { (!*is_armed).then_some(NAP_NS) } else { Some(0) }
        })
    }

    fn disarm(&mut self) {
        self.locked(|state| {
            state.is_armed = false;
            state.driver.resources.completions.clear();
        });
    }

    fn reserve_payload(&mut self, _peer: Peer, _lane: Lane, _bytes: usize) -> Option<(u32, Span)> {
        None
    }

    fn count_into(&mut self, _meters: Meters) {}

    fn rma(&mut self) -> Option<&mut dyn Rma> {
        Some(self)
    }

    fn shared_map(&mut self) -> Option<&mut dyn SharedMap> {
        None
    }
}

// SAFETY: zero-copy memory is used under the lock or by a queue pair, which is destroyed before its peer's loss is
// reported.
#[allow(unsafe_code)]
unsafe impl Rma for Verbs {
    fn register(&mut self, region: RegionId, memory: Span) -> Result<(), Error> {
        let exposed = self.locked(|state| {
            let Resources { regions, device, .. } = &mut state.driver.resources;
            regions.register(device, region, memory)
        });
        let rank = self.control.me().rank;
        let failure = exposed.map_err(|why| report(rank, why)).or(Err(Error::Exhausted(Resource::Memory)))?;
        if let Some(why) = failure.filter(|_| !std::mem::replace(&mut self.has_warned, true)) {
            warn(
                rank,
                format_args!("{why}. Transfers to such memory go as messages, and need this rank to poll"),
            );
        }
        Ok(())
    }

    /// A transfer may have lent a span that happens to lie in the region, so this waits for the device to be
    /// done with those.
    fn deregister(&mut self, region: RegionId) {
        let Some(registration) = self.locked(|state| state.driver.resources.regions.deregister(region))
        else {
            return;
        };
        linger(Duration::MAX, || {
            self.locked(|Locked { driver, .. }| {
                driver.drain();
                let mut open =
                    driver.connections.iter().flatten().filter_map(|connection| connection.open.as_ref());
                !open.any(|open| open.engine.uses(&registration))
            })
        });
    }

    fn post(&mut self, transfer: &Transfer) -> Posted {
        self.start(transfer, None)
    }

    fn awaits_rkey(&mut self, peer: Peer) -> bool {
        self.locked(|Locked { driver, .. }| {
            let open = driver.connection(peer).and_then(|(connection, _)| connection.open.as_ref());
            open.is_some_and(|open| open.engine.awaits_rkey())
        })
    }

    fn post_atomic(&mut self, get: &Transfer, atomic: Atomic<u64>) -> Posted {
        self.start(get, Some(atomic))
    }

    fn abandon_atomics(&mut self, peer: Peer) {
        self.locked(|state| state.driver.abandon(peer));
    }
}

impl Drop for Verbs {
    /// Delivers what was accepted. A forked child shares its parent's queues, and so leaves them alone.
    fn drop(&mut self) {
        if self.control.is_forked() {
            return std::mem::forget(self.state.clone());
        }
        linger(self.control.linger(), || {
            self.locked(|Locked { driver, .. }| {
                driver.drain();
                let mut is_done = true;
                for peer in (0..driver.connections.len() as u32).map(Peer) {
                    is_done &= driver.connection(peer).is_none_or(|(connection, _)| connection.take_leave());
                    driver.send(peer);
                }
                is_done
            })
        });
        if let Some(Locked { driver, .. }) = lock(&self.state).take() {
            self.control.waiter.remove(driver.resources.completions.channel());
            self.control.cancel_tick(driver.resources.completions.channel());
            self.control.cancel_tick(driver.resources.device.context.incidents());
        }
    }
}
