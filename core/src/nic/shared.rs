//! One endpoint for several firmware cores, behind a spin lock. The lock needs compare-and-swap.

use crate::{Endpoint, Error};

/// An [`Endpoint`] that any core may use, one at a time. Handlers run on whichever core polls.
///
/// The lock is not reentrant: a handler or an interrupt must not use the endpoint that it runs under.
pub struct SharedEndpoint(spin::mutex::SpinMutex<Endpoint>);

impl SharedEndpoint {
    /// Takes an endpoint that is set up.
    pub const fn new(endpoint: Endpoint) -> Self {
        Self(spin::mutex::SpinMutex::new(endpoint))
    }

    /// Runs `work` alone with the endpoint. A call that blocks in it holds up the other cores.
    pub fn with<R>(&self, work: impl FnOnce(&mut Endpoint) -> R) -> R {
        work(&mut self.0.lock())
    }

    /// As [`Endpoint::poll_at_most`], or zero at once if another core has the endpoint.
    pub fn poll_at_most(&self, budget: usize) -> usize {
        self.0.try_lock().map_or(0, |mut endpoint| endpoint.poll_at_most(budget))
    }

    /// As [`Endpoint::retry`], but it never sleeps, and lets the other cores in between attempts.
    pub fn retry<T>(&self, mut attempt: impl FnMut(&mut Endpoint) -> Result<T, Error>) -> Result<T, Error> {
        loop {
            match self.with(&mut attempt) {
                Err(Error::Full) if self.poll_at_most(usize::MAX) == 0 => core::hint::spin_loop(),
                Err(Error::Full) => {}
                result => return result,
            }
        }
    }

    /// Gives the endpoint back.
    pub fn into_inner(self) -> Endpoint {
        self.0.into_inner()
    }
}
