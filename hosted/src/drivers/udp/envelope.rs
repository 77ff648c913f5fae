//! The 16 bytes that start every datagram. All fields are little-endian.
//!
//! | Offset | Bytes | Field |
//! |---|---|---|
//! | 0 | 8 | The receiver's random key for the sender, which it gave out only over a control connection |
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
    Probe,
    /// Asks whether the latest probe had the length in the body, of 16 bits.
    Query,
    /// The two answers, with the query's body.
    Arrived,
    Missed,
    /// The sender is closing, and needs no more data.
    Fin,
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

/// The datagrams in what one read gave. Anything that is none ends them with a `None`.
pub(super) fn open(bytes: &[u8]) -> impl Iterator<Item = Option<(Envelope, &[u8])>> {
    let mut unread = Some(bytes);
    std::iter::from_fn(move || {
        let first = Envelope::try_read_from_prefix(unread.take()?).ok();
        Some(first.and_then(|(envelope, rest)| {
            let (body, rest) = rest.split_at_checked(envelope.body_bytes.into())?;
            unread = Some(rest).filter(|rest| !rest.is_empty());
            Some((envelope, body))
        }))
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
        let bodies = |bytes: &[u8]| {
            Vec::from_iter(open(bytes).map(|datagram| datagram.map(|(_, body)| body == &QUERY[16..])))
        };
        assert_eq!(bodies(&[QUERY, QUERY, b"?"].concat()), [Some(true), Some(true), None]);
        assert_eq!(bodies(&[&QUERY[..12], b"\x07\0\0\0"].concat()), [None]);
        (0..QUERY.len()).for_each(|len| assert_eq!(bodies(&QUERY[..len]), [None]));
    }
}
