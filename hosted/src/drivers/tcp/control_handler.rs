//! Setting connections up, on the service thread.
//!
//! Of two endpoints, only the one with the lower name dials, so they have one connection even if both want
//! it at once.

use super::link::{Flusher, Link, Shared};
use super::receiver::Receiver;
use super::stall::Stalls;
use crate::control::{ControlHandler, ControlMessage};
use crate::drivers::TCP_TOPIC;
use crate::sys::error::StartError;
use crate::sys::{Mailbox, lock};
use amring_core::{Name, Peer};
use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// The sender wants a connection.
const WANTED: u32 = 1;
/// The sender's connection has ended. If the receiver's driver is still there, it was broken.
const ENDED: u32 = 2;

pub(super) fn wanted() -> ControlMessage {
    ControlMessage::new(TCP_TOPIC, &WANTED)
}

pub(super) fn ended() -> ControlMessage {
    ControlMessage::new(TCP_TOPIC, &ENDED)
}

/// What the control handler tells the driver.
pub(super) enum News {
    Connected(Peer, Link, Box<Receiver>),
    Lost(Peer),
}

pub(super) struct TcpControlHandler {
    /// Gone once the driver is being dropped.
    shared: Weak<Shared>,
    news: Arc<Mailbox<News>>,
    dialled: HashSet<Peer>,
    flusher: Flusher,
    stalls: Stalls,
}

impl TcpControlHandler {
    pub fn new(shared: &Arc<Shared>, news: Arc<Mailbox<News>>, silence_seconds: u32) -> Self {
        Self {
            shared: Arc::downgrade(shared),
            news,
            dialled: HashSet::new(),
            flusher: Flusher::default(),
            stalls: Stalls::new(silence_seconds),
        }
    }

    fn driver(&self) -> Option<Arc<Shared>> {
        self.shared.upgrade().filter(|shared| !shared.is_closing.load(std::sync::atomic::Ordering::SeqCst))
    }
}

impl ControlHandler for TcpControlHandler {
    fn message(&mut self, from: Peer, message: ControlMessage) -> Result<Option<ControlMessage>, StartError> {
        let Some(shared) = self.driver() else { return Ok(None) };
        let (control, name @ Name { rank, .. }) = (&shared.control, shared.control.name(from));
        match message.body() {
            WANTED if name < control.me() => return Ok(Some(wanted())),
            WANTED if self.dialled.insert(from) => control.dial(from, TCP_TOPIC),
            WANTED => {}
            ENDED if rank != control.me().rank => {
                control.cut_off_because(from, format_args!("its TCP connection with rank {rank} has broken"));
            }
            ENDED => {
                return Err(StartError::new("a connection between two endpoints of this rank has broken"));
            }
            _ => {
                return Err(StartError::new(format!(
                    "rank {rank} sent a control message that the tcp driver does not know"
                )));
            }
        }
        Ok(None)
    }

    fn lost(&mut self, peer: Peer) {
        self.dialled.remove(&peer);
        // A driver that is being dropped takes no news, and would wait for the connection.
        if let Some(link) = self.driver().and_then(|shared| lock(&shared.links).get(&peer).cloned()) {
            link.lock().sender.is_connecting = false;
        }
        self.news.post(News::Lost(peer));
    }

    fn stream(&mut self, peer: Peer, socket: OwnedFd) -> Result<(), StartError> {
        let Some(shared) = self.driver() else { return Ok(()) };
        let socket = Arc::new(socket);
        if shared.control.spans_hosts() {
            self.stalls.watch(peer, &socket);
        }
        let (link, receiver) = (shared.link(peer)?, Receiver::new(peer, socket.clone())?);
        self.flusher.reserve(&shared);
        link.connect(socket, &shared);
        shared.control.waiter.add(&receiver.socket, peer.0.into())?;
        self.news.post(News::Connected(peer, link, Box::new(receiver)));
        Ok(())
    }

    fn tick(&mut self) -> Option<Duration> {
        let shared = self.driver()?;
        let control = &shared.control;
        let next_look = self.stalls.look(|peer| {
            let why =
                "though its host answers; check the MTU along the path, or set net.ipv4.tcp_mtu_probing to 1";
            control.cut_off_because(
                peer,
                format_args!("its packets do not reach rank {}, {why}", control.name(peer).rank),
            );
        });
        self.flusher.tick(&shared).into_iter().chain(next_look).min()
    }
}
