//! Sleeping and waking. Computing takes no virtual time, so a rank's turn lasts until it waits, or until
//! it has asked in vain often enough to be waiting in a loop of its own.

use super::event_queue::{Event, EventQueue, NEVER};
use super::{Turn, World};
use crate::{Activity, Phase, Problem, Simulation};
use amring_core::Rank;
use amring_core::driver::Awaited;

/// More than a blocking call makes on its way to sleep.
const FRUITLESS_CALLS_MAX: u32 = 4;
/// A rank that polls is left out for a share of the time that it has been idle, within these nanoseconds.
const POLL_NAP: (u64, u64) = (100, 100_000);
/// Like a host, the simulator looks at a caller's own condition now and then: it may depend on the clock.
const CONDITION_NAP_MIN: u64 = 50_000;
const CONDITION_PATIENCE: u64 = 3600 * 1_000_000_000;

struct RankState {
    activity: Activity,
    phase: Phase,
    /// Something has happened that its next sleep must not miss.
    has_news: bool,
    /// A `Wake` is in the event queue.
    is_waking: bool,
    /// Its earliest `Alarm`. A sleep may end early, so a later one is not added while this stands.
    alarm_at: u64,
    idle_since: u64,
    fruitless_calls: u32,
}

pub(super) struct Ranks {
    states: Vec<RankState>,
    joining: u32,
    living: u32,
    /// Whose turn it is, until it gives that up.
    running: Option<Rank>,
    must_switch: bool,
    pub steps: u64,
    steps_max: u64,
    /// When a rank last received something, and the step by which one must again.
    pub progress_at: u64,
    progress_due: u64,
}

impl Ranks {
    pub fn new(simulation: &Simulation, event_queue: &mut EventQueue) -> Self {
        let state = |rank| {
            let delay = event_queue.jitter();
            event_queue.after(delay, Event::Wake(Rank(rank)));
            RankState {
                activity: Activity::Running,
                phase: Phase::Joining,
                has_news: false,
                is_waking: true,
                alarm_at: NEVER,
                idle_since: 0,
                fruitless_calls: 0,
            }
        };
        let mut ranks = Self {
            states: (0..simulation.size).map(state).collect(),
            joining: simulation.size,
            living: simulation.size,
            running: None,
            must_switch: false,
            steps: 0,
            steps_max: simulation.steps_max,
            progress_at: 0,
            progress_due: 0,
        };
        ranks.note_progress(0);
        ranks
    }

    #[inline]
    fn note_progress(&mut self, now: u64) {
        (self.progress_at, self.progress_due) =
            (now, self.steps + 1_000_000 + 4096 * self.states.len() as u64);
    }

    pub fn activities(&self) -> Vec<Activity> {
        self.states.iter().map(|state| state.activity).collect()
    }

    pub fn have_joined(&self) -> bool {
        self.joining == 0
    }

    pub fn has_crashed(&self, rank: Rank) -> bool {
        self.states[rank.index()].activity == Activity::Crashed
    }

    #[inline]
    pub fn lives(&self, rank: Rank) -> bool {
        !matches!(self.states[rank.index()].activity, Activity::Finished | Activity::Crashed)
    }
}

impl World {
    pub fn size(&self) -> u32 {
        self.ranks.states.len() as u32
    }

    pub fn has_crash(&self) -> bool {
        (0..self.size()).any(|rank| self.ranks.has_crashed(Rank(rank)))
    }

    pub fn enter(&mut self, rank: Rank, phase: Phase) {
        self.ranks.states[rank.index()].phase = phase;
        if phase == Phase::Working {
            self.ranks.joining -= 1;
            if self.ranks.have_joined() {
                self.unpark();
            }
        }
    }

    /// A rank has ended. If it left `alone`, the others hear that it is lost.
    pub fn finish(&mut self, rank: Rank, alone: bool) {
        self.remove(rank, Activity::Finished);
        if alone {
            self.announce_loss(rank.0);
        }
    }

    pub(super) fn remove(&mut self, rank: Rank, activity: Activity) {
        self.ranks.states[rank.index()].activity = activity;
        self.ranks.note_progress(self.event_queue.now);
        (self.ranks.living, self.ranks.running) = (self.ranks.living - 1, None);
        if self.ranks.living == 0 && self.ended.is_none() {
            self.end(Ok(()));
        }
    }

    /// `rank` has received something.
    #[inline]
    pub fn note_progress(&mut self, rank: Rank) {
        let state = &mut self.ranks.states[rank.index()];
        (state.idle_since, state.fruitless_calls) = (self.event_queue.now, 0);
        self.ranks.note_progress(self.event_queue.now);
    }

    /// Ends the sleep of `rank` soon, or else its next one.
    #[inline]
    pub fn wake(&mut self, rank: Rank) {
        let state = &mut self.ranks.states[rank.index()];
        state.has_news = true;
        if !state.is_waking && self.ranks.running != Some(rank) {
            state.is_waking = true;
            let delay = self.event_queue.jitter() / 4;
            self.event_queue.after(delay, Event::Wake(rank));
        }
    }

    pub(super) fn wake_all(&mut self) {
        (0..self.size()).for_each(|rank| self.wake(Rank(rank)));
    }

    #[inline]
    pub fn sleep(&mut self, rank: Rank, awaited: Awaited, timeout_ns: Option<u64>, is_fresh: bool) {
        let state = &mut self.ranks.states[rank.index()];
        if is_fresh {
            state.idle_since = self.event_queue.now;
        }
        let idle = self.event_queue.now - state.idle_since;
        let naps = matches!(awaited, Awaited::Condition(_)) && idle < CONDITION_PATIENCE;
        let nap = if naps { (idle / 4).max(CONDITION_NAP_MIN) } else { NEVER };
        let (activity, has_news) = (Activity::Waiting(awaited, state.phase), state.has_news);
        self.leave_turn(rank, activity, nap.min(timeout_ns.unwrap_or(NEVER)));
        if has_news {
            self.wake(rank);
        }
    }

    pub fn pause(&mut self, rank: Rank) {
        let delay = self.event_queue.jitter();
        self.leave_turn(rank, Activity::Polling, delay);
    }

    /// A poll found nothing, or a send found no room.
    #[inline]
    pub(super) fn note_fruitless(&mut self, rank: Rank) {
        let state = &mut self.ranks.states[rank.index()];
        state.fruitless_calls += 1;
        if state.fruitless_calls >= FRUITLESS_CALLS_MAX {
            self.nap(rank);
        }
    }

    /// `rank` reads the clock over and over.
    pub fn let_time_pass(&mut self, rank: Rank) {
        if self.ranks.running == Some(rank) {
            self.nap(rank);
        }
    }

    fn nap(&mut self, rank: Rank) {
        let idle = self.event_queue.now - self.ranks.states[rank.index()].idle_since;
        self.leave_turn(rank, Activity::Polling, (idle / 64).clamp(POLL_NAP.0, POLL_NAP.1));
    }

    #[inline]
    fn leave_turn(&mut self, rank: Rank, activity: Activity, timeout: u64) {
        assert!(self.ranks.running == Some(rank), "only rank {rank} itself waits on its simulated endpoints");
        (self.ranks.running, self.ranks.must_switch) = (None, true);
        let state = &mut self.ranks.states[rank.index()];
        (state.activity, state.fruitless_calls) = (activity, 0);
        let due = self.event_queue.now.saturating_add(timeout.max(1));
        if due < state.alarm_at {
            state.alarm_at = due;
            self.event_queue.at(due, Event::Alarm(rank));
        }
    }

    /// Whether the caller has just given up its turn.
    #[inline]
    pub fn take_switch(&mut self) -> bool {
        std::mem::take(&mut self.ranks.must_switch)
    }

    #[inline]
    pub(super) fn take_wake(&mut self, rank: Rank) -> Option<Turn> {
        self.ranks.states[rank.index()].is_waking = false;
        self.give_turn(rank)
    }

    pub(super) fn take_alarm(&mut self, rank: Rank) -> Option<Turn> {
        let state = &mut self.ranks.states[rank.index()];
        if state.alarm_at != self.event_queue.now {
            return None;
        }
        state.alarm_at = NEVER;
        self.give_turn(rank)
    }

    /// The end of a stall wakes every rank, so a turn that falls in one is simply dropped.
    #[inline]
    fn give_turn(&mut self, rank: Rank) -> Option<Turn> {
        if !self.ranks.lives(rank) || self.active_faults.stalls(rank) || !self.count_step() {
            return None;
        }
        let state = &mut self.ranks.states[rank.index()];
        // A nap may fall between the last look for news and the sleep after it.
        state.has_news &= state.activity == Activity::Polling;
        (state.activity, self.ranks.running) = (Activity::Running, Some(rank));
        Some(Turn::Resume(rank))
    }

    /// Ends the run instead, if it has had too many.
    #[inline]
    pub(super) fn count_step(&mut self) -> bool {
        if self.ranks.steps >= self.ranks.steps_max {
            self.end(Err(Problem::TooLong));
        } else if self.ranks.steps >= self.ranks.progress_due {
            self.end(Err(Problem::Livelock));
        } else {
            self.ranks.steps += 1;
        }
        self.ended.is_none()
    }
}
