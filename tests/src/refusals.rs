//! What cannot be done is refused with its cause, and changes nothing.

use crate::fixture::{Outcome, ensure, ensure_eq, read, segment, settle};
use amring_core::{
    Atomic, Cause, Collective, Endpoint, Error, Fault, Handler, Kind, Operator, Range, Rank, Reduction,
    Stride, Team, Track,
};

/// Each cause reaches the sender's error handler, and the job goes on.
pub fn undeliverable_messages_return(endpoint: &mut Endpoint) -> Outcome {
    let faults = endpoint.store(Vec::new())?;
    endpoint.on_error(faults, |faults, fault| faults.push(*fault))?;
    let own = segment(endpoint)?;
    let on_reply = endpoint.on_reply((), |(), _, (): &()| ())?;
    let on_request = endpoint.on_request((), |(), _, _: &u64| ())?;
    let misreply =
        endpoint.on_request((), |(), request, (): &()| request.reply(Handler::at(201).short(&())))?;
    let fail = endpoint.on_request((), |(), _, (): &()| Err(Error::Cancelled))?;
    endpoint.barrier()?;
    let (to, long) = (endpoint.neighbour(1), vec![1u8; endpoint.limits().long_bytes_max]);
    let returned = |to: Rank, handler, kind, is_request, cause| Fault::Returned {
        to: to.into(),
        handler,
        kind,
        is_request,
        cause,
    };
    let wrong_arguments = Handler::<u32>::at(on_request.index());
    let cases = [
        (Handler::at(200).medium(&(), &[1u8; 9]), 200, Kind::Medium, Cause::NoHandler),
        (on_reply.short(&()), on_reply.index(), Kind::Short, Cause::WrongDirection),
        (wrong_arguments.short(&1), on_request.index(), Kind::Short, Cause::WrongArguments),
        (
            on_request.long(&0, &long[..], own.len() - long.len() as u64 + 1),
            on_request.index(),
            Kind::Long,
            Cause::OutOfSegment,
        ),
        (on_request.long(&0, &long[..2], u64::MAX), on_request.index(), Kind::Long, Cause::OutOfSegment),
    ];
    for (message, handler, kind, cause) in cases {
        endpoint.request(to, message)?;
        endpoint.flush(to)?;
        ensure_eq!(std::mem::take(&mut endpoint[faults]), [returned(to, handler, kind, true, cause)]);
    }
    endpoint.barrier()?;
    ensure!(read(endpoint, own)?.iter().all(|&byte| byte == 0));
    endpoint.request(to, fail.short(&()))?;
    endpoint.request(to, misreply.short(&()))?;
    endpoint.flush(to)?;
    // The notice of an undeliverable reply is dropped, and counted, if there is no room for it.
    let (from, mut dropped) = (endpoint.neighbour(-1), vec![0u64; endpoint.size() as usize]);
    dropped[endpoint.rank().index()] = endpoint.statistics().dropped_notices;
    endpoint.run(Team::WORLD, Collective::allgather(&mut dropped[..]))?;
    let failed = Fault::HandlerFailed { handler: fail.index(), error: Error::Cancelled };
    let expected = [failed, returned(from, 201, Kind::Short, false, Cause::NoHandler)];
    let expected = &expected[..2 - dropped[from.index()] as usize];
    endpoint.wait_until(|endpoint| endpoint[faults].len() >= expected.len())?;
    ensure_eq!(&endpoint[faults][..], expected);
    Ok(())
}

/// The last rank registers one handler more, ahead of the one that all share, so that index means two types.
pub fn a_handler_of_another_type_is_never_run(endpoint: &mut Endpoint) -> Outcome {
    let (faults, calls) = (endpoint.store(Vec::new())?, endpoint.store(0)?);
    endpoint.on_error(faults, |faults, fault| faults.push(*fault))?;
    segment(endpoint)?;
    let odd = Rank(endpoint.size() - 1);
    if endpoint.rank() == odd {
        endpoint.on_request(calls, |calls, _, _: &f64| *calls += 1)?;
    }
    let add = endpoint.on_request(calls, |calls, _, _: &u64| *calls += 1)?;
    endpoint.barrier()?;
    if endpoint.rank() != odd {
        // A run of equal headers, and then each other way to send.
        (0..5).try_for_each(|_| endpoint.request(odd, add.short(&7)))?;
        endpoint.request(odd, add.medium(&7, &[1u8; 200]))?;
        endpoint.request(odd, add.long(&7, &vec![1u8; endpoint.limits().long_bytes_max][..], 0))?;
        endpoint.prepare(odd, 8)?.medium(add, &7, 8)?;
        endpoint.retry(|endpoint| endpoint.queue_request(odd, add.short(&7), Track::NONE))?;
        endpoint.flush(odd)?;
        let expected = format!("handler {} takes `u64` here, but `f64` on rank {odd};", add.index());
        ensure_eq!(endpoint[faults].len(), 9);
        ensure!(endpoint[faults].iter().all(|fault| fault.to_string().starts_with(&expected)));
    }
    endpoint.barrier()?;
    ensure_eq!(endpoint[calls], 0);
    Ok(())
}

/// Too much payload, too many arguments, and a rank that does not exist.
pub fn limits_are_errors_at_the_caller(endpoint: &mut Endpoint) -> Outcome {
    let (limits, next, size) = (endpoint.limits(), endpoint.neighbour(1), endpoint.size());
    let (handler, bytes) = (Handler::<[u32]>::at(0), vec![0u8; limits.long_bytes_max + 1]);
    let too_large = |max: usize| Err(Error::TooLarge { len: max as u64 + 1, max: max as u64 });
    ensure_eq!(endpoint.request(next, handler.short(&[0; 17])), too_large(16));
    ensure_eq!(
        endpoint.request(next, handler.medium(&[], &bytes[..=limits.medium_bytes_max])),
        too_large(limits.medium_bytes_max)
    );
    ensure_eq!(
        endpoint.try_request(next, handler.long(&[], &bytes[..], 0)),
        too_large(limits.long_bytes_max)
    );
    ensure_eq!(
        endpoint.prepare(next, limits.medium_bytes_max + 1).map(drop),
        too_large(limits.medium_bytes_max)
    );
    let no_rank = Err(Error::NoSuchRank { rank: size, size });
    ensure_eq!(endpoint.request(Rank(size), handler.short(&[])), no_rank);
    ensure_eq!(endpoint.put(Range::in_segment(Rank(size), 0, 8), &0u64), no_rank);
    ensure_eq!(endpoint.flush(Rank(size)), no_rank);
    ensure_eq!(endpoint.run(Team::WORLD, Collective::broadcast(size, &mut 0u8)), no_rank);
    Ok(())
}

/// Out of bounds and misaligned, before and after the direct path has been opened.
pub fn bad_accesses_touch_no_memory(endpoint: &mut Endpoint) -> Outcome {
    let own = endpoint.attach(4096)?;
    let remote = endpoint.segment(endpoint.neighbour(1));
    let forged = Range::in_segment(remote.rank(), 4090, 100);
    let stride = Stride { block_bytes: 8, count: 3, local_bytes: 8, remote_bytes: 2045 };
    let out = |offset, len| Err(Error::OutOfBounds { offset, len });
    for _ in 0..2 {
        ensure_eq!(endpoint.put(remote.at(4089), &u64::MAX), out(4089, 8));
        ensure_eq!(endpoint.put(remote.part(0, 7), &u64::MAX), out(0, 8));
        ensure_eq!(endpoint.put(forged, &u64::MAX), out(4090, 8));
        ensure_eq!(endpoint.put(remote.at(u64::MAX), &u64::MAX), out(u64::MAX, 8));
        ensure_eq!(endpoint.put(remote.at(4097), &()), out(4097, 0));
        ensure_eq!(endpoint.put(remote, own.part(1, 4096)), out(4097, 0));
        ensure_eq!(endpoint.get(remote.at(4089), &mut 0u64), out(4089, 8));
        ensure_eq!(endpoint.put_strided(remote, &[u64::MAX; 3], stride), out(0, 4098));
        ensure_eq!(endpoint.atomic(remote.at(4096), Atomic::Add(1u32)).map(drop), out(4096, 4));
        ensure_eq!(endpoint.atomic(remote.at(4), Atomic::Add(1u64)), Err(Error::Misaligned { offset: 4 }));
        ensure!(matches!(endpoint.atomic(remote, Atomic::Or(1.0f32)), Err(Error::Invalid(_))));
        ensure!(read(endpoint, remote)? == [0; 4096]);
    }
    Ok(())
}

/// Regions beside the segment work, and their keys fail once they are released, even if the slot is reused.
pub fn a_key_outlives_its_region_as_an_error(endpoint: &mut Endpoint) -> Outcome {
    let keys = endpoint.store(Vec::new())?;
    let take = endpoint.on_request(keys, |keys, _, key: &Range| keys.push(*key))?;
    let regions = [endpoint.allocate(200_000)?, endpoint.allocate(64)?];
    regions.iter().try_for_each(|region| endpoint.request(endpoint.neighbour(-1), take.short(region)))?;
    endpoint.wait_until(|endpoint| endpoint[keys].len() == 2)?;
    let (large, small) = (endpoint[keys][0], endpoint[keys][1]);
    endpoint.put(large, &vec![5u8; 200_000][..])?;
    ensure_eq!(endpoint.atomic(small.at(8), Atomic::Add(7u64))?, 0);
    settle(endpoint)?;
    ensure!(read(endpoint, regions[0])? == [5; 200_000] && read(endpoint, regions[1])?[8] == 7);
    endpoint.release(regions[0])?;
    let successor = endpoint.allocate(200_000)?;
    endpoint.barrier()?;
    ensure_eq!(endpoint.get(large, &mut 0u8), Err(Error::StaleKey));
    ensure_eq!(endpoint.atomic(large, Atomic::Swap(1u32)), Err(Error::StaleKey));
    ensure_eq!(
        endpoint.put(large, &vec![9u8; 200_000][..]).and_then(|()| endpoint.flush_all()),
        Err(Error::StaleKey)
    );
    let done = endpoint.counter()?;
    ensure_eq!(
        endpoint.retry(|endpoint| endpoint.try_put(large, &9u8, done)).and_then(|_| endpoint.wait(done)),
        Err(Error::StaleKey)
    );
    ensure_eq!(endpoint.release(regions[0]), Err(Error::StaleKey));
    ensure_eq!(endpoint.atomic(small.at(8), Atomic::<u64>::Get)?, 7);
    settle(endpoint)?;
    ensure!(read(endpoint, successor)? == [0; 200_000]);
    Ok(())
}

/// A different kind, length, root, operator or element type on one member. Later collectives still work.
pub fn disagreeing_collectives_fail_everywhere(endpoint: &mut Endpoint) -> Outcome {
    let odd = endpoint.rank().0 + 1 == endpoint.size();
    let expected = if endpoint.size() > 1 { Err(Error::Mismatch) } else { Ok(()) };
    let (sum, max) = (Reduction::of::<u32>(Operator::Add), Reduction::of::<u32>(Operator::Max));
    let mut values = [1u32; 1000];
    let kind = if odd { Collective::barrier() } else { Collective::allreduce(&mut values[..1], sum) };
    ensure_eq!(endpoint.run(Team::WORLD, kind), expected);
    ensure_eq!(
        endpoint.run(Team::WORLD, Collective::allreduce(&mut values[..if odd { 2 } else { 1000 }], sum)),
        expected
    );
    ensure_eq!(
        endpoint.run(Team::WORLD, Collective::allreduce(&mut values, if odd { max } else { sum })),
        expected
    );
    ensure_eq!(endpoint.run(Team::WORLD, Collective::broadcast(endpoint.rank().0, &mut values)), expected);
    let (mut signed, mut unsigned) = (-1i32, 1u32);
    let own = match odd {
        true => Collective::allreduce(&mut signed, Reduction::with(i32::max)),
        false => Collective::allreduce(&mut unsigned, Reduction::with(u32::max)),
    };
    ensure_eq!(endpoint.run(Team::WORLD, own), expected);
    let mistyped = Collective::allreduce(&mut values[..2], sum).with_source(&[1.5f32, 2.5]);
    ensure!(matches!(endpoint.run(Team::WORLD, mistyped), Err(Error::Invalid(_))));
    let team = endpoint.split(Team::WORLD, Some(0), 0)?.ok_or(Error::Unsupported)?;
    ensure_eq!(
        if odd { endpoint.destroy(team) } else { endpoint.run(team, Collective::barrier()) },
        expected
    );
    endpoint.run(Team::WORLD, Collective::allreduce(&mut values, sum))?;
    ensure!(values == [endpoint.size(); 1000]);
    Ok(())
}

/// An attach that fails on one rank leaves no rank with a segment, and the next one works.
pub fn a_failed_attach_can_be_repeated(endpoint: &mut Endpoint) -> Outcome {
    let (me, next) = (endpoint.rank(), endpoint.neighbour(1));
    for failing in [Rank(0), Rank(endpoint.size() - 1)] {
        ensure!(endpoint.attach(if me == failing { 1 << 62 } else { 4096 }).is_err());
        ensure!(endpoint.segment(me).is_empty() && endpoint.segment(next).is_empty());
    }
    let own = endpoint.attach(8192 + 8 * me.index())?;
    endpoint.put(endpoint.segment(next).at(8000), &next.0)?;
    settle(endpoint)?;
    ensure!(endpoint.attach(4096).is_err());
    ensure!(read(endpoint, own.part(8000, 4))? == me.0.to_le_bytes());
    Ok(())
}
