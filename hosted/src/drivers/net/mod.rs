//! What the drivers that reach other hosts share.
//!
//! | Module | Job |
//! |---|---|
//! | `outbox`, `inbox` | Where frames are built, and where they wait to be handled |
//! | `draining` | Lost peers whose last frames are still being handled |

mod draining;
mod inbox;
mod outbox;

pub(crate) use draining::Draining;
pub(crate) use inbox::Inbox;
pub(crate) use outbox::Outbox;

/// It lives under its driver's lock. The doorbell is boxed, since the core reads it without that lock.
pub(crate) type Coalescer = amring_core::conn::Coalescer<Box<std::sync::atomic::AtomicU32>>;
