//! Performance variables, after MPI_T.
//!
//! Every endpoint counts its traffic, which [`Endpoint::statistics`](crate::Endpoint::statistics) gives.
//! [`Endpoint::enable_variables`](crate::Endpoint::enable_variables), which a host does for its endpoints,
//! keeps those counts for each peer, and names them in a [`Registry`] that a program can add to.
//!
//! | To | Start at |
//! |---|---|
//! | Publish a value | [`Definition`], [`Registry::register`], [`Registry::add`], [`Registry::store`] |
//! | Compute one on demand | [`Provider`], [`Endpoint::register_provider`](crate::Endpoint::register_provider) |
//! | Measure part of a run | [`Registry::find_by_name`], [`Registry::open_session`], [`Registry::allocate`] |
//! | Read another process's, or a device's | [`Registry::copy_board`], [`Snapshot`] |

mod board;
mod definition;
mod error;
mod handle;
mod library;
mod registry;
mod session;
mod snapshot;
mod statistics;
mod value;

pub use definition::{Binding, Class, Definition, Enumerator, Flags, Object};
pub use error::Error;
pub use library::library;
pub(crate) use library::{Level, Variables, awaited_code};
pub use registry::{Config, Notice, Provider, Registry, Variable};
pub use session::{Handle, Session};
pub use snapshot::{Published, Snapshot};
pub(crate) use statistics::{COUNTS, Count, Direction, NAME_AT, ROW_WORDS};
pub use statistics::{KINDS, Kind, Statistics, Traffic};
pub use value::{Type, Value};
