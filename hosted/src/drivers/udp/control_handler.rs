//! The driver's part on the service thread: meeting peers, and standing in for an endpoint that computes.

use super::driver_state::DriverState;
use super::envelope::Label;
use super::gso_batch::Destination;
use crate::control::{ControlHandle, ControlHandler, ControlMessage};
use crate::drivers::UDP_TOPIC;
use crate::sys::error::StartError;
use crate::sys::{lock, monotonic_nanoseconds};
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

pub(super) fn message(what: u32, driver: &DriverState, to: Peer) -> ControlMessage {
    let datagram_bytes_max =
        (driver.socket.buffer_bytes / BUFFERED_DATAGRAMS_MIN).try_into().unwrap_or(u16::MAX);
    ControlMessage::new(
        UDP_TOPIC,
        &Body { what, label: driver.label(to), port: driver.socket.port(), datagram_bytes_max },
    )
}

pub(super) struct UdpControlHandler {
    /// The socket and the buffers go with the driver, which the control plane may outlive.
    pub driver: Weak<Mutex<DriverState>>,
    pub control: ControlHandle,
    /// Whether the socket is in the service thread's epoll set.
    pub is_watching: bool,
}

impl ControlHandler for UdpControlHandler {
    fn message(&mut self, from: Peer, message: ControlMessage) -> Result<Option<ControlMessage>, StartError> {
        let Some(driver) = self.driver.upgrade() else { return Ok(None) };
        let (body, mut driver): (Body, _) = (message.body(), lock(&driver));
        let answer = match body.what {
            OFFER | COUNTER_OFFER => {
                let address = driver.socket.address(message.path.map(|path| path.remote), body.port);
                driver.connect(from)?;
                if let Some(link) = driver.activate(from) {
                    link.open(Destination { address, label: body.label }, body.datagram_bytes_max.into());
                }
                self.control.waiter.waker.wake();
                (body.what == OFFER).then_some(COUNTER_OFFER)
            }
            PING => Some(PONG),
            PONG => {
                let now = monotonic_nanoseconds();
                driver.activate(from).into_iter().for_each(|link| link.take_pong(now));
                None
            }
            _ => {
                let rank = self.control.name(from).rank;
                return Err(StartError::new(format!(
                    "rank {rank} sent a control message that the udp driver does not know"
                )));
            }
        };
        Ok(answer.map(|what| self::message(what, &driver, from)))
    }

    fn lost(&mut self, peer: Peer) {
        if let Some(driver) = self.driver.upgrade() {
            lock(&driver).draining.add(peer);
        }
        self.control.waiter.waker.wake();
    }

    /// While the endpoint has traffic of its own, this only looks in now and then, since waking for each
    /// datagram would take its core. Once it has none, every datagram and deadline wakes this thread.
    fn tick(&mut self) -> Option<Duration> {
        let driver = self.driver.upgrade()?;
        let Ok(mut driver) = driver.try_lock() else { return Some(TICK) };
        if driver.drain() && driver.is_armed {
            self.control.waiter.waker.wake();
        }
        let now = monotonic_nanoseconds();
        let deadline = driver.pump_active(now, |_, link| link.coalescer.tick());
        driver.tick_period = driver.wanted_period.take();
        if driver.tick_period.is_some() {
            if std::mem::take(&mut self.is_watching) {
                self.control.cancel_tick(&*driver.socket);
            }
            return driver.tick_period;
        }
        self.is_watching = self.control.tick_when(&*driver.socket, EventFlags::IN).is_ok();
        if self.is_watching { deadline.map(Duration::from_nanos) } else { Some(TICK) }
    }
}
