//! The layouts of RLOG files, as MPICH writes them on a little-endian machine.
//!
//! A rank's `log<rank>.irlog` is a run of [`Record`]s closed by [`Header::END`]. A merged `.rlog` holds the same
//! bodies, and [`Arrow`]s, in sections. Times are seconds. Writers zero the padding; readers ignore it.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The id of the state that times writing the log itself, which is the first record of every file.
pub const DISK_STATE: i32 = 1500;

/// What precedes a record or a section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    /// A record's [`Body::KIND`], or a section's type. No record has kind 0.
    pub kind: i32,
    /// Bytes in a record with its header, or in a section without it.
    pub length: i32,
}

impl Header {
    /// The last record of a finished log, ENDLOG, which has no body.
    pub const END: Self = Self { kind: 1, length: 8 };
}

/// What a record of a rank's log holds.
pub trait Body: Copy + FromBytes + IntoBytes + Immutable {
    /// The record's type.
    const KIND: i32;
    /// The only header that a record of this type has.
    const HEADER: Header =
        Header { kind: Self::KIND, length: (size_of::<Header>() + size_of::<Self>()) as i32 };
}

/// A body with its header: the bytes of one record.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, packed)]
pub struct Record<B> {
    header: Header,
    body: B,
}

impl<B: Body> Record<B> {
    /// Puts its header before `body`.
    pub const fn new(body: B) -> Self {
        Self { header: B::HEADER, body }
    }
}

/// A stay in a state, recorded on leaving it, so children precede their parents.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Event {
    /// Where it happened.
    pub rank: i32,
    /// The [`State::id`].
    pub state: i32,
    /// Zero.
    pub padding: i32,
    /// How many events enclose it.
    pub depth: i32,
    /// When the state was entered.
    pub start: f64,
    /// When it was left.
    pub end: f64,
}

impl Body for Event {
    const KIND: i32 = 2;
}

/// One end of a message, IARROW. Ends pair first-in-first-out for each source, destination and tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct HalfArrow {
    /// [`Self::SEND`] or [`Self::RECEIVE`].
    pub direction: i32,
    /// Where it was recorded.
    pub rank: i32,
    /// The rank at the other end.
    pub peer: i32,
    /// Tells streams between two ranks apart.
    pub tag: i32,
    /// The message's size.
    pub bytes: i32,
    /// Zero.
    pub padding: i32,
    /// When it was sent or received.
    pub time: f64,
}

impl HalfArrow {
    /// The receiver's end.
    pub const RECEIVE: i32 = 0;
    /// The sender's end.
    pub const SEND: i32 = 1;
}

impl Body for HalfArrow {
    const KIND: i32 = 4;
}

/// The name and colour of a state. The last definition of an id holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct State {
    /// Counts up from [`DISK_STATE`].
    pub id: i32,
    /// Zero.
    pub padding: i32,
    /// Red, green and blue as text, such as `255   0   0`, up to a NUL.
    pub colour: [u8; 24],
    /// Text, up to a NUL.
    pub name: [u8; 40],
}

impl State {
    /// Describes state `id`. A name is cut to 39 bytes, between characters.
    pub fn new(id: i32, name: &str, colour: [u8; 3]) -> Self {
        let mut state = Self { id, padding: 0, colour: [0; 24], name: [0; 40] };
        let kept = (0..state.name.len()).rfind(|&end| name.is_char_boundary(end)).unwrap_or(0);
        state.name[..kept].copy_from_slice(&name.as_bytes()[..kept]);
        state.colour[..11].fill(b' ');
        for (columns, value) in state.colour.chunks_mut(4).zip(colour) {
            for (column, unit) in columns.iter_mut().zip([100, 10, 1]) {
                if value >= unit || unit == 1 {
                    *column = b'0' + value / unit % 10;
                }
            }
        }
        state
    }

    /// The name, without its NUL and whatever follows.
    pub fn name(&self) -> &[u8] {
        text(&self.name)
    }

    /// The colour, without its NUL and whatever follows.
    pub fn colour(&self) -> &[u8] {
        text(&self.colour)
    }
}

fn text(field: &[u8]) -> &[u8] {
    let end = field.iter().position(|&byte| byte == 0);
    &field[..end.unwrap_or(field.len() - 1)]
}

impl Body for State {
    const KIND: i32 = 5;
}

/// A rank's membership of a communicator, COMM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Communicator {
    /// The communicator.
    pub id: i32,
    /// The member.
    pub rank: i32,
}

impl Body for Communicator {
    const KIND: i32 = 6;
}

/// Both ends of a message. Only merged files hold these.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Arrow {
    /// The sender.
    pub source: i32,
    /// The receiver.
    pub destination: i32,
    /// The tag of both ends.
    pub tag: i32,
    /// The size that the sender gave.
    pub bytes: i32,
    /// [`Self::RIGHT`] or [`Self::LEFT`].
    pub direction: i32,
    /// Zero.
    pub padding: i32,
    /// The time of the earlier end.
    pub start: f64,
    /// The time of the later end.
    pub end: f64,
}

impl Arrow {
    /// The send came first.
    pub const RIGHT: i32 = 0;
    /// The receive came first, as when clocks disagree.
    pub const LEFT: i32 = 1;
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: &[u8] = b"\0\0\0\0\0\0\xf0\x3f";
    const TWO: &[u8] = b"\0\0\0\0\0\0\0\x40";

    #[test]
    fn records_have_the_bytes_that_mpich_writes() {
        let event = Event { rank: 3, state: 1501, padding: 0, depth: 7, start: 1.0, end: 2.0 };
        let integers = b"\x02\0\0\0\x28\0\0\0\x03\0\0\0\xdd\x05\0\0\0\0\0\0\x07\0\0\0";
        assert_eq!(Record::new(event).as_bytes(), [integers, ONE, TWO].concat());

        let half = HalfArrow { direction: 1, rank: 2, peer: 3, tag: 5, bytes: 6, padding: 0, time: 1.0 };
        let integers = b"\x04\0\0\0\x28\0\0\0\x01\0\0\0\x02\0\0\0\x03\0\0\0\x05\0\0\0\x06\0\0\0\0\0\0\0";
        assert_eq!(Record::new(half).as_bytes(), [integers, ONE].concat());

        let member = Record::new(Communicator { id: 42, rank: 1 });
        assert_eq!(member.as_bytes(), b"\x06\0\0\0\x10\0\0\0\x2a\0\0\0\x01\0\0\0");
        assert_eq!(Header::END.as_bytes(), b"\x01\0\0\0\x08\0\0\0");

        let state = Record::new(State::new(DISK_STATE, "disk", [205, 10, 0]));
        let integers = b"\x05\0\0\0\x50\0\0\0\xdc\x05\0\0\0\0\0\0";
        assert_eq!(state.as_bytes(), [&integers[..], b"205  10   0", &[0; 13], b"disk", &[0; 36]].concat());
    }

    #[test]
    fn long_names_are_cut_between_characters() {
        assert_eq!(State::new(0, &"a".repeat(44), [0; 3]).name(), "a".repeat(39).as_bytes());
        assert_eq!(State::new(0, &"é".repeat(22), [0; 3]).name(), "é".repeat(19).as_bytes());
    }
}
