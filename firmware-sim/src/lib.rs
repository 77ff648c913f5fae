//! A deterministic simulator that runs all ranks of an amring job in one process.
