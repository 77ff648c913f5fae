//! The library's own counts. One table gives each its word, its field of [`Statistics`] and its variable.

use super::{Class, Definition, Type};
use crate::tools::observe::Word;
use crate::{Endpoint, Error};
use core::iter::Sum;
use core::ops::AddAssign;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// How many kinds of traffic there are.
pub const KINDS: usize = Kind::Offloaded as usize + 1;

/// What a message is counted as. Transfers and collectives that are direct loads and stores are not counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A Short request.
    ShortRequest,
    /// A Short reply.
    ShortReply,
    /// A Medium request.
    MediumRequest,
    /// A Medium reply.
    MediumReply,
    /// A Long request, however many frames it takes.
    LongRequest,
    /// A Long reply.
    LongReply,
    /// A frame of a put.
    Put,
    /// A frame that asks for part of a get.
    Get,
    /// An atomic.
    Atomic,
    /// The answer to a get or an atomic.
    Data,
    /// A frame of a collective.
    Collective,
    /// A flush, an acknowledgement or a returned message.
    Control,
    /// A put or an atomic (sent), or a get (received), that a driver or a GPU carried out. Only its origin counts it.
    Offloaded,
}

impl Kind {
    /// The name of each kind, in order.
    pub const NAMES: [&str; KINDS] = [
        "short request",
        "short reply",
        "medium request",
        "medium reply",
        "long request",
        "long reply",
        "put",
        "get",
        "atomic",
        "data",
        "collective",
        "control",
        "offloaded",
    ];
}

/// Messages and their payload bytes, indexed by [`Kind`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Traffic {
    /// Messages sent.
    pub sent: [u64; KINDS],
    /// The bytes of their payloads.
    pub sent_bytes: [u64; KINDS],
    /// Messages received.
    pub received: [u64; KINDS],
    /// The bytes of their payloads.
    pub received_bytes: [u64; KINDS],
}

/// A peer's row is laid out as [`Traffic`], followed by the peer's rank and its endpoint's number.
pub(crate) const NAME_AT: usize = 4 * KINDS;
pub(crate) const ROW_WORDS: usize = NAME_AT + 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Sent,
    Received,
}

impl Direction {
    /// Where its messages and its bytes start in a row.
    #[inline(always)]
    pub const fn columns(self) -> [usize; 2] {
        [2 * KINDS * self as usize, 2 * KINDS * self as usize + KINDS]
    }
}

impl Traffic {
    fn add(&mut self, terms: impl Iterator<Item = u64>) {
        let Self { sent, sent_bytes, received, received_bytes } = self;
        let sums = [sent, sent_bytes, received, received_bytes].into_iter().flatten();
        sums.zip(terms).for_each(|(sum, term)| *sum = sum.wrapping_add(term));
    }
}

macro_rules! counts {
    (
        statistics { $(#[doc = $help:literal] $field:ident: $group:literal, $class:ident, $combine:ident;)* }
        others { $(#[doc = $other_help:literal] $other:ident: $other_group:literal, $other_class:ident, $type:ident;)* }
    ) => {
        /// An endpoint's counts since it was made. They are plain data, so they can travel as a payload, and
        /// `+=` or `sum` combines those of several ranks: counts add up, and of peaks the greatest holds.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr(C)]
        #[non_exhaustive]
        pub struct Statistics {
            /// With all peers together.
            pub traffic: Traffic,
            $(#[doc = $help] pub $field: u64,)*
        }

        impl AddAssign for Statistics {
            fn add_assign(&mut self, other: Self) {
                let Traffic { sent, sent_bytes, received, received_bytes } = other.traffic;
                self.traffic.add([sent, sent_bytes, received, received_bytes].into_iter().flatten());
                $(self.$field = self.$field.$combine(other.$field);)*
            }
        }

        impl Statistics {
            fn read(counts: &[Word; COUNTS]) -> Self {
                Self { traffic: Traffic::default(), $($field: counts[Count::$field as usize].get(),)* }
            }
        }

        /// A word's place. Each is spelled as its variable is.
        #[derive(Clone, Copy)]
        #[allow(non_camel_case_types)]
        pub(crate) enum Count {
            $($field,)*
            $($other,)*
            /// How many handles there are on watermarks. Without any, no peak needs pushing.
            watermark_handles,
        }

        /// The words that are variables.
        pub(super) const VARIABLES: &[(Count, Definition)] = &[
            $((Count::$field, own($group, stringify!($field), Class::$class, Type::UnsignedLongLong, $help)),)*
            $((Count::$other, own($other_group, stringify!($other), Class::$other_class, Type::$type, $other_help)),)*
        ];
    };
}

pub(crate) const COUNTS: usize = Count::watermark_handles as usize + 1;

counts! {
    statistics {
        /// Times that the driver was asked for room and had none.
        full_refusals: "queue", Counter, wrapping_add;
        /// The most operations that were ever pending at once.
        pending_peak: "queue", Level, max;
        /// The most operations that were ever pending or in flight at once.
        operations_peak: "queue", Level, max;
        /// Time in blocking calls with nothing to do, not counting their first spin.
        stalled_nanoseconds: "wait", Timer, wrapping_add;
        /// Times that a blocking call slept.
        sleeps: "wait", Counter, wrapping_add;
        /// Packets that the driver sent again.
        retransmissions: "fault", Counter, wrapping_add;
        /// Packets that the driver found damaged, repeated or foreign.
        discarded_packets: "fault", Counter, wrapping_add;
        /// Frames that were malformed.
        bad_frames: "fault", Counter, wrapping_add;
        /// Messages that this endpoint could not deliver.
        refused_messages: "fault", Counter, wrapping_add;
        /// Undeliverable replies whose senders could not be told, for lack of room.
        dropped_notices: "fault", Counter, wrapping_add;
        /// Trace records that there was no room for.
        dropped_records: "fault", Counter, wrapping_add;
    }
    others {
        /// Operations that wait for their turn or for room.
        pending: "queue", Level, UnsignedLongLong;
        /// Operations that are pending or in flight.
        operations: "queue", Level, UnsignedLongLong;
        /// What the endpoint is asleep for.
        awaited: "wait", State, Int;
        /// The rank that it last slept for, or -1.
        awaited_rank: "wait", Generic, Int64;
        /// When the latest stall began, on the endpoint's clock.
        stalled_since_nanoseconds: "wait", Generic, Uint64;
        /// How far the time stalled has been counted, on the endpoint's clock.
        stall_counted_until_nanoseconds: "wait", Generic, Uint64;
    }
}

/// One of the library's variables.
pub(super) const fn own(
    group: &'static str,
    name: &'static str,
    class: Class,
    value_type: Type,
    help: &'static str,
) -> Definition {
    use super::{Binding, Flags};
    let (flags, verbosity) = match class {
        Class::Counter | Class::Aggregate | Class::Timer | Class::HighWatermark => (Flags::READ_ONLY, 1),
        Class::Generic => (Flags::READ_ONLY.union(Flags::CONTINUOUS), 7),
        _ => (Flags::READ_ONLY.union(Flags::CONTINUOUS), 1),
    };
    let base = Definition::new(name, class, value_type, help.trim_ascii());
    Definition { project: "amring", binding: Binding::ENDPOINT, verbosity, flags, ..base }
        .in_component("amring", group)
}

impl Sum for Statistics {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        let mut sum = Self::default();
        terms.for_each(|term| sum += term);
        sum
    }
}

impl Endpoint {
    /// What this endpoint has done so far. These are the values of the library's own variables.
    pub fn statistics(&self) -> Statistics {
        let observer = &self.shared.peer_table.observer;
        let mut statistics = Statistics::read(&observer.counts);
        let used = |index: &usize| {
            observer.variables.is_none() || !self.shared.peer_table.peers[*index].tally.is_none()
        };
        // Reading the row of a peer that was never used would make it take memory.
        for (_, row) in observer.rows().chunks(ROW_WORDS).enumerate().filter(|(index, _)| used(index)) {
            statistics.traffic.add(row.iter().map(Word::get));
        }
        statistics
    }

    /// The part of [`statistics`](Self::statistics) that is with `peer`. This needs variables.
    pub fn traffic(&self, peer: impl crate::Destination) -> Result<Traffic, Error> {
        let (peer, observer) = (peer.route(self)?.0, &self.shared.peer_table.observer);
        observer.variables.as_ref().ok_or(super::Error::Disabled)?;
        let row = observer.rows().chunks(ROW_WORDS).nth(peer.index());
        let mut traffic = Traffic::default();
        traffic.add(row.ok_or(Error::NoSuchRank { rank: peer.0, size: self.size() })?.iter().map(Word::get));
        Ok(traffic)
    }
}
