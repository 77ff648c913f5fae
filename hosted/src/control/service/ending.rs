//! How a rank's part in the job ends: by an abort, by finishing, or with its launcher.

use super::{LAUNCHER, Service};
use crate::control::message::{ControlMessage, Topic};
use crate::launch::pmi::{Notice, Pmi, finalize_before_exit, follow_launcher};
use crate::sys::diagnostic::report;
use crate::sys::error::{Doing, StartError};
use crate::sys::{exit_now, flush_output, linger};
use rustix::event::epoll::{self, EventData, EventFlags};
use std::time::{Duration, Instant};

/// How long peers get to take an abort before the launcher is asked to kill them.
const ABORT_GRACE: Duration = Duration::from_secs(3);

/// How often the launcher is looked for once its channel has closed.
const LAUNCHER_CHECK: Duration = Duration::from_millis(250);

impl Service {
    pub fn report_to(&mut self, mut pmi: Box<dyn Pmi>) -> Result<(), StartError> {
        pmi.hand_over()?;
        if let Some(lifeline) = pmi.lifeline() {
            // Input is the launcher's answer to MPI, so only a hang-up is watched for.
            let events = EventFlags::RDHUP | EventFlags::ONESHOT;
            epoll::add(&self.queue.waiter.epoll, lifeline, EventData::new_u64(LAUNCHER), events)
                .doing("watch the launcher")?;
        }
        self.pmi = Some(pmi);
        Ok(())
    }

    pub(super) fn notify_launcher(&mut self, notice: Notice) {
        if let Some(pmi) = &mut self.pmi {
            pmi.notify(notice);
        }
    }

    pub(super) fn launcher_has_hung_up(&mut self) {
        self.launcher_check_at = Some(Instant::now());
    }

    /// Ends the process if the launcher has died. Returns when to look again.
    pub(super) fn check_launcher(&mut self) -> Option<Instant> {
        if self.launcher_check_at.is_some_and(|at| at <= Instant::now()) {
            if !self.pmi.as_ref().is_some_and(|pmi| pmi.is_launcher_alive()) {
                follow_launcher();
            }
            self.launcher_check_at = Some(Instant::now() + LAUNCHER_CHECK);
        }
        self.launcher_check_at
    }

    pub(super) fn originate_abort(&mut self, status: u8) {
        if self.abort.is_none() {
            self.notify_launcher(Notice::Ending);
        }
        self.spread_abort(status);
    }

    pub(super) fn spread_abort(&mut self, status: u8) {
        if self.abort.is_none() {
            self.abort = Some((status, Instant::now() + ABORT_GRACE));
            self.tell_everyone(&ControlMessage::new(Topic::ABORT, &status));
        }
    }

    /// Ends the process once each peer has passed the abort back, and so has passed it on.
    pub(super) fn end_if_aborted(&mut self, flushed: bool) {
        let Some((status, deadline)) = self.abort else { return };
        let heard = flushed && self.open.keys().all(|&rank| self.is_gone(rank));
        if heard || Instant::now() >= deadline {
            if let Some(hook) = crate::control::ON_ABORT.get() {
                hook(status);
            }
            flush_output();
            if let Some(mut pmi) = self.pmi.take() {
                // After a loss, the connections may not join the whole job.
                if heard && self.lost.is_empty() {
                    let _ = pmi.finalize();
                    finalize_before_exit();
                } else {
                    pmi.abort(status);
                }
            }
            exit_now(status);
        }
    }

    pub(super) fn finish(&mut self, goodbye: bool, finalize: bool) {
        if !finalize {
            self.notify_launcher(Notice::Ending);
        }
        let open = std::mem::take(&mut self.connections).into_values().map(|(_, connection)| connection);
        let mut connections: Vec<_> = open.chain(self.connector.half_open()).collect();
        if goodbye {
            connections
                .iter_mut()
                .for_each(|connection| connection.send(ControlMessage::new(Topic::GOODBYE, &())));
        }
        linger(ABORT_GRACE, || {
            connections.retain_mut(
                |connection| if goodbye { !connection.is_finished() } else { !connection.flush() },
            );
            connections.is_empty()
        });
        if finalize && let Some(Err(error)) = self.pmi.take().map(Pmi::finalize) {
            report(self.me, error);
        }
    }
}
