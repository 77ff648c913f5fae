//! The ids and tags of the library's own records. They are the same on every rank.

use super::record::DISK_STATE;
use crate::pvar::{KINDS, Kind};

/// A state's number in the trace. Users' count up from 1501, and the library's lie below 1500.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StateId(pub i32);

const FIRST_HANDLER: i32 = 1000;
const FIRST_ACTIVITY: i32 = 1400;
/// How many ids, from the first handler's, are the library's.
pub(super) const LIBRARY_STATES: usize = (DISK_STATE - FIRST_HANDLER) as usize;

impl StateId {
    /// The state of running the handler at `index`.
    #[inline]
    pub const fn handler(index: u8) -> Self {
        Self(FIRST_HANDLER + index as i32)
    }

    /// Its place among the library's states, if it is one.
    #[inline]
    pub(super) fn library_index(self) -> Option<usize> {
        usize::try_from(self.0.wrapping_sub(FIRST_HANDLER)).ok().filter(|&index| index < LIBRARY_STATES)
    }

    /// The name and any fixed colour of one of the library's states.
    pub(super) fn describe(self, buffer: &mut [u8; 11]) -> (&str, Option<[u8; 3]>) {
        if let Some(&(name, colour)) = ACTIVITIES.get(self.0.wrapping_sub(FIRST_ACTIVITY) as usize) {
            return (name, Some(colour));
        }
        let (index, mut len) = (self.0 - FIRST_HANDLER, 8);
        buffer[..len].copy_from_slice(b"handler ");
        for unit in [100, 10, 1].into_iter().filter(|&unit| index >= unit || unit == 1) {
            buffer[len] = b'0' + (index / unit % 10) as u8;
            len += 1;
        }
        (core::str::from_utf8(&buffer[..len]).unwrap_or_default(), None)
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
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    Allgather,
    AllToAll,
    Sleep,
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
