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

/// Reads the value of `AMRING_TRACE`, for hosts and the simulator alike. A word for "off" is no folder, and one
/// for "on" is refused with what is expected.
#[doc(hidden)]
pub fn trace_folder(setting: &str) -> Result<Option<&str>, &'static str> {
    let is_any = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(setting.trim()));
    if is_any(&["1", "on", "y", "yes", "true"]) {
        return Err("a folder, such as `traces`, or `off`; write `./1` for a folder with a name like that");
    }
    Ok((!is_any(&["", "0", "off", "n", "no", "false", "none"])).then_some(setting))
}
