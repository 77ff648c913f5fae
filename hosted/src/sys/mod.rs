//! The operating system, as the rest of this crate needs it. Nothing here knows of jobs or drivers.

mod descriptor;
pub(crate) mod diagnostic;
pub(crate) mod error;
pub mod limits;
pub(crate) mod lineage;
mod mailbox;
mod memory;
mod mpi;
mod process;
pub(crate) mod socket;
mod time;
pub(crate) mod waiter;

pub(crate) use descriptor::*;
pub(crate) use mailbox::Mailbox;
pub(crate) use memory::*;
pub(crate) use mpi::{Mpi, mpi};
pub(crate) use process::*;
pub(crate) use time::linger;
pub use time::monotonic_nanoseconds;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
