//! Taking an operation on: issued at once where it can be, and otherwise left pending or refused.

use super::queue::{Mode, Operation, Work};
use crate::driver::Mapping;
use crate::pvar::Level;
use crate::{Counter, Endpoint, Error, Peer, Status, Track};

impl Endpoint {
    /// Accepts an operation, or refuses it with nothing done. Only `Mode::Block` takes a borrowed sink.
    #[inline(always)]
    pub(super) fn submit(&mut self, operation: Operation<'_>, mode: Mode) -> Result<Status, Error> {
        self.traced(operation.work.activity(), |endpoint| endpoint.accept(operation, mode))
    }

    fn accept(&mut self, mut operation: Operation<'_>, mode: Mode) -> Result<Status, Error> {
        let peer = operation.peer;
        self.transfers.service.ok_or(Error::Unsupported)?;
        self.counters.check(operation.track)?;
        if mode == Mode::Block {
            self.retry_on(peer, |endpoint| endpoint.check_room(peer))?;
            let own = Some(Counter::OWN);
            if operation.track.complete != own {
                operation.track.reusable = own;
            }
        } else {
            self.check_room(peer)?;
        }
        #[allow(unsafe_code)]
        // SAFETY: a borrowed buffer is replaced by a copy in `admit`, or else this call waits below until
        // it has been used. If a panic cuts that short, `enter` never runs anything again.
        let operation = unsafe { core::mem::transmute::<Operation<'_>, Operation<'static>>(operation) };
        match self.enter(|endpoint| endpoint.admit(operation, mode))? {
            Status::InProgress if mode == Mode::Block => self.wait(Counter::OWN).map(|()| Status::Done),
            status => Ok(status),
        }
    }

    fn check_room(&mut self, peer: Peer) -> Result<(), Error> {
        let queue = &self.shared.peer_table.live(peer)?.queue;
        let len = self.transfers.entries.len() as u32;
        let room = self.transfers.first_free < len && queue.pending + queue.in_flight < len / 2;
        if room { Ok(()) } else { Err(Error::Full) }
    }

    fn admit(&mut self, operation: Operation<'static>, mode: Mode) -> Result<Status, Error> {
        let (peer, ticket) = (operation.peer, self.transfers.first_free);
        self.shared.regions.count(operation.pin, 1);
        let entry = &mut self.transfers.entries[ticket as usize];
        (self.transfers.first_free, entry.operation) = (entry.next, Some(operation));
        self.transfers.in_use += 1;
        self.shared.peer_table.observer.raise(Level::Operations);
        self.shared.peer_table.list(peer);
        if let Err(error) = self.issue_or_queue(ticket, mode) {
            self.remove(ticket);
            return Err(error);
        }
        let operation = self.transfers.get(ticket);
        if operation.issued && operation.answers + operation.posted == 0 {
            return self.remove(ticket).map_or(Ok(Status::Done), Err);
        }
        // A copied source is free already. A blocked call's is not, until it has been read.
        let has_left = operation.issued && !operation.source_in_use;
        let source_free = has_left || operation.staged_blocks != 0;
        let untracked = operation.track == Track::NONE;
        operation.track.reusable.take_if(|_| source_free);
        operation.counted = true;
        let (track, issued) = (operation.track, operation.issued);
        track.reusable.into_iter().chain(track.complete).for_each(|counter| self.counters.raise(counter));
        self.shared.peer_table.peers[peer.index()].queue.in_flight += u32::from(issued);
        let done = if untracked { has_left } else { track == Track::NONE };
        Ok(if done { Status::Done } else { Status::InProgress })
    }

    /// Issues what can be issued now, and leaves the rest pending. An error means that nothing was done.
    fn issue_or_queue(&mut self, ticket: u32, mode: Mode) -> Result<(), Error> {
        let operation = self.transfers.get(ticket);
        // Nothing could tell the caller of a `Try` when a lent source is free again.
        let must_copy = mode == Mode::Try || (mode == Mode::Queue && operation.source.is_borrowed());
        // A message leaves even if its sender never polls again, so it cannot wait for a device's copy.
        let is_message = matches!(operation.work, Work::Message { .. });
        let (peer, must_fetch) =
            (operation.peer, mode != Mode::Block && is_message && operation.device.is_some());
        let has_turn = self.shared.peer_table.peers[peer.index()].queue.is_empty();
        if !has_turn && mode == Mode::Try {
            return Err(Error::Full);
        }
        // Once its first frame has left there is no way back, so a longer source is copied beforehand.
        let copied = must_fetch || (must_copy && self.needs_several_frames(ticket));
        if copied {
            self.stage(ticket)?;
        }
        if has_turn && self.issue(ticket) {
            self.transfers.get(ticket).issued = true;
            return Ok(());
        }
        // Accepted now, it would lie here until the next poll although its target has room.
        let is_access = matches!(self.transfers.get(ticket).work, Work::Access { .. } | Work::Atomic(_));
        if mode == Mode::Queue && has_turn && is_access && self.awaits_target(ticket) {
            return Err(Error::Full);
        }
        let operation = self.transfers.get(ticket);
        if mode == Mode::Try && !operation.has_begun() && !copied {
            return Err(Error::Full);
        }
        if must_copy && !copied && !operation.delivered {
            self.stage(ticket).map_err(|_| Error::Full)?;
        }
        let state = &mut self.shared.peer_table.peers[peer.index()];
        state.close();
        if state.queue.is_empty() {
            state.queue.first = ticket;
            self.transfers.waiting.push(peer.0);
        } else {
            self.transfers.entries[state.queue.last as usize].next = ticket;
        }
        (state.queue.last, state.queue.pending) = (ticket, state.queue.pending + 1);
        self.shared.peer_table.observer.raise(Level::Pending);
        Ok(())
    }

    /// Whether all that holds the operation up is a mapping or a key that is on its way.
    fn awaits_target(&mut self, ticket: u32) -> bool {
        let operation = self.transfers.get(ticket);
        let (peer, has_begun) = (operation.peer, operation.has_begun());
        if let Work::Access { region, on_device: true, .. } = operation.work {
            return !has_begun && self.has_asked(peer, region);
        }
        !has_begun && self.shared.peer_table.transport.rma().is_some_and(|driver| driver.awaits_rkey(peer))
            || matches!(self.reach(ticket), Ok(Mapping::Pending))
    }

    fn stage(&mut self, ticket: u32) -> Result<(), Error> {
        let (peer, total) =
            (self.transfers.get(ticket).peer, self.transfers.get(ticket).shape.total as usize);
        let queue = &mut self.shared.peer_table.peers[peer.index()].queue;
        let (copy, blocks) = self.transfers.staging.take(total, queue.staged_blocks)?;
        queue.staged_blocks += blocks.count_ones();
        let operation = self.transfers.get(ticket);
        operation.staged_blocks = blocks;
        match operation.device.take() {
            Some(memory) => self.shared.copy_from_device(copy, memory)?,
            None => (operation.shape.local.runs(0, total))
                .for_each(|(at, place)| operation.source.store(at, copy.part(place.start, place.len()))),
        }
        operation.shape.pack_local();
        operation.source = copy.into();
        Ok(())
    }
}
