//! The core over a driver that takes some pieces of a transfer and declines others.

use amring_sim::{Disruption, Error, Range, Rank, Simulation};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const BYTES: usize = 200_000;

#[test]
fn a_put_is_complete_only_when_all_of_it_has_landed() {
    let mut judged = 0;
    for seed in 0..40 {
        let (is_complete, was_judged) = (AtomicBool::new(false), AtomicBool::new(false));
        let result = Simulation::new(2).seed(seed).run(|endpoint| {
            let (own, done) = (endpoint.attach(BYTES)?, endpoint.counter()?);
            if endpoint.rank() == Rank(0) {
                endpoint.put(own, &[7u8; BYTES])?;
                endpoint.retry(|endpoint| endpoint.try_put(endpoint.segment(Rank(1)), own, done))?;
                return endpoint.wait(done).map(|()| is_complete.store(true, Relaxed));
            }
            // With no poll, offloaded pieces land and frames do not.
            while endpoint.now() < 1_000_000 {}
            if is_complete.load(Relaxed) {
                let mut found = vec![0u8; BYTES];
                endpoint.get(own, &mut found[..])?;
                assert!(found == [7; BYTES]);
                was_judged.store(true, Relaxed);
            }
            Ok(())
        });
        judged += result.map(|_| u32::from(was_judged.into_inner())).unwrap();
    }
    assert!((1..40).contains(&judged));
}

#[test]
fn a_put_that_fails_says_so_once() {
    // An early piece fails while later ones wait for room.
    let simulation = Simulation::new(2).script(Disruption::TinyQueues, Duration::ZERO..Duration::MAX);
    let result = simulation.sweep(0..40, |endpoint| {
        let remote = Range::in_segment(endpoint.neighbour(1), 0, BYTES as u64);
        let results = [endpoint.put(remote, &[7u8; BYTES]), endpoint.flush_all(), endpoint.flush_all()];
        assert_eq!(results.iter().filter(|result| result.is_err()).count(), 1, "{results:?}");
        Ok::<_, Error>(())
    });
    result.unwrap();
}
