//! What a sleeping endpoint sleeps on.

use crate::sys::error::{Doing, StartError};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd, poll};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

/// Wakes whoever waits on it, from any thread or process that has the descriptor.
#[derive(Clone)]
pub(crate) struct Waker(pub Arc<OwnedFd>);

impl Waker {
    pub fn wake(&self) {
        // It fails only if the count is at its limit, and so already wakes.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn reset(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

/// An epoll set that starts with a [`Waker`], under the token [`Waiter::WAKER`]. Drivers add their sockets.
pub(crate) struct Waiter {
    pub epoll: OwnedFd,
    pub waker: Waker,
}

impl Waiter {
    pub const WAKER: u64 = u64::MAX;

    pub fn new() -> Result<Self, StartError> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).doing("make an eventfd")?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).doing("make an epoll set")?;
        let waiter = Self { epoll, waker: Waker(Arc::new(event)) };
        waiter.add(&waiter.waker.0, Self::WAKER)?;
        Ok(waiter)
    }

    /// Watches `descriptor` for input, until it is closed.
    pub fn add(&self, descriptor: impl std::os::fd::AsFd, token: u64) -> Result<(), StartError> {
        epoll::add(&self.epoll, descriptor, epoll::EventData::new_u64(token), epoll::EventFlags::IN)
            .doing("watch a descriptor")
    }

    /// Stops watching. Closing is not enough, since a forked child may hold the descriptor open.
    pub fn remove(&self, descriptor: impl std::os::fd::AsFd) {
        let _ = epoll::delete(&self.epoll, descriptor);
    }

    /// Returns when anything in the set is ready, the time is up, or a signal arrives.
    pub fn sleep(&self, timeout: Option<Duration>) {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        if poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], timeout.as_ref()) == Ok(1) {
            self.waker.reset();
        }
    }

    /// As [`sleep`](Self::sleep), and gives the tokens of what is ready.
    pub fn ready(&self, timeout: Option<Duration>) -> impl Iterator<Item = u64> + use<> {
        let tokens = self.wait(timeout);
        if tokens.clone().any(|token| token == Self::WAKER) {
            self.waker.reset();
        }
        tokens
    }

    /// The drivers' tokens that are ready now. A wake-up stays for the next sleep.
    pub fn peek(&self) -> impl Iterator<Item = u64> + use<> {
        self.wait(Some(Duration::ZERO)).filter(|&token| token != Self::WAKER)
    }

    fn wait(&self, timeout: Option<Duration>) -> impl Iterator<Item = u64> + Clone + use<> {
        let timeout =
            timeout.and_then(|timeout| Timespec::try_from(timeout.min(Duration::from_secs(3600))).ok());
        let mut events =
            [epoll::Event { flags: epoll::EventFlags::empty(), data: epoll::EventData::new_u64(0) }; 64];
        let count = epoll::wait(&self.epoll, &mut events[..], timeout.as_ref()).unwrap_or(0);
        (0..count).map(move |index| events[index].data.u64())
    }
}
