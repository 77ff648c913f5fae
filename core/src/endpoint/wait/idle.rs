//! Blocking, written once: poll, spin, and then let the platform yield or sleep.

use crate::Endpoint;
use crate::driver::{Awaited, Idle};

/// The most pauses between two polls of a spin.
const PAUSES_MAX: u32 = 4;

/// A wait that has caught up with unanswered requests this often is taking a stream. It lets the sender
/// get ahead, since chasing it moves each cache line back and forth for every frame.
const STREAM_BATCHES: u32 = 4;
const STREAM_PAUSES: u32 = 16;

/// An endpoint, or a bundle of them.
pub(crate) trait Waited {
    /// The one whose platform paces the wait.
    fn first(&mut self) -> &mut Endpoint;

    fn poll(&mut self) -> usize;

    /// Gives the time within which a driver must be polled again.
    fn arm(&mut self) -> Option<u64>;

    fn sleep(&mut self, awaited: Awaited, timeout_ns: Option<u64>);

    fn disarm(&mut self);
}

impl Waited for Endpoint {
    #[inline(always)]
    fn first(&mut self) -> &mut Self {
        self
    }

    #[inline(always)]
    fn poll(&mut self) -> usize {
        self.poll_at_most(usize::MAX)
    }

    fn arm(&mut self) -> Option<u64> {
        self.mid_round = false;
        let copies = self.shared.devices.get().and_then(|devices| devices.copier.timeout_ns());
        self.shared.peer_table.transport.arm().into_iter().chain(copies).min()
    }

    fn sleep(&mut self, awaited: Awaited, timeout_ns: Option<u64>) {
        self.enter(|endpoint| endpoint.shared.sleep(awaited, timeout_ns, &mut core::iter::empty()));
    }

    #[inline]
    fn disarm(&mut self) {
        self.shared.peer_table.transport.disarm();
    }
}

/// Polls until `done` gives a value, waking by `deadline` at the latest.
#[inline(always)]
pub(crate) fn block<W: Waited, T>(
    waited: &mut W,
    deadline: Option<u64>,
    awaited: impl Fn(&W) -> Awaited,
    mut done: impl FnMut(&mut W) -> Option<T>,
) -> T {
    // Polls since the last progress, and the drivers' timeout once they are armed.
    let (mut fruitless, mut armed) = (0, None);
    waited.first().unanswered_batches = 0;
    loop {
        if let Some(value) = done(waited) {
            if armed.is_some() {
                waited.disarm();
            }
            // A peer's store ends a wait without any poll finding a frame.
            waited.first().adapt_pauses(fruitless);
            return value;
        }
        if fruitless > waited.first().spins || armed.is_some() {
            armed = idle(waited, fruitless, armed, deadline, &awaited);
        } else {
            waited.first().pause(fruitless);
        }
        fruitless = poll_in_wait(waited, fruitless);
    }
}

/// Polls, and returns the new count of fruitless polls.
#[inline(always)]
pub(super) fn poll_in_wait(waited: &mut impl Waited, fruitless: u32) -> u32 {
    if waited.poll() == 0 {
        return fruitless.saturating_add(1);
    }
    waited.first().adapt_pauses(fruitless);
    0
}

/// One step towards sleep: yield, arm, or, when the look after arming also found nothing, sleep.
#[inline(never)]
pub(super) fn idle<W: Waited>(
    waited: &mut W,
    fruitless: u32,
    armed: Option<Option<u64>>,
    deadline: Option<u64>,
    awaited: &dyn Fn(&W) -> Awaited,
) -> Option<Option<u64>> {
    let Some(driver_timeout) = armed else {
        let next = waited.first().enter(|first| first.shared.idle(fruitless - first.spins - 1));
        return (next == Idle::Sleep).then(|| waited.arm());
    };
    if fruitless > 0 {
        let own_timeout = deadline.map(|deadline| deadline.saturating_sub(waited.first().now()));
        waited.sleep(awaited(waited), own_timeout.into_iter().chain(driver_timeout).min());
    }
    waited.disarm();
    None
}

impl Endpoint {
    /// A poll that comes just as a sender takes the cache line takes it back before the frame is in it, so a
    /// spin gets frames soonest with three or four polls to a wait. The pauses follow the waits' length.
    #[inline(always)]
    fn adapt_pauses(&mut self, fruitless: u32) {
        match fruitless {
            1..3 if self.pauses > 1 => self.pauses -= 1,
            5.. if (1..PAUSES_MAX).contains(&self.pauses) => self.pauses += 1,
            _ => {}
        }
    }

    #[inline(always)]
    pub(super) fn pause(&self, fruitless: u32) {
        let is_stream = self.unanswered_batches >= STREAM_BATCHES && self.spins > 0;
        let count = if fruitless > 0 { self.pauses } else { u32::from(is_stream) * STREAM_PAUSES };
        (0..count).for_each(|_| core::hint::spin_loop());
    }
}
