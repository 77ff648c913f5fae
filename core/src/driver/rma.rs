//! The contract of a driver that moves the data of puts and gets itself.

use super::RegionId;
use crate::{Atomic, Error, Peer, Span};

/// Names one posted transfer in the events about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub(crate) operation: u32,
    pub(crate) position: u64,
}

/// The caller's side of an posted transfer.
#[derive(Clone, Copy, Debug)]
pub enum Local {
    /// Memory that stays valid until the transfer has ended.
    ZeroCopy(Span),
    /// A put's source, valid only during the call, of at most one frame's payload.
    Inject(Span),
    /// A get of this many bytes, at most one frame's payload, into a buffer of the driver's.
    Bounce(usize),
}

/// A contiguous put or get of at least one byte, which a driver may carry out itself. It is ordered
/// against nothing. The target's driver checks it against what [`Rma::register`] told it.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// To hand back in the events about it.
    pub ticket: Ticket,
    /// The target.
    pub peer: Peer,
    /// A put, or else a get.
    pub is_put: bool,
    /// The target's region.
    pub region: RegionId,
    /// The first byte in it.
    pub offset: u64,
    /// The caller's side.
    pub local: Local,
}

/// A driver's answer to a [`Transfer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Posted {
    /// It will end in one [`Event::Finished`](super::Event::Finished), or in the peer's
    /// [`Event::Lost`](super::Event::Lost).
    Started,
    /// Offer it again later.
    Full,
    /// Send it as frames.
    Declined,
}

/// Remote memory access by the driver's own engine, with no copy into frames. Whatever it declines goes as frames.
///
/// # Safety
/// A span that the core passes in is used only for as long as its method says.
#[doc(alias = "RDMA")]
#[allow(unsafe_code)]
pub unsafe trait Rma {
    /// Peers may now reach `memory` as `region`, until it is deregistered or the driver dropped.
    fn register(&mut self, region: RegionId, memory: Span) -> Result<(), Error>;

    /// The region is gone: on return the driver no longer touches it, and refuses its rkey. This alone may block:
    /// while a device finishes with a zero-copy span that lies in the region.
    fn deregister(&mut self, region: RegionId);

    /// Offers a put or a get to the driver.
    fn post(&mut self, transfer: &Transfer) -> Posted;

    /// Whether transfers to `peer` are refused only until the driver has an rkey that it has asked for.
    fn awaits_rkey(&mut self, peer: Peer) -> bool;

    /// Offers a driver with [`Features::NIC_ATOMICS`](crate::Features::NIC_ATOMICS) an `Add` or a
    /// `CompareSwap`, for any peer, this endpoint included. `get` fetches the old value, or none of it if its local
    /// side is empty. For one location, every endpoint's driver declines, or none does.
    fn post_atomic(&mut self, get: &Transfer, atomic: Atomic<u64>) -> Posted;

    /// Another driver has lost the peer, so its atomics here end with no event, and touch no zero-copy memory.
    fn abandon_atomics(&mut self, peer: Peer);
}
