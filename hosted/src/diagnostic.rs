//! The library's own messages to the user.

use amring_core::Rank;
use std::fmt::Display;
use std::io::Write;

/// Writes one whole line that names the rank.
pub(crate) fn report(rank: Rank, message: impl Display) {
    let _ = std::io::stderr().write_all(format!("amring: rank {rank}: {message}\n").as_bytes());
}
