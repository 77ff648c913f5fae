//! The calls that wait, all over the one loop in `idle`.

mod idle;

pub(crate) use idle::{Waited, block};

use crate::driver::Awaited;
use crate::{Destination, Endpoint, Error, Rank};
use core::time::Duration;
use idle::{idle, poll_in_wait};

/// How a wait on the user's own condition ends, if it does.
#[inline(always)]
pub(crate) fn look(endpoint: &mut Endpoint, holds: bool) -> Option<Result<(), Error>> {
    if holds { Some(Ok(())) } else { endpoint.take_loss().map(|rank| Err(Error::PeerLost(rank))) }
}

/// What [`Endpoint::arm`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Armed {
    /// There was work, and it has been done. The endpoint is not armed: look at your own state, and try again.
    Busy,
    /// Sleep until the descriptor is readable, but no longer than this, and then disarm.
    Ready(Option<Duration>),
}

impl Endpoint {
    /// Polls until `condition` holds, sleeping while nothing happens.
    ///
    /// The condition may depend on any rank, so each rank that is lost ends one such wait with
    /// [`Error::PeerLost`]. Wait again to carry on without it.
    #[inline]
    pub fn wait_until(&mut self, mut condition: impl FnMut(&mut Self) -> bool) -> Result<(), Error> {
        self.block(
            |_| Awaited::Condition(None),
            |endpoint| {
                let holds = condition(endpoint);
                look(endpoint, holds)
            },
        )
    }

    /// As [`wait_until`](Self::wait_until), but gives [`Error::TimedOut`] after `timeout`.
    pub fn wait_timeout(
        &mut self,
        timeout: Duration,
        mut condition: impl FnMut(&mut Self) -> bool,
    ) -> Result<(), Error> {
        let deadline = self.now().saturating_add(timeout.as_nanos().try_into().unwrap_or(u64::MAX));
        block(
            self,
            Some(deadline),
            |_| Awaited::Condition(None),
            |endpoint| {
                let holds = condition(endpoint);
                look(endpoint, holds).or_else(|| (endpoint.now() >= deadline).then_some(Err(Error::TimedOut)))
            },
        )
    }

    /// As [`wait_until`](Self::wait_until), for a condition that depends on `peer` alone. It fails whenever
    /// that peer is lost, and for no other; a long stall is reported with the peer's rank.
    #[inline]
    pub fn wait_on(
        &mut self,
        peer: impl Destination,
        mut condition: impl FnMut(&mut Self) -> bool,
    ) -> Result<(), Error> {
        let (peer, _) = peer.route(self)?;
        self.block(
            |endpoint| Awaited::Condition(Some(endpoint.shared.peer_table.rank(peer))),
            |endpoint| {
                if condition(endpoint) {
                    Some(Ok(()))
                } else {
                    endpoint.shared.peer_table.live(peer).err().map(Err)
                }
            },
        )
    }

    /// Fails, as operations on it would, if `peer` is known to be lost or freed.
    #[inline]
    pub fn check(&mut self, peer: impl Destination) -> Result<(), Error> {
        let (peer, _) = peer.route(self)?;
        self.shared.peer_table.live(peer).map(|_| ())
    }

    /// A lost rank that neither this nor [`wait_until`](Self::wait_until) has reported yet.
    #[inline]
    pub fn take_loss(&mut self) -> Option<Rank> {
        self.news = self.news.checked_sub(1)?;
        self.find_loss()
    }

    #[cold]
    fn find_loss(&mut self) -> Option<Rank> {
        let index = self
            .shared
            .peer_table
            .peers
            .iter_mut()
            .position(|state| state.loss_is_news && core::mem::take(&mut state.loss_is_news));
        index.map(|index| Rank(index as u32))
    }

    /// A count, which wraps, of peers lost or freed and of messages returned or refused. While it stays the
    /// same, a reply that is due will still come.
    #[inline]
    pub fn setbacks(&self) -> u32 {
        self.setbacks
    }

    /// One step of a wait whose loop is the caller's, because its condition cannot be a closure or its
    /// lock must be released in between: spins, yields or naps if the last step found nothing, and then
    /// polls. `step` is 0 for the first, and then what the last returned, which is 1 after progress.
    #[inline]
    pub fn wait_step(&mut self, step: u32) -> u32 {
        let mut fruitless = step.saturating_sub(1);
        let awaited = |endpoint: &Self| Awaited::Condition(endpoint.awaited_operation().rank());
        if step == 0 {
            self.unanswered_batches = 0;
        } else if fruitless <= self.spins {
            self.pause(fruitless);
        } else if let Some(armed) = idle(self, fruitless, None, None, &awaited) {
            fruitless = poll_in_wait(self, fruitless);
            idle(self, fruitless, Some(armed), None, &awaited);
            if fruitless == 0 {
                return 1;
            }
        }
        poll_in_wait(self, fruitless).saturating_add(1)
    }

    /// How many fruitless polls are worth making before giving the processor up. None where ranks are crowded.
    #[inline]
    pub fn spins(&self) -> u32 {
        self.spins
    }

    /// How often this endpoint has slept.
    #[inline]
    pub fn sleeps(&self) -> u64 {
        self.shared.peer_table.observer.word(crate::pvar::Count::sleeps).get()
    }

    /// The descriptor that becomes readable when an armed endpoint has news, on a platform that has those.
    pub fn descriptor(&self) -> Option<i32> {
        self.shared.platform.descriptor()
    }

    /// Prepares for an event loop to sleep on [`descriptor`](Self::descriptor), and polls once more.
    /// Arming lasts for one sleep, and any call that blocks ends it. A peer's direct put wakes nobody.
    pub fn arm(&mut self) -> Armed {
        let timeout_ns = Waited::arm(self);
        if self.poll() == 0 {
            return Armed::Ready(timeout_ns.map(Duration::from_nanos));
        }
        Waited::disarm(self);
        Armed::Busy
    }

    /// Ends what [`arm`](Self::arm) began, and clears the descriptor.
    pub fn disarm(&mut self) {
        Waited::disarm(self);
        self.shared.platform.acknowledge();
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

    /// As [`retry`](Self::retry), for a call that needs room to `peer`.
    #[inline(always)]
    pub(crate) fn retry_on<T>(
        &mut self,
        peer: crate::Peer,
        attempt: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        #[cfg(not(target_os = "none"))]
        let attempt = crate::peer::recycle::holding(peer, attempt);
        self.retry_for(|endpoint| Awaited::Room(endpoint.shared.peer_table.rank(peer)), attempt)
    }

    #[inline(always)]
    fn retry_for<T>(
        &mut self,
        awaited: impl Fn(&Self) -> Awaited,
        mut attempt: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.block(awaited, |endpoint| match attempt(endpoint) {
            Err(Error::Full) => None,
            result => Some(result),
        })
    }

    /// The best name for what holds up the operations in flight.
    pub(crate) fn awaited_operation(&self) -> Awaited {
        let transfer =
            self.transfers.awaited().map(|peer| Awaited::Transfer(self.shared.peer_table.rank(peer)));
        transfer.or_else(|| self.teams.awaited()).unwrap_or(Awaited::Condition(None))
    }

    #[inline(always)]
    pub(crate) fn block<T>(
        &mut self,
        awaited: impl Fn(&Self) -> Awaited,
        done: impl FnMut(&mut Self) -> Option<T>,
    ) -> T {
        block(self, None, awaited, done)
    }
}
