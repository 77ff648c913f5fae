//! Threads that share a large copy in host memory, since one core copies far slower than a GPU's link.
//!
//! They start at the first such copy, and sleep when none follows. The caller copies too, and waits only for
//! blocks that a helper has begun, so a helper that gets no core costs nothing.

use crate::sys::spawn_quietly;
use amring_core::Span;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const HELPERS_MAX: usize = 7;
const BLOCK_BYTES: usize = 64 << 10;
/// A shorter copy is over before a helper has woken.
const SHARED_BYTES_MIN: usize = 4 * BLOCK_BYTES;
/// Far longer than the gap between the pieces of one transfer.
const LINGER: Duration = Duration::from_micros(200);

#[derive(Default)]
struct Work {
    /// What nobody has begun: where to, and from where.
    rest: Option<(Span, Span)>,
    is_over: bool,
}

#[derive(Default)]
struct Board {
    work: Mutex<Work>,
    /// Whether there is a rest, so that those who wait for one leave the lock alone.
    has_rest: AtomicBool,
    /// The bytes not yet copied. Lowering it releases them to the caller, who acquires its zero.
    left: AtomicUsize,
}

impl Board {
    fn work(&self) -> MutexGuard<'_, Work> {
        self.work.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take_block(&self) -> Option<(Span, Span)> {
        let mut work = self.has_rest.load(Ordering::Relaxed).then(|| self.work())?;
        let (to, from) = work.rest.take()?;
        let len = from.len().min(BLOCK_BYTES);
        work.rest = (len < from.len()).then(|| (to.skip(len), from.skip(len)));
        self.has_rest.store(work.rest.is_some(), Ordering::Relaxed);
        Some((to, from.part(0, len)))
    }

    /// Copies until every block has been begun. True if it copied any.
    fn take_part(&self) -> bool {
        let copy = |(to, from): (Span, Span)| {
            to.copy_from(from);
            self.left.fetch_sub(from.len(), Ordering::Release);
        };
        std::iter::from_fn(|| self.take_block()).map(copy).count() > 0
    }

    fn help(&self) {
        while !self.work().is_over {
            let mut last_work = Instant::now();
            while last_work.elapsed() < LINGER {
                if self.take_part() {
                    last_work = Instant::now();
                }
                thread::yield_now();
            }
            thread::park();
        }
    }
}

pub struct CopyPool {
    board: Arc<Board>,
    helpers: Vec<JoinHandle<()>>,
    /// How many helpers are still to start.
    unstarted: usize,
}

impl CopyPool {
    /// `cores` counts the caller's.
    pub fn new(cores: usize) -> Self {
        Self {
            board: Arc::default(),
            helpers: Vec::new(),
            unstarted: cores.saturating_sub(1).min(HELPERS_MAX),
        }
    }

    /// Whether the caller copies with no help.
    pub fn is_alone(&self) -> bool {
        self.helpers.is_empty() && self.unstarted == 0
    }

    /// The two do not overlap.
    pub fn copy(&mut self, to: Span, from: Span) {
        if from.len() < SHARED_BYTES_MIN {
            return to.copy_from(from);
        }
        for _ in 0..std::mem::take(&mut self.unstarted) {
            let board = self.board.clone();
            self.helpers.extend(spawn_quietly("amring-copy", move || board.help()));
        }
        self.board.left.store(from.len(), Ordering::Relaxed);
        let mut work = self.board.work();
        work.rest = Some((to.part(0, from.len()), from));
        self.board.has_rest.store(true, Ordering::Relaxed);
        drop(work);
        self.helpers.iter().for_each(|helper| helper.thread().unpark());
        self.board.take_part();
        while self.board.left.load(Ordering::Acquire) > 0 {
            thread::yield_now();
        }
    }
}

impl Drop for CopyPool {
    fn drop(&mut self) {
        self.board.work().is_over = true;
        for helper in self.helpers.drain(..) {
            helper.thread().unpark();
            let _ = helper.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_is_there_on_return_with_any_number_of_helpers() {
        let mut random = fastrand::Rng::with_seed(1);
        for cores in [0, 1, 2, 8] {
            let mut copy_pool = CopyPool::new(cores);
            for len in [0, 1, SHARED_BYTES_MIN - 1, SHARED_BYTES_MIN, 3 * SHARED_BYTES_MIN + 77, 2 << 20] {
                let (mut from, mut to) = (vec![0; len], vec![0; len + 1]);
                random.fill(&mut from);
                // SAFETY: the vectors outlive the copy, and are not touched during it.
                unsafe {
                    copy_pool.copy(Span::new(to.as_mut_ptr(), len + 1), Span::new(from.as_mut_ptr(), len))
                };
                assert!(to[..len] == from && to[len] == 0, "{len} bytes on {cores} cores");
            }
            assert_eq!(copy_pool.helpers.len(), cores.clamp(1, 1 + HELPERS_MAX) - 1);
        }
    }
}
