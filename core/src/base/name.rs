//! Who a message is from or for.

use core::fmt;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A process's number in its job, from 0.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(transparent)]
pub struct Rank(pub u32);

/// An endpoint anywhere in the job. It is plain data, so it can travel as a message's arguments.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(C)]
pub struct Name {
    /// The rank that has it.
    pub rank: Rank,
    /// Its number there: 0 for the default endpoint, and then in the order of creation.
    pub endpoint: u32,
}

impl Name {
    /// One number, which for a default endpoint is its rank.
    #[inline(always)]
    pub(crate) const fn key(self) -> u64 {
        (self.endpoint as u64) << 32 | self.rank.0 as u64
    }
}

impl From<Rank> for Name {
    #[inline]
    fn from(rank: Rank) -> Self {
        Self { rank, endpoint: 0 }
    }
}

/// An entry of an endpoint's table of peers. Entry `n` is the default endpoint of rank `n`, and other
/// endpoints come after the ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub u32);

impl Rank {
    /// The rank as an index into a table.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

impl Peer {
    /// The peer as an index into a table.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

impl From<Rank> for Peer {
    #[inline]
    fn from(rank: Rank) -> Self {
        Self(rank.0)
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.endpoint {
            0 => write!(f, "rank {}", self.rank),
            number => write!(f, "endpoint {number} of rank {}", self.rank),
        }
    }
}
