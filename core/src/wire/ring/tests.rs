//! The ring at its smallest sizes, across the wrap of its positions, and fed arbitrary bytes.

use super::{Reader, Ring, Writer};
use crate::base::storage::Buffer;
use crate::driver::Lane;
use crate::wire::buffer::{Doorbell, RxBatch, TxBuffer};
use crate::wire::frame::{Frame, Header, Malformed, Type, aligned};
use crate::{Peer, Span, Storage};
use core::sync::atomic::Ordering;
use std::vec::Vec;

/// A ring whose positions start one lap below their wrap.
fn ring(bytes: usize) -> (Buffer, Ring) {
    let memory = Storage::heap(&std::alloc::System).buffer(bytes + 4).unwrap();
    let released = memory.span().skip(bytes);
    released.store((bytes as u32).wrapping_neg(), Ordering::Relaxed);
    let ring = Ring::new(memory.span().part(0, bytes), released);
    (memory, ring)
}

struct Sender(Writer, TxBuffer);

impl Sender {
    fn new(ring: Ring) -> Self {
        Self(Writer::new(ring, usize::MAX, Doorbell::NEVER), TxBuffer::closed())
    }

    /// Every byte of the frame's word and payload is `mark`.
    fn send(&mut self, mark: u8, len: usize) -> bool {
        let bytes = 16 + aligned(len);
        if self.1.room() < bytes && !self.0.reserve(&mut self.1, bytes) {
            return false;
        }
        let frame = self.1.next(bytes).unwrap();
        frame.skip(8).write(&[mark; 4]);
        frame.skip(16).write(&std::vec![mark; len]);
        self.1.publish(frame, Header::new(Type::Medium, 0, 1, 16, len));
        true
    }
}

/// The next frame's mark and length. Skips are passed over.
fn receive(reader: &mut Reader) -> Result<Option<(u8, usize)>, Malformed> {
    loop {
        let batch =
            RxBatch { peer: Peer(0), lane: Lane::Request, frames: reader.frames(), pool: Span::EMPTY };
        let mut frame = Frame::EMPTY;
        let Some(rest) = batch.read(batch.frames, &mut frame, &mut 0)? else { return Ok(None) };
        let is_skip = frame.header.frame_type()? == Type::Skip;
        // Through spans, so that loom sees the reads.
        let mut bytes = std::vec![0; if is_skip { 0 } else { frame.words.len() + frame.payload.len() }];
        if !is_skip {
            let (words, payload) = bytes.split_at_mut(frame.words.len());
            Span::of(frame.words).read(words);
            Span::of(frame.payload).read(payload);
        }
        let len = frame.payload.len();
        reader.release(batch.frames.len() - rest.len());
        if !is_skip {
            return Ok(Some((
                bytes.iter().copied().reduce(|a, b| if a == b { a } else { 0 }).unwrap_or(0),
                len,
            )));
        }
    }
}

#[cfg(not(loom))]
mod properties {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::collections::VecDeque;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn frames_arrive_once_and_in_order(size in 4u32..9, steps in prop::collection::vec(any::<Option<u8>>(), 0..400)) {
            let (_memory, ring) = ring(1 << size);
            let (mut sender, mut reader, mut expected) = (Sender::new(ring), Reader::new(ring), VecDeque::new());
            for (step, mark) in steps.into_iter().zip((1..=255).cycle()) {
                let Some(len) = step.map(|len| usize::from(len) % ((1 << size) - 15)) else {
                    prop_assert_eq!(receive(&mut reader), Ok(expected.pop_front()));
                    continue;
                };
                // A reader that has caught up makes room for any frame: once to skip the end, and once more.
                let mut sent = sender.send(mark, len);
                for _ in 0..2 {
                    if !sent && expected.is_empty() {
                        prop_assert_eq!(receive(&mut reader), Ok(None));
                        sent = sender.send(mark, len);
                    }
                }
                prop_assert!(sent || !expected.is_empty());
                expected.extend(sent.then_some((mark, len)));
            }
            let rest: Vec<_> = core::iter::from_fn(|| receive(&mut reader).unwrap()).collect();
            prop_assert_eq!(rest, Vec::from(expected));
        }

        #[test]
        fn no_position_makes_the_writer_leave_its_ring(positions in prop::collection::vec(any::<(u32, u8)>(), 0..50)) {
            let (memory, ring) = ring(64);
            let mut sender = Sender::new(ring);
            for (position, len) in positions {
                memory.span().skip(64).store(position, Ordering::Relaxed);
                sender.send(0xff, usize::from(len) % 49);
                prop_assert_eq!(memory.span().skip(64).load(Ordering::Relaxed), position);
            }
        }
    }
}

#[cfg(loom)]
mod model {
    use super::*;
    use loom::thread;

    fn explore(ring_bytes: usize, lens: &'static [usize]) {
        let mut model = loom::model::Builder::new();
        (model.preemption_bound, model.max_branches) = (Some(3), 10_000);
        model.check(move || {
            let (memory, ring) = ring(ring_bytes);
            crate::base::model::watch(memory.span());
            let (mut sender, mut reader) = (Sender::new(ring), Reader::new(ring));
            let sending = thread::spawn(move || {
                for (mark, &len) in (1..).zip(lens) {
                    while !sender.send(mark, len) {
                        thread::yield_now();
                    }
                }
            });
            let mut received = Vec::new();
            while received.len() < lens.len() {
                receive(&mut reader).unwrap().map_or_else(thread::yield_now, |frame| received.push(frame));
            }
            sending.join().unwrap();
            assert!(received.into_iter().eq((1..).zip(lens.iter().copied())));
            crate::base::model::watch(Span::EMPTY);
        });
    }

    #[test]
    fn one_slot() {
        explore(16, &[0, 0, 0]);
    }

    #[test]
    fn a_skip_and_a_payload_where_a_header_was() {
        explore(32, &[0, 4, 0, 0]);
    }
}
