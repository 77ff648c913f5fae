//! Starting collectives, and moving each team's first one along.

use super::exchange::name_in;
use super::task::{Form, Task};
use super::team::{Address, TeamState};
use super::{Collective, Team};
use crate::frame::{Frame, Malformed, Type};
use crate::link::Link;
use crate::payload::MUST_BE_LENT;
use crate::region::Pin;
use crate::worklist::Worklist;
use crate::{Counter, Endpoint, Error, Peer, Rank, Status};

/// What a task holds until it ends.
type Held = (Counter, [Pin; 2]);

impl TeamState {
    /// Moves the first task along, counting what moved in `work`. True once it has succeeded.
    #[inline]
    fn advance(&mut self, link: &mut Link, work: &mut usize) -> Result<bool, Error> {
        let Some(task) = &self.tasks[self.first] else { return Ok(false) };
        if let Some(rank) = self.lost {
            return Err(Error::PeerLost(rank));
        }
        if !self.in_bulk {
            let Some(value) = self.exchange.advance(link, &self.members, task)? else { return Ok(false) };
            if task.form == Form::Barrier {
                self.barrier_name = name_in(value);
                return Ok(true);
            }
            if !task.in_bulk {
                task.output.copy_from(value.get(0, task.output.len() as u64).ok_or(Error::Mismatch)?);
                return Ok(true);
            }
            self.in_bulk = true;
        }
        self.bulk.advance(link, &self.members, task, work)
    }

    #[inline]
    fn wake(&mut self, runnable: &mut Worklist, slot: u16) {
        if !core::mem::replace(&mut self.runnable, true) {
            runnable.push(slot.into());
        }
    }

    #[inline]
    fn pop(&mut self) -> Option<Task> {
        let task = self.tasks[self.first].take()?;
        (self.first, self.in_flight, self.in_bulk) =
            ((self.first + 1) & (self.tasks.len() - 1), self.in_flight - 1, false);
        Some(task)
    }
}

impl Endpoint {
    /// Runs [`Collective::barrier`] on the world.
    #[inline]
    pub fn barrier(&mut self) -> Result<(), Error> {
        self.run(Team::WORLD, Collective::barrier())
    }

    /// Runs a collective, and polls until this member's part has ended.
    ///
    /// Every member of `team` runs or starts the same collectives in the same order; where they differ,
    /// all get [`Error::Mismatch`]. Once a member is lost, all fail with [`Error::PeerLost`].
    #[inline]
    pub fn run(&mut self, team: Team, mut collective: Collective<'_>) -> Result<(), Error> {
        // The task's spans are not used after it has ended, nor after a panic: see `enter`.
        match self.retry(|endpoint| endpoint.start(team, &mut collective, Counter::OWN))? {
            Status::Done => Ok(()),
            Status::InProgress => self.wait(Counter::OWN),
        }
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
        self.start(team, &mut collective, done)
    }

    /// Queues the collective, and goes as far with it as the frames that have arrived allow.
    #[inline]
    fn start(&mut self, team: Team, collective: &mut Collective<'_>, done: Counter) -> Result<Status, Error> {
        let piece_bytes = self.shared.link.payload_bytes_max.min(self.teams.config.scratch_bytes);
        let state = self.teams.get(team)?;
        if let Some(rank) = state.lost {
            return Err(Error::PeerLost(rank));
        }
        if state.in_flight == state.tasks.len() {
            return Err(Error::Full);
        }
        let task = collective.task(&self.shared.regions, state.place, piece_bytes, done)?;
        let pins = task.pins;
        let last = (state.first + state.in_flight) & (state.tasks.len() - 1);
        (state.tasks[last], state.in_flight) = (Some(task), state.in_flight + 1);
        if state.in_flight == 1
            && let Some((_, result)) = self.enter(|endpoint| endpoint.advance_team(team.slot, &mut 0))
        {
            return result.map(|()| Status::Done);
        }
        pins.into_iter().for_each(|pin| self.shared.regions.count(pin, 1));
        self.counters.raise(done);
        Ok(Status::InProgress)
    }

    /// Moves a team's first task along. If that ends it, gives what is left to release, and its result.
    fn advance_team(&mut self, slot: u16, work: &mut usize) -> Option<(Held, Result<(), Error>)> {
        let state = self.teams.table[usize::from(slot)].as_deref_mut()?;
        match state.advance(&mut self.shared.link, work) {
            Ok(false) => None,
            Err(Error::Full) => {
                state.wake(&mut self.teams.runnable, slot);
                None
            }
            ended => state.pop().map(|task| ((task.done, task.pins), ended.map(|_| ()))),
        }
    }

    pub(super) fn pump_teams(&mut self) -> usize {
        let mut work = 0;
        for _ in 0..self.teams.runnable.len() {
            let Some(slot) = self.teams.runnable.pop() else { break };
            if let Some(state) = &mut self.teams.table[slot as usize] {
                state.runnable = false;
            }
            work += self.pump_team(slot as u16);
        }
        work
    }

    fn pump_team(&mut self, slot: u16) -> usize {
        let mut work = 0;
        while let Some(((done, pins), result)) = self.advance_team(slot, &mut work) {
            pins.into_iter().for_each(|pin| self.shared.regions.count(pin, -1));
            self.counters.lower(done, result.err());
            work += 1;
        }
        work
    }

    pub(super) fn collective_frame(&mut self, peer: Peer, frame: &mut Frame<'_>) -> Result<(), Malformed> {
        let Address { team, slot, word } = frame.take()?;
        let state =
            self.teams.table.get_mut(usize::from(team)).and_then(Option::as_deref_mut).ok_or(Malformed)?;
        if state.lost.is_some() {
            return Ok(());
        }
        let is_sender = || word < state.place.size && state.members.address(word).0 == peer;
        match frame.header.frame_type()? {
            Type::Exchange => state.exchange.receive(slot, word, frame.payload)?,
            Type::Ready if is_sender() => state.bulk.take_ready(word),
            Type::Bulk if is_sender() && state.in_bulk => {
                state.bulk.take_data(
                    word,
                    state.tasks[state.first].as_ref().ok_or(Malformed)?,
                    frame.payload,
                )?;
            }
            _ => return Err(Malformed),
        }
        if state.in_flight > 0 {
            state.wake(&mut self.teams.runnable, team);
        }
        Ok(())
    }

    pub(super) fn fail_teams(&mut self, rank: Rank) {
        for slot in 0..self.teams.table.len() {
            if let Some(state) = self.teams.table[slot].as_mut().filter(|state| state.members.contains(rank))
            {
                state.lost.get_or_insert(rank);
                self.pump_team(slot as u16);
            }
        }
    }
}
