//! Counters that wrap, and small sets of their ranges.

use core::cmp::Ordering;
use core::ops::{Add, AddAssign, Sub};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A position in a lane, or a datagram's number. Two compare rightly if they are under 2³¹ apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub(super) struct Serial(pub u32);

impl Serial {
    pub fn later(self, other: Self) -> Self {
        if other > self { other } else { self }
    }

    pub fn earlier(self, other: Self) -> Self {
        if other < self { other } else { self }
    }

    /// Whether it lies from `first` to `last`. Unlike a comparison, this suits any value from a peer.
    pub fn is_within(self, first: Self, last: Self) -> bool {
        self - first <= last - first
    }
}

impl PartialOrd for Serial {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some((self.0.wrapping_sub(other.0) as i32).cmp(&0))
    }
}

impl Add<usize> for Serial {
    type Output = Self;

    fn add(self, count: usize) -> Self {
        Self(self.0.wrapping_add(count as u32))
    }
}

impl AddAssign<usize> for Serial {
    fn add_assign(&mut self, count: usize) {
        *self = *self + count;
    }
}

impl Sub for Serial {
    type Output = usize;

    fn sub(self, earlier: Self) -> usize {
        self.0.wrapping_sub(earlier.0) as usize
    }
}

/// The positions from `start` up to `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Run {
    pub start: Serial,
    pub end: Serial,
}

/// The most gaps that a lane keeps track of. Bytes that would open another are sent again.
pub(super) const RUNS_MAX: usize = 8;

/// What has arrived beyond a gap: runs in order, none touching another.
#[derive(Debug, Default)]
pub(super) struct Runs(heapless::Vec<Run, RUNS_MAX>);

impl Runs {
    pub fn as_slice(&self) -> &[Run] {
        &self.0
    }

    /// False if there is no room for it.
    pub fn insert(&mut self, mut new: Run) -> bool {
        let at = self.0.iter().take_while(|run| run.end < new.start).count();
        while self.0.get(at).is_some_and(|run| run.start <= new.end) {
            let run = self.0.remove(at);
            new = Run { start: new.start.earlier(run.start), end: new.end.later(run.end) };
        }
        self.0.insert(at, new).is_ok()
    }

    /// Everything before `position` has arrived. Gives the start of the first gap from there on.
    pub fn advance(&mut self, mut position: Serial) -> Serial {
        while self.0.first().is_some_and(|run| run.start <= position) {
            position = position.later(self.0.remove(0).end);
        }
        position
    }

    /// The parts from `start` to `end` that no run covers.
    pub fn gaps(&self, mut start: Serial, end: Serial) -> impl Iterator<Item = Run> {
        self.0.iter().copied().chain([Run { start: end, end }]).filter_map(move |run| {
            let gap = Run { start, end: run.start.earlier(end) };
            start = start.later(run.end);
            (gap.start < gap.end).then_some(gap)
        })
    }

    pub fn missing_bytes(&self, start: Serial, end: Serial) -> usize {
        self.gaps(start, end).map(|gap| gap.end - gap.start).sum()
    }
}
