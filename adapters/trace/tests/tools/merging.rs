//! The bytes of merged files, and the rules of pairing.

use crate::logs::{Folder, Log, arrows, events, pair, seeded};
use amring_trace::record::{Arrow, Communicator, HalfArrow, State};
use amring_trace::{Error, Trace, Warning};
use proptest::prelude::*;
use std::fs;
use zerocopy::IntoBytes;

fn integers<const N: usize>(values: [i32; N]) -> Vec<u8> {
    values.as_bytes().into()
}

fn timed<const N: usize>(values: [i32; N], start: f64, end: f64) -> Vec<u8> {
    [values.as_bytes(), [start, end].as_bytes()].concat()
}

fn state(id: i32, name: &[u8; 5]) -> Vec<u8> {
    [&integers([id, 0])[..], b"  0  20 255", &[0; 13], name, &[0; 35]].concat()
}

#[test]
fn a_merged_file_has_exactly_these_bytes() {
    let expected = [
        integers([0, 8, 0, 1]),
        integers([1, 144]),
        state(1502, b"inner"),
        state(1501, b"outer"),
        integers([2, 80]),
        timed([0, 1, 8, 100, 0, 0], 1.0, 1.25),
        timed([1, 0, 3, 16, 1, 0], 2.0, 3.0),
        integers([3, 84, 0, 3, 1, 0, 1]),
        timed([0, 1501, 0, 0], 0.5, 4.0),
        timed([0, 1502, 0, 2], 0.75, 1.5),
        integers([3, 44, 1, 1, 1]),
        timed([1, 1501, 0, 0], 0.0, 3.5),
    ];
    assert_eq!(Folder::with(&pair()).merged(), expected.concat());
}

#[test]
fn logs_without_events_merge_and_any_end_adds_the_arrows_section() {
    let empty = integers([0, 8, 0, -1, 1, 0]);
    let folder = Folder::with(&[Log::new(0).end()]);
    assert_eq!(folder.merged(), empty);
    assert_eq!(folder.open("empty.rlog", &empty).unwrap().warnings(), []);
    let lone = Folder::with(&[Log::new(0).send(1, 0, 0, 1.0).end()]);
    assert_eq!(lone.merged(), [empty, integers([2, 0])].concat());
}

#[test]
fn what_follows_a_nul_does_not_leak() {
    let mut dirty = State { padding: -1, ..State::new(1501, "outer", [0, 20, 255]) };
    dirty.colour[12..].fill(b'x');
    dirty.name[6..].fill(b'x');
    assert_eq!(Folder::with(&[Log::new(0).record(dirty).end()]).merged()[24..], state(1501, b"outer"));
}

#[test]
fn a_folder_is_read_in_rank_order_without_its_merged_copy() {
    let logs: Vec<_> = (0..12).map(|rank| Log::new(rank).event(1, 0, 0.0, 1.0).end()).collect();
    let folder = Folder::with(&logs);
    folder.merged();
    let trace = Trace::open(&[folder.path(""), folder.path("log3.irlog")]).unwrap();
    assert!(events(&trace).iter().map(|event| event.rank).eq(0..12));
}

#[test]
fn mixed_runs_and_missing_ranks_are_pointed_out() {
    let log = || Log::new(0).record(Communicator { id: 1, rank: 3 }).event(1, 0, 0.0, 1.0).end();
    let folder = Folder::with(&[log(), log()]);
    let twice = Warning::RankTwice(0, ["log0.irlog", "log1.irlog"].map(|name| folder.path(name)));
    assert_eq!(folder.trace().warnings(), [twice, Warning::Communicators([3, 3], [0, 0])]);
}

#[test]
fn no_trace_is_overwritten_and_a_failure_keeps_the_old_output() {
    let folder = Folder::with(&pair());
    let merged = folder.merged();
    let [log, other, out] = ["log0.irlog", "log1.irlog", "out.rlog"].map(|name| folder.path(name));
    for (input, output) in [(&other, &log), (&out, &out)] {
        assert!(matches!(Trace::open(&[input]).unwrap().merge(output), Err(Error::WouldReplace(_))));
    }
    assert_eq!(fs::read(&log).unwrap(), pair()[0]);

    let trace = folder.trace();
    fs::write(&other, b"").unwrap();
    assert!(matches!(trace.merge(&out), Err(Error::Changed)));
    assert_eq!(fs::read(&out).unwrap(), merged);
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 3);
}

#[test]
fn a_running_ranks_log_is_merged_as_it_was_when_opened() {
    let log = |events| (0..events).fold(Log::new(0), |log, at| log.event(1, at, 0.0, 1.0)).bytes;
    let folder = Folder::with(&[[log(2), vec![0; 400]].concat()]);
    let (before, trace) = (folder.merged(), folder.trace());
    fs::write(folder.path("log0.irlog"), log(12)).unwrap();
    assert_eq!(folder.merge(&trace), before);
}

#[test]
fn levels_that_span_many_buffers_keep_their_order() {
    let log = (0..30_000).fold(Log::new(0), |log, at| log.event(at, 2 - at % 3, 0.0, at.into()));
    let folder = Folder::with(&[log.end()]);
    assert_eq!(events(&folder.open("copy.rlog", &folder.merged()).unwrap()), events(&folder.trace()));
}

/// Pairs ends the slow way. They come file by file, so a stable sort gives ties to the earlier file.
fn model(mut halves: Vec<HalfArrow>) -> (Vec<Arrow>, u64) {
    halves.sort_by(|a, b| a.time.total_cmp(&b.time));
    let (mut arrows, mut waiting) = (Vec::new(), Vec::<HalfArrow>::new());
    for late in halves {
        let fits = |early: &HalfArrow| {
            early.direction != late.direction
                && (early.peer, early.rank, early.tag) == (late.rank, late.peer, late.tag)
        };
        let Some(at) = waiting.iter().position(fits) else {
            waiting.push(late);
            continue;
        };
        let early = waiting.remove(at);
        let (send, direction) = if early.direction == HalfArrow::SEND { (early, 0) } else { (late, 1) };
        let HalfArrow { rank: source, peer: destination, tag, bytes, .. } = send;
        arrows.push(Arrow {
            source,
            destination,
            tag,
            bytes,
            direction,
            padding: 0,
            start: early.time,
            end: late.time,
        });
    }
    (arrows, waiting.len() as u64)
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn pairing_agrees_with_a_model_and_merging_again_changes_nothing(
        ranks in prop::collection::vec(prop::collection::vec((0..2, 0..3, -1..1, 0..99, 0..3, 0..4), 0..40), 1..4),
    ) {
        let (mut logs, mut halves) = (Vec::new(), Vec::new());
        for (rank, steps) in (0..).zip(ranks) {
            let (mut log, mut time) = (Log::new(rank), -9.0);
            for (direction, peer, tag, bytes, delay, depth) in steps {
                time += f64::from(delay);
                let half = HalfArrow { direction, rank, peer, tag, bytes, padding: 0, time };
                log = log.record(half).event(bytes, depth, time, time).state(depth, &bytes.to_string());
                halves.push(half);
            }
            logs.push(log.end());
        }
        let folder = Folder::with(&logs);
        prop_assert_eq!(arrows(&folder.trace()), model(halves));
        let merged = folder.merged();
        let again = folder.open("copy.rlog", &merged).unwrap();
        prop_assert_eq!(again.warnings(), []);
        prop_assert_eq!(folder.merge(&again), merged);
    }
}
