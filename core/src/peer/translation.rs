//! Addressing other endpoints: tags, and the table that maps small indices to a name and a tag.

use crate::base::error::at_most;
use crate::base::storage::Owned;
use crate::endpoint::Shared;
use crate::{Cause, Endpoint, Error, Name, Peer, Rank, Resource};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

/// The table never has fewer entries than the first, or more than the second.
const TRANSLATIONS_MIN: usize = 256;
/// The most entries that a translation table can have.
pub const TRANSLATIONS_MAX: usize = 1 << 20;

/// What admits a message to an endpoint. The receiver's own tag decides: it takes only messages that carry
/// that tag, from senders in its translation table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct Tag(pub u64);

impl Tag {
    /// An endpoint with this tag refuses every message.
    pub const NONE: Self = Self(0);
    /// An endpoint with this tag takes every message, from anyone. Sending it is no wildcard: it is what a
    /// message to a [`Rank`] carries, and takes no bytes.
    pub const ALL: Self = Self(1);
}

/// An index into an endpoint's translation table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Translation(pub u32);

/// Where a message goes: a [`Rank`], for its default endpoint, or a [`Translation`].
pub trait Destination: Copy {
    #[doc(hidden)]
    fn route(self, endpoint: &Endpoint) -> Result<(Peer, Tag), Error>;
}

impl Destination for Rank {
    #[inline(always)]
    fn route(self, endpoint: &Endpoint) -> Result<(Peer, Tag), Error> {
        let size = endpoint.size();
        if self.0 < size {
            Ok((self.into(), Tag::ALL))
        } else {
            Err(Error::NoSuchRank { rank: self.0, size })
        }
    }
}

impl Destination for Translation {
    #[inline(always)]
    fn route(self, endpoint: &Endpoint) -> Result<(Peer, Tag), Error> {
        match endpoint.shared.translations.get(self.0 as usize) {
            Some(entry) if entry.in_use => Ok((Peer(entry.peer), entry.tag)),
            _ => Err(Error::Unmapped(self.0)),
        }
    }
}

#[derive(Clone, Copy, FromZeros)]
pub(crate) struct Entry {
    tag: Tag,
    peer: u32,
    in_use: bool,
}

/// Empty until it is first used.
pub(crate) type Translations = Owned<[Entry]>;

impl Shared {
    /// The lowest entry that names `peer`.
    #[inline]
    pub(crate) fn translation_of(&self, peer: Peer) -> Option<Translation> {
        self.peer_table.peers[peer.index()].translation.checked_sub(1).map(Translation)
    }

    /// What a reply to `peer` carries.
    #[inline(always)]
    pub(crate) fn reply_tag(&self, peer: Peer) -> Tag {
        if self.translations.is_empty() {
            return Tag::ALL;
        }
        self.translation_of(peer).map_or(Tag::ALL, |index| self.translations[index.0 as usize].tag)
    }
}

/// What an endpoint lets in.
pub(crate) struct TagFilter {
    tag: Tag,
    closing: bool,
    /// Frame types up to this go to their handlers unchecked: Short and Medium, or else none.
    pub open_types: u8,
}

impl TagFilter {
    pub const fn new(tag: Tag, closing: bool) -> Self {
        Self { tag, closing, open_types: if tag.0 == Tag::ALL.0 && !closing { 2 } else { 0 } }
    }
}

impl Endpoint {
    /// Why a message from `peer` that carries `tag` is refused, if it is.
    pub(crate) fn refusal(&self, peer: Peer, tag: Tag) -> Option<Cause> {
        match self.tag_filter.tag {
            _ if self.tag_filter.closing => Some(Cause::Freed),
            Tag::ALL => None,
            own if own == Tag::NONE || own != tag => Some(Cause::WrongTag),
            _ => self.shared.translation_of(peer).is_none().then_some(Cause::UnknownSender),
        }
    }

    /// Makes another endpoint on this rank, with `tag`. It has queues, handlers, a segment and a translation
    /// table of its own, shares no lock with this one, and is in no team.
    ///
    /// It knows the ranks' segments if they have been attached by now, and is traced if this one is.
    pub fn create_endpoint(&mut self, tag: Tag) -> Result<Self, Error> {
        let mut endpoint = self.shared.platform.create_endpoint()?;
        // One that passed for the default endpoint would take its own, replaceable segment for the attached one.
        if endpoint.name().endpoint == 0 {
            return Err(Error::Invalid("a platform numbers the endpoints that it creates from 1"));
        }
        endpoint.teams.copy_segment_bytes(&self.teams, &mut endpoint.storage)?;
        self.extend_trace(&mut endpoint)?;
        endpoint.set_tag(tag);
        Ok(endpoint)
    }

    /// Completes this endpoint's operations, sends the messages that are waiting for it back with
    /// [`Cause::Freed`], and frees it. Dropping an endpoint frees it at once, but for any device memory that
    /// peers have mapped.
    pub fn close(mut self) -> Result<(), Error> {
        let flushed = self.flush_finally();
        self.revoke(None);
        self.tag_filter = TagFilter::new(self.tag_filter.tag, true);
        // Bounded, since a sender that does not stop would keep it open for ever.
        let _ = (0..1024).any(|_| self.poll() == 0);
        flushed
    }

    /// This endpoint's name, for others to [`map`](Self::map).
    #[inline]
    pub fn name(&self) -> Name {
        self.shared.regions.owner()
    }

    /// The tag that admits messages here. A default endpoint starts with [`Tag::ALL`].
    pub fn tag(&self) -> Tag {
        self.tag_filter.tag
    }

    /// Changes the tag, for every message that has not been handled yet. Tags do not guard put, get and
    /// atomics, nor an attached segment, which every rank can write: there a refused Long payload may land.
    pub fn set_tag(&mut self, tag: Tag) {
        self.tag_filter = TagFilter::new(tag, false);
    }

    /// How many entries the translation table has: 256 at first.
    pub fn translations(&self) -> usize {
        self.shared.translations.len().max(TRANSLATIONS_MIN)
    }

    /// Gives the table `len` entries, or 256 if that is more. It will not cut off one that is in use.
    pub fn resize_translations(&mut self, len: usize) -> Result<(), Error> {
        at_most(len, TRANSLATIONS_MAX)?;
        let len = len.max(TRANSLATIONS_MIN);
        let (kept, cut) = self.shared.translations.split_at(len.min(self.shared.translations.len()));
        if let Some(index) = cut.iter().position(|entry| entry.in_use) {
            return Err(Error::Mapped((len + index) as u32));
        }
        let mut table: Translations = self.storage.zeroed(len)?;
        table[..kept.len()].copy_from_slice(kept);
        self.shared.translations = table;
        Ok(())
    }

    /// Makes the free entry `index` lead to `name`. Requests through it carry `tag`, and so do replies to
    /// `name` if it is the lowest entry for that.
    pub fn map(&mut self, index: Translation, name: Name, tag: Tag) -> Result<(), Error> {
        at_most(index.0 as usize, self.translations() - 1)?;
        if index.route(self).is_ok() {
            return Err(Error::Mapped(index.0));
        }
        let peer = self.shared.peer_table.resolve(name)?;
        if self.shared.translations.is_empty() {
            self.resize_translations(0)?;
        }
        self.shared.translations[index.0 as usize] = Entry { tag, peer: peer.0, in_use: true };
        if self.shared.translation_of(peer).is_none_or(|lowest| index < lowest) {
            self.shared.peer_table.peers[peer.index()].translation = index.0 + 1;
        }
        Ok(())
    }

    /// As [`map`](Self::map), at the lowest free entry.
    pub fn map_any(&mut self, name: Name, tag: Tag) -> Result<Translation, Error> {
        let mut indices = (0..self.translations() as u32).map(Translation);
        let index = indices
            .find(|index| index.route(self).is_err())
            .ok_or(Error::Exhausted(Resource::Translations))?;
        self.map(index, name, tag).map(|()| index)
    }

    /// Frees an entry that is in use.
    pub fn unmap(&mut self, index: Translation) -> Result<(), Error> {
        let (peer, _) = index.route(self)?;
        self.shared.translations[index.0 as usize].in_use = false;
        if self.shared.translation_of(peer) == Some(index) {
            let lowest =
                self.shared.translations.iter().position(|entry| entry.in_use && entry.peer == peer.0);
            self.shared.peer_table.peers[peer.index()].translation =
                lowest.map_or(0, |index| index as u32 + 1);
        }
        #[cfg(not(target_os = "none"))]
        self.shared.peer_table.recycle(peer);
        Ok(())
    }

    /// The name and tag of an entry that is in use.
    pub fn translation(&self, index: Translation) -> Result<(Name, Tag), Error> {
        index.route(self).map(|(peer, tag)| (self.shared.peer_table.name(peer), tag))
    }
}
