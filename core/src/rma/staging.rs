//! Copies of borrowed sources, for calls that must return before their bytes can leave.

use crate::base::error::at_most;
use crate::base::storage::Buffer;
use crate::{Error, Span, Storage};

/// How many of the 64 blocks one copy, or all the copies for one peer, may take.
const SHARE: usize = 32;

#[derive(Default)]
pub struct Staging {
    memory: Buffer,
    pub bytes_max: usize,
    used: u64,
}

impl Staging {
    pub fn new(storage: &mut Storage, bytes_max: usize) -> Result<Self, Error> {
        Ok(Self { memory: storage.buffer(bytes_max.div_ceil(SHARE).saturating_mul(64))?, bytes_max, used: 0 })
    }

    /// Room for `len` bytes, and the mask of its blocks, for a peer that already has `held` blocks.
    pub fn take(&mut self, len: usize, held: u32) -> Result<(Span, u64), Error> {
        at_most(len, self.bytes_max)?;
        let block_bytes = self.memory.span().len() / 64;
        let blocks = len.div_ceil(block_bytes.max(1));
        if blocks + held as usize > SHARE {
            return Err(Error::Full);
        }
        let run = (1u64 << blocks) - 1;
        let first =
            (0..=64 - blocks.max(1)).find(|first| self.used & (run << first) == 0).ok_or(Error::Full)?;
        self.used |= run << first;
        Ok((self.memory.span().part(first * block_bytes, len), run << first))
    }

    pub fn give_back(&mut self, blocks: u64) {
        self.used &= !blocks;
    }
}
