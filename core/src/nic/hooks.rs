//! What a board supplies for its side of a window.

use crate::Span;
use core::fmt;

/// How one side's view of a window is kept current, and how it wakes the other side.
///
/// A span may start and end anywhere: round it outwards to whole cache lines, of at most
/// [`LINE_BYTES`](super::LINE_BYTES). No hook blocks.
pub trait Hooks: Send {
    /// Later loads from `span` see what the other side has written. This side never writes its lines.
    fn invalidate(&mut self, span: Span);

    /// Earlier stores to `span` reach the other side before any store that follows this call.
    fn write_back(&mut self, span: Span);

    /// There are new frames, new room or a change of state. The doorbell is latched: one that rings just
    /// before the other side goes to sleep ends that sleep.
    fn ring_doorbell(&mut self);

    /// The endpoint is about to sleep. Returns the nanoseconds within which it must poll in any case.
    fn arm(&mut self) -> Option<u64> {
        None
    }

    /// Called once a poll, with whether the other side has answered the last [`Watch::Ask`].
    fn watch(&mut self, _answered: bool) -> Watch {
        Watch::Wait
    }

    /// Says why the other side is lost, once, just before the endpoint hears of it.
    fn lost(&mut self, _why: Loss) {}
}

/// The hooks of coherent memory whose other side polls.
#[derive(Clone, Copy, Debug)]
pub struct Coherent;

impl Hooks for Coherent {
    fn invalidate(&mut self, _span: Span) {}

    fn write_back(&mut self, _span: Span) {}

    fn ring_doorbell(&mut self) {}
}

/// What to do about a side that may have halted without a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    /// Nothing yet.
    Wait,
    /// Ask for a sign of life, which its next poll gives.
    Ask,
    /// Take it for lost.
    GiveUp,
}

/// Why the other side of a window is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// It dropped its endpoint, or called [`stop`](super::stop).
    Stopped,
    /// It has started afresh, or the window has been wiped.
    Reset,
    /// It gave no sign of life before [`Watch::GiveUp`].
    Silent,
    /// It wrote a position or a frame that cannot be.
    Garbled,
    /// It speaks another [`VERSION`](super::VERSION).
    Version,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stopped => "has stopped",
            Self::Reset => "was reset",
            Self::Silent => "no longer polls",
            Self::Garbled => "wrote a malformed position or frame",
            Self::Version => "speaks another version of the window's layout",
        })
    }
}
