//! Checking that a message was sent with the argument type that its handler takes.
//!
//! Registering a handler gives its type a [`TypeCode`], which the returned [`Handler`](crate::Handler) puts
//! into spare bits of each frame's header. The receiver compares that with its own handler's code, once for a
//! run of equal headers. Firmware has no room for type names, so it sends no codes and checks none.

use crate::wire::frame::LENGTH_BITS;
use core::fmt;

const IS_CHECKED: bool = cfg!(not(target_os = "none"));
const NAME_BYTES_MAX: usize = if IS_CHECKED { 47 } else { 0 };

/// A hash of a type's name, in the bits that it has in a header. Two types have the same one with a chance of
/// 1 in 32,767.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TypeCode(pub u32);

impl TypeCode {
    /// What the library's own frames and a [`Handler::at`](crate::Handler::at) carry. Any handler takes it.
    pub const UNCHECKED: Self = Self(0);
}

/// What a registered handler takes.
#[derive(Clone, Copy)]
pub(crate) struct ArgumentType([(TypeCode, &'static str); IS_CHECKED as usize]);

impl ArgumentType {
    #[inline]
    pub fn of<A: ?Sized>() -> Self {
        let code = || {
            TypeCode((1 + crate::base::type_name::hash_of::<A>() % (u32::MAX >> LENGTH_BITS)) << LENGTH_BITS)
        };
        Self(core::array::from_fn(|_| (code(), core::any::type_name::<A>())))
    }

    #[inline(always)]
    pub fn code(&self) -> TypeCode {
        self.0.first().map_or(TypeCode::UNCHECKED, |&(code, _)| code)
    }

    #[inline]
    pub fn name(&self) -> &'static str {
        self.0.first().map_or("", |&(_, name)| name)
    }

    /// The part of the name that a refusal carries, in at most `room` bytes.
    pub fn name_to_send(&self, room: usize) -> &'static [u8] {
        let name = self.name();
        let first = name.len().saturating_sub(room.min(NAME_BYTES_MAX));
        (first..).find_map(|start| name.get(start..)).unwrap_or_default().as_bytes()
    }

    #[inline(always)]
    pub fn admits(&self, sent: TypeCode) -> bool {
        !IS_CHECKED || sent == self.code() || sent == TypeCode::UNCHECKED
    }
}

/// The name of a type on another rank, or its last 47 bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TypeName {
    bytes: [u8; NAME_BYTES_MAX],
    len: u8,
}

impl TypeName {
    pub(crate) fn new(name: &[u8]) -> Self {
        let (mut bytes, len) = ([0; NAME_BYTES_MAX], name.len().min(NAME_BYTES_MAX));
        bytes[..len].copy_from_slice(&name[..len]);
        Self { bytes, len: len as u8 }
    }

    /// The name, as `core::any::type_name` gave it there.
    pub fn as_str(&self) -> &str {
        self.bytes[..self.len.into()].utf8_chunks().next().map_or("", |chunk| chunk.valid())
    }
}

impl fmt::Display for TypeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for TypeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_their_small_arrays_all_have_different_codes() {
        macro_rules! codes {
            ($($type:ty),*) => {[$(
                ArgumentType::of::<$type>(), ArgumentType::of::<[$type; 2]>(), ArgumentType::of::<[$type; 3]>(),
                ArgumentType::of::<[$type; 4]>(), ArgumentType::of::<[$type; 8]>(), ArgumentType::of::<[$type]>()
            ),*]};
        }
        let types = codes!(u8, i8, u16, i16, u32, i32, u64, i64, u128, i128, usize, isize, f32, f64, ());
        for (index, one) in types.iter().enumerate() {
            for other in &types[..index] {
                assert!(!one.admits(other.code()), "{} and {}", one.name(), other.name());
            }
        }
    }

    #[test]
    fn a_long_name_keeps_its_end_and_is_cut_between_characters() {
        struct Ééééééééééééééééééééééééééééééé<T>(T);
        let sent = ArgumentType::of::<Ééééééééééééééééééééééééééééééé<u8>>().name_to_send(usize::MAX);
        assert_eq!(TypeName::new(sent).as_str(), "é".repeat(21) + "<u8>");
    }
}
