//! amring's C interface.
