//! One 8-byte request at a time, each answered by a reply.

use amring_sim::{Endpoint, Error, Rank};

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
