//! Both sides of a window on one thread, polled in turn.
#![allow(unsafe_code)]

use super::*;
use crate::driver::{Awaited, Guarded, Idle, Platform};
use crate::{Endpoint, Error, Fault, Handler, Span, State, Storage};
use core::sync::atomic::Ordering::Relaxed;
use std::alloc::System;
use std::boxed::Box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::vec;
use std::vec::Vec;

const GEOMETRY: Geometry = Geometry { ring_bytes: 256, payload_bytes_max: 128 };
const NOTE: Handler<u32> = Handler::at(0);

/// Its sleeps end at once.
struct Spinning;

impl Platform for Spinning {
    fn now(&self) -> u64 {
        0
    }

    fn idle(&mut self, _round: u32) -> Idle {
        Idle::Sleep
    }

    fn sleep(&mut self, _awaited: Awaited, _timeout_ns: Option<u64>) {}

    fn abort(&mut self, _status: u8, fault: Option<&Fault>) -> ! {
        panic!("{fault:?}")
    }
}

#[derive(Clone, Default)]
struct Losses(Arc<Mutex<Vec<Loss>>>);

impl Hooks for Losses {
    fn invalidate(&mut self, _span: Span) {}

    fn write_back(&mut self, _span: Span) {}

    fn ring_doorbell(&mut self) {}

    fn arm(&mut self) -> Option<u64> {
        panic!("nothing can wake this side")
    }

    fn lost(&mut self, why: Loss) {
        self.0.lock().unwrap().push(why);
    }
}

struct Side {
    endpoint: Endpoint,
    notes: State<Vec<u32>>,
    losses: Losses,
}

impl Side {
    fn new(
        rank: Rank,
        open: impl FnOnce(&mut Storage, Losses) -> Result<Guarded<WindowTransport<Losses>>, Error>,
    ) -> Self {
        let (mut storage, losses) = (Storage::heap(&System), Losses::default());
        let transport = open(&mut storage, losses.clone()).unwrap();
        let mut endpoint = Endpoint::new(storage, &Config { rank, ..CONFIG }, transport, Spinning).unwrap();
        let notes = endpoint.store(Vec::new()).unwrap();
        let note = |notes: &mut Vec<u32>, request: crate::Request<'_>, &number: &u32| {
            assert!(request.payload().iter().all(|&byte| byte == number as u8));
            notes.push(number);
        };
        endpoint.at(NOTE.index()).on_request(notes, note).unwrap();
        Self { endpoint, notes, losses }
    }

    fn device(window: Span) -> Self {
        Self::new(DEVICE, |storage, hooks| WindowTransport::device(storage, window, GEOMETRY, hooks))
    }

    fn host(window: Span) -> Self {
        Self::new(HOST, |storage, hooks| WindowTransport::host(storage, find(window).unwrap(), hooks))
    }

    fn send(&mut self, to: Rank, number: u32) -> Result<(), Error> {
        let payload = vec![number as u8; number as usize % (GEOMETRY.payload_bytes_max + 1)];
        self.endpoint.try_request(to, NOTE.medium(&number, &payload[..]))
    }

    fn settle(&mut self) -> (Vec<u32>, Vec<Loss>) {
        while self.endpoint.poll() > 0 {}
        (self.endpoint[self.notes].clone(), self.losses.0.lock().unwrap().clone())
    }
}

fn window(fill: u8) -> Span {
    let memory = Box::leak(vec![fill; GEOMETRY.window_bytes() + LINE_BYTES].into_boxed_slice());
    // SAFETY: it is leaked, and reached only through the span.
    let memory = unsafe { Span::new(memory.as_mut_ptr(), memory.len()) };
    memory.part(memory.as_ptr().align_offset(LINE_BYTES), GEOMETRY.window_bytes())
}

fn find(window: Span) -> Result<Offer, Refusal> {
    Offer::find(window, &mut Coherent)
}

fn pair() -> (Span, Side, Side) {
    let window = window(0);
    let device = Side::device(window);
    (window, Side::host(window), device)
}

#[test]
fn every_length_crosses_in_order_whatever_the_window_held() {
    for (fill, from, to) in [(0, 0, 1), (0xff, 1, 0), (0xa5, 0, 0), (2, 1, 1)] {
        let window = window(fill);
        let mut device = Side::device(window);
        assert_eq!(device.send(HOST, 0), Err(Error::Full));
        let mut sides = [Side::host(window), device];
        for number in 0..1000 {
            let sent = (0..4).any(|_| {
                let sent = sides[from].send(Rank(to), number).is_ok();
                if !sent {
                    sides[to as usize].endpoint.poll();
                }
                sent
            });
            assert!(sent, "no room for {number}");
        }
        assert_eq!(sides[to as usize].settle(), ((0..1000).collect(), vec![]));
    }
}

#[test]
fn the_layout_is_pinned() {
    let (window, _host, mut device) = pair();
    device.send(HOST, 0).unwrap();
    let words =
        |at: usize, count| (0..count).map(|i| window.skip(at + 4 * i).load(Relaxed)).collect::<Vec<_>>();
    let start = 0xffff_ff00;
    assert_eq!(words(0, 12), [0x5752_4d41, 2, 256, 128, 2, 0, 0, 0, start + 16, start, start, start]);
    assert_eq!(words(128, 12), [0x5752_4d41, 2, 256, 128, 2, 0, 0, 0, start, start, start, start]);
    assert_eq!(words(256, 3), [0x1001_0002, 0, 0]);
}

#[test]
fn what_a_side_sent_before_it_stopped_arrives_first() {
    let (_, mut host, mut device) = pair();
    host.send(DEVICE, 7).unwrap();
    drop(host);
    assert_eq!(device.settle(), (vec![7], vec![Loss::Stopped]));
    assert_eq!(device.send(HOST, 0), Err(Error::PeerLost(HOST)));

    let (window, mut host, mut device) = pair();
    device.send(HOST, 8).unwrap();
    stop(window, &mut Coherent);
    assert_eq!(host.settle(), (vec![8], vec![Loss::Stopped]));
    assert_eq!(find(window).err(), Some(Refusal::Absent));
}

#[test]
fn a_reset_is_reported_and_the_next_session_is_clean() {
    for wiped in [false, true] {
        let (window, mut host, mut device) = pair();
        host.send(DEVICE, 1).unwrap();
        device.send(HOST, 2).unwrap();
        core::mem::forget(device);
        if wiped {
            window.zero();
        }
        let mut device = Side::device(window);
        assert_eq!(host.settle(), (vec![], vec![Loss::Reset]));
        drop(host);
        assert_eq!(device.settle(), (vec![], vec![]));
        let mut host = Side::host(window);
        host.send(DEVICE, 3).unwrap();
        assert_eq!(device.settle(), (vec![3], vec![]));
    }
}

#[test]
fn a_new_host_ends_the_session_of_one_that_died() {
    let (window, host, mut device) = pair();
    core::mem::forget(host);
    assert_eq!(find(window).err(), Some(Refusal::Taken));
    assert_eq!(device.settle().1, [Loss::Stopped]);
    drop(device);
    let _device = Side::device(window);
    assert!(find(window).is_ok());
}

#[test]
fn each_side_refuses_another_version() {
    let (window, _host, mut device) = pair();
    window.skip(LINE_BYTES + 4).store(VERSION + 1, Relaxed);
    assert_eq!(device.settle().1, [Loss::Version]);
    window.skip(4).store(9, Relaxed);
    assert_eq!(find(window).err(), Some(Refusal::Version(9)));
}

#[test]
fn impossible_positions_and_frames_end_the_session() {
    let start = 0xffff_ff00u32;
    for (position, first_word) in
        [(start + 8, 1), (start - 16, 1), (16, 1), (start + 16, 0), (start + 16, !0)]
    {
        let (window, mut host, mut device) = pair();
        window.skip(2 * LINE_BYTES).store(first_word, Relaxed);
        window.skip(32).store(position, Relaxed);
        assert_eq!(host.settle(), (vec![], vec![Loss::Garbled]));
        assert_eq!(device.settle().1, [Loss::Stopped]);
    }
}

#[test]
fn rings_that_do_not_fit_are_refused_by_both_sides() {
    for (ring_bytes, payload_bytes_max) in
        [(0, 16), (128, 16), (384, 16), (256, 129), (256, 8), (512, 16), (1 << 31, 16)]
    {
        let (window, geometry) = (window(0), Geometry { ring_bytes, payload_bytes_max });
        let refused = WindowTransport::device(&mut Storage::heap(&System), window, geometry, Coherent).err();
        let _device = Side::device(window);
        window.skip(8).store(ring_bytes as u32, Relaxed);
        window.skip(12).store(payload_bytes_max as u32, Relaxed);
        assert_eq!(find(window).err(), Some(Refusal::Unusable(refused.unwrap())));
    }
    assert!(matches!(find(window(0).skip(16)), Err(Refusal::Unusable(_))));
}

#[cfg(feature = "spin")]
#[test]
fn cores_that_share_an_endpoint_lose_nothing_and_keep_their_order() {
    const EACH: u32 = 2000;
    let window = window(0);
    let Side { endpoint, notes, .. } = Side::device(window);
    let shared = SharedEndpoint::new(endpoint);
    std::thread::scope(|scope| {
        for core in 0..3 {
            let shared = &shared;
            scope.spawn(move || {
                for number in core * EACH..(core + 1) * EACH {
                    shared.retry(|endpoint| endpoint.try_request(DEVICE, NOTE.short(&number))).unwrap();
                }
            });
        }
    });
    while shared.poll_at_most(1) > 0 {}
    assert_eq!(shared.with(|_| shared.poll_at_most(1)), 0);
    let mut notes = core::mem::take(&mut shared.into_inner()[notes]);
    notes.sort_by_key(|number| number / EACH);
    assert!(notes.into_iter().eq(0..3 * EACH));
}

#[test]
fn a_hook_that_panics_in_a_blocking_get_leaves_its_buffer_alone() {
    let (_, mut host, mut device) = pair();
    for side in [&mut host, &mut device] {
        side.endpoint.enable_transfers(&crate::TransferConfig::default()).unwrap();
    }
    let segment = device.endpoint.allocate_segment(8).unwrap();
    device.endpoint.put(segment, &7u64).unwrap();
    let mut buffer = 0u64;
    assert!(catch_unwind(AssertUnwindSafe(|| host.endpoint.get(segment, &mut buffer))).is_err());
    assert_eq!(device.endpoint.poll(), 1);
    assert!(catch_unwind(AssertUnwindSafe(|| host.endpoint.poll())).is_err());
    assert_eq!(buffer, 0);
}
