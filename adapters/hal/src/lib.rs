//! Links between two amring endpoints over a serial port or an SPI bus, with no allocator.
//!
//! A [`Link`] is the transport of a job of two. It puts the core's reliable delivery on a [`Wire`]: every
//! datagram has a CRC-32C and is COBS-encoded between zero bytes, so after noise the next zero starts afresh
//! and what was lost is sent again.
//!
//! | Hardware | Wire |
//! |---|---|
//! | An `embedded-io` serial port | [`Serial`] |
//! | The controller of an `embedded-hal` SPI bus | [`Spi`] |
//! | Its peripheral, as `embedded-io` queues that shift out zeros when empty | [`Serial`] |
//!
//! Bytes move only inside the endpoint's calls, so keep polling. Both ends start afresh together: there is
//! no handshake that would notice the restart of one.
#![no_std]

mod framing;
mod link;
mod wire;

pub use framing::PACKET_BYTES_MAX;
pub use link::{Link, LinkConfig};
pub use wire::{Broken, Moved, Serial, Spi, Wire};
