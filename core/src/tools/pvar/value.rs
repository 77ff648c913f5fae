//! The types of variables, and one element's value.

use core::ffi::c_ulong;
use core::fmt;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// The C type that a variable's elements have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Type {
    /// `int`.
    Int,
    /// `unsigned`.
    UnsignedInt,
    /// `unsigned long`.
    UnsignedLong,
    /// `unsigned long long`, the usual choice for a count.
    UnsignedLongLong,
    /// `size_t`.
    Size,
    /// Text, with one byte in each element.
    String,
    /// A version as text, likewise.
    VersionString,
    /// 0 or 1.
    Bool,
    /// `double`.
    Double,
    /// `long`.
    Long,
    /// `int32_t`.
    Int32,
    /// `uint32_t`.
    Uint32,
    /// `int64_t`.
    Int64,
    /// `uint64_t`.
    Uint64,
}

impl Type {
    /// The name that dumps use.
    pub fn name(self) -> &'static str {
        self.facts().0
    }

    /// The size of the C type, or 1 for text.
    pub fn bytes(self) -> usize {
        self.facts().1
    }

    fn facts(self) -> (&'static str, usize) {
        match self {
            Self::Int => ("int", 4),
            Self::UnsignedInt => ("unsigned_int", 4),
            Self::UnsignedLong => ("unsigned_long", size_of::<c_ulong>()),
            Self::UnsignedLongLong => ("unsigned_long_long", 8),
            Self::Size => ("size_t", size_of::<usize>()),
            Self::String => ("string", 1),
            Self::VersionString => ("version_string", 1),
            Self::Bool => ("bool", 1),
            Self::Double => ("double", 8),
            Self::Long => ("long", size_of::<c_ulong>()),
            Self::Int32 => ("int32_t", 4),
            Self::Uint32 => ("uint32_t", 4),
            Self::Int64 => ("int64_t", 8),
            Self::Uint64 => ("uint64_t", 8),
        }
    }

    /// Whether its values are read with [`Value::signed`].
    pub fn is_signed(self) -> bool {
        matches!(self, Self::Int | Self::Long | Self::Int32 | Self::Int64)
    }

    /// `value` as a C conversion to this type leaves it.
    pub(super) fn narrow(self, value: Value) -> Value {
        let spare = 64 - 8 * self.bytes();
        match self {
            Self::Bool => u64::from(value.0 != 0).into(),
            _ if self.is_signed() => (value.signed() << spare >> spare).into(),
            _ => Value(value.0 << spare >> spare),
        }
    }

    pub(super) fn add(self, a: Value, b: Value) -> Value {
        match self {
            Self::Double => (a.double() + b.double()).into(),
            _ => self.narrow(Value(a.0.wrapping_add(b.0))),
        }
    }

    pub(super) fn subtract(self, a: Value, b: Value) -> Value {
        match self {
            Self::Double => (a.double() - b.double()).into(),
            _ => self.narrow(Value(a.0.wrapping_sub(b.0))),
        }
    }

    /// For the types that a watermark can have.
    pub(super) fn is_less(self, a: Value, b: Value) -> bool {
        if self == Self::Double { a.double() < b.double() } else { a.0 < b.0 }
    }

    /// Shows a value of this type as a number.
    pub fn show(self, value: Value) -> impl fmt::Display {
        Shown(self, value)
    }
}

struct Shown(Type, Value);

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self(Type::Double, value) => value.double().fmt(f),
            Self(signed, value) if signed.is_signed() => value.signed().fmt(f),
            Self(_, value) => value.0.fmt(f),
        }
    }
}

/// One element of a variable: 64 bits, which the variable's [`Type`] says how to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct Value(u64);

impl Value {
    /// As an unsigned integer, a boolean or a byte of text.
    pub const fn unsigned(self) -> u64 {
        self.0
    }

    /// As a signed integer.
    pub const fn signed(self) -> i64 {
        self.0 as i64
    }

    /// As a `double`.
    pub const fn double(self) -> f64 {
        f64::from_bits(self.0)
    }
}

impl From<u64> for Value {
    fn from(value: u64) -> Self {
        Self(value)
    }
}

impl From<i64> for Value {
    fn from(value: i64) -> Self {
        Self(value as u64)
    }
}

impl From<f64> for Value {
    fn from(value: f64) -> Self {
        Self(value.to_bits())
    }
}
