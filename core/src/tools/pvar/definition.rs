//! What a variable is, and its two dumps.

use super::{Error, Type};
use crate::{Peer, Rank, Team};
use core::fmt::{self, Write};
use zerocopy::TryFromBytes;

/// How a variable behaves, and which types it may have. "Unsigned" is one of C's three unsigned types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Class {
    /// One of several states: `int`.
    State,
    /// How much of something is in use: unsigned or `double`.
    Level,
    /// How much of it there is: unsigned or `double`.
    Size,
    /// A level from 0 to 1: `double`.
    Percentage,
    /// A handle keeps the greatest value since it started: unsigned or `double`.
    HighWatermark,
    /// A handle keeps the least value since it started: unsigned or `double`.
    LowWatermark,
    /// A handle sums the events that happen while it runs: unsigned.
    Counter,
    /// A handle sums an amount: unsigned or `double`.
    Aggregate,
    /// A handle sums a time: unsigned or `double`.
    Timer,
    /// Anything else, of any type.
    Generic,
}

impl Class {
    /// The name that dumps use.
    pub fn name(self) -> &'static str {
        match self {
            Self::State => "state",
            Self::Level => "level",
            Self::Size => "size",
            Self::Percentage => "percentage",
            Self::HighWatermark => "high watermark",
            Self::LowWatermark => "low watermark",
            Self::Counter => "counter",
            Self::Aggregate => "aggregate",
            Self::Timer => "timer",
            Self::Generic => "generic",
        }
    }

    /// Whether a handle adds up the variable's changes.
    pub fn is_sum(self) -> bool {
        matches!(self, Self::Counter | Self::Aggregate | Self::Timer)
    }

    /// Whether a handle keeps an extreme.
    pub fn is_watermark(self) -> bool {
        matches!(self, Self::HighWatermark | Self::LowWatermark)
    }

    fn allows(self, value_type: Type) -> bool {
        let unsigned = matches!(value_type, Type::UnsignedInt | Type::UnsignedLong | Type::UnsignedLongLong);
        match self {
            Self::State => value_type == Type::Int,
            Self::Percentage => value_type == Type::Double,
            Self::Counter => unsigned,
            Self::Generic => true,
            _ => unsigned || value_type == Type::Double,
        }
    }
}

bitflags::bitflags! {
    /// A variable's properties, with Open MPI's values.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Flags: u32 {
        /// Invalidating its group invalidates it.
        const INVALID_WITH_GROUP = 0x40;
        /// Handles cannot write it.
        const READ_ONLY = 0x80;
        /// Handles always run.
        const CONTINUOUS = 0x100;
        /// Handles can read and reset in one step.
        const ATOMIC = 0x200;
        /// It has been invalidated. Registration ignores this.
        const INVALID = 0x400;
    }
}

/// The kind of object that a variable has values for. 1 to 10 are MPI's, and those from 14 are free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding(pub u32);

impl Binding {
    /// No object.
    pub const NONE: Self = Self(0);
    /// The endpoint whose registry it is in.
    pub const ENDPOINT: Self = Self(11);
    /// One of that endpoint's peers.
    pub const PEER: Self = Self(12);
    /// One of its teams.
    pub const TEAM: Self = Self(13);
}

/// What a handle is bound to. A [`Peer`], a [`Rank`] and a [`Team`] convert into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object {
    /// Its kind.
    pub binding: Binding,
    /// Which one: a peer's or a team's place in its table, or anything that a provider understands.
    pub id: u64,
}

impl Object {
    /// No object.
    pub const NONE: Self = Self { binding: Binding::NONE, id: 0 };
    /// The registry's own endpoint.
    pub const ENDPOINT: Self = Self { binding: Binding::ENDPOINT, id: 0 };
}

impl From<Peer> for Object {
    fn from(peer: Peer) -> Self {
        Self { binding: Binding::PEER, id: peer.0.into() }
    }
}

impl From<Rank> for Object {
    fn from(rank: Rank) -> Self {
        Peer::from(rank).into()
    }
}

impl From<Team> for Object {
    fn from(team: Team) -> Self {
        Self { binding: Binding::TEAM, id: team.slot.into() }
    }
}

/// A value, and the label that it stands for.
pub type Enumerator = (i32, &'static str);

/// All that registration is told. Empty text is absent. Start from [`new`](Self::new).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Definition {
    /// Who provides it. This is no part of its name.
    pub project: &'static str,
    /// Its group, and the first part of its full name.
    pub framework: &'static str,
    /// The subgroup, and the second part.
    pub component: &'static str,
    /// The last part.
    pub name: &'static str,
    /// What it measures.
    pub description: &'static str,
    /// Who it is for, from 1 (any user) to 9 (a developer who wants everything).
    pub verbosity: u8,
    /// How it behaves.
    pub class: Class,
    /// The type of its elements.
    pub value_type: Type,
    /// Labels for its values.
    pub enumerators: &'static [Enumerator],
    /// A label for each element. With none there is one element. A provider may give another count.
    pub elements: &'static [&'static str],
    /// What it has values for.
    pub binding: Binding,
    /// How many objects the registry keeps values for, from id 0. For peers it keeps all.
    pub objects: u32,
    /// Its properties.
    pub flags: Flags,
}

impl Definition {
    /// A writable variable of one element, in no group and bound to nothing.
    pub const fn new(name: &'static str, class: Class, value_type: Type, description: &'static str) -> Self {
        Self {
            project: "",
            framework: "",
            component: "",
            name,
            description,
            verbosity: 1,
            class,
            value_type,
            enumerators: &[],
            elements: &[],
            binding: Binding::NONE,
            objects: 1,
            flags: Flags::empty(),
        }
    }

    /// Makes it a component's, which is invalidated with its group.
    pub const fn in_component(self, framework: &'static str, component: &'static str) -> Self {
        Self { framework, component, ..self.with(Flags::INVALID_WITH_GROUP) }
    }

    /// Adds `flags`.
    pub const fn with(self, flags: Flags) -> Self {
        Self { flags: self.flags.union(flags), ..self }
    }

    /// Framework, component and name, joined by underscores.
    pub fn full_name(&self) -> impl fmt::Display + use<> {
        Dump(*self, Form::Name)
    }

    /// Up to three lines for a person, as `ompi_info` prints them.
    pub fn readable(&self) -> impl fmt::Display + use<> {
        Dump(*self, Form::Readable)
    }

    /// One `mca:` line for each fact, as `ompi_info --parsable` prints them.
    pub fn parsable(&self) -> impl fmt::Display + use<> {
        Dump(*self, Form::Parsable)
    }

    pub(super) fn name_pieces(&self) -> impl Iterator<Item = &'static str> + use<> {
        joined([self.framework, self.component, self.name])
    }

    pub(super) fn count(&self) -> usize {
        self.elements.len().max(1)
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let rules = [
            (self.name_pieces().next().is_some(), "a variable has a name"),
            (self.class.allows(self.value_type), "the variable's class does not allow its type"),
            ((1..=9).contains(&self.verbosity), "verbosity is from 1 to 9"),
            (Flags::all().contains(self.flags), "the variable has flags that mean nothing"),
            (self.objects > 0, "a variable has values for at least one object"),
        ];
        rules.into_iter().try_for_each(|(holds, rule)| holds.then_some(()).ok_or(Error::BadParameter(rule)))
    }
}

/// The parts that are present, with underscores between them.
pub(super) fn joined(parts: [&str; 3]) -> impl Iterator<Item = &str> {
    parts.into_iter().filter(|part| !part.is_empty()).flat_map(|part| ["_", part]).skip(1)
}

#[derive(Clone, Copy)]
enum Form {
    Name,
    Readable,
    Parsable,
}

struct Dump(Definition, Form);

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.1 {
            Form::Name => self.0.name_pieces().try_for_each(|piece| f.write_str(piece)),
            Form::Readable => readable(&self.0, f),
            Form::Parsable => parsable(&self.0, f),
        }
    }
}

fn readable(variable: &Definition, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let (name, value_type, class) = (variable.full_name(), variable.value_type.name(), variable.class.name());
    writeln!(f, "performance \"{name}\" (type: {value_type}, class: {class})")?;
    if !variable.description.is_empty() {
        writeln!(f, "{}", variable.description)?;
    }
    for (index, (value, label)) in variable.enumerators.iter().enumerate() {
        write!(f, "{}{value}|{label}", if index == 0 { "Values: " } else { ", " })?;
    }
    if variable.enumerators.is_empty() { Ok(()) } else { f.write_char('\n') }
}

fn parsable(variable: &Definition, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let component = if variable.component.is_empty() { "base" } else { variable.component };
    let mut line = |fact: fmt::Arguments<'_>| {
        writeln!(f, "mca:{}:{component}:pvar:{}:{fact}", variable.framework, variable.full_name())
    };
    line(format_args!("class:{}", variable.class.name()))?;
    for (name, flag) in
        [("read-only", Flags::READ_ONLY), ("continuous", Flags::CONTINUOUS), ("atomic", Flags::ATOMIC)]
    {
        line(format_args!("{name}:{}", variable.flags.contains(flag)))?;
    }
    if !variable.description.is_empty() {
        line(format_args!("help:{}", variable.description))?;
    }
    for (value, label) in variable.enumerators {
        line(format_args!("enumerator:value:{value}:{label}"))?;
    }
    line(format_args!("type:{}", variable.value_type.name()))
}
