//! What every driver has to decide about a connection, with no I/O and no clock of its own.
//!
//! A [`Coalescer`] decides when frames leave, a [`Drain`] when a dead peer's loss is reported, and [`reliable`]
//! delivery what to send again over a link that loses datagrams.

mod coalescer;
mod drain;
pub mod reliable;

pub use coalescer::{Coalescer, TICK};
pub use drain::Drain;
