//! Reading, merging, exporting and drawing RLOG traces.
//!
//! A [`Trace`] is a set of ranks' `.irlog` files or merged `.rlog` files. Opening it reads them once, to count
//! their records and find their damage; every tool then streams them again, so no file is held in memory.
//!
//! ```no_run
//! use amring_trace::{Trace, Window};
//!
//! let trace = Trace::open(&["traces"])?;
//! trace.warnings().iter().for_each(|warning| eprintln!("{warning}"));
//! trace.merge("job.rlog".as_ref())?;
//! trace.report("job.html".as_ref(), Window::ALL)?;
//! # Ok::<(), amring_trace::Error>(())
//! ```

mod error;
mod export;
mod inspect;
mod merge;
mod output;
mod pairing;
mod print;
mod read;
mod report;
mod survey;
mod trace;
mod window;

pub use amring_core::rlog::record;
pub use error::{Error, Problem, Warning};
pub use print::{Kind, Listing};
pub use trace::{Tally, Trace};
pub use window::Window;
