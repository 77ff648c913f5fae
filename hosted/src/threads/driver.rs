//! Polling and sleeping on behalf of whoever waits, or computes.

use super::{Inner, Interest};
use amring_core::{Armed, Endpoint};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::borrow::BorrowMut;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// While others use the endpoint, the driver only looks in this often, and leaves them the processor.
const STAND_BY: Duration = Duration::from_millis(1);
/// How often conditions are looked at when nothing happens.
const NAP: Duration = Duration::from_millis(10);
/// The polls of one step, after which an event loop's other work gets its turn.
const POLLS_MAX: u32 = 1024;

#[derive(Default)]
pub(super) struct State {
    /// Asleep until there is news, so that any other use of the endpoint has to wake it.
    pub is_armed: bool,
    /// Asleep for [`STAND_BY`], which only a new waiter cuts short.
    pub stands_by: bool,
}

/// Drives a [`SharedEndpoint`](crate::SharedEndpoint) from an event loop: call [`step`](Self::step), wait
/// until this is readable or the time is up, and repeat.
pub struct Driver<'a, E: BorrowMut<Endpoint>> {
    inner: &'a Inner<E>,
    is_event_loop: bool,
    napped_at: Instant,
}

impl<'a, E: BorrowMut<Endpoint>> Driver<'a, E> {
    pub(super) fn new(inner: &'a Inner<E>, is_event_loop: bool) -> Self {
        Self { inner, is_event_loop, napped_at: Instant::now() }
    }

    /// Runs handlers and wakes futures, and then arms the descriptor unless there is more to do.
    pub fn step(&mut self) -> Armed {
        let mut guarded = self.inner.lock();
        (guarded.driver.is_armed, guarded.driver.stands_by) = (false, false);
        guarded.endpoint().disarm();
        let mut left = 1;
        for _ in 0..POLLS_MAX {
            if guarded.endpoint().poll() > 0 {
                let had_waiters = guarded.has_waiters();
                guarded.wake(Interest::Progress);
                // What woke a future is best followed by that future, which may be on this very thread.
                if had_waiters {
                    return Armed::Busy;
                }
                left = guarded.endpoint().spins();
            } else if left == 0 || guarded.was_used {
                return self.rest(&mut guarded);
            } else {
                left -= 1;
            }
            drop(guarded);
            std::hint::spin_loop();
            guarded = self.inner.lock();
        }
        Armed::Busy
    }

    fn rest(&mut self, guarded: &mut super::Guarded<E>) -> Armed {
        if std::mem::take(&mut guarded.was_used) && !guarded.has_waiters() {
            guarded.driver.stands_by = true;
            return Armed::Ready(Some(STAND_BY));
        }
        let Armed::Ready(timeout) = guarded.endpoint().arm() else {
            guarded.wake(Interest::Progress);
            return Armed::Busy;
        };
        guarded.driver.is_armed = true;
        if guarded.waiters[Interest::Condition as usize].is_empty() {
            return Armed::Ready(timeout);
        }
        if self.napped_at.elapsed() >= NAP {
            self.napped_at = Instant::now();
            guarded.wake(Interest::Condition);
        }
        Armed::Ready(Some(timeout.map_or(NAP, |timeout| timeout.min(NAP))))
    }

    /// The progress thread.
    pub(super) fn run(mut self) {
        loop {
            let armed = self.step();
            if self.inner.lock().is_claimed {
                return;
            }
            if let Armed::Ready(timeout) = armed {
                let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
                let _ = poll(&mut [PollFd::new(&self, PollFlags::IN)], timeout.as_ref());
            }
        }
    }
}

impl<E: BorrowMut<Endpoint>> Drop for Driver<'_, E> {
    /// Whoever waits needs another driver now, or has to learn that a handler panicked.
    fn drop(&mut self) {
        let mut guarded = self.inner.lock();
        guarded.endpoint().disarm();
        guarded.driver = State::default();
        guarded.is_claimed &= !self.is_event_loop;
        guarded.wake(Interest::Setback);
    }
}

impl<E: BorrowMut<Endpoint>> AsFd for Driver<'_, E> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.descriptor.as_fd()
    }
}

impl<E: BorrowMut<Endpoint>> AsRawFd for Driver<'_, E> {
    fn as_raw_fd(&self) -> RawFd {
        self.inner.descriptor.as_raw_fd()
    }
}

/// Runs `compute` on this thread, while another serves the endpoint's requests and one-sided operations.
pub fn while_serving<T>(endpoint: &mut Endpoint, compute: impl FnOnce() -> T) -> T {
    /// Ends the serving however `compute` ends.
    struct Stop<'a>(&'a AtomicBool, std::task::Waker);

    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
            self.1.wake_by_ref();
        }
    }

    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _stop = Stop(&is_done, endpoint.waker());
        scope.spawn(|| {
            let mut step = 0;
            while !is_done.load(Ordering::Relaxed) {
                step = endpoint.wait_step(step);
            }
        });
        compute()
    })
}
