//! What the endpoint and the service thread share of a connection, and which of them is to write next.
//!
//! The endpoint writes for as long as it keeps calling. Whenever it leaves something unwritten, it enlists
//! the link with the service thread, which looks at each tick whether it has to take over.

use super::sender::Sender;
use super::wire::Regions;
use crate::control::ControlHandle;
use crate::sys::error::StartError;
use crate::sys::{lock, monotonic_nanoseconds};
use amring_core::Peer;
use amring_core::conn::TICK;
use amring_core::driver::{Lane, TxBuffer};
use rustix::event::epoll::EventFlags;
use std::collections::hash_map::{Entry, HashMap};
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// What the service thread waits for on a link's behalf.
#[derive(Clone, Copy, PartialEq, Eq)]
enum HandOver {
    None,
    Tick,
    Room,
}

pub(super) struct Writing {
    pub sender: Sender,
    hand_over: HandOver,
    /// The endpoint has tried to write since the last tick, and so will probably try again.
    is_attended: bool,
}

/// The links that have been enlisted since the service thread last looked.
#[derive(Default)]
struct Enlisted {
    links: Vec<Link>,
    is_ticking: bool,
}

#[derive(Clone)]
pub(super) struct Link(Arc<Mutex<Writing>>);

/// What all of a driver's links share.
pub(super) struct Shared {
    pub control: ControlHandle,
    pub regions: Arc<Mutex<Regions>>,
    /// The driver is being dropped.
    pub is_closing: AtomicBool,
    /// Whichever thread first needs a link makes it. It outlasts a loss, since the core's closed transmit buffers
    /// still point into its outboxes.
    pub links: Mutex<HashMap<Peer, Link>>,
    enlisted: Mutex<Enlisted>,
}

impl Shared {
    pub fn new(control: ControlHandle) -> Self {
        let (regions, links, enlisted) = Default::default();
        Self { control, regions, is_closing: AtomicBool::new(false), links, enlisted }
    }

    pub fn link(&self, peer: Peer) -> Result<Link, StartError> {
        Ok(match lock(&self.links).entry(peer) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => {
                let sender = Sender::new(self.regions.clone(), self.control.waiter.waker.clone())?;
                let writing = Writing { sender, hand_over: HandOver::None, is_attended: false };
                entry.insert(Link(Arc::new(Mutex::new(writing)))).clone()
            }
        })
    }
}

impl Link {
    /// Gives it its socket, unless it has been closed, and writes what has gathered.
    pub fn connect(&self, socket: Arc<OwnedFd>, shared: &Shared) {
        let mut writing = self.lock();
        if std::mem::take(&mut writing.sender.is_connecting) {
            writing.sender.socket = Some(socket);
            writing.sender.pump();
            self.enlist(&mut writing, shared);
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, Writing> {
        lock(&self.0)
    }

    /// Writes, on the endpoint's thread. False if something is left.
    pub fn pump(&self, writing: &mut Writing, shared: &Shared) -> bool {
        writing.is_attended = !writing.sender.pump();
        if writing.is_attended {
            self.enlist(writing, shared);
        }
        !writing.is_attended
    }

    /// Writes only if there is no room otherwise. Returns whether something is left, and whether it reserved.
    pub fn reserve(
        &self,
        lane: Lane,
        bytes: usize,
        tx_buffer: &mut TxBuffer,
        shared: &Shared,
    ) -> (bool, bool) {
        let mut writing = self.lock();
        if writing.sender.reserve(lane, bytes, tx_buffer) {
            return (false, true);
        }
        let is_written = self.pump(&mut writing, shared);
        let is_reserved = writing.sender.reserve(lane, bytes, tx_buffer);
        if !is_reserved && !is_written {
            writing.sender.refuse();
        }
        (!is_written, is_reserved)
    }

    /// Sends the frame that was just published, or begins to hold. True if something is left.
    pub fn kick(&self, lane: Lane, tx_buffer: &mut TxBuffer, shared: &Shared) -> bool {
        let mut writing = self.lock();
        if writing.sender.coalescer.hold(monotonic_nanoseconds) {
            self.enlist(&mut writing, shared);
            return true;
        }
        let is_written = self.pump(&mut writing, shared);
        writing.sender.coalescer.sent(monotonic_nanoseconds);
        // This takes an empty outbox back to its start.
        writing.sender.reserve(lane, 0, tx_buffer);
        !is_written
    }

    /// Writes what is due, or `everything`. True if something is left.
    pub fn poll(&self, everything: bool, shared: &Shared) -> bool {
        let mut writing = self.lock();
        if everything {
            writing.sender.coalescer.end_hold();
        }
        let waiting = writing.sender.waiting_bytes();
        let is_written =
            writing.sender.coalescer.poll(waiting, monotonic_nanoseconds) && self.pump(&mut writing, shared);
        writing.is_attended &= !everything;
        !is_written || writing.sender.coalescer.is_holding()
    }

    fn enlist(&self, writing: &mut Writing, shared: &Shared) {
        let before = std::mem::replace(&mut writing.hand_over, HandOver::Tick);
        if before != HandOver::Tick {
            let mut enlisted = lock(&shared.enlisted);
            enlisted.links.extend((before == HandOver::None).then(|| self.clone()));
            if !std::mem::replace(&mut enlisted.is_ticking, true) {
                drop(enlisted);
                shared.control.wake_service();
            }
        }
    }

    /// The service thread's turn, which `is_due` unless something else woke it.
    fn serve(&self, is_due: bool, control: &ControlHandle) -> HandOver {
        let Ok(mut writing) = self.0.try_lock() else { return HandOver::Tick };
        if writing.hand_over == HandOver::Tick && !is_due {
            return HandOver::Tick;
        }
        let (has_held, is_attended) =
            (writing.sender.coalescer.tick(), std::mem::take(&mut writing.is_attended));
        let is_written = (has_held || !is_attended) && writing.sender.pump();
        let watch = |socket: &Arc<OwnedFd>| control.tick_when(socket, EventFlags::OUT).is_ok();
        writing.hand_over = match &writing.sender.socket {
            None => HandOver::None,
            _ if has_held || is_attended => HandOver::Tick,
            _ if is_written => HandOver::None,
            Some(socket) if watch(socket) => HandOver::Room,
            Some(_) => HandOver::Tick,
        };
        writing.hand_over
    }
}

/// The service thread's side.
#[derive(Default)]
pub(super) struct Flusher {
    links: Vec<Link>,
    next_tick: Option<Instant>,
}

impl Flusher {
    /// Makes room for every link, so that enlisting one never allocates.
    pub fn reserve(&mut self, shared: &Shared) {
        let links = lock(&shared.links).len();
        self.links.reserve(links);
        lock(&shared.enlisted).links.reserve(links);
    }

    pub fn tick(&mut self, shared: &Shared) -> Option<Duration> {
        let mut enlisted = lock(&shared.enlisted);
        self.links.append(&mut enlisted.links);
        enlisted.is_ticking = false;
        drop(enlisted);
        let mut needs_tick = false;
        let is_due = self.next_tick.take_if(|next| *next <= Instant::now()).is_some();
        self.links.retain(|link| {
            let hand_over = link.serve(is_due, &shared.control);
            needs_tick |= hand_over == HandOver::Tick;
            hand_over != HandOver::None
        });
        if !needs_tick {
            self.next_tick = None;
            return None;
        }
        lock(&shared.enlisted).is_ticking = true;
        let now = Instant::now();
        Some(self.next_tick.get_or_insert(now + TICK).saturating_duration_since(now))
    }
}
