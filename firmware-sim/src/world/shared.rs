//! The handle through which ranks reach the world.

use super::{Turn, World};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// An endpoint may be sent to another thread, so the world has a lock, for which nobody ever waits.
/// It is never held across a switch of ranks.
#[derive(Clone)]
pub(crate) struct SharedWorld(Arc<Shared>);

/// Taking the lock is much of a message's cost, so what stays the same throughout a turn lies beside it.
struct Shared {
    world: Mutex<World>,
    turn: AtomicU64,
    now: AtomicU64,
}

impl SharedWorld {
    pub fn new(world: World) -> Self {
        Self(Arc::new(Shared { world: Mutex::new(world), turn: 0.into(), now: 0.into() }))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.0.world.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts the turns. News reaches an endpoint only between two of them.
    #[inline]
    pub fn turn(&self) -> u64 {
        self.0.turn.load(Relaxed)
    }

    #[inline]
    pub fn now(&self) -> u64 {
        self.0.now.load(Relaxed)
    }

    /// Lets events happen until one concerns a rank's stack. `None` if there is none up to `until`.
    #[inline]
    pub fn next_turn(&self, until: u64) -> Option<Turn> {
        let mut world = self.lock();
        let turn = world.next_turn(until);
        self.0.turn.store(self.turn() + 1, Relaxed);
        self.0.now.store(world.now(), Relaxed);
        turn
    }
}
