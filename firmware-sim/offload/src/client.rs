//! Drives a [`Server`](crate::Server), and checks what it does against a table of its own.

use crate::{
    ANSWER, Answer, ENTRIES_MAX, EXPORT, Entry, INSERT, INSPECT, INSPECTION, LOOK_UP, QUIT, REMOVE, Tally,
    VALUE_BYTES_MAX,
};
use amring_core::nic::Inspection;
use amring_core::{Atomic, Endpoint, Error, Message, Range, Rank, State, Token};
use core::fmt;
use heapless::Deque;

/// How much of the server's segment [`Client::check_all`] uses.
pub const SEGMENT_BYTES: usize = 4096;

/// More than the store holds, so that it fills.
const KEYS: usize = 2 * ENTRIES_MAX;
const IN_FLIGHT_MAX: usize = 512;

/// Why a check failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// A call failed.
    Call(Error),
    /// This was not as it should be.
    Wrong(&'static str),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Call(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(error) => error.fmt(f),
            Self::Wrong(what) => write!(f, "{what} is wrong"),
        }
    }
}

impl core::error::Error for Failure {}

pub(crate) fn ensure(right: bool, what: &'static str) -> Result<(), Failure> {
    right.then_some(()).ok_or(Failure::Wrong(what))
}

/// Bytes that differ for each seed and place.
pub(crate) fn pattern<const N: usize>(seed: u32) -> [u8; N] {
    let mut bytes = [0; N];
    fastrand::Rng::with_seed(seed.into()).fill(&mut bytes);
    bytes
}

#[derive(Default)]
struct Expected {
    answers: Deque<(Answer, Option<Entry>), IN_FLIGHT_MAX>,
    wrong: bool,
}

fn check_answer(expected: &mut Expected, reply: Token<'_>, &code: &u32) {
    expected.wrong |= !expected.answers.pop_front().is_some_and(|(answer, entry)| {
        code == answer as u32 && reply.payload() == entry.as_ref().map_or(&[][..], Entry::value)
    });
}

/// The only client of a server that starts empty.
pub struct Client {
    server: Rank,
    expected: State<Expected>,
    table: [Option<Entry>; KEYS],
    /// What the server's own tally should be.
    pub tally: Tally,
}

impl Client {
    /// Registers the handler for answers.
    pub fn install(endpoint: &mut Endpoint, server: Rank) -> Result<Self, Error> {
        let expected = endpoint.store(Expected::default())?;
        endpoint.at(ANSWER.index()).on_reply(expected, check_answer)?;
        Ok(Self { server, expected, table: [None; KEYS], tally: Tally::default() })
    }

    /// Every check, with `requests` random requests.
    pub fn check_all(&mut self, endpoint: &mut Endpoint, requests: u32) -> Result<(), Failure> {
        self.check_requests(endpoint, requests)?;
        self.check_transfers(endpoint)?;
        self.check_export(endpoint)
    }

    /// How many keys the server should have.
    pub fn entries(&self) -> usize {
        self.table.iter().flatten().count()
    }

    /// Where a server that answers [`INSPECT`] has its variables and its trace.
    pub fn inspect(&self, endpoint: &mut Endpoint) -> Result<Inspection, Failure> {
        let answer = endpoint.store(None)?;
        endpoint
            .at(INSPECTION.index())
            .on_reply(answer, |answer, _, &found: &Inspection| *answer = Some(found))?;
        endpoint.request(self.server, INSPECT.short(&()))?;
        endpoint.flush(self.server)?;
        endpoint[answer].ok_or(Failure::Wrong("the answer to an inspection"))
    }

    /// Ends the server's loop.
    pub fn quit(self, endpoint: &mut Endpoint) -> Result<(), Error> {
        endpoint.request(self.server, QUIT.short(&()))
    }

    fn check_requests(&mut self, endpoint: &mut Endpoint, requests: u32) -> Result<(), Failure> {
        let mut random = fastrand::Rng::with_seed(requests.into());
        for number in 0..requests {
            let (key, bytes) = (random.u32(..KEYS as u32), pattern::<{ VALUE_BYTES_MAX + 2 }>(number));
            let has_room = self.entries() < ENTRIES_MAX;
            let slot = &mut self.table[key as usize];
            let present = if slot.is_some() { Answer::Done } else { Answer::Missing };
            let (message, answer, entry) = match random.u8(..8) {
                0..3 => {
                    let value = &bytes[..random.usize(..=bytes.len())];
                    let new = Entry::new(key, value).filter(|_| has_room || slot.is_some());
                    *slot = new.or(*slot);
                    (INSERT.medium(&key, value), new.map_or(Answer::Refused, |_| Answer::Done), None)
                }
                3 => {
                    *slot = None;
                    (REMOVE.short(&key), present, None)
                }
                _ => {
                    *if slot.is_some() { &mut self.tally.hits } else { &mut self.tally.misses } += 1;
                    (LOOK_UP.short(&key), present, *slot)
                }
            };
            self.ask(endpoint, message, (answer, entry))?;
        }
        self.settle(endpoint)
    }

    fn ask(
        &self,
        endpoint: &mut Endpoint,
        message: Message<'_>,
        answer: (Answer, Option<Entry>),
    ) -> Result<(), Error> {
        endpoint
            .wait_on(self.server, |endpoint| endpoint[self.expected].answers.push_back(answer).is_ok())?;
        endpoint.request(self.server, message)
    }

    fn settle(&self, endpoint: &mut Endpoint) -> Result<(), Failure> {
        endpoint.flush(self.server)?;
        ensure(endpoint[self.expected].answers.is_empty(), "the number of answers")?;
        ensure(!endpoint[self.expected].wrong, "an answer")
    }

    /// Put, get and atomics on the server's segment.
    fn check_transfers(&self, endpoint: &mut Endpoint) -> Result<(), Failure> {
        let segment = Range::in_segment(self.server, 0, SEGMENT_BYTES as u64);
        let (sent, mut fetched) = (pattern::<SEGMENT_BYTES>(0), [0; SEGMENT_BYTES]);
        endpoint.put(segment, &sent)?;
        endpoint.fence(self.server)?;
        endpoint.get(segment, &mut fetched)?;
        ensure(sent == fetched, "what a get fetched")?;
        endpoint.atomic(segment, Atomic::Swap(u64::from(u32::MAX)))?;
        endpoint.atomic(segment, Atomic::Add(2u64))?;
        let old = endpoint
            .atomic(segment, Atomic::CompareSwap { expected: (1 << 32) + 1, new: 1.5f64.to_bits() })?;
        ensure(old == (1 << 32) + 1, "an atomic sum")?;
        endpoint.atomic(segment, Atomic::Multiply(3.0f64))?;
        ensure(endpoint.atomic(segment, Atomic::<f64>::Get)? == 4.5, "an atomic product")
    }

    /// The server's own puts, counter and atomic, on this rank's memory.
    fn check_export(&self, endpoint: &mut Endpoint) -> Result<(), Failure> {
        let region = endpoint.allocate(size_of::<u64>() + ENTRIES_MAX * size_of::<Entry>())?;
        self.ask(endpoint, EXPORT.short(&region), (Answer::Done, None))?;
        let mut ended = Ok(0);
        endpoint.wait_on(self.server, |endpoint| {
            ended = endpoint.atomic(region, Atomic::<u64>::Get);
            ended != Ok(0)
        })?;
        let (count, mut missing) = (ended? - 1, self.table);
        for index in 0..count {
            let mut entry: Entry = zerocopy::FromZeros::new_zeroed();
            endpoint
                .get(region.at(size_of::<u64>() as u64 + index * size_of::<Entry>() as u64), &mut entry)?;
            ensure(
                missing.get_mut(entry.key as usize).and_then(Option::take) == Some(entry),
                "an exported entry",
            )?;
        }
        ensure(missing.iter().all(Option::is_none), "the number of exported entries")?;
        endpoint.release(region)?;
        self.settle(endpoint)
    }
}
