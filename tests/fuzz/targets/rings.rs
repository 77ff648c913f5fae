//! The rings of shared memory, whose frames, free space and positions a peer writes over.
#![no_main]

use amring::driver::{
    Channel, Consumed, Doorbell, Event, Lane, Meters, Reader, Ring, Rma, RxBatch, SharedMap, TxBuffer,
    Writer, frame_bytes_max,
};
use amring::{Capabilities, Features, Peer, Span};
use amring_fuzz::{Block, Edit, Step, endpoint, play, storage};

const PAYLOAD_BYTES_MAX: usize = 112;
const RING_BYTES: usize = 512;

struct Rings {
    other: Peer,
    writers: [Writer; 2],
    readers: [Reader; 2],
    turn: usize,
}

// SAFETY: the rings' memory outlives the endpoints, and is edited only between their calls.
unsafe impl Channel for Rings {
    fn capabilities(&self, _peer: Peer) -> Capabilities {
        Capabilities { name: "rings", payload_bytes_max: PAYLOAD_BYTES_MAX, features: Features::empty() }
    }

    fn reserve(&mut self, peer: Peer, lane: Lane, payload_bytes: usize, window: &mut TxBuffer) -> bool {
        peer == self.other && self.writers[lane as usize].reserve(window, frame_bytes_max(payload_bytes))
    }

    fn kick(&mut self, _peer: Peer, _lane: Lane, _window: &mut TxBuffer) {}

    fn receive(&mut self) -> Option<Event> {
        let ready = (self.turn..2).find(|&lane| self.readers[lane].is_ready());
        self.turn = ready.map_or(0, |lane| lane + 1);
        let (lane, frames) = (Lane::BOTH[ready?], self.readers[ready?].frames());
        Some(Event::Frames(RxBatch { peer: self.other, lane, frames, pool: Span::EMPTY }))
    }

    fn release(&mut self, batch: &RxBatch, consumed: Consumed) {
        self.readers[batch.lane as usize].release(consumed.bytes);
    }

    fn reserve_payload(&mut self, _peer: Peer, _lane: Lane, _bytes: usize) -> Option<(u32, Span)> {
        None
    }

    fn disconnect(&mut self, _peer: Peer) {}

    fn forget(&mut self, _peer: Peer) -> bool {
        false
    }

    fn count_into(&mut self, _meters: Meters) {}

    fn arm(&mut self) -> Option<u64> {
        None
    }

    fn disarm(&mut self) {}

    fn rma(&mut self) -> Option<&mut dyn Rma> {
        None
    }

    fn shared_map(&mut self) -> Option<&mut dyn SharedMap> {
        None
    }
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step<(u8, Edit)>>| {
    // Four rings and then their positions, which start a lap before the wrap.
    let position = 0u32.wrapping_sub(RING_BYTES as u32).to_le_bytes();
    let memory: [_; 8] =
        std::array::from_fn(|index| if index < 4 { Block::zeroed(RING_BYTES) } else { Block::of(&position) });
    let lanes = |to: u32| {
        [0, 1]
            .map(|lane| 2 * to as usize + lane)
            .map(|at| Ring::new(memory[at].span(), memory[at + 4].span()))
    };
    let rings = |me: u32| Rings {
        other: Peer(1 - me),
        writers: lanes(1 - me).map(|ring| Writer::new(ring, PAYLOAD_BYTES_MAX, Doorbell::NEVER)),
        readers: lanes(me).map(Reader::new),
        turn: 0,
    };
    let endpoints = [0, 1].map(|rank| endpoint(storage(), (rank, 2), rings(rank)));
    play(endpoints, 8, steps, |harm| _ = harm.map(|(part, edit)| memory[usize::from(part % 8)].edit(edit)));
});
