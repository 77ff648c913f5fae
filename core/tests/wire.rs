//! An endpoint against a scripted peer: the frames that it writes, and what it makes of arbitrary ones.
#![allow(unsafe_code)]

mod alone;

use amring_core::driver::{
    Awaited, Channel, Consumed, Doorbell, Event, Idle, Lane, Loopback, Meters, Platform, Rma, RxBatch,
    SharedMap, TxBuffer,
};
use amring_core::{
    Capabilities, Collective, Config, Endpoint, Error, Fault, Handler, Peer, Range, Rank, Span, Storage, Tag,
    Team,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::sync::{Arc, Mutex};
use zerocopy::IntoBytes;

#[derive(Default)]
struct Script {
    incoming: Option<(Lane, Vec<u128>)>,
    sent: Vec<u8>,
    panics_in_lend: bool,
}

struct Scripted {
    script: Arc<Mutex<Script>>,
    tx_buffer: Vec<u128>,
    batch: Vec<u128>,
}

fn span(blocks: &mut [u128]) -> Span {
    // SAFETY: the transport keeps the blocks for as long as they are lent.
    unsafe { Span::new(blocks.as_mut_ptr().cast(), size_of_val(blocks)) }
}

// SAFETY: see `span`.
unsafe impl Channel for Scripted {
    fn capabilities(&self, _: Peer) -> Capabilities {
        Loopback::describe(256)
    }

    fn reserve(&mut self, _: Peer, _: Lane, _: usize, tx_buffer: &mut TxBuffer) -> bool {
        *tx_buffer = TxBuffer::new(span(&mut self.tx_buffer), 256, Doorbell::ALWAYS);
        let panics = self.script.lock().unwrap().panics_in_lend;
        assert!(!panics);
        true
    }

    fn kick(&mut self, _: Peer, _: Lane, tx_buffer: &mut TxBuffer) {
        let len = tx_buffer.cursor().addr() - self.tx_buffer.as_ptr().addr();
        self.script.lock().unwrap().sent.extend(&self.tx_buffer.as_bytes()[..len]);
        self.tx_buffer.fill(0);
        tx_buffer.close();
    }

    fn receive(&mut self) -> Option<Event> {
        let lane;
        (lane, self.batch) = self.script.lock().unwrap().incoming.take()?;
        let frames = span(&mut self.batch);
        Some(Event::Frames(RxBatch { peer: Peer(1), lane, frames, pool: frames }))
    }

    fn release(&mut self, batch: &RxBatch, consumed: Consumed) {
        assert!(consumed.bytes <= batch.frames.len());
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

struct Bare;

impl Platform for Bare {
    fn now(&self) -> u64 {
        0
    }

    fn idle(&mut self, _: u32) -> Idle {
        panic!("nothing here blocks")
    }

    fn sleep(&mut self, _: Awaited, _: Option<u64>) {}

    fn abort(&mut self, _: u8, fault: Option<&Fault>) -> ! {
        panic!("aborted for {fault:?}")
    }

    fn create_endpoint(&mut self) -> Result<Endpoint, Error> {
        Ok(endpoint().0)
    }
}

fn endpoint() -> (Endpoint, Arc<Mutex<Script>>) {
    let script = Arc::<Mutex<Script>>::default();
    let transport = Scripted { script: script.clone(), tx_buffer: vec![0; 32], batch: Vec::new() };
    let mut endpoint =
        Endpoint::new(Storage::heap(&std::alloc::System), &Config::new(Rank(0), 2), transport, Bare).unwrap();
    alone::enable_services(&mut endpoint);
    (endpoint, script)
}

#[test]
fn a_window_that_a_panicking_driver_left_open_is_counted() {
    let (mut endpoint, script) = endpoint();
    script.lock().unwrap().panics_in_lend = true;
    let mut send = || endpoint.try_request(Rank(1), Handler::at(7).short(&()));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(&mut send)).is_err());
    assert_eq!(send(), Ok(()));
    assert_eq!(script.lock().unwrap().sent[..2], [1, 7]);
}

#[test]
fn a_platform_cannot_make_a_second_default_endpoint() {
    assert!(matches!(endpoint().0.create_endpoint(Tag::ALL), Err(Error::Invalid(_))));
}

#[test]
fn messages_have_these_very_bytes() {
    let (mut endpoint, script) = endpoint();
    let sent = || std::mem::take(&mut script.lock().unwrap().sent);
    let handler = Handler::<[u32]>::at(7);
    endpoint.request(Rank(1), handler.short(&[1, 0x0302])).unwrap();
    assert_eq!(sent(), [1, 7, 2, 16, 0, 0, 0, 0, 1, 0, 0, 0, 2, 3, 0, 0]);
    endpoint.request(Rank(1), handler.medium(&[], b"abc")).unwrap();
    assert_eq!(sent(), *b"\x02\x07\0\x10\x03\0\0\0\0\0\0\0\0\0\0\0abc\0\0\0\0\0\0\0\0\0\0\0\0\0");
    let tagged = endpoint.map_any(Rank(1).into(), Tag(0x55)).unwrap();
    endpoint.request(tagged, handler.long(&[9], b"z", 0x0201)).unwrap();
    let head = [
        0x43, 7, 6, 32, 1, 0, 0, 0, 1, 2, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0x55, 0, 0, 0, 0, 0, 0, 0, 9, 0, 0, 0,
    ];
    assert_eq!(sent(), [&head[..], b"z", &[0; 15]].concat());
}

#[test]
fn a_malformed_frame_is_counted_and_cuts_its_sender_off() {
    // No such type; more words than the head holds; a head and a payload past the end; a pool offset too.
    for frame in
        [0x1000_003f, 0x1003_0001, 0x2000_0001, 1 << 32 | 0x1000_0002, 16 << 96 | 1 << 32 | 0x1000_0082u128]
    {
        let (mut endpoint, script) = endpoint();
        let faults = endpoint.store(Vec::new()).unwrap();
        endpoint.on_error(faults, |faults, fault| faults.push(*fault)).unwrap();
        script.lock().unwrap().incoming = Some((Lane::Request, vec![frame]));
        endpoint.poll();
        assert_eq!(
            (&endpoint[faults][..], endpoint.statistics().bad_frames),
            (&[Fault::BadFrame(Rank(1))][..], 1),
            "{frame:x}"
        );
        assert_eq!(endpoint.request(Rank(1), Handler::at(0).short(&())), Err(Error::PeerLost(Rank(1))));
    }
}

#[test]
fn a_frame_on_the_wrong_lane_is_malformed() {
    // A Fragment of no bytes, and an Exchange for the world's first slot.
    for (frame, its_lane) in [(vec![0x2003_0004, 0], Lane::Request), (vec![0x1002_000d], Lane::Reply)] {
        for lane in Lane::BOTH {
            let (mut endpoint, script) = endpoint();
            script.lock().unwrap().incoming = Some((lane, frame.clone()));
            endpoint.poll();
            assert_eq!(endpoint.statistics().bad_frames, u64::from(lane != its_lane), "{frame:x?} {lane:?}");
        }
    }
}

/// Mostly small numbers, so that checks are passed as often as failed.
fn word() -> impl Strategy<Value = u32> {
    prop_oneof![8 => Just(0), 4 => 0..4u32, 3 => 0..600u32, 1 => Just(u32::MAX), 1 => any::<u32>()]
}

/// A frame whose lengths fit, with arbitrary fields; or else arbitrary bytes.
fn frame() -> impl Strategy<Value = Vec<u128>> {
    let types = prop_oneof![9 => 1..16u8, 1 => any::<u8>()];
    let framed = (types, 0..3u8, prop::collection::vec(word(), 0..22), word()).prop_map(
        |(code, handler, words, len)| {
            let (head, len) = ((8 + 4 * words.len()).next_multiple_of(16), len % 300);
            let mut blocks = vec![0u128; (head + len as usize).div_ceil(16)];
            let bytes =
                [&[code, handler, words.len() as u8, head as u8], len.as_bytes(), words.as_bytes()].concat();
            blocks.as_mut_bytes()[..bytes.len()].copy_from_slice(&bytes);
            blocks
        },
    );
    prop_oneof![9 => framed, 1 => prop::collection::vec(any::<u128>(), 1..8)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// With a get, an atomic and a collective in flight for the frames to answer. Each ends exactly once.
    #[test]
    fn arbitrary_frames_are_handled_or_refused(frames in prop::collection::vec((any::<bool>(), frame()), 1..5)) {
        let (mut endpoint, script) = endpoint();
        endpoint.on_error((), |(), _| ()).unwrap();
        endpoint.on_message((), |(), token, _: &[u32]| _ = std::hint::black_box(token.payload().to_vec())).unwrap();
        let (own, remote) = (endpoint.allocate_segment(1024).unwrap(), Range::in_segment(Rank(1), 0, 1024));
        let (done, ended) = (endpoint.counter().unwrap(), endpoint.store(0).unwrap());
        endpoint.on_zero(done, ended, |ended, _| *ended += 1).unwrap();
        endpoint.try_get(remote, own.part(0, 300), done).unwrap();
        endpoint.try_atomic(remote, amring_core::Atomic::Add(1u64), own.part(304, 8), done).unwrap();
        endpoint.try_start(Team::WORLD, Collective::allgather(own.at(512)), done).unwrap();
        for (is_request, frame) in frames.into_iter().chain([(false, vec![u128::MAX])]) {
            script.lock().unwrap().incoming = Some((if is_request { Lane::Request } else { Lane::Reply }, frame));
            endpoint.poll();
        }
        prop_assert_eq!((endpoint.statistics().bad_frames, endpoint[ended]), (1, 1));
    }
}
