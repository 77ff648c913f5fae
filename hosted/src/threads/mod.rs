//! One endpoint among threads and futures.
//!
//! Whoever holds the lock polls. A future that has to wait leaves its waker, and then relies on a
//! [`Driver`]: the user's event loop if it took one, and otherwise a progress thread.

mod call;
mod driver;
mod future;

pub use call::Procedure;
pub use driver::{Driver, while_serving};

use crate::StartError;
use crate::sys::error::Doing;
use crate::sys::{duplicate, spawn_quietly};
use amring_core::{Endpoint, Team};
use slab::Slab;
use std::borrow::BorrowMut;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::thread::JoinHandle;

/// What a waiting future has to be woken for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Interest {
    /// A peer's loss, or a message's return. A handler wakes it for anything else.
    Setback,
    /// Anything that a poll finds, or that another thread does.
    Progress,
    /// That, and the passing of a few milliseconds, since a direct put wakes nobody.
    Condition,
}

struct Guarded<E> {
    endpoint: E,
    /// By [`Interest`].
    waiters: [Slab<Waker>; 3],
    setbacks: u32,
    /// Whether anyone but the driver has used the endpoint since its last step.
    was_used: bool,
    driver: driver::State,
    thread: Option<JoinHandle<()>>,
    /// Whether there must be no progress thread, since an event loop drives or the wrapper is going.
    is_claimed: bool,
}

impl<E: BorrowMut<Endpoint>> Guarded<E> {
    fn endpoint(&mut self) -> &mut Endpoint {
        self.endpoint.borrow_mut()
    }

    fn has_waiters(&self) -> bool {
        self.waiters.iter().any(|waiters| !waiters.is_empty())
    }

    /// Wakes the futures with this interest or a wider one, and all of them after a setback.
    fn wake(&mut self, interest: Interest) {
        let setbacks = self.endpoint().setbacks();
        let interest = if std::mem::replace(&mut self.setbacks, setbacks) == setbacks {
            interest
        } else {
            Interest::Setback
        };
        self.waiters[interest as usize..].iter().flatten().for_each(|(_, waker)| waker.wake_by_ref());
    }
}

struct Inner<E> {
    guarded: Mutex<Guarded<E>>,
    /// The collectives that have yet to start, in the order in which they must.
    turns: Mutex<Vec<(Team, Arc<()>)>>,
    descriptor: OwnedFd,
    waker: Waker,
}

impl<E> Inner<E> {
    /// After a panic the endpoint refuses to poll, so the lock need not refuse too.
    fn lock(&self) -> MutexGuard<'_, Guarded<E>> {
        self.guarded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the role of driver from the progress thread, or from nobody. False if an event loop has it.
    fn claim(&self) -> bool {
        let mut guarded = self.lock();
        if std::mem::replace(&mut guarded.is_claimed, true) {
            return false;
        }
        let thread = guarded.thread.take();
        drop(guarded);
        self.waker.wake_by_ref();
        let _ = thread.map(JoinHandle::join);
        true
    }
}

/// Stops the progress thread when the wrapper goes.
struct Owner<E>(Arc<Inner<E>>);

impl<E> Drop for Owner<E> {
    fn drop(&mut self) {
        self.0.lock().is_claimed = false;
        self.0.claim();
    }
}

/// An [`Endpoint`], or a [`Job`](crate::Job), that any number of threads and futures can use.
///
/// Handlers and conditions run under its lock, so they must not use the wrapper, nor drop its futures.
/// A future may be dropped at any time: what it started goes on, and its result is discarded.
pub struct SharedEndpoint<E = Endpoint>(Owner<E>);

impl<E: BorrowMut<Endpoint> + Send + 'static> SharedEndpoint<E> {
    /// Wraps a hosted endpoint.
    pub fn new(endpoint: E) -> Result<Self, StartError> {
        let (descriptor, waker) = (endpoint.borrow().descriptor(), endpoint.borrow().waker());
        let descriptor =
            descriptor.ok_or_else(|| StartError::new("only an endpoint with a descriptor can be shared"))?;
        let (waiters, driver) = Default::default();
        let guarded = Mutex::new(Guarded {
            endpoint,
            waiters,
            setbacks: 0,
            was_used: false,
            driver,
            thread: None,
            is_claimed: false,
        });
        let descriptor = duplicate(descriptor).doing("share an endpoint")?;
        Ok(Self(Owner(Arc::new(Inner { guarded, turns: Mutex::default(), descriptor, waker }))))
    }

    /// Stops any progress thread, and gives the endpoint back.
    pub fn into_inner(self) -> E {
        let inner = self.0.0.clone();
        drop(self);
        let Some(inner) = Arc::into_inner(inner) else { unreachable!("only the progress thread shares it") };
        inner.guarded.into_inner().unwrap_or_else(PoisonError::into_inner).endpoint
    }

    /// Lends the endpoint. Other threads wait meanwhile, so to block, prefer the wrapper's own methods.
    #[inline]
    pub fn with<T>(&self, work: impl FnOnce(&mut Endpoint) -> T) -> T {
        let mut guarded = self.inner().lock();
        let sleeps = guarded.endpoint().sleeps();
        let result = work(guarded.endpoint());
        // A sleep in `work` may have taken a wake-up that was meant for the driver.
        guarded.driver.is_armed |= guarded.endpoint().sleeps() != sleeps;
        self.note_use(&mut guarded);
        result
    }

    /// Starts the progress thread, which serves requests and one-sided operations while the application
    /// computes. Without this it starts when a future first has to wait, unless there is a [`Driver`].
    pub fn start_progress_thread(&self) -> Result<(), StartError> {
        self.ensure_driver(&mut self.inner().lock())
    }

    /// Lets an event loop drive the endpoint, in place of the progress thread. `None` if one already does.
    pub fn driver(&self) -> Option<Driver<'_, E>> {
        self.inner().claim().then(|| Driver::new(self.inner(), true))
    }

    fn inner(&self) -> &Inner<E> {
        &self.0.0
    }

    /// Something may have changed that a future, or a sleeping driver, should look at.
    #[inline]
    fn note_use(&self, guarded: &mut Guarded<E>) {
        guarded.was_used = true;
        guarded.wake(Interest::Progress);
        if std::mem::take(&mut guarded.driver.is_armed) {
            self.inner().waker.wake_by_ref();
        }
    }

    fn ensure_driver(&self, guarded: &mut Guarded<E>) -> Result<(), StartError> {
        if !guarded.is_claimed && guarded.thread.is_none() {
            let inner = self.0.0.clone();
            let thread = spawn_quietly("amring-progress", move || Driver::new(&inner, false).run());
            guarded.thread = Some(thread.doing("start the progress thread")?);
        }
        Ok(())
    }
}
