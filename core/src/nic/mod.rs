//! The window transport: rings in memory that a host and a device share, which need not be coherent.
//!
//! Firmware makes a [`WindowTransport::device`] and gives it to
//! [`Endpoint::new`](crate::Endpoint::new) with [`CONFIG`]. On the host, `amring::device` does the same
//! for the other side. The two endpoints form a job of their own, of [`HOST`] and [`DEVICE`], with no team.
//!
//! A cache may write a dirty line out at any time and in any order, so unlike the rings between
//! processes, these keep three rules:
//!
//! - Every cache line has one writer. A reader never zeroes what it has read.
//! - A frame is published by a position, which is stored only after the frame has been written back.
//! - Whatever the other side wrote is invalidated before it is read.

mod hooks;
mod inspection;
mod lane_ring;
mod layout;
mod session;
#[cfg(feature = "spin")]
mod shared;
mod transport;

pub use hooks::{Coherent, Hooks, Loss, Watch};
pub use inspection::Inspection;
pub use layout::{Geometry, LINE_BYTES, VERSION};
pub use session::{Offer, Refusal, stop};
#[cfg(feature = "spin")]
pub use shared::SharedEndpoint;
pub use transport::WindowTransport;

use crate::{Config, Rank};

/// The host's rank, on both sides of a window.
pub const HOST: Rank = Rank(0);
/// The firmware's rank.
pub const DEVICE: Rank = Rank(1);

/// The firmware's endpoint, with small tables. Change the sizes as needed.
pub const CONFIG: Config =
    Config { handlers_max: 16, states_max: 4, regions_max: 2, ..Config::new(DEVICE, 2) };

#[cfg(test)]
mod tests;
