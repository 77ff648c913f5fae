//! What every layer is made of: errors, names, numbers, raw memory and fixed tables.

pub(crate) mod error;
#[cfg(loom)]
pub(crate) mod model;
pub(crate) mod name;
pub(crate) mod number;
pub(crate) mod span;
pub(crate) mod storage;
pub(crate) mod type_name;
pub(crate) mod worklist;
