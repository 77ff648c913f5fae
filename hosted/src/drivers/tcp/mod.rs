//! The TCP driver.
//!
//! Two endpoints have one connection, made when either first needs it (`control_handler`). It carries chunks (`wire`)
//! of either lane's frames, and of the data of long puts and gets. The endpoint reads (`round`, `watch`,
//! `receiver`); it and the service thread write (`link`, `sender`).

mod control_handler;
#[cfg(fuzzing)]
pub mod fuzzing;
mod link;
mod receiver;
mod round;
mod sender;
mod stall;
mod watch;
mod wire;

use crate::control::ControlHandle;
use crate::drivers::net::Draining;
use crate::drivers::{PAYLOAD_BYTES_MAX, TCP_TOPIC};
use crate::sys;
use crate::sys::error::{Doing, StartError};
use crate::sys::{Mailbox, linger, lock};
use amring_core::driver::{
    Channel, Consumed, Event, Lane, Local, Meters, Posted, RegionId, Rma, RxBatch, SharedMap, Transfer,
    TxBuffer, frame_bytes_max,
};
use amring_core::{Atomic, Capabilities, Error, Fault, Features, Peer, Span};
use control_handler::{News, TcpControlHandler};
use link::{Link, Shared};
use receiver::Receiver;
use sender::Bulk;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use watch::Watch;
use wire::Extent;

pub(crate) const CAPABILITIES: Capabilities =
    Capabilities { name: "tcp", payload_bytes_max: PAYLOAD_BYTES_MAX, features: Features::OFFLOAD };

/// Shorter puts and gets go as frames, which share system calls.
const OFFLOAD_BYTES_MIN: usize = 32 << 10;
/// The core sees no progress in the data of a transfer, so the driver keeps it awake this long after some.
const WAKEFUL_FOR: Duration = Duration::from_micros(200);

pub(crate) fn probe() -> Result<(), StartError> {
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).or_else(|_| TcpListener::bind((Ipv6Addr::LOCALHOST, 0)));
    listener.doing("listen on loopback").map(drop)
}

struct Connection {
    link: Link,
    receiver: Box<Receiver>,
    /// Whether it is in the driver's lists of that name.
    is_visited: bool,
    is_unwritten: bool,
    is_watched: bool,
}

enum Slot {
    Unknown,
    /// Frames gather in the link, and the control handler writes them once it has the socket.
    Asked(Link),
    Connected(Box<Connection>),
    Lost,
}

impl Slot {
    #[inline]
    fn connection(&mut self) -> Option<&mut Connection> {
        if let Self::Connected(connection) = self { Some(connection) } else { None }
    }
}

pub(crate) struct Tcp {
    slots: Vec<Slot>,
    /// The peers that this round has yet to visit, last first, and those that the next has to.
    visited: Vec<Peer>,
    left_over: Vec<Peer>,
    is_in_round: bool,
    /// The peers for which frames are held, or the socket was full.
    unwritten: Vec<Peer>,
    draining: Draining,
    watch: Watch,
    moved_bulk_at: Option<Instant>,
    news: Arc<Mailbox<News>>,
    shared: Arc<Shared>,
}

impl Tcp {
    pub fn new(control: &ControlHandle, silence_seconds: u32) -> Self {
        let shared = Arc::new(Shared::new(control.clone()));
        let news = Arc::new(Mailbox::new(control.waiter.waker.clone()));
        control.serve(TCP_TOPIC, Box::new(TcpControlHandler::new(&shared, news.clone(), silence_seconds)));
        let peers = control.peers_max() as usize;
        Self {
            slots: (0..peers).map(|_| Slot::Unknown).collect(),
            visited: Vec::with_capacity(peers),
            left_over: Vec::with_capacity(peers),
            is_in_round: false,
            unwritten: Vec::with_capacity(peers),
            draining: Draining::default(),
            watch: Watch::new(control.waiter.clone()),
            moved_bulk_at: None,
            news,
            shared,
        }
    }

    /// Runs `work` on the peer's link, asking for one if there is none. Its first result says whether it
    /// has left something unwritten.
    fn write<T>(&mut self, peer: Peer, work: impl FnOnce(&Link, &Shared) -> (bool, T)) -> Option<T> {
        let connection = match &mut self.slots[peer.index()] {
            Slot::Connected(connection) => connection,
            Slot::Asked(link) => return Some(work(link, &self.shared).1),
            Slot::Unknown => return Some(work(&self.ask(peer), &self.shared).1),
            Slot::Lost => return None,
        };
        let (is_unwritten, result) = work(&connection.link, &self.shared);
        if is_unwritten && !std::mem::replace(&mut connection.is_unwritten, true) {
            self.unwritten.push(peer);
        }
        Some(result)
    }

    #[cold]
    fn ask(&mut self, peer: Peer) -> Link {
        let link = self.shared.control.or_abort(self.shared.link(peer));
        self.slots[peer.index()] = Slot::Asked(link.clone());
        self.shared.control.send(peer, control_handler::wanted());
        link
    }

    /// Writes what is due; or, if the endpoint is about to sleep, everything.
    fn write_held(&mut self, everything: bool) {
        self.unwritten.retain(|peer| {
            let Some(connection) = self.slots[peer.index()].connection() else { return false };
            connection.is_unwritten = connection.link.poll(everything, &self.shared);
            connection.is_unwritten
        });
    }
}

// SAFETY: transmit buffers lie in a link's outboxes, which are kept until the peer is forgotten, and batches in a
// receiver's inboxes, which change only after their release; `Inbox::settle` aligns them.
#[allow(unsafe_code)]
unsafe impl Channel for Tcp {
    fn capabilities(&self, _peer: Peer) -> Capabilities {
        CAPABILITIES
    }

    fn forget(&mut self, peer: Peer) -> bool {
        self.shared.control.clone().forget(peer, TCP_TOPIC, || self.clear(peer))
    }

    fn reserve(&mut self, peer: Peer, lane: Lane, payload_bytes: usize, tx_buffer: &mut TxBuffer) -> bool {
        self.write(peer, |link, shared| link.reserve(lane, frame_bytes_max(payload_bytes), tx_buffer, shared))
            .unwrap_or(false)
    }

    fn kick(&mut self, peer: Peer, lane: Lane, tx_buffer: &mut TxBuffer) {
        self.write(peer, |link, shared| (link.kick(lane, tx_buffer, shared), ()));
    }

    fn receive(&mut self) -> Option<Event> {
        self.next_event()
    }

    fn release(&mut self, batch: &RxBatch, consumed: Consumed) {
        if let Some(connection) = self.slots[batch.peer.index()].connection()
            && connection.receiver.release(batch, consumed.bytes, &connection.link).is_err()
        {
            self.refuse(batch.peer);
        }
    }

    fn disconnect(&mut self, peer: Peer) {
        let control = &self.shared.control;
        control.cut_off_because(peer, Fault::BadFrame(control.name(peer).rank));
        self.close(peer);
    }

    fn arm(&mut self) -> Option<u64> {
        self.abandon_round();
        self.write_held(true);
        let is_wakeful = self.moved_bulk_at.is_some_and(|moved| moved.elapsed() < WAKEFUL_FOR);
        (is_wakeful || !self.draining.is_empty() || !self.watch.rest()).then_some(0)
    }

    fn reserve_payload(&mut self, _peer: Peer, _lane: Lane, _bytes: usize) -> Option<(u32, Span)> {
        None
    }

    fn count_into(&mut self, _meters: Meters) {}

    fn disarm(&mut self) {}

    fn rma(&mut self) -> Option<&mut dyn Rma> {
        Some(self)
    }

    fn shared_map(&mut self) -> Option<&mut dyn SharedMap> {
        None
    }
}

// SAFETY: a zero-copy span is used under the link's lock or by the receiver, and not after `Sender::close`. A region
// is used under its own lock.
#[allow(unsafe_code)]
unsafe impl Rma for Tcp {
    fn register(&mut self, region: RegionId, memory: Span) -> Result<(), Error> {
        lock(&self.shared.regions).0.insert(region, memory);
        Ok(())
    }

    fn deregister(&mut self, region: RegionId) {
        lock(&self.shared.regions).0.remove(&region);
    }

    fn post(&mut self, transfer: &Transfer) -> Posted {
        let &Transfer { ticket, peer, is_put, region, offset, local: Local::ZeroCopy(local) } = transfer
        else {
            return Posted::Declined;
        };
        if local.len() < OFFLOAD_BYTES_MIN {
            return Posted::Declined;
        }
        let bulk = Bulk {
            ticket,
            is_put,
            remote: Extent { region, offset, len: local.len() as u64 },
            local,
            moved: 0,
        };
        let started = self.write(peer, |link, shared| {
            let mut writing = link.lock();
            let started = writing.sender.start(bulk);
            (started && !link.pump(&mut writing, shared), started)
        });
        if started == Some(true) { Posted::Started } else { Posted::Full }
    }

    fn awaits_rkey(&mut self, _peer: Peer) -> bool {
        false
    }

    fn post_atomic(&mut self, _get: &Transfer, _atomic: Atomic<u64>) -> Posted {
        Posted::Declined
    }

    fn abandon_atomics(&mut self, _peer: Peer) {}
}

impl Drop for Tcp {
    /// Delivers what was accepted. A forked child only closes its copies of the sockets.
    fn drop(&mut self) {
        if self.shared.control.is_forked() {
            return;
        }
        let mut open: Vec<Link> = lock(&self.shared.links).values().cloned().collect();
        linger(self.shared.control.linger(), || {
            open.iter()
                .map(Link::lock)
                .all(|mut writing| !writing.sender.is_connecting || writing.sender.waiting_bytes() == 0)
        });
        self.shared.is_closing.store(true, Ordering::SeqCst);
        linger(self.shared.control.linger(), || {
            open.retain(|link| {
                let sender = &mut link.lock().sender;
                let is_done = sender.is_connecting
                    || (sender.pump() && sender.socket.as_ref().is_none_or(sys::socket::has_delivered));
                if is_done {
                    sender.close();
                }
                !is_done
            });
            open.is_empty()
        });
        open.iter().for_each(|link| link.lock().sender.close());
    }
}
