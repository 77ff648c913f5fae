//! How fast the simulator is, and how large a job it holds: `cargo bench -p amring-sim`.

mod ping_pong;

use amring_sim::{Collective, Disruption, Endpoint, Error, Operator, Rank, Reduction, Simulation, Team};
use std::time::{Duration, Instant};

const MESSAGES: u64 = 2_000_000;

/// Each rank sends to every other in turn, without waiting for answers.
fn all_to_all(endpoint: &mut Endpoint) -> Result<(), Error> {
    let (count, size) = (endpoint.store(0)?, u64::from(endpoint.size()));
    let note = endpoint.on_request(count, |count, _, _: &u64| *count += 1)?;
    for number in 0..MESSAGES / size {
        endpoint.request(endpoint.neighbour(1 + (number % (size - 1)) as i64), note.short(&number))?;
    }
    endpoint.wait_until(|endpoint| endpoint[count] == MESSAGES / size)
}

/// A barrier, an allreduce and an exchange with both neighbours.
fn large_job(endpoint: &mut Endpoint) -> Result<(), Error> {
    let heard = endpoint.store(Vec::new())?;
    let tell = endpoint.on_request(heard, |heard, _, rank: &Rank| heard.push(*rank))?;
    endpoint.barrier()?;
    let (mut sum, size) = (endpoint.rank().0, endpoint.size());
    endpoint.run(Team::WORLD, Collective::allreduce(&mut sum, Reduction::of::<u32>(Operator::Add)))?;
    assert_eq!(sum, size * (size - 1) / 2);
    let neighbours = [endpoint.neighbour(-1), endpoint.neighbour(1)];
    neighbours.iter().try_for_each(|&rank| endpoint.request(rank, tell.short(&endpoint.rank())))?;
    endpoint.wait_until(|endpoint| endpoint[heard].len() == 2)?;
    assert!(neighbours.iter().all(|rank| endpoint[heard].contains(rank)));
    Ok(())
}

fn rate(title: &str, simulation: &Simulation, rank: impl Fn(&mut Endpoint) -> Result<(), Error>) {
    ping_pong::rate(title, MESSAGES, || drop(simulation.run(&rank).unwrap()));
}

fn main() {
    let ping_pong = |endpoint: &mut Endpoint| ping_pong::ping_pong(endpoint, MESSAGES / 2);
    rate("ping-pong", &Simulation::new(2), ping_pong);
    rate("stream both ways", &Simulation::new(2), all_to_all);
    rate("all-to-all among 16", &Simulation::new(16), all_to_all);
    let lossy = Simulation::new(2).script(Disruption::Loss(5), Duration::ZERO..Duration::MAX);
    rate("ping-pong with 5% loss", &lossy, ping_pong);

    let start = Instant::now();
    Simulation::new(4096).run(large_job).unwrap();
    let time = start.elapsed().as_secs_f64();
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).map_or("unknown", str::trim);
    println!("{:24} {time:6.2} s, peak memory {peak}", "4,096 ranks");
}
