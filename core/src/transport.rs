//! The contract between the core and a driver.

use crate::observe::Meters;
use crate::region::RegionId;
use crate::window::{Batch, Window};
use crate::{Atomic, Error, Name, Peer, Rank, Span};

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
    /// Frames have arrived. The core calls [`Transport::release`] before it receives again.
    Frames(Batch),
    /// A peer is gone for good. Every survivor hears this, whether or not it ever talked to the peer,
    /// after the frames that did arrive. The driver no longer touches memory lent for that peer.
    Lost(Peer),
    /// The [`Local::Lent`] source of a put has been read. A driver may leave this out.
    SourceRead(Ticket),
    /// A transfer has ended. For [`Local::Bounced`] the span holds the data, until the next `receive`.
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

/// Whether a peer's segment can be reached by loads and stores.
#[derive(Clone, Copy, Debug)]
pub enum Mapping {
    /// It lies here, until the transport is dropped.
    Mapped(Span),
    /// Ask again. The endpoint is woken when the answer is known.
    Pending,
    /// It never will be.
    Unmapped,
}

/// Names one offloaded transfer in the events about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub(crate) operation: u32,
    pub(crate) position: u64,
}

/// The caller's side of an offloaded transfer.
#[derive(Clone, Copy, Debug)]
pub enum Local {
    /// Memory that stays valid until the transfer has ended.
    Lent(Span),
    /// A put's source, valid only during the call, of at most one frame's payload.
    Copied(Span),
    /// A get of this many bytes, at most one frame's payload, into a buffer of the driver's.
    Bounced(usize),
}

/// A contiguous put or get of at least one byte, which a driver may carry out itself. It is ordered
/// against nothing. The target's driver checks it against what [`Transport::expose`] told it.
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
pub enum Offload {
    /// It will end in one [`Event::Finished`], or in the peer's [`Event::Lost`].
    Started,
    /// Offer it again later.
    Full,
    /// Send it as frames.
    Declined,
}

/// Carries frames reliably, and in order for each peer and lane. No method blocks, and once a peer is
/// connected none allocates.
///
/// A published frame leaves within about a millisecond, if the peer has room, even if the core never
/// calls again. Whatever turns a refusal into success wakes an armed endpoint.
///
/// # Safety
/// The memory of a window stays valid until the driver replaces or closes that window, and a batch's
/// until it is released; both start at multiples of 16, and nobody else writes a window's room or a
/// published frame. A span that the core passes in is used only for as long as its method says.
///
/// The spans that these methods give out have no lifetime, so other code gets the driver only as a
/// [`Guarded`](crate::driver::Guarded).
#[allow(unsafe_code)]
pub unsafe trait Transport: Send {
    /// Describes the driver that reaches `peer`. Every peer has the same `payload_bytes_max`.
    fn capabilities(&self, peer: Peer) -> Capabilities;

    /// The entry of `name`, whose rank exists, in the table of peers: the same one until it is forgotten, and below
    /// [`Config::peers_max`](crate::Config::peers_max). An endpoint that does not exist is later lost.
    fn resolve(&mut self, name: Name) -> Result<Peer, Error> {
        if name.endpoint == 0 { Ok(name.rank.into()) } else { Err(Error::Unsupported) }
    }

    /// The core has heard of the peer's loss, and holds nothing of it any more. True if it was a freed
    /// endpoint, whose entry the driver has cleared and may give to another.
    fn forget(&mut self, _peer: Peer) -> bool {
        false
    }

    /// The name of a peer that was resolved, or that this driver has reported.
    fn name(&self, peer: Peer) -> Name {
        Rank(peer.0).into()
    }

    /// Gives `window`, which is this peer's and lane's, room for at least
    /// [`frame_bytes_max`](crate::driver::frame_bytes_max) of `payload_bytes` or of its inline limit,
    /// whichever is less. Returns false if there is no such room now, as while connecting.
    ///
    /// True also promises that the next [`lend_payload`](Self::lend_payload) on this lane succeeds, if it
    /// is for this peer and at most `payload_bytes`.
    fn lend(&mut self, peer: Peer, lane: Lane, payload_bytes: usize, window: &mut Window) -> bool;

    /// Lends pool memory, at a multiple of 16, for a payload over the window's inline limit, with its
    /// offset in the pool, if there is any now. The lane's next frame will be a pooled one.
    fn lend_payload(&mut self, _peer: Peer, _lane: Lane, _bytes: usize) -> Option<(u32, Span)> {
        None
    }

    /// A frame was published while the window's [`Bell`](crate::driver::Bell) was zero.
    fn notify(&mut self, peer: Peer, lane: Lane, window: &mut Window);

    /// The next event of this round, or `None` to end it. A round offers each peer's lanes at most once.
    fn receive(&mut self) -> Option<Event>;

    /// Takes back the batch that `receive` last gave.
    fn release(&mut self, batch: &Batch, consumed: Consumed);

    /// The peer sent a malformed frame, so the core takes no more from it. The driver stops touching
    /// memory lent for that peer, and lets the peer know if it can.
    fn cut_off(&mut self, _peer: Peer) {}

    /// Where to keep the driver's own counts, until it is dropped. Set-up may call this twice: the last holds.
    fn count_into(&mut self, _meters: Meters) {}

    /// Prepares for sleep, and starts a new round. Whatever that round misses will wake the platform.
    /// Returns the nanoseconds within which the driver must be polled in any case.
    fn arm(&mut self) -> Option<u64> {
        None
    }

    /// Ends what `arm` began, whether or not the endpoint slept.
    fn disarm(&mut self) {}

    /// Zeroed memory for this endpoint's segment that peers can map, valid until the transport is
    /// dropped. With `None` the core takes it from its own storage.
    fn create_segment(&mut self, _bytes: usize) -> Result<Option<Span>, Error> {
        Ok(None)
    }

    /// Frees what [`create_segment`](Self::create_segment) gave, because the attach has failed. No peer has
    /// been told to map it.
    fn destroy_segment(&mut self) {}

    /// Where the segment of `peer`, which has been attached, is mapped.
    fn map(&mut self, _peer: Peer) -> Mapping {
        Mapping::Unmapped
    }

    /// `bytes` of zeroed memory, on a page, that every rank of the job maps, for the world's collectives. It is
    /// [`Mapping::Unmapped`] on all ranks or on none.
    fn meeting_place(&mut self, _bytes: usize) -> Mapping {
        Mapping::Unmapped
    }

    /// Wakes `peer`, if it is armed, so that it sees what this rank has stored in the meeting place. Both have
    /// mapped that, and one of them is rank 0.
    fn wake(&mut self, _peer: Peer) {}

    /// Peers may now reach `memory` as `region`, until it is concealed or the transport dropped.
    fn expose(&mut self, _region: RegionId, _memory: Span) -> Result<(), Error> {
        Ok(())
    }

    /// The region is gone: on return the driver no longer touches it, and refuses its key. This alone may block:
    /// while a device finishes with a lent span that lies in the region.
    fn conceal(&mut self, _region: RegionId) {}

    /// Offers a put or a get to the driver.
    fn offload(&mut self, _transfer: &Transfer) -> Offload {
        Offload::Declined
    }

    /// Whether transfers to `peer` are refused only until the driver has a key that it has asked for.
    fn awaits_key(&mut self, _peer: Peer) -> bool {
        false
    }

    /// Offers a driver with [`Features::NIC_ATOMICS`] an `Add` or a `CompareSwap`, for any peer, this endpoint
    /// included. `get` fetches the old value, or none of it if its local side is empty. For one location, every
    /// endpoint's driver declines, or none does.
    fn offload_atomic(&mut self, _get: &Transfer, _atomic: Atomic<u64>) -> Offload {
        Offload::Declined
    }

    /// Another driver has lost the peer, so its atomics here end with no event, and touch no lent memory.
    fn abandon_atomics(&mut self, _peer: Peer) {}
}
