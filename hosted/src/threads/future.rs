//! Waiting as a future, for any executor.

use super::{Guarded, Interest, SharedEndpoint};
use crate::sys::diagnostic::report;
use crate::sys::lock;
use amring_core::{Collective, Counter, Destination, Endpoint, Error, Range, Resource, Source, Status, Team};
use std::borrow::BorrowMut;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

/// A future's place among the waiters, which it leaves when it is dropped.
struct Waiting<'a, E> {
    shared: &'a SharedEndpoint<E>,
    interest: Interest,
    key: Option<usize>,
}

impl<E> Drop for Waiting<'_, E> {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.shared.0.0.lock().waiters[self.interest as usize].remove(key);
        }
    }
}

impl<E: BorrowMut<Endpoint> + Send + 'static> Waiting<'_, E> {
    /// A future that waits alone spins first, as a blocking call would. Others look once.
    #[inline]
    fn poll<T>(
        &mut self,
        waker: &Waker,
        mut attempt: impl FnMut(&mut Endpoint, &Waker) -> Option<Result<T, Error>>,
    ) -> Poll<Result<T, Error>> {
        let (shared, mut guarded) = (self.shared, self.shared.inner().lock());
        let spins = if guarded.has_waiters() { 0 } else { guarded.endpoint().spins() };
        let (mut result, mut polls, mut step) = (attempt(guarded.endpoint(), waker), 0, 0);
        let mut has_changed = self.key.is_none();
        while result.is_none() && polls <= spins {
            if polls % 8 == 7 {
                drop(guarded);
                guarded = shared.inner().lock();
            }
            let endpoint = guarded.endpoint();
            step = endpoint.wait_step(step);
            (result, polls, has_changed) = (attempt(endpoint, waker), polls + 1, has_changed || step == 1);
        }
        if has_changed || result.is_some() {
            self.key.take().map(|key| guarded.waiters[self.interest as usize].remove(key));
            shared.note_use(&mut guarded);
        }
        result.map_or_else(|| self.enlist(&mut guarded, waker), Poll::Ready)
    }

    fn enlist<T>(&mut self, guarded: &mut Guarded<E>, waker: &Waker) -> Poll<Result<T, Error>> {
        if let Err(error) = self.shared.ensure_driver(guarded) {
            report(guarded.endpoint().rank(), error);
            return Poll::Ready(Err(Error::Exhausted(Resource::Memory)));
        }
        let waiters = &mut guarded.waiters[self.interest as usize];
        match self.key {
            Some(key) => waiters[key].clone_from(waker),
            None => self.key = Some(waiters.insert(waker.clone())),
        }
        if std::mem::take(&mut guarded.driver.stands_by) {
            self.shared.inner().waker.wake_by_ref();
        }
        Poll::Pending
    }
}

/// Undoes something if its future is dropped before the end.
pub(super) struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Turns "not now" into "look again".
pub(super) fn unless_full<T>(result: Result<T, Error>) -> Option<Result<T, Error>> {
    (!matches!(result, Err(Error::Full | Error::Exhausted(Resource::Counters)))).then_some(result)
}

impl<E: BorrowMut<Endpoint> + Send + 'static> SharedEndpoint<E> {
    #[inline]
    pub(super) async fn wait<T>(
        &self,
        interest: Interest,
        mut attempt: impl FnMut(&mut Endpoint, &Waker) -> Option<Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut waiting = Waiting { shared: self, interest, key: None };
        std::future::poll_fn(|context| waiting.poll(context.waker(), &mut attempt)).await
    }

    /// As [`Endpoint::wait_until`].
    pub async fn until(&self, mut condition: impl FnMut(&mut Endpoint) -> bool) -> Result<(), Error> {
        let look = |endpoint: &mut Endpoint, _: &Waker| {
            if condition(endpoint) {
                Some(Ok(()))
            } else {
                endpoint.take_loss().map(|rank| Err(Error::PeerLost(rank)))
            }
        };
        self.wait(Interest::Condition, look).await
    }

    /// Starts any counted operation, as soon as there is room, and ends when it is complete. `start` is a
    /// call such as [`Endpoint::queue_request`] or [`Endpoint::try_atomic`], with the counter that it gets.
    pub async fn complete(
        &self,
        mut start: impl FnMut(&mut Endpoint, Counter) -> Result<Status, Error>,
    ) -> Result<(), Error> {
        let attempt = |endpoint: &mut Endpoint, _: &Waker| {
            unless_full(endpoint.counter().and_then(|counter| match start(endpoint, counter) {
                Ok(Status::InProgress) => Ok(Some(counter)),
                ended => endpoint.free_counter(counter).and(ended).map(|_| None),
            }))
        };
        // Not all that turns a refusal into success counts as progress, such as a new connection.
        let Some(counter) = self.wait(Interest::Condition, attempt).await? else { return Ok(()) };
        let _free = OnDrop(|| _ = self.with(|endpoint| endpoint.free_counter(counter)));
        self.wait(Interest::Progress, |endpoint, _| endpoint.test(counter)).await
    }

    /// [`Endpoint::try_put`], until it is complete at the target.
    pub async fn put<'a>(&self, to: Range, from: impl Into<Source<'a>> + Copy) -> Result<(), Error> {
        self.complete(|endpoint, done| endpoint.try_put(to, from, done)).await
    }

    /// [`Endpoint::try_get`], until the bytes have arrived.
    pub async fn get(&self, from: Range, into: Range) -> Result<(), Error> {
        self.complete(|endpoint, done| endpoint.try_get(from, into, done)).await
    }

    /// As [`Endpoint::flush`].
    pub async fn flush(&self, peer: impl Destination) -> Result<(), Error> {
        self.complete(|endpoint, done| endpoint.try_flush(peer, done)).await
    }

    /// [`Endpoint::try_start`], until this member's part has ended. A team's collectives start in the
    /// order of their first polls. One that is dropped before it has started is left out, on this rank alone.
    pub async fn run(&self, team: Team, collective: impl Fn() -> Collective<'static>) -> Result<(), Error> {
        let (turns, ticket) = (&self.inner().turns, Arc::new(()));
        let is_own = |turn: &(Team, Arc<()>)| Arc::ptr_eq(&turn.1, &ticket);
        lock(turns).push((team, ticket.clone()));
        let _give_way = OnDrop(|| self.with(|_| lock(turns).retain(|turn| !is_own(turn))));
        self.complete(|endpoint, done| {
            let mut turns = lock(turns);
            let first = turns
                .iter()
                .position(|turn| turn.0 == team)
                .filter(|&first| is_own(&turns[first]))
                .ok_or(Error::Full)?;
            endpoint.try_start(team, collective(), done).inspect(|_| drop(turns.remove(first)))
        })
        .await
    }

    /// Waits for one of this wrapper's futures on an ordinary thread, and leaves the lock to others meanwhile.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        struct Unpark(Thread);

        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }

        thread_local!(static WAKER: Waker = Arc::new(Unpark(thread::current())).into());
        let mut future = pin!(future);
        loop {
            match WAKER.with(|waker| future.as_mut().poll(&mut Context::from_waker(waker))) {
                Poll::Ready(value) => return value,
                Poll::Pending => thread::park(),
            }
        }
    }
}
