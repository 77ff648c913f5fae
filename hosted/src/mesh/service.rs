//! The service thread. It runs no handlers and takes no signals.

use super::Mailbox;
use super::card::Contacts;
use super::connection::{Address, Connection, Received};
use super::greeter::{self, Greeter, Outcome, RETRY};
use super::greeting::Purpose;
use super::note::{Note, Topic};
use super::switchboard::{Switchboard, lock};
use crate::diagnostic::report;
use crate::error::StartError;
use crate::network::linger;
use crate::pmi::{ABORT_KEY, Pmi, follow_launcher};
use crate::system::{exit_now, flush_output};
use crate::waiter::Waiter;
use amring_core::{Name, Rank};
use rustix::io::Errno;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub(super) const AGENTS: u64 = Waiter::WAKER - 1;
const LAUNCHER: u64 = Waiter::WAKER - 2;

/// How long peers get to take an abort before the launcher is asked to kill them.
const ABORT_GRACE: Duration = Duration::from_secs(3);

pub(super) enum Command {
    Send(Rank, Note),
    Watch(Rank),
    Dial { from: Name, to: Name },
    CutOff(Rank),
    Abort(u8),
    Finish { goodbye: bool, finalize: bool },
}

/// The part of the service that other threads reach.
pub(super) struct Desk {
    pub commands: Mailbox<Command>,
    pub waiter: Arc<Waiter>,
    pub is_leaving: AtomicBool,
}

impl Desk {
    pub fn new() -> Result<Self, StartError> {
        let waiter = Arc::new(Waiter::new()?);
        Ok(Self { commands: Mailbox::new(waiter.waker.clone()), waiter, is_leaving: AtomicBool::new(false) })
    }
}

pub(super) struct Service {
    switchboard: Arc<Mutex<Switchboard>>,
    pmi: Box<dyn Pmi>,
    contacts: Contacts,
    greeter: Greeter,
    desk: Arc<Desk>,
    /// By token, which only rises. Two ranks that call each other at once keep both connections.
    connections: BTreeMap<u64, (Rank, Box<Connection>)>,
    next_token: u64,
    /// The notes for each rank that is being called.
    waiting: BTreeMap<Rank, Vec<Note>>,
    open: BTreeMap<Rank, u64>,
    lost: BTreeSet<Rank>,
    /// Peers that have said goodbye, or are ending the job.
    departed: BTreeSet<Rank>,
    abort: Option<(u8, Instant)>,
}

impl Service {
    pub fn new(
        pmi: Box<dyn Pmi>,
        contacts: Contacts,
        greeter: Greeter,
        desk: Arc<Desk>,
        switchboard: Arc<Mutex<Switchboard>>,
    ) -> Result<Self, StartError> {
        pmi.lifeline().map(|lifeline| desk.waiter.add(lifeline, LAUNCHER)).transpose()?;
        Ok(Self {
            switchboard,
            pmi,
            contacts,
            greeter,
            desk,
            connections: BTreeMap::new(),
            next_token: 0,
            waiting: BTreeMap::new(),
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
                    report(self.pmi.rank(), error);
                    self.originate_abort(1);
                }
                Err(_) => {}
            }
        }
    }

    /// False once the thread is to stop.
    fn step(&mut self) -> Result<bool, StartError> {
        let greeting = self.greeter.advance()?;
        self.take_outcomes()?;
        let flushed = self.flush();
        self.end_if_aborted(flushed);
        let retry = (!flushed || self.abort.is_some()).then_some(RETRY);
        let tick = lock(&self.switchboard).tick();
        for token in self.desk.waiter.ready([greeting, retry, tick].into_iter().flatten().min()) {
            match token {
                Waiter::WAKER | AGENTS => {}
                LAUNCHER => follow_launcher(),
                token if greeter::TOKENS.contains(&token) => self.greeter.attend(token)?,
                token => self.read(token)?,
            }
            self.take_outcomes()?;
        }
        for command in self.desk.commands.take() {
            match command {
                Command::Send(rank, note) => self.send(rank, Some(note))?,
                Command::Watch(rank) => self.send(rank, None)?,
                Command::Dial { from, to } => {
                    self.call(Purpose { caller: from, called: to, is_stream: 1 })?
                }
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

    fn connection(&mut self, rank: Rank) -> Option<&mut Connection> {
        Some(&mut self.connections.get_mut(self.open.get(&rank)?)?.1)
    }

    fn is_gone(&self, rank: Rank) -> bool {
        self.lost.contains(&rank) || self.departed.contains(&rank)
    }

    fn send(&mut self, rank: Rank, note: Option<Note>) -> Result<(), StartError> {
        if let Some(connection) = self.connection(rank) {
            note.into_iter().for_each(|note| connection.send(note));
        } else if let Some(notes) = self.waiting.get_mut(&rank) {
            notes.extend(note);
        } else if !self.is_gone(rank) && rank != self.pmi.rank() {
            self.waiting.insert(rank, note.into_iter().collect());
            self.call(Purpose { caller: self.pmi.rank().into(), called: rank.into(), is_stream: 0 })?;
        }
        Ok(())
    }

    fn tell_everyone(&mut self, note: &Note) {
        self.connections.values_mut().for_each(|(_, connection)| connection.send(note.clone()));
    }

    /// A stream goes the way of the control connection where it can, since that is watched for silence.
    fn call(&mut self, purpose: Purpose) -> Result<(), StartError> {
        let rank = purpose.called.rank;
        if !self.is_gone(rank) {
            let mut addresses = self.contacts.addresses(&mut *self.pmi, rank, purpose.is_stream != 0)?;
            let proven = self.connection(rank).and_then(|connection| connection.path).map(|path| path.remote);
            addresses.sort_by_key(
                |address| !matches!(address, Address::Tcp(address) if Some(address.ip()) == proven),
            );
            self.greeter.call(purpose, addresses);
        }
        Ok(())
    }

    fn take_outcomes(&mut self) -> Result<(), StartError> {
        while let Some(outcome) = self.greeter.outcomes.pop_front() {
            match outcome {
                Outcome::Open { purpose: Purpose { caller, called, is_stream }, is_ours, connection } => {
                    let (ours, theirs) = if is_ours { (caller, called) } else { (called, caller) };
                    match is_stream {
                        _ if self.lost.contains(&theirs.rank) => {}
                        0 => self.open(theirs.rank, connection)?,
                        _ => lock(&self.switchboard).connect(
                            ours.endpoint,
                            theirs,
                            connection.into_stream(),
                        )?,
                    }
                }
                Outcome::Failed(purpose, failures) => self.give_up(purpose, &failures),
            }
        }
        Ok(())
    }

    fn open(&mut self, rank: Rank, mut connection: Box<Connection>) -> Result<(), StartError> {
        let news = self.lost.iter().map(|lost| Note::new(Topic::Lost, lost));
        let abort = self.abort.map(|(status, _)| Note::new(Topic::Abort, &status));
        let waiting = self.waiting.remove(&rank).unwrap_or_default();
        news.chain(abort).chain(waiting).for_each(|note| connection.send(note));
        self.next_token += 1;
        self.desk.waiter.add(&connection, self.next_token)?;
        self.connections.insert(self.next_token, (rank, connection));
        self.open.entry(rank).or_insert(self.next_token);
        Ok(())
    }

    /// A call has failed. That is no loss if the rank called us meanwhile, or may simply have finished.
    fn give_up(&mut self, purpose: Purpose, failures: &[String]) {
        let rank = purpose.called.rank;
        let is_needed = purpose.is_stream != 0
            || (self.waiting.remove(&rank).is_some() && !self.desk.is_leaving.load(Ordering::SeqCst));
        if is_needed {
            let why = (!failures.is_empty())
                .then(|| format!("cannot reach rank {rank} at {}", failures.join(", or at ")));
            self.lose_because(rank, why);
        }
    }

    fn read(&mut self, token: u64) -> Result<(), StartError> {
        while let Some(&mut (rank, ref mut connection)) = self.connections.get_mut(&token) {
            match connection.receive(true)? {
                Received::Nothing => break,
                Received::Closed(error) => self.close(token, error),
                Received::Note(note) => self.take(rank, note)?,
            }
        }
        Ok(())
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
                self.send(from, answer)?;
            }
        }
        Ok(())
    }

    fn close(&mut self, token: u64, error: Option<Errno>) {
        let Some((rank, connection)) = self.connections.remove(&token) else { return };
        self.desk.waiter.remove(&connection);
        let why = error
            .zip(connection.path)
            .map(|(error, path)| format!("rank {rank} at {} has gone silent: {error}", path.remote));
        // The peer says goodbye on the connections that it knows to be open, which may be the other one.
        let other = self.connections.iter().find(|(_, (theirs, _))| *theirs == rank);
        match other.filter(|_| why.is_none()) {
            Some((&other, _)) => drop(self.open.insert(rank, other)),
            None => self.lose_because(rank, why),
        }
    }

    fn lose_because(&mut self, rank: Rank, why: Option<String>) {
        if let Some(why) = why.filter(|_| !self.is_gone(rank) && self.abort.is_none()) {
            report(self.pmi.rank(), why);
        }
        self.lose(rank);
    }

    fn lose(&mut self, rank: Rank) {
        let is_peer = rank != self.pmi.rank() && rank.0 < self.pmi.size();
        if !is_peer || self.departed.contains(&rank) || !self.lost.insert(rank) {
            return;
        }
        self.waiting.remove(&rank);
        self.greeter.forget(rank);
        let theirs = self.connections.iter().filter(|(_, (theirs, _))| *theirs == rank);
        theirs
            .map(|(&token, _)| token)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|token| self.close(token, None));
        if self.abort.is_none() {
            self.tell_everyone(&Note::new(Topic::Lost, &rank));
            lock(&self.switchboard).lose(rank);
        }
    }

    fn originate_abort(&mut self, status: u8) {
        if self.abort.is_none() {
            let _ = self.pmi.put(ABORT_KEY, &[status]);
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

    fn finish(&mut self, goodbye: bool, finalize: bool) {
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
