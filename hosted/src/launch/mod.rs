//! How processes become ranks: the launcher, the protocols by which a rank talks to one, and joining without one.

pub(crate) mod bootstrap;
pub mod launcher;
pub(crate) mod pmi;
