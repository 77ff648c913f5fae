//! The memory that operations name: ranges, the caller's buffers, regions and the segment, and GPU memory.

pub(crate) mod gpu;
pub(crate) mod payload;
pub(crate) mod range;
pub(crate) mod region;
