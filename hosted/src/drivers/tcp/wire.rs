//! What a TCP connection carries: chunks, each a [`Header`] and the bytes that it announces.

use crate::drivers::PAYLOAD_BYTES_MAX;
use amring_core::Span;
use amring_core::driver::{RegionId, frame_bytes_max};
use std::collections::BTreeMap;
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

pub(super) const HEADER_BYTES: usize = size_of::<Header>();
/// The most frames in a chunk.
pub(super) const FRAMES_BYTES_MAX: usize = 128 << 10;
/// The most data of a put or a get in a chunk, and so the most that the lanes wait behind.
pub(super) const PIECE_BYTES_MAX: usize = 1 << 20;
/// How many bytes of requests may be on their way or unhandled. The receiver always has room for these, so
/// it never stops reading, and replies pass requests that have to wait.
pub(super) const CREDIT_BYTES: usize = 1 << 20;
/// Where the counts of those bytes start: just below their wrap, so that it is no rare event.
pub(super) const ORIGIN: u32 = 0u32.wrapping_sub(64 << 10);
/// Puts and gets in flight to one peer, and so the answers that a peer may owe.
pub(super) const TRANSFERS_MAX: usize = 32;

const _: () = assert!(frame_bytes_max(PAYLOAD_BYTES_MAX) <= FRAMES_BYTES_MAX);

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u32)]
pub(super) enum Kind {
    /// Whole frames of one lane, or none if the header is sent for its `released`.
    Requests = 1,
    Replies,
    /// A piece of a put. The extent is what remains of the put, this piece included.
    Put,
    Get,
    /// The next piece of the oldest get.
    Data,
    /// The three ends of the oldest transfer.
    Done,
    Stale,
    Outside,
}

/// Some bytes of the target's memory.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed(4))]
pub(super) struct Extent {
    pub region: RegionId,
    pub offset: u64,
    pub len: u64,
}

impl Extent {
    pub const NONE: Self = Self { region: RegionId::SEGMENT, offset: 0, len: 0 };

    /// What remains after the first `bytes`.
    pub fn after(self, bytes: usize) -> Self {
        Self { offset: self.offset.saturating_add(bytes as u64), len: self.len - bytes as u64, ..self }
    }
}

#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Header {
    pub kind: Kind,
    /// How many bytes follow.
    pub bytes: u32,
    /// How many bytes of the other end's requests have been handled, modulo 2³².
    pub released: u32,
    pub extent: Extent,
}

/// The peer sent something that is no chunk, or none that could follow what came before.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Malformed;

impl Header {
    pub fn parse(bytes: &[u8; HEADER_BYTES]) -> Result<Self, Malformed> {
        let header = Self::try_read_from_bytes(bytes).map_err(|_| Malformed)?;
        let bytes = header.bytes as usize;
        let is_sound = match header.kind {
            Kind::Requests | Kind::Replies => bytes <= FRAMES_BYTES_MAX && bytes.is_multiple_of(16),
            Kind::Put => bytes as u64 <= header.extent.len,
            Kind::Data => true,
            Kind::Get | Kind::Done | Kind::Stale | Kind::Outside => bytes == 0,
        };
        if is_sound { Ok(header) } else { Err(Malformed) }
    }
}

/// The memory that peers may reach.
#[derive(Default)]
pub(super) struct Regions(pub BTreeMap<RegionId, Span>);

impl Regions {
    /// The only way from what a peer names to memory. The error is how its transfer ends.
    pub fn check(&self, extent: Extent) -> Result<Span, Kind> {
        match self.0.get(&{ extent.region }) {
            Some(memory) => memory.get(extent.offset, extent.len).ok_or(Kind::Outside),
            None if { extent.region } == RegionId::SEGMENT => Err(Kind::Outside),
            None => Err(Kind::Stale),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PUT: &str = "03000000 10000000 20000000 01100000 0800000000000000 1100000000000000";

    fn parse(text: &str) -> Result<Header, Malformed> {
        Header::parse(&hex::decode(text.replace(' ', "")).unwrap().try_into().unwrap())
    }

    #[test]
    fn a_header_has_this_layout() {
        let Header { kind, bytes, released, extent: Extent { region, offset, len } } = parse(PUT).unwrap();
        assert_eq!(
            (kind, bytes, released, region, offset, len),
            (Kind::Put, 16, 32, RegionId(0x1001), 8, 17)
        );
    }

    #[test]
    fn lengths_that_do_not_suit_the_kind_are_refused() {
        for start in [
            "00000000 10000000",
            "09000000 00000000",
            "03000000 12000000",
            "01000000 08000000",
            "02000000 10000200",
            "06000000 10000000",
        ] {
            assert_eq!(parse(&format!("{start}{}", &PUT[17..])).err(), Some(Malformed), "{start}");
        }
    }
}
