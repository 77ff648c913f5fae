//! Recognising a Rust type by its name, which is all that two processes can compare.

/// A hash of the name of `T`. Crate names are left out, so two programs that share a source file agree.
pub(crate) fn hash_of<T: ?Sized>() -> u32 {
    let is_separator = |c: char| !(c.is_alphanumeric() || c == '_' || c == ':');
    let paths = core::any::type_name::<T>().split_inclusive(is_separator);
    let bytes = paths.flat_map(|path| path.split_once("::").map_or(path, |(_, rest)| rest).bytes());
    // FNV-1a.
    bytes.fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// The name of a type without the references, slices and arrays around it: `f64` for `&[[f64; 3]]`.
#[inline]
pub(crate) fn element_of(name: &str) -> &str {
    let start = name.bytes().position(|byte| !matches!(byte, b'&' | b'[')).unwrap_or(0);
    let end = name.bytes().position(|byte| matches!(byte, b';' | b']')).unwrap_or(name.len());
    &name[start..end]
}
