//! The number types and operators that atomics and reductions share.

use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

/// A way to combine two numbers. Integers wrap, and floats have no bitwise operators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// The sum.
    Add,
    /// The product.
    Multiply,
    /// The lesser. A NaN loses to any number.
    Min,
    /// The greater. A NaN loses to any number.
    Max,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
}

/// A number type on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum NumberType {
    U32,
    I32,
    U64,
    I64,
    F32,
    F64,
}

impl NumberType {
    #[inline]
    pub(crate) const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    #[inline]
    pub(crate) const fn bytes(self) -> usize {
        if matches!(self, Self::U32 | Self::I32 | Self::F32) { 4 } else { 8 }
    }
}

pub(crate) const NO_FLOAT_BITS: crate::Error = crate::Error::Invalid("floats have no bitwise operations");

/// Cannot be named outside the crate, so that `unsafe` code here can trust the traits that need it.
pub trait Sealed {}

/// A 32- or 64-bit integer or float.
pub trait Number: Sealed + Copy + FromBytes + IntoBytes + Immutable + Send + 'static {
    #[doc(hidden)]
    const TYPE: NumberType;

    #[doc(hidden)]
    fn combine(self, operator: Operator, other: Self) -> Self;

    #[doc(hidden)]
    fn subtract(self, other: Self) -> Self;

    #[doc(hidden)]
    fn to_word(self) -> u64;

    #[doc(hidden)]
    fn from_word(word: u64) -> Self;
}

macro_rules! integers {
    ($($number:ty: $name:ident, $unsigned:ty);*) => {$(
        impl Sealed for $number {}

        impl Number for $number {
            const TYPE: NumberType = NumberType::$name;

            #[inline(always)]
            fn combine(self, operator: Operator, other: Self) -> Self {
                match operator {
                    Operator::Add => self.wrapping_add(other),
                    Operator::Multiply => self.wrapping_mul(other),
                    Operator::Min => self.min(other),
                    Operator::Max => self.max(other),
                    Operator::And => self & other,
                    Operator::Or => self | other,
                    Operator::Xor => self ^ other,
                }
            }

            #[inline]
            fn subtract(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }

            #[inline]
            fn to_word(self) -> u64 {
                (self as $unsigned).into()
            }

            #[inline]
            fn from_word(word: u64) -> Self {
                word as Self
            }
        }
    )*};
}
integers!(u32: U32, u32; i32: I32, u32; u64: U64, u64; i64: I64, u64);

macro_rules! floats {
    ($($number:ty: $name:ident, $unsigned:ty);*) => {$(
        impl Sealed for $number {}

        impl Number for $number {
            const TYPE: NumberType = NumberType::$name;

            #[inline(always)]
            fn combine(self, operator: Operator, other: Self) -> Self {
                match operator {
                    Operator::Add => self + other,
                    Operator::Multiply => self * other,
                    Operator::Min => self.min(other),
                    Operator::Max => self.max(other),
                    // Refused before they get here.
                    Operator::And | Operator::Or | Operator::Xor => self,
                }
            }

            #[inline]
            fn subtract(self, other: Self) -> Self {
                self - other
            }

            #[inline]
            fn to_word(self) -> u64 {
                self.to_bits().into()
            }

            #[inline]
            fn from_word(word: u64) -> Self {
                Self::from_bits(word as $unsigned)
            }
        }
    )*};
}
floats!(f32: F32, u32; f64: F64, u64);
