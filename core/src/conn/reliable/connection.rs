//! One end of a pair: two lanes in each direction, which share their timers and congestion window.

use super::Config;
use super::checksum::CHECKSUM_BYTES;
use super::congestion::Congestion;
use super::inbound::Inbound;
use super::outbound::Outbound;
use super::recovery::{Mark, Recovery};
use super::serial::{Run, Serial};
use super::wire::{self, DATAGRAM_BYTES_MAX, DATAGRAM_BYTES_MIN, Datagram, Header, Parsed, Rejected};
use crate::driver::Lane;
use crate::wire::buffer::{Doorbell, RxBatch, TxBuffer};
use crate::wire::frame::{FRAME_ALIGNMENT, frame_bytes_max};
use crate::{Error, Peer, Resource, Span};

/// A datagram that this many have overtaken is dropped, long before its positions could come round again.
const OVERTAKEN_MAX: usize = 1 << 14;

/// What a connection has done so far. The counts wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Datagrams sent, of every kind.
    pub sent: u32,
    /// Those that repeated lost bytes.
    pub retransmitted: u32,
    /// Those that only asked for an overdue answer.
    pub probes: u32,
    /// Datagrams that were [`Rejected`].
    pub rejected: u32,
}

/// The bytes that the next datagram starts with.
#[derive(Clone, Copy)]
struct Next {
    lane: usize,
    run: Run,
    is_repeat: bool,
}

/// Carries frames to and from one peer, exactly once and in order on each lane. See the [module](super).
#[derive(Debug)]
pub struct Connection {
    config: Config,
    inbound: [Inbound; 2],
    outbound: [Outbound; 2],
    recovery: Recovery,
    congestion: Congestion,
    /// The highest datagram numbers sent and received.
    number: Serial,
    echo: Serial,
    answer_at: Option<u64>,
    /// When the first datagram left that nothing has been heard since.
    unanswered_since: Option<u64>,
    /// What was sent since a prompt answer was last asked for, or everything was acknowledged.
    unasked_bytes: usize,
    /// The first repeat after a loss leaves whatever the congestion window says.
    must_repeat: bool,
    last_lane: usize,
    statistics: Statistics,
}

impl Connection {
    /// `memory` starts at a multiple of 16, has [`Config::memory_bytes`], and need not be zeroed.
    pub fn new(config: &Config, memory: Span) -> Result<Self, Error> {
        config.check()?;
        if !memory.as_ptr().addr().is_multiple_of(FRAME_ALIGNMENT) {
            return Err(Error::Invalid("a connection's memory starts at a multiple of 16"));
        }
        if memory.len() < config.memory_bytes() {
            return Err(Error::Exhausted(Resource::Memory));
        }
        let (origin, frame) = (Serial(config.origin), frame_bytes_max(config.payload_bytes_max));
        let (send, receive) = (config.send_bytes, config.receive_bytes);
        Ok(Self {
            config: *config,
            inbound: [0, receive].map(|at| Inbound::new(memory.part(at, receive), frame, origin)),
            outbound: [0, send].map(|at| Outbound::new(memory.part(2 * receive + at, send), frame, origin)),
            recovery: Recovery::new(config),
            congestion: Congestion::new(),
            number: origin,
            echo: origin,
            answer_at: None,
            unanswered_since: None,
            unasked_bytes: 0,
            must_repeat: false,
            last_lane: 0,
            statistics: Statistics::default(),
        })
    }

    /// Does [`Channel::reserve`](crate::driver::Channel::reserve), with a transmit buffer that kicks after every
    /// frame. Only a [`receive`](Self::receive) turns a refusal into success.
    pub fn reserve(&mut self, lane: Lane, payload_bytes: usize, tx_buffer: &mut TxBuffer) -> bool {
        if !tx_buffer.cursor().is_null() {
            self.publish(lane, tx_buffer.cursor());
        }
        let bytes = frame_bytes_max(payload_bytes);
        let room = self.outbound[lane as usize].room(bytes);
        *tx_buffer = TxBuffer::new(room, self.config.payload_bytes_max, Doorbell::ALWAYS);
        room.len() >= bytes
    }

    /// Queues the frames before `cursor`, the [`TxBuffer::cursor`] of the last transmit buffer for `lane`.
    #[inline]
    pub fn publish(&mut self, lane: Lane, cursor: *const u8) {
        self.outbound[lane as usize].publish(cursor.addr());
    }

    /// The whole frames that wait on `lane`, as coming from `peer`. They stay in place until the lane is
    /// [released](Self::release), whatever else is called meanwhile.
    #[inline]
    pub fn batch(&self, peer: Peer, lane: Lane) -> Option<RxBatch> {
        self.inbound[lane as usize].frames().map(|frames| RxBatch { peer, lane, frames, pool: Span::EMPTY })
    }

    /// The first `bytes` of the lane's batch have been handled.
    pub fn release(&mut self, lane: Lane, bytes: usize) {
        self.inbound[lane as usize].release(bytes);
        self.announce_room(lane as usize);
    }

    fn announce_room(&mut self, lane: usize) {
        if self.inbound[lane].has_news_of_room() {
            self.answer_at = Some(0);
        }
    }

    /// Takes whatever the link delivered as one datagram.
    pub fn receive(&mut self, now: u64, datagram: &[u8]) -> Result<(), Rejected> {
        let parsed = Parsed::new(datagram, self.config.checksum).and_then(|parsed| self.admit(parsed));
        let parsed = parsed.inspect_err(|_| count(&mut self.statistics.rejected))?;
        let Header { flags, number, position, .. } = parsed.header;
        self.echo = self.echo.later(number);
        self.unanswered_since = None;
        self.take_acknowledgement(now, &parsed);
        let mut is_urgent = flags & wire::ANSWER != 0;
        if !parsed.data.is_empty() {
            let lane = usize::from(flags & wire::REPLY_LANE);
            is_urgent |= !self.inbound[lane].store(position, parsed.data);
            self.answer_at.get_or_insert(now + self.config.ack_delay_ns);
            self.announce_room(lane);
        }
        if is_urgent {
            self.answer_at = Some(0);
        }
        Ok(())
    }

    fn admit<'a>(&self, parsed: Parsed<'a>) -> Result<Parsed<'a>, Rejected> {
        let Header { flags, number, echo, position, room, .. } = parsed.header;
        let inbound = &self.inbound[usize::from(flags & wire::REPLY_LANE)];
        let fits = number + OVERTAKEN_MAX > self.echo
            && echo <= self.number
            && self.outbound.iter().zip(room).all(|(outbound, room)| outbound.admits(room))
            && (parsed.data.is_empty() || inbound.admits(position, parsed.data.len()));
        if fits { Ok(parsed) } else { Err(Rejected::Foreign) }
    }

    fn take_acknowledgement(&mut self, now: u64, parsed: &Parsed<'_>) {
        let before = self.bytes_in_flight();
        for (lane, outbound) in self.outbound.iter_mut().enumerate() {
            if outbound.acknowledge(parsed.header.room[lane], parsed.runs(lane)) {
                self.recovery.progressed();
            }
        }
        let after = self.bytes_in_flight();
        self.congestion.delivered(before.saturating_sub(after), before);
        self.unasked_bytes = self.unasked_bytes.min(after);
        let lacks = |mark: &Mark| self.outbound.iter().zip(mark.sent).any(|(lane, sent)| lane.lacks(sent));
        self.recovery.echoed(now, parsed.header.echo, lacks);
    }

    /// Writes the next datagram that is due into `buffer`, and gives its length. The buffer's length is the
    /// link's room for one, at least [`DATAGRAM_BYTES_MIN`], and may change from call to call.
    pub fn transmit(&mut self, now: u64, buffer: &mut [u8]) -> Option<usize> {
        let trailer = if self.config.checksum { CHECKSUM_BYTES } else { 0 };
        Some(self.compose(now, buffer.len(), trailer)?.write(buffer, self.config.checksum))
    }

    /// As [`transmit`](Self::transmit) without the copy, for a connection that has no checksum.
    pub fn transmit_parts(&mut self, now: u64, bytes_max: usize) -> Option<Datagram> {
        assert!(!self.config.checksum);
        self.compose(now, bytes_max, 0)
    }

    fn compose(&mut self, now: u64, bytes_max: usize, trailer_bytes: usize) -> Option<Datagram> {
        assert!(bytes_max >= DATAGRAM_BYTES_MIN);
        let bytes_max = bytes_max.min(DATAGRAM_BYTES_MAX);
        self.congestion.set_datagram_bytes(bytes_max);
        if let Some(mark) = self.recovery.take_verdict(now) {
            self.give_up(&mark);
        }
        let next = self.next();
        let is_probe = next.is_none() && self.probe_at().is_some_and(|at| now >= at);
        if next.is_none() && !is_probe && self.answer_at.is_none_or(|at| now < at) {
            return None;
        }
        let room = bytes_max - trailer_bytes - size_of::<Header>();
        // Runs leave at least half of the room to data.
        let runs_max = room / size_of::<Run>() / if next.is_some() { 2 } else { 1 };
        let replies = self.inbound[1].runs.as_slice().len().min(runs_max.div_ceil(2));
        let requests = self.inbound[0].runs.as_slice().len().min(runs_max - replies);
        let replies = self.inbound[1].runs.as_slice().len().min(runs_max - requests);
        let mut header = self.next_header(requests as u8 | (replies as u8) << 4);
        let mut data = Span::EMPTY;
        if let Some(next) = next {
            data = self.outbound[next.lane].take(next.run, room - (requests + replies) * size_of::<Run>());
            self.note_data(now, next, data.len(), &mut header);
        } else if is_probe {
            header.flags |= wire::ANSWER;
            count(&mut self.statistics.probes);
            let mark = self.mark(now);
            self.recovery.sent_probe(mark);
        }
        let [first, second] = self.inbound.each_ref().map(|inbound| inbound.runs.as_slice());
        Some(Datagram::new(&header, [&first[..requests], &second[..replies]], data))
    }

    fn give_up(&mut self, mark: &Mark) {
        self.must_repeat = true;
        if self.outbound[0].give_up(mark.sent[0]) | self.outbound[1].give_up(mark.sent[1]) {
            self.congestion.back_off();
            self.outbound.iter_mut().for_each(Outbound::excuse);
        }
    }

    /// Lost bytes go before new ones, and the lanes take turns.
    fn next(&self) -> Option<Next> {
        let find = |is_repeat| {
            [self.last_lane ^ 1, self.last_lane].into_iter().find_map(|lane| {
                let outbound = &self.outbound[lane];
                let run = if is_repeat { outbound.next_lost() } else { outbound.next_new() }?;
                Some(Next { lane, run, is_repeat })
            })
        };
        let next = find(true).or_else(|| find(false))?;
        (self.must_repeat || self.bytes_in_flight() <= self.congestion.window_bytes()).then_some(next)
    }

    /// The header of a datagram without data. Every datagram is also an answer.
    fn next_header(&mut self, run_counts: u8) -> Header {
        self.number += 1;
        self.answer_at = None;
        count(&mut self.statistics.sent);
        Header {
            flags: wire::VERSION,
            run_counts,
            data_bytes: 0,
            number: self.number,
            echo: self.echo,
            position: Serial(0),
            room: self.inbound.each_mut().map(Inbound::advertise),
        }
    }

    fn note_data(&mut self, now: u64, next: Next, bytes: usize, header: &mut Header) {
        (header.position, header.data_bytes) = (next.run.start, bytes as u16);
        header.flags |= next.lane as u8;
        // Asks early enough that neither the congestion window nor the buffer waits for a delayed answer.
        let spare = self.config.send_bytes.saturating_sub(frame_bytes_max(self.config.payload_bytes_max));
        self.unasked_bytes += bytes;
        if next.is_repeat || self.unasked_bytes >= spare.min(self.congestion.window_bytes()) / 4 {
            header.flags |= wire::ANSWER;
            self.unasked_bytes = 0;
        }
        if next.is_repeat {
            count(&mut self.statistics.retransmitted);
        }
        (self.last_lane, self.must_repeat) = (next.lane, false);
        let mark = self.mark(now);
        self.recovery.sent_data(mark, next.is_repeat);
    }

    /// Notes that the latest datagram will be answered.
    fn mark(&mut self, now: u64) -> Mark {
        self.unanswered_since.get_or_insert(now);
        Mark { number: self.number, sent_at: now, sent: self.outbound.each_ref().map(Outbound::sent) }
    }

    fn bytes_in_flight(&self) -> usize {
        self.outbound.iter().map(Outbound::bytes_in_flight).sum()
    }

    fn probe_at(&self) -> Option<u64> {
        self.outbound.iter().any(Outbound::awaits_peer).then(|| self.recovery.probe_at(&self.config))
    }

    /// When [`transmit`](Self::transmit) next has work, if nothing else is called first. Zero means now.
    pub fn next_deadline(&self) -> Option<u64> {
        if self.next().is_some() {
            return Some(0);
        }
        [self.answer_at, self.recovery.verdict_at(), self.probe_at()].into_iter().flatten().min()
    }

    /// Makes an acknowledgement that is being delayed due now, as before sleeping or leaving.
    pub fn hurry(&mut self) {
        self.answer_at = self.answer_at.and(Some(0));
    }

    /// How many published bytes have yet to be sent for the first time.
    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        self.outbound[0].unsent_bytes() + self.outbound[1].unsent_bytes()
    }

    /// Whether the peer has acknowledged every frame that was published.
    pub fn is_drained(&self) -> bool {
        self.outbound.iter().all(Outbound::is_drained)
    }

    /// Whether the peer's bytes stopped being frames. That lane delivers no more, so the driver cuts it off.
    pub fn is_garbled(&self) -> bool {
        self.inbound.iter().any(Inbound::is_garbled)
    }

    /// For how long an answer has been awaited with nothing at all heard. A peer whose lanes are full still
    /// answers, provided that its driver runs.
    pub fn unanswered_ns(&self, now: u64) -> u64 {
        self.unanswered_since.map_or(0, |since| now.saturating_sub(since))
    }

    /// How often in a row the peer has answered without the same bytes getting through. More than a few
    /// times suggests that the link drops datagrams of their length.
    pub fn setbacks(&self) -> u32 {
        self.outbound[0].setbacks.max(self.outbound[1].setbacks)
    }

    /// The smoothed round trip, which includes the peer's delay in answering.
    pub fn round_trip_ns(&self) -> u64 {
        self.recovery.round_trip_ns
    }

    /// What it has done so far.
    pub fn statistics(&self) -> Statistics {
        self.statistics
    }
}

fn count(counter: &mut u32) {
    *counter = counter.wrapping_add(1);
}
