//! Events.
//!
//! A client may hold any number of events, but the core has a fixed number of counters. So an event is a
//! tally for each category, and an operation borrows a counter only while it is in flight; the counter's
//! callback lowers the tally. Tallies change only inside the API lock, and can be read from anywhere.

use super::collective::Reducer;
use super::{ERR_NOT_READY, OK};
use crate::api_lock;
use crate::boundary::{Array, Call};
use amring::{Counter, Endpoint, State};
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

/// The place of a `GEX_EC_` bit.
#[derive(Clone, Copy)]
pub enum Category {
    Put,
    Source,
    Get,
    Other,
}

/// Every category's bit. A handle keeps such a mask below the event's address.
pub const ALL: usize = 15;

#[derive(Default)]
#[repr(align(16))]
pub struct Event {
    tallies: [AtomicU32; 4],
    /// Events are never freed, so a handle that was consumed can be told from one that was not.
    spare: AtomicBool,
    pub reducer: Mutex<Option<Reducer>>,
}

/// One operation's share of an event. It is made and ended inside the API lock.
pub struct Share(&'static AtomicU32);

impl Share {
    pub fn end(self) {
        self.0.store(self.0.load(Relaxed) - 1, Release);
    }
}

impl Event {
    pub fn share(&'static self, category: Category) -> Share {
        let tally = &self.tallies[category as usize];
        tally.store(tally.load(Relaxed) + 1, Relaxed);
        Share(tally)
    }

    #[inline]
    pub fn is_done(&self, mask: usize) -> bool {
        self.tallies
            .iter()
            .enumerate()
            .all(|(place, tally)| mask >> place & 1 == 0 || tally.load(Acquire) == 0)
    }
}

#[derive(Clone, Copy)]
struct Loan {
    counter: Counter,
    index: usize,
}

/// What the counters' callbacks reach.
#[derive(Default)]
struct Loans {
    shares: Vec<Option<Share>>,
    free: Vec<Loan>,
}

pub struct Events {
    /// For the next operation's completion, and for its source. One that is done at once costs nothing.
    next: [Loan; 2],
    loans: State<Loans>,
    spare: Vec<&'static Event>,
}

fn borrow(call: Call, endpoint: &mut Endpoint, loans: State<Loans>) -> Loan {
    endpoint[loans].free.pop().unwrap_or_else(|| {
        let loan = Loan { counter: call.check(endpoint.counter()), index: endpoint[loans].shares.len() };
        endpoint[loans].shares.push(None);
        call.check(endpoint.on_zero(loan.counter, loans, move |loans, result| {
            Call::new(c"an operation in flight").check(result);
            if let Some(share) = loans.shares[loan.index].take() {
                share.end();
                loans.free.push(loan);
            }
        }));
        loan
    })
}

impl Events {
    pub fn new(call: Call, endpoint: &mut Endpoint) -> Self {
        let loans = call.check(endpoint.store(Loans::default()));
        Self { next: [(); 2].map(|()| borrow(call, endpoint, loans)), loans, spare: Vec::new() }
    }

    /// The counters for the next operation's completion and source.
    #[inline(always)]
    pub fn counters(&self) -> [Counter; 2] {
        [self.next[0].counter, self.next[1].counter]
    }

    /// Has `event` stand for those of [`counters`](Self::counters) that an operation has just raised.
    pub fn bind(&mut self, call: Call, endpoint: &mut Endpoint, event: &'static Event, category: Category) {
        for (loan, category) in self.next.iter_mut().zip([category, Category::Source]) {
            if endpoint.test(loan.counter).is_none() {
                endpoint[self.loans].shares[loan.index] = Some(event.share(category));
                *loan = borrow(call, endpoint, self.loans);
            }
        }
    }

    pub fn take(&mut self) -> &'static Event {
        let event = self.spare.pop().unwrap_or_else(|| Box::leak(Box::default()));
        event.spare.store(false, Relaxed);
        event
    }
}

/// `gex_Event_t`. A root is an event's address; a leaf adds the mask of its categories.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(*const Event);

impl Handle {
    pub const DONE: Self = Self(std::ptr::null());
    pub const NO_OP: Self = Self(std::ptr::without_provenance(1));

    #[inline(always)]
    pub fn root(event: Option<&'static Event>) -> Self {
        event.map_or(Self::DONE, |event| Self(event))
    }

    pub fn leaf(self, mask: usize) -> Self {
        if self == Self::DONE { self } else { Self(self.0.map_addr(|address| address | mask & ALL)) }
    }

    fn is_root(self) -> bool {
        self.0.addr() & ALL == 0
    }

    /// No leaf has every category, so [`sweep`] marks a root that way.
    fn is_marked(self) -> bool {
        self.0.addr() & ALL == ALL
    }

    #[inline]
    fn event(self, call: Call) -> &'static Event {
        // SAFETY: a handle came from `root`, and events are never freed.
        let event = unsafe { self.0.map_addr(|address| address & !ALL).as_ref() };
        let event = event.unwrap_or_else(|| call.fail("GEX_EVENT_NO_OP is not an event"));
        if event.spare.load(Relaxed) {
            call.fail("the event has already been consumed");
        }
        event
    }

    fn mask(self) -> usize {
        if self.is_root() { ALL } else { self.0.addr() }
    }

    #[inline]
    fn is_done(self, call: Call) -> bool {
        self == Self::DONE || self.event(call).is_done(self.mask())
    }

    /// Waits, and consumes a root.
    #[inline(never)]
    pub fn wait(self, call: Call) {
        if self == Self::DONE {
            return;
        }
        let event = self.event(call);
        if self.is_root() {
            api_lock::wait_then(
                call,
                || event.is_done(ALL),
                |runtime| {
                    event.spare.store(true, Relaxed);
                    runtime.events.spare.push(event);
                },
            );
        } else {
            self.await_end(call);
        }
    }

    fn await_end(self, call: Call) {
        api_lock::wait(call, || self.is_done(call).then_some(()));
    }
}

/// What the forms that return an `int` give: whether they were refused.
impl From<Handle> for c_int {
    #[inline(always)]
    fn from(handle: Handle) -> Self {
        (handle != Handle::DONE).into()
    }
}

pub fn readiness(done: bool) -> c_int {
    if done { OK } else { ERR_NOT_READY }
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_event_wait(handle: Handle) {
    handle.wait(Call::new(c"gex_Event_Wait"));
}

#[unsafe(no_mangle)]
extern "C" fn gex_Event_Test(handle: Handle) -> c_int {
    let call = Call::new(c"gex_Event_Test");
    readiness(handle.is_done(call).then(|| handle.wait(call)).is_some())
}

/// Consumes the events that are done. True if all were, or, unless `all`, if any was.
fn sweep(call: Call, handles: &mut [Handle], all: bool) -> bool {
    let (mut ended, mut left) = (false, false);
    // A root's leaves are done if it is, and are looked at after it, but before it is reused.
    for handle in handles.iter_mut().filter(|handle| **handle != Handle::DONE && handle.is_root()) {
        if handle.is_done(call) {
            handle.0 = handle.0.map_addr(|address| address | ALL);
        }
    }
    for handle in handles.iter_mut().filter(|handle| **handle != Handle::DONE && !handle.is_marked()) {
        let is_done = !handle.is_root() && handle.is_done(call);
        (ended, left) = (ended || is_done, left || !is_done);
        if is_done {
            *handle = Handle::DONE;
        }
    }
    for handle in handles.iter_mut().filter(|handle| handle.is_marked()) {
        Handle(std::mem::replace(handle, Handle::DONE).0.map_addr(|address| address & !ALL)).wait(call);
        ended = true;
    }
    !left || (!all && ended)
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_event_sync(
    call: Call,
    handles: Array<Handle>,
    count: usize,
    all: c_int,
    waits: c_int,
) -> c_int {
    let handles = handles.slice_mut(count);
    if handles.iter().all(|&handle| handle == Handle::DONE) {
        return OK;
    } else if all != 0 && waits != 0 {
        // One after another, so that the time spent looking does not grow with the number of polls.
        handles.iter().for_each(|handle| handle.await_end(call));
    }
    api_lock::wait(call, || {
        Some(sweep(call, handles, all != 0)).filter(|&done| done || waits == 0).map(readiness)
    })
}

#[unsafe(no_mangle)]
extern "C" fn gex_Event_QueryLeaf(root: Handle, category: u32) -> Handle {
    if !root.is_root() || matches!(category as usize & ALL, 0 | ALL) {
        Call::new(c"gex_Event_QueryLeaf").fail("it takes a root event and one category");
    }
    root.leaf(category as usize)
}
