//! What the drivers that reach other hosts share.
//!
//! | Module | Job |
//! |---|---|
//! | `outbox`, `inbox` | Where frames are built, and where they wait to be handled |
//! | `draining` | Lost peers whose last frames are still being handled |
//! | `router`, `throttle` | Giving each peer to the driver that reaches it, at little cost to the others |
//! | `interfaces` | The addresses that this host offers to others |
//! | `system` | Buffers, and moving spans through sockets |

mod draining;
mod inbox;
mod interfaces;
mod outbox;
mod router;
pub(crate) mod system;
mod throttle;

pub(crate) use draining::Draining;
pub(crate) use inbox::Inbox;
pub(crate) use interfaces::Interfaces;
pub(crate) use outbox::Outbox;
pub(crate) use router::Router;

use std::time::{Duration, Instant};

/// It lives under its driver's lock. The doorbell is boxed, since the core reads it without that lock.
pub(crate) type Coalescer = amring_core::conn::Coalescer<Box<std::sync::atomic::AtomicU32>>;

/// Naps until `is_done`, for at most `limit`.
pub(crate) fn linger(limit: Duration, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() && start.elapsed() < limit {
        std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_micros(50), Duration::from_millis(10)));
    }
}
