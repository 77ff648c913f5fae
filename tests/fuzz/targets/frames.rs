//! Frames, and the services behind each type: three ranks whose frames are edited, forged, repeated or lost.
#![no_main]

use amring::driver::{
    Channel, Consumed, Doorbell, Event, Lane, Meters, Rma, RxBatch, SharedMap, TxBuffer, frame_bytes_max,
};
use amring::{Capabilities, Features, Peer, Span};
use amring_fuzz::{Block, Edit, Step, endpoint, play, storage};
use arbitrary::Arbitrary;
use std::sync::{Arc, Mutex};

const PAYLOAD_BYTES_MAX: usize = 256;
const RANKS: u32 = 3;

/// What happens to one of the frames in flight.
#[derive(Arbitrary, Debug)]
enum Harm {
    Edit(u8, Edit),
    Drop(u8),
    Repeat(u8),
    Divert { frame: u8, route: u8 },
    Forge { route: u8, code: u8, handler: u8, words: Vec<u32>, payload_bytes: u8 },
    Raw { route: u8, bytes: Vec<u8> },
    Lose { route: u8 },
}

#[derive(Clone, Copy, PartialEq)]
struct Route {
    from: u32,
    to: u32,
    lane: Lane,
}

impl From<u8> for Route {
    fn from(number: u8) -> Self {
        let (from, lane) = (u32::from(number / 4) % RANKS, Lane::BOTH[usize::from(number % 2)]);
        Self { from, to: (from + 1 + u32::from(number / 2 % 2)) % RANKS, lane }
    }
}

/// Frames in flight, in order. An empty one is its sender's loss.
type Flights = Arc<Mutex<Vec<(Route, Vec<u8>)>>>;

struct Wire {
    me: u32,
    flights: Flights,
    scratch: Block,
    pool: Block,
    offered: Block,
    /// Which peer and lane this round comes to next.
    turn: u32,
}

// SAFETY: transmit buffers lie in `scratch`, in which the core builds one frame at a time, and a batch in `offered`,
// which only the next `receive` replaces.
unsafe impl Channel for Wire {
    fn capabilities(&self, _peer: Peer) -> Capabilities {
        Capabilities { name: "wire", payload_bytes_max: PAYLOAD_BYTES_MAX, features: Features::empty() }
    }

    fn reserve(&mut self, _peer: Peer, _lane: Lane, _payload_bytes: usize, buffer: &mut TxBuffer) -> bool {
        *buffer = TxBuffer::new(self.scratch.span(), PAYLOAD_BYTES_MAX, Doorbell::ALWAYS);
        true
    }

    fn kick(&mut self, peer: Peer, lane: Lane, buffer: &mut TxBuffer) {
        let mut frame = vec![0; buffer.cursor().addr() - self.scratch.span().as_ptr().addr()];
        self.scratch.span().read(&mut frame);
        self.flights.lock().unwrap().push((Route { from: self.me, to: peer.0, lane }, frame));
        self.reserve(peer, lane, 0, buffer);
    }

    fn receive(&mut self) -> Option<Event> {
        let mut flights = self.flights.lock().unwrap();
        while self.turn < 2 * RANKS {
            let route = Route { from: self.turn / 2, to: self.me, lane: Lane::BOTH[self.turn as usize % 2] };
            let (peer, lane) = (Peer(route.from), route.lane);
            self.turn += 1;
            let Some(first) = flights.iter().position(|flight| flight.0 == route) else { continue };
            if flights[first].1.is_empty() {
                flights.remove(first);
                return Some(Event::Lost(peer));
            }
            let frames = flights.iter().filter(|flight| flight.0 == route).map(|flight| &flight.1[..]);
            self.offered =
                Block::of(&frames.take_while(|frame| !frame.is_empty()).collect::<Vec<_>>().concat());
            return Some(Event::Frames(RxBatch {
                peer,
                lane,
                frames: self.offered.span(),
                pool: self.pool.span(),
            }));
        }
        self.turn = 0;
        None
    }

    fn release(&mut self, batch: &RxBatch, Consumed { mut bytes, .. }: Consumed) {
        let route = Route { from: batch.peer.0, to: self.me, lane: batch.lane };
        self.flights.lock().unwrap().retain_mut(|(theirs, frame)| {
            let taken = if *theirs == route { bytes.min(frame.len()) } else { 0 };
            bytes -= frame.drain(..taken).len();
            taken == 0 || !frame.is_empty()
        });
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

fn forged(code: u8, handler: u8, words: &[u32], payload_bytes: u8) -> Vec<u8> {
    let words = &words[..words.len().min(40)];
    let head = (8 + 4 * words.len()).next_multiple_of(16);
    let mut frame = vec![code, handler, words.len() as u8, head as u8, payload_bytes, 0, 0, 0];
    frame.extend(words.iter().flat_map(|word| word.to_le_bytes()));
    frame
        .resize(head + if code & 0x80 == 0 { usize::from(payload_bytes).next_multiple_of(16) } else { 0 }, 0);
    frame
}

fn harm(flights: &mut Vec<(Route, Vec<u8>)>, harm: Harm) -> Option<()> {
    let (len, chosen) = (flights.len(), |frame: u8, len| usize::from(frame).checked_rem(len));
    match harm {
        Harm::Edit(frame, edit) => edit.apply(&mut flights[chosen(frame, len)?].1),
        Harm::Drop(frame) => drop(flights.remove(chosen(frame, len)?)),
        Harm::Repeat(frame) => flights.push(flights[chosen(frame, len)?].clone()),
        Harm::Divert { frame, route } => flights[chosen(frame, len)?].0 = route.into(),
        Harm::Forge { route, code, handler, words, payload_bytes } => {
            flights.push((route.into(), forged(code, handler, &words, payload_bytes)));
        }
        Harm::Raw { route, mut bytes } => {
            bytes.resize(bytes.len().next_multiple_of(16), 0);
            flights.push((route.into(), bytes));
        }
        Harm::Lose { route } => flights.push((route.into(), Vec::new())),
    }
    Some(())
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step<Harm>>| {
    let flights = Flights::default();
    let wire = |me| {
        let [scratch, pool, offered] = [frame_bytes_max(PAYLOAD_BYTES_MAX), 1024, 0].map(Block::zeroed);
        Wire { me, flights: flights.clone(), scratch, pool, offered, turn: 0 }
    };
    let endpoints = (0..RANKS).map(|rank| endpoint(storage(), (rank, RANKS), wire(rank)));
    play(endpoints, 16, steps, |done| _ = done.and_then(|done| harm(&mut flights.lock().unwrap(), done)));
});
