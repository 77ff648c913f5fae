//! What can go wrong in a run, and how a seed draws it.

use amring_core::Rank;
use fastrand::Rng;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

bitflags::bitflags! {
    /// The kinds of [`Disruption`] that a seed may draw. All but a crash heal.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Faults: u32 {
        /// [`Disruption::Loss`].
        const LOSS = 1;
        /// [`Disruption::Duplication`].
        const DUPLICATION = 1 << 1;
        /// [`Disruption::Reordering`].
        const REORDERING = 1 << 2;
        /// [`Disruption::Corruption`].
        const CORRUPTION = 1 << 3;
        /// [`Disruption::Partition`] and [`Disruption::OneWayPartition`].
        const PARTITIONS = 1 << 4;
        /// [`Disruption::Stall`].
        const STALLS = 1 << 5;
        /// [`Disruption::TinyQueues`].
        const TINY_QUEUES = 1 << 6;
        /// [`Disruption::Crash`].
        const CRASHES = 1 << 7;
        /// All but crashes. A correct program ends as it would without them, only later.
        const RECOVERABLE = Self::CRASHES.bits() - 1;
    }
}

/// One thing that goes wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Disruption {
    /// This percentage of all datagrams is dropped.
    Loss(u8),
    /// This percentage of all datagrams arrives twice.
    Duplication(u8),
    /// This percentage of all datagrams is overtaken by later ones.
    Reordering(u8),
    /// This percentage of all datagrams has a bit flipped.
    Corruption(u8),
    /// Every datagram between these ranks and the others is dropped.
    Partition(Range<u32>),
    /// Every datagram from these ranks to the others is dropped.
    OneWayPartition(Range<u32>),
    /// What one rank sends to another waits on the link.
    Hold {
        /// The sender.
        from: Rank,
        /// The receiver.
        to: Rank,
    },
    /// The rank does not run, as if it were computing. Its network goes on.
    Stall(Rank),
    /// Each lane holds one frame, and each endpoint has one put or get in flight.
    TinyQueues,
    /// The rank dies, though not before start-up has ended. It never comes back.
    Crash(Rank),
}

/// A disruption, and when it holds in virtual time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Incident {
    /// What goes wrong.
    pub disruption: Disruption,
    /// From when and until when. With an end of [`Duration::MAX`] it never heals.
    pub during: Range<Duration>,
}

impl Disruption {
    /// Whether it harms datagrams, so that frames need reliable delivery.
    pub(crate) fn is_lossy(&self) -> bool {
        !matches!(self, Self::Hold { .. } | Self::Stall(_) | Self::TinyQueues | Self::Crash(_))
    }

    /// Whether nothing gets from one rank to the other.
    pub(crate) fn cuts(&self, from: Rank, to: Rank) -> bool {
        match self {
            Self::Partition(side) => side.contains(&from.0) != side.contains(&to.0),
            Self::OneWayPartition(side) => side.contains(&from.0) && !side.contains(&to.0),
            _ => false,
        }
    }

    /// Refuses one that cannot happen in a job of `size` ranks.
    pub(crate) fn check(&self, size: u32) -> Result<(), String> {
        let sound = match self {
            Self::Loss(share)
            | Self::Duplication(share)
            | Self::Reordering(share)
            | Self::Corruption(share) => *share <= 100,
            Self::Partition(side) | Self::OneWayPartition(side) => !side.is_empty() && side.end <= size,
            Self::Hold { from, to } => from.0 < size && to.0 < size,
            Self::Stall(rank) | Self::Crash(rank) => rank.0 < size,
            Self::TinyQueues => true,
        };
        sound.then_some(()).ok_or_else(|| format!("{self:?} cannot happen in a job of {size} ranks"))
    }

    fn draw(kind: Faults, random: &mut Rng, size: u32) -> Self {
        let (share, rank) = (random.u8(1..=40), random.u32(..size));
        let side = rank..random.u32(rank + 1..=size.min(rank + size.div_ceil(2)));
        match kind {
            Faults::LOSS => Self::Loss(share),
            Faults::DUPLICATION => Self::Duplication(share),
            Faults::REORDERING => Self::Reordering(share),
            Faults::CORRUPTION => Self::Corruption(share),
            Faults::PARTITIONS if random.bool() => Self::Partition(side),
            Faults::PARTITIONS => Self::OneWayPartition(side),
            Faults::STALLS => Self::Stall(Rank(rank)),
            Faults::TINY_QUEUES => Self::TinyQueues,
            _ => Self::Crash(Rank(rank)),
        }
    }
}

impl Faults {
    /// The faults of seed `number`. Nobody knows how long the run will take, so their times are spread
    /// over every order of magnitude: starts up to 65,536 `tick`s, and lengths up to 262,144.
    pub(crate) fn draw(self, number: u64, size: u32, tick: Duration) -> Vec<Incident> {
        // A stream of its own, so that leaving a fault out changes no other.
        let mut random = Rng::with_seed(number).fork();
        let kinds: Vec<Self> = self.iter().collect();
        let count = if kinds.is_empty() { 0 } else { random.u32(1..=crate::Seed::INCIDENTS_MAX) };
        let incident = |_| {
            let kind = kinds[random.u32(..kinds.len() as u32) as usize];
            let mut ticks = |bits: Range<u32>| {
                let bits = random.u32(bits);
                tick * random.u32(1 << bits..2 << bits)
            };
            let (start, length) = (ticks(0..16), ticks(4..18));
            let end = if kind == Self::CRASHES { Duration::MAX } else { start + length };
            Incident { disruption: Disruption::draw(kind, &mut random, size), during: start..end }
        };
        (0..count).map(incident).collect()
    }
}

/// Such as `rank 2` or `ranks 2 to 5`.
pub(crate) fn name_ranks(ranks: &Range<u32>) -> String {
    match ranks.len() {
        1 => format!("rank {}", ranks.start),
        _ => format!("ranks {} to {}", ranks.start, ranks.end.saturating_sub(1)),
    }
}

impl fmt::Display for Disruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loss(share) => write!(f, "{share}% of datagrams are lost"),
            Self::Duplication(share) => write!(f, "{share}% of datagrams are duplicated"),
            Self::Reordering(share) => write!(f, "{share}% of datagrams are reordered"),
            Self::Corruption(share) => write!(f, "{share}% of datagrams are corrupted"),
            Self::Partition(side) => write!(f, "nothing passes between {} and the rest", name_ranks(side)),
            Self::OneWayPartition(side) => write!(f, "nothing from {} reaches the rest", name_ranks(side)),
            Self::Hold { from, to } => write!(f, "the link from rank {from} to rank {to} is held"),
            Self::Stall(rank) => write!(f, "rank {rank} stalls"),
            Self::TinyQueues => f.write_str("queues hold one frame"),
            Self::Crash(rank) => write!(f, "rank {rank} crashes"),
        }
    }
}

impl fmt::Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.during {
            Range { start, end: Duration::MAX } => write!(f, "at {start:?}, {}", self.disruption),
            Range { start, end } => write!(f, "from {start:?} to {end:?}, {}", self.disruption),
        }
    }
}
