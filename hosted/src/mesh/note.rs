//! What service threads say to each other: 128 bytes, with up to two descriptors. They hold the topic, the
//! sending and the receiving endpoint's numbers in three bytes each, a zero, and the body.

use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

pub(super) const NOTE_BYTES: usize = 128;
pub(super) const DESCRIPTORS_MAX: usize = 2;
const BODY_AT: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub(crate) enum Topic {
    /// The first notes in each direction, which prove who the two ends are.
    Greeting = 1,
    /// The sender has finalized, so its closing is no death.
    Goodbye,
    /// The rank in the body is gone.
    Lost,
    /// The job ends, with the status in the body.
    Abort,
    /// The sending endpoint does not exist any more.
    Freed,
    /// For the shared-memory driver.
    Shm,
    /// For the TCP driver.
    Tcp,
    /// For the UDP driver.
    Udp,
    /// For the verbs driver.
    Verbs,
    /// Asks every rank to tell rank 0 whether it is exiting.
    RollCall,
    /// The answer.
    Present,
    /// The rank in the body has exited, and serves its peers no more.
    Stopped,
    /// Every rank is done, so all may exit.
    Dismissed,
}

/// The two addresses of a connection on which the right rank has answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Path {
    pub local: IpAddr,
    pub remote: IpAddr,
}

#[derive(Clone)]
pub(crate) struct Note {
    pub(super) bytes: [u8; NOTE_BYTES],
    pub descriptors: Vec<Arc<OwnedFd>>,
    /// How a note from another host came.
    pub path: Option<Path>,
}

impl Note {
    pub fn new<T: IntoBytes + Immutable>(topic: Topic, body: &T) -> Self {
        const { assert!(size_of::<T>() <= NOTE_BYTES - BODY_AT) };
        let mut bytes = [0; NOTE_BYTES];
        bytes[0] = topic as u8;
        bytes[BODY_AT..][..size_of::<T>()].copy_from_slice(body.as_bytes());
        Self { bytes, descriptors: Vec::new(), path: None }
    }

    pub fn with(self, descriptors: impl Into<Vec<Arc<OwnedFd>>>) -> Self {
        Self { descriptors: descriptors.into(), ..self }
    }

    pub(super) fn between(mut self, from: u32, to: u32) -> Self {
        self.bytes[1..4].copy_from_slice(&from.to_le_bytes()[..3]);
        self.bytes[4..7].copy_from_slice(&to.to_le_bytes()[..3]);
        self
    }

    /// The sending endpoint's number, and the receiving one's.
    pub(super) fn endpoints(&self) -> (u32, u32) {
        let number =
            |at: usize| u32::from_le_bytes([self.bytes[at], self.bytes[at + 1], self.bytes[at + 2], 0]);
        (number(1), number(4))
    }

    pub(super) fn topic(&self) -> Option<Topic> {
        Topic::try_read_from_bytes(&self.bytes[..1]).ok()
    }

    pub fn body<T: FromBytes + IntoBytes>(&self) -> T {
        let mut body = T::new_zeroed();
        body.as_mut_bytes().copy_from_slice(&self.bytes[BODY_AT..][..size_of::<T>()]);
        body
    }
}
