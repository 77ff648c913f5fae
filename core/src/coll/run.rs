//! Starting collectives, and moving each team's first one along.

use super::eager::Way;
use super::task::Task;
use super::team::{Address, TeamState};
use super::{Collective, Team};
use crate::base::worklist::Worklist;
use crate::memory::payload::MUST_BE_LENT;
use crate::memory::region::Pin;
use crate::peer::PeerTable;
use crate::wire::frame::{Frame, Malformed, Type};
use crate::{Counter, Endpoint, Error, Peer, Rank, Status};

/// What a task holds until it ends.
type Held = (Counter, [Pin; 2]);

impl TeamState {
    /// Moves the first queued task along, counting what moved in `work`. True once it has succeeded.
    #[inline(always)]
    fn advance(&mut self, peer_table: &mut PeerTable, work: &mut usize) -> Result<bool, Error> {
        let Some(task) = &self.tasks[self.first] else { return Ok(false) };
        if !self.in_rendezvous {
            let opened = self.eager.advance(peer_table, &self.members, task, self.lost)?;
            if !(opened && task.in_rendezvous) {
                return Ok(opened);
            }
            self.in_rendezvous = true;
        }
        match self.lost {
            Some(rank) => Err(Error::PeerLost(rank)),
            None => self.rendezvous.advance(peer_table, &self.members, task, work),
        }
    }

    #[inline(never)]
    fn take_rendezvous(&mut self, peer: Peer, member: u32, frame: &Frame<'_>) -> Result<(), Malformed> {
        if member >= self.place.size || self.members.address(member).0 != peer {
            return Err(Malformed);
        }
        if frame.header.type_code() == Type::Ready as u8 {
            self.rendezvous.take_ready(member);
            return Ok(());
        }
        let task = self.tasks[self.first].as_ref().filter(|_| self.in_rendezvous).ok_or(Malformed)?;
        self.rendezvous.take_data(member, task, frame.payload)
    }

    #[inline]
    fn wake(&mut self, runnable: &mut Worklist, slot: u16) {
        if !core::mem::replace(&mut self.runnable, true) {
            runnable.push(slot.into());
        }
    }

    #[inline]
    fn pop(&mut self) -> Option<Held> {
        let held = self.tasks[self.first].as_ref().map(|task| (task.done, task.pins))?;
        self.tasks[self.first] = None;
        self.first = (self.first + 1) & (self.tasks.len() - 1);
        (self.in_flight, self.in_rendezvous) = (self.in_flight - 1, false);
        Some(held)
    }
}

impl Endpoint {
    /// Runs [`Collective::barrier`] on the world.
    pub fn barrier(&mut self) -> Result<(), Error> {
        self.traced(
            Task::BARRIER.form,
            #[inline(always)]
            |endpoint| endpoint.run_task(Team::WORLD, &Task::BARRIER),
        )
    }

    /// Runs a collective, and polls until this member's part has ended.
    ///
    /// Every member of `team` runs or starts the same collectives in the same order; where they differ,
    /// all get [`Error::Mismatch`]. Once a member is lost, all fail with [`Error::PeerLost`].
    #[inline(always)]
    pub fn run(&mut self, team: Team, mut collective: Collective<'_>) -> Result<(), Error> {
        // The task's spans are not used after it has ended, nor after a panic: see `enter`.
        let task = self.task(team, &mut collective, Counter::OWN)?;
        self.run_any_task(team, &task)
    }

    pub(super) fn run_any_task(&mut self, team: Team, task: &Task) -> Result<(), Error> {
        self.traced(
            task.form,
            #[inline(always)]
            |endpoint| endpoint.run_task(team, task),
        )
    }

    /// A small collective on an idle team needs neither the queue nor a counter.
    #[inline(always)]
    fn run_task(&mut self, team: Team, task: &Task) -> Result<(), Error> {
        if task.in_rendezvous || self.teams.get(team)?.in_flight > 0 {
            return self.retry(|endpoint| endpoint.enqueue(team, task)).and_then(|_| self.wait(Counter::OWN));
        }
        self.block(
            Self::awaited_operation,
            #[inline(always)]
            |endpoint| match endpoint.enter(
                #[inline(always)]
                |endpoint| endpoint.open(team.slot, task),
            ) {
                Ok(false) | Err(Error::Full) => None,
                ended => Some(ended.map(|_| ())),
            },
        )
    }

    #[inline(always)]
    fn open(&mut self, slot: u16, task: &Task) -> Result<bool, Error> {
        let Some(state) = self.teams.table[usize::from(slot)].as_deref_mut() else { unreachable!() };
        state.eager.advance(&mut self.shared.peer_table, &state.members, task, state.lost)
    }

    /// As [`run`](Self::run), but never blocks: `done` counts the collective, and polls move it along.
    /// Its buffers are ranges or spans. [`Error::Full`] if the team has too many in flight.
    #[inline]
    pub fn try_start(
        &mut self,
        team: Team,
        mut collective: Collective<'static>,
        done: Counter,
    ) -> Result<Status, Error> {
        if collective.is_borrowed() {
            return Err(MUST_BE_LENT);
        }
        self.counters.check(done.into())?;
        let task = self.task(team, &mut collective, done)?;
        self.traced(task.form, |endpoint| endpoint.enqueue(team, &task))
    }

    #[inline(always)]
    fn task(&mut self, team: Team, collective: &mut Collective<'_>, done: Counter) -> Result<Task, Error> {
        let piece_bytes = self.shared.peer_table.payload_bytes_max.min(self.teams.config.scratch_bytes);
        let state = self.teams.get(team)?;
        let task = collective.task(&self.shared.regions, state.place, piece_bytes, done)?;
        Ok(Task { in_rendezvous: !state.eager.carries(&task), ..task })
    }

    /// Queues a task, and goes as far with it as the frames that have arrived allow.
    #[inline]
    pub(super) fn enqueue(&mut self, team: Team, task: &Task) -> Result<Status, Error> {
        let state = self.teams.get(team)?;
        if state.in_flight == state.tasks.len() {
            return Err(Error::Full);
        }
        let last = (state.first + state.in_flight) & (state.tasks.len() - 1);
        (state.tasks[last], state.in_flight) = (Some(*task), state.in_flight + 1);
        if state.in_flight == 1
            && let Some((_, result)) = self.enter(|endpoint| endpoint.advance_team(team.slot, &mut 0))
        {
            return result.map(|()| Status::Done);
        }
        task.pins.into_iter().for_each(|pin| self.shared.regions.count(pin, 1));
        self.counters.raise(task.done);
        Ok(Status::InProgress)
    }

    /// Moves a team's first task along. If that ends it, gives what is left to release, and its result.
    #[inline(always)]
    fn advance_team(&mut self, slot: u16, work: &mut usize) -> Option<(Held, Result<(), Error>)> {
        let state = self.teams.table[usize::from(slot)].as_deref_mut()?;
        match state.advance(&mut self.shared.peer_table, work) {
            Ok(false) if state.in_flight == 0 || state.in_rendezvous || !state.eager.is_polled() => None,
            Ok(false) | Err(Error::Full) => {
                state.wake(&mut self.teams.runnable, slot);
                None
            }
            ended => state.pop().map(|held| (held, ended.map(|_| ()))),
        }
    }

    pub(super) fn pump_teams(&mut self) -> usize {
        let mut work = 0;
        for _ in 0..self.teams.runnable.len() {
            let Some(slot) = self.teams.runnable.pop() else { break };
            if let Some(state) = &mut self.teams.table[slot as usize] {
                state.runnable = false;
            }
            while let Some(((done, pins), result)) = self.advance_team(slot as u16, &mut work) {
                pins.into_iter().for_each(|pin| self.shared.regions.count(pin, -1));
                self.counters.lower(done, result.err());
                work += 1;
            }
        }
        work
    }

    pub(super) fn collective_frame(&mut self, peer: Peer, frame: &Frame<'_>) -> Result<(), Malformed> {
        let Address { team, slot, word } = { *frame }.take()?;
        let state =
            self.teams.table.get_mut(usize::from(team)).and_then(Option::as_deref_mut).ok_or(Malformed)?;
        if state.lost.is_some() {
            return Ok(());
        }
        if frame.header.type_code() == Type::Exchange as u8 {
            let Way::Tree(tree) = &mut state.eager.way else { return Err(Malformed) };
            tree.receive(slot, word, frame.payload)?;
        } else {
            state.take_rendezvous(peer, word, frame)?;
        }
        if state.in_flight > 0 {
            state.wake(&mut self.teams.runnable, team);
        }
        Ok(())
    }

    /// The poll that reports the loss goes on to end the teams' collectives.
    pub(super) fn fail_teams(&mut self, rank: Rank) {
        for (slot, state) in self.teams.table.iter_mut().enumerate() {
            if let Some(state) = state.as_mut().filter(|state| state.members.contains(rank)) {
                state.lost.get_or_insert(rank);
                state.wake(&mut self.teams.runnable, slot as u16);
            }
        }
    }
}
