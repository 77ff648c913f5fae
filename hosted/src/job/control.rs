//! Reaching a job from where its endpoint cannot be had: another thread, or a running handler.

use crate::control::ControlHandle;
use crate::sys::flush_output;
use std::task::Waker;
use std::time::Duration;

/// A handle on a [`Job`](crate::Job) that any thread may use at any time.
#[derive(Clone)]
pub struct Control {
    pub(crate) waker: Waker,
    pub(crate) control: ControlHandle,
}

impl Control {
    /// Ends the present or the next sleep of the job's endpoint.
    pub fn wake(&self) {
        self.waker.wake_by_ref();
    }

    /// As [`Endpoint::abort`](crate::Endpoint::abort).
    pub fn abort(&self, status: u8) -> ! {
        flush_output();
        self.control.abort(status)
    }

    /// Says that this rank is exiting with `status`, and returns. Unless the rank has finalized before `grace` is
    /// over, the job is then aborted, with a message that names the ranks which were still working.
    pub fn abort_after(&self, grace: Duration, status: u8) {
        self.control.abort_after(grace, status);
    }

    /// Exits from where the rank cannot finalize, such as a handler. Its peers go on, and lose it unless it has
    /// called [`abort_after`](Self::abort_after). The process lives until every rank is exiting or the job is
    /// aborted. After finalizing it exits at once. It runs no exit hooks.
    pub fn exit(&self, status: u8) -> ! {
        flush_output();
        self.control.exit_unfinalized(status)
    }

    /// Whether `rank` was lost by calling [`exit`](Self::exit), and not by a failure.
    pub fn has_exited(&self, rank: crate::Rank) -> bool {
        self.control.has_stopped(rank)
    }

    /// Has the service thread call `hook` with the status when an abort is about to end this process,
    /// before it flushes the output. A process keeps the first hook that it gives.
    pub fn on_abort(&self, hook: fn(u8)) {
        let _ = crate::control::ON_ABORT.set(hook);
    }
}
