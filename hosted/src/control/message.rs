//! What service threads say to each other: 128 bytes, with up to two descriptors. They hold the topic, the
//! sending and the receiving endpoint's numbers in three bytes each, a zero, and the body.

use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(super) const MESSAGE_BYTES: usize = 128;
pub(super) const DESCRIPTORS_MAX: usize = 2;
const BODY_AT: usize = 8;

/// Whom a message is for: the control plane itself, or one of the drivers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Topic(pub(super) u8);

impl Topic {
    /// The first messages in each direction, which prove who the two ends are.
    pub(super) const HANDSHAKE: Self = Self(1);
    /// The sender has finalized, so its closing is no death.
    pub(super) const GOODBYE: Self = Self(2);
    /// The rank in the body is gone.
    pub(super) const LOST: Self = Self(3);
    /// The job ends, with the status in the body.
    pub(super) const ABORT: Self = Self(4);
    /// The sending endpoint does not exist any more.
    pub(super) const FREED: Self = Self(5);
    /// Asks every rank to tell rank 0 whether it is exiting; and the answer.
    pub(super) const ROLL_CALL: Self = Self(6);
    pub(super) const PRESENT: Self = Self(7);
    /// The rank in the body has exited, and serves its peers no more.
    pub(super) const STOPPED: Self = Self(8);
    /// Every rank is done, so all may exit.
    pub(super) const DISMISSED: Self = Self(9);

    pub const fn of_driver(number: u8) -> Self {
        Self(16 + number)
    }
}

/// The two addresses of a connection on which the right rank has answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Path {
    pub local: IpAddr,
    pub remote: IpAddr,
}

#[derive(Clone)]
pub(crate) struct ControlMessage {
    pub(super) bytes: [u8; MESSAGE_BYTES],
    pub descriptors: Vec<Arc<OwnedFd>>,
    /// How a control message from another host came.
    pub path: Option<Path>,
}

impl ControlMessage {
    pub fn new<T: IntoBytes + Immutable>(topic: Topic, body: &T) -> Self {
        const { assert!(size_of::<T>() <= MESSAGE_BYTES - BODY_AT) };
        let mut bytes = [0; MESSAGE_BYTES];
        bytes[0] = topic.0;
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

    pub(super) fn topic(&self) -> Topic {
        Topic(self.bytes[0])
    }

    pub fn body<T: FromBytes + IntoBytes>(&self) -> T {
        let mut body = T::new_zeroed();
        body.as_mut_bytes().copy_from_slice(&self.bytes[BODY_AT..][..size_of::<T>()]);
        body
    }
}
