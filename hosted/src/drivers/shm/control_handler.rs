//! Handing memory to peers, and mapping theirs. This runs on the service thread.

use super::layout::{Layout, Memory};
use super::pair::Pair;
use crate::control::{ControlHandler, ControlMessage};
use crate::drivers::SHM_TOPIC;
use crate::sys::error::{Doing, StartError};
use crate::sys::waiter::Waker;
use crate::sys::{Mailbox, SharedMemory, lock};
use amring_core::Peer;
use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// With the sender's memory file and waker. The first asks for the second in return.
const OFFER: u32 = 1;
const COUNTER_OFFER: u32 = 2;
/// The second has the sender's segment, if that can be mapped.
const SEGMENT_REQUEST: u32 = 3;
const SEGMENT: u32 = 4;

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Body {
    what: u32,
    layout: Layout,
    /// The receiver's slot in the sender's memory.
    slot: u32,
    is_fenced: u32,
}

pub(super) fn segment_request() -> ControlMessage {
    ControlMessage::new(SHM_TOPIC, &Body { what: SEGMENT_REQUEST, ..Body::default() })
}

/// What this rank hands out.
pub(super) struct Home {
    pub memory: Memory,
    file: Arc<OwnedFd>,
    waker: Waker,
    is_fenced: bool,
    segment: Mutex<Option<Arc<OwnedFd>>>,
}

impl Home {
    pub fn new(memory: Memory, file: OwnedFd, waker: Waker, is_fenced: bool) -> Self {
        Self { memory, file: Arc::new(file), waker, is_fenced, segment: Mutex::default() }
    }

    /// This rank's memory, with the rings from `peer`.
    pub fn memory_for(&self, peer: Peer) -> Result<Memory, StartError> {
        self.make_room(peer)?;
        self.memory.with_rings(&self.file, peer.0)
    }

    fn make_room(&self, peer: Peer) -> Result<(), StartError> {
        SharedMemory::grow(&self.file, self.memory.layout.bytes(peer.0 + 1)).doing("extend shared memory")
    }

    pub fn clear(&self, peer: Peer) -> Result<(), StartError> {
        self.memory.clear(&self.file, peer.0)
    }

    pub fn offer(&self, to: Peer, is_first: bool) -> Result<ControlMessage, StartError> {
        self.make_room(to)?;
        let what = if is_first { OFFER } else { COUNTER_OFFER };
        let body = Body { what, layout: self.memory.layout, slot: to.0, is_fenced: self.is_fenced.into() };
        Ok(ControlMessage::new(SHM_TOPIC, &body).with([self.file.clone(), self.waker.0.clone()]))
    }

    pub fn share_segment(&self, file: Option<OwnedFd>) {
        *lock(&self.segment) = file.map(Arc::new);
    }
}

/// What the control handler tells the driver.
pub(super) enum News {
    Connected(Peer, Box<Pair>),
    Segment(Peer, Option<SharedMemory>),
    Lost(Peer),
}

pub(super) struct ShmControlHandler {
    home: Arc<Home>,
    news: Arc<Mailbox<News>>,
    connected: HashSet<Peer>,
}

impl ShmControlHandler {
    pub fn new(home: Arc<Home>, news: Arc<Mailbox<News>>) -> Self {
        Self { home, news, connected: HashSet::new() }
    }
}

impl ControlHandler for ShmControlHandler {
    fn message(&mut self, from: Peer, message: ControlMessage) -> Result<Option<ControlMessage>, StartError> {
        let body: Body = message.body();
        match (body.what, message.descriptors.as_slice()) {
            (OFFER | COUNTER_OFFER, [file, waker]) => {
                if self.connected.insert(from) {
                    let theirs = Memory::map(file, body.layout, body.slot)?;
                    let pair = Pair::new(
                        &self.home.memory_for(from)?,
                        from,
                        theirs,
                        body.slot,
                        Waker(waker.clone()),
                        body.is_fenced != 0,
                    );
                    self.news.post(News::Connected(from, Box::new(pair)));
                }
                (body.what == OFFER).then(|| self.home.offer(from, false)).transpose()
            }
            (SEGMENT_REQUEST, []) => {
                let answer = ControlMessage::new(SHM_TOPIC, &Body { what: SEGMENT, ..Body::default() });
                Ok(Some(answer.with(Vec::from_iter(lock(&self.home.segment).clone()))))
            }
            (SEGMENT, files) => {
                // Without the address space to map it, this rank reaches it by messages.
                let memory = files.first().and_then(|file| SharedMemory::map(file).ok());
                self.news.post(News::Segment(from, memory));
                Ok(None)
            }
            _ => Err(StartError::new(format!(
                "rank {} sent a control message that the shm driver does not know",
                from.0
            ))),
        }
    }

    fn lost(&mut self, peer: Peer) {
        self.connected.remove(&peer);
        self.news.post(News::Lost(peer));
    }
}
