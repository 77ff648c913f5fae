//! The stretch of a trace that a viewer gets, and its times as whole nanoseconds.

use crate::record::{Arrow, Event};

/// A stretch of time, in the trace's own seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    /// Its start.
    pub from: f64,
    /// Its end.
    pub to: f64,
}

impl Window {
    /// The whole of any trace.
    pub const ALL: Self = Self { from: f64::NEG_INFINITY, to: f64::INFINITY };

    /// The part of `event` that lies within. One that ends before it starts lasts no time.
    pub(crate) fn event(self, event: &Event) -> Option<[i64; 2]> {
        let (start, end) = (event.start.max(self.from), event.end.max(event.start).min(self.to));
        (start <= end).then(|| [start, end].map(nanoseconds))
    }

    /// The earlier and the later end of `arrow`, if both lie within.
    pub(crate) fn arrow(self, arrow: &Arrow) -> Option<[i64; 2]> {
        let (start, end) = (arrow.start.min(arrow.end), arrow.start.max(arrow.end));
        (self.from <= start && end <= self.to).then(|| [start, end].map(nanoseconds))
    }
}

pub(crate) fn nanoseconds(seconds: f64) -> i64 {
    (seconds * 1e9).round() as i64
}

/// Whether the earlier of an arrow's times is its receiver's.
pub(crate) fn runs_backwards(arrow: &Arrow) -> bool {
    (arrow.direction == Arrow::LEFT) != (arrow.start > arrow.end)
}
