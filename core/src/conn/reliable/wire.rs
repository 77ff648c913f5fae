//! The layout of a datagram. All fields are little-endian.
//!
//! | Offset | Bytes | Field |
//! |---|---|---|
//! | 0 | 1 | 0xA0 for this version, plus 1 on the reply lane, plus 2 to ask for a prompt answer |
//! | 1 | 1 | Number of runs for the request lane, plus 16 times that for the reply lane |
//! | 2 | 2 | Length of the data |
//! | 4 | 4 | This datagram's number. No number is used twice |
//! | 8 | 4 | Echo: the highest number received |
//! | 12 | 4 | The data's position in its lane |
//! | 16 | 8 a lane | The position up to which all has arrived, and the one up to which there is room |
//! | 32 | 8 a run | The start and end of bytes that arrived beyond a gap, request lane first |
//! | | | The data |
//! | | 4 | If configured, the CRC-32C of all the above |

use super::checksum::{CHECKSUM_BYTES, checksum};
use super::serial::{RUNS_MAX, Run, Serial};
use crate::Span;
use core::fmt;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The least room that a link must offer for a datagram.
pub const DATAGRAM_BYTES_MIN: usize = 48;
/// No datagram is longer, whatever the room.
pub const DATAGRAM_BYTES_MAX: usize = u16::MAX as usize;

pub(super) const VERSION: u8 = 0xa0;
pub(super) const REPLY_LANE: u8 = 1;
pub(super) const ANSWER: u8 = 2;
const HEAD_BYTES_MAX: usize = size_of::<Header>() + 2 * RUNS_MAX * size_of::<Run>();

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Header {
    pub flags: u8,
    pub run_counts: u8,
    pub data_bytes: u16,
    pub number: Serial,
    pub echo: Serial,
    pub position: Serial,
    /// For each lane, the room that follows what has arrived in order.
    pub room: [Run; 2],
}

/// Why a datagram was dropped. The connection goes on as if it had been lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rejected {
    /// Its checksum is wrong.
    Damaged,
    /// Its version or its lengths are wrong.
    Malformed,
    /// It is very old, or speaks of bytes or datagrams that this end never sent or had no room for.
    Foreign,
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Damaged => "the datagram's checksum is wrong",
            Self::Malformed => "the datagram's version or lengths are wrong",
            Self::Foreign => "the datagram does not fit the state of this connection",
        })
    }
}

impl core::error::Error for Rejected {}

/// A datagram whose lengths have been checked.
pub(super) struct Parsed<'a> {
    pub header: Header,
    runs: [&'a [u8]; 2],
    pub data: &'a [u8],
}

impl<'a> Parsed<'a> {
    pub fn new(mut bytes: &'a [u8], has_checksum: bool) -> Result<Self, Rejected> {
        if has_checksum {
            let checked =
                bytes.split_last_chunk::<CHECKSUM_BYTES>().filter(|(body, sum)| checksum(body) == **sum);
            bytes = checked.ok_or(Rejected::Damaged)?.0;
        }
        let (header, mut rest) = Header::read_from_prefix(bytes).map_err(|_| Rejected::Malformed)?;
        let mut runs =
            |count: u8| rest.split_off(..usize::from(count) * size_of::<Run>()).ok_or(Rejected::Malformed);
        let runs = [runs(header.run_counts & 15)?, runs(header.run_counts >> 4)?];
        let sound =
            header.flags & !(REPLY_LANE | ANSWER) == VERSION && rest.len() == header.data_bytes.into();
        if sound { Ok(Self { header, runs, data: rest }) } else { Err(Rejected::Malformed) }
    }

    pub fn runs(&self, lane: usize) -> impl Iterator<Item = Run> {
        self.runs[lane].chunks_exact(size_of::<Run>()).filter_map(|bytes| Run::read_from_bytes(bytes).ok())
    }
}

/// A datagram in two parts, for a link that gathers them itself.
#[derive(Clone, Debug)]
pub struct Datagram {
    head: heapless::Vec<u8, HEAD_BYTES_MAX>,
    data: Span,
}

impl Datagram {
    pub(super) fn new(header: &Header, runs: [&[Run]; 2], data: Span) -> Self {
        let mut head = heapless::Vec::new();
        for part in [header.as_bytes(), runs[0].as_bytes(), runs[1].as_bytes()] {
            let fits = head.extend_from_slice(part).is_ok();
            debug_assert!(fits);
        }
        Self { head, data }
    }

    /// The first part.
    #[inline]
    pub fn head(&self) -> &[u8] {
        &self.head
    }

    /// The second part, which may be empty. It is unchanged until the connection next receives.
    #[inline]
    pub fn data(&self) -> Span {
        self.data
    }

    /// Joins the parts at the start of `buffer`, and gives their length.
    pub(super) fn write(&self, buffer: &mut [u8], has_checksum: bool) -> usize {
        let len = self.head.len() + self.data.len();
        buffer[..self.head.len()].copy_from_slice(&self.head);
        self.data.read(&mut buffer[self.head.len()..len]);
        if !has_checksum {
            return len;
        }
        let sum = checksum(&buffer[..len]);
        buffer[len..][..CHECKSUM_BYTES].copy_from_slice(&sum);
        len + CHECKSUM_BYTES
    }
}
