//! Back-pressure: full queues slow senders down, and neither lose, reorder nor deadlock.

use crate::fixture::{Outcome, ensure, ensure_eq, pattern, settle};
use amring_core::{Endpoint, Error, Handler, Rank, State, Status, Track};

type Log = State<Vec<(Rank, u32)>>;

fn logger(endpoint: &mut Endpoint) -> Result<(Log, Handler<u32>), Error> {
    let log = endpoint.store(Vec::new())?;
    Ok((log, endpoint.on_request(log, |log, request, number: &u32| log.push((request.source(), *number)))?))
}

fn numbers_from(endpoint: &Endpoint, log: Log, source: Rank) -> impl Iterator<Item = u32> {
    endpoint[log].iter().filter(move |entry| entry.0 == source).map(|entry| entry.1)
}

/// Every rank floods every rank with largest requests that each earn a largest reply.
pub fn all_to_all_with_largest_replies(endpoint: &mut Endpoint) -> Outcome {
    const ROUNDS: u32 = 40;
    let largest = pattern(1, endpoint.limits().medium_bytes_max);
    let intact = endpoint.store((0, largest.clone()))?;
    let count = endpoint.on_reply(intact, |(intact, largest), reply, (): &()| {
        *intact += u32::from(reply.payload() == largest)
    })?;
    let echo = endpoint.on_request((), move |(), request, (): &()| {
        let payload = request.payload();
        request.reply(count.medium(&(), payload))
    })?;
    for _ in 0..ROUNDS {
        endpoint.ranks().try_for_each(|rank| endpoint.request(rank, echo.medium(&(), &largest[..])))?;
    }
    endpoint.flush_all()?;
    ensure_eq!(endpoint[intact].0, ROUNDS * endpoint.size());
    Ok(())
}

/// Each sender's messages stay in order at a receiver that only waits.
pub fn many_senders_to_one(endpoint: &mut Endpoint) -> Outcome {
    const EACH: u32 = 5000;
    let (log, note) = logger(endpoint)?;
    let filler = [0u8; 300];
    for number in 0..EACH {
        endpoint.request(Rank(0), note.medium(&number, &filler[..number as usize % 300]))?;
    }
    if endpoint.rank() == Rank(0) {
        endpoint.wait_until(|endpoint| endpoint[log].len() as u32 >= EACH * endpoint.size())?;
        ensure!(endpoint.ranks().all(|rank| numbers_from(endpoint, log, rank).eq(0..EACH)));
    }
    Ok(())
}

/// Exactly the messages that were accepted arrive, of every kind.
pub fn a_refused_send_sends_nothing(endpoint: &mut Endpoint) -> Outcome {
    let (log, note) = logger(endpoint)?;
    let limits = endpoint.limits();
    endpoint.attach(limits.long_bytes_max)?;
    let (bytes, mut accepted) = (vec![0u8; limits.long_bytes_max], 0);
    for to in [endpoint.rank(), endpoint.neighbour(1)] {
        for kind in 0..3 {
            let (before, mut refused) = (accepted, false);
            // A peer that keeps up may never refuse, but this rank does not poll its own lane.
            while !(refused && accepted > before) && (to == endpoint.rank() || accepted < before + 20) {
                let message = match kind {
                    0 => note.short(&accepted),
                    1 => note.medium(&accepted, &bytes[..limits.medium_bytes_max]),
                    _ => note.long(
                        &accepted,
                        &bytes[..if accepted < before + 3 { bytes.len() } else { 200 }],
                        0,
                    ),
                };
                match endpoint.try_request(to, message) {
                    Ok(()) => accepted += 1,
                    Err(Error::Full) if accepted > before => refused = true,
                    Err(Error::Full) => crate::fixture::pause(endpoint)?,
                    Err(error) => return Err(error.into()),
                }
            }
        }
        endpoint.request(to, note.short(&accepted))?;
        settle(endpoint)?;
        let from = if to == endpoint.rank() { to } else { endpoint.neighbour(-1) };
        // A refused message that arrived would repeat a number, and a lost one would leave a gap.
        ensure!(
            endpoint[log].len() > 3 && numbers_from(endpoint, log, from).eq(0..endpoint[log].len() as u32)
        );
        (endpoint[log], accepted) = (Vec::new(), 0);
        endpoint.barrier()?;
    }
    Ok(())
}

/// Queues numbered requests to this rank until one is left pending. Returns how many there were.
fn fill(endpoint: &mut Endpoint, note: Handler<u32>) -> Result<u32, Error> {
    let mut sent = 1;
    while endpoint.queue_request(endpoint.rank(), note.short(&(sent - 1)), Track::NONE)? == Status::Done {
        sent += 1;
    }
    Ok(sent)
}

/// Later sends are refused or wait, and a queued payload is a copy.
pub fn nothing_overtakes_the_pending_queue(endpoint: &mut Endpoint) -> Outcome {
    let (log, note) = logger(endpoint)?;
    let carried = endpoint.on_request(log, |log, request, (): &()| {
        request.payload_as().map(|&number| log.push((request.source(), number)))
    })?;
    let (me, sent, done) = (endpoint.rank(), fill(endpoint, note)?, endpoint.counter()?);
    let mut number = sent;
    ensure_eq!(endpoint.queue_request(me, carried.medium(&(), &number), done)?, Status::InProgress);
    number += 1;
    ensure_eq!(endpoint.try_request(me, note.short(&u32::MAX)), Err(Error::Full));
    ensure_eq!(endpoint.try_prepare(me, 0).err(), Some(Error::Full));
    ensure_eq!(endpoint.test(done), None);
    endpoint.request(me, note.short(&number))?;
    endpoint.wait(done)?;
    ensure!(endpoint[log].len() as u32 > sent);
    endpoint.flush(me)?;
    ensure!(numbers_from(endpoint, log, me).eq(0..=number));
    Ok(())
}

/// What has not begun ends with an error, once, and is never sent.
pub fn pending_operations_can_be_cancelled(endpoint: &mut Endpoint) -> Outcome {
    let (log, note) = logger(endpoint)?;
    let (me, sent, done) = (endpoint.rank(), fill(endpoint, note)?, endpoint.counter()?);
    endpoint.queue_request(me, note.short(&sent), done)?;
    ensure_eq!(endpoint.cancel(me)?, 2);
    ensure_eq!([endpoint.test(done), endpoint.test(done)], [Some(Err(Error::Cancelled)), Some(Ok(()))]);
    endpoint.request(me, note.short(&(sent - 1)))?;
    endpoint.flush(me)?;
    ensure!(numbers_from(endpoint, log, me).eq(0..sent));
    Ok(())
}
