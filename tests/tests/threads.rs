//! Threads and futures. CI also runs these under ThreadSanitizer.

mod common;

use amring::{
    Armed, Atomic, Bundle, Collective, Endpoint, Error, Handler, Job, Operator, Procedure, Rank, Reduction,
    SharedEndpoint, Tag, Team, while_serving,
};
use common::{job, launch, passes};
use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, mpsc};
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

/// Runs `rank` on each of two ranks with a shared job, a segment, and a procedure that doubles.
fn shared(direct: &str, rank: impl FnOnce(&SharedEndpoint<Job>, Procedure<u64, u64>, Rank)) {
    let ended = job(launch(2, &[("AMRING_DIRECT", direct)]), || {
        let mut job = Job::join().unwrap();
        let double = Procedure::register(&mut job, (), |(), _, number: u64| 2 * number).unwrap();
        job.attach(1 << 20).unwrap();
        let next = job.neighbour(1);
        let shared = SharedEndpoint::new(job).unwrap();
        rank(&shared, double, next);
        shared.into_inner().finalize().unwrap();
    });
    assert_eq!(ended.failure, None);
}

#[test]
fn each_thread_owns_a_bundle() {
    const EACH: u64 = 20_000;
    passes(2, &[], |home| {
        let mut endpoints = [home.create_endpoint(Tag::ALL)?, home.create_endpoint(Tag::ALL)?];
        let mut names = [endpoints.each_ref().map(Endpoint::name); 2];
        home.run(Team::WORLD, Collective::allgather(&mut names))?;
        let work = |endpoint: &mut Endpoint| -> Result<u64, Error> {
            let sum = endpoint.store((0, 0))?;
            let add = endpoint.on_request(sum, |(count, sum), _, number: &u64| {
                (*count, *sum) = (*count + 1, *sum + number)
            })?;
            for &name in names.as_flattened() {
                let to = endpoint.map_any(name, Tag::ALL)?;
                (0..EACH).try_for_each(|number| endpoint.request(to, add.short(&number)))?;
            }
            Bundle::new([&mut *endpoint]).wait_until(|own| own[0][sum].0 == 4 * EACH)?;
            Ok(endpoint[sum].1)
        };
        let sums = thread::scope(|scope| {
            endpoints
                .each_mut()
                .map(|endpoint| scope.spawn(|| work(endpoint)))
                .map(|thread| thread.join().unwrap())
        });
        assert_eq!(sums, [Ok(2 * EACH * (EACH - 1)); 2]);
        Ok(home.barrier()?)
    });
}

#[test]
fn a_job_with_no_launcher_has_endpoints_too() {
    let mut job = Job::join().unwrap();
    let mut server = job.create_endpoint(Tag::ALL).unwrap();
    let (sender, receiver) = mpsc::channel();
    let forward = server.on_request((), move |(), _, number: &u32| sender.send(*number).unwrap()).unwrap();
    let to = job.map_any(server.name(), Tag::ALL).unwrap();
    job.request(to, forward.short(&5)).unwrap();
    assert_eq!(while_serving(&mut server, || receiver.recv()), Ok(5));
    server.close().unwrap();
    job.finalize().unwrap();
}

#[test]
fn threads_share_one_endpoint() {
    shared("off", |shared, double, next| {
        let remote = shared.with(|endpoint| endpoint.segment(next));
        thread::scope(|scope| {
            for thread in 0..4 {
                scope.spawn(move || {
                    for number in 1000 * thread..1000 * thread + 300 {
                        assert_eq!(shared.block_on(shared.call(next, double, &number)), Ok(2 * number));
                        let add = shared.complete(|endpoint, done| {
                            endpoint.try_atomic(remote, Atomic::Add(1u64), amring::Sink::NONE, done)
                        });
                        shared.block_on(add).unwrap();
                    }
                });
            }
        });
        assert_eq!(shared.with(|endpoint| endpoint.atomic(remote, Atomic::<u64>::Get)), Ok(1200));
    });
}

#[test]
fn a_waiter_sees_what_another_thread_did_and_a_direct_put() {
    shared("on", |shared, _, next| {
        let (flag, own) =
            shared.with(|endpoint| (endpoint.store(false).unwrap(), endpoint.segment(endpoint.rank())));
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_millis(30));
                shared.with(|endpoint| endpoint[flag] = true);
                thread::sleep(Duration::from_millis(30));
                shared.with(|endpoint| endpoint.atomic(endpoint.segment(next), Atomic::Swap(9u32))).unwrap();
            });
            assert_eq!(shared.block_on(shared.until(|endpoint| endpoint[flag])), Ok(()));
            assert_eq!(
                shared.block_on(shared.until(|endpoint| endpoint.atomic(own, Atomic::Get) == Ok(9u32))),
                Ok(())
            );
        });
    });
}

#[test]
fn the_progress_thread_serves_while_the_application_computes() {
    shared("off", |shared, double, next| {
        let told = Arc::new(AtomicU32::new(0));
        let (teller, remote) = (told.clone(), shared.with(|endpoint| endpoint.segment(next)));
        let tell = shared
            .with(|endpoint| endpoint.on_request((), move |(), _, (): &()| teller.store(1, Ordering::SeqCst)))
            .unwrap();
        shared.with(Endpoint::barrier).unwrap();
        if next == Rank(0) {
            shared.start_progress_thread().unwrap();
            while told.load(Ordering::SeqCst) == 0 {
                thread::sleep(Duration::from_millis(1));
            }
            return;
        }
        for round in 0..5 {
            thread::sleep(Duration::from_millis(10));
            assert_eq!(shared.block_on(shared.call(next, double, &round)), Ok(2 * round));
            assert_eq!(shared.with(|endpoint| endpoint.atomic(remote, Atomic::Add(1u64))), Ok(round));
        }
        shared.with(|endpoint| endpoint.request(next, tell.short(&()))).unwrap();
    });
}

#[test]
fn transfers_and_collectives_are_futures() {
    shared("off", |shared, _, next| {
        let (own, remote) =
            shared.with(|endpoint| (endpoint.segment(endpoint.rank()), endpoint.segment(next)));
        let (sum, fetched) = (own.part(0, 80_000), own.part(100_000, 8));
        shared
            .block_on(async {
                shared.put(remote, &[u64::from(next.0) + 1; 10_000]).await?;
                shared.run(Team::WORLD, Collective::barrier).await?;
                shared
                    .run(Team::WORLD, || Collective::allreduce(sum, Reduction::of::<u64>(Operator::Add)))
                    .await?;
                shared.run(Team::WORLD, Collective::barrier).await?;
                shared.get(remote.at(79_992), fetched).await?;
                shared.flush(next).await
            })
            .unwrap();
        assert_eq!(shared.with(|endpoint| endpoint.atomic(fetched, Atomic::<u64>::Get)), Ok(3));
    });
}

#[test]
fn dropped_futures_leak_nothing_and_confuse_no_later_one() {
    let mut job = Job::join().unwrap();
    let mut server = job.create_endpoint(Tag::ALL).unwrap();
    let [double, _] = [&mut *job, &mut server]
        .map(|endpoint| Procedure::register(endpoint, (), |(), _, number: u64| 2 * number).unwrap());
    let (to, remote) = (job.map_any(server.name(), Tag::ALL).unwrap(), server.allocate_segment(8).unwrap());
    let (shared, mut context) = (SharedEndpoint::new(job).unwrap(), Context::from_waker(Waker::noop()));
    // More in all than there are counters.
    for round in 0..50 {
        for number in 0..100 {
            assert!(pin!(shared.call(to, double, &number)).poll(&mut context).is_pending());
            assert!(pin!(shared.put(remote, &number)).poll(&mut context).is_pending());
        }
        let result = while_serving(&mut server, || {
            shared.block_on(async {
                shared
                    .call(to, double, &(round + 500))
                    .await
                    .and_then(|doubled| Ok((doubled, shared.with(Endpoint::flush_all)?)))
            })
        });
        assert_eq!(result, Ok((2 * round + 1000, ())));
    }
    let name = server.name();
    let mut call = pin!(shared.call(to, double, &1));
    assert!(call.as_mut().poll(&mut context).is_pending());
    drop(server);
    assert_eq!(shared.block_on(call), Err(Error::Freed(name)));
}

#[test]
fn an_event_loop_sleeps_on_the_descriptor_only_when_nothing_waits() {
    passes(2, &[], |endpoint| {
        const NOTE: Handler<()> = Handler::at(0);
        let count = endpoint.store(0)?;
        endpoint.on_request(count, |count, _, (): &()| *count += 1)?;
        endpoint.request(endpoint.rank(), NOTE.short(&()))?;
        assert_eq!((endpoint.arm(), endpoint[count] >= 1), (Armed::Busy, true));
        endpoint.barrier()?;
        for _ in (0..20).filter(|_| endpoint.rank() == Rank(1)).collect::<Vec<_>>() {
            thread::sleep(Duration::from_millis(2));
            endpoint.request(Rank(0), NOTE.short(&()))?;
        }
        while endpoint.rank() == Rank(0) && endpoint[count] < 21 {
            if let Armed::Ready(timeout) = endpoint.arm() {
                let mut watched =
                    libc::pollfd { fd: endpoint.descriptor().unwrap(), events: libc::POLLIN, revents: 0 };
                #[allow(unsafe_code)]
                // SAFETY: it is one valid entry.
                unsafe {
                    libc::poll(&mut watched, 1, timeout.map_or(-1, |timeout| timeout.as_millis() as i32))
                };
                endpoint.disarm();
            }
        }
        Ok(())
    });
}

#[test]
fn collectives_start_in_the_order_of_their_first_polls() {
    shared("on", |shared, _, next| {
        let own = shared.with(|endpoint| endpoint.segment(endpoint.rank()));
        shared.with(|endpoint| endpoint.put(own, &Vec::from_iter(0..40u64)[..])).unwrap();
        let sum = |index: u64| {
            move || Collective::allreduce(own.part(8 * index, 8), Reduction::of::<u64>(Operator::Add))
        };
        let mut futures: Vec<_> =
            (0..40).map(|index| Box::pin(shared.run(Team::WORLD, sum(index)))).collect();
        thread::sleep(Duration::from_millis(20 * u64::from(next.0)));
        while !futures.is_empty() {
            futures.retain_mut(|future| {
                future.as_mut().poll(&mut Context::from_waker(Waker::noop())).map(Result::unwrap).is_pending()
            });
            // After the first polls, one rank takes them in another order.
            if next == Rank(0) {
                futures.reverse();
            }
        }
        let mut sums = [0u64; 40];
        shared.with(|endpoint| endpoint.get(own, &mut sums)).unwrap();
        assert!(sums.into_iter().eq((0..40).map(|index| 2 * index)));
    });
}

#[test]
fn a_call_that_is_returned_ends_in_an_error() {
    let mut job = Job::join().unwrap();
    job.on_error((), |(), _| ()).unwrap();
    let mut server = job.create_endpoint(Tag::ALL).unwrap();
    let absent = Procedure::register(&mut job, (), |(), _, number: u8| number).unwrap();
    let (to, shared) = (job.map_any(server.name(), Tag::ALL).unwrap(), SharedEndpoint::new(job).unwrap());
    assert_eq!(
        while_serving(&mut server, || shared.block_on(shared.call(to, absent, &1))),
        Err(Error::Undelivered)
    );
    assert!(shared.driver().is_some_and(|_driver| shared.driver().is_none()));
}

#[test]
fn a_procedure_that_no_message_can_carry_is_refused_when_it_is_registered() {
    let mut job = Job::join().unwrap();
    let too_large = Some(Error::TooLarge { len: 70_000, max: 65_536 });
    assert_eq!(
        Procedure::<u64, [u8; 70_000]>::register(&mut job, (), |(), _, _| [0; 70_000]).err(),
        too_large
    );
    assert_eq!(Procedure::<[u8; 70_000], u64>::register(&mut job, (), |(), _, _| 0).err(), too_large);
    assert!(Procedure::<u64, [u8; 65_536]>::register(&mut job, (), |(), _, _| [0; 65_536]).is_ok());
}

#[test]
fn procedures_that_differ_in_their_types_name_both() {
    let ended = common::job(common::launch(2, &[]), || {
        let mut job = Job::join().unwrap();
        if job.rank() == Rank(0) {
            Procedure::<f64, u64>::register(&mut job, (), |(), _, _| 0).unwrap();
            job.wait_until(|_| false).unwrap();
        }
        let double = Procedure::<u64, u64>::register(&mut job, (), |(), _, value| 2 * value).unwrap();
        let shared = SharedEndpoint::new(job).unwrap();
        shared.block_on(shared.call(Rank(0), double, &7)).unwrap();
    });
    assert!(ended.stderr.contains("<u64, u64>` here") && ended.stderr.contains("<f64, u64>` on rank 0"));
}
