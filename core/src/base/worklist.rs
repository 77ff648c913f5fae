//! A fixed set of indices that have work, served in turn.

use crate::base::storage::Owned;
use crate::{Error, Storage};

/// First in, first out. Its owner adds no index twice, and so cannot overfill it.
#[derive(Default)]
pub(crate) struct Worklist {
    entries: Owned<[u32]>,
    first: usize,
    len: usize,
}

impl Worklist {
    pub fn new(storage: &mut Storage, capacity: usize) -> Result<Self, Error> {
        Ok(Self { entries: storage.zeroed(capacity.next_power_of_two())?, first: 0, len: 0 })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn push(&mut self, index: u32) {
        debug_assert!(self.len < self.entries.len());
        let at = (self.first + self.len) & (self.entries.len() - 1);
        self.entries[at] = index;
        self.len += 1;
    }

    pub fn remove(&mut self, index: u32) {
        for _ in 0..self.len {
            self.pop().into_iter().filter(|&other| other != index).for_each(|other| self.push(other));
        }
    }

    pub fn first(&self) -> Option<u32> {
        (self.len > 0).then(|| self.entries[self.first])
    }

    #[inline]
    pub fn pop(&mut self) -> Option<u32> {
        self.len = self.len.checked_sub(1)?;
        let index = self.entries[self.first];
        self.first = (self.first + 1) & (self.entries.len() - 1);
        Some(index)
    }
}
