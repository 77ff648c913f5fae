//! When to ask the peer for an answer, and when to count bytes as lost.
//!
//! There is no table of datagrams. One at a time is a [`Mark`]: once the peer echoes its number or a later
//! one, and a quarter of a round trip has been allowed for reordering, whatever was sent up to the mark and
//! is still missing is lost. Silence alone brings only a small probe, whose echo then tells. So a peer that
//! is merely slow is sent nothing twice, and does not shrink the congestion window.

use super::Config;
use super::serial::Serial;

/// A datagram that will be answered, and how far each lane had been sent with it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub number: Serial,
    pub sent_at: u64,
    pub sent: [Serial; 2],
}

#[derive(Clone, Copy, Debug)]
enum Round {
    Idle,
    /// An echo of `first_probe` or later would not time the mark.
    Open {
        mark: Mark,
        first_probe: Option<Serial>,
    },
    Echoed {
        mark: Mark,
        verdict_at: u64,
    },
}

#[derive(Debug)]
pub(super) struct Recovery {
    round: Round,
    latest: Mark,
    /// Whether `latest` has yet to be echoed.
    is_pending: bool,
    /// The smoothed round trip and its mean deviation, as in RFC 6298.
    pub round_trip_ns: u64,
    deviation_ns: u64,
    is_measured: bool,
    doublings: u32,
}

impl Recovery {
    pub fn new(config: &Config) -> Self {
        let origin = Serial(config.origin);
        Self {
            round: Round::Idle,
            latest: Mark { number: origin, sent_at: 0, sent: [origin; 2] },
            is_pending: false,
            round_trip_ns: config.round_trip_ns,
            deviation_ns: config.round_trip_ns / 2,
            is_measured: false,
            doublings: 0,
        }
    }

    /// A datagram with data has left. One that repeats bytes voids what earlier marks would say of them.
    pub fn sent_data(&mut self, mark: Mark, is_repeat: bool) {
        (self.latest, self.is_pending) = (mark, true);
        if is_repeat || matches!(self.round, Round::Idle) {
            (self.round, self.doublings) = (Round::Open { mark, first_probe: None }, 0);
        }
    }

    pub fn sent_probe(&mut self, mark: Mark) {
        (self.latest, self.is_pending) = (mark, true);
        self.doublings = (self.doublings + 1).min(20);
        match &mut self.round {
            Round::Idle => self.round = Round::Open { mark, first_probe: None },
            Round::Open { first_probe, .. } => *first_probe = first_probe.or(Some(mark.number)),
            Round::Echoed { .. } => {}
        }
    }

    /// The peer has freed bytes or room.
    pub fn progressed(&mut self) {
        self.doublings = 0;
    }

    /// The peer has seen datagram `echo`. `lacks` tells whether it misses bytes up to a mark.
    pub fn echoed(&mut self, now: u64, echo: Serial, lacks: impl Fn(&Mark) -> bool) {
        let is_latest = self.is_pending && echo >= self.latest.number;
        self.is_pending &= !is_latest;
        match self.round {
            Round::Open { mark, first_probe } if echo >= mark.number => {
                if is_latest || first_probe.is_none_or(|probe| echo < probe) {
                    let timed = if is_latest { self.latest } else { mark };
                    self.measure(now.saturating_sub(timed.sent_at));
                }
                self.await_verdict(now, if is_latest { self.latest } else { mark });
            }
            _ => {}
        }
        if matches!(self.round, Round::Echoed { mark, .. } if !lacks(&mark)) {
            self.round = Round::Idle;
            if self.is_pending {
                self.round = Round::Open { mark: self.latest, first_probe: None };
            } else if lacks(&self.latest) {
                self.await_verdict(now, self.latest);
            }
        }
    }

    fn await_verdict(&mut self, now: u64, mark: Mark) {
        self.round = Round::Echoed { mark, verdict_at: now + self.round_trip_ns / 4 };
    }

    fn measure(&mut self, sample_ns: u64) {
        let sample_ns = sample_ns.min(super::HOUR_NS);
        if !core::mem::replace(&mut self.is_measured, true) {
            (self.round_trip_ns, self.deviation_ns) = (sample_ns, sample_ns / 2);
            return;
        }
        self.deviation_ns = (3 * self.deviation_ns + self.round_trip_ns.abs_diff(sample_ns)) / 4;
        self.round_trip_ns = (7 * self.round_trip_ns + sample_ns) / 8;
    }

    pub fn verdict_at(&self) -> Option<u64> {
        if let Round::Echoed { verdict_at, .. } = self.round { Some(verdict_at) } else { None }
    }

    /// The mark up to which missing bytes are now lost, if its time has come.
    pub fn take_verdict(&mut self, now: u64) -> Option<Mark> {
        let Round::Echoed { mark, verdict_at } = self.round else { return None };
        (now >= verdict_at).then(|| {
            self.round = Round::Idle;
            mark
        })
    }

    /// When to probe, if the peer is awaited until then.
    pub fn probe_at(&self, config: &Config) -> u64 {
        let timeout = self.round_trip_ns + 4 * self.deviation_ns + config.ack_delay_ns;
        let timeout = timeout.clamp(config.timeout_ns_min, config.timeout_ns_max);
        self.latest.sent_at + (timeout << self.doublings).min(config.timeout_ns_max)
    }
}
