//! Traces of real jobs.

mod common;

use amring::launcher::Failure;
use amring::pvar::Kind;
use amring::rlog::record::{Body, Event, HalfArrow, Header, State};
use amring::rlog::tag_name;
use amring::{Collective, Endpoint, Job, Rank, Statistics, Team};
use amring_conformance::{Outcome, atomics, collectives, sweep};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::{Path, PathBuf};
use zerocopy::FromBytes;

/// The test's own folder, which does not exist yet. Its ranks get the same one.
fn folder() -> String {
    let test = std::thread::current().name().unwrap().to_owned();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(test.replace("::", "-"));
    if !amring::is_launched() {
        let _ = std::fs::remove_dir_all(&folder);
    }
    folder.into_os_string().into_string().unwrap()
}

fn file(folder: &str, rank: u32) -> PathBuf {
    format!("{folder}/log{rank}.irlog").into()
}

#[derive(Default)]
struct Log {
    /// With the names of their states.
    events: Vec<(String, Event)>,
    halves: Vec<HalfArrow>,
    finished: bool,
}

impl Log {
    fn read(folder: &str, rank: u32) -> Self {
        let (bytes, mut log, mut names) =
            (std::fs::read(file(folder, rank)).unwrap(), Self::default(), HashMap::new());
        let mut rest = &bytes[..];
        while let Some((header, body)) =
            Header::read_from_prefix(rest).ok().filter(|(header, _)| header.kind != 0)
        {
            match header.kind {
                State::KIND => {
                    let state = State::read_from_prefix(body).unwrap().0;
                    names.insert(state.id, state.name().escape_ascii().to_string());
                }
                Event::KIND => {
                    let event = Event::read_from_prefix(body).unwrap().0;
                    log.events.push((names[&event.state].clone(), event));
                }
                HalfArrow::KIND => log.halves.push(HalfArrow::read_from_prefix(body).unwrap().0),
                _ => {}
            }
            (rest, log.finished) = (&rest[header.length as usize..], header == Header::END);
        }
        assert!(if log.finished { rest.is_empty() } else { rest.iter().all(|&byte| byte == 0) });
        let mut ends = HashMap::new();
        for (name, event) in &log.events {
            assert!(ends.insert(event.depth, event.end).unwrap_or(0.0) <= event.start, "{name} overlaps");
        }
        log
    }

    fn count(&self, state: &str) -> usize {
        self.events.iter().filter(|(name, _)| name == state).count()
    }

    /// The sizes of the arrows of a kind that start here.
    fn sent(&self, kind: &str) -> Vec<i32> {
        let halves = self
            .halves
            .iter()
            .filter(|half| half.direction == HalfArrow::SEND && tag_name(half.tag) == Some(kind));
        halves.map(|half| half.bytes).collect()
    }
}

/// Pairs arrows as the merger does, and checks that none runs backwards. Returns how many halves are left.
fn unpaired(logs: &[Log]) -> usize {
    let mut streams: BTreeMap<_, [VecDeque<&HalfArrow>; 2]> = BTreeMap::new();
    for half in logs.iter().flat_map(|log| &log.halves) {
        let ends =
            if half.direction == HalfArrow::SEND { (half.rank, half.peer) } else { (half.peer, half.rank) };
        streams.entry((ends, half.tag)).or_default()[half.direction as usize].push_back(half);
    }
    for (receive, send) in streams.values().flat_map(|[receives, sends]| receives.iter().zip(sends)) {
        assert!(send.time <= receive.time && send.bytes == receive.bytes, "{send:?} {receive:?}");
    }
    streams.values().map(|[receives, sends]| receives.len().abs_diff(sends.len())).sum()
}

fn traced(ranks: u32, direct: &str, case: impl FnOnce(&mut Endpoint) -> Outcome) -> Vec<Log> {
    let folder = folder();
    common::passes(ranks, &[("AMRING_TRACE", &folder), ("AMRING_DIRECT", direct)], case);
    let logs: Vec<Log> = (0..ranks).map(|rank| Log::read(&folder, rank)).collect();
    assert!(logs.iter().all(|log| log.finished));
    logs
}

fn sweep_leaves_every_record(direct: &str) {
    let logs = traced(2, direct, sweep::every_operation_and_path);
    for log in &logs {
        // Each operation has as many trials, and as many empty ones. All but a get first put their source
        // into the segment, and a get by the last of four paths reads its result from there.
        let (medium, long) = (log.sent("medium request"), log.sent("long request"));
        let empty = |sizes: &[i32]| sizes.iter().filter(|&&bytes| bytes == 0).count();
        let trials = medium.len();
        assert!(trials > 0 && empty(&medium) > 0);
        assert_eq!((long.len(), empty(&long)), (trials, empty(&medium)));
        assert_eq!((log.count("put"), log.count("get")), (4 * trials, trials + trials / 4));
        assert_eq!(empty(&log.sent("put")) + empty(&log.sent("direct put")), 4 * empty(&medium));
        assert_eq!(log.count("handler 2"), 3 * trials);
    }
    assert_eq!(unpaired(&logs), 0);
}

#[test]
fn the_size_sweep_leaves_a_record_for_every_direct_transfer() {
    sweep_leaves_every_record("on");
}

#[test]
fn the_size_sweep_leaves_a_record_for_every_transfer_by_messages() {
    sweep_leaves_every_record("off");
}

#[test]
fn atomics_and_collectives_are_traced() {
    let logs = traced(3, "on", |endpoint| {
        atomics::every_operation_on_every_type(endpoint)?;
        collectives::every_collective_on_the_world(endpoint)
    });
    for state in ["atomic", "barrier", "broadcast", "reduce", "allreduce", "allgather", "all-to-all"] {
        assert!(logs.iter().all(|log| log.count(state) > 0), "{state}");
    }
    assert!(logs.iter().all(|log| log.sent("direct atomic").len() == log.count("atomic")));
    assert!(!logs[0].sent("collective").is_empty());
    assert_eq!(unpaired(&logs), 0);
}

/// Rank 0 asks and rank 1 answers, calling `before` ahead of each round.
fn ping_pong(endpoint: &mut Endpoint, rounds: u32, before: impl Fn(&mut Endpoint, u32)) -> Outcome {
    let seen = endpoint.store(0)?;
    let pong = endpoint.on_reply(seen, |seen, _, (): &()| *seen += 1)?;
    let ping = endpoint.on_request(seen, move |seen, request, (): &()| {
        *seen += 1;
        request.reply(pong.short(&()))
    })?;
    for round in 0..rounds {
        before(endpoint, round);
        if endpoint.rank() == Rank(0) {
            endpoint.request(Rank(1), ping.short(&()))?;
        }
        endpoint.wait_until(|endpoint| endpoint[seen] > round)?;
    }
    Ok(())
}

#[test]
fn no_arrow_runs_backwards_when_one_rank_pauses() {
    let logs = traced(2, "on", |endpoint| {
        ping_pong(endpoint, 300, |endpoint, round| {
            endpoint.enable_trace(endpoint.rank() == Rank(1) || round >= 100)
        })
    });
    assert_eq!((logs[0].sent("short request").len(), logs[1].count("handler 1")), (200, 300));
    assert_eq!(unpaired(&logs), 200);
}

on_each_driver! {
    committed_records_survive_sigkill,
}

/// Rank 1 dies while messages are on their way, and the launcher ends rank 0.
fn committed_records_survive_sigkill(driver: common::Driver) {
    let folder = folder();
    let ended = common::job(driver.launch(2, &[("AMRING_TRACE", &folder)]), || {
        let mut job = Job::join().unwrap();
        let (count, note) = common::tally(&mut job).unwrap();
        if job.rank() == Rank(1) {
            job.wait_until(|endpoint| endpoint[count] >= 30_000).unwrap();
            println!("handled {} requests", job[count]);
            common::process::die();
        }
        while job.request(Rank(1), note.short(&())).is_ok() {}
        common::compute_for_ever();
    });
    assert_eq!(ended.failure, Some(Failure::Killed(Rank(1), libc::SIGKILL)));
    let logs = [0, 1].map(|rank| Log::read(&folder, rank));
    let handled = logs[1].count("handler 0");
    assert!(ended.stdout.contains(&format!("handled {handled} requests")), "{handled}");
    assert!(logs.iter().all(|log| !log.finished && log.count("RLOG_DISK") > 0));
    assert_eq!(unpaired(&logs), logs[0].sent("short request").len() - handled);
}

/// Runs a job that writes 8 MB, under a shell `prefix` that leaves it less room.
fn runs_out_of_room(prefix: &str, cause: &str) {
    let folder = folder();
    let mut launch = common::launch(1, &[("AMRING_TRACE", &folder), ("AMRING_TRANSPORT", "loopback")]);
    let script = format!("mkdir -p \"$AMRING_TRACE\"; {prefix} \"$0\" \"$@\"");
    launch
        .arguments
        .splice(..0, ["-c".into(), script.into(), std::mem::replace(&mut launch.program, "bash".into())]);
    let ended = common::job(launch, || {
        let mut job = Job::join().unwrap();
        (0..200_000).for_each(|tag| job.trace().send(Rank(0), tag, 1));
        let dropped = job.statistics().dropped_records as usize;
        job.finalize().unwrap();
        let log = Log::read(&folder, 0);
        assert!(log.finished && dropped > 0);
        assert_eq!(log.halves.len() + dropped, 200_000);
    });
    assert_eq!(ended.failure, None);
    assert_eq!(ended.stderr.matches("could not extend the trace file").count(), 1);
    assert!(ended.stderr.contains(cause) && ended.stderr.contains("records out of"));
}

#[test]
fn a_limit_on_file_size_is_reported_and_ends_nothing() {
    runs_out_of_room("ulimit -f 3001; exec", "File too large");
}

#[test]
#[ignore = "needs to make user and mount namespaces"]
fn a_full_disk_is_reported_and_ends_nothing() {
    let mount = r#"'mount -t tmpfs -o size=1500k none "$AMRING_TRACE" && exec "$0" "$@"'"#;
    runs_out_of_room(&format!("exec unshare -rm sh -c {mount}"), "No space left");
}

/// Each rank's clock is ahead by a thousand seconds more, and with `own_host` it seems to have booted apart.
fn clocks_differ(own_host: bool, rounds: u32) -> Vec<Log> {
    let folder = folder();
    let mut launch = common::launch(2, &[("AMRING_TRACE", &folder), ("AMRING_TRANSPORT", "tcp")]);
    let boot = r#"id=$(mktemp); cat /proc/sys/kernel/random/uuid >"$id"; mount --bind "$id" /proc/sys/kernel/random/boot_id; rm "$id";"#;
    let inner = format!(r#"set -e; {} exec "$0" "$@""#, if own_host { boot } else { "" });
    let script =
        format!(r#"exec unshare -mT --monotonic $((PMI_RANK * 1000)) --fork sh -c '{inner}' "$0" "$@""#);
    launch
        .arguments
        .splice(..0, ["-c".into(), script.into(), std::mem::replace(&mut launch.program, "bash".into())]);
    let ended = common::job(launch, || common::as_rank(|endpoint| ping_pong(endpoint, rounds, |_, _| {})));
    assert_eq!(ended.failure, None);
    (0..2).map(|rank| Log::read(&folder, rank)).collect()
}

#[test]
#[ignore = "needs to make time and mount namespaces"]
fn ranks_in_their_own_time_namespaces_share_a_clock() {
    assert_eq!(unpaired(&clocks_differ(false, 100)), 0);
}

#[test]
#[ignore = "needs to make time and mount namespaces"]
fn the_clocks_of_two_hosts_are_aligned() {
    let mut logs = clocks_differ(true, 100);
    // What a loaded machine may make of the measurement, beside the thousand seconds that it removes.
    logs.iter_mut()
        .flat_map(|log| &mut log.halves)
        .for_each(|half| half.time -= 0.02 * f64::from(half.direction));
    assert_eq!((unpaired(&logs), logs[0].sent("short request").len()), (0, 100));
}

#[test]
fn an_earlier_trace_is_neither_overwritten_nor_added_to() {
    let folder = folder();
    std::fs::create_dir_all(&folder).and(std::fs::write(file(&folder, 5), "earlier")).unwrap();
    let ended = common::job(common::launch(2, &[("AMRING_TRACE", &folder)]), || {
        eprintln!("{}", Job::join().err().unwrap());
    });
    assert!(ended.stderr.contains("already holds a trace (log5.irlog)"));
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn statistics_are_summed_across_ranks() {
    common::passes(2, &[], |endpoint| {
        ping_pong(endpoint, 10, |_, _| {})?;
        let mut all = [endpoint.statistics(); 2];
        endpoint.run(Team::WORLD, Collective::allgather(&mut all))?;
        let traffic = all.into_iter().sum::<Statistics>().traffic;
        for counts in [traffic.sent, traffic.received] {
            assert_eq!([Kind::ShortRequest, Kind::ShortReply].map(|kind| counts[kind as usize]), [10, 10]);
        }
        assert_eq!(endpoint.traffic(endpoint.rank())?, Default::default());
        Ok(())
    });
}
