//! The user's handle, and what it is made from.

pub(crate) mod bundle;
pub(crate) mod wait;

use crate::am::handler::{ErrorHandler, Handlers};
use crate::am::kept::KeptPool;
use crate::am::state::States;
use crate::base::error::at_most;
use crate::base::storage::{Owned, fill_in, unsize};
use crate::coll::Teams;
use crate::driver::{Channel, Guarded, Platform};
use crate::memory::gpu::Opened;
use crate::memory::region::Regions;
use crate::peer::PeerTable;
use crate::peer::translation::{TagFilter, Translations};
use crate::rma::Transfers;
use crate::rma::counter::Counters;
use crate::{ARGUMENTS_MAX, Capabilities, Destination, Error, Name, Rank, Storage, Tag};

/// The shape of an endpoint, fixed when it is made.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// This endpoint's rank.
    pub rank: Rank,
    /// How many ranks the job has.
    pub size: u32,
    /// This endpoint's number on its rank.
    pub endpoint: u32,
    /// Entries in the table of peers: the ranks, and any other endpoints that this one talks to.
    pub peers_max: u32,
    /// Handler slots, up to 256.
    pub handlers_max: usize,
    /// Values that [`Endpoint::store`] can hold.
    pub states_max: usize,
    /// Regions beside the segment, up to 4,095.
    pub regions_max: usize,
}

impl Config {
    /// A rank's default endpoint, with a host's tables, that talks only to other default endpoints.
    pub const fn new(rank: Rank, size: u32) -> Self {
        Self {
            rank,
            size,
            endpoint: 0,
            peers_max: size,
            handlers_max: 256,
            states_max: 256,
            regions_max: 255,
        }
    }
}

/// How much one message can carry. The limits are the same for every peer, and never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// 32-bit arguments.
    pub arguments_max: usize,
    /// Handler slots.
    pub handlers_max: usize,
    /// The payload of a Medium request, and of any reply.
    pub medium_bytes_max: usize,
    /// The payload of a Long request.
    pub long_bytes_max: usize,
}

/// The parts of an endpoint that a running handler reaches through its token.
pub(crate) struct Shared {
    // First, so that the driver stops before any memory that it was lent is freed.
    pub peer_table: PeerTable,
    pub platform: Owned<dyn Platform>,
    // Before the regions, so that no copy outlasts one.
    pub devices: Opened,
    pub regions: Regions,
    pub kept: KeptPool,
    pub translations: Translations,
    /// What the last handler that failed returned.
    pub failure: Error,
}

/// One rank's handlers, queues and memory: all that a program calls.
///
/// It can be sent to another thread, handlers and all. Handlers run only inside its own methods. After a
/// panic has unwound out of one of them, any call that would poll panics too.
// Endpoints of different threads share no cache line.
#[cfg_attr(not(target_os = "none"), repr(align(128)))]
pub struct Endpoint {
    // Handlers and their state may hold kept messages, so they are dropped before the pool.
    pub(crate) handlers: Handlers,
    pub(crate) error_handler: Option<ErrorHandler>,
    pub(crate) counters: Counters,
    pub(crate) states: States,
    pub(crate) shared: Shared,
    pub(crate) transfers: Transfers,
    pub(crate) teams: Teams,
    pub(crate) storage: Storage,
    pub(crate) spins: u32,
    pub(crate) pauses: u32,
    /// Batches in a row that ended for lack of requests, none of which was answered.
    pub(crate) unanswered_batches: u32,
    /// Losses that `wait_until` has yet to report.
    pub(crate) news: u32,
    pub(crate) setbacks: u32,
    pub(crate) tag_filter: TagFilter,
    /// Inside start-up or attach, where a request waits for its handler to be registered.
    pub(crate) defers_unregistered: bool,
    /// The last poll spent its budget before the driver's round had ended.
    pub(crate) mid_round: bool,
    /// Set while the user's code may be running inside a call, and so left set by a panic.
    pub(crate) entered: bool,
}

impl Endpoint {
    /// An endpoint for active messages alone. [`enable_transfers`](Self::enable_transfers) and
    /// [`enable_collectives`](Self::enable_collectives) add the rest; an image that does not call them
    /// does not link their code.
    pub fn new<T: Channel + 'static>(
        mut storage: Storage,
        config: &Config,
        transport: impl Into<Guarded<T>>,
        platform: impl Platform + 'static,
    ) -> Result<Self, Error> {
        let (transport, platform) = (storage.own(transport.into().0)?, storage.own(platform)?);
        let mut endpoint = Self::blank(storage, config, unsize!(transport), unsize!(platform));
        endpoint.init(config).map(|()| endpoint)
    }

    /// As [`new`](Self::new), for firmware: the endpoint lies in `storage` and not on the stack. It is never
    /// dropped, even after an error here, so the code for that is not linked.
    #[inline(always)]
    pub fn new_static<T: Channel + 'static>(
        mut storage: Storage,
        config: &Config,
        transport: impl Into<Guarded<T>>,
        platform: impl Platform + 'static,
    ) -> Result<&'static mut Self, Error> {
        let (transport, platform) = (storage.own(transport.into().0)?, storage.own(platform)?);
        let place = storage.reserve()?;
        let endpoint = place.write(Self::blank(storage, config, unsize!(transport), unsize!(platform)));
        endpoint.init(config).map(|()| endpoint)
    }

    /// An endpoint with no tables yet. It cannot fail, so it is built in place.
    #[inline(always)]
    fn blank(
        storage: Storage,
        config: &Config,
        transport: Owned<dyn Channel>,
        platform: Owned<dyn Platform>,
    ) -> Self {
        Self {
            handlers: Owned::default().into(),
            error_handler: None,
            counters: Counters::default(),
            states: Owned::default(),
            shared: Shared {
                peer_table: PeerTable::blank(transport),
                platform,
                devices: Opened::default(),
                regions: Regions::blank(Name { rank: config.rank, endpoint: config.endpoint }),
                kept: KeptPool::default(),
                translations: Translations::default(),
                failure: Error::Unsupported,
            },
            transfers: Transfers::default(),
            teams: Teams::default(),
            storage,
            spins: 0,
            pauses: 1,
            unanswered_batches: 0,
            news: 0,
            setbacks: 0,
            tag_filter: TagFilter::new(Tag::ALL, false),
            defers_unregistered: false,
            mid_round: false,
            entered: false,
        }
    }

    #[inline(never)]
    fn init(&mut self, config: &Config) -> Result<(), Error> {
        at_most(config.handlers_max, 256)?;
        if config.rank.0 >= config.size {
            return Err(Error::NoSuchRank { rank: config.rank.0, size: config.size });
        }
        let storage = &mut self.storage;
        self.spins = self.shared.platform.spins();
        self.pauses = self.shared.platform.pauses().into();
        fill_in(&mut self.handlers, storage.table(config.handlers_max, |_| None)?.into());
        fill_in(&mut self.states, storage.table(config.states_max, |_| None)?);
        self.shared.peer_table.init(storage, config)?;
        self.shared.regions.init(storage, config.regions_max)
    }

    /// Lets this endpoint talk to endpoints other than ranks' default ones. A platform calls it before any traffic.
    #[doc(hidden)]
    #[cfg(not(target_os = "none"))]
    pub fn set_directory(&mut self, directory: impl crate::driver::Directory + 'static) -> Result<(), Error> {
        self.shared.peer_table.directory = Some(unsize!(self.storage.own(directory)?));
        Ok(())
    }

    /// This rank.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.name().rank
    }

    /// How many ranks the job has.
    #[inline]
    pub fn size(&self) -> u32 {
        self.shared.peer_table.size
    }

    /// Every rank of the job, in order.
    pub fn ranks(&self) -> impl Iterator<Item = Rank> + use<> {
        (0..self.size()).map(Rank)
    }

    /// The rank `distance` places on from this one, around the ring of all ranks.
    pub fn neighbour(&self, distance: i64) -> Rank {
        let size = i64::from(self.size());
        Rank((i64::from(self.rank().0) + distance % size).rem_euclid(size) as u32)
    }

    /// How much one message can carry.
    pub fn limits(&self) -> Limits {
        let medium_bytes_max = self.shared.peer_table.payload_bytes_max;
        let long_bytes_max = self.transfers.long_bytes_max().max(medium_bytes_max);
        Limits {
            arguments_max: ARGUMENTS_MAX,
            handlers_max: self.handlers.len(),
            medium_bytes_max,
            long_bytes_max,
        }
    }

    /// The driver that reaches `peer`, and what it can do.
    pub fn capabilities(&mut self, peer: impl Destination) -> Result<Capabilities, Error> {
        let (peer, _) = peer.route(self)?;
        self.shared.peer_table.live(peer)?;
        Ok(self.shared.peer_table.transport.capabilities(peer))
    }

    /// Nanoseconds on the platform's clock, which in a simulation is virtual.
    pub fn now(&self) -> u64 {
        self.shared.platform.now()
    }

    /// Ends this endpoint's present or next sleep, from any thread, so that a wait looks at its condition.
    pub fn waker(&self) -> core::task::Waker {
        self.shared.platform.waker()
    }

    /// Ends every rank of the job with `status`.
    pub fn abort(&mut self, status: u8) -> ! {
        self.shared.platform.abort(status, None)
    }

    /// Runs `work`, which may call the user's code or touch a buffer that a blocked call has borrowed.
    /// Such a borrow ends early if a panic unwinds through its call, so nothing is run after one.
    #[inline(always)]
    pub(crate) fn enter<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        assert!(!self.entered, "the endpoint is unusable after a panic in one of its calls");
        self.entered = true;
        let result = work(self);
        self.entered = false;
        result
    }
}
