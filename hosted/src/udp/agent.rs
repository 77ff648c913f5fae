//! The driver's part on the service thread: meeting peers, and standing in for an endpoint that computes.

use super::envelope::Label;
use super::hub::Hub;
use super::train::Destination;
use crate::error::StartError;
use crate::mesh::{Agent, Note, Port, Topic, lock};
use crate::observe::monotonic_nanoseconds;
use amring_core::Peer;
use amring_core::conn::TICK;
use rustix::event::epoll::EventFlags;
use std::sync::{Mutex, Weak};
use std::time::Duration;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// How to reach the sender. The first asks for the second in return.
pub(super) const OFFER: u32 = 1;
const COUNTER_OFFER: u32 = 2;
/// Tells a peer that is stopped, and so answers nothing, from a path that carries no datagrams.
pub(super) const PING: u32 = 3;
const PONG: u32 = 4;

/// How many of the longest datagrams a socket's buffer should hold.
const BUFFERED_DATAGRAMS_MIN: usize = 32;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Body {
    what: u32,
    label: Label,
    port: u16,
    datagram_bytes_max: u16,
}

pub(super) fn note(what: u32, hub: &Hub, to: Peer) -> Note {
    let datagram_bytes_max =
        (hub.socket.buffer_bytes / BUFFERED_DATAGRAMS_MIN).try_into().unwrap_or(u16::MAX);
    Note::new(Topic::Udp, &Body { what, label: hub.label(to), port: hub.socket.port(), datagram_bytes_max })
}

pub(super) struct UdpAgent {
    /// The socket and the buffers go with the driver, which the mesh may outlive.
    pub hub: Weak<Mutex<Hub>>,
    pub port: Port,
    /// Whether the socket is in the service thread's epoll set.
    pub is_watching: bool,
}

impl Agent for UdpAgent {
    fn note(&mut self, from: Peer, note: Note) -> Result<Option<Note>, StartError> {
        let Some(hub) = self.hub.upgrade() else { return Ok(None) };
        let (body, mut hub): (Body, _) = (note.body(), lock(&hub));
        let answer = match body.what {
            OFFER | COUNTER_OFFER => {
                let address = hub.socket.address(note.path.map(|path| path.remote), body.port);
                hub.connect(from)?;
                if let Some(link) = hub.activate(from) {
                    link.open(Destination { address, label: body.label }, body.datagram_bytes_max.into());
                }
                self.port.waiter.waker.wake();
                (body.what == OFFER).then_some(COUNTER_OFFER)
            }
            PING => Some(PONG),
            PONG => {
                let now = monotonic_nanoseconds();
                hub.activate(from).into_iter().for_each(|link| link.take_pong(now));
                None
            }
            _ => {
                let rank = self.port.name(from).rank;
                return Err(StartError::new(format!(
                    "rank {rank} sent a note that the udp driver does not know"
                )));
            }
        };
        Ok(answer.map(|what| self::note(what, &hub, from)))
    }

    fn lost(&mut self, peer: Peer) {
        if let Some(hub) = self.hub.upgrade() {
            lock(&hub).draining.add(peer);
        }
        self.port.waiter.waker.wake();
    }

    /// While the endpoint has traffic of its own, this only looks in now and then, since waking for each
    /// datagram would take its core. Once it has none, every datagram and deadline wakes this thread.
    fn tick(&mut self) -> Option<Duration> {
        let hub = self.hub.upgrade()?;
        let Ok(mut hub) = hub.try_lock() else { return Some(TICK) };
        if hub.drain() && hub.is_armed {
            self.port.waiter.waker.wake();
        }
        let now = monotonic_nanoseconds();
        let deadline = hub.pump_active(now, |_, link| link.coalescer.tick());
        hub.tick_period = hub.wanted_period.take();
        if hub.tick_period.is_some() {
            if std::mem::take(&mut self.is_watching) {
                self.port.cancel_tick(&*hub.socket);
            }
            return hub.tick_period;
        }
        self.is_watching = self.port.tick_when(&*hub.socket, EventFlags::IN).is_ok();
        if self.is_watching { deadline.map(Duration::from_nanos) } else { Some(TICK) }
    }
}
