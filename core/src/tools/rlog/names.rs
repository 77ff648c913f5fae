//! The ids and tags of the library's own records. They are the same on every rank.

use super::record::DISK_STATE;
use crate::pvar::{KINDS, Kind};
use crate::{Name, Rank};

/// A state's number in the trace. Users' count up from 1501, and the library's lie below 1500.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StateId(pub i32);

const FIRST_HANDLER: i32 = 1000;
const FIRST_ACTIVITY: i32 = 1400;
/// How many ids, from the first handler's, are the library's.
pub(super) const LIBRARY_STATES: usize = (DISK_STATE - FIRST_HANDLER) as usize;

/// What stands for an endpoint where RLOG has a rank: a default endpoint's own, and past the job's `size`
/// ranks, as many again for each further endpoint. `None` if the format has no room for it.
#[inline]
pub(super) fn row(name: Name, size: u32) -> Option<Rank> {
    let row = u64::from(name.endpoint) * u64::from(size) + u64::from(name.rank.0);
    i32::try_from(row).ok().map(|row| Rank(row as u32))
}

/// How far an endpoint's own states, its handlers' and its user's, lie past those of a default endpoint.
pub(super) fn own_states(endpoint: u32) -> i32 {
    (endpoint << 16) as i32 & i32::MAX
}

/// A state's name, made with no formatting code.
#[derive(Default)]
pub(super) struct Text(pub heapless::String<39>);

impl Text {
    #[inline(never)]
    pub fn then(mut self, words: &str, number: u32) -> Self {
        let digits =
            (0..=number.checked_ilog10().unwrap_or(0)).rev().map(|place| number / 10u32.pow(place) % 10);
        let _ = self.0.push_str(words);
        digits.for_each(|digit| _ = self.0.push(char::from(b'0' + digit as u8)));
        self
    }
}

impl StateId {
    /// The state whose name, such as `rank 3:1`, says which endpoint a row past the job's ranks stands for.
    pub const fn of_row(row: i32) -> Self {
        Self(row.wrapping_neg())
    }

    /// The state of running the handler at `index`, on whichever endpoint's trace it is used.
    #[inline]
    pub const fn handler(index: u8) -> Self {
        Self(FIRST_HANDLER + index as i32)
    }

    /// Its place among the library's states, if it is one.
    #[inline]
    pub(super) fn library_index(self) -> Option<usize> {
        usize::try_from(self.0.wrapping_sub(FIRST_HANDLER)).ok().filter(|&index| index < LIBRARY_STATES)
    }

    /// The index of the handler whose state it is.
    #[inline]
    pub(super) fn handler_index(self) -> Option<u8> {
        self.0.wrapping_sub(FIRST_HANDLER).try_into().ok()
    }

    /// The name and colour of one of the library's calls.
    pub(super) fn activity(self) -> Option<(&'static str, [u8; 3])> {
        ACTIVITIES.get(self.0.wrapping_sub(FIRST_ACTIVITY) as usize).copied()
    }

    /// A hue, at an intensity from a half to one and a half, that depends on the id alone.
    pub(super) fn colour(self) -> [u8; 3] {
        let hash = (self.0 as u32).wrapping_mul(0x9e37_79b9);
        let (hue, intensity) = (((hash >> 16) * 6) >> 8, 128 + (hash >> 4 & 255));
        [0, 1024, 512].map(|turn| {
            let pure = ((hue + turn) % 1536).abs_diff(768).saturating_sub(256).min(255);
            let white = intensity.saturating_sub(256);
            ((pure * intensity.min(256) + (255 - pure) * white) >> 8) as u8
        })
    }
}

/// A call of the library's that is an event, in the order of [`ACTIVITIES`].
#[derive(Clone, Copy)]
pub(crate) enum Activity {
    Put,
    Get,
    Atomic,
    Flush,
    Fence,
    Request,
    /// The first of six, which a collective's form numbers.
    Collective,
    Sleep = Self::Collective as isize + 6,
}

const ACTIVITIES: [(&str, [u8; 3]); Activity::Sleep as usize + 1] = [
    ("put", [31, 119, 180]),
    ("get", [44, 160, 44]),
    ("atomic", [23, 190, 207]),
    ("flush", [140, 86, 75]),
    ("fence", [196, 156, 148]),
    ("long or queued request", [114, 158, 206]),
    ("barrier", [255, 127, 14]),
    ("broadcast", [188, 189, 34]),
    ("reduce", [227, 119, 194]),
    ("allreduce", [148, 103, 189]),
    ("allgather", [231, 186, 82]),
    ("all-to-all", [173, 73, 74]),
    ("sleep", [160, 160, 160]),
];

impl From<Activity> for StateId {
    #[inline]
    fn from(activity: Activity) -> Self {
        Self(FIRST_ACTIVITY + activity as i32)
    }
}

/// A transfer that its target takes no part in. These continue the numbers of [`Kind`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direct {
    Put = KINDS as isize,
    Get,
    Atomic,
}

impl Direct {
    #[inline]
    pub fn access(is_put: bool) -> Self {
        if is_put { Self::Put } else { Self::Get }
    }
}

const SEQUENCE_BITS: u32 = 27;
const _: () = assert!((Direct::Atomic as u32) < 1 << (31 - SEQUENCE_BITS));

/// The tag of the library's arrow number `sequence` of a kind. It is negative, unlike a user's.
#[inline]
pub(crate) fn tag(kind: usize, sequence: u64) -> i32 {
    i32::MIN | (kind as i32) << SEQUENCE_BITS | sequence as i32 & ((1 << SEQUENCE_BITS) - 1)
}

/// What an arrow with this tag stands for, such as `short request`, if the library drew it.
pub fn tag_name(tag: i32) -> Option<&'static str> {
    let kind = (tag < 0).then_some(((tag & i32::MAX) >> SEQUENCE_BITS) as usize)?;
    Kind::NAMES.into_iter().chain(["direct put", "direct get", "direct atomic"]).nth(kind)
}
