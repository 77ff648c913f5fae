//! Traces in MPICH's RLOG format.
//!
//! Once [`Endpoint::start_trace`](crate::Endpoint::start_trace) has given it a [`Disk`], an endpoint records
//! every handler, message, transfer and collective. A program adds its own records through a [`Tracer`].
//! [`Log`] is the writer by itself, and [`record`] has the layouts.

mod names;
pub mod record;
mod tracer;
mod writer;

pub(crate) use names::{Activity, Direct, tag};
pub use names::{StateId, tag_name};
pub(crate) use tracer::Recorder;
pub use tracer::Tracer;
pub use writer::{BUFFER_BYTES_MIN, Disk, Entered, Log, ticks};
