//! Registered buffers for bytes on their way out of, or into, memory that the device cannot reach.
//!
//! All peers share them. A peer gets another of a size only while it holds fewer than are free, so one that
//! has gone silent holds up only itself.

use super::device::{Device, Pinned};
use super::sys::ibv_sge;
use crate::drivers::PAYLOAD_BYTES_MAX;
use crate::sys::error::StartError;
use amring_core::{Peer, Span};

/// The length of each size of buffer, and how many there are.
const SIZES: [(usize, usize); 3] = [(256, 512), (8 << 10, 128), (PAYLOAD_BYTES_MAX, 16)];
pub(super) const BYTES: usize = SIZES[0].0 * SIZES[0].1 + SIZES[1].0 * SIZES[1].1 + SIZES[2].0 * SIZES[2].1;

/// A buffer in use. It starts at a multiple of 256.
pub(super) struct Slot {
    pub bytes: Span,
    size: u8,
    holder: Peer,
}

pub(super) struct Bounce {
    memory: Pinned,
    /// By size: the offsets of the free ones, and how many each peer holds.
    free: [Vec<u32>; 3],
    held: Vec<[u16; 3]>,
}

impl Bounce {
    pub fn new(device: &Device, peers: usize) -> Result<Self, StartError> {
        let mut end = 0;
        let free = SIZES.map(|(bytes, count)| {
            end += bytes * count;
            (1..=count).map(|index| (end - index * bytes) as u32).collect()
        });
        Ok(Self { memory: device.pinned(BYTES, 0)?, free, held: vec![[0; 3]; peers] })
    }

    /// A buffer of `len` bytes, up to a frame's payload.
    #[inline]
    pub fn take(&mut self, holder: Peer, len: usize) -> Option<Slot> {
        let size = SIZES.iter().position(|&(bytes, _)| len <= bytes)?;
        let (free, held) = (&mut self.free[size], &mut self.held[holder.index()][size]);
        let offset = (usize::from(*held) < free.len()).then(|| free.pop())??;
        *held += 1;
        Some(Slot { bytes: self.memory.memory.part(offset as usize, len), size: size as u8, holder })
    }

    #[inline]
    pub fn give_back(&mut self, slot: Slot) {
        self.held[slot.holder.index()][usize::from(slot.size)] -= 1;
        let offset = slot.bytes.as_ptr().addr() - self.memory.memory.as_ptr().addr();
        self.free[usize::from(slot.size)].push(offset as u32);
    }

    #[inline]
    pub fn element(&self, slot: &Slot) -> ibv_sge {
        self.memory.element(slot.bytes)
    }
}
