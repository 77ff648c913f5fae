//! How a rank's part in the job ends: by an abort, or by finishing.

use super::Service;
use crate::diagnostic::report;
use crate::mesh::note::{Note, Topic};
use crate::network::linger;
use crate::pmi::ABORT_KEY;
use crate::system::{exit_now, flush_output};
use std::time::{Duration, Instant};

/// How long peers get to take an abort before the launcher is asked to kill them.
const ABORT_GRACE: Duration = Duration::from_secs(3);

impl Service {
    pub(super) fn originate_abort(&mut self, status: u8) {
        if self.abort.is_none() {
            let _ = self.pmi.put(ABORT_KEY, &[status]);
        }
        self.spread_abort(status);
    }

    pub(super) fn spread_abort(&mut self, status: u8) {
        if self.abort.is_none() {
            self.abort = Some((status, Instant::now() + ABORT_GRACE));
            self.tell_everyone(&Note::new(Topic::Abort, &status));
        }
    }

    /// Ends the process once each peer has passed the abort back, and so has passed it on.
    pub(super) fn end_if_aborted(&mut self, flushed: bool) {
        let Some((status, deadline)) = self.abort else { return };
        let heard = flushed && self.open.keys().all(|&rank| self.is_gone(rank));
        if heard || Instant::now() >= deadline {
            crate::control::run_abort_hook(status);
            flush_output();
            // After a loss, the connections may not join the whole job.
            if !heard || !self.lost.is_empty() || self.pmi.finalize().is_err() {
                self.pmi.abort(status);
            }
            exit_now(status);
        }
    }

    pub(super) fn finish(&mut self, goodbye: bool, finalize: bool) {
        let open = std::mem::take(&mut self.connections).into_values().map(|(_, connection)| connection);
        let mut connections: Vec<_> = open.chain(self.greeter.half_open()).collect();
        if goodbye {
            connections.iter_mut().for_each(|connection| connection.send(Note::new(Topic::Goodbye, &())));
        }
        linger(ABORT_GRACE, || {
            connections.retain_mut(
                |connection| if goodbye { !connection.is_finished() } else { !connection.flush() },
            );
            connections.is_empty()
        });
        if let Some(error) = finalize.then(|| self.pmi.finalize()).and_then(Result::err) {
            report(self.pmi.rank(), error);
        }
    }
}
