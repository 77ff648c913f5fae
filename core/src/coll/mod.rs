//! Teams and their collectives.
//!
//! A team runs its collectives one after another. Each has an `eager` phase, which checks that all members started
//! the same one and carries small values itself, as frames over a shallow `tree` or in `shared_memory`. Larger data
//! then moves by `rendezvous`: it follows the `schedule` of its kind, and goes only to a member that has said that it
//! is ready. So a frame always has a place to go, and collectives travel on the lane that always drains.

mod eager;
mod elements;
mod job;
mod reduction;
mod rendezvous;
mod run;
mod schedule;
mod shared_memory;
mod task;
mod team;
mod tree;

pub use elements::{Elements, Untyped};
pub use reduction::Reduction;
pub use task::Collective;
pub use team::Team;
pub(crate) use team::Teams;

use crate::wire::frame::{Frame, Malformed};
use crate::{Endpoint, Error, Peer, Rank};

/// The sizes of the tables behind collectives. Every rank of a job uses the same.
#[derive(Clone, Copy, Debug)]
pub struct CollectiveConfig {
    /// Teams that a rank is in at one time, the world included. At most 65,535.
    pub teams_max: usize,
    /// Collectives in flight on one team.
    pub in_flight_max: usize,
    /// Each team's work space. Larger reductions to one root go in rounds of this size.
    pub scratch_bytes: usize,
}

impl Default for CollectiveConfig {
    /// What a host gives its endpoints.
    fn default() -> Self {
        Self { teams_max: 1024, in_flight_max: 16, scratch_bytes: 256 << 10 }
    }
}

/// The way in for the rest of the core, so that nothing here is linked unless it is enabled.
pub(crate) struct Service {
    pub frame: fn(&mut Endpoint, Peer, &Frame<'_>) -> Result<(), Malformed>,
    pub lost: fn(&mut Endpoint, Rank),
    pump: fn(&mut Endpoint) -> usize,
}

impl Endpoint {
    /// Adds the world team, after [`enable_transfers`](Self::enable_transfers). Hosted endpoints have it.
    pub fn enable_collectives(&mut self, config: &CollectiveConfig) -> Result<(), Error> {
        if self.transfers.service.is_none() || self.teams.service.is_some() {
            return Err(Error::Invalid("collectives are enabled once, after transfers"));
        }
        let service =
            &Service { frame: Self::collective_frame, lost: Self::fail_teams, pump: Self::pump_teams };
        self.create_world(config, service)
    }

    #[inline]
    pub(crate) fn pump_collectives(&mut self) -> usize {
        if self.teams.runnable.len() == 0 {
            return 0;
        }
        self.teams.service.map_or(0, |service| (service.pump)(self))
    }
}
