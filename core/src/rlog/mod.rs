//! RLOG trace records.

pub mod record;
