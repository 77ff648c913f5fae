//! When the frames to one peer leave: at once while it is idle, and together during a burst.

use crate::driver::Doorbell;
use core::ops::Deref;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

/// How often a driver's other thread calls [`Coalescer::tick`] while frames are held.
pub const TICK: Duration = Duration::from_micros(500);
/// A frame that comes this soon after a send, with no word from the peer in between, is part of a burst.
const BURST_GAP_NS: u64 = 10_000;
/// The longest that a sender which keeps polling holds a frame.
const HOLD_MAX_NS: u64 = 50_000;

/// Gathers a burst of frames to one peer, so that they share a system call or a packet.
///
/// While its doorbell is zero the driver is kicked for each frame, and sends it. A frame that closely follows an
/// unanswered one starts a *hold*: the doorbell is set, and frames gather with no call to the driver. They leave
/// when the transmit buffer is full, when a poll finds that the burst has ended, or at the next [`TICK`].
///
/// `W` owns the doorbell's word. Methods take the clock as a function, and read it only if they need to.
pub struct Coalescer<W> {
    word: W,
    unanswered_since_ns: Option<u64>,
    held_since_ns: u64,
    /// How many bytes were waiting at the last poll.
    waiting: usize,
    has_held_since_tick: bool,
}

impl<W: Deref<Target = AtomicU32>> Coalescer<W> {
    /// `word` starts at zero.
    pub fn new(word: W) -> Self {
        Self { word, unanswered_since_ns: None, held_since_ns: 0, waiting: 0, has_held_since_tick: false }
    }

    /// The doorbell for the peer's transmit buffers.
    ///
    /// # Safety
    /// The word stays where it is for as long as the core has those buffers.
    #[allow(unsafe_code)]
    pub unsafe fn doorbell(&self) -> Doorbell {
        // SAFETY: the caller's promise.
        unsafe { Doorbell::new(&self.word) }
    }

    /// The driver was kicked for a frame. If this is true, a hold has begun, and the driver sees to it that
    /// [`poll`](Self::poll) and [`tick`](Self::tick) are called. Otherwise it sends, and calls [`sent`](Self::sent).
    pub fn hold(&mut self, clock: impl FnOnce() -> u64) -> bool {
        let Some(since_ns) = self.unanswered_since_ns else { return false };
        let now = clock();
        let is_burst = now - since_ns < BURST_GAP_NS;
        if is_burst {
            self.word.store(1, Relaxed);
            (self.held_since_ns, self.waiting, self.has_held_since_tick) = (now, 0, true);
        }
        is_burst
    }

    /// A frame has been sent at once.
    pub fn sent(&mut self, clock: impl FnOnce() -> u64) {
        self.unanswered_since_ns = Some(clock());
    }

    /// Something came from the peer, so the next frame is probably awaited.
    pub fn heard(&mut self) {
        self.unanswered_since_ns = None;
    }

    /// Whether frames are gathering.
    pub fn is_holding(&self) -> bool {
        self.word.load(Relaxed) != 0
    }

    /// The endpoint polls, with `waiting` bytes unsent. True if they are to be sent now.
    pub fn poll(&mut self, waiting: usize, clock: impl FnOnce() -> u64) -> bool {
        // If nothing was added since the last poll, the burst has ended.
        if !self.is_holding() || core::mem::replace(&mut self.waiting, waiting) == waiting {
            self.end_hold();
            return true;
        }
        let now = clock();
        let is_due = now - self.held_since_ns >= HOLD_MAX_NS;
        if is_due {
            (self.held_since_ns, self.waiting) = (now, 0);
        }
        is_due
    }

    /// The endpoint, on its own thread, is about to send what it holds: before it sleeps, say.
    pub fn end_hold(&mut self) {
        self.word.store(0, Relaxed);
    }

    /// The other thread ends any hold, and then sends. True if it has to tick once more: the endpoint may have
    /// published a frame just as the doorbell was cleared, and that frame is visible long before the next tick.
    pub fn tick(&mut self) -> bool {
        self.end_hold();
        core::mem::take(&mut self.has_held_since_tick)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(word: &AtomicU32) -> Coalescer<&AtomicU32> {
        let mut coalescer = Coalescer::new(word);
        assert!(!coalescer.hold(|| unreachable!("a first frame needs no clock")));
        coalescer.sent(|| 0);
        assert!(coalescer.hold(|| BURST_GAP_NS - 1) && coalescer.is_holding());
        coalescer
    }

    #[test]
    fn a_frame_after_a_pause_or_an_answer_leaves_at_once() {
        let word = AtomicU32::new(0);
        let mut coalescer = Coalescer::new(&word);
        coalescer.sent(|| 0);
        assert!(!coalescer.hold(|| BURST_GAP_NS));
        coalescer.heard();
        assert!(!coalescer.hold(|| 1));
    }

    #[test]
    fn a_burst_leaves_when_it_stops_growing_or_has_waited_long_enough() {
        let word = AtomicU32::new(0);
        let mut coalescer = holding(&word);
        let polls = [(16, 10_000), (32, 20_000), (48, 60_000), (16, 61_000), (16, 62_000)];
        assert_eq!(
            polls.map(|(waiting, now)| coalescer.poll(waiting, || now)),
            [false, false, true, false, true]
        );
        assert!(!coalescer.is_holding());
    }

    #[test]
    fn a_tick_ends_a_hold_and_asks_for_one_more() {
        let word = AtomicU32::new(0);
        let mut coalescer = holding(&word);
        assert_eq!([coalescer.tick(), coalescer.is_holding(), coalescer.tick()], [true, false, false]);
    }
}
