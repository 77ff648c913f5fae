//! A distributed hash table. Each key has a home rank, whose handlers keep it in an ordinary `HashMap`.

use amring::{Endpoint, Error, Rank};
use std::collections::HashMap;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const KEYS_PER_RANK: u64 = 100_000;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    key: u64,
    value: u64,
}

fn value_of(key: u64) -> u64 {
    key.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn rank(endpoint: &mut Endpoint) -> Result<(), Error> {
    let (table, answers) = (endpoint.store(HashMap::new())?, endpoint.store(Vec::new())?);
    let insert =
        endpoint.on_request(table, |table, _, entry: &Entry| _ = table.insert(entry.key, entry.value))?;
    // The payload is the value, or empty if the key is absent.
    let answer = endpoint.on_reply(answers, |answers, reply, key: &u64| {
        answers.push((*key, reply.payload_as::<u64>().ok().copied()))
    })?;
    let look_up = endpoint.on_request(table, move |table, request, key: &u64| match table.get(key) {
        Some(value) => request.reply(answer.medium(key, value)),
        None => request.reply(answer.short(key)),
    })?;

    let size = u64::from(endpoint.size());
    let home = |key: u64| Rank(((value_of(key) >> 32) % size) as u32);
    let keys_of = |rank: Rank| u64::from(rank.0) * KEYS_PER_RANK..u64::from(rank.0 + 1) * KEYS_PER_RANK;
    for key in keys_of(endpoint.rank()) {
        endpoint.request(home(key), insert.short(&Entry { key, value: value_of(key) }))?;
    }
    endpoint.flush_all()?;
    endpoint.barrier()?;

    for key in keys_of(endpoint.neighbour(1)).chain([u64::MAX]) {
        endpoint.request(home(key), look_up.short(&key))?;
    }
    endpoint.flush_all()?;
    assert_eq!(endpoint[answers].len() as u64, KEYS_PER_RANK + 1);
    assert!(endpoint[answers].iter().all(|&(key, value)| value == (key != u64::MAX).then(|| value_of(key))));
    println!(
        "rank {} holds {} keys, and found all of its neighbour's",
        endpoint.rank(),
        endpoint[table].len()
    );
    Ok(())
}

fn main() -> std::process::ExitCode {
    amring::run(rank)
}
