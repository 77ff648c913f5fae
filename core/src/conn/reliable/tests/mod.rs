mod link;
mod wire;

use super::*;
use crate::driver::Lane;
use link::{End, Faults, Link};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::vec::Vec;

const SECOND: u64 = 1_000_000_000;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

/// Buffers from the smallest up, and counters that are about to wrap or to change sign.
fn configs() -> impl Strategy<Value = [Config; 2]> {
    let origin = prop_oneof![u32::MAX - 300..=u32::MAX, (1u32 << 31) - 300..1 << 31, any::<u32>()];
    let spare = || prop_oneof![Just(0), 0..400usize];
    (0..600usize, origin, [[spare(), spare()], [spare(), spare()]]).prop_map(|(payload, origin, spares)| {
        spares.map(|spare| {
            let [send_bytes, receive_bytes] = spare.map(|spare| frame_bytes_max(payload) + 16 * spare);
            Config { send_bytes, receive_bytes, origin, ..Config::new(payload) }
        })
    })
}

fn roomy() -> Config {
    Config { send_bytes: 64 << 10, receive_bytes: 64 << 10, ..Config::new(1024) }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn frames_arrive_once_and_in_order_whatever_the_link_does(
        configs in configs(),
        seed: u64,
        [lose, repeat, damage] in [0..40u64, 0..30, 0..20],
        jitter_ns in prop_oneof![Just(0), 0..3_000_000u64],
        datagram_bytes in prop_oneof![Just(DATAGRAM_BYTES_MIN), DATAGRAM_BYTES_MIN..1500],
    ) {
        let mut link = Link::new(configs, seed);
        link.faults = Faults { lose, repeat, damage, jitter_ns, ..link.faults };
        link.datagram_bytes = datagram_bytes;
        link.ends.iter_mut().for_each(|end| end.to_send = [60, 60]);
        prop_assert!(link.run(3000 * SECOND), "it never fell quiet");
        for end in &link.ends {
            prop_assert_eq!(end.received, [60, 60]);
            prop_assert!(end.connection.is_drained() && !end.connection.is_garbled());
        }
    }

    /// Without a checksum, damage reaches every field, and often leaves the rest plausible.
    #[test]
    fn undetected_damage_never_panics(configs in configs(), seed: u64, damage in 1..60u64) {
        let mut link = Link::new(configs.map(|config| Config { checksum: false, ..config }), seed);
        link.faults = Faults { damage, lose: 10, jitter_ns: 100_000, ..link.faults };
        link.datagram_bytes = 80;
        link.ends.iter_mut().for_each(|end| (end.to_send, end.verifies) = ([40, 40], false));
        link.run(SECOND / 4);
    }

    #[test]
    fn arbitrary_bytes_are_rejected_and_change_nothing(
        checksum: bool,
        noise in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..100), 1..10),
    ) {
        let mut end = End::new(&Config { checksum, ..Config::new(64) });
        for bytes in &noise {
            prop_assert!(end.connection.receive(0, bytes).is_err());
        }
        prop_assert_eq!(end.connection.statistics().rejected as usize, noise.len());
        prop_assert_eq!(end.connection.next_deadline(), None);
    }
}

#[test]
fn an_unread_lane_holds_up_neither_the_other_nor_the_answers() {
    let mut link = Link::new([Config::new(256); 2], 1);
    link.faults.lose = 10;
    link.ends[0].to_send = [500, 500];
    link.ends[1].reads = [false, true];
    assert!(!link.run(600 * SECOND));
    assert_eq!(link.ends[1].received, [0, 500]);
    assert!(link.ends[0].connection.unanswered_ns(link.now) < 2 * SECOND);
    link.ends[1].reads = [true, true];
    assert!(link.run(700 * SECOND));
    assert_eq!(link.ends[1].received, [500, 500]);
}

#[test]
fn silence_brings_ever_fewer_probes_and_no_repeats() {
    let mut link = Link::new([roomy(); 2], 2);
    link.faults.lose = 100;
    link.ends[0].to_send = [1, 0];
    assert!(!link.run(10 * SECOND));
    let statistics = link.ends[0].connection.statistics();
    assert!((40..50).contains(&statistics.probes) && statistics.retransmitted == 0, "{statistics:?}");
    assert_eq!(link.ends[0].connection.unanswered_ns(10 * SECOND), 10 * SECOND);
    link.faults.lose = 0;
    assert!(link.run(11 * SECOND));
    assert_eq!(link.ends[1].received, [1, 0]);
}

#[test]
fn the_timer_follows_the_round_trip_and_a_clean_link_repeats_nothing() {
    for latency_ns in [5_000, 40_000_000] {
        let mut link = Link::new([roomy(); 2], 3);
        link.faults.latency_ns = latency_ns;
        link.ends[0].to_send = [3000, 0];
        assert!(link.run(100 * SECOND));
        let connection = &link.ends[0].connection;
        assert!((2 * latency_ns..2 * latency_ns + 200_000).contains(&connection.round_trip_ns()));
        assert!(connection.statistics().retransmitted == 0 && connection.statistics().probes < 8);
    }
}

#[test]
fn only_what_was_lost_is_repeated() {
    let mut link = Link::new([roomy(); 2], 4);
    link.faults.lose = 3;
    link.ends[0].to_send = [3000, 3000];
    assert!(link.run(100 * SECOND));
    let repeats = link.ends[0].connection.statistics().retransmitted;
    assert!(repeats > 20 && repeats <= link.dropped[0], "{repeats} of {:?}", link.dropped);
}

#[test]
fn a_sender_backs_off_to_what_a_short_queue_takes() {
    let mut link = Link::new([roomy(); 2], 5);
    link.faults.queue_max = 12;
    link.datagram_bytes = 256;
    link.ends[0].to_send = [3000, 0];
    assert!(link.run(100 * SECOND));
    let sent = link.ends[0].connection.statistics().sent;
    assert!(link.dropped[0] > 0 && link.dropped[0] < sent / 8, "{:?} of {sent}", link.dropped);
}

#[test]
fn a_link_that_drops_long_datagrams_shows_as_setbacks_until_they_shrink() {
    let mut link = Link::new([roomy(); 2], 6);
    link.faults.bytes_max = 200;
    link.ends[0].to_send = [100, 0];
    assert!(!link.run(SECOND / 10));
    assert!(link.ends[0].connection.setbacks() > 5);
    link.datagram_bytes = 200;
    assert!(link.run(SECOND));
    assert_eq!((link.ends[1].received, link.ends[0].connection.setbacks()), ([100, 0], 0));
}

#[test]
fn small_frames_share_a_datagram() {
    let mut end = End::new(&roomy());
    (0..50).for_each(|_| assert!(end.send(Lane::Request, &[])));
    let lengths: Vec<_> = core::iter::from_fn(|| end.connection.transmit(0, &mut [0; 1500])).collect();
    assert_eq!(lengths, [32 + 50 * 16 + 4]);
}

#[test]
fn unfit_configurations_are_refused() {
    let fit = Config::new(64);
    let end = End::new(&fit);
    for unfit in [
        Config { send_bytes: frame_bytes_max(64) - 16, ..fit },
        Config { receive_bytes: fit.receive_bytes - 1, ..fit },
        Config { timeout_ns_min: 0, ..fit },
        Config { timeout_ns_max: u64::MAX, ..fit },
    ] {
        assert!(matches!(Connection::new(&unfit, end.memory.span()), Err(Error::Invalid(_))), "{unfit:?}");
    }
    assert!(matches!(Connection::new(&fit, end.memory.span().skip(16)), Err(Error::Exhausted(_))));
}
