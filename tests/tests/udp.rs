//! The UDP driver: the conformance suite, and the faults that only it has to handle. `network` has those
//! that it shares with TCP.
//!
//! The ignored tests each make a network namespace of their own, and need `unshare`, `ip` and `nft`.
#![allow(unsafe_code)]

mod common;

use amring::launcher::Failure;
use amring::{Endpoint, Error, Handler, Job, Rank, State};
use amring_conformance::{Outcome, STAGES};
use std::net::UdpSocket;
use std::process::Command;
use std::time::Duration;

const UDP: &[(&str, &str)] = &[("AMRING_TRANSPORT", "udp")];
const IMPATIENT: &[(&str, &str)] = &[UDP[0], ("AMRING_SILENCE_SECONDS", "2")];

mod conformance {
    macro_rules! test {
        ($module:ident, $case:ident, $ranks:literal) => {
            #[test]
            fn $case() {
                crate::common::passes($ranks, crate::UDP, amring_conformance::$module::$case);
            }
        };
    }
    amring_conformance::for_each_case!(test);
    amring_conformance::for_each_endpoint_case!(test);
}

/// A handler that keeps the numbers it is sent.
fn numbers(endpoint: &mut Endpoint) -> Result<(State<Vec<u32>>, Handler<u32>), Error> {
    let got = endpoint.store(Vec::new())?;
    Ok((got, endpoint.on_request(got, |got, _, number: &u32| got.push(*number))?))
}

/// Each rank puts 4 MiB to the next and reads it back, `rounds` times.
fn exchange(endpoint: &mut Endpoint, rounds: u8) -> Outcome {
    const BYTES: usize = 4 << 20;
    if endpoint.segment(endpoint.rank()).is_empty() {
        endpoint.attach(BYTES)?;
    }
    let theirs = endpoint.segment(endpoint.neighbour(1));
    let (mut sent, mut read) = (vec![0; BYTES], vec![0; BYTES]);
    for round in 0..rounds {
        fastrand::Rng::with_seed(round.into()).fill(&mut sent);
        endpoint.put(theirs, &sent[..])?;
        endpoint.get(theirs, &mut read[..])?;
        assert!(sent == read);
    }
    Ok(endpoint.barrier()?)
}

/// Sends a signal to a rank of this job.
fn signal(process: u32, signal: i32) {
    // SAFETY: it has no preconditions.
    assert_eq!(unsafe { libc::kill(process as i32, signal) }, 0);
}

#[test]
fn a_death_ends_a_barrier_after_the_last_message() {
    let mut launch = common::launch(2, UDP);
    launch.keep_going = true;
    let ended = common::job(launch, || {
        let mut job = Job::join().unwrap();
        let (got, tell) = numbers(&mut job).unwrap();
        job.barrier().unwrap();
        if job.rank() == Rank(1) {
            job.wait_until(|endpoint| !endpoint[got].is_empty()).unwrap();
            job.request(Rank(0), tell.short(&7)).unwrap();
            signal(std::process::id(), libc::SIGKILL);
        }
        job.request(Rank(1), tell.short(&0)).unwrap();
        assert_eq!(job.barrier(), Err(Error::PeerLost(Rank(1))));
        assert_eq!(job.request(Rank(1), tell.short(&0)), Err(Error::PeerLost(Rank(1))));
        println!("got {:?}", job[got]);
    });
    assert_eq!(ended.failure, Some(Failure::Killed(Rank(1), libc::SIGKILL)));
    assert!(ended.stdout.contains("got [7]"), "{}", ended.stdout);
}

#[test]
fn a_stopped_rank_is_not_lost() {
    common::passes(2, IMPATIENT, |endpoint| {
        let (got, tell) = numbers(endpoint)?;
        endpoint.request(endpoint.neighbour(1), tell.short(&std::process::id()))?;
        endpoint.wait_until(|endpoint| !endpoint[got].is_empty())?;
        if endpoint.rank() == Rank(0) {
            let peer = endpoint[got][0];
            signal(peer, libc::SIGSTOP);
            std::thread::spawn(move || {
                std::thread::sleep(Duration::from_secs(4));
                signal(peer, libc::SIGCONT);
            });
        }
        exchange(endpoint, 1)
    });
}

#[test]
fn a_rank_that_computes_slows_its_senders_and_is_not_lost() {
    common::passes(3, IMPATIENT, |endpoint| {
        const COUNT: u32 = 200;
        let (got, tell) = numbers(endpoint)?;
        endpoint.barrier()?;
        if endpoint.rank() == Rank(0) {
            std::thread::sleep(Duration::from_secs(4));
            return Ok(endpoint.wait_until(|endpoint| endpoint[got].len() == 2 * COUNT as usize)?);
        }
        let (payload, mut refusals) = (vec![0u8; 64 << 10], 0);
        for number in 0..COUNT {
            endpoint.retry(|endpoint| {
                endpoint
                    .try_request(Rank(0), tell.medium(&number, &payload[..]))
                    .inspect_err(|_| refusals += 1)
            })?;
        }
        assert!(refusals > 0);
        Ok(())
    });
}

/// Copies of the process's UDP sockets, each of which must close on exec.
fn own_sockets() -> Vec<UdpSocket> {
    let is_udp = |&descriptor: &i32| {
        let (mut protocol, mut len) = (0, 4);
        let option = (&raw mut protocol).cast();
        // SAFETY: the option fits the integer.
        unsafe { libc::getsockopt(descriptor, libc::SOL_SOCKET, libc::SO_PROTOCOL, option, &mut len) };
        protocol == libc::IPPROTO_UDP
    };
    // SAFETY: the driver closes one only after hundreds of sends.
    let copy = |descriptor| unsafe {
        assert_eq!(libc::fcntl(descriptor, libc::F_GETFD), libc::FD_CLOEXEC);
        std::os::fd::BorrowedFd::borrow_raw(descriptor).try_clone_to_owned().unwrap().into()
    };
    let names = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().file_name());
    let descriptors =
        Vec::from_iter(names.map(|name| name.to_str().unwrap().parse().unwrap()).filter(is_udp));
    descriptors.into_iter().map(copy).collect()
}

#[test]
fn one_socket_on_loopback_serves_all_peers_and_ignores_strangers() {
    common::passes(4, UDP, |endpoint| {
        exchange(endpoint, 1)?;
        let listening =
            Vec::from_iter(own_sockets().into_iter().filter(|socket| socket.peer_addr().is_err()));
        let [socket] = &listening[..] else { panic!("{listening:?}") };
        let (address, before) = (socket.local_addr().unwrap(), endpoint.statistics().discarded_packets);
        assert!(address.ip().is_loopback());
        // With the right key, this would be the rank's neighbour saying farewell.
        let another_job = [&b"wrongkey"[..], &endpoint.neighbour(1).0.to_le_bytes(), &[6, 0, 0, 0]].concat();
        let stranger = UdpSocket::bind((address.ip(), 0)).unwrap();
        endpoint.barrier()?;
        for bytes in [&[][..], b"GET / HTTP/1.1\r\n\r\n", &another_job, &[0xff; 9000], &[0; 9000]] {
            stranger.send_to(bytes, address).unwrap();
        }
        endpoint.wait_until(|endpoint| endpoint.statistics().discarded_packets >= before + 5)?;
        exchange(endpoint, 1)?;
        stranger.set_nonblocking(true).unwrap();
        assert!(stranger.recv(&mut [0; 64]).is_err(), "a stranger was answered");
        Ok(())
    });
}

#[test]
fn the_connected_socket_follows_the_traffic_and_none_outlives_the_job() {
    let ended = common::job(common::launch(3, UDP), || {
        let mut job = Job::join().unwrap();
        job.attach(8).unwrap();
        let mut targets = std::collections::BTreeSet::new();
        for peer in [Rank(1), Rank(2)].into_iter().filter(|_| job.rank() == Rank(0)).collect::<Vec<_>>() {
            let (before, word) = (targets.len(), job.segment(peer));
            while targets.len() == before {
                (0..100).for_each(|_| job.put(word, &[1u8; 8][..]).unwrap());
                let sockets = own_sockets();
                assert!(sockets.len() <= 2);
                targets.extend(sockets.iter().filter_map(|socket| socket.peer_addr().ok()));
            }
        }
        job.finalize().unwrap();
        assert_eq!(own_sockets().len(), 0);
    });
    assert_eq!(ended.failure, None);
}

mod in_a_namespace {
    use super::*;

    const INSIDE: &str = "INSIDE_UDP_TEST_NAMESPACE";

    /// Runs a shell line in the test's namespace, and gives its output.
    fn shell(line: &str) -> String {
        assert!(std::env::var_os(INSIDE).is_some());
        let output = Command::new("sh").args(["-ec", line]).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Adds an nftables rule for arriving datagrams.
    fn rule(text: &str) {
        shell(&format!("nft add rule inet test in meta l4proto udp {text}"));
    }

    /// What each rule's counter has seen.
    fn counted() -> Vec<u64> {
        let rules = shell("nft list chain inet test in");
        rules.split("packets ").skip(1).map(|rest| rest.split(' ').next().unwrap().parse().unwrap()).collect()
    }

    /// Runs the calling test again in a new namespace. There `setup` comes first, and then `test`, which
    /// starts a job. Loopback carries each datagram on its own, as a wire does.
    fn isolated(mtu: u32, setup: impl FnOnce(), test: impl FnOnce()) {
        if std::env::var_os(INSIDE).is_none() {
            let again = common::launch(1, &[]);
            let mut unshare = Command::new("unshare");
            unshare.args(["--map-root-user", "--net"]).arg(again.program).args(again.arguments);
            return assert!(unshare.env(INSIDE, "1").status().unwrap().success());
        }
        if !amring::is_launched() {
            shell(&format!("ip link set lo up mtu {mtu} gso_max_segs 1"));
            shell("nft 'add table inet test; add chain inet test in { type filter hook input priority 0; }'");
            setup();
        }
        test();
    }

    fn lose(percent: u32) -> impl FnOnce() {
        move || rule(&format!("numgen random mod 100 lt {percent} counter drop"))
    }

    #[test]
    #[ignore = "needs a network namespace"]
    fn every_stage_passes_with_one_datagram_in_twenty_lost() {
        isolated(9000, lose(5), || {
            common::passes(3, UDP, |endpoint| {
                STAGES.iter().try_for_each(|(_, stage)| stage(endpoint))?;
                assert!(endpoint.statistics().retransmissions > 0);
                Ok(())
            });
            assert!(counted()[0] > 100);
        });
    }

    #[test]
    #[ignore = "needs a network namespace"]
    fn losses_are_repaired_while_the_sender_computes() {
        isolated(1500, lose(20), || {
            let ended = common::job(common::launch(3, UDP), || {
                let mut job = Job::join().unwrap();
                let (got, tell) = numbers(&mut job).unwrap();
                if job.rank() == Rank(0) {
                    job.wait_until(|endpoint| endpoint[got].len() == 2 * 3000).unwrap();
                    job.abort(42);
                }
                (0..3000)
                    .for_each(|number| job.request(Rank(0), tell.medium(&number, &[0u8; 100][..])).unwrap());
                loop {
                    std::thread::park();
                }
            });
            assert_eq!(ended.failure, Some(Failure::Exited(Rank(0), 42)));
            assert!(counted()[0] > 20);
        });
    }

    #[test]
    #[ignore = "needs a network namespace"]
    fn finalizing_at_once_loses_no_message() {
        isolated(1500, lose(30), || {
            for _ in 0..10 {
                let ended = common::job(common::launch(4, UDP), || {
                    let mut job = Job::join().unwrap();
                    let print = job.on_request((), |(), _, (): &()| println!("arrived")).unwrap();
                    job.ranks().for_each(|rank| job.request(rank, print.short(&())).unwrap());
                    job.finalize().unwrap();
                });
                assert_eq!((ended.failure, ended.stdout.matches("arrived").count()), (None, 16));
            }
        });
    }

    /// Datagrams over `mtu` vanish without a word. Those of exactly that length are counted.
    fn black_hole(mtu: u32) {
        rule(&format!("meta length gt {mtu} drop"));
        rule(&format!("meta length {mtu} counter"));
    }

    fn the_mtu_is_found_and_followed(setup: &str) {
        let setup = || {
            shell(setup);
            black_hole(4321);
        };
        isolated(9000, setup, || {
            common::passes(2, UDP, |endpoint| {
                exchange(endpoint, 2)?;
                if endpoint.rank() == Rank(0) {
                    black_hole(1300);
                }
                exchange(endpoint, 2)
            });
            assert!(matches!(counted()[..], [(1000..), (1000..)]), "{:?}", counted());
        });
    }

    #[test]
    #[ignore = "needs a network namespace"]
    fn the_mtu_is_found_and_followed_on_ipv4() {
        the_mtu_is_found_and_followed("ip address delete ::1/128 dev lo");
    }

    #[test]
    #[ignore = "needs a network namespace"]
    fn the_mtu_is_found_and_followed_on_ipv6() {
        the_mtu_is_found_and_followed("ip address delete 127.0.0.1/8 dev lo");
    }

    #[test]
    #[ignore = "needs a network namespace"]
    fn a_path_that_carries_no_datagrams_is_reported() {
        isolated(
            1500,
            || rule("drop"),
            || {
                let ended = common::job(common::launch(2, IMPATIENT), || {
                    if Job::join().is_err() {
                        std::process::exit(3);
                    }
                });
                assert!(matches!(ended.failure, Some(Failure::Exited(_, 3))));
                assert!(
                    ended.stderr.contains("runs, but has answered no datagram for 2 s"),
                    "{}",
                    ended.stderr
                );
            },
        );
    }

    #[test]
    #[ignore = "needs a network namespace"]
    fn a_short_outage_is_survived() {
        isolated(
            1500,
            || {},
            || {
                common::passes(2, UDP, |endpoint| {
                    exchange(endpoint, 1)?;
                    if endpoint.rank() == Rank(0) {
                        rule("drop");
                        std::thread::spawn(|| {
                            std::thread::sleep(Duration::from_millis(2500));
                            shell("nft flush chain inet test in");
                        });
                    }
                    exchange(endpoint, 1)
                });
            },
        );
    }
}
