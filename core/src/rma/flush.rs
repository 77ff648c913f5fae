//! Waiting for, and ordering, everything that went before.

use super::queue::{Mode, Operation, Work};
use crate::{Counter, Destination, Endpoint, Error, Peer, Status};
use core::sync::atomic::{Ordering, fence};

impl Endpoint {
    /// Polls until every earlier operation on `peer` is complete: puts and atomics have landed, gets have
    /// arrived, and requests have been handled, their replies too. Returns the first error among those
    /// that had no counter.
    ///
    /// Unless all of them were direct, this needs the peer to poll.
    pub fn flush(&mut self, peer: impl Destination) -> Result<(), Error> {
        self.submit_flush(peer.route(self)?.0, false, Mode::Block, Some(Counter::OWN)).map(|_| ())
    }

    /// As [`flush`](Self::flush), but never blocks: `done` counts the flush.
    pub fn try_flush(&mut self, peer: impl Destination, done: Counter) -> Result<Status, Error> {
        self.submit_flush(peer.route(self)?.0, false, Mode::Queue, Some(done))
    }

    /// As [`flush`](Self::flush), for every peer. Its cost follows the peers used since the last one.
    pub fn flush_all(&mut self) -> Result<(), Error> {
        let started = self.start_flush_all(Counter::OWN);
        let ended = self.wait(Counter::OWN);
        started.and(ended)
    }

    /// The flush before an endpoint goes, which ends its mappings of peers' device memory too. A peer that went first
    /// has been reported as a fault.
    pub(crate) fn flush_finally(&mut self) -> Result<(), Error> {
        let flushed = self.flush_all();
        self.close_imports(|_, _| true);
        flushed.or_else(|error| if let Error::Freed(_) = error { Ok(()) } else { Err(error) })
    }

    /// Starts a flush of every peer, which `done` counts. Blocks only while the table of operations is
    /// full. Even after an error, the other peers' flushes have been started.
    pub fn start_flush_all(&mut self, done: Counter) -> Result<(), Error> {
        self.transfers.service.ok_or(Error::Unsupported)?;
        self.counters.check(done.into())?;
        fence(Ordering::SeqCst);
        let mut result = Ok(());
        let mut next = core::mem::take(&mut self.shared.peer_table.first_listed);
        while let Some(peer) = next.checked_sub(1).map(Peer) {
            let state = &mut self.shared.peer_table.peers[peer.index()];
            (next, state.listed) = (state.next_listed, false);
            if !self.is_flushed(peer) {
                let attempt =
                    |endpoint: &mut Self| endpoint.submit_flush(peer, false, Mode::Queue, Some(done));
                result = result.and(self.retry_on(peer, attempt).map(|_| ()));
            }
        }
        #[cfg(not(target_os = "none"))]
        if let Some(name) = self.shared.peer_table.recycling.unflushed.take() {
            return result.and(Err(Error::Freed(name)));
        }
        result
    }

    /// Orders operations on `peer`: those made after this take effect only when those before it are
    /// complete. It does not wait for that, but later ones stay pending until then.
    pub fn fence(&mut self, peer: impl Destination) -> Result<(), Error> {
        let peer = peer.route(self)?.0;
        let attempt = |endpoint: &mut Self| endpoint.submit_flush(peer, true, Mode::Queue, None);
        self.retry_on(peer, attempt).map(|_| ())
    }

    fn is_flushed(&self, peer: Peer) -> bool {
        let state = &self.shared.peer_table.peers[peer.index()];
        let queue = &state.queue;
        !state.unflushed && queue.is_empty() && queue.in_flight == 0 && queue.failure.error().is_none()
    }

    fn submit_flush(
        &mut self,
        peer: Peer,
        holds: bool,
        mode: Mode,
        done: Option<Counter>,
    ) -> Result<Status, Error> {
        self.shared.peer_table.live(peer)?;
        // Direct operations are the processor's own stores.
        fence(Ordering::SeqCst);
        if self.is_flushed(peer) {
            return Ok(Status::Done);
        }
        self.submit(
            Operation::new(peer, Work::Flush { holds }, done.map(Into::into).unwrap_or_default()),
            mode,
        )
    }
}
