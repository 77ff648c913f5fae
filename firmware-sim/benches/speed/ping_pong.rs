//! What this benchmark shares with the one beside turmoil.

use amring_sim::{Endpoint, Error, Rank};
use std::time::Instant;

/// One 8-byte request at a time, each answered by a reply.
pub fn ping_pong(endpoint: &mut Endpoint, round_trips: u64) -> Result<(), Error> {
    let last = endpoint.store(0)?;
    let pong = endpoint.on_reply(last, |last, _, number: &u64| *last = *number)?;
    let ping = endpoint.on_request((), move |(), request, number: &u64| request.reply(pong.short(number)))?;
    if endpoint.rank() == Rank(0) {
        for number in 1..=round_trips {
            endpoint.request(Rank(1), ping.short(&number))?;
            endpoint.wait_until(|endpoint| endpoint[last] == number)?;
        }
    }
    Ok(())
}

/// Prints and returns the millions of messages a second in the middle one of three runs.
pub fn rate(title: &str, messages: u64, run: impl Fn()) -> f64 {
    let mut times = [(); 3].map(|()| {
        let start = Instant::now();
        run();
        start.elapsed()
    });
    times.sort();
    let rate = messages as f64 / times[1].as_secs_f64() / 1e6;
    println!("{title:24} {rate:6.2} million messages a second");
    rate
}
