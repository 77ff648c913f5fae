//! RLOG trace records.
