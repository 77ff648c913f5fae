//! How many bytes may be in flight: doubling each round trip until a loss halves it, and from then on
//! growing by one datagram each round trip.

const INITIAL_DATAGRAMS: usize = 10;
const DATAGRAMS_MIN: usize = 2;

#[derive(Debug)]
pub(super) struct Congestion {
    window_bytes: usize,
    /// The link's latest room for a datagram.
    datagram_bytes: usize,
    has_lost: bool,
    /// What was delivered since the window last grew.
    credit_bytes: usize,
}

impl Congestion {
    pub const fn new() -> Self {
        Self { window_bytes: 0, datagram_bytes: 0, has_lost: false, credit_bytes: 0 }
    }

    pub fn set_datagram_bytes(&mut self, bytes: usize) {
        self.datagram_bytes = bytes;
    }

    pub fn window_bytes(&self) -> usize {
        let datagrams = if self.has_lost { DATAGRAMS_MIN } else { INITIAL_DATAGRAMS };
        self.window_bytes.max(datagrams * self.datagram_bytes)
    }

    /// The peer has `bytes` of the `flight_bytes` that were on their way.
    pub fn delivered(&mut self, bytes: usize, flight_bytes: usize) {
        let window = self.window_bytes();
        // A window that was not used has not been shown to be safe.
        if flight_bytes < window / 2 {
            return;
        }
        self.credit_bytes += bytes;
        if !self.has_lost {
            self.window_bytes = window + core::mem::take(&mut self.credit_bytes);
        } else if self.credit_bytes >= window {
            (self.window_bytes, self.credit_bytes) = (window + self.datagram_bytes, 0);
        }
    }

    pub fn back_off(&mut self) {
        (self.window_bytes, self.has_lost, self.credit_bytes) = (self.window_bytes() / 2, true, 0);
    }
}
