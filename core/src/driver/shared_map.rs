//! The contract of a driver whose peers share memory.

use crate::{Error, Peer, Span};

/// Whether a peer's segment can be reached by loads and stores.
#[derive(Clone, Copy, Debug)]
pub enum Mapping {
    /// It lies here, until the driver is dropped.
    Mapped(Span),
    /// Ask again. The endpoint is woken when the answer is known.
    Pending,
    /// It never will be.
    Unmapped,
}

/// Memory that peers on one host reach by loads and stores.
///
/// # Safety
/// A span that it gives out stays mapped for as long as its method says.
#[doc(alias = "PSHM")]
#[allow(unsafe_code)]
pub unsafe trait SharedMap {
    /// Zeroed memory for this endpoint's segment that peers can map, valid until it is destroyed or the driver
    /// dropped. With `None` the core takes it from its own storage.
    fn create_segment(&mut self, bytes: usize) -> Result<Option<Span>, Error>;

    /// Frees what [`create_segment`](Self::create_segment) gave, because the attach has failed. No peer has
    /// been told to map it.
    fn destroy_segment(&mut self);

    /// Where the segment of `peer`, which has been attached, is mapped.
    fn map(&mut self, peer: Peer) -> Mapping;

    /// `bytes` of zeroed memory, on a page, that every rank of the job maps, for the world's collectives. It is
    /// [`Mapping::Unmapped`] on all ranks or on none.
    fn collective_area(&mut self, bytes: usize) -> Mapping;

    /// Wakes `peer`, if it is armed, so that it sees what this rank has stored in that area. Both have
    /// mapped it, and one of them is rank 0.
    fn wake(&mut self, peer: Peer);
}
