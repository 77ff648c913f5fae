//! The service thread. It runs no handlers and takes no signals.

mod calls;
mod ending;
mod roll_call;

use super::Contacts;
use super::connection::{Connection, Received};
use super::connector::{self, Connector, RETRY};
use super::handshake::Purpose;
use super::message::{ControlMessage, Topic};
use super::registry::Registry;
use crate::launch::pmi::{Notice, Pmi};
use crate::sys::diagnostic::report;
use crate::sys::error::StartError;
use crate::sys::waiter::Waiter;
use crate::sys::{Mailbox, lock};
use amring_core::{Name, Rank};
pub(crate) use roll_call::Exit;
use roll_call::RollCall;
use rustix::io::Errno;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub(super) const HANDLERS: u64 = Waiter::WAKER - 1;
const LAUNCHER: u64 = Waiter::WAKER - 2;

pub(super) enum Command {
    Send(Rank, ControlMessage),
    Watch(Rank),
    Dial { from: Name, to: Name, topic: Topic },
    CutOff(Rank),
    Withdraw,
    Abort(u8),
    AbortAfter(Duration, u8),
    Exit(Exit),
    Finish { goodbye: bool, finalize: bool },
}

/// The part of the service that other threads reach.
pub(super) struct CommandQueue {
    pub commands: Mailbox<Command>,
    pub waiter: Arc<Waiter>,
    pub is_leaving: AtomicBool,
    /// The ranks that have exited where they could not finalize, and whether the roll call that follows is over.
    pub stopped: Mutex<BTreeSet<Rank>>,
    pub is_dismissed: AtomicBool,
}

impl CommandQueue {
    pub fn new() -> Result<Self, StartError> {
        let waiter = Arc::new(Waiter::new()?);
        Ok(Self {
            commands: Mailbox::new(waiter.waker.clone()),
            waiter,
            is_leaving: AtomicBool::new(false),
            stopped: Mutex::default(),
            is_dismissed: AtomicBool::new(false),
        })
    }
}

pub(super) struct Service {
    registry: Arc<Mutex<Registry>>,
    me: Rank,
    /// `None` in a job that was joined through the caller's allgather.
    pmi: Option<Box<dyn Pmi>>,
    /// When to decide whether the hang-up of the launcher's channel was its death.
    launcher_check_at: Option<Instant>,
    roll_call: RollCall,
    contacts: Contacts,
    connector: Connector,
    queue: Arc<CommandQueue>,
    /// By token, which only rises. Two ranks that call each other at once keep both connections.
    connections: BTreeMap<u64, (Rank, Box<Connection>)>,
    next_token: u64,
    /// The control messages for each rank that is being called.
    waiting: BTreeMap<Rank, Vec<ControlMessage>>,
    open: BTreeMap<Rank, u64>,
    lost: BTreeSet<Rank>,
    /// Peers that have said goodbye, or are ending the job.
    departed: BTreeSet<Rank>,
    abort: Option<(u8, Instant)>,
}

impl Service {
    pub fn new(
        contacts: Contacts,
        connector: Connector,
        queue: Arc<CommandQueue>,
        registry: Arc<Mutex<Registry>>,
    ) -> Self {
        Self {
            registry,
            me: contacts.topology.me(),
            pmi: None,
            launcher_check_at: None,
            roll_call: RollCall::default(),
            contacts,
            connector,
            queue,
            connections: BTreeMap::new(),
            next_token: 0,
            waiting: BTreeMap::new(),
            open: BTreeMap::new(),
            lost: BTreeSet::new(),
            departed: BTreeSet::new(),
            abort: None,
        }
    }

    pub fn run(mut self) {
        loop {
            match self.step() {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) if self.abort.is_none() => {
                    report(self.me, error);
                    self.originate_abort(1);
                }
                Err(_) => {}
            }
        }
    }

    /// False once the thread is to stop.
    fn step(&mut self) -> Result<bool, StartError> {
        let deadlines = [self.advance_roll_call(), self.check_launcher()];
        let handshake = self.connector.advance()?;
        self.take_outcomes()?;
        let ending =
            deadlines.into_iter().flatten().min().map(|at| at.saturating_duration_since(Instant::now()));
        let flushed = self.flush();
        self.end_if_aborted(flushed);
        let retry = (!flushed || self.abort.is_some()).then_some(RETRY);
        let tick = lock(&self.registry).tick();
        for token in self.queue.waiter.ready([handshake, retry, tick, ending].into_iter().flatten().min()) {
            match token {
                Waiter::WAKER | HANDLERS => {}
                LAUNCHER => self.launcher_has_hung_up(),
                token if connector::TOKENS.contains(&token) => self.connector.attend(token)?,
                token => self.read(token)?,
            }
            self.take_outcomes()?;
        }
        for command in self.queue.commands.take() {
            match command {
                Command::Send(rank, message) => self.send(rank, Some(message)),
                Command::Watch(rank) => self.send(rank, None),
                Command::Dial { from, to, topic } => {
                    self.call(Purpose { caller: from, called: to, stream_topic: topic.0.into() })
                }
                Command::CutOff(rank) => self.lose(rank),
                Command::Withdraw => self.withdraw(),
                Command::Abort(status) => self.originate_abort(status),
                Command::AbortAfter(grace, status) => self.abort_after(grace, status),
                Command::Exit(exit) => self.begin_exit(exit),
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

    fn send(&mut self, rank: Rank, message: Option<ControlMessage>) {
        if let Some(connection) = self.connection(rank) {
            message.into_iter().for_each(|message| connection.send(message));
        } else if let Some(messages) = self.waiting.get_mut(&rank) {
            messages.extend(message);
        } else if !self.is_gone(rank) && rank != self.me {
            self.waiting.insert(rank, message.into_iter().collect());
            self.call(Purpose { caller: self.me.into(), called: rank.into(), stream_topic: 0 });
        }
    }

    fn tell_everyone(&mut self, message: &ControlMessage) {
        self.connections.values_mut().for_each(|(_, connection)| connection.send(message.clone()));
    }

    fn read(&mut self, token: u64) -> Result<(), StartError> {
        while let Some(&mut (rank, ref mut connection)) = self.connections.get_mut(&token) {
            match connection.receive(true)? {
                Received::Nothing => break,
                Received::Closed(error) => self.close(token, error),
                Received::ControlMessage(message) => self.take(rank, message)?,
            }
        }
        Ok(())
    }

    fn take(&mut self, from: Rank, message: ControlMessage) -> Result<(), StartError> {
        match message.topic() {
            Topic::GOODBYE => drop(self.departed.insert(from)),
            Topic::LOST => self.lose(message.body()),
            Topic::ROLL_CALL => self.spread_roll_call(message.body()),
            Topic::PRESENT => self.roll_call.record(from, message.body()),
            Topic::STOPPED => self.spread_stop(message.body()),
            Topic::DISMISSED => self.spread_dismissal(),
            Topic::ABORT => {
                self.departed.insert(from);
                self.spread_abort(message.body());
            }
            _ => {
                let answer = lock(&self.registry).deliver(from, message)?;
                self.send(from, answer);
            }
        }
        Ok(())
    }

    fn close(&mut self, token: u64, error: Option<Errno>) {
        let Some((rank, connection)) = self.connections.remove(&token) else { return };
        self.queue.waiter.remove(&connection);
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

    /// Hangs up on every rank first, so that they hear of no loss but this rank's.
    fn withdraw(&mut self) {
        let connections = std::mem::take(&mut self.connections).into_values();
        connections.for_each(|(_, connection)| self.queue.waiter.remove(&connection));
        self.lost.insert(self.me);
        (0..self.contacts.topology.size()).for_each(|rank| self.lose(Rank(rank)));
    }

    fn lose_because(&mut self, rank: Rank, why: Option<String>) {
        if let Some(why) = why.filter(|_| !self.is_gone(rank) && self.abort.is_none()) {
            report(self.me, why);
        }
        self.lose(rank);
    }

    fn lose(&mut self, rank: Rank) {
        let is_peer = rank != self.me && rank.0 < self.contacts.topology.size();
        if !is_peer || self.departed.contains(&rank) || !self.lost.insert(rank) {
            return;
        }
        self.waiting.remove(&rank);
        self.connector.forget(rank);
        let theirs = self.connections.iter().filter(|(_, (theirs, _))| *theirs == rank);
        theirs
            .map(|(&token, _)| token)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|token| self.close(token, None));
        if self.abort.is_none() {
            // Before anything that may fail from the loss hears of it.
            if self.lost.len() == 1 {
                self.notify_launcher(Notice::Lost(rank));
            }
            self.tell_everyone(&ControlMessage::new(Topic::LOST, &rank));
            lock(&self.registry).lose(rank);
        }
    }
}
