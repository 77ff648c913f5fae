//! This rank's endpoints, and the routing of control messages to their control handlers.

use super::directory::{Directory, NAMED_PEERS_MAX};
use super::message::{ControlMessage, Topic};
use crate::sys::diagnostic::report;
use crate::sys::error::StartError;
use amring_core::{Name, Peer, Rank};
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

/// Control messages carry an endpoint's number in 24 bits, and no number is used twice.
const ENDPOINTS_MAX: u32 = 1 << 24;

/// The part of a driver that takes control messages. It runs on the service thread, or for a control message from
/// this very rank on the sender's thread; it answers by its result, and never calls
/// [`ControlHandle::send`](super::ControlHandle::send).
pub(crate) trait ControlHandler: Send {
    /// Takes a control message on the driver's topic, and may answer it. An error ends the job.
    fn message(&mut self, from: Peer, message: ControlMessage) -> Result<Option<ControlMessage>, StartError>;

    /// The peer is gone: its rank is dead, or it has been freed.
    fn lost(&mut self, peer: Peer);

    /// Takes the TCP connection that this endpoint or `peer` asked
    /// [`ControlHandle::dial`](super::ControlHandle::dial) for.
    fn stream(&mut self, _peer: Peer, _socket: OwnedFd) -> Result<(), StartError> {
        Ok(())
    }

    /// Called whenever the service thread has woken, for whatever reason. Returns within how long it has to
    /// be called again. See [`ControlHandle::wake_service`](super::ControlHandle::wake_service).
    fn tick(&mut self) -> Option<Duration> {
        None
    }
}

struct Entry {
    directory: Arc<Directory>,
    handlers: Vec<(Topic, Box<dyn ControlHandler>)>,
    /// Whom to tell when this endpoint is freed.
    contacts: BTreeSet<Name>,
}

impl Entry {
    /// Tells the control handlers, once. Only an endpoint that `is_freed` leaves an entry that can be used again: a
    /// rank that was cut off may live, and go on writing.
    fn lose(&mut self, name: Name, is_freed: bool) {
        self.contacts.remove(&name);
        let holders = is_freed.then(|| self.handlers.iter().map(|&(topic, _)| topic).collect());
        if let Some(peer) = self.directory.lose(name, holders) {
            self.handlers.iter_mut().for_each(|(_, handler)| handler.lost(peer));
        }
    }

    /// The rank's default endpoint comes first, which tells a death from a freed endpoint.
    fn lose_rank(&mut self, rank: Rank) {
        let named = self.directory.names_on(rank);
        [rank.into()].into_iter().chain(named).for_each(|name| self.lose(name, false));
    }
}

pub(super) struct Registry {
    rank: Rank,
    size: u32,
    entries: BTreeMap<u32, Entry>,
    opened: u32,
    lost: BTreeSet<Rank>,
    has_left: bool,
}

impl Registry {
    pub fn new(rank: Rank, size: u32) -> Self {
        Self { rank, size, entries: BTreeMap::new(), opened: 0, lost: BTreeSet::new(), has_left: false }
    }

    /// The first endpoint is the rank's default one.
    pub fn open(&mut self) -> Result<Arc<Directory>, StartError> {
        if self.has_left || self.opened == ENDPOINTS_MAX {
            return Err(StartError::new(format!(
                "a rank makes up to {ENDPOINTS_MAX} endpoints, and none after it finalizes"
            )));
        }
        let me = Name { rank: self.rank, endpoint: self.opened };
        let directory = Arc::new(Directory::new(me, self.size));
        self.entries.insert(
            me.endpoint,
            Entry { directory: directory.clone(), handlers: Vec::new(), contacts: BTreeSet::new() },
        );
        self.opened += 1;
        Ok(directory)
    }

    pub fn serve(&mut self, endpoint: u32, topic: Topic, mut handler: Box<dyn ControlHandler>) {
        self.lost.iter().for_each(|&rank| handler.lost(rank.into()));
        self.entries.entry(endpoint).and_modify(|entry| entry.handlers.push((topic, handler)));
    }

    /// Records that `endpoint` is about to talk to `name`. False if that can never answer.
    pub fn contact(&mut self, endpoint: u32, name: Name) -> bool {
        let Some(entry) = self.entries.get_mut(&endpoint) else { return false };
        let is_gone = self.has_left || self.lost.contains(&name.rank);
        if is_gone {
            entry.lose(name, false);
        } else {
            entry.contacts.insert(name);
        }
        !is_gone
    }

    /// Removes an endpoint, and returns those that have talked to it.
    pub fn close(&mut self, endpoint: u32) -> BTreeSet<Name> {
        self.entries.remove(&endpoint).map(|entry| entry.contacts).unwrap_or_default()
    }

    /// Hands a control message from `rank` to its control handler, and returns the answer, addressed.
    pub fn deliver(
        &mut self,
        rank: Rank,
        message: ControlMessage,
    ) -> Result<Option<ControlMessage>, StartError> {
        let (from, to) = message.endpoints();
        let (name, topic) = (Name { rank, endpoint: from }, message.topic());
        let entry = self.entries.get_mut(&to);
        if topic == Topic::FREED {
            entry.into_iter().for_each(|entry| entry.lose(name, true));
            return Ok(None);
        }
        if entry.as_ref().is_some_and(|entry| entry.directory.resolve(name).is_none()) {
            report(
                self.rank,
                format_args!(
                    "endpoint {to} is in touch with {NAMED_PEERS_MAX} other endpoints, so it looks freed to {name}"
                ),
            );
        }
        let Some((peer, entry)) = entry.and_then(|entry| Some((entry.directory.live(name)?, entry))) else {
            return Ok(Some(ControlMessage::new(Topic::FREED, &()).between(to, from)));
        };
        entry.contacts.insert(name);
        let handler = entry.handlers.iter_mut().find(|(served, _)| *served == topic);
        let (_, handler) = handler
            .ok_or_else(|| StartError::new(format!("rank {rank} uses a driver that this rank does not")))?;
        Ok(handler.message(peer, message)?.map(|answer| answer.between(to, from)))
    }

    /// Hands a stream from `name` to the driver of `endpoint` that has `topic`, or closes it if that has been freed.
    pub fn connect(
        &mut self,
        endpoint: u32,
        topic: Topic,
        name: Name,
        socket: OwnedFd,
    ) -> Result<(), StartError> {
        let Some(entry) = self.entries.get_mut(&endpoint) else { return Ok(()) };
        let handler = entry.handlers.iter_mut().find(|(served, _)| *served == topic);
        handler
            .zip(entry.directory.live(name))
            .map_or(Ok(()), |((_, handler), peer)| handler.stream(peer, socket))
    }

    pub fn tick(&mut self) -> Option<Duration> {
        self.entries
            .values_mut()
            .flat_map(|entry| &mut entry.handlers)
            .filter_map(|(_, handler)| handler.tick())
            .min()
    }

    pub fn lose(&mut self, rank: Rank) {
        self.lost.insert(rank);
        self.entries.values_mut().for_each(|entry| entry.lose_rank(rank));
    }

    pub fn has_left(&self) -> bool {
        self.has_left
    }

    /// The job is over, so an endpoint that is still in use must not wait for anyone.
    pub fn leave(&mut self) {
        self.has_left = true;
        for entry in self.entries.values_mut().skip(1) {
            entry.contacts.clone().into_iter().for_each(|name| entry.lose_rank(name.rank));
        }
    }
}
