//! The contract that every driver has: carrying frames.

use super::{Meters, Rma, SharedMap, Ticket};
use crate::wire::Lane;
use crate::wire::buffer::{RxBatch, TxBuffer};
use crate::{Error, Name, Peer, Span};

bitflags::bitflags! {
    /// What a transport does beyond carrying frames.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Features: u32 {
        /// Put, get and atomics on a segment are the caller's own loads and stores.
        const DIRECT = 1;
        /// The driver moves the data of puts and gets itself, with no copy into frames.
        const OFFLOAD = 2;
        /// The target's NIC runs the atomics that are meant for it. Every peer of every rank has this, or none.
        const NIC_ATOMICS = 4;
    }
}

/// What a transport is and can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// The driver's name.
    pub name: &'static str,
    /// The longest payload of one frame. The core uses no more than 128 KiB − 1.
    pub payload_bytes_max: usize,
    /// What it does beyond carrying frames.
    pub features: Features,
}

/// Something that a driver reports.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// Frames have arrived. The core calls [`Channel::release`] before it receives again.
    Frames(RxBatch),
    /// A peer is gone for good. Every survivor hears this, whether or not it ever talked to the peer,
    /// after the frames that did arrive. The driver no longer touches zero-copy memory for that peer.
    Lost(Peer),
    /// The [zero-copy](super::Local::ZeroCopy) source of a put has been read. A driver may leave this out.
    SourceRead(Ticket),
    /// A transfer has ended. For [`Local::Bounce`](super::Local::Bounce) the span holds the data, until the next
    /// `receive`.
    Finished(Ticket, Result<Span, Error>),
}

/// How much of a batch the core handled. The rest is offered again in a later round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Consumed {
    /// The length of the handled frames.
    pub bytes: usize,
    /// How many of them had pooled payloads.
    pub pooled: u32,
}

/// Carries frames reliably, and in order for each peer and lane. No method blocks, and once a peer is
/// connected none allocates.
///
/// A published frame leaves within about a millisecond, if the peer has room, even if the core never
/// calls again. Whatever turns a refusal into success wakes an armed endpoint.
///
/// # Safety
/// The memory of a transmit buffer stays valid until the driver replaces or closes that buffer, and a receive
/// batch's until it is released. Both start at multiples of 16, and nobody else writes a buffer's room or a
/// published frame.
///
/// The spans that these methods give out have no lifetime, so other code gets the driver only as a
/// [`Guarded`](super::Guarded).
#[doc(alias = "Transport", alias = "conduit", alias = "iface", alias = "btl")]
#[allow(unsafe_code)]
pub unsafe trait Channel: Send {
    /// Describes the driver that reaches `peer`. Every peer has the same `payload_bytes_max`.
    fn capabilities(&self, peer: Peer) -> Capabilities;

    /// Gives `buffer`, which is this peer's and lane's, room for at least
    /// [`frame_bytes_max`](super::frame_bytes_max) of `payload_bytes` or of its inline limit,
    /// whichever is less. Returns false if there is no such room now, as while connecting.
    ///
    /// True also promises that the next [`reserve_payload`](Self::reserve_payload) on this lane succeeds, if it
    /// is for this peer and at most `payload_bytes`.
    fn reserve(&mut self, peer: Peer, lane: Lane, payload_bytes: usize, buffer: &mut TxBuffer) -> bool;

    /// Reserves pool memory, at a multiple of 16, for a payload over the buffer's inline limit, and gives its
    /// offset in the pool too. The lane's next frame will be a pooled one. A driver with no pool gives `None`.
    fn reserve_payload(&mut self, peer: Peer, lane: Lane, bytes: usize) -> Option<(u32, Span)>;

    /// A frame was published while the buffer's [`Doorbell`](super::Doorbell) was zero.
    fn kick(&mut self, peer: Peer, lane: Lane, buffer: &mut TxBuffer);

    /// The next event of this round, or `None` to end it. A round offers each peer's lanes at most once.
    fn receive(&mut self) -> Option<Event>;

    /// Takes back the batch that `receive` last gave.
    fn release(&mut self, batch: &RxBatch, consumed: Consumed);

    /// The peer sent a malformed frame, so the core takes no more from it. The driver stops touching
    /// zero-copy memory for that peer, and lets the peer know if it can.
    fn disconnect(&mut self, peer: Peer);

    /// The core has heard of the peer's loss, and holds nothing of it any more. True if it was a freed
    /// endpoint, whose entry the driver has cleared and the [`Directory`] may give to another.
    fn forget(&mut self, peer: Peer) -> bool;

    /// Where to keep the driver's own counts, until it is dropped. Set-up may call this twice: the last holds.
    fn count_into(&mut self, meters: Meters);

    /// Prepares for sleep, and starts a new round. Whatever that round misses will wake the platform.
    /// Returns the nanoseconds within which the driver must be polled in any case.
    fn arm(&mut self) -> Option<u64>;

    /// Ends what `arm` began, whether or not the endpoint slept.
    fn disarm(&mut self);

    /// The driver itself, if it can move the data of puts and gets.
    fn rma(&mut self) -> Option<&mut dyn Rma>;

    /// The driver itself, if it can map peers' memory.
    fn shared_map(&mut self) -> Option<&mut dyn SharedMap>;
}

/// Numbers the peers that are not ranks' default endpoints. An endpoint and all its drivers share one numbering.
/// Without a directory, an endpoint talks only to ranks.
pub trait Directory: Send {
    /// The entry of `name`, whose rank exists: the same one until it is forgotten, and below
    /// [`Config::peers_max`](crate::Config::peers_max). An endpoint that does not exist is later lost.
    fn resolve(&mut self, name: Name) -> Result<Peer, Error>;

    /// The name of a peer that was resolved, or that a driver has reported.
    fn name(&self, peer: Peer) -> Name;
}
