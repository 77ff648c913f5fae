//! The board: the memory in which a registry keeps its values, laid out so that a stranger can read a copy.
//!
//! It is little-endian: a [`Header`], a [`Listing`] for each variable, and then texts and values, which
//! listings find by their offsets. A value is 8 bytes. Its owner never reads the layout back.

use super::{Definition, Error, Flags};
use crate::tools::observe::Word;
use crate::{Name, Span};
use core::mem::offset_of;
use core::sync::atomic::Ordering;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub(super) const MAGIC: [u8; 8] = *b"amringPV";
pub(super) const VERSION: u32 = 1;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Header {
    pub magic: [u8; 8],
    pub version: u32,
    /// Raised after the listing and all that it refers to have been written.
    pub variables: u32,
    pub name: Name,
    pub size: u32,
    pub reserved: u32,
    pub job: u64,
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Text {
    pub offset: u32,
    pub len: u32,
}

/// What precedes each label's text in a list of them.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Label {
    pub value: i32,
    pub len: u32,
}

/// Where a variable's values lie, in words. A provider's variable has no objects.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Cells {
    pub first: u32,
    pub stride: u32,
    pub objects: u32,
    pub count: u32,
}

impl Cells {
    /// The words of one object, if there is such an object.
    pub fn of(self, object: u64) -> Option<core::ops::Range<usize>> {
        let start = (object < self.objects.into())
            .then(|| u64::from(self.first) + object * u64::from(self.stride))?;
        Some(start.try_into().ok()?..(start + u64::from(self.count)).try_into().ok()?)
    }
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Listing {
    pub name: Text,
    pub description: Text,
    pub enumerators: Text,
    pub elements: Text,
    pub cells: Cells,
    pub binding: u32,
    pub flags: u32,
    pub class: u8,
    pub value_type: u8,
    pub verbosity: u8,
    pub reserved: [u8; 5],
}

const FULL: Error = Error::Exhausted("the registry has no room for more texts and values");

pub(super) struct Board {
    memory: Span,
    pub used: usize,
}

impl Board {
    /// The bytes before the first text or value.
    pub const fn directory_bytes(variables_max: usize) -> usize {
        size_of::<Header>().saturating_add(variables_max.saturating_mul(size_of::<Listing>()))
    }

    /// `memory` is zeroed and aligned, and longer than the directory.
    pub fn new(memory: Span, variables_max: usize, name: Name, size: u32) -> Self {
        let header = Header { magic: MAGIC, version: VERSION, variables: 0, name, size, reserved: 0, job: 0 };
        memory.write(header.as_bytes());
        Self { memory, used: Self::directory_bytes(variables_max) }
    }

    pub fn memory(&self) -> Span {
        self.memory
    }

    #[inline]
    pub fn words(&self) -> &[Word] {
        Word::all_in(&self.memory)
    }

    pub fn identify(&self, job: u64, endpoint: u32) {
        self.memory.skip(offset_of!(Header, name.endpoint)).store(endpoint, Ordering::Relaxed);
        self.words()[offset_of!(Header, job) / size_of::<Word>()].set(job);
    }

    fn take(&mut self, bytes: u64) -> Result<Span, Error> {
        let room = self.memory.get(self.used as u64, bytes).ok_or(FULL)?;
        self.used += room.len();
        Ok(room)
    }

    /// Takes words, which are zero, and returns the index of the first.
    pub fn take_words(&mut self, words: u64) -> Result<u32, Error> {
        self.used = self.used.next_multiple_of(size_of::<Word>());
        let first = self.used / size_of::<Word>();
        self.take(words.saturating_mul(size_of::<Word>() as u64)).map(|_| first as u32)
    }

    /// Gives back all that was taken since `used` was `mark`.
    pub fn rewind(&mut self, mark: usize) {
        self.memory.part(mark, self.used.min(self.memory.len()) - mark).zero();
        self.used = mark;
    }

    fn append(&mut self, text: &mut Text, bytes: &[u8]) -> Result<(), Error> {
        text.offset = self.used as u32 - text.len;
        self.take(bytes.len() as u64)?.write(bytes);
        text.len += bytes.len() as u32;
        Ok(())
    }

    fn text<'a>(&mut self, pieces: impl IntoIterator<Item = &'a str>) -> Result<Text, Error> {
        let mut text = Text::default();
        pieces.into_iter().try_for_each(|piece| self.append(&mut text, piece.as_bytes())).map(|()| text)
    }

    fn labels<'a>(&mut self, labels: impl Iterator<Item = (i32, &'a str)>) -> Result<Text, Error> {
        let mut text = Text::default();
        for (value, label) in labels {
            self.append(&mut text, Label { value, len: label.len() as u32 }.as_bytes())?;
            self.append(&mut text, label.as_bytes())?;
        }
        Ok(text)
    }

    /// Writes the texts of `new` that an `old` registration has not left here already.
    pub fn describe(
        &mut self,
        new: &Definition,
        old: Option<(&Definition, Listing)>,
    ) -> Result<Listing, Error> {
        let mut listing = match old {
            Some((_, listing)) => listing,
            None => Listing {
                name: self.text(new.name_pieces())?,
                description: self.text([new.description])?,
                ..Listing::default()
            },
        };
        if old.is_none_or(|(old, _)| old.enumerators != new.enumerators) {
            listing.enumerators = self.labels(new.enumerators.iter().copied())?;
        }
        if old.is_none_or(|(old, _)| old.elements != new.elements) {
            listing.elements = self.labels((0..).zip(new.elements.iter().copied()))?;
        }
        (listing.binding, listing.flags) = (new.binding.0, (new.flags - Flags::INVALID).bits());
        (listing.class, listing.value_type) = (new.class as u8, new.value_type as u8);
        Ok(Listing { verbosity: new.verbosity, ..listing })
    }

    /// Shows variable `index`, one of `variables`, to readers.
    pub fn list(&self, index: usize, listing: &Listing, variables: usize) {
        self.memory.skip(Self::directory_bytes(index)).write(listing.as_bytes());
        self.memory.skip(offset_of!(Header, variables)).store(variables as u32, Ordering::Release);
    }
}
