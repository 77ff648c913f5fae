//! Reading a copy of a registry's board, which may hold anything.

use super::board::{Header, Label, Listing, MAGIC, Text, VERSION};
use super::{Binding, Class, Error, Flags, Type, Value};
use crate::Name;
use zerocopy::{FromBytes, TryFromBytes};

const DAMAGED: Error = Error::BadParameter("the board of variables is cut short or damaged");

/// One endpoint's variables, as its [board](super::Registry::copy_board) held them when it was copied.
#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    bytes: &'a [u8],
    header: Header,
}

/// A variable in a [`Snapshot`].
#[derive(Clone, Copy)]
pub struct Published<'a> {
    /// Its full name.
    pub name: &'a str,
    /// What it measures.
    pub description: &'a str,
    /// How it behaves.
    pub class: Class,
    /// The type of its elements.
    pub value_type: Type,
    /// What it has values for.
    pub binding: Binding,
    /// Who it is for, from 1 to 9.
    pub verbosity: u8,
    bytes: &'a [u8],
    listing: Listing,
}

fn part(bytes: &[u8], text: Text) -> Option<&[u8]> {
    bytes.get(text.offset as usize..)?.get(..text.len as usize)
}

impl<'a> Snapshot<'a> {
    /// Checks all of the layout.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        if !bytes.starts_with(&MAGIC) {
            return Err(Error::BadParameter("this is no board of variables"));
        }
        let (header, _) = Header::read_from_prefix(bytes).map_err(|_| DAMAGED)?;
        if header.version != VERSION {
            return Err(Error::BadParameter("the board of variables is from another version of amring"));
        }
        let snapshot = Self { bytes, header };
        let sound = (0..header.variables).all(|index| snapshot.variable(index).is_some());
        if sound { Ok(snapshot) } else { Err(DAMAGED) }
    }

    /// Whose it is.
    pub fn name(&self) -> Name {
        self.header.name
    }

    /// How many ranks its job has.
    pub fn size(&self) -> u32 {
        self.header.size
    }

    /// What [`Registry::identify`](super::Registry::identify) was told, or 0.
    pub fn job(&self) -> u64 {
        self.header.job
    }

    /// The variables that are valid, in order.
    pub fn variables(&self) -> impl Iterator<Item = Published<'a>> + use<'a> {
        let snapshot = *self;
        let all = (0..self.header.variables).filter_map(move |index| snapshot.variable(index));
        all.filter(|variable| variable.listing.flags & Flags::INVALID.bits() == 0)
    }

    /// The valid variable with this full name.
    pub fn find(&self, name: &str) -> Option<Published<'a>> {
        self.variables().find(|variable| variable.name == name)
    }

    fn variable(&self, index: u32) -> Option<Published<'a>> {
        let bytes = self.bytes;
        let at = super::board::Board::directory_bytes(index as usize);
        let (listing, _) = Listing::read_from_prefix(bytes.get(at..)?).ok()?;
        let cells = listing.cells;
        if let Some(last) = cells.objects.checked_sub(1) {
            let inside = cells.of(last.into())?.end <= bytes.len() / size_of::<Value>();
            (inside && (1..=cells.stride).contains(&cells.count)).then_some(())?;
        }
        let text = |text| core::str::from_utf8(part(bytes, text)?).ok();
        Some(Published {
            name: text(listing.name)?,
            description: text(listing.description)?,
            class: Class::try_read_from_bytes(&[listing.class]).ok()?,
            value_type: Type::try_read_from_bytes(&[listing.value_type]).ok()?,
            binding: Binding(listing.binding),
            verbosity: listing.verbosity,
            bytes,
            listing,
        })
    }
}

impl<'a> Published<'a> {
    /// How many objects it has values for. A provider's variable has none: only its own process can ask.
    pub fn objects(&self) -> u32 {
        self.listing.cells.objects
    }

    /// The elements for one object.
    pub fn values(&self, object: u32) -> impl Iterator<Item = Value> + use<'a> {
        let bytes = self.bytes;
        let words = self.listing.cells.of(object.into()).unwrap_or_default();
        words.filter_map(move |word| Some(Value::read_from_prefix(bytes.get(8 * word..)?).ok()?.0))
    }

    /// The label of element `index`, if it has one.
    pub fn element(&self, index: usize) -> Option<&'a str> {
        self.label(self.listing.elements, index as i64)
    }

    /// The label that `value` stands for, if it has one.
    pub fn enumerator(&self, value: Value) -> Option<&'a str> {
        self.label(self.listing.enumerators, value.signed())
    }

    fn label(&self, list: Text, value: i64) -> Option<&'a str> {
        let mut rest = part(self.bytes, list)?;
        loop {
            let (label, tail) = Label::read_from_prefix(rest).ok()?;
            let (text, tail) = tail.split_at_checked(label.len as usize)?;
            if i64::from(label.value) == value {
                return core::str::from_utf8(text).ok();
            }
            rest = tail;
        }
    }
}
