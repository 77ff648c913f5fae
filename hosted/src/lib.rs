//! Active messages and one-sided communication for HPC.
//!
//! A program is a rank function over an [`Endpoint`]. [`run`] starts it under whichever launcher started
//! the process, or as a job of one rank.
//!
//! ```
#![doc = include_str!("../examples/add.rs")]
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Receive messages | [`Endpoint::on_request`], [`Endpoint::on_reply`], [`Endpoint::store`] |
//! | Send them | [`Endpoint::request`], [`Request::reply`], [`Endpoint::prepare`] |
//! | Make progress | [`Endpoint::poll`], [`Endpoint::wait_until`] |
//! | Reach remote memory | [`Endpoint::attach`], [`Endpoint::put`], [`Endpoint::get`], [`Endpoint::atomic`] |
//! | Use GPU memory | [`Endpoint::allocate_in`], [`Endpoint::register_in`], [`Memory`] |
//! | Learn of completion | [`Counter`], [`Endpoint::flush`], [`Endpoint::fence`] |
//! | Act together | [`Endpoint::barrier`], [`Collective`], [`Endpoint::split`] |
//! | Keep message spaces apart | [`Endpoint::create_endpoint`], [`Endpoint::map`], [`Bundle`] |
//! | Use threads and futures | [`SharedEndpoint`], [`Procedure`], [`while_serving`] |
//! | See inside a job | [`Endpoint::statistics`], [`pvar`], [`rlog`], [`observe`] |
//! | Start and end a job yourself | [`Job`], [`Allgather`], [`settings`], [`launcher`] |

mod bootstrap;
mod control;
mod cuda;
pub mod device;
mod diagnostic;
mod error;
mod factory;
mod host;
mod job;
pub mod launcher;
pub mod limits;
mod lineage;
mod mesh;
mod network;
pub mod observe;
mod pmi;
pub mod settings;
mod sharing;
mod shm;
mod system;
mod tcp;
mod transports;
mod udp;
mod verbs;
mod waiter;

pub use amring_core::*;
pub use bootstrap::Allgather;
pub use control::Control;
pub use cuda::cuda_devices;
pub use error::StartError;
pub use job::{Job, is_launched, run};
pub use sharing::{Driver, Procedure, SharedEndpoint, while_serving};
pub use transports::{TransportChoice, TransportReport, transports};

/// The ways in that `tests/fuzz` needs. No other build has them.
#[cfg(fuzzing)]
pub mod fuzzing {
    pub use crate::launcher::pmi_server;
    pub use crate::mesh::fuzzing::*;
    pub use crate::pmi::pmi_client;
    pub use crate::tcp::fuzzing::*;
    pub use crate::udp::fuzzing::*;
}
