//! Polling and sleeping on several endpoints at once.

use crate::driver::Awaited;
use crate::endpoint::wait::{Waited, block, look};
use crate::{Endpoint, Error};
use core::borrow::BorrowMut;
use core::marker::PhantomData;

bitflags::bitflags! {
    /// What ends [`Bundle::wait`].
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Events: u32 {
        /// Something has arrived for one of the endpoints.
        const NOT_EMPTY = 1;
    }
}

/// A list of endpoints, and nothing more: a `Vec<Endpoint>`, an array of `&mut Endpoint`, or any other.
/// An endpoint moves from one bundle to another as any value does, with all its state and waiting messages.
pub struct Bundle<L, E = Endpoint> {
    /// The members.
    pub endpoints: L,
    /// What ends [`wait`](Self::wait). Nothing, at first.
    pub events: Events,
    member: PhantomData<fn() -> E>,
}

impl<L: AsMut<[E]>, E: BorrowMut<Endpoint>> Bundle<L, E> {
    /// A bundle of `endpoints`.
    pub fn new(endpoints: L) -> Self {
        Self { endpoints, events: Events::empty(), member: PhantomData }
    }

    /// Polls each member once. Returns how many things happened.
    #[inline]
    pub fn poll(&mut self) -> usize {
        Members(self.endpoints.as_mut(), 0).poll()
    }

    /// Sleeps until one of [`events`](Self::events) has happened, and polls. It returns at once if
    /// something is already waiting.
    pub fn wait(&mut self) -> Result<(), Error> {
        if self.events.is_empty() {
            return Err(Error::Invalid("a bundle that waits for no events would never wake"));
        }
        self.block(|members| members.1 > 0)
    }

    /// As [`Endpoint::wait_until`], serving every member.
    #[inline]
    pub fn wait_until(&mut self, mut condition: impl FnMut(&mut [E]) -> bool) -> Result<(), Error> {
        self.block(|members| condition(members.0))
    }

    #[inline(always)]
    fn block(&mut self, mut condition: impl FnMut(&mut Members<'_, E>) -> bool) -> Result<(), Error> {
        let mut members = Members(self.endpoints.as_mut(), 0);
        if members.0.is_empty() {
            return Err(Error::Invalid("an empty bundle would never wake"));
        }
        block(
            &mut members,
            None,
            |_| Awaited::Condition(None),
            |members| {
                let holds = condition(members);
                members.each().find_map(|endpoint| look(endpoint, holds))
            },
        )
    }
}

/// The members, and how much their polls have found.
struct Members<'a, E>(&'a mut [E], usize);

impl<E: BorrowMut<Endpoint>> Members<'_, E> {
    fn each(&mut self) -> impl Iterator<Item = &mut Endpoint> {
        self.0.iter_mut().map(E::borrow_mut)
    }
}

impl<E: BorrowMut<Endpoint>> Waited for Members<'_, E> {
    #[inline]
    fn first(&mut self) -> &mut Endpoint {
        self.0[0].borrow_mut()
    }

    #[inline]
    fn poll(&mut self) -> usize {
        let work: usize = self.each().map(Endpoint::poll).sum();
        self.1 += work;
        work
    }

    fn arm(&mut self) -> Option<u64> {
        self.each().filter_map(Waited::arm).min()
    }

    fn sleep(&mut self, awaited: Awaited, timeout_ns: Option<u64>) {
        let Some((first, rest)) = self.0.split_first_mut() else { return };
        let mut others = rest.iter().map(|endpoint| endpoint.borrow().descriptor());
        first.borrow_mut().enter(|first| first.shared.sleep(awaited, timeout_ns, &mut others));
        rest.iter_mut().for_each(|endpoint| endpoint.borrow_mut().shared.platform.acknowledge());
    }

    fn disarm(&mut self) {
        self.each().for_each(Waited::disarm);
    }
}
