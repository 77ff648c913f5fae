//! The table of variables: registering, finding and invalidating them, and their present values.

use super::board::{Board, Cells, Listing};
use super::definition::joined;
use super::session::Handles;
use super::{Binding, COUNTS, Class, Definition, Error, Flags, Object, ROW_WORDS, Value};
use crate::base::storage::Owned;
use crate::tools::observe::{Word, Words};
use crate::{Span, Storage};
use core::ops::Range;

/// The room that a registry has for a program's own use.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Variables, beside the library's.
    pub variables_max: usize,
    /// Their names, descriptions and labels, and 8 bytes for each value that the registry keeps.
    pub user_bytes: usize,
    /// Open sessions.
    pub sessions_max: usize,
    /// Handles, in all sessions together.
    pub handles_max: usize,
    /// The elements of all those handles.
    pub elements_max: usize,
}

impl Default for Config {
    /// What a host gives its endpoints.
    fn default() -> Self {
        Self {
            variables_max: 128,
            user_bytes: 256 << 10,
            sessions_max: 32,
            handles_max: 1024,
            elements_max: 16384,
        }
    }
}

impl Config {
    /// Only the library's variables, for tools outside to read, and a trace.
    pub const LIBRARY_ONLY: Self =
        Self { variables_max: 0, user_bytes: 0, sessions_max: 0, handles_max: 0, elements_max: 0 };
}

/// A variable's index. Indices are dense, and never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Variable(pub u32);

/// What happens to a handle. Each handle gives its own notices, so a provider counts them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// It is being allocated. The provider may change the count of elements, and an error refuses it.
    Bind,
    /// It is being started, and an error refuses that. A continuous handle is never started or stopped.
    Start,
    /// It has been stopped.
    Stop,
    /// It has been freed, running or not.
    Unbind,
}

/// The source of a variable whose values the registry does not keep.
pub trait Provider: Send {
    /// Fills in the present value of each element.
    fn get(&mut self, object: Object, values: &mut [Value]) -> Result<(), Error>;

    /// Sets each element.
    fn set(&mut self, _object: Object, _values: &[Value]) -> Result<(), Error> {
        Err(Error::NoWrite)
    }

    /// Hears what happens to a handle of `count` elements.
    fn kick(&mut self, _notice: Notice, _object: Object, _count: &mut usize) -> Result<(), Error> {
        Ok(())
    }
}

pub(super) enum Source {
    /// New cells, or the ones that it had.
    Stored,
    /// Words that the library counts in.
    At(Cells),
    Provider(Owned<dyn Provider>),
}

pub(super) struct Entry {
    pub definition: Definition,
    listing: Listing,
    provider: Option<Owned<dyn Provider>>,
}

const NO_OBJECT: Error = Error::BadParameter("the variable has no values for that object");
pub(super) const WRONG_COUNT: Error =
    Error::BadParameter("there is one value for each of the variable's elements");

impl Entry {
    pub fn is_valid(&self) -> bool {
        !self.definition.flags.contains(Flags::INVALID)
    }

    /// The object that a handle or a value is for, given the one that the caller named.
    pub fn object(&self, named: Object) -> Result<Object, Error> {
        match self.definition.binding {
            Binding::NONE => Ok(Object::NONE),
            binding if binding != named.binding => Err(NO_OBJECT),
            _ if self.provider.is_none() && self.listing.cells.of(named.id).is_none() => Err(NO_OBJECT),
            _ => Ok(named),
        }
    }

    fn cells<'a>(&self, board: &'a Board, object: Object, count: usize) -> Result<&'a [Word], Error> {
        let words = self.listing.cells.of(object.id).ok_or(NO_OBJECT)?;
        board.words().get(words).filter(|words| words.len() == count).ok_or(WRONG_COUNT)
    }

    pub fn get(&mut self, board: &Board, object: Object, values: &mut [Value]) -> Result<(), Error> {
        if let Some(provider) = &mut self.provider {
            provider.get(object, values)?;
        } else {
            let cells = self.cells(board, object, values.len())?;
            values.iter_mut().zip(cells).for_each(|(value, cell)| *value = cell.get().into());
        }
        values.iter_mut().for_each(|value| *value = self.definition.value_type.narrow(*value));
        Ok(())
    }

    pub fn set(&mut self, board: &Board, object: Object, values: &[Value]) -> Result<(), Error> {
        if let Some(provider) = &mut self.provider {
            return provider.set(object, values);
        }
        for (cell, &value) in self.cells(board, object, values.len())?.iter().zip(values) {
            cell.set(self.definition.value_type.narrow(value).unsigned());
        }
        Ok(())
    }

    pub fn kick(&mut self, notice: Notice, object: Object, mut count: usize) -> Result<usize, Error> {
        if let (true, Some(provider)) = (self.is_valid(), &mut self.provider) {
            provider.kick(notice, object, &mut count)?;
        }
        Ok(count)
    }
}

/// One endpoint's variables, and the sessions that read them.
///
/// The endpoint counts in its memory, so it has no size, and cannot be moved out through a reference.
///
/// ```compile_fail,E0277
/// fn swap(a: &mut amring_core::Endpoint, b: &mut amring_core::Endpoint) {
///     core::mem::swap(a.variables().unwrap(), b.variables().unwrap());
/// }
/// ```
pub struct Registry<Owner: ?Sized = dyn Send> {
    pub(super) entries: Owned<[Option<Entry>]>,
    len: usize,
    pub(super) board: Board,
    pub(super) handles: Handles,
    pub(super) counts: Words<COUNTS>,
    /// The board's words that hold a row for each peer.
    pub(super) rows: Range<usize>,
    /// What keeps the board's memory.
    _owner: Owner,
}

impl<Owner> Registry<Owner> {
    pub(super) fn new(
        storage: &mut Storage,
        config: &Config,
        mut board: Board,
        peers: usize,
        owner: Owner,
    ) -> Result<Self, crate::Error> {
        let first_count = board.take_words((COUNTS + peers * ROW_WORDS) as u64)? as usize;
        let first_row = first_count + COUNTS;
        Ok(Self {
            entries: storage.table(config.variables_max, |_| None)?,
            len: 0,
            handles: Handles::new(storage, config)?,
            counts: Words::at(&board.words()[first_count..]),
            rows: first_row..first_row + peers * ROW_WORDS,
            board,
            _owner: owner,
        })
    }
}

impl Registry {
    pub(super) fn peers(&self) -> u32 {
        (self.rows.len() / ROW_WORDS) as u32
    }

    /// The memory that holds the definitions and values.
    pub(crate) fn board(&self) -> Span {
        self.board.memory()
    }

    /// Copies the definitions and values, for [`Snapshot`](super::Snapshot) to read, if `bytes` is long
    /// enough. Returns how many bytes they take.
    pub fn copy_board(&self, bytes: &mut [u8]) -> usize {
        let board = self.board();
        if let Some(bytes) = bytes.get_mut(..board.len()) {
            board.read(bytes);
        }
        board.len()
    }

    /// Tells readers of the board which job this is, and which of its rank's endpoints.
    pub fn identify(&mut self, job: u64, endpoint: u32) {
        self.board.identify(job, endpoint);
    }

    /// How many variables there are, invalid ones included.
    pub fn count(&self) -> u32 {
        self.len as u32
    }

    /// Registers a variable whose values the registry keeps, so that `amring pvars` shows them too.
    ///
    /// A name that is registered again, valid or not, keeps its index, its description and its handles, and
    /// its values if they still fit. While it has handles its shape cannot change: [`Error::InUse`].
    pub fn register(&mut self, definition: &Definition) -> Result<Variable, Error> {
        self.register_from(definition, Source::Stored)
    }

    pub(super) fn register_from(
        &mut self,
        definition: &Definition,
        source: Source,
    ) -> Result<Variable, Error> {
        definition.check()?;
        let mut new = Definition { flags: definition.flags - Flags::INVALID, ..*definition };
        let index = self.position(|| new.name_pieces()).unwrap_or(self.len);
        let variable = Variable(index as u32);
        let old =
            self.entries.get(index).ok_or(Error::Exhausted("the registry has no room for more variables"))?;
        let old = old.as_ref().map(|entry| (entry.definition, entry.listing));
        if let Some((old, _)) = &old {
            let shape = |of: &Definition| {
                (of.class, of.value_type, of.binding, of.count(), of.flags & Flags::CONTINUOUS)
            };
            if shape(old) != shape(&new) && self.handles.exist_for(variable) {
                return Err(Error::InUse);
            }
            new.description = old.description;
        }
        let mark = self.board.used;
        let listing = self.lay_out(&new, old, &source).inspect_err(|_| self.board.rewind(mark))?;
        // Running handles keep what the old source gave them, and go on from the new one's value.
        let _ = self.for_running(variable, None, |handle| handle.update());
        let provider = if let Source::Provider(provider) = source { Some(provider) } else { None };
        self.entries[index] = Some(Entry { definition: new, listing, provider });
        self.len = self.len.max(index + 1);
        self.board.list(index, &listing, self.len);
        let _ = self.for_running(variable, None, |handle| handle.rebase());
        Ok(variable)
    }

    fn lay_out(
        &mut self,
        new: &Definition,
        old: Option<(Definition, Listing)>,
        source: &Source,
    ) -> Result<Listing, Error> {
        let listing = self.board.describe(new, old.as_ref().map(|(old, listing)| (old, *listing)))?;
        let (objects, count) =
            (if new.binding == Binding::PEER { self.peers() } else { new.objects }, new.count() as u32);
        let fits = old.is_some_and(|(old, _)| old.value_type == new.value_type)
            && (listing.cells.objects, listing.cells.count) == (objects, count);
        let cells = match source {
            Source::Stored if fits => listing.cells,
            Source::Stored => {
                let first = self.board.take_words(u64::from(objects) * u64::from(count))?;
                Cells { first, stride: count, objects, count }
            }
            Source::At(cells) => *cells,
            Source::Provider(_) => Cells::default(),
        };
        Ok(Listing { cells, ..listing })
    }

    fn position<'a, I: Iterator<Item = &'a str>>(&self, pieces: impl Fn() -> I) -> Option<usize> {
        let mut entries = self.entries[..self.len].iter().flatten();
        entries.position(|entry| {
            entry.definition.name_pieces().flat_map(str::bytes).eq(pieces().flat_map(str::bytes))
        })
    }

    /// The valid variable whose full name these parts make. Empty ones are left out.
    pub fn find(&self, framework: &str, component: &str, name: &str) -> Result<Variable, Error> {
        let index = self.position(|| joined([framework, component, name])).ok_or(Error::NotFound)?;
        Some(Variable(index as u32)).filter(|&found| self.definition(found).is_ok()).ok_or(Error::NotFound)
    }

    /// The valid variable with this full name, and this class if one is given.
    pub fn find_by_name(&self, name: &str, class: Option<Class>) -> Result<Variable, Error> {
        let variable = self.find("", "", name)?;
        let found = self.definition(variable)?.class;
        if class.is_none_or(|class| class == found) { Ok(variable) } else { Err(Error::NotFound) }
    }

    /// What a valid variable is.
    pub fn definition(&self, variable: Variable) -> Result<&Definition, Error> {
        let entry = self.entries.get(variable.0 as usize).and_then(Option::as_ref);
        entry.filter(|entry| entry.is_valid()).map(|entry| &entry.definition).ok_or(Error::InvalidIndex)
    }

    /// The valid variables, in order.
    pub fn iter(&self) -> impl Iterator<Item = (Variable, &Definition)> {
        (0..self.count())
            .map(Variable)
            .filter_map(|variable| Some((variable, self.definition(variable).ok()?)))
    }

    /// The valid variables of a component, or with an empty one, of the whole framework.
    pub fn group<'a>(
        &'a self,
        framework: &'a str,
        component: &'a str,
    ) -> impl Iterator<Item = Variable> + 'a {
        self.iter()
            .filter(move |(_, member)| is_in(member, framework, component))
            .map(|(variable, _)| variable)
    }

    /// Hides a variable until its name is registered again. Meanwhile its handles can only be freed.
    pub fn invalidate(&mut self, variable: Variable) -> Result<(), Error> {
        // Running handles keep what has happened so far, in case the name is registered again.
        let _ = self.for_running(variable, None, |handle| handle.update());
        let entry = valid(&mut self.entries, variable)?;
        entry.definition.flags |= Flags::INVALID;
        entry.listing.flags = entry.definition.flags.bits();
        self.board.list(variable.0 as usize, &entry.listing, self.len);
        Ok(())
    }

    /// Invalidates those of a [`group`](Self::group) that have [`Flags::INVALID_WITH_GROUP`].
    pub fn invalidate_group(&mut self, framework: &str, component: &str) {
        let goes =
            |of: &Definition| of.flags.contains(Flags::INVALID_WITH_GROUP) && is_in(of, framework, component);
        for variable in (0..self.count()).map(Variable) {
            if self.definition(variable).is_ok_and(goes) {
                let _ = self.invalidate(variable);
            }
        }
    }

    /// The present value of each element, with no handle.
    pub fn load(
        &mut self,
        variable: Variable,
        object: impl Into<Object>,
        values: &mut [Value],
    ) -> Result<(), Error> {
        let entry = valid(&mut self.entries, variable)?;
        entry.get(&self.board, entry.object(object.into())?, values)
    }

    /// Sets each element, as the variable's owner may even if it is read-only. A watermark's running
    /// handles see the new value at once, so they miss no peak.
    pub fn store(
        &mut self,
        variable: Variable,
        object: impl Into<Object>,
        values: &[Value],
    ) -> Result<(), Error> {
        let entry = valid(&mut self.entries, variable)?;
        let object = entry.object(object.into())?;
        entry.set(&self.board, object, values)?;
        if entry.definition.class.is_watermark() { self.update_all_handles(variable, object) } else { Ok(()) }
    }

    /// As [`store`](Self::store), adding `amount` to a variable of one element.
    pub fn add(
        &mut self,
        variable: Variable,
        object: impl Into<Object>,
        amount: impl Into<Value>,
    ) -> Result<(), Error> {
        let (object, mut value) = (object.into(), [Value::default()]);
        self.load(variable, object, &mut value)?;
        let sum = self.definition(variable)?.value_type.add(value[0], amount.into());
        self.store(variable, object, &[sum])
    }
}

fn is_in(definition: &Definition, framework: &str, component: &str) -> bool {
    definition.framework == framework && (component.is_empty() || definition.component == component)
}

pub(super) fn valid(entries: &mut [Option<Entry>], variable: Variable) -> Result<&mut Entry, Error> {
    let entry = entries.get_mut(variable.0 as usize).and_then(Option::as_mut);
    entry.filter(|entry| entry.is_valid()).ok_or(Error::InvalidIndex)
}
