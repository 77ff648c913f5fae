//! The protocol engine of amring: active messages, one-sided transfers and collectives, with no
//! allocator, no globals and no operating system.
//!
//! Programs hold an [`Endpoint`]. On a host the `amring` crate makes one; firmware makes its own from
//! [`Storage`], a [`Transport`](driver::Transport) and a [`Platform`](driver::Platform).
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

mod argument_type;
mod bundle;
mod collective;
mod counter;
mod dispatch;
mod endpoint;
mod error;
mod frame;
mod guarded;
mod handler;
mod kept;
mod link;
mod loopback;
mod memory;
mod message;
#[cfg(loom)]
mod model;
mod name;
pub mod nic;
mod number;
mod observe;
mod payload;
mod platform;
pub mod pvar;
mod range;
#[cfg(not(target_os = "none"))]
mod recycle;
mod region;
pub mod reliable;
mod ring;
pub mod rlog;
mod send;
mod span;
mod state;
mod storage;
mod token;
mod transfer;
mod translation;
mod transport;
mod type_name;
mod wait;
mod window;
mod worklist;

pub use argument_type::TypeName;
pub use bundle::{Bundle, Events};
pub use collective::{Collective, CollectiveConfig, Elements, Reduction, Team, Untyped};
pub use counter::{Counter, Status, Track};
pub use endpoint::{Config, Endpoint, Limits};
pub use error::{Cause, Error, Fault, Resource};
pub use handler::{Outcome, Registrar};
pub use kept::Kept;
pub use memory::{Memory, MemoryKind, Reach};
pub use message::{ARGUMENTS_MAX, Arguments, Handler, Kind, Message};
pub use name::{Name, Peer, Rank};
pub use number::{Number, Operator};
pub use payload::{Sink, Source};
pub use pvar::Statistics;
pub use range::Range;
pub use send::Draft;
pub use span::Span;
pub use state::{Context, State};
pub use storage::Storage;
pub use token::{Request, Token};
pub use transfer::{Atomic, Stride, TransferConfig};
pub use translation::{Destination, TRANSLATIONS_MAX, Tag, Translation};
pub use transport::{Capabilities, Features};
pub use wait::Armed;

/// What a driver or a platform implements, and the parts that it is built from.
pub mod driver {
    pub use crate::frame::{FRAME_ALIGNMENT, HEAD_BYTES_MAX, frame_bytes_max};
    pub use crate::guarded::Guarded;
    pub use crate::loopback::Loopback;
    pub use crate::memory::{Blocks, Device, Export, StoredDevice};
    pub use crate::observe::{Meter, Meters};
    pub use crate::platform::{Awaited, Idle, Others, Platform};
    pub use crate::region::RegionId;
    pub use crate::ring::{Reader, Ring, Writer};
    pub use crate::transport::{Consumed, Event, Lane, Local, Mapping, Offload, Ticket, Transfer, Transport};
    pub use crate::window::{Batch, Bell, Window, published_bytes};
}
