//! The table of peers, and putting one frame on its way to one of them.

mod credit;
#[cfg(not(target_os = "none"))]
pub(crate) mod recycle;
mod slot;
pub(crate) mod translation;

pub(crate) use crate::wire::head::Head;
pub(crate) use slot::Slot;

use crate::base::storage::{Owned, fill_in};
use crate::driver::{Channel, Lane, Mapping};
use crate::rma::PeerQueue;
use crate::tools::observe::{Gated, Observer, Tally};
use crate::wire::buffer::TxBuffer;
use crate::wire::frame::{PAYLOAD_BYTES_MAX, aligned, head_bytes};
use crate::{Config, Error, Name, Peer, Rank, Span, Storage};
use zerocopy::FromZeros;

/// All that the core knows of a peer. It starts as zeros, so a peer never used costs no memory.
#[derive(FromZeros)]
pub(crate) struct PeerState {
    pub tx_buffers: [TxBuffer; 2],
    /// The peer's segment, while operations may go straight to it. Otherwise empty.
    pub direct: Span,
    /// Its counts of traffic, set before any transmit buffer is open.
    pub tally: Tally,
    /// One more than the lowest translation that names it.
    pub translation: u32,
    pub lost: bool,
    /// `wait_until` has yet to report the loss.
    pub loss_is_news: bool,
    /// Requests may have been sent since the last flush.
    pub unflushed: bool,
    /// Whether it is in the list of peers that a flush of everything visits, and the next one there.
    pub listed: bool,
    pub next_listed: u32,
    pub queue: PeerQueue,
}

impl PeerState {
    /// Turns the user's fast paths away, so that the next operation looks at the rest of this state.
    pub fn close(&mut self) {
        self.tx_buffers[Lane::Request as usize].close();
        self.direct = Span::EMPTY;
    }
}

pub(crate) struct PeerTable {
    pub transport: Owned<dyn Channel>,
    #[cfg(not(target_os = "none"))]
    pub directory: Option<Owned<dyn crate::driver::Directory>>,
    pub peers: Gated<PeerState>,
    /// How many of the peers are ranks.
    pub size: u32,
    pub observer: Observer,
    pub payload_bytes_max: usize,
    /// One more than the first listed peer.
    pub first_listed: u32,
    reply_credit: credit::ReplyCredit,
    /// A slot that the user's code is filling, and the room that its transmit buffer had.
    held: Option<(Slot, usize)>,
    #[cfg(not(target_os = "none"))]
    pub recycling: crate::peer::recycle::Recycling,
}

impl PeerTable {
    #[inline(always)]
    pub fn blank(transport: Owned<dyn Channel>) -> Self {
        Self {
            transport,
            #[cfg(not(target_os = "none"))]
            directory: None,
            peers: Owned::default().into(),
            size: 0,
            observer: Observer::blank(),
            payload_bytes_max: 0,
            first_listed: 0,
            reply_credit: Default::default(),
            held: None,
            #[cfg(not(target_os = "none"))]
            recycling: Default::default(),
        }
    }

    pub fn init(&mut self, storage: &mut Storage, config: &Config) -> Result<(), Error> {
        self.payload_bytes_max =
            self.transport.capabilities(config.rank.into()).payload_bytes_max.min(PAYLOAD_BYTES_MAX);
        self.size = config.size;
        // The counts of freed endpoints gather in one more entry, which is never a peer's.
        let spare = cfg!(not(target_os = "none")) && config.peers_max > config.size;
        let entries = config.peers_max.max(config.size) as usize + usize::from(spare);
        fill_in(&mut self.peers, storage.zeroed(entries)?.into());
        self.observer.init(storage)?;
        self.transport.count_into(self.observer.meters());
        Ok(())
    }

    /// The state of a peer that exists and lives.
    #[inline]
    pub fn live(&mut self, peer: Peer) -> Result<&mut PeerState, Error> {
        match self.peers.get(peer.index()) {
            Some(state) if !state.lost => Ok(&mut self.peers[peer.index()]),
            _ => Err(self.loss(peer)),
        }
    }

    /// Why a peer that is not live cannot be used.
    #[cold]
    pub fn loss(&self, peer: Peer) -> Error {
        let name = self.name(peer);
        if self.peers.get(name.rank.index()).is_none_or(|state| state.lost) {
            Error::PeerLost(name.rank)
        } else {
            Error::Freed(name)
        }
    }

    #[inline]
    pub fn name(&self, peer: Peer) -> Name {
        #[cfg(not(target_os = "none"))]
        if peer.0 >= self.size
            && let Some(directory) = &self.directory
        {
            return directory.name(peer);
        }
        Rank(peer.0).into()
    }

    #[inline]
    pub fn rank(&self, peer: Peer) -> Rank {
        self.name(peer).rank
    }

    #[inline]
    pub fn resolve(&mut self, name: Name) -> Result<Peer, Error> {
        match name {
            Name { rank, .. } if rank.0 >= self.size => {
                Err(Error::NoSuchRank { rank: rank.0, size: self.size })
            }
            Name { rank, endpoint: 0 } => Ok(rank.into()),
            #[cfg(not(target_os = "none"))]
            _ => self.resolve_recycling(name),
            #[cfg(target_os = "none")]
            _ => Err(Error::Unsupported),
        }
    }

    /// Where the attached segment of `peer` lies in this process.
    pub fn map(&mut self, peer: Peer) -> Mapping {
        self.transport.shared_map().map_or(Mapping::Unmapped, |driver| driver.map(peer))
    }

    /// The fast path: sends if the frame fits the open transmit buffer as it is. Anything that should stop a send
    /// closes the transmit buffer, so nothing else is checked. Firmware has room for only one copy.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn post(&mut self, peer: Peer, lane: Lane, head: Head<'_>, payload: Span) -> bool {
        let Some(state) = self.peers.open_mut().get_mut(peer.index()) else { return false };
        let tx_buffer = &mut state.tx_buffers[lane as usize];
        let is_pooled = payload.len() > tx_buffer.inline_bytes_max();
        let head_bytes = head_bytes(head.words() + usize::from(is_pooled));
        let inline_bytes = if is_pooled { 0 } else { aligned(payload.len()) };
        let Some(frame) = tx_buffer.next(head_bytes + inline_bytes) else { return false };
        if lane == Lane::Reply {
            self.reply_credit.spend_buffer();
        }
        let header = if is_pooled {
            let fits = payload.len() <= self.payload_bytes_max;
            let reserved = fits.then(|| self.transport.reserve_payload(peer, lane, payload.len())).flatten();
            let Some((offset, memory)) = reserved else { return false };
            if lane == Lane::Reply {
                self.reply_credit.withdraw();
            }
            memory.copy_from(payload);
            frame.skip(head_bytes - 4).write(&offset.to_le_bytes());
            head.write(frame, head_bytes, payload.len()).pooled()
        } else {
            frame.skip(head_bytes).copy_from(payload);
            head.write(frame, head_bytes, payload.len())
        };
        state.tally.posted(lane, head, payload.len());
        if tx_buffer.publish(frame, header) {
            self.kick(peer, lane);
        }
        true
    }

    #[cold]
    fn kick(&mut self, peer: Peer, lane: Lane) {
        self.transport.kick(peer, lane, &mut self.peers[peer.index()].tx_buffers[lane as usize]);
    }

    /// Sends one frame, or does nothing and says why.
    #[inline(always)]
    pub fn send(&mut self, peer: Peer, lane: Lane, head: Head<'_>, payload: Span) -> Result<(), Error> {
        if self.post(peer, lane, head, payload) {
            Ok(())
        } else {
            self.send_slowly(peer, lane, head, payload)
        }
    }

    /// Whether a request from `peer` may be dispatched: any reply to it would be taken.
    #[inline(always)]
    pub fn can_reply(&mut self, peer: Peer) -> bool {
        self.is_assured(peer) || self.assure_reply(peer)
    }

    /// Whether nothing has been sent on a reply lane since `can_reply` last held for `peer`.
    #[inline(always)]
    pub fn is_assured(&self, peer: Peer) -> bool {
        self.reply_credit.is_assured(peer)
    }

    #[inline(never)]
    fn assure_reply(&mut self, peer: Peer) -> bool {
        let is_still_good = self.reply_credit.is_promised(peer)
            && self.peers[peer.index()].tx_buffers[Lane::Reply as usize].fits(usize::MAX);
        let has_room = is_still_good || self.open_buffer(peer, Lane::Reply, self.payload_bytes_max).is_ok();
        if has_room {
            self.reply_credit.grant(peer);
        } else {
            self.reply_credit.withdraw();
        }
        has_room
    }

    pub fn open_buffer(&mut self, peer: Peer, lane: Lane, payload_bytes: usize) -> Result<(), Error> {
        // A forgotten draft still holds its place in a transmit buffer.
        self.abandon();
        self.live(peer)?;
        match lane {
            Lane::Request => self.list(peer).unflushed = true,
            Lane::Reply => self.reply_credit.withdraw(),
        }
        if self.ask_for_buffer(peer, lane, payload_bytes) { Ok(()) } else { Err(Error::Full) }
    }

    /// Makes sure that the next flush of everything visits `peer`.
    pub fn list(&mut self, peer: Peer) -> &mut PeerState {
        let state = &mut self.peers[peer.index()];
        if !state.listed {
            (state.listed, state.next_listed) = (true, self.first_listed);
            self.first_listed = peer.0 + 1;
        }
        state
    }
}
