//! The window transport.
