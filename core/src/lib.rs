//! The protocol engine of amring: active messages, one-sided transfers and collectives, with no
//! allocator, no globals and no operating system.
//!
//! Programs hold an [`Endpoint`]. On a host the `amring` crate makes one; firmware makes its own from
//! [`Storage`], a [`Channel`](driver::Channel) and a [`Platform`](driver::Platform).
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
//! | See inside a job | [`Endpoint::statistics`], [`pvar`], [`rlog`] |
//! | Write a driver | [`driver`] |
#![no_std]

#[cfg(any(test, loom))]
extern crate std;

#[cfg(target_endian = "big")]
compile_error!("amring's shared layouts are little-endian");

mod am;
mod base;
mod coll;
pub mod conn;
pub mod driver;
mod endpoint;
mod memory;
pub mod nic;
mod peer;
mod rma;
mod tools;
mod wire;

pub use am::handler::{Outcome, Registrar};
pub use am::kept::Kept;
pub use am::message::{Arguments, Handler, Kind, Message};
pub use am::send::Draft;
pub use am::state::{Context, State};
pub use am::token::{Request, Token};
pub use base::error::{Cause, Error, Fault, Resource};
pub use base::name::{Name, Peer, Rank};
pub use base::number::{Number, Operator};
pub use base::span::Span;
pub use base::storage::Storage;
pub use coll::{Collective, CollectiveConfig, Elements, Reduction, Team, Untyped};
pub use conn::reliable;
pub use driver::{Capabilities, Features};
pub use endpoint::bundle::{Bundle, Events};
pub use endpoint::wait::Armed;
pub use endpoint::{Config, Endpoint, Limits};
pub use memory::gpu::{Memory, MemoryKind, Reach};
pub use memory::payload::{Sink, Source};
pub use memory::range::Range;
pub use peer::translation::{Destination, TRANSLATIONS_MAX, Tag, Translation};
pub use rma::counter::{Counter, Status, Track};
pub use rma::{Atomic, Stride, TransferConfig};
pub use tools::pvar::Statistics;
pub use tools::{pvar, rlog};
pub use wire::argument_type::TypeName;
pub use wire::frame::ARGUMENTS_MAX;
