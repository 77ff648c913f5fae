//! What threads, futures and waiting cost: `cargo bench -p amring --bench sharing`.

use amring::launcher::Launch;
use amring::{
    Bundle, Destination, Endpoint, Error, Handler, Job, Procedure, Rank, SharedEndpoint, State, Tag,
};
use std::time::{Duration, Instant};

const STREAMED: u64 = 300_000;
const CALLS: u64 = 20_000;
/// Enough streams for the scheduler to give each side a core.
const WARM_UPS: usize = 10;
const ROUNDS: usize = 15;

/// Handlers that count, on either side of a stream or a round trip.
#[derive(Clone, Copy)]
struct Counting {
    count: State<u64>,
    note: Handler<u64>,
    echo: Handler<u64>,
}

impl Counting {
    fn new(endpoint: &mut Endpoint) -> Result<Self, Error> {
        let count = endpoint.store(0)?;
        let note = endpoint.on_message(count, |count, _, _: &u64| *count += 1)?;
        let echo =
            endpoint.on_request((), move |(), request, number: &u64| request.reply(note.short(number)))?;
        Ok(Self { count, note, echo })
    }

    fn receive(self, endpoint: &mut Endpoint, messages: u64) -> Result<(), Error> {
        Bundle::new([&mut *endpoint]).wait_until(|own| own[0][self.count] >= messages)?;
        endpoint[self.count] -= messages;
        Ok(())
    }

    /// Nanoseconds for each message, until the receiver has said that it has them all.
    fn stream(self, endpoint: &mut Endpoint, peer: impl Destination, sends: bool) -> Result<f64, Error> {
        timed(STREAMED, || {
            if !sends {
                self.receive(endpoint, STREAMED)?;
                return endpoint.request(peer, self.note.short(&0));
            }
            (0..STREAMED).try_for_each(|number| endpoint.request(peer, self.note.short(&number)))?;
            self.receive(endpoint, 1)
        })
    }
}

fn timed(operations: u64, work: impl FnOnce() -> Result<(), Error>) -> Result<f64, Error> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_nanos() as f64 / operations as f64)
}

/// The two ways take turns, so that both see the same machine.
fn show(title: &str, mut pairs: Vec<[f64; 2]>) {
    pairs.sort_by(|a, b| (a[1] / a[0]).total_cmp(&(b[1] / b[0])));
    let [base, other] = pairs[pairs.len() / 2];
    println!("{title}: {other:.1} ns against {base:.1} ns, {:.2} times", other / base);
}

fn two_threads(pair: &mut [(Endpoint, Counting); 2]) -> Result<f64, Error> {
    let [(sender, counting), (receiver, theirs)] = pair;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..=WARM_UPS).try_for_each(|_| theirs.stream(receiver, amring::Translation(0), false).map(drop))
        });
        (0..WARM_UPS).try_for_each(|_| counting.stream(sender, amring::Translation(0), true).map(drop))?;
        counting.stream(sender, amring::Translation(0), true)
    })
}

fn processor_time() -> Duration {
    let tasks = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let nanoseconds = |task: std::fs::DirEntry| {
        std::fs::read_to_string(task.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
    };
    Duration::from_nanos(tasks.filter_map(nanoseconds).sum())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    if !amring::is_launched() {
        let failure =
            Launch::new(2, std::env::current_exe()?).run(&mut std::io::stdout(), &mut std::io::stderr())?;
        return failure.map_or(Ok(()), |failure| Err(failure.to_string().into()));
    }
    let mut job = Job::join()?;
    let (counting, peer, is_first) = (Counting::new(&mut job)?, job.neighbour(1), job.rank() == Rank(0));
    let identity = Procedure::register(&mut job, (), |(), _, number: u64| number)?;
    let (mut a, mut b) = (job.create_endpoint(Tag::ALL)?, job.create_endpoint(Tag::ALL)?);
    a.map_any(b.name(), Tag::ALL)?;
    b.map_any(a.name(), Tag::ALL)?;
    let (ours, theirs) = (Counting::new(&mut a)?, Counting::new(&mut b)?);
    let (mut pair, mut streams) = ([(a, ours), (b, theirs)], Vec::new());
    for _ in 0..ROUNDS {
        job.barrier()?;
        (0..WARM_UPS).try_for_each(|_| counting.stream(&mut job, peer, is_first).map(drop))?;
        let processes = counting.stream(&mut job, peer, is_first)?;
        if is_first {
            streams.push([processes, two_threads(&mut pair)?]);
        }
    }
    if !is_first {
        job.barrier()?;
        return Ok(job.finalize()?);
    }
    show("a streamed message between threads, against processes", streams);

    let (shared, mut calls) = (SharedEndpoint::new(job)?, Vec::new());
    for _ in 0..ROUNDS {
        let round_trip = |endpoint: &mut Endpoint, number| {
            endpoint.request(peer, counting.echo.short(&number)).and_then(|()| counting.receive(endpoint, 1))
        };
        let plain = timed(CALLS, || {
            shared.with(|endpoint| (0..CALLS).try_for_each(|number| round_trip(endpoint, number)))
        })?;
        let awaited = timed(CALLS, || {
            shared.block_on(async {
                for number in 0..CALLS {
                    shared.call(peer, identity, &number).await?;
                }
                Ok(())
            })
        })?;
        calls.push([plain, awaited]);
    }
    show("an awaited call, against a plain round trip", calls);

    let (mut job, before, wait) = (shared.into_inner(), processor_time(), Duration::from_secs(2));
    assert_eq!(job.wait_timeout(wait, |_| false), Err(Error::TimedOut));
    println!(
        "a rank that waits on its own condition: {:.2}% of a core",
        100.0 * (processor_time() - before).div_duration_f64(wait)
    );
    job.barrier()?;
    Ok(job.finalize()?)
}
