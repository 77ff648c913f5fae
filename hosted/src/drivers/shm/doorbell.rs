//! How a rank hears of peers that it is not polling, and of anything at all while it sleeps.
//!
//! Each peer has a doorbell in this rank's memory. While it is set, the peer publishes with no fence and tells
//! nobody. The rank clears it to ask for a ring, and pays for the race itself: `membarrier` makes visible
//! whatever a peer published while it still saw the doorbell set. Only the peer that rings uses fences.

use super::layout::Memory;
use crate::sys::Word;
use crate::sys::waiter::Waker;
use amring_core::Peer;
use rustix::thread::{MembarrierCommand, membarrier};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

/// Tells the owner of `memory` that the peer in `slot` has published frames or released room.
#[cold]
pub(super) fn ring(memory: &Memory, slot: u32, waker: &Waker) {
    memory.doorbell(slot).store(1, SeqCst);
    memory.bitmap(slot as usize / 32).fetch_or(1 << (slot % 32), SeqCst);
    memory.rung().store(1, SeqCst);
    if memory.asleep().load(SeqCst) != 0 && memory.asleep().swap(0, SeqCst) != 0 {
        waker.wake();
    }
}

/// The owner's side.
pub(super) struct Listener {
    rung: Word,
    memory: Memory,
    /// Whether `membarrier` reaches this process, and every peer so far.
    fenced: bool,
    /// A doorbell has been cleared since stores were last made visible.
    unsettled: bool,
    /// Where there is no `membarrier`: a nap has been asked for since a doorbell was last cleared.
    napped: Option<std::time::Instant>,
}

impl Listener {
    /// Made before the process has more threads, when registering costs no grace period in the kernel.
    pub fn new(memory: Memory) -> Self {
        let fenced = membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok();
        Self { rung: memory.rung_word(), memory, fenced, unsettled: false, napped: None }
    }

    pub fn is_fenced(&self) -> bool {
        self.fenced
    }

    pub fn expect(&mut self, peer_is_fenced: bool) {
        self.fenced &= peer_is_fenced;
    }

    #[inline]
    pub fn has_rung(&self) -> bool {
        self.rung.load(Relaxed) != 0
    }

    /// Visits each peer that has rung since the last call.
    pub fn answer(&mut self, mut visit: impl FnMut(Peer)) {
        if self.memory.rung().swap(0, SeqCst) == 0 {
            return;
        }
        for index in 0..self.memory.layout.bitmap_words() {
            let word = self.memory.bitmap(index);
            let mut bits = if word.load(SeqCst) == 0 { 0 } else { word.swap(0, SeqCst) };
            while bits != 0 {
                visit(Peer(32 * index as u32 + bits.trailing_zeros()));
                bits &= bits - 1;
            }
        }
    }

    /// Asks `peer` to ring the next time.
    pub fn listen_for(&mut self, peer: Peer) {
        let doorbell = self.memory.doorbell(peer.0);
        if doorbell.load(SeqCst) != 0 {
            doorbell.store(0, SeqCst);
            (self.unsettled, self.napped) = (true, None);
        }
    }

    pub fn fall_asleep(&mut self) {
        self.memory.asleep().store(1, SeqCst);
        fence(SeqCst);
    }

    pub fn wake_up(&mut self) {
        self.memory.asleep().store(0, Relaxed);
    }

    /// `None` if no frame can have slipped past a doorbell. Otherwise the caller looks at every ring, and is
    /// told whether that look is final, or has to be repeated after a nap.
    pub fn settle(&mut self) -> Option<bool> {
        if !self.unsettled {
            return None;
        }
        let is_final = (self.fenced && membarrier(MembarrierCommand::GlobalExpedited).is_ok())
            || self.napped.get_or_insert_with(std::time::Instant::now).elapsed().as_nanos()
                >= super::NAP_NS.into();
        self.unsettled = !is_final;
        Some(is_final)
    }
}
