//! Reliable delivery over lossy links.
