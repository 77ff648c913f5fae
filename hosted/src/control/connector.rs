//! Connections that are not yet open: the calls that this rank places, and whoever calls it.
//!
//! A call tries a rank's addresses in turn, without waiting long for one before it also tries the next,
//! and keeps the first on which that rank answers. A listener that accepts and says nothing is waited for,
//! since that is how a stopped rank looks.

use super::Contacts;
use super::connection::{Address, Connection, Dialled, Received};
use super::handshake::{Handshake, Key, Purpose};
use crate::sys::error::{Doing, StartError};
use crate::sys::random;
use crate::sys::waiter::Waiter;
use amring_core::Rank;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use std::collections::{BTreeMap, VecDeque};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The connector's tokens: first the listeners', and then one for each attempt.
pub(super) const TOKENS: std::ops::Range<u64> = 1 << 62..1 << 63;

/// Callers that have not proved the job's key get this much time and room. A peer that loses its place
/// to them calls again.
const STRANGER_TIME: Duration = Duration::from_secs(10);
const STRANGERS_MAX: usize = 64;
const HANG_UPS_MAX: u32 = 25;
pub(super) const RETRY: Duration = Duration::from_millis(2);
/// How long one address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(100);

pub(super) enum Outcome {
    /// `is_ours` if this rank called.
    Open { purpose: Purpose, is_ours: bool, connection: Box<Connection> },
    /// With what went wrong on each TCP address.
    Failed(Purpose, Vec<String>),
}

struct Call {
    untried: VecDeque<Address>,
    next_at: Instant,
    ringing: usize,
    hang_ups: u32,
    failures: Vec<String>,
}

impl Call {
    /// With no error, the listener hung up or is not the rank. It may only have had no room.
    fn fail(&mut self, address: Address, error: Option<Errno>) {
        self.next_at = Instant::now();
        if error.is_none() && self.hang_ups < HANG_UPS_MAX {
            self.hang_ups += 1;
            self.next_at += RETRY * self.hang_ups;
            self.untried.push_back(address);
        } else if let Address::Tcp(address) = address {
            let why = error.map_or("what listens there is not that rank".into(), |error| error.to_string());
            self.failures.push(format!("{address}: {why}"));
        }
    }
}

struct Attempt {
    connection: Box<Connection>,
    handshake: Handshake,
    /// `None` if it came in.
    dialled: Option<Address>,
}

pub(super) struct Connector {
    key: Key,
    me: Rank,
    size: u32,
    silence_seconds: u32,
    waiter: Arc<Waiter>,
    listeners: Vec<OwnedFd>,
    calls: BTreeMap<Purpose, Call>,
    attempts: BTreeMap<u64, Attempt>,
    /// When each incoming attempt began: those that have shown nothing, and those whose first handshake message was
    /// sound. A crowd of the first kind cannot push out the second.
    strangers: [BTreeMap<u64, Instant>; 2],
    next_token: u64,
    pub outcomes: VecDeque<Outcome>,
}

impl Connector {
    pub fn new(
        contacts: &Contacts,
        silence_seconds: u32,
        waiter: Arc<Waiter>,
        listeners: Vec<OwnedFd>,
    ) -> Result<Self, StartError> {
        listeners.iter().zip(TOKENS).try_for_each(|(listener, token)| waiter.add(listener, token))?;
        Ok(Self {
            key: contacts.key,
            me: contacts.topology.me(),
            size: contacts.topology.size(),
            silence_seconds,
            waiter,
            next_token: TOKENS.start + listeners.len() as u64,
            listeners,
            calls: BTreeMap::new(),
            attempts: BTreeMap::new(),
            strangers: Default::default(),
            outcomes: VecDeque::new(),
        })
    }

    /// The call ends in one outcome.
    pub fn call(&mut self, purpose: Purpose, addresses: Vec<Address>) {
        let call = Call {
            untried: addresses.into(),
            next_at: Instant::now(),
            ringing: 0,
            hang_ups: 0,
            failures: Vec::new(),
        };
        self.calls.entry(purpose).or_insert(call);
    }

    /// Does what is due, and says how soon more will be.
    pub fn advance(&mut self) -> Result<Option<Duration>, StartError> {
        for purpose in self.calls.keys().copied().collect::<Vec<_>>() {
            self.dial(purpose)?;
        }
        for (kind, most) in [(0, STRANGERS_MAX), (1, STRANGERS_MAX + 2 * self.size as usize)] {
            while let Some((&token, since)) = self.strangers[kind].first_key_value()
                && (self.strangers[kind].len() > most || since.elapsed() >= STRANGER_TIME)
            {
                self.remove(token);
            }
        }
        let dials = self.calls.values().filter(|call| !call.untried.is_empty()).map(|call| call.next_at);
        let evictions = self.strangers.iter().flat_map(|strangers| strangers.values().next());
        let next = dials.chain(evictions.map(|&since| since + STRANGER_TIME)).min();
        Ok(next.map(|next| next.saturating_duration_since(Instant::now())))
    }

    fn dial(&mut self, purpose: Purpose) -> Result<(), StartError> {
        while let Some(call) = self.calls.get_mut(&purpose) {
            let now = Instant::now();
            let Some(address) = (call.next_at <= now).then(|| call.untried.pop_front()).flatten() else {
                if call.untried.is_empty() && call.ringing == 0 {
                    self.outcomes.extend(
                        self.calls.remove(&purpose).map(|call| Outcome::Failed(purpose, call.failures)),
                    );
                }
                break;
            };
            match Connection::dial(&address, self.silence_seconds)? {
                Dialled::Connected(connection) => {
                    (call.ringing, call.next_at) = (call.ringing + 1, now + HEAD_START);
                    self.add(connection, Some((purpose, address)))?;
                }
                Dialled::Busy => {
                    call.untried.push_front(address);
                    call.next_at = now + RETRY;
                }
                Dialled::Failed(error) => call.fail(address, Some(error)),
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        mut connection: Box<Connection>,
        call: Option<(Purpose, Address)>,
    ) -> Result<u64, StartError> {
        let token = self.next_token;
        self.next_token += 1;
        let mut handshake = Handshake::new(random().doing("get random bytes")?, connection.is_local());
        match &call {
            Some((purpose, _)) => connection.send(handshake.call(&self.key, *purpose)),
            None => drop(self.strangers[0].insert(token, Instant::now())),
        }
        // Room to write is how the end of connecting shows.
        let output = if connection.flush() { EventFlags::empty() } else { EventFlags::OUT };
        epoll::add(
            &self.waiter.epoll,
            &connection,
            EventData::new_u64(token),
            EventFlags::IN | EventFlags::ET | output,
        )
        .doing("watch a connection")?;
        self.attempts
            .insert(token, Attempt { connection, handshake, dialled: call.map(|(_, address)| address) });
        Ok(token)
    }

    fn remove(&mut self, token: u64) -> Option<Attempt> {
        self.strangers.iter_mut().for_each(|strangers| _ = strangers.remove(&token));
        self.attempts.remove(&token).inspect(|attempt| self.waiter.remove(&attempt.connection))
    }

    /// One of the connector's descriptors is ready.
    pub fn attend(&mut self, mut token: u64) -> Result<(), StartError> {
        if let Some(listener) = self.listeners.get((token - TOKENS.start) as usize) {
            let Some(connection) = Connection::accept(listener, self.silence_seconds)? else { return Ok(()) };
            token = self.add(connection, None)?;
        }
        while let Some(attempt) = self.attempts.get_mut(&token) {
            attempt.connection.flush();
            match attempt.connection.receive(false)? {
                Received::Nothing => break,
                Received::Closed(error) => self.give_up(token, error),
                Received::ControlMessage(message) => {
                    match attempt.handshake.take(&self.key, self.me, &message) {
                        Ok(answer) => {
                            answer.into_iter().for_each(|answer| attempt.connection.send(answer));
                            self.promote(token);
                        }
                        Err(_) => self.give_up(token, None),
                    }
                }
            }
        }
        Ok(())
    }

    fn give_up(&mut self, token: u64, error: Option<Errno>) {
        if let Some(Attempt { dialled: Some(address), handshake, .. }) = self.remove(token)
            && let Some(call) = self.calls.get_mut(&handshake.purpose())
        {
            call.ringing -= 1;
            call.fail(address, error);
        }
    }

    /// The attempt has had a sound handshake message.
    fn promote(&mut self, token: u64) {
        let attempt = &self.attempts[&token];
        let (purpose, is_ours, is_done) =
            (attempt.handshake.purpose(), attempt.dialled.is_some(), attempt.handshake.is_done());
        let [unknown, likely] = &mut self.strangers;
        likely.extend(unknown.remove_entry(&token));
        if let Some(call) = self.calls.get_mut(&purpose).filter(|_| is_ours) {
            call.untried.clear();
            if std::mem::replace(&mut call.ringing, 1) > 1 {
                self.hang_up(|other, attempt| other != token && attempt.handshake.purpose() == purpose);
            }
        }
        if let Some(Attempt { connection, .. }) = is_done.then(|| self.remove(token)).flatten() {
            self.calls.retain(|&call, _| !is_ours || call != purpose);
            self.outcomes.push_back(Outcome::Open { purpose, is_ours, connection });
        }
    }

    /// Takes the attempts of this rank's calls that `chosen` picks.
    fn hang_up(&mut self, chosen: impl Fn(u64, &Attempt) -> bool) -> Vec<Attempt> {
        let ours = self
            .attempts
            .iter()
            .filter(|&(&token, attempt)| attempt.dialled.is_some() && chosen(token, attempt));
        let tokens: Vec<u64> = ours.map(|(&token, _)| token).collect();
        tokens.into_iter().filter_map(|token| self.remove(token)).collect()
    }

    /// Ends the calls to a rank that is lost.
    pub fn forget(&mut self, rank: Rank) {
        self.calls.retain(|purpose, _| purpose.called.rank != rank);
        self.hang_up(|_, attempt| attempt.handshake.purpose().called.rank == rank);
    }

    /// The control connections that the other end may already think open, and so needs a goodbye on.
    pub fn half_open(&mut self) -> impl Iterator<Item = Box<Connection>> + use<> {
        let is_half_open = |_, Attempt { handshake, .. }: &Attempt| {
            handshake.has_said_all() && handshake.purpose().stream_topic == 0
        };
        self.hang_up(is_half_open).into_iter().map(|attempt| attempt.connection)
    }
}
