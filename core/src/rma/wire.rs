//! The fields of transfer frames. Every request starts with the ticket of the requester's operation.

use super::pattern::Pattern;
use crate::Error;
use crate::memory::gpu::Export;
use crate::memory::region::RegionId;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The ticket of a frame that wants an answer only if it fails, and then from no operation.
pub const UNTRACKED: u32 = u32::MAX;

/// `len` bytes, `position` bytes into a put or get of `total`. The target checks all of the transfer in
/// each frame, so a bad one touches nothing.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Access {
    pub ticket: u32,
    pub region: RegionId,
    pub offset: u64,
    pub pattern: Pattern,
    pub total: u64,
    pub position: u64,
    pub len: u64,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Update {
    pub ticket: u32,
    pub region: RegionId,
    pub offset: u64,
    pub operand: u64,
    pub expected: u64,
    pub number_type: u8,
    pub action: u8,
    pub reserved: [u8; 6],
}

/// Goes with a payload of what was read.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Data {
    pub ticket: u32,
    pub reserved: u32,
    pub position: u64,
}

/// A device region of the receiver's to map, or one of the sender's to let go of.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Naming {
    pub ticket: u32,
    pub region: RegionId,
}

/// A length of zero is a refusal: for good if the export's offset is zero too, and otherwise for now. Within
/// a rank, that offset is the address.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, packed(4))]
pub struct Grant {
    pub region: RegionId,
    pub len: u64,
    pub export: Export,
}

const _: () = assert!(size_of::<Grant>() <= 4 * crate::wire::frame::WORDS_MAX);

/// The end of an operation at its target. All zeros but for the ticket is success.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Ack {
    pub ticket: u32,
    status: u32,
    offset: u64,
    len: u64,
}

impl Ack {
    pub fn new(ticket: u32, error: Option<Error>) -> Self {
        let (status, offset, len) = match error {
            None => (0, 0, 0),
            Some(Error::OutOfBounds { offset, len }) => (1, offset, len),
            Some(Error::Misaligned { offset }) => (2, offset, 0),
            Some(Error::StaleKey) => (3, 0, 0),
            Some(Error::DeviceMemory) => (5, 0, 0),
            Some(Error::Device(_)) => (6, 0, 0),
            Some(_) => (4, 0, 0),
        };
        Self { ticket, status, offset, len }
    }

    pub fn error(self) -> Option<Error> {
        let Self { offset, len, .. } = self;
        match self.status {
            0 => None,
            1 => Some(Error::OutOfBounds { offset, len }),
            2 => Some(Error::Misaligned { offset }),
            3 => Some(Error::StaleKey),
            5 => Some(Error::DeviceMemory),
            6 => Some(Error::Device("a copy to or from device memory failed")),
            _ => Some(Error::Unsupported),
        }
    }
}
