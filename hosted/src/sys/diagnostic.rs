//! The library's own messages to the user.
//!
//! An application that has turned the `log` facade on gets them there, under the target `amring`, and filters
//! them itself. Otherwise they go to standard error. The library never installs a logger.

use amring_core::Rank;
use log::{Level, LevelFilter};
use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};

static LEVEL: AtomicUsize = AtomicUsize::new(LevelFilter::Warn as usize);

/// Sets what the library writes to standard error from now on. Joining a job sets it from `AMRING_LOG`.
pub fn set_log_level(level: LevelFilter) {
    LEVEL.store(level as usize, Ordering::Relaxed);
}

/// Gives one whole line that names the rank.
pub(crate) fn log(level: Level, rank: Rank, message: impl Display) {
    if log::max_level() != LevelFilter::Off {
        log::log!(target: "amring", level, "rank {rank}: {message}");
    } else if level as usize <= LEVEL.load(Ordering::Relaxed) {
        let _ = std::io::stderr().write_all(format!("amring: rank {rank}: {message}\n").as_bytes());
    }
}

/// Something has failed.
pub(crate) fn report(rank: Rank, message: impl Display) {
    log(Level::Error, rank, message);
}

/// Something looks wrong, and the job goes on.
pub(crate) fn warn(rank: Rank, message: impl Display) {
    log(Level::Warn, rank, message);
}
