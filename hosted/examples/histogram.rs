//! A histogram whose bins are spread over the ranks' segments, filled by remote atomic adds.

use amring::{Atomic, Collective, Endpoint, Error, Operator, Rank, Reduction, Sink, Team, Track};

const BINS_PER_RANK: usize = 4096;
const SAMPLES_PER_RANK: usize = 500_000;

fn rank(endpoint: &mut Endpoint) -> Result<(), Error> {
    let own = endpoint.attach(8 * BINS_PER_RANK)?;
    let mut random = fastrand::Rng::with_seed(endpoint.rank().0.into());
    let mut expected = vec![0u64; BINS_PER_RANK * endpoint.size() as usize];
    for _ in 0..SAMPLES_PER_RANK {
        let bin = random.usize(..expected.len());
        let place = endpoint.segment(Rank((bin / BINS_PER_RANK) as u32)).at(8 * (bin % BINS_PER_RANK) as u64);
        endpoint.retry(|endpoint| endpoint.try_atomic(place, Atomic::Add(1u64), Sink::NONE, Track::NONE))?;
        expected[bin] += 1;
    }
    endpoint.flush_all()?;

    // Summing the private counts gives the same bins, and also waits for every rank's flush.
    endpoint
        .run(Team::WORLD, Collective::allreduce(&mut expected[..], Reduction::of::<u64>(Operator::Add)))?;
    let mut bins = [0u64; BINS_PER_RANK];
    endpoint.get(own, &mut bins)?;
    assert!(bins == expected[endpoint.rank().index() * BINS_PER_RANK..][..BINS_PER_RANK]);
    println!("rank {} counted {} samples", endpoint.rank(), bins.iter().sum::<u64>());
    Ok(())
}

fn main() -> std::process::ExitCode {
    amring::run(rank)
}
