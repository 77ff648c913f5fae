//! Blocking, written once: poll, spin, and then let the platform yield or sleep.

use crate::platform::{Awaited, Idle};
use crate::{Endpoint, Error, Peer, Rank};
use core::time::Duration;

/// The most pauses between two polls of a spin.
const PAUSES_MAX: u32 = 4;

/// A wait that has caught up with unanswered requests this often is taking a stream. It lets the sender
/// get ahead, since chasing it moves each cache line back and forth for every frame.
const STREAM_BATCHES: u32 = 4;
const STREAM_PAUSES: u32 = 16;

#[inline]
fn pause(count: u32) {
    (0..count).for_each(|_| core::hint::spin_loop());
}

impl Endpoint {
    /// Polls until `condition` holds, sleeping while nothing happens.
    ///
    /// The condition may depend on any rank, so each rank that is lost ends one such wait with
    /// [`Error::PeerLost`]. Wait again to carry on without it.
    #[inline]
    pub fn wait_until(&mut self, mut condition: impl FnMut(&mut Self) -> bool) -> Result<(), Error> {
        self.block(|_| Awaited::Condition(None), |endpoint| endpoint.look(&mut condition))
    }

    /// As [`wait_until`](Self::wait_until), but gives [`Error::TimedOut`] after `timeout`.
    pub fn wait_timeout(
        &mut self,
        timeout: Duration,
        mut condition: impl FnMut(&mut Self) -> bool,
    ) -> Result<(), Error> {
        let deadline = self.now().saturating_add(timeout.as_nanos().try_into().unwrap_or(u64::MAX));
        self.block_until(
            Some(deadline),
            |_| Awaited::Condition(None),
            |endpoint| {
                endpoint
                    .look(&mut condition)
                    .or_else(|| (endpoint.now() >= deadline).then_some(Err(Error::TimedOut)))
            },
        )
    }

    /// As [`wait_until`](Self::wait_until), for a condition that depends on `peer` alone. It fails whenever
    /// that peer is lost, and for no other; a long stall is reported with the peer's rank.
    #[inline]
    pub fn wait_on(
        &mut self,
        peer: impl Into<Peer>,
        mut condition: impl FnMut(&mut Self) -> bool,
    ) -> Result<(), Error> {
        let peer = peer.into();
        self.block(
            |_| Awaited::Condition(Some(peer.rank())),
            |endpoint| {
                if condition(endpoint) {
                    Some(Ok(()))
                } else {
                    endpoint.shared.link.live(peer).err().map(Err)
                }
            },
        )
    }

    /// One step of a wait whose loop is the caller's, because its condition cannot be a closure or its
    /// lock must be released in between: polls, and if nothing happened spins, yields or naps. `idle` is
    /// zero for the first step, and then what the last one returned.
    #[inline]
    pub fn wait_step(&mut self, idle: u32) -> u32 {
        let idle = self.poll_in_wait(idle);
        if idle <= self.spins {
            pause(if idle > 0 { self.pauses } else { 0 });
            return idle;
        }
        let awaited = |endpoint: &Self| Awaited::Condition(endpoint.awaited_operation().rank());
        let Some(armed) = self.idle(idle, None, None, &awaited) else { return idle };
        let idle = if self.poll() > 0 { 0 } else { idle };
        self.idle(idle, Some(armed), None, &awaited);
        idle
    }

    /// Makes a call that does not block into one that does: repeats `attempt`, polling in between, for as
    /// long as it gives [`Error::Full`].
    #[inline(always)]
    pub fn retry<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        match attempt(self) {
            Ok(value) => Ok(value),
            Err(Error::Full) => self.keep_trying(attempt),
            Err(error) => Err(error),
        }
    }

    #[cold]
    #[inline(never)]
    fn keep_trying<T>(&mut self, attempt: impl FnMut(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        self.retry_for(Self::awaited_operation, attempt)
    }

    #[inline(always)]
    pub(crate) fn retry_for<T>(
        &mut self,
        awaited: impl Fn(&Self) -> Awaited,
        mut attempt: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.block(
            awaited,
            #[inline(always)]
            |endpoint| match attempt(endpoint) {
                Err(Error::Full) => None,
                result => Some(result),
            },
        )
    }

    #[inline]
    fn look(&mut self, condition: &mut impl FnMut(&mut Self) -> bool) -> Option<Result<(), Error>> {
        if condition(self) {
            Some(Ok(()))
        } else if self.news > 0 {
            self.take_news().map(|rank| Err(Error::PeerLost(rank)))
        } else {
            None
        }
    }

    #[cold]
    fn take_news(&mut self) -> Option<Rank> {
        let peers = &mut self.shared.link.peers;
        let index = peers.iter().position(|state| state.loss_is_news)?;
        peers[index].loss_is_news = false;
        self.news -= 1;
        Some(Peer(index as u32).rank())
    }

    /// The best name for what holds up the operations in flight.
    pub(crate) fn awaited_operation(&self) -> Awaited {
        self.transfers.awaited().or_else(|| self.teams.awaited()).unwrap_or(Awaited::Condition(None))
    }

    #[inline(always)]
    pub(crate) fn block<T>(
        &mut self,
        awaited: impl Fn(&Self) -> Awaited,
        done: impl FnMut(&mut Self) -> Option<T>,
    ) -> T {
        self.block_until(None, awaited, done)
    }

    /// Polls until `done` gives a value, waking by `deadline` at the latest.
    #[inline(always)]
    fn block_until<T>(
        &mut self,
        deadline: Option<u64>,
        awaited: impl Fn(&Self) -> Awaited,
        mut done: impl FnMut(&mut Self) -> Option<T>,
    ) -> T {
        // Polls and pauses since the last progress, and the transport's timeout once it is armed.
        let (mut fruitless, mut armed) = (0, None);
        self.unanswered_batches = 0;
        loop {
            if let Some(value) = done(self) {
                if armed.is_some() {
                    self.shared.link.transport.disarm();
                }
                return value;
            }
            if fruitless > self.spins || armed.is_some() {
                armed = self.idle(fruitless, armed, deadline, &awaited);
            } else if fruitless > 0 {
                pause(self.pauses);
            } else if self.unanswered_batches >= STREAM_BATCHES && self.spins > 0 {
                pause(STREAM_PAUSES);
            }
            fruitless = self.poll_in_wait(fruitless);
        }
    }

    /// Polls, and returns the new count of fruitless polls.
    ///
    /// A poll that comes just as a sender takes the cache line takes it back before the frame is in it, so
    /// a spin gets frames soonest with some four polls to a wait. The pauses follow the waits' length.
    #[inline(always)]
    fn poll_in_wait(&mut self, fruitless: u32) -> u32 {
        if self.poll() == 0 {
            return fruitless.saturating_add(1);
        }
        if fruitless > 0 {
            self.pauses = (self.pauses + u32::from(fruitless > 4)).min(PAUSES_MAX)
                - u32::from(fruitless < 3 && self.pauses > 1);
        }
        0
    }

    /// One step towards sleep: yield, arm, or, when the look after arming also found nothing, sleep.
    #[inline(never)]
    fn idle(
        &mut self,
        fruitless: u32,
        armed: Option<Option<u64>>,
        deadline: Option<u64>,
        awaited: &dyn Fn(&Self) -> Awaited,
    ) -> Option<Option<u64>> {
        self.enter(|endpoint| {
            let Some(driver_timeout) = armed else {
                let next = endpoint.shared.idle(fruitless - endpoint.spins - 1);
                return (next == Idle::Sleep).then(|| endpoint.shared.link.transport.arm());
            };
            if fruitless > 0 {
                let own_timeout = deadline.map(|deadline| deadline.saturating_sub(endpoint.now()));
                let awaited = awaited(endpoint);
                endpoint.shared.sleep(awaited, own_timeout.into_iter().chain(driver_timeout).min());
            }
            endpoint.shared.link.transport.disarm();
            None
        })
    }
}
