//! Each rank asks the next one to add two numbers.

use amring::{Endpoint, Error};

fn rank(endpoint: &mut Endpoint) -> Result<(), Error> {
    let answer = endpoint.store(None)?;
    let on_sum = endpoint.on_reply(answer, |answer, reply, sum: &u64| {
        *answer = Some((reply.source(), *sum));
    })?;
    let add = endpoint
        .on_request((), move |(), request, [a, b]: &[u64; 2]| request.reply(on_sum.short(&(a + b))))?;

    endpoint.request(endpoint.neighbour(1), add.short(&[40, 2]))?;
    endpoint.wait_until(|endpoint| endpoint[answer].is_some())?;
    if let Some((from, sum)) = endpoint[answer] {
        println!("rank {}: rank {from} says {sum}", endpoint.rank());
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    amring::run(rank)
}
