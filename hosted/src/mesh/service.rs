//! The service thread. It runs no handlers and takes no signals.

use super::Mailbox;
use super::card::Card;
use super::connection::{Connection, Dialled, Received, listen};
use super::note::{Greeting, Note, Topic};
use super::switchboard::{Switchboard, lock};
use crate::diagnostic::report;
use crate::error::StartError;
use crate::pmi::{ABORT_KEY, Pmi};
use crate::settings::Settings;
use crate::system::{exit_now, flush_output};
use crate::waiter::Waiter;
use amring_core::Rank;
use rustix::event::epoll;
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const LISTENER: u64 = Waiter::WAKER - 1;
const LAUNCHER: u64 = Waiter::WAKER - 2;

/// Callers that have not proved the job's key get this much time and room. A peer that loses its place
/// to them calls again.
const STRANGER_TIME: Duration = Duration::from_secs(10);
const STRANGERS_MAX: usize = 64;
const CALLS_MAX: u32 = 100;
const RETRY: Duration = Duration::from_millis(2);
/// How long peers get to take an abort before the launcher is asked to kill them.
const ABORT_GRACE: Duration = Duration::from_secs(3);

pub(super) enum Command {
    Send(Rank, Note),
    Watch(Rank),
    CutOff(Rank),
    Abort(u8),
    Finish { goodbye: bool, finalize: bool },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Stranger,
    Called(Rank),
    Open(Rank),
}

/// A peer that has been asked for, and has not yet greeted.
#[derive(Default)]
struct Call {
    notes: Vec<Note>,
    attempts: u32,
    ringing: bool,
}

pub(super) struct Service {
    switchboard: Arc<Mutex<Switchboard>>,
    pmi: Pmi,
    card: Card,
    key: [u8; 32],
    listener: OwnedFd,
    waiter: Waiter,
    commands: Arc<Mailbox<Command>>,
    leaving: Arc<AtomicBool>,
    /// By token, which only rises. Two ranks that call each other at once keep both connections.
    connections: BTreeMap<u64, (Stage, Connection)>,
    next_token: u64,
    strangers: BTreeMap<u64, Instant>,
    calls: BTreeMap<Rank, Call>,
    open: BTreeMap<Rank, u64>,
    lost: BTreeSet<Rank>,
    /// Peers that have said goodbye, or are ending the job.
    departed: BTreeSet<Rank>,
    abort: Option<(u8, Instant)>,
}

impl Service {
    pub fn new(
        mut pmi: Pmi,
        settings: &Settings,
        waiter: Waiter,
        commands: Arc<Mailbox<Command>>,
        switchboard: Arc<Mutex<Switchboard>>,
        leaving: Arc<AtomicBool>,
    ) -> Result<Self, StartError> {
        let card = Card::new()?;
        let listener = listen(&card.socket_name())?;
        let key = card.exchange(&mut pmi, settings)?;
        waiter.add(&listener, LISTENER)?;
        waiter.add(&pmi, LAUNCHER)?;
        Ok(Self {
            switchboard,
            pmi,
            card,
            key,
            listener,
            waiter,
            commands,
            leaving,
            connections: BTreeMap::new(),
            next_token: 0,
            strangers: BTreeMap::new(),
            calls: BTreeMap::new(),
            open: BTreeMap::new(),
            lost: BTreeSet::new(),
            departed: BTreeSet::new(),
            abort: None,
        })
    }

    pub fn run(mut self) {
        loop {
            match self.step() {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) if self.abort.is_none() => {
                    report(self.pmi.rank, error);
                    self.originate_abort(1);
                }
                Err(_) => {}
            }
        }
    }

    /// False once the thread is to stop.
    fn step(&mut self) -> Result<bool, StartError> {
        let flushed = self.flush();
        self.end_if_aborted(flushed);
        self.place_calls()?;
        let retries = !flushed || self.abort.is_some() || self.calls.values().any(|call| !call.ringing);
        let timeout =
            if retries { Some(RETRY) } else { (!self.strangers.is_empty()).then_some(STRANGER_TIME) };
        for token in self.waiter.ready(timeout) {
            match token {
                Waiter::WAKER => {}
                LISTENER => self.accept()?,
                // A launcher says nothing unasked, so it has gone.
                LAUNCHER => exit_now(128 + libc::SIGHUP as u8),
                token => self.read(token)?,
            }
        }
        self.turn_strangers_away();
        for command in self.commands.take() {
            match command {
                Command::Send(rank, note) => self.send(rank, Some(note)),
                Command::Watch(rank) => self.send(rank, None),
                Command::CutOff(rank) => self.lose(rank),
                Command::Abort(status) => self.originate_abort(status),
                Command::Finish { .. } if self.abort.is_some() => {}
                Command::Finish { goodbye, finalize } => {
                    self.finish(goodbye, finalize);
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn flush(&mut self) -> bool {
        self.connections
            .values_mut()
            .map(|(_, connection)| connection.flush())
            .filter(|flushed| !flushed)
            .count()
            == 0
    }

    fn send(&mut self, rank: Rank, note: Option<Note>) {
        if let Some((_, connection)) = self.open.get(&rank).and_then(|token| self.connections.get_mut(token))
        {
            note.into_iter().for_each(|note| connection.send(note));
        } else if !(self.lost.contains(&rank) || self.departed.contains(&rank) || rank == self.pmi.rank) {
            self.calls.entry(rank).or_default().notes.extend(note);
        }
    }

    fn tell_everyone(&mut self, note: &Note) {
        let open = self.connections.values_mut().filter(|(stage, _)| matches!(stage, Stage::Open(_)));
        open.for_each(|(_, connection)| connection.send(note.clone()));
    }

    fn place_calls(&mut self) -> Result<(), StartError> {
        let due: Vec<Rank> =
            self.calls.iter().filter(|(_, call)| !call.ringing).map(|(&rank, _)| rank).collect();
        for rank in due {
            // Taken out, so that a call that fails with an error is not placed again.
            let Some(mut call) = self.calls.remove(&rank) else { continue };
            let card = Card::of(&mut self.pmi, rank)?;
            if !card.is_near(&self.card) {
                return Err(StartError::new(format!(
                    "shared memory cannot reach rank {rank}, which is on another host or in another network namespace"
                )));
            }
            match Connection::dial(&card.socket_name())? {
                Dialled::Connected(mut connection) if call.attempts < CALLS_MAX => {
                    connection.send(self.greeting(rank));
                    self.add(Stage::Called(rank), *connection)?;
                    (call.ringing, call.attempts) = (true, call.attempts + 1);
                }
                Dialled::Busy => {}
                _ if self.leaving.load(Ordering::SeqCst) => continue,
                _ => {
                    self.lose(rank);
                    continue;
                }
            }
            self.calls.insert(rank, call);
        }
        Ok(())
    }

    fn greeting(&self, to: Rank) -> Note {
        Note::new(Topic::Greeting, &Greeting { key: self.key, from: self.pmi.rank.0, to: to.0 })
    }

    fn add(&mut self, stage: Stage, connection: Connection) -> Result<u64, StartError> {
        self.next_token += 1;
        self.waiter.add(&connection, self.next_token)?;
        self.connections.insert(self.next_token, (stage, connection));
        Ok(self.next_token)
    }

    fn accept(&mut self) -> Result<(), StartError> {
        let Some(connection) = Connection::accept(&self.listener)? else { return Ok(()) };
        let token = self.add(Stage::Stranger, connection)?;
        self.strangers.insert(token, Instant::now());
        self.read(token)
    }

    fn turn_strangers_away(&mut self) {
        while let Some((&token, since)) = self.strangers.first_key_value()
            && (self.strangers.len() > STRANGERS_MAX || since.elapsed() >= STRANGER_TIME)
        {
            self.close(token);
        }
    }

    fn read(&mut self, token: u64) -> Result<(), StartError> {
        while let Some((stage, connection)) = self.connections.get_mut(&token) {
            match (connection.receive(matches!(stage, Stage::Open(_)))?, *stage) {
                (Received::Nothing, _) => break,
                (Received::Closed, _) => self.close(token),
                (Received::Note(note), Stage::Open(rank)) => self.take(rank, note)?,
                (Received::Note(note), stage) => self.greet(token, stage, &note),
            }
        }
        Ok(())
    }

    fn greet(&mut self, token: u64, stage: Stage, note: &Note) {
        let Greeting { key, from, to } = note.body();
        // Compared in constant time.
        let differs = key.iter().zip(self.key).fold(0, |differs, (theirs, ours)| differs | (theirs ^ ours));
        let rank = Rank(from);
        let expected = stage == Stage::Called(rank) || (stage == Stage::Stranger && from < self.pmi.size);
        if note.topic() != Some(Topic::Greeting)
            || differs != 0
            || to != self.pmi.rank.0
            || !expected
            || self.lost.contains(&rank)
        {
            return self.close(token);
        }
        let greeting = self.strangers.remove(&token).map(|_| self.greeting(rank));
        let news = self.lost.iter().map(|lost| Note::new(Topic::Lost, lost));
        let abort = self.abort.map(|(status, _)| Note::new(Topic::Abort, &status));
        let waiting = self.calls.remove(&rank).map(|call| call.notes).unwrap_or_default();
        if let Some((stage, connection)) = self.connections.get_mut(&token) {
            *stage = Stage::Open(rank);
            greeting
                .into_iter()
                .chain(news)
                .chain(abort)
                .chain(waiting)
                .for_each(|note| connection.send(note));
        }
        self.open.entry(rank).or_insert(token);
    }

    fn take(&mut self, from: Rank, note: Note) -> Result<(), StartError> {
        match note.topic() {
            Some(Topic::Goodbye) => drop(self.departed.insert(from)),
            Some(Topic::Lost) => self.lose(note.body()),
            Some(Topic::Abort) => {
                self.departed.insert(from);
                self.spread_abort(note.body());
            }
            _ => {
                let answer = lock(&self.switchboard).deliver(from, note)?;
                self.send(from, answer);
            }
        }
        Ok(())
    }

    fn close(&mut self, token: u64) {
        self.strangers.remove(&token);
        let Some((stage, connection)) = self.connections.remove(&token) else { return };
        // A forked child may hold the socket open, and then closing it would leave it in the set.
        let _ = epoll::delete(&self.waiter.epoll, &connection);
        match stage {
            Stage::Stranger => {}
            Stage::Called(rank) => drop(self.calls.entry(rank).and_modify(|call| call.ringing = false)),
            // The peer says goodbye on the connections that it knows to be open, which may be the other one.
            Stage::Open(rank) if self.connections.values().any(|(stage, _)| *stage == Stage::Open(rank)) => {}
            Stage::Open(rank) => self.lose(rank),
        }
    }

    fn lose(&mut self, rank: Rank) {
        let is_peer = rank != self.pmi.rank && rank.0 < self.pmi.size;
        if !is_peer || self.departed.contains(&rank) || !self.lost.insert(rank) {
            return;
        }
        self.calls.remove(&rank);
        let theirs = self.connections.iter().filter(|(_, (stage, _))| *stage == Stage::Open(rank));
        theirs.map(|(&token, _)| token).collect::<Vec<_>>().into_iter().for_each(|token| self.close(token));
        if self.abort.is_none() {
            self.tell_everyone(&Note::new(Topic::Lost, &rank));
            lock(&self.switchboard).lose(rank);
        }
    }

    fn originate_abort(&mut self, status: u8) {
        if self.abort.is_none() {
            let _ = self.pmi.put(&format!("{ABORT_KEY}-{}", self.pmi.rank), &[status]);
        }
        self.spread_abort(status);
    }

    fn spread_abort(&mut self, status: u8) {
        if self.abort.is_none() {
            self.abort = Some((status, Instant::now() + ABORT_GRACE));
            self.tell_everyone(&Note::new(Topic::Abort, &status));
        }
    }

    /// Ends the process once each peer has passed the abort back, and so has passed it on.
    fn end_if_aborted(&mut self, flushed: bool) {
        let Some((status, deadline)) = self.abort else { return };
        let heard =
            flushed && self.open.keys().all(|rank| self.departed.contains(rank) || self.lost.contains(rank));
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

    fn finish(&mut self, goodbye: bool, finalize: bool) {
        if goodbye {
            self.tell_everyone(&Note::new(Topic::Goodbye, &()));
        }
        let deadline = Instant::now() + ABORT_GRACE;
        while !self.flush() && Instant::now() < deadline {
            std::thread::sleep(RETRY);
        }
        if let Some(error) = finalize.then(|| self.pmi.finalize()).and_then(Result::err) {
            report(self.pmi.rank, error);
        }
    }
}
