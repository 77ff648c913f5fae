//! Virtual time, the only source of chance, and the digest of what has happened.
//!
//! All of it is integer arithmetic of fixed width, so that every build draws and hashes alike.

use super::StationId;
use crate::Links;
use amring_core::Rank;
use fastrand::Rng;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

/// A time that never comes.
pub(super) const NEVER: u64 = u64::MAX;

pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(NEVER)
}

/// Events of the same moment happen in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    Begin(u32),
    End(u32),
    /// The first frame in flight on a channel is due.
    Arrive(u32),
    Datagram(u32),
    Timer(u32),
    Transfer(u32),
    /// The first station learns that the second is gone.
    Lost(StationId, StationId),
    Wake(Rank),
    Alarm(Rank),
}

pub(super) struct EventQueue {
    pub now: u64,
    pub digest: u64,
    pub random: Rng,
    events: BinaryHeap<Reverse<(u64, Event)>>,
    /// See [`Links::tick`].
    pub tick: u64,
    latency: u64,
    jitter: u64,
    bytes_per_second: u64,
}

impl EventQueue {
    pub fn new(seed: u64, links: &Links) -> Self {
        Self {
            now: 0,
            digest: 0,
            random: Rng::with_seed(seed),
            events: BinaryHeap::new(),
            tick: nanoseconds(links.tick()),
            latency: nanoseconds(links.latency),
            jitter: nanoseconds(links.jitter),
            bytes_per_second: links.bytes_per_second,
        }
    }

    #[inline]
    pub fn at(&mut self, time: u64, event: Event) {
        if time != NEVER {
            self.events.push(Reverse((time.max(self.now), event)));
        }
    }

    #[inline]
    pub fn after(&mut self, delay: u64, event: Event) {
        self.at(self.now.saturating_add(delay), event);
    }

    /// Moves the clock to the next event, or to `until` if that comes first.
    #[inline]
    pub fn pop(&mut self, until: u64) -> Option<Event> {
        let Some(&Reverse((time, event))) = self.events.peek().filter(|next| next.0.0 <= until) else {
            self.now = if until == NEVER { self.now } else { until };
            return None;
        };
        self.events.pop();
        self.now = time;
        let (kind, subject) = match event {
            Event::Begin(index) => (0, index),
            Event::End(index) => (1, index),
            Event::Arrive(index) => (2, index),
            Event::Datagram(index) => (3, index),
            Event::Timer(index) => (4, index),
            Event::Transfer(index) => (5, index),
            Event::Lost(index, _) => (6, index),
            Event::Wake(rank) => (7, rank.0),
            Event::Alarm(rank) => (8, rank.0),
        };
        self.record(time);
        self.record(kind << 32 | u64::from(subject));
        Some(event)
    }

    /// Each step is a bijection, so two runs that differ in one word never meet again by chance alone.
    #[inline]
    pub fn record(&mut self, word: u64) {
        self.digest = (self.digest ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    }

    #[inline]
    pub fn record_bytes(&mut self, bytes: &[u8]) {
        self.record(xxhash_rust::xxh3::xxh3_64(bytes));
    }

    #[inline]
    pub fn one_in(&mut self, times: u32) -> bool {
        self.random.u32(..times) == 0
    }

    /// Mostly short, but sometimes long enough for a chain of other messages to overtake.
    #[inline]
    pub fn jitter(&mut self) -> u64 {
        let most = if self.one_in(16) { 16 * self.jitter } else { self.jitter };
        self.random.u64(..=most)
    }

    /// When `bytes` arrive, from a sender that is busy until `free_at`, and then for longer.
    #[inline]
    pub fn arrival(&mut self, free_at: &mut u64, bytes: usize) -> u64 {
        let sending = (bytes as u64).saturating_mul(1_000_000_000) / self.bytes_per_second;
        *free_at = self.now.max(*free_at).saturating_add(sending);
        free_at.saturating_add(self.latency + self.jitter())
    }
}
