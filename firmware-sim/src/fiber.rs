//! A rank's stack, which it can leave in the middle of any call.
#![allow(unsafe_code)]

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};
use std::cell::Cell;
use std::marker::PhantomData;
use std::{io, ptr};

type Exit = *const Yielder<(), ()>;

thread_local! {
    /// The way out of the fiber that this thread is running. Null outside one.
    static EXIT: Cell<Exit> = const { Cell::new(ptr::null()) };
}

/// Puts [`EXIT`] back when control returns to this stack, even by unwinding.
struct Restore(Exit);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        EXIT.set(self.0);
    }
}

/// Dropping one that has not ended unwinds its stack.
///
/// One that borrows must be dropped, not forgotten, so users only ever hold a `Fiber<'static, _>`.
pub(crate) struct Fiber<'a, T> {
    coroutine: Coroutine<(), (), T>,
    borrowed: PhantomData<&'a ()>,
}

impl<'a, T> Fiber<'a, T> {
    pub fn new(stack_bytes: usize, body: impl FnOnce() -> T + 'a) -> io::Result<Self> {
        let stack = DefaultStack::new(stack_bytes)?;
        let body = |exit: &Yielder<(), ()>, ()| {
            EXIT.set(exit);
            body()
        };
        // SAFETY: what `body` borrows outlives the fiber, which is not forgotten unless that is nothing.
        Ok(Self { coroutine: unsafe { Coroutine::with_stack_unchecked(stack, body) }, borrowed: PhantomData })
    }

    /// Runs it until it suspends, or ends with a value. Its panic goes on unwinding here.
    #[inline]
    pub fn resume(&mut self) -> Option<T> {
        let _restore = Restore(EXIT.get());
        self.coroutine.resume(()).as_return()
    }
}

impl<T> Drop for Fiber<'_, T> {
    fn drop(&mut self) {
        let _restore = Restore(EXIT.get());
        self.coroutine.force_unwind();
    }
}

/// Leaves the running fiber until it is resumed.
#[inline]
pub(crate) fn suspend() {
    let exit = Restore(EXIT.get());
    // SAFETY: every switch of stacks sets `EXIT`, so it is null or lies on the stack that is running.
    unsafe { exit.0.as_ref() }.expect("a simulated endpoint waits only on its rank's own thread").suspend(());
}
