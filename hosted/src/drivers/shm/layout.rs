//! A rank's memory file. It is sparse: only the parts for peers that it has talked to take memory.
//!
//! | Part | Written by |
//! |---|---|
//! | `asleep`, `rung`, and a bit for each peer | The doorbell: its owner, and peers that ring |
//! | For each peer: its doorbell, and for each lane the ring position and payloads that this rank has released | The owner, and the peer when it rings |
//! | The collective area, which only rank 0's default endpoint uses | Every rank |
//! | A payload pool for each lane | The owner |
//! | For each peer and lane, a ring of frames to this rank | The peer, and the owner when it zeroes |

use crate::drivers::PAYLOAD_BYTES_MAX;
use crate::settings::Settings;
use crate::sys::error::{Doing, StartError};
use crate::sys::{SharedMemory, Word};
use amring_core::Span;
use amring_core::driver::{Lane, Ring};
use rustix::fs::{FallocateFlags, fallocate};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Two cache lines, since processors fetch them in pairs.
const LINE: usize = 128;
const PAGE: usize = 4096;
/// The largest that a kernel may have, to which a mapping's offset is aligned.
const PAGE_MAX: usize = 64 << 10;
/// What all of a rank's rings take by default, until each is down to the least.
const RINGS_BYTES: usize = 2 << 20;
const COLLECTIVE_AREA_BYTES: usize = (2 << 20) + PAGE;

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Layout {
    peers: u32,
    ring_bytes: u32,
    pool_bytes: u32,
}

impl Layout {
    pub fn new(peers: u32, local_ranks: u32, settings: &Settings) -> Self {
        let scaled = (RINGS_BYTES / (2 * local_ranks.next_power_of_two() as usize)).clamp(1 << 10, 64 << 10);
        let ring_bytes = settings.ring_bytes.map_or(scaled, |bytes| bytes.0) as u32;
        Self {
            peers,
            ring_bytes,
            pool_bytes: (settings.pool_bytes.0 / PAYLOAD_BYTES_MAX * PAYLOAD_BYTES_MAX) as u32,
        }
    }

    pub fn bitmap_words(self) -> usize {
        self.peers.div_ceil(32) as usize
    }

    #[inline]
    fn controls(self, slot: u32) -> usize {
        2 * LINE + (4 * self.bitmap_words()).next_multiple_of(LINE) + slot as usize * 3 * LINE
    }

    fn collective_area(self) -> usize {
        self.controls(self.peers).next_multiple_of(PAGE)
    }

    fn pools(self, index: usize) -> usize {
        self.collective_area() + COLLECTIVE_AREA_BYTES + index * self.pool_bytes as usize
    }

    fn rings(self, slot: u32, lane: usize) -> usize {
        self.pools(2) + (2 * slot as usize + lane) * self.ring_bytes as usize
    }

    /// The length of a file that has the rings of this many slots.
    pub fn bytes(self, slots: u32) -> usize {
        self.rings(slots, 0)
    }
}

/// A mapping of this rank's file or a peer's. A slot is a peer's number in the owner's table.
#[derive(Clone)]
pub(super) struct Memory {
    /// All but the rings.
    mapping: Arc<SharedMemory>,
    /// One slot's rings, mapped from this offset on.
    rings: Option<(usize, Arc<SharedMemory>)>,
    pub layout: Layout,
}

impl Memory {
    /// The file starts with no rings, and grows as far as the highest slot in use.
    pub fn create(layout: Layout) -> Result<(Self, OwnedFd), StartError> {
        let (mapping, file) =
            SharedMemory::create("amring-queues", layout.rings(0, 0)).doing("make shared memory")?;
        Ok((Self { mapping: Arc::new(mapping), rings: None, layout }, file))
    }

    /// Maps a peer's file, if it is what the peer says and has such a slot.
    pub fn map(file: &OwnedFd, layout: Layout, slot: u32) -> Result<Self, StartError> {
        let ring_is_sound =
            layout.ring_bytes.is_power_of_two() && (256..=1 << 30).contains(&layout.ring_bytes);
        let is_sound =
            ring_is_sound && (layout.pool_bytes as usize).is_multiple_of(PAGE) && slot < layout.peers;
        if !is_sound {
            return Err(StartError::new("a peer's shared memory is not laid out as it says"));
        }
        let mapping =
            SharedMemory::map_part(file, 0..layout.rings(0, 0)).doing("map a peer's shared memory")?;
        Self { mapping: Arc::new(mapping), rings: None, layout }.with_rings(file, slot)
    }

    /// The same memory, with the rings of `slot` mapped too.
    pub fn with_rings(&self, file: &OwnedFd, slot: u32) -> Result<Self, StartError> {
        let at = self.layout.rings(slot, 0) / PAGE_MAX * PAGE_MAX;
        let rings =
            SharedMemory::map_part(file, at..self.layout.bytes(slot + 1)).doing("map shared memory")?;
        Ok(Self { rings: Some((at, Arc::new(rings))), ..self.clone() })
    }

    #[inline]
    pub fn asleep(&self) -> &AtomicU32 {
        self.mapping.word(0)
    }

    #[inline]
    pub fn rung(&self) -> &AtomicU32 {
        self.mapping.word(LINE)
    }

    pub fn rung_word(&self) -> Word {
        Word::new(self.mapping.clone(), LINE)
    }

    pub fn bitmap(&self, word: usize) -> &AtomicU32 {
        self.mapping.word(2 * LINE + 4 * word)
    }

    #[inline]
    pub fn doorbell(&self, slot: u32) -> &AtomicU32 {
        self.mapping.word(self.layout.controls(slot))
    }

    pub fn bell_word(&self, slot: u32) -> Word {
        Word::new(self.mapping.clone(), self.layout.controls(slot))
    }

    fn lane_controls(&self, slot: u32, lane: Lane) -> Span {
        self.mapping.span().part(self.layout.controls(slot) + (1 + lane as usize) * LINE, 8)
    }

    /// How many pooled payloads from that slot the owner has finished with.
    pub fn payloads_released(&self, slot: u32, lane: Lane) -> Span {
        self.lane_controls(slot, lane).skip(4)
    }

    pub fn ring(&self, slot: u32, lane: Lane) -> Ring {
        let Some((at, rings)) = &self.rings else { unreachable!() };
        let frames = rings.span().part(self.layout.rings(slot, lane as usize) - at, self.ring_bytes());
        Ring::new(frames, self.lane_controls(slot, lane))
    }

    /// Makes a slot as it was before its peer, which has been freed, first used it.
    pub fn clear(&self, file: &OwnedFd, slot: u32) -> Result<(), StartError> {
        self.mapping.span().part(self.layout.controls(slot), 3 * LINE).zero();
        let (at, len) = (self.layout.rings(slot, 0) as u64, 2 * self.ring_bytes() as u64);
        fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, at, len)
            .doing("clear shared memory")
    }

    pub fn ring_bytes(&self) -> usize {
        self.layout.ring_bytes as usize
    }

    pub fn collective_area(&self) -> Span {
        self.mapping.span().part(self.layout.collective_area(), COLLECTIVE_AREA_BYTES)
    }

    pub fn pool(&self, lane: Lane) -> Span {
        self.mapping.span().part(self.layout.pools(lane as usize), self.layout.pool_bytes as usize)
    }
}
