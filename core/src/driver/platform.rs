//! What the core needs from its surroundings: a clock, a way to wait, and a way to end the job.

use crate::memory::gpu::StoredDevice;
use crate::{Endpoint, Error, Fault, MemoryKind, Rank, Storage};
use core::fmt;
use core::task::Waker;

/// What a blocked call is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Awaited {
    /// Room to send to this rank.
    Room(Rank),
    /// The end of a transfer or a flush to this rank.
    Transfer(Rank),
    /// This rank's part in a collective.
    Collective(Rank),
    /// The caller's own condition, which may depend on a rank that it named.
    ///
    /// A peer's direct put or another thread can make it true with no wake-up, so a platform that has
    /// those sleeps only in short naps.
    Condition(Option<Rank>),
}

impl Awaited {
    /// The rank that is waited for, if one is known.
    pub fn rank(self) -> Option<Rank> {
        match self {
            Self::Room(rank) | Self::Transfer(rank) | Self::Collective(rank) => Some(rank),
            Self::Condition(rank) => rank,
        }
    }
}

/// What a call with nothing to do does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idle {
    /// Poll again.
    Poll,
    /// Arm the transport, look once more, and then [`Platform::sleep`].
    Sleep,
}

/// The [`descriptor`](Platform::descriptor) of each of a bundle's other endpoints.
pub type Others<'a> = &'a mut dyn Iterator<Item = Option<i32>>;

/// The machine under an endpoint: a process, a NIC core or a simulated rank.
pub trait Platform: Send {
    /// Nanoseconds on a clock that never runs backwards.
    fn now(&self) -> u64;

    /// How many fruitless polls a wait makes in a tight loop before it calls [`idle`](Self::idle).
    fn spins(&self) -> u32 {
        0
    }

    /// Whether that loop pauses between its polls, which helps only where a peer's processor writes what they read.
    fn pauses(&self) -> bool {
        true
    }

    /// A poll found nothing, and `round` counts such calls since the last progress. May yield.
    fn idle(&mut self, round: u32) -> Idle;

    /// Sleeps until the armed transport has news or `timeout_ns` have passed. May return early.
    fn sleep(&mut self, awaited: Awaited, timeout_ns: Option<u64>);

    /// As [`sleep`](Self::sleep), but news for `others`, the rest of a bundle, ends it too. A platform that
    /// wakes a rank for any of its endpoints needs no more than this default.
    fn sleep_with(&mut self, awaited: Awaited, timeout_ns: Option<u64>, _others: Others<'_>) {
        self.sleep(awaited, timeout_ns);
    }

    /// What becomes readable when the armed transport has news, for an event loop or a bundle to sleep on.
    fn descriptor(&self) -> Option<i32> {
        None
    }

    /// Someone else has slept on the descriptor, which should stop being readable for old news.
    fn acknowledge(&mut self) {}

    /// Ends every rank of the job with `status`. `fault` is the reason, if the library has one to report.
    fn abort(&mut self, status: u8, fault: Option<&Fault>) -> !;

    /// Ends the present or the next [`sleep`](Self::sleep), from any thread.
    fn waker(&self) -> Waker {
        Waker::noop().clone()
    }

    /// Another endpoint of this rank, with transfers but no collectives.
    fn create_endpoint(&mut self) -> Result<Endpoint, Error> {
        Err(Error::Unsupported)
    }

    /// The driver of the devices whose memory is of `kind`, for this endpoint alone.
    fn device(&mut self, _kind: MemoryKind, _storage: &mut Storage) -> Result<StoredDevice, Error> {
        Err(Error::Unsupported)
    }
}

impl fmt::Display for Awaited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Room(rank) => write!(f, "room to send to rank {rank}"),
            Self::Transfer(rank) => write!(f, "a transfer or flush to rank {rank}"),
            Self::Collective(rank) => write!(f, "rank {rank} in a collective"),
            Self::Condition(Some(rank)) => write!(f, "a condition that depends on rank {rank}"),
            Self::Condition(None) => f.write_str("a condition of its own"),
        }
    }
}
