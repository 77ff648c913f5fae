//! On a host that lacks something, a job works, or fails with the limit and the remedy.

use crate::common::{Driver, as_rank, job, launch, own_rank, passes, process, wrapped};
use amring::Rank;
use amring_conformance::{messages, sweep};
use std::process::ExitCode;

crate::on_each_driver! {
    too_few_descriptors_name_the_limit_and_the_remedy,
    a_low_limit_on_locked_memory_is_no_matter_or_is_named,
    a_segment_that_one_rank_cannot_have_fails_on_all,
    low_limits_cost_nothing_but_speed,
    linux_4_18_is_new_enough,
    #[ignore = "needs to make namespaces"] ranks_need_neither_dev_shm_nor_each_others_process_ids,
}

/// One rank runs out at each point in turn at which it takes a descriptor, until it has enough.
fn too_few_descriptors_name_the_limit_and_the_remedy(driver: Driver) {
    let is_enough = |most: &u64| {
        let ended = job(driver.launch(3, &[("MOST", &most.to_string())]), || {
            if own_rank() == Rank(1) {
                process::limit(libc::RLIMIT_NOFILE, std::env::var("MOST").unwrap().parse().unwrap());
            }
            let status = amring::run(|endpoint| {
                endpoint.attach(4096)?;
                endpoint.ranks().try_for_each(|rank| endpoint.get(endpoint.segment(rank), &mut 0u8))
            });
            std::process::exit((status != ExitCode::SUCCESS).into());
        });
        let is_named = ended.stderr.contains(&format!("the limit is {most} descriptors"));
        assert!(ended.failure.is_none() || (is_named && ended.stderr.contains("ulimit -n")), "with {most}");
        ended.failure.is_none()
    };
    assert!(matches!((4..64).find(is_enough), Some(10..)));
}

/// Only a driver that registers memory with a device locks any.
fn a_low_limit_on_locked_memory_is_no_matter_or_is_named(driver: Driver) {
    let ended = job(driver.launch(2, &[]), || {
        process::limit(libc::RLIMIT_MEMLOCK, 64 << 10);
        process::drop_capabilities();
        as_rank(sweep::every_operation_and_path);
    });
    assert!(ended.failure.is_none() || (driver == Driver("verbs") && ended.stderr.contains("ulimit -l")));
}

fn a_segment_that_one_rank_cannot_have_fails_on_all(driver: Driver) {
    let ended = driver.passes(3, &[], |endpoint| {
        assert!(endpoint.attach(if endpoint.rank() == Rank(1) { 1 << 62 } else { 4096 }).is_err());
        Ok(())
    });
    assert!(ended.stderr.contains("rank 1: could not make a segment"));
}

fn ranks_need_neither_dev_shm_nor_each_others_process_ids(driver: Driver) {
    let script = r#"exec unshare --user --map-root-user --pid --fork --mount \
        sh -c 'mount -t tmpfs -o size=4k none /dev/shm && exec "$0" "$@"' "$0" "$@""#;
    let ended = job(wrapped(driver.launch(3, &[]), script), || {
        as_rank(|endpoint| {
            assert_eq!(
                (std::process::id(), endpoint.capabilities(endpoint.neighbour(1))?.name),
                (1, driver.0)
            );
            sweep::every_operation_and_path(endpoint)
        })
    });
    assert_eq!(ended.failure, None);
}

/// Each limit is low enough to matter. The soft ones that a rank needs raised are set on it, past the launcher.
fn low_limits_cost_nothing_but_speed(driver: Driver) {
    for limits in ["-Sn 12", "-v 400000", "-d 200000", "-s 256", "-f 20000"] {
        let script = format!(r#"ulimit {limits}; exec "$0" "$@""#);
        let ended = job(wrapped(driver.launch(3, &[]), &script), || as_rank(sweep::every_operation_and_path));
        assert_eq!(ended.failure, None, "{limits}");
    }
}

#[test]
fn joining_raises_the_soft_limit_on_locked_memory() {
    let ended = job(wrapped(launch(1, &[]), r#"ulimit -Sl 0; exec "$0" "$@""#), || {
        as_rank(|_| {
            let limits = std::fs::read_to_string("/proc/self/limits").unwrap();
            let line = limits.lines().find_map(|line| line.strip_prefix("Max locked memory")).unwrap();
            let words: Vec<&str> = line.split_whitespace().collect();
            assert_eq!(words[0], words[1]);
            Ok(())
        })
    });
    assert_eq!(ended.failure, None);
}

#[test]
fn a_limit_on_file_sizes_that_rules_shared_memory_out_leaves_tcp() {
    let ended = job(wrapped(launch(2, &[]), r#"ulimit -f 100; exec "$0" "$@""#), || {
        as_rank(|endpoint| {
            assert_eq!(endpoint.capabilities(endpoint.neighbour(1))?.name, "tcp");
            sweep::every_operation_and_path(endpoint)
        })
    });
    assert_eq!(ended.failure, None);
}

#[test]
fn a_segment_that_a_peer_has_no_room_to_map_is_reached_by_messages() {
    passes(2, &[], |endpoint| {
        let own = endpoint.attach(if endpoint.rank() == Rank(0) { 8 << 30 } else { 4096 })?;
        if endpoint.rank() == Rank(1) {
            process::limit(libc::RLIMIT_AS, 4 << 30);
            endpoint.put(endpoint.segment(Rank(0)), &7u64)?;
            assert_eq!(endpoint.mapping(Rank(0))?, None);
        } else {
            endpoint.wait_until(|endpoint| endpoint.atomic(own, amring::Atomic::<u64>::Get) == Ok(7))?;
        }
        Ok(())
    });
}

/// The launcher and its ranks are all under the filter.
fn linux_4_18_is_new_enough(driver: Driver) {
    if !amring::is_launched() {
        process::forbid_calls_after_linux_4_18();
    }
    let ended = job(driver.launch(3, &[]), || {
        as_rank(sweep::every_operation_and_path);
        std::process::exit(if own_rank() == Rank(2) { 7 } else { 0 });
    });
    assert_eq!(ended.failure, Some(amring::launcher::Failure::Exited(Rank(2), 7)));
}

#[test]
fn a_rank_without_shared_memory_is_reached_over_tcp() {
    let ended = job(launch(3, &[]), || {
        if own_rank() == Rank(1) {
            process::forbid_shared_memory();
        }
        as_rank(|endpoint| {
            let expected = [["shm", "tcp", "shm"], ["tcp", "loopback", "tcp"], ["shm", "tcp", "shm"]];
            for rank in endpoint.ranks() {
                assert_eq!(
                    endpoint.capabilities(rank)?.name,
                    expected[endpoint.rank().index()][rank.index()]
                );
            }
            messages::checksum_stress(endpoint)
        });
    });
    assert_eq!(ended.failure, None);
}

#[test]
fn a_transport_that_was_asked_for_is_not_replaced() {
    let ended = job(Driver::SHM.launch(2, &[]), || {
        process::forbid_shared_memory();
        as_rank(|_| Ok(()));
    });
    assert!(ended.failure.is_some() && ended.stderr.contains("could not make shared memory"));
}

#[test]
#[ignore = "starts 256 processes, and needs 2 GiB of memory"]
fn heavy_jobs_keep_their_queues_within_eight_mebibytes_a_rank() {
    passes(256, &[], |endpoint| {
        let answer = endpoint.on_reply((), |(), _, (): &()| ())?;
        let echo = endpoint.on_request((), move |(), request, (): &()| {
            let payload = request.payload();
            request.reply(answer.medium(&(), payload))
        })?;
        // Enough to go round every ring and both pools.
        let payload = vec![0u8; 65_000];
        for len in [100; 40].into_iter().chain([65_000]) {
            (1..=256).try_for_each(|distance| {
                endpoint.request(endpoint.neighbour(distance), echo.medium(&(), &payload[..len]))
            })?;
        }
        endpoint.flush_all()?;
        endpoint.barrier()?;
        let files = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
        let mut queues = files.filter(|file| {
            file.read_link().is_ok_and(|name| name.to_string_lossy().contains("amring-queues"))
        });
        let bytes = 512 * std::os::unix::fs::MetadataExt::blocks(&queues.next().unwrap().metadata().unwrap());
        eprintln!("queues: {} KiB", bytes >> 10);
        assert!((2 << 20..=8 << 20).contains(&bytes));
        Ok(())
    });
}

/// A peer's file has rings for every endpoint that it may ever meet, which would take over 100 MiB.
#[test]
fn a_peer_on_shared_memory_takes_little_address_space() {
    Driver::SHM.passes(2, &[], |_| {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let bytes = |line: &str| {
            let mut ends = line.split([' ', '-']).map(|end| u64::from_str_radix(end, 16).unwrap());
            ends.next().zip(ends.next()).map(|(start, end)| end - start)
        };
        let lengths: Vec<u64> =
            maps.lines().filter(|line| line.contains("amring-queues")).filter_map(bytes).collect();
        let own = lengths.iter().max().unwrap();
        assert!((4 << 20..8 << 20).contains(&(lengths.iter().sum::<u64>() - own)), "{lengths:?}");
        Ok(())
    });
}
