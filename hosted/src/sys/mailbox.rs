//! Handing things from one thread to another that polls or sleeps.

use crate::sys::waiter::Waker;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

pub(crate) struct Mailbox<T> {
    has_mail: AtomicBool,
    items: Mutex<Vec<T>>,
    waker: Waker,
}

impl<T> Mailbox<T> {
    pub fn new(waker: Waker) -> Self {
        Self { has_mail: AtomicBool::new(false), items: Mutex::default(), waker }
    }

    pub fn post(&self, item: T) {
        let mut items = self.items.lock().unwrap_or_else(PoisonError::into_inner);
        items.push(item);
        self.has_mail.store(true, Ordering::SeqCst);
        drop(items);
        self.waker.wake();
    }

    /// One load, for a poll loop.
    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Ordering::Relaxed)
    }

    /// All that was posted, in order.
    pub fn take(&self) -> Vec<T> {
        let mut items = self.items.lock().unwrap_or_else(PoisonError::into_inner);
        self.has_mail.store(false, Ordering::Relaxed);
        std::mem::take(&mut items)
    }
}
