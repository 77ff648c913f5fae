//! Frames, and the memory that carries them: transmit buffers, receive batches and rings.

pub(crate) mod argument_type;
pub(crate) mod buffer;
pub(crate) mod frame;
pub(crate) mod head;
pub(crate) mod ring;

/// Each pair of peers has two ordered streams in each direction, and neither may block the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Frames that may be answered. The receiver leaves one waiting until its answer has room.
    Request = 0,
    /// Frames that need no room to be handled, so the lane always drains: replies and collectives.
    Reply = 1,
}

impl Lane {
    /// Both lanes, in the order of their indices.
    pub const BOTH: [Self; 2] = [Self::Request, Self::Reply];
}
