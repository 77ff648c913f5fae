//! Performance variables.
