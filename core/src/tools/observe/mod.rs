//! What the engine tells of its work. Each call here feeds both the counts and, if there is one, the trace.
//!
//! The fast paths only count. A trace shuts them, so that everything passes through the slow ones. The
//! registry and the trace writer are trait objects, so an image that starts neither links neither.

mod memory;
mod traffic;

pub use memory::Meter;
pub(crate) use memory::{Gated, Word, Words};
use traffic::Arrivals;
pub(crate) use traffic::Tally;

use crate::base::storage::{Owned, fill_in};
use crate::driver::{Awaited, Idle, Others};
use crate::endpoint::Shared;
use crate::pvar::{self, COUNTS, Count, Level, ROW_WORDS, Registry, Variables, awaited_code};
use crate::rlog::{Activity, Entered, Recorder, StateId};
use crate::{Endpoint, Error, Storage};

/// Without it, no frame or wait is counted, and there are no variables and no trace.
pub(crate) const COUNTING: bool = cfg!(feature = "counters");

/// The counts that a driver keeps. See [`Channel::count_into`](crate::driver::Channel::count_into).
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Meters {
    /// Packets that were sent again.
    pub retransmissions: Meter,
    /// Packets that arrived damaged, twice, or from a stranger.
    pub discarded_packets: Meter,
}

pub(crate) struct Observer {
    /// The row of the peer whose frames are being handled. Null until there has been any traffic.
    arrivals: Arrivals,
    pub counts: Words<COUNTS>,
    /// Whether there is a trace, and it is enabled.
    pub tracing: bool,
    pub trace: Option<Owned<dyn Recorder>>,
    pub variables: Option<Owned<dyn Variables>>,
    /// Until there are variables: the counts, and one row for all peers.
    own: Owned<[Word]>,
}

impl Observer {
    #[inline(always)]
    pub fn blank() -> Self {
        let (counts, own) = (Words::NONE, Owned::default());
        Self { arrivals: Words::NONE, counts, tracing: false, trace: None, variables: None, own }
    }

    #[inline]
    pub fn init(&mut self, storage: &mut Storage) -> Result<(), Error> {
        fill_in(&mut self.own, storage.zeroed(COUNTS + ROW_WORDS)?);
        self.counts = Words::at(&self.own);
        Ok(())
    }

    #[inline]
    pub fn meters(&self) -> Meters {
        let meter = |count: Count| Meter(Words::at(&self.counts[count as usize..]));
        Meters {
            retransmissions: meter(Count::retransmissions),
            discarded_packets: meter(Count::discarded_packets),
        }
    }

    #[inline(always)]
    pub fn word(&self, count: Count) -> &Word {
        &self.counts[count as usize]
    }

    /// Every row of traffic.
    pub fn rows(&self) -> &[Word] {
        self.variables.as_ref().map_or(&self.own[COUNTS..], |variables| variables.rows())
    }

    #[inline]
    pub fn registry(&mut self) -> Result<&mut Registry, pvar::Error> {
        self.variables.as_deref_mut().map(Variables::registry).ok_or(pvar::Error::Disabled)
    }

    pub fn has_seen_traffic(&self) -> bool {
        !self.arrivals.is_none()
    }

    /// One more thing is in a queue.
    #[inline]
    pub fn raise(&mut self, level: Level) {
        let (present, peak) = (self.word(level.present()), self.word(level.peak()));
        let value = present.get() + 1;
        present.set(value);
        if value > peak.get() {
            peak.set(value);
        }
        if self.word(Count::watermark_handles).get() != 0
            && let Some(variables) = &mut self.variables
        {
            variables.push_peak(level);
        }
    }

    #[inline]
    pub fn lower(&mut self, level: Level) {
        self.word(level.present()).add(u64::MAX);
    }

    #[inline(always)]
    fn recorder(&mut self) -> Option<&mut (dyn Recorder + 'static)> {
        if COUNTING && self.tracing { self.trace.as_deref_mut() } else { None }
    }

    #[inline(always)]
    fn enter(&mut self) -> Option<Entered> {
        self.recorder().map(Recorder::enter)
    }

    /// With no state, nothing happened and nothing is recorded.
    #[inline(always)]
    fn leave(&mut self, entered: Option<Entered>, state: impl FnOnce() -> Option<StateId>) {
        if let Some(entered) = entered
            && let Some(trace) = &mut self.trace
        {
            trace.leave(entered, state());
        }
    }

    /// Adds the time since the last call to the stall in progress.
    fn stall_until(&self, now: u64) {
        let last = self.word(Count::stall_counted_until_nanoseconds);
        self.word(Count::stalled_nanoseconds).add(now.saturating_sub(last.get()));
        last.set(now);
    }
}

impl Shared {
    /// [`Platform::idle`](crate::driver::Platform::idle), timed as a stall.
    #[inline]
    pub(crate) fn idle(&mut self, round: u32) -> Idle {
        if !COUNTING {
            return self.platform.idle(round);
        }
        let (observer, now) = (&self.peer_table.observer, self.platform.now());
        if round == 0 {
            observer.word(Count::stalled_since_nanoseconds).set(now);
            observer.word(Count::stall_counted_until_nanoseconds).set(now);
        }
        observer.stall_until(now);
        self.platform.idle(round)
    }

    /// [`Platform::sleep`](crate::driver::Platform::sleep), with what it is for on show meanwhile.
    #[inline]
    pub(crate) fn sleep(&mut self, awaited: Awaited, timeout_ns: Option<u64>, others: Others<'_>) {
        if !COUNTING {
            return self.platform.sleep_with(awaited, timeout_ns, others);
        }
        let observer = &mut self.peer_table.observer;
        observer.word(Count::sleeps).add(1);
        observer.word(Count::awaited_rank).set(awaited.rank().map_or(u64::MAX, |rank| rank.0.into()));
        observer.word(Count::awaited).set(awaited_code(awaited));
        let entered = observer.enter();
        self.platform.sleep_with(awaited, timeout_ns, others);
        observer.leave(entered, || Some(Activity::Sleep.into()));
        observer.stall_until(self.platform.now());
        observer.word(Count::awaited).set(0);
    }
}

impl Endpoint {
    /// Runs a call as an event of the trace. One that is refused for lack of room has done nothing.
    #[inline(always)]
    pub(crate) fn traced<T>(
        &mut self,
        activity: impl Into<StateId>,
        call: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let entered = self.shared.peer_table.observer.enter();
        let result = call(self);
        let state = || (!matches!(result, Err(Error::Full))).then(|| activity.into());
        self.shared.peer_table.observer.leave(entered, state);
        result
    }
}
