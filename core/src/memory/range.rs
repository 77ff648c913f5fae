//! The name of some bytes on some rank.

use crate::memory::region::RegionId;
use crate::{Error, MemoryKind, Name, Rank};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Some bytes of a region on some rank: an address for put, get and atomics, and a key to hand to a peer.
///
/// It is plain data, so it can travel as a message's arguments. It holds nothing alive, and every use
/// checks it: one that outlives its region gives [`Error::StaleKey`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Range {
    pub(crate) owner: Name,
    pub(crate) region: RegionId,
    pub(crate) kind: u32,
    pub(crate) start: u64,
    pub(crate) end: u64,
}

impl Range {
    /// `len` bytes at `offset` in the segment of `rank`. [`segment`](crate::Endpoint::segment) knows the real length.
    #[inline]
    pub const fn in_segment(rank: Rank, offset: u64, len: u64) -> Self {
        Self::in_segment_of(Name { rank, endpoint: 0 }, offset, len)
    }

    /// `len` bytes at `offset` in the segment of any endpoint, if that lies in host memory.
    #[inline]
    pub const fn in_segment_of(owner: Name, offset: u64, len: u64) -> Self {
        Self { owner, region: RegionId::SEGMENT, kind: 0, start: offset, end: offset.saturating_add(len) }
    }

    /// The endpoint whose memory it is.
    #[inline]
    pub const fn owner(self) -> Name {
        self.owner
    }

    /// Whose memory it is.
    #[inline]
    pub const fn rank(self) -> Rank {
        self.owner.rank
    }

    /// Who can address it.
    #[inline]
    pub fn kind(self) -> MemoryKind {
        MemoryKind::ALL.get(self.kind as usize).copied().unwrap_or(MemoryKind::Host)
    }

    /// Where it starts in its region.
    #[inline]
    pub const fn offset(self) -> u64 {
        self.start
    }

    /// Its length in bytes.
    #[inline]
    pub const fn len(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// Whether the length is zero.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Everything from `offset` bytes in. If that is past the end, any use is [`Error::OutOfBounds`].
    #[inline]
    pub const fn at(self, offset: u64) -> Self {
        Self { start: self.start.saturating_add(offset), ..self }
    }

    /// `len` bytes from `offset` bytes in. If they pass the end, any use is [`Error::OutOfBounds`].
    #[inline]
    pub const fn part(self, offset: u64, len: u64) -> Self {
        let from = self.at(offset);
        let end = from.start.saturating_add(len);
        if end <= self.end { Self { end, ..from } } else { Self { start: end, ..self } }
    }

    /// A copy for a slow path, so that the fast path beside it need not keep the range in memory.
    #[inline(always)]
    pub(crate) const fn rebuilt(self) -> Self {
        Self {
            owner: Name { rank: self.owner.rank, endpoint: self.owner.endpoint },
            region: self.region,
            kind: self.kind,
            start: self.start,
            end: self.end,
        }
    }

    /// Whether its first `len` bytes exist.
    #[inline]
    pub(crate) fn check(self, len: u64) -> Result<(), Error> {
        match self.start.checked_add(len) {
            Some(end) if end <= self.end => Ok(()),
            _ => Err(Error::OutOfBounds { offset: self.start, len }),
        }
    }
}
