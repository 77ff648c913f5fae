//! The layout of a frame, the unit that drivers carry. All fields are little-endian.
//!
//! | Offset | Bytes | Field |
//! |---|---|---|
//! | 0 | 1 | [`Type`], plus 0x80 if the payload is in the sender's pool, and 0x40 if it has a tag |
//! | 1 | 1 | Handler index |
//! | 2 | 1 | Number of 32-bit words |
//! | 3 | 1 | Length of the head, a multiple of 16 |
//! | 4 | 4 | Length of the payload in the low 17 bits, and above them a message's [`TypeCode`] |
//! | 8 | 4 each | The words: a type's own fields, any tag, then the user's arguments |
//! | head − 4 | 4 | If pooled, the payload's offset in the pool |
//! | head | | Otherwise the payload, padded to a multiple of 16 |
//!
//! The first four bytes are never all zero, and are stored last: they publish the frame.

use crate::Tag;
use crate::wire::argument_type::TypeCode;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// The most 32-bit arguments that a message has.
pub const ARGUMENTS_MAX: usize = 16;

/// Frames and their payloads start at multiples of this.
pub const FRAME_ALIGNMENT: usize = 16;

/// The longest head: a pooled Long message with a tag and every argument.
pub const HEAD_BYTES_MAX: usize = head_bytes(WORDS_MAX + 1);

pub(crate) const WORDS_MAX: usize = (size_of::<Extent>() + size_of::<Tag>()) / 4 + ARGUMENTS_MAX;

pub(crate) const HEADER_BYTES: usize = 8;
pub(crate) const LENGTH_BITS: u32 = 17;
/// The longest payload that a header can describe.
pub(crate) const PAYLOAD_BYTES_MAX: usize = (1 << LENGTH_BITS) - 1;
const POOLED: u32 = 0x80;
const TAGGED: u32 = 0x40;

/// The most that a frame with this much payload inside it can take.
#[inline]
pub const fn frame_bytes_max(inline_bytes: usize) -> usize {
    HEAD_BYTES_MAX + aligned(inline_bytes)
}

#[inline]
pub(crate) const fn aligned(bytes: usize) -> usize {
    (bytes + (FRAME_ALIGNMENT - 1)) & !(FRAME_ALIGNMENT - 1)
}

#[inline]
pub(crate) const fn head_bytes(words: usize) -> usize {
    aligned(HEADER_BYTES + 4 * words)
}

/// What a frame is for. The library's own traffic has types, so every handler slot is the user's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub(crate) enum Type {
    Short = 1,
    Medium,
    /// Starts with the message's [`Extent`]. The payload is its last bytes; the rest has landed.
    Long,
    /// Earlier bytes of a Long request. Starts with the [`Extent`] that is still to land.
    Fragment,
    /// Nothing: the end of a ring, or a draft that was given up.
    Skip,
    /// A message that could not be delivered, as a [`Refusal`]. For a wrong argument type, the payload names the
    /// handler's, and the header has the code that was sent.
    Returned,
    /// In these two the handler index is 1 if the region lies in device memory.
    Put,
    Get,
    Atomic,
    /// Asks for an `Ack` once everything before it has been handled.
    Flush,
    Ack,
    /// What a `Get` or an `Atomic` read.
    Data,
    /// A member's share of a collective's eager phase.
    Exchange,
    /// A member can take its next `Bulk` leg.
    Ready,
    Bulk,
    /// Asks to map a device region.
    Share,
    /// What maps it, or a refusal.
    Grant,
    /// Asks for an `Ack` once a region's mapping has ended.
    Revoke,
}

/// A place in the receiver's segment.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, packed(4))]
pub(crate) struct Extent {
    pub offset: u64,
    pub len: u32,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct Refusal {
    pub frame_type: u8,
    pub is_request: u8,
    pub cause: u8,
    pub reserved: u8,
}

/// The sender wrote something that is no frame, or no frame that could follow what came before.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Malformed;

/// A frame's first eight bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub first: u32,
    pub second: u32,
}

impl Header {
    #[inline]
    pub const fn new(frame_type: Type, handler: u8, words: usize, head: usize, payload: usize) -> Self {
        let first = u32::from_le_bytes([frame_type as u8, handler, words as u8, head as u8]);
        Self { first, second: payload as u32 }
    }

    #[inline]
    pub const fn typed(self, code: TypeCode) -> Self {
        Self { second: self.second | code.0, ..self }
    }

    #[inline]
    pub const fn argument_type(self) -> TypeCode {
        TypeCode(self.second & !(PAYLOAD_BYTES_MAX as u32))
    }

    #[inline]
    pub const fn payload_bytes(self) -> u32 {
        self.second & PAYLOAD_BYTES_MAX as u32
    }

    #[inline]
    pub const fn pooled(self) -> Self {
        Self { first: self.first | POOLED, ..self }
    }

    #[inline]
    pub const fn is_pooled(self) -> bool {
        self.first & POOLED != 0
    }

    #[inline]
    pub const fn tagged(self, is_tagged: bool) -> Self {
        Self { first: self.first | if is_tagged { TAGGED } else { 0 }, ..self }
    }

    #[inline]
    pub const fn is_tagged(self) -> bool {
        self.first & TAGGED != 0
    }

    #[inline]
    pub const fn type_code(self) -> u8 {
        (self.first & !(POOLED | TAGGED)) as u8
    }

    /// The type's code, or something above all of them if the frame has a tag.
    #[inline]
    pub const fn untagged_code(self) -> u8 {
        (self.first & !POOLED) as u8
    }

    #[inline]
    pub fn frame_type(self) -> Result<Type, Malformed> {
        Type::try_read_from_bytes(&[self.type_code()]).map_err(|_| Malformed)
    }

    #[inline]
    pub const fn handler(self) -> u8 {
        (self.first >> 8) as u8
    }

    #[inline]
    pub const fn word_bytes(self) -> usize {
        4 * ((self.first >> 16) as u8 as usize)
    }

    #[inline]
    pub const fn head_bytes(self) -> usize {
        (self.first >> 24) as usize
    }

    /// The frame's length, if its parts fit each other and the `available` bytes.
    #[inline]
    pub fn frame_bytes(self, available: usize) -> Result<usize, Malformed> {
        let head = self.head_bytes();
        let bytes = head + if self.is_pooled() { 0 } else { aligned(self.payload_bytes() as usize) };
        let sound = head.is_multiple_of(FRAME_ALIGNMENT) && self.word_bytes() + HEADER_BYTES <= head;
        if sound && bytes <= available { Ok(bytes) } else { Err(Malformed) }
    }
}

/// A published frame whose lengths have been checked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame<'a> {
    pub header: Header,
    pub words: &'a [u8],
    pub payload: &'a [u8],
}

impl Frame<'_> {
    pub const EMPTY: Self = Self { header: Header { first: 0, second: 0 }, words: &[], payload: &[] };

    /// Takes the tag off the front of the words, once the fields are gone.
    pub fn take_tag(&mut self) -> Result<Tag, Malformed> {
        if self.header.is_tagged() { self.take() } else { Ok(Tag::ALL) }
    }

    /// Takes a type's own fields off the front of the words.
    #[inline]
    pub fn take<T: FromBytes>(&mut self) -> Result<T, Malformed> {
        let (fields, rest) = T::read_from_prefix(self.words).map_err(|_| Malformed)?;
        self.words = rest;
        Ok(fields)
    }
}
