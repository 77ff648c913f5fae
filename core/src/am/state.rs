//! Values that an endpoint holds for its handlers and its owner to share, with no lock or counter.
//!
//! The borrow checker sees only the endpoint: its owner reaches a value through `&mut Endpoint`, and a
//! handler runs only inside a call that holds that same borrow, one handler at a time.
#![allow(unsafe_code)]

use crate::base::number::Sealed;
use crate::base::storage::{Owned, unsize};
use crate::{Endpoint, Error, Resource};
use core::any::{Any, TypeId};
use core::marker::PhantomData;
use core::ops::{Index, IndexMut};
use core::ptr::NonNull;

pub(crate) type States = Owned<[Option<(TypeId, Owned<dyn Any + Send>)>]>;

/// Names a value in [`Endpoint::store`]. Index that endpoint with it to reach the value.
pub struct State<T> {
    index: u32,
    value: PhantomData<fn() -> T>,
}

impl<T> Clone for State<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for State<T> {}

/// What a handler or callback gets as its first argument: a [`State`], or `()` for nothing.
pub trait Context: Sealed {
    /// The type that it is lent.
    type Value: Send + 'static;

    #[doc(hidden)]
    fn bind(self, endpoint: &Endpoint) -> Bound<Self::Value>;
}

/// The address of a stored value, for a callback that the same endpoint holds.
pub struct Bound<T>(NonNull<T>);

// SAFETY: the value moves between threads only with the endpoint that holds both it and this.
unsafe impl<T: Send> Send for Bound<T> {}

impl<T> Bound<T> {
    /// Only the callback that was bound calls this, when its endpoint runs it.
    #[inline]
    pub(crate) fn get(&mut self) -> &mut T {
        // SAFETY: stored values live as long as the endpoint, which is exclusively borrowed and runs
        // one callback at a time; nothing that a callback is given reaches them.
        unsafe { self.0.as_mut() }
    }
}

impl Sealed for () {}
impl<T> Sealed for State<T> {}

impl Context for () {
    type Value = ();

    fn bind(self, _endpoint: &Endpoint) -> Bound<()> {
        Bound(NonNull::dangling())
    }
}

impl<T: Send + 'static> Context for State<T> {
    type Value = T;

    fn bind(self, endpoint: &Endpoint) -> Bound<T> {
        Bound(endpoint.locate(self))
    }
}

impl Endpoint {
    /// Keeps `value` for as long as the endpoint lives. Any number of handlers can be registered with the
    /// result, and `endpoint[state]` reaches the value between them.
    pub fn store<T: Send + 'static>(&mut self, value: T) -> Result<State<T>, Error> {
        let index = self.states.iter().position(Option::is_none).ok_or(Error::Exhausted(Resource::States))?;
        self.states[index] = Some((TypeId::of::<T>(), unsize!(self.storage.own(value)?)));
        Ok(State { index: index as u32, value: PhantomData })
    }

    #[inline]
    fn locate<T: 'static>(&self, state: State<T>) -> NonNull<T> {
        match self.states.get(state.index as usize) {
            Some(Some((type_id, value))) if *type_id == TypeId::of::<T>() => value.pointer().cast(),
            _ => panic!("this state belongs to another endpoint"),
        }
    }
}

impl<T: 'static> Index<State<T>> for Endpoint {
    type Output = T;

    #[inline]
    fn index(&self, state: State<T>) -> &T {
        // SAFETY: `locate` checked the type, and no handler runs while the endpoint is borrowed.
        unsafe { self.locate(state).as_ref() }
    }
}

impl<T: 'static> IndexMut<State<T>> for Endpoint {
    #[inline]
    fn index_mut(&mut self, state: State<T>) -> &mut T {
        // SAFETY: as in `index`, and the borrow is exclusive.
        unsafe { self.locate(state).as_mut() }
    }
}
