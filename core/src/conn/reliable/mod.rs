//! Reliable delivery of frames over a link that loses, repeats, reorders or damages datagrams.
//!
//! A [`Connection`] is one end of a pair. It does no I/O, reads no clock and allocates nothing. Each lane
//! is a stream of bytes with its own buffers and flow control, so a datagram holds many small frames or
//! part of a large one, and a lane that is not being read never holds up the other.
//!
//! | When | A driver calls |
//! |---|---|
//! | `Channel::reserve` | [`Connection::reserve`] |
//! | `Channel::kick` | [`Connection::publish`], then `transmit` |
//! | `Channel::receive` | [`Connection::batch`] for each lane |
//! | `Channel::release` | [`Connection::release`], then `transmit` |
//! | A datagram arrives | [`Connection::receive`], then `transmit` |
//! | [`Connection::next_deadline`] has come | [`Connection::transmit`] until it gives `None` |
//!
//! Calling `transmit` later than that only packs more into each datagram. A connection never gives up on
//! its peer, which may be computing: a driver that knows better reads [`Connection::unanswered_ns`].

mod checksum;
mod congestion;
mod connection;
mod inbound;
mod outbound;
mod recovery;
mod serial;
#[cfg(test)]
mod tests;
mod wire;

pub use connection::{Connection, Statistics};
pub use wire::{DATAGRAM_BYTES_MAX, DATAGRAM_BYTES_MIN, Datagram, Rejected};

use crate::Error;
use crate::wire::frame::{FRAME_ALIGNMENT, frame_bytes_max};

/// The longest buffer, which keeps all live positions within half of their range.
const BUFFER_BYTES_MAX: usize = 1 << 28;
const HOUR_NS: u64 = 3_600_000_000_000;

/// The sizes and timers of a [`Connection`]. Both ends have the same `payload_bytes_max`, `checksum` and
/// `origin`; the rest may differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// The longest payload of a frame.
    pub payload_bytes_max: usize,
    /// Each lane's room for frames that are not yet acknowledged: a multiple of 16, and at least
    /// [`frame_bytes_max`] of the longest payload.
    pub send_bytes: usize,
    /// Each lane's room for frames that are not yet handled, under the same rules.
    pub receive_bytes: usize,
    /// Whether datagrams end in a CRC-32C, for links that may deliver damaged ones.
    pub checksum: bool,
    /// How long an acknowledgement may wait for a datagram to ride on.
    pub ack_delay_ns: u64,
    /// The round trip that is assumed until one has been measured.
    pub round_trip_ns: u64,
    /// The shortest wait for an acknowledgement before asking for one.
    pub timeout_ns_min: u64,
    /// The longest, however often the wait has been doubled.
    pub timeout_ns_max: u64,
    /// Where every counter starts.
    pub origin: u32,
}

impl Config {
    /// Buffers for two largest frames, a checksum, and timers for a local network.
    pub const fn new(payload_bytes_max: usize) -> Self {
        Self {
            payload_bytes_max,
            send_bytes: 2 * frame_bytes_max(payload_bytes_max),
            receive_bytes: 2 * frame_bytes_max(payload_bytes_max),
            checksum: true,
            ack_delay_ns: 200_000,
            round_trip_ns: 1_000_000,
            timeout_ns_min: 500_000,
            timeout_ns_max: 250_000_000,
            origin: 0,
        }
    }

    /// The memory that [`Connection::new`] needs: both buffers of both lanes.
    pub const fn memory_bytes(&self) -> usize {
        2 * (self.send_bytes + self.receive_bytes)
    }

    fn check(&self) -> Result<(), Error> {
        crate::base::error::at_most(self.payload_bytes_max, BUFFER_BYTES_MAX)?;
        for bytes in [self.send_bytes, self.receive_bytes] {
            crate::base::error::at_most(bytes, BUFFER_BYTES_MAX)?;
            if bytes < frame_bytes_max(self.payload_bytes_max) || !bytes.is_multiple_of(FRAME_ALIGNMENT) {
                return Err(Error::Invalid(
                    "a lane's buffer is a multiple of 16 that holds the largest frame",
                ));
            }
        }
        let longest = self.timeout_ns_max.max(self.round_trip_ns).max(self.ack_delay_ns);
        if self.timeout_ns_min == 0 || self.timeout_ns_min > self.timeout_ns_max || longest > HOUR_NS {
            return Err(Error::Invalid("timeouts are ordered, above zero and at most an hour"));
        }
        Ok(())
    }
}
