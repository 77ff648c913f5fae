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

mod control;
pub mod device;
mod drivers;
mod gpu;
mod job;
mod launch;
pub mod observe;
pub mod settings;
mod sys;
mod threads;

pub use amring_core::*;
pub use drivers::{TransportReport, transports};
pub use gpu::cuda_devices;
pub use job::{Control, Job, is_launched, run};
pub use launch::bootstrap::Allgather;
pub use launch::launcher;
pub use settings::TransportChoice;
pub use sys::error::StartError;
pub use sys::limits;
pub use threads::{Driver, Procedure, SharedEndpoint, while_serving};

/// The ways in that `tests/fuzz` needs. No other build has them.
#[cfg(fuzzing)]
pub mod fuzzing {
    pub use crate::control::fuzzing::*;
    pub use crate::drivers::tcp::fuzzing::*;
    pub use crate::drivers::udp::fuzzing::*;
    pub use crate::launch::launcher::pmi_server;
    pub use crate::launch::pmi::pmi_client;
}
