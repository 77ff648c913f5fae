//! The 16 bytes that start every datagram. All fields are little-endian.
//!
//! | Offset | Bytes | Field |
//! |---|---|---|
//! | 0 | 8 | The receiver's random key, which it gave out only over control connections |
//! | 8 | 4 | The sender's entry in the receiver's table of peers |
//! | 12 | 2 | [`Kind`] |
//! | 14 | 2 | Length of the body, which lets datagrams that the kernel joined be parted again |

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

pub(super) const ENVELOPE_BYTES: usize = size_of::<Envelope>();

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u16)]
pub(super) enum Kind {
    /// A datagram of the core's reliable delivery.
    Data = 1,
    /// Padding, to try a length.
    Trial,
    /// Asks whether the latest trial had the length in the body, of 16 bits.
    Query,
    /// The two answers, with the query's body.
    Arrived,
    Missed,
    /// The sender is closing, and needs no more data.
    Farewell,
}

/// How a peer wants datagrams to it to be marked.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Label {
    pub key: [u8; 8],
    pub slot: u32,
}

#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Envelope {
    pub label: Label,
    pub kind: Kind,
    pub body_bytes: u16,
}

/// The datagrams in what one read gave, up to the first that is not for `key`.
pub(super) fn open(mut bytes: &[u8], key: [u8; 8]) -> impl Iterator<Item = (Envelope, &[u8])> {
    std::iter::from_fn(move || {
        let (envelope, rest) = Envelope::try_read_from_prefix(bytes).ok()?;
        let body;
        (body, bytes) = rest.split_at_checked(envelope.body_bytes.into())?;
        (envelope.label.key == key).then_some((envelope, body))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: [u8; 8] = *b"sesame!!";
    const QUERY: &[u8] = b"sesame!!\x05\0\0\0\x03\0\x02\0\xc0\x05";

    #[test]
    fn the_layout_is_fixed() {
        let envelope = Envelope { label: Label { key: KEY, slot: 5 }, kind: Kind::Query, body_bytes: 2 };
        assert_eq!([envelope.as_bytes(), &1472u16.to_le_bytes()].concat(), QUERY);
    }

    #[test]
    fn joined_datagrams_are_parted_and_others_dropped() {
        assert_eq!(open(&QUERY.repeat(3), KEY).filter(|(_, body)| *body == &QUERY[16..]).count(), 3);
        assert_eq!(open(QUERY, *b"sesame!?").count(), 0);
        assert_eq!(open(&[&QUERY[..12], b"\x07\0\0\0"].concat(), KEY).count(), 0);
        (0..QUERY.len()).for_each(|len| assert_eq!(open(&QUERY[..len], KEY).count(), 0));
    }
}
