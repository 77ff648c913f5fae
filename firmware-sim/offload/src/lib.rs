//! An example offload: a key-value store. [`Server`] is the same source in the example firmware, in an
//! ordinary rank and in the simulator, and [`client`] checks every answer that it gives.
#![no_std]

pub mod client;
pub mod echo;
mod server;

pub use server::{Server, Tally};

use amring_core::nic::Inspection;
use amring_core::{Endpoint, Handler, Range, Rank};
use client::{Client, Failure};
use core::num::NonZeroU32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// How many keys the store holds.
pub const ENTRIES_MAX: usize = 64;
/// The longest value.
pub const VALUE_BYTES_MAX: usize = 56;

/// The longest payload on the example's serial link.
pub const SERIAL_PAYLOAD_BYTES: usize = 256;
/// The speed that its timers assume.
pub const SERIAL_BITS_PER_SECOND: NonZeroU32 = NonZeroU32::new(921_600).unwrap();

/// Stores the payload under a key.
pub const INSERT: Handler<u32> = Handler::at(0);
/// Fetches a key's value.
pub const LOOK_UP: Handler<u32> = Handler::at(1);
/// Forgets a key.
pub const REMOVE: Handler<u32> = Handler::at(2);
/// Has the server put every [`Entry`] after the first eight bytes of a range, and then add one more than
/// their number to those eight. It is answered at once.
pub const EXPORT: Handler<Range> = Handler::at(3);
/// Ends [`Server::run`]. It is not answered.
pub const QUIT: Handler<()> = Handler::at(4);
/// The client's handler for answers: an [`Answer`], and after a look-up the value as payload.
pub const ANSWER: Handler<u32> = Handler::at(5);
/// Asks firmware where its variables and trace are.
pub const INSPECT: Handler<()> = Handler::at(6);
/// The client's handler for that answer.
pub const INSPECTION: Handler<Inspection> = Handler::at(7);

/// What became of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// It was done.
    Done,
    /// There is no such key.
    Missing,
    /// The store is full, the value too long, or an export is still running.
    Refused,
}

/// A key and its value, as stored and as exported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Entry {
    key: u32,
    len: u32,
    padded: [u8; VALUE_BYTES_MAX],
}

impl Entry {
    fn new(key: u32, value: &[u8]) -> Option<Self> {
        let mut padded = [0; VALUE_BYTES_MAX];
        padded.get_mut(..value.len())?.copy_from_slice(value);
        Some(Self { key, len: value.len() as u32, padded })
    }

    fn value(&self) -> &[u8] {
        &self.padded[..self.len as usize]
    }
}

/// A rank of an ordinary or a simulated job of two: rank 1 serves, and rank 0 checks it.
pub fn rank(endpoint: &mut Endpoint) -> Result<(), Failure> {
    if endpoint.rank() == Rank(1) {
        let server = Server::install(endpoint)?;
        endpoint.attach(client::SEGMENT_BYTES)?;
        server.run(endpoint)?;
    } else {
        let mut client = Client::install(endpoint, Rank(1))?;
        endpoint.attach(0)?;
        client.check_all(endpoint, 1000)?;
        client.quit(endpoint)?;
    }
    Ok(())
}
