//! What all of an endpoint's connections share.

use super::bounce::{Bounce, Slot};
use super::device::Device;
use super::queues::{Completions, QueuePair};
use super::receive::Buffers;
use super::regions::Regions;
use super::send_queue::Places;
use super::sys::{IBV_ACCESS_REMOTE_ATOMIC, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_WRITE};
use crate::settings::Settings;
use crate::sys::error::{Doing, StartError};
use amring_core::driver::Ticket;
use amring_core::{Error, Peer};
use std::collections::VecDeque;
use std::sync::Arc;

/// Work requests in flight: on one queue pair, and on all.
const DEPTH: usize = 128;
const PLACES: usize = 2048;
/// No transfer starts while this many wait to be reported. Those in flight add at most three times as many.
pub(super) const ENDED_MAX: usize = 512;

/// A transfer that the core has yet to hear of. The slot has the data of a bounced get.
pub(super) struct Ended {
    pub peer: Peer,
    pub ticket: Ticket,
    pub result: Result<Option<Slot>, Error>,
}

pub(super) struct Resources {
    pub device: Device,
    pub completions: Arc<Completions>,
    /// How many completions there can be at once.
    pub entries: usize,
    pub buffers: Buffers,
    pub bounce: Bounce,
    pub regions: Regions,
    pub places: Places,
    pub ended: VecDeque<Ended>,
    /// How long a request may go unanswered.
    pub patience_ms: u64,
}

impl Resources {
    pub fn new(
        device: Device,
        settings: &Settings,
        ranks: u32,
        peers: u32,
        has_atomics: bool,
    ) -> Result<Self, StartError> {
        let buffers = Buffers::new(&device, settings.verbs_receive_bytes.0, ranks as usize)?;
        // A connection that is closed gives its places back before its last completions have been seen.
        let most = device.context.limits.max_cqe as usize;
        let total = PLACES.min((most - buffers.count) / 4);
        let entries = most.min(buffers.count + 2 * total + 2 * peers as usize);
        let atomics = if has_atomics { IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        Ok(Self {
            completions: Completions::new(&device.context, entries).doing("make a completion queue")?,
            bounce: Bounce::new(&device, peers as usize)?,
            regions: Regions::new(&device, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | atomics)?,
            places: Places { total, taken: 0 },
            ended: VecDeque::with_capacity(4 * ENDED_MAX),
            patience_ms: 1000 * u64::from(settings.silence_seconds),
            entries,
            buffers,
            device,
        })
    }

    /// One on which this end sends.
    pub fn sending_pair(&self) -> Result<QueuePair, StartError> {
        self.pair(DEPTH, 0)
    }

    /// One on which the peer reaches this end's regions.
    pub fn serving_pair(&self) -> Result<QueuePair, StartError> {
        self.pair(1, self.regions.access)
    }

    fn pair(&self, depth: usize, access: u32) -> Result<QueuePair, StartError> {
        let context = &self.device.context;
        QueuePair::new(&self.device, (&self.completions, &self.buffers.queue), depth, access).doing(
            format_args!(
                "make a queue pair (a peer takes 3, and {} has {} for all ranks on this host)",
                context.name, context.limits.max_qp
            ),
        )
    }

    /// The core is not to hear of the peer's transfers.
    pub fn forget_ended(&mut self, peer: Peer) {
        for _ in 0..self.ended.len() {
            match self.ended.pop_front() {
                Some(ended) if ended.peer != peer => self.ended.push_back(ended),
                Some(Ended { result: Ok(Some(slot)), .. }) => self.bounce.give_back(slot),
                _ => {}
            }
        }
    }
}
