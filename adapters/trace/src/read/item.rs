//! The records of both formats, and which values no writer could have meant.

use crate::record::{Arrow, Communicator, Event, HalfArrow, State};

/// Bounds the table of levels that one damaged depth can add to a merged file.
pub const LEVELS_MAX: i32 = 1 << 16;
/// Room for seconds since 1970, while any difference still fits in 63 bits of nanoseconds.
const SECONDS_MAX: f64 = (1u64 << 32) as f64;

#[derive(Clone, Copy)]
pub enum Item {
    State(State),
    Event(Event),
    Half(HalfArrow),
    Arrow(Arrow),
    Communicator(Communicator),
}

impl Item {
    /// A reversed interval is plausible: validation reports it. So is a negative peer, MPI's null process.
    #[inline]
    pub fn is_plausible(&self) -> bool {
        let time = |seconds: f64| seconds.abs() < SECONDS_MAX;
        match *self {
            Self::Event(Event { rank, depth, start, end, .. }) => {
                rank >= 0 && (0..LEVELS_MAX).contains(&depth) && time(start) && time(end)
            }
            Self::Half(half) => half.rank >= 0 && matches!(half.direction, 0 | 1) && time(half.time),
            Self::Arrow(Arrow { source, destination, direction, start, end, .. }) => {
                source >= 0 && destination >= 0 && matches!(direction, 0 | 1) && time(start) && time(end)
            }
            Self::State(_) | Self::Communicator(_) => true,
        }
    }
}
