//! Writing one rank's log. Times are integers until they are stored, so a core needs no floating point.

use super::names::StateId;
use super::record::{Body, Communicator, DISK_STATE, Event, HalfArrow, Header, Record, State};
use crate::Rank;
use crate::tools::observe::Meter;
use core::sync::atomic::{Ordering, compiler_fence};
use zerocopy::IntoBytes;

/// The least that a [`Disk`] lends: the longest record, and the event that times the flush before it.
pub const BUFFER_BYTES_MIN: usize = size_of::<Record<State>>() + size_of::<Record<Event>>();

/// Where a log's bytes go, and its clock. What is flushed, and then the trailer, make up `log<rank>.irlog`.
pub trait Disk: Send {
    /// Nanoseconds since the trace's origin, on a clock that never runs backwards.
    fn now(&mut self) -> u64;

    /// The time in units of 2⁻³² s, which is all that a log asks for. A disk with a faster way to it than
    /// [`now`](Self::now) overrides this. `in_order`, as for an arrow's end, means not before earlier loads.
    #[inline]
    fn ticks(&mut self, _in_order: bool) -> u64 {
        ticks(self.now())
    }

    /// Where records collect: the same bytes until a flush succeeds, after which they are at least
    /// [`BUFFER_BYTES_MIN`].
    ///
    /// A record's header is stored last, so in a buffer that starts as zeros and outlives the process, a
    /// record that has a header is whole.
    fn buffer(&mut self) -> &mut [u8];

    /// Takes the buffer's first `filled` bytes, and provides an empty one. With `false` nothing has
    /// changed: the record that did not fit is dropped and counted, and the next one tries again.
    fn flush(&mut self, filled: usize) -> bool;

    /// The last flush, after which no buffer is needed.
    fn flush_last(&mut self, filled: usize) {
        self.flush(filled);
    }

    /// Takes the file's last 48 bytes.
    fn close(&mut self, trailer: &[u8]);

    /// A disk on the same clock for an endpoint that this one's has created, whose log is that of rank `row`.
    /// With `None` that endpoint is not traced.
    fn for_row(&mut self, _row: Rank) -> Option<Self>
    where
        Self: Sized,
    {
        None
    }
}

/// The moment at which a state was entered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "an event is recorded only when it is left"]
#[repr(transparent)]
pub struct Entered(pub u64);

/// One rank's log. It starts disabled, and dropping it ends the file.
pub struct Log<D: Disk> {
    pub(super) disk: D,
    rank: i32,
    filled: usize,
    depth: i32,
    pub(super) next_state: i32,
    enabled: bool,
    dropped: u64,
    pub(super) dropped_meter: Meter,
}

/// Nanoseconds in the units of [`Disk::ticks`], rounded down.
#[inline]
pub fn ticks(nanoseconds: u64) -> u64 {
    const SCALE: u128 = (1u128 << 93).div_ceil(1_000_000_000);
    ((u128::from(nanoseconds) * SCALE) >> 61) as u64
}

#[inline(always)]
fn seconds(ticks: u64) -> f64 {
    if cfg!(target_os = "none") {
        seconds_by_integers(ticks)
    } else {
        ticks as i64 as f64 / (1u64 << 32) as f64
    }
}

#[inline]
fn seconds_by_integers(ticks: u64) -> f64 {
    let Some(log) = ticks.checked_ilog2() else { return 0.0 };
    // The leading one of the fraction carries into the exponent.
    f64::from_bits((u64::from(log + 1022 - 32) << 52) + ((ticks << (63 - log)) >> 11))
}

impl<D: Disk> Log<D> {
    /// Opens the log of `rank`, and describes the disk's state.
    pub fn new(rank: Rank, disk: D) -> Self {
        let mut log = Self {
            disk,
            rank: rank.0 as i32,
            filled: 0,
            depth: 0,
            next_state: DISK_STATE,
            enabled: false,
            dropped: 0,
            dropped_meter: Meter::default(),
        };
        log.describe("RLOG_DISK", Some([255, 0, 0]));
        log
    }

    /// Starts or stops recording events and arrows. States and communicators are recorded either way.
    pub fn enable(&mut self, enabled: bool) {
        self.enabled = enabled;
    }

    /// How many records the disk had no room for.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// A new state. Its name is cut to 39 bytes, and without a colour it gets one from its id.
    pub fn describe(&mut self, name: &str, colour: Option<[u8; 3]>) -> StateId {
        let state = StateId(self.next_state);
        self.next_state = self.next_state.saturating_add(1);
        self.redescribe(state, name, colour);
        state
    }

    /// Gives a state another name and colour. False if the record was dropped.
    pub fn redescribe(&mut self, state: StateId, name: &str, colour: Option<[u8; 3]>) -> bool {
        self.append(State::new(state.0, name, colour.unwrap_or_else(|| state.colour())))
    }

    /// Records that this rank is in communicator `id`.
    pub fn communicator(&mut self, id: i32) {
        self.append(Communicator { id, rank: self.rank });
    }

    /// Begins an event inside those that are open.
    #[inline]
    pub fn enter(&mut self) -> Entered {
        self.depth += 1;
        Entered(self.disk.ticks(false))
    }

    /// Ends the innermost open event, and records it unless it has no state.
    #[inline]
    pub fn leave(&mut self, entered: Entered, state: Option<StateId>) {
        self.depth = (self.depth - 1).max(0);
        if let Some(state) = state.filter(|_| self.enabled) {
            let end = self.disk.ticks(false);
            self.append(self.event(state.0, entered.0, end));
        }
    }

    /// Records the start of an arrow to `peer`.
    #[inline]
    pub fn send(&mut self, peer: Rank, tag: i32, bytes: u64) {
        self.half_arrow(HalfArrow::SEND, self.rank(), peer, tag, bytes);
    }

    /// Records the end of an arrow from `peer`.
    #[inline]
    pub fn receive(&mut self, peer: Rank, tag: i32, bytes: u64) {
        self.half_arrow(HalfArrow::RECEIVE, self.rank(), peer, tag, bytes);
    }

    pub(super) fn rank(&self) -> Rank {
        Rank(self.rank as u32)
    }

    #[inline]
    pub(super) fn half_arrow(&mut self, direction: i32, rank: Rank, peer: Rank, tag: i32, bytes: u64) {
        if self.enabled {
            let (rank, peer, bytes) = (rank.0 as i32, peer.0 as i32, bytes.try_into().unwrap_or(i32::MAX));
            let time = seconds(self.disk.ticks(direction == HalfArrow::RECEIVE));
            self.append(HalfArrow { direction, rank, peer, tag, bytes, padding: 0, time });
        }
    }

    #[inline]
    fn event(&self, state: i32, start: u64, end: u64) -> Event {
        let (start, end) = (seconds(start), seconds(end.max(start)));
        Event { rank: self.rank, state, padding: 0, depth: self.depth, start, end }
    }

    /// A flush lies after an event that has ended, and inside all that are open, so it overlaps none.
    ///
    /// No cold call is given `body`, which would then be built on the stack and copied.
    #[inline(always)]
    fn append<B: Body>(&mut self, body: B) -> bool {
        if self.store(body) {
            return true;
        }
        let Some(times) = self.flush() else { return false };
        let is_event = B::KIND == Event::KIND;
        (is_event || self.store_flush(times)) && self.store(body) && (!is_event || self.store_flush(times))
    }

    #[inline(always)]
    fn store<B: Body>(&mut self, body: B) -> bool {
        let end = self.filled + size_of::<Record<B>>();
        let Some(room) = self.disk.buffer().get_mut(self.filled..end) else { return false };
        let (header, rest) = room.split_at_mut(size_of::<Header>());
        rest.copy_from_slice(body.as_bytes());
        compiler_fence(Ordering::Release);
        header.copy_from_slice(B::HEADER.as_bytes());
        self.filled = end;
        true
    }

    /// Makes room, and says from when to when. Without room, the record in hand counts as dropped.
    #[cold]
    fn flush(&mut self) -> Option<[u64; 2]> {
        let start = self.disk.ticks(false);
        if self.disk.flush(self.filled) {
            self.filled = 0;
            return Some([start, self.disk.ticks(false)]);
        }
        self.dropped += 1;
        self.dropped_meter.set(self.dropped);
        None
    }

    #[cold]
    fn store_flush(&mut self, [start, end]: [u64; 2]) -> bool {
        self.store(self.event(DISK_STATE, start, end))
    }
}

impl<D: Disk> Drop for Log<D> {
    fn drop(&mut self) {
        let start = self.disk.ticks(false);
        self.disk.flush_last(self.filled);
        let end = self.disk.ticks(false);
        let mut trailer = [0; size_of::<Record<Event>>() + size_of::<Header>()];
        let (event, last) = trailer.split_at_mut(size_of::<Record<Event>>());
        event.copy_from_slice(Record::new(self.event(DISK_STATE, start, end)).as_bytes());
        last.copy_from_slice(Header::END.as_bytes());
        self.disk.close(&trailer);
    }
}

#[cfg(test)]
mod tests {
    use super::{seconds, seconds_by_integers, ticks};

    #[test]
    fn integer_arithmetic_gives_the_seconds_that_division_would() {
        for (nanoseconds, exact) in [(0, 0.0), (500_000_000, 0.5), (9_250_000_000, 9.25)] {
            assert_eq!(seconds_by_integers(ticks(nanoseconds)), exact);
        }
        for nanoseconds in (0..50).flat_map(|bits| [1 << bits, (1 << bits) + 12_345]) {
            let found = seconds_by_integers(ticks(nanoseconds));
            assert!((found - nanoseconds as f64 / 1e9).abs() < 3e-10, "{nanoseconds}");
            assert_eq!(found, seconds(ticks(nanoseconds)));
        }
    }
}
