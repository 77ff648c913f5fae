//! The steps that a whole job takes together: joining, attaching segments and leaving.

use super::task::Task;
use super::{Collective, Reduction, Team};
use crate::{Counter, Endpoint, Error, Operator, Range};

impl Endpoint {
    /// The barrier that ends start-up. A request whose handler is not yet registered waits in its lane.
    pub fn join(&mut self) -> Result<(), Error> {
        self.deferring_unregistered(Self::barrier)
    }

    /// Completes all of this rank's operations, and serves its peers until every rank has done the same.
    /// After that no message is on its way to anyone, and the endpoint can be dropped.
    ///
    /// If a member of one of its teams starts a collective instead, both get [`Error::Mismatch`].
    pub fn leave(&mut self) -> Result<(), Error> {
        let flushed = self.flush_finally();
        self.block(Self::awaited_operation, |endpoint| endpoint.teams.awaited().is_none().then_some(()));
        let ended =
            self.traced(Task::LAST.form, |endpoint| endpoint.block(Self::awaited_operation, Self::try_leave));
        flushed.and(ended.inspect(|()| self.forget_grants_to_ranks()))
    }

    /// The part of [`leave`](Self::leave) that waits for the other ranks, for a caller that has more to poll
    /// meanwhile. It gives `None` until they have all come. Flush before the first call, and `leave` after a success.
    #[doc(hidden)]
    pub fn try_leave(&mut self) -> Option<Result<(), Error>> {
        if !core::mem::replace(&mut self.teams.is_leaving, true)
            && let Err(error) = self.end_all_teams()
        {
            // The counter keeps the error for the next call.
            self.counters.raise(Counter::OWN);
            self.counters.lower(Counter::OWN, Some(error));
        }
        // After one team's failure, another may never end.
        self.counters.first_error(Counter::OWN).map(Err).or_else(|| self.test(Counter::OWN))
    }

    /// The teams end side by side, since their members may hold them in different orders.
    fn end_all_teams(&mut self) -> Result<(), Error> {
        self.teams.get(Team::WORLD)?;
        for slot in 0..self.teams.table.len() {
            if let Some(team) = self.teams.at(slot) {
                self.enqueue(team, &Task::LAST)?;
            }
        }
        Ok(())
    }

    /// Makes a step of set-up succeed on every member of `team` or on none. Those on which it succeeded, when
    /// it failed elsewhere, get `Error::Invalid(elsewhere)`.
    pub(super) fn agree<T>(
        &mut self,
        team: Team,
        result: Result<T, Error>,
        elsewhere: &'static str,
    ) -> Result<T, Error> {
        let mut failed = u32::from(result.is_err());
        self.run(team, Collective::allreduce(&mut failed, Reduction::of::<u32>(Operator::Or)))?;
        if failed != 0 && result.is_ok() { Err(Error::Invalid(elsewhere)) } else { result }
    }

    fn deferring_unregistered<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.defers_unregistered = true;
        let result = work(self);
        self.defers_unregistered = false;
        result
    }

    /// Gives this rank a segment of `bytes` zeros, and returns it. Every rank calls this once, each with a
    /// length of its own; it ends like a barrier. If it fails on one rank it fails on all, leaves them without
    /// a segment, and may be called again.
    ///
    /// Meanwhile a request whose handler is not yet registered waits in its lane.
    pub fn attach(&mut self, bytes: usize) -> Result<Range, Error> {
        self.teams.get(Team::WORLD)?;
        let created = self.create_segment(bytes);
        let attached =
            self.deferring_unregistered(|endpoint| endpoint.share_segment_lengths(bytes as u64, created));
        if created.is_ok() && attached.is_err() {
            self.destroy_segment();
        }
        attached
    }

    fn share_segment_lengths(&mut self, bytes: u64, created: Result<Range, Error>) -> Result<Range, Error> {
        const ELSEWHERE: &str = "another rank could not attach its segment";
        let prepared = created.and_then(|segment| Ok((segment, self.storage.table(1, |_| bytes)?)));
        let mut most = [bytes, !bytes, prepared.is_err().into()];
        self.run(Team::WORLD, Collective::allreduce(&mut most, Reduction::of::<u64>(Operator::Max)))?;
        let ((segment, mut lengths), [longest, not_shortest, failed]) = (prepared?, most);
        if failed != 0 {
            return Err(Error::Invalid(ELSEWHERE));
        }
        if longest != !not_shortest {
            let table = self.storage.table(self.size() as usize, |_| bytes);
            lengths = self.agree(Team::WORLD, table, ELSEWHERE)?;
            self.run(Team::WORLD, Collective::allgather(&mut *lengths))?;
        }
        self.teams.segment_bytes = lengths;
        Ok(segment)
    }
}
