//! One endpoint's numbering of its peers: the ranks, and after them other endpoints as they are met.

use super::message::Topic;
use crate::sys::lock;
use amring_core::{Name, Peer, Rank};
use std::sync::Mutex;

/// How many endpoints other than ranks' default ones an endpoint can talk to at a time.
pub(crate) const NAMED_PEERS_MAX: u32 = 1024;

#[derive(PartialEq)]
enum Standing {
    Live,
    /// With its rank, and so for good.
    Lost,
    /// These drivers have yet to clear the entry. Once there are none, it is vacant.
    Freed(Vec<Topic>),
}

struct Entry {
    name: Name,
    standing: Standing,
}

impl Entry {
    fn is_vacant(&self) -> bool {
        matches!(&self.standing, Standing::Freed(holders) if holders.is_empty())
    }
}

pub(super) struct Directory {
    pub me: Name,
    size: u32,
    named: Mutex<Vec<Entry>>,
}

fn find(named: &[Entry], name: Name) -> Option<usize> {
    named.iter().position(|entry| entry.name == name && !entry.is_vacant())
}

impl Directory {
    pub fn new(me: Name, size: u32) -> Self {
        Self { me, size, named: Mutex::default() }
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn peers_max(&self) -> u32 {
        self.size + NAMED_PEERS_MAX
    }

    fn index(&self, peer: Peer) -> Option<usize> {
        peer.0.checked_sub(self.size).map(|index| index as usize)
    }

    fn peer(&self, index: usize) -> Peer {
        Peer(self.size + index as u32)
    }

    pub fn name(&self, peer: Peer) -> Name {
        self.index(peer).map_or(Rank(peer.0).into(), |index| lock(&self.named)[index].name)
    }

    pub fn names_on(&self, rank: Rank) -> Vec<Name> {
        lock(&self.named).iter().map(|entry| entry.name).filter(|name| name.rank == rank).collect()
    }

    /// Gives a name that has no entry the lowest vacant one. `None` if the table is full.
    pub fn resolve(&self, name: Name) -> Option<Peer> {
        if name.endpoint == 0 {
            return Some(name.rank.into());
        }
        let mut named = lock(&self.named);
        let index = find(&named, name).or_else(|| {
            let index = named.iter().position(Entry::is_vacant).unwrap_or(named.len());
            let entry = Entry { name, standing: Standing::Live };
            match named.get_mut(index) {
                Some(vacant) => *vacant = entry,
                None => (index < NAMED_PEERS_MAX as usize).then(|| named.push(entry))?,
            }
            Some(index)
        });
        index.map(|index| self.peer(index))
    }

    /// The name's entry, unless it has none or is gone.
    pub fn live(&self, name: Name) -> Option<Peer> {
        if name.endpoint == 0 {
            return Some(name.rank.into());
        }
        let named = lock(&self.named);
        find(&named, name)
            .filter(|&index| named[index].standing == Standing::Live)
            .map(|index| self.peer(index))
    }

    /// Marks a live name as freed, with the drivers that hold its entry, or else as lost.
    pub fn lose(&self, name: Name, holders: Option<Vec<Topic>>) -> Option<Peer> {
        let peer = self.live(name)?;
        if let Some(index) = self.index(peer) {
            lock(&self.named)[index].standing = holders.map_or(Standing::Lost, Standing::Freed);
        }
        Some(peer)
    }

    /// If the driver of `topic` holds the entry of a freed endpoint, has it `clear` that. True if the entry
    /// has become vacant.
    pub fn forget(&self, peer: Peer, topic: Topic, clear: impl FnOnce()) -> bool {
        let Some(index) = self.index(peer) else { return false };
        if !matches!(&lock(&self.named)[index].standing, Standing::Freed(holders) if holders.contains(&topic))
        {
            return false;
        }
        clear();
        let entry = &mut lock(&self.named)[index];
        if let Standing::Freed(holders) = &mut entry.standing {
            holders.retain(|&holder| holder != topic);
        }
        entry.is_vacant()
    }
}
