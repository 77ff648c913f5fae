//! Put, get, atomics, flushes and the pending queue: written once over frames, with direct loads and
//! stores, or a driver's own engine, where the transport has them.
//!
//! | Module | Job |
//! |---|---|
//! | `access`, `atomic`, `nic_atomic`, `flush` | The calls, and their fast paths |
//! | `admit` | Taking an operation on, or refusing it |
//! | `queue` | The table of operations in flight, and each peer's pending queue |
//! | `issue` | Moving one operation along, by whichever path reaches its target |
//! | `serve` | Answering peers' frames, and taking their answers |
//! | `device`, `relay`, `share` | Device memory: by copies, in frames, and mapping a neighbour's |
//! | `wire`, `pattern`, `staging` | Frame fields, strided layouts, and copies of borrowed sources |

mod access;
mod admit;
mod atomic;
pub(crate) mod counter;
mod device;
mod flush;
mod issue;
mod nic_atomic;
mod pattern;
mod queue;
mod relay;
mod serve;
mod share;
mod staging;
mod wire;

pub use atomic::Atomic;
pub(crate) use pattern::Pattern;
pub use pattern::Stride;
pub(crate) use queue::{Mode, PeerQueue, Transfers};

use crate::am::dispatch::Stop;
use crate::driver::Event;
use crate::memory::region::RegionId;
use crate::rma::counter::Counters;
use crate::wire::frame::Frame;
use crate::{Endpoint, Error, Message, Peer, Status, Track};

/// The sizes of the tables behind transfers.
#[derive(Clone, Copy, Debug)]
pub struct TransferConfig {
    /// Operations in flight or pending. One peer gets at most half.
    pub operations_max: usize,
    /// Completion counters.
    pub counters_max: usize,
    /// The payload of a Long request, and the most that a call that does not block copies from a borrowed
    /// source. Twice this is set aside for such copies.
    pub long_bytes_max: usize,
}

impl Default for TransferConfig {
    /// What a host gives its endpoints.
    fn default() -> Self {
        Self { operations_max: 512, counters_max: 4096, long_bytes_max: 1 << 20 }
    }
}

/// The way in for the rest of the core, so that nothing here is linked unless it is enabled.
pub(crate) struct Service {
    pub request: fn(&mut Endpoint, Peer, Message<'_>, Mode, Track) -> Result<Status, Error>,
    pub event: fn(&mut Endpoint, &Event),
    pub await_unused: fn(&mut Endpoint, RegionId),
    frame: fn(&mut Endpoint, Peer, &mut Frame<'_>) -> Result<(), Stop>,
    pump: fn(&mut Endpoint) -> usize,
}

impl Endpoint {
    /// Adds counters, put, get, atomics, flushes, the pending queue and Long requests of several frames.
    /// Without it those give [`Error::Unsupported`], here and to peers. Hosted endpoints have it.
    pub fn enable_transfers(&mut self, config: &TransferConfig) -> Result<(), Error> {
        if self.transfers.service.is_some() {
            return Err(Error::Invalid("transfers are already enabled"));
        }
        let service = &Service {
            request: Self::submit_request,
            event: Self::transfer_event,
            await_unused: Self::await_unused,
            frame: Self::serve,
            pump: Self::pump_queues,
        };
        self.counters = Counters::new(&mut self.storage, config.counters_max)?;
        self.transfers = Transfers::new(&mut self.storage, config, service)?;
        Ok(())
    }

    #[inline]
    pub(crate) fn pump_transfers(&mut self) -> usize {
        if self.transfers.waiting.len() == 0 && self.shared.devices.get().is_none() {
            return 0;
        }
        self.transfers.service.map_or(0, |service| (service.pump)(self))
    }

    pub(crate) fn transfer_frame(&mut self, peer: Peer, frame: &mut Frame<'_>) -> Result<(), Stop> {
        match self.transfers.service {
            Some(service) => (service.frame)(self, peer, frame),
            None => Ok(self.serve_flush_only(peer, frame)?),
        }
    }
}
