//! Giving all ranks one clock. Those that share a clock share its origin exactly, and the others measure theirs.

use super::clock::Clock;
use crate::sys::monotonic_nanoseconds;
use amring_core::{Collective, Endpoint, Error, Team};
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

/// Barriers between two hosts, of which the tightest in each direction bound the difference of their clocks.
const ROUNDS: usize = 200;

/// A number for the content of these files, or one of this rank's own if the first cannot be read.
fn fingerprint(endpoint: &Endpoint, paths: &[&str]) -> u64 {
    let mut hasher = DefaultHasher::new();
    std::fs::read(paths[0]).map_err(|_| endpoint.rank()).hash(&mut hasher);
    paths[1..].iter().for_each(|path| std::fs::read(path).ok().hash(&mut hasher));
    hasher.finish()
}

fn gather<const N: usize>(endpoint: &mut Endpoint, own: [u64; N]) -> Result<Vec<[u64; N]>, Error> {
    let mut all = vec![own; endpoint.size() as usize];
    endpoint.run(Team::WORLD, Collective::allgather(&mut all[..]))?;
    Ok(all)
}

/// Every rank calls this. The clock starts at about this moment on rank 0.
pub(super) fn job_clock(endpoint: &mut Endpoint) -> Result<Clock, Error> {
    const BOOT: &str = "/proc/sys/kernel/random/boot_id";
    let host = fingerprint(endpoint, &[BOOT]);
    let clock = fingerprint(endpoint, &[BOOT, "/proc/self/timens_offsets"]);
    let all = gather(endpoint, [host, clock, Clock::has_counter().into()])?;
    // Across hosts, a counter's rate is not known well enough: the clocks would drift apart.
    if all.iter().all(|&[other, _, has_counter]| other == host && has_counter != 0) {
        let mut counter = if endpoint.rank().0 == 0 { Clock::calibrate() } else { [0; 2] };
        endpoint.run(Team::WORLD, Collective::broadcast(0, &mut counter))?;
        return Ok(Clock::Counter { origin: counter[0], scale: counter[1] });
    }
    let mut seen = HashSet::new();
    let leaders: Vec<usize> = (0..all.len()).filter(|&rank| seen.insert(all[rank][1])).collect();
    let origin = spread_origin(endpoint, &leaders)?;
    let origins = gather(endpoint, [origin])?;
    let own = leaders.into_iter().find(|&leader| all[leader][1] == clock);
    Ok(Clock::Monotonic { origin: own.map_or(origin, |leader| origins[leader][0]) })
}

/// On each of the `leaders`, what its clock read at the first one's origin. Those that know it double each round.
fn spread_origin(endpoint: &mut Endpoint, leaders: &[usize]) -> Result<u64, Error> {
    let me = leaders.iter().position(|&leader| leader == endpoint.rank().index());
    let mut origin = monotonic_nanoseconds();
    for known in (0..).map(|round| 1 << round).take_while(|&known| known < leaders.len()) {
        let pair = me.filter(|me| *me < 2 * known && me % known + known < leaders.len()).map(|me| me % known);
        if let Some(team) = endpoint.split(Team::WORLD, pair.map(|pair| pair as u32), 0)? {
            let ahead = measure(endpoint, team, origin)?;
            if me >= Some(known) {
                origin = origin.wrapping_add_signed(ahead);
            }
            endpoint.destroy(team)?;
        }
    }
    Ok(origin)
}

/// How far the second member's time since its origin is ahead of the first one's.
fn measure(endpoint: &mut Endpoint, pair: Team, origin: u64) -> Result<i64, Error> {
    let now = || monotonic_nanoseconds().wrapping_sub(origin) as i64;
    let mut own = [[0; 2]; ROUNDS];
    for [entered, left] in &mut own {
        *entered = now();
        endpoint.run(pair, Collective::barrier())?;
        *left = now();
    }
    let mut both = [own; 2];
    endpoint.run(pair, Collective::allgather(&mut both))?;
    Ok(ahead(&both[0], &both[1]))
}

/// Neither member leaves a barrier before the other has entered it, which bounds the answer from both sides.
fn ahead(first: &[[i64; 2]], second: &[[i64; 2]]) -> i64 {
    let rounds = || first.iter().zip(second);
    let at_most = rounds().map(|([entered, _], [_, left])| left - entered).min();
    let at_least = rounds().map(|([_, left], [entered, _])| entered - left).max();
    at_most.unwrap_or(0).midpoint(at_least.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_tightest_round_in_each_direction_decides() {
        // The second clock is 5000 ahead. A message takes 10 at best, and each rank is once the late one.
        let first = [[0, 410], [1300, 1301], [2000, 2900]];
        let second = [[5400, 5401], [6000, 6310], [7000, 7700]];
        assert_eq!(super::ahead(&first, &second), 5000);
    }
}
