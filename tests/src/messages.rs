//! Messages arrive whole, once and in order, in every shape.

use crate::fixture::{Outcome, ensure, ensure_eq, pattern, pause, read, segment, settle};
use amring_core::{ARGUMENTS_MAX, Endpoint, Error, Handler, Kept, Kind, Message, Rank, Resource, Token};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Each even rank sends its successor 1,000 Short requests back to back, and checks all 512 bytes of each
/// Medium reply.
pub fn checksum_stress(endpoint: &mut Endpoint) -> Outcome {
    const REQUESTS: u32 = 1000;
    let replies = endpoint.store(Vec::new())?;
    let on_reply = endpoint.on_reply(replies, |replies, reply, &[iteration, seed]: &[u32; 2]| {
        replies.push((iteration, seed, reply.payload() == pattern(seed.into(), 512)));
    })?;
    let ask = endpoint.on_request((), move |(), request, arguments: &[u32; 2]| {
        request.reply(on_reply.medium(arguments, &pattern(arguments[1].into(), 512)[..]))
    })?;
    endpoint.barrier()?;
    if endpoint.rank().0.is_multiple_of(2) {
        let mut random = fastrand::Rng::with_seed(endpoint.rank().0.into());
        let sent: Vec<_> = (0..REQUESTS).map(|iteration| (iteration, random.u32(..), true)).collect();
        for &(iteration, seed, _) in &sent {
            endpoint.request(endpoint.neighbour(1), ask.short(&[iteration, seed]))?;
        }
        endpoint.wait_until(|endpoint| endpoint[replies].len() >= sent.len())?;
        let wrong = endpoint[replies].iter().zip(&sent).position(|(reply, sent)| reply != sent);
        ensure!(wrong.is_none(), "reply {wrong:?} of the checksum stress is wrong");
    }
    Ok(endpoint.barrier()?)
}

/// All that a handler learns of a message.
#[derive(Clone, Debug, PartialEq)]
struct Seen {
    source: Rank,
    kind: Kind,
    handler: u8,
    arguments: Vec<u32>,
    payload: Vec<u8>,
    offset: u64,
}

impl Seen {
    fn of(token: &Token<'_>, arguments: &[u32]) -> Result<Self, Error> {
        let mut payload = token.payload().to_vec();
        if token.kind() == Kind::Long {
            payload.resize(token.range().len() as usize, 0);
            token.get(token.range(), &mut payload[..])?;
        } else if !token.payload().as_ptr().addr().is_multiple_of(16) {
            return Err(Error::Invalid("a Medium payload is not aligned"));
        }
        let (source, kind, handler, offset) =
            (token.source(), token.kind(), token.handler(), token.range().offset());
        Ok(Self { source, kind, handler, arguments: arguments.to_vec(), payload, offset })
    }

    fn message(&self) -> Message<'_> {
        let handler = Handler::<[u32]>::at(self.handler);
        match self.kind {
            Kind::Short => handler.short(&self.arguments),
            Kind::Medium => handler.medium(&self.arguments, &self.payload[..]),
            Kind::Long => handler.long(&self.arguments, &self.payload[..], self.offset),
        }
    }

    /// The shape number `index` as `source` sends it. Requests and replies land at different offsets.
    fn shape(index: usize, source: Rank, handler: u8, is_reply: bool, limit: usize) -> Self {
        let (kinds, count) = (index / (ARGUMENTS_MAX + 1), index % (ARGUMENTS_MAX + 1));
        let kind = [Kind::Short, Kind::Medium, Kind::Long][if is_reply { kinds % 3 } else { kinds / 3 }];
        let seed = (index as u64) << 33 | u64::from(source.0) << 1 | u64::from(is_reply);
        let mut random = fastrand::Rng::with_seed(seed);
        let len = if kind == Kind::Short { 0 } else { [0, 1, 15, 48, 100, 129, 4097][index % 7].min(limit) };
        let offset = if kind == Kind::Long { 8192 * u64::from(is_reply) + index as u64 } else { 0 };
        let arguments = (0..count).map(|_| random.u32(..)).collect();
        Self { source, kind, handler, arguments, payload: pattern(seed, len), offset }
    }
}

/// Every kind of request, answered by every kind of reply, with 0 to 16 arguments, around a ring of ranks.
fn every_shape(endpoint: &mut Endpoint, sleeping: bool) -> Outcome {
    const SHAPES: usize = 9 * (ARGUMENTS_MAX + 1);
    segment(endpoint)?;
    let (me, next, limit) = (endpoint.rank(), endpoint.neighbour(1), endpoint.limits().medium_bytes_max);
    let (requests, replies) = (endpoint.store(Vec::new())?, endpoint.store(Vec::new())?);
    let on_reply = endpoint
        .on_reply(replies, |replies, reply, arguments: &[u32]| {
            Seen::of(&reply, arguments).map(|seen| replies.push(seen))
        })?
        .index();
    let on_request = endpoint.on_request(requests, move |requests, request, arguments: &[u32]| {
        let reply = Seen::shape(requests.len(), me, on_reply, true, limit);
        requests.push(Seen::of(&request, arguments)?);
        request.reply(reply.message())
    })?;
    endpoint.barrier()?;
    for index in 0..SHAPES {
        if sleeping && index % (ARGUMENTS_MAX + 1) == me.index() % (ARGUMENTS_MAX + 1) {
            pause(endpoint)?;
        }
        endpoint.request(next, Seen::shape(index, me, on_request.index(), false, limit).message())?;
        // Polling ranks spin for a while at most, so that crowded ones still get their turn.
        let spins = if sleeping { 0 } else { 200 };
        let _ = (0..spins).any(|_| endpoint.poll() > 0 && endpoint[replies].len() > index);
        endpoint.wait_on(next, |endpoint| endpoint[replies].len() > index)?;
        ensure_eq!(&endpoint[replies][index], &Seen::shape(index, next, on_reply, true, limit));
    }
    endpoint.barrier()?;
    ensure_eq!(endpoint[requests].len(), SHAPES);
    for (index, seen) in endpoint[requests].iter().enumerate() {
        ensure_eq!(seen, &Seen::shape(index, endpoint.neighbour(-1), on_request.index(), false, limit));
    }
    Ok(())
}

/// Every message shape, with ranks that poll.
pub fn every_shape_polling(endpoint: &mut Endpoint) -> Outcome {
    every_shape(endpoint, false)
}

/// Every message shape, with pauses in which ranks fall asleep.
pub fn every_shape_sleeping(endpoint: &mut Endpoint) -> Outcome {
    every_shape(endpoint, true)
}

/// Structs of any size travel as arguments, and slices as payloads, with no byte handling.
pub fn typed_handlers_share_state(endpoint: &mut Endpoint) -> Outcome {
    #[derive(FromBytes, IntoBytes, Immutable)]
    #[repr(C)]
    struct Scale {
        factor: f64,
        wide: [u64; 7],
    }
    let total = endpoint.store(0.0)?;
    let mut calls = 0.0;
    let odd = endpoint.on_request(total, move |total, _, bytes: &[u8; 3]| {
        calls += 1.0;
        *total += calls * f64::from(bytes[2]);
    })?;
    let scale = endpoint.on_request(total, |total, request, scale: &Scale| {
        *total += scale.factor * request.payload_as::<[f64]>()?.iter().sum::<f64>() + scale.wide[6] as f64;
        Ok(())
    })?;
    let next = endpoint.neighbour(1);
    endpoint.request(next, odd.short(&[1, 2, 3]))?;
    endpoint.request(next, odd.short(&[0, 0, 5]))?;
    endpoint.request(next, scale.medium(&Scale { factor: 2.0, wide: [100; 7] }, &[0.5, 1.5, 4.0]))?;
    settle(endpoint)?;
    ensure_eq!(endpoint[total], 3.0 + 2.0 * 5.0 + 12.0 + 100.0);
    Ok(())
}

/// Indices are chosen or assigned, and the library takes none.
pub fn all_256_slots_belong_to_the_user(endpoint: &mut Endpoint) -> Outcome {
    let ran = endpoint.store(Vec::new())?;
    let note = |ran: &mut Vec<u8>, token: Token<'_>, (): &()| ran.push(token.handler());
    ensure_eq!(endpoint.at(1).on_message(ran, note)?.index(), 1);
    for index in (0..=255).filter(|&index| index != 1) {
        ensure_eq!(endpoint.on_message(ran, note)?.index(), index);
    }
    ensure_eq!(endpoint.on_message(ran, note).err(), Some(Error::Exhausted(Resource::Handlers)));
    endpoint.at(77).clear();
    ensure_eq!(endpoint.on_message(ran, note)?.index(), 77);
    (0..=255).try_for_each(|index| endpoint.request(endpoint.neighbour(1), Handler::at(index).short(&())))?;
    settle(endpoint)?;
    ensure!(endpoint[ran].iter().copied().eq(0..=255));
    Ok(())
}

/// Drafts of requests and replies, sent whole or in part.
pub fn payloads_are_built_in_place(endpoint: &mut Endpoint) -> Outcome {
    let own = segment(endpoint)?;
    let landed = endpoint.store(None)?;
    let on_reply = endpoint.on_reply(landed, |landed, reply, (): &()| *landed = Some(reply.range()))?;
    let reverse = endpoint.on_request((), move |(), request, (): &()| {
        let payload = request.payload();
        let mut draft = request.prepare(payload.len())?;
        draft.payload().iter_mut().zip(payload.iter().rev()).for_each(|(to, from)| *to = *from);
        draft.long(on_reply, &(), payload.len(), 3)
    })?;
    let limit = endpoint.limits().medium_bytes_max;
    for (room, len) in [(0, 0), (100, 1), (100, 100), (limit, 9), (limit, limit), (64, 0)] {
        let mut bytes = pattern(room as u64, room);
        let mut draft = endpoint.prepare(endpoint.neighbour(1), room)?;
        draft.payload().copy_from_slice(&bytes);
        draft.medium(reverse, &(), len)?;
        endpoint.wait_until(|endpoint| endpoint[landed].is_some())?;
        ensure_eq!(endpoint[landed].take(), Some(own.part(3, len as u64)));
        bytes[..len].reverse();
        ensure!(read(endpoint, own.part(3, len as u64))? == bytes[..len]);
    }
    Ok(())
}

/// A draft that is dropped or forgotten sends nothing, spoils no later frame, and leaks no buffer.
pub fn abandoned_drafts_leave_no_trace(endpoint: &mut Endpoint) -> Outcome {
    let seen = endpoint.store(Vec::new())?;
    let note = endpoint.on_request(seen, |seen, _, number: &u32| seen.push(*number))?;
    let (next, limit) = (endpoint.neighbour(1), endpoint.limits().medium_bytes_max);
    for number in 0..200 {
        let mut draft = endpoint.prepare(next, [100, limit][number as usize % 2])?;
        draft.payload().fill(0xff);
        if number % 4 < 2 {
            drop(draft)
        } else {
            std::mem::forget(draft)
        }
        endpoint.request(next, note.short(&number))?;
    }
    settle(endpoint)?;
    ensure!(endpoint[seen].iter().copied().eq(0..200));
    Ok(())
}

/// Reception goes on while messages are kept, and a full pool refuses.
pub fn kept_messages_outlive_their_handlers(endpoint: &mut Endpoint) -> Outcome {
    endpoint.reserve_kept(3, 300, 10)?;
    let results = endpoint.store(Vec::<Result<Kept, Error>>::new())?;
    let keep = endpoint.on_request(results, |results, mut request, (): &()| results.push(request.keep()))?;
    for round in 0..2 {
        for number in 0..500 {
            endpoint.request(endpoint.neighbour(1), keep.medium(&(), &pattern(round + number, 300)[..]))?;
        }
        settle(endpoint)?;
        let mut results = std::mem::take(&mut endpoint[results]);
        ensure!(results.len() == 500 && results[3..].iter().all(|result| matches!(result, Err(Error::Full))));
        for (number, result) in (round..).zip(results.drain(..3)) {
            let mut kept = result?;
            kept.with_headroom()[..10].fill(7);
            ensure!(*kept == pattern(number, 300) && kept.with_headroom().len() == 310);
        }
        endpoint.barrier()?;
    }
    Ok(())
}

/// A fast peer's message waits while this rank is still in attach.
pub fn handlers_may_be_registered_after_attach(endpoint: &mut Endpoint) -> Outcome {
    const COUNT: Handler<u32> = Handler::at(9);
    // One rank sends even before the attach, so that the message surely arrives during it.
    let is_early = endpoint.rank() == Rank(1);
    if is_early {
        endpoint.request(Rank(0), COUNT.short(&1))?;
    }
    endpoint.attach(4096)?;
    let count = endpoint.store(0)?;
    endpoint.at(COUNT.index()).on_request(count, |count, _, more: &u32| *count += more)?;
    endpoint.ranks().try_for_each(|rank| endpoint.request(rank, COUNT.short(&10)))?;
    settle(endpoint)?;
    ensure_eq!(
        endpoint[count],
        u32::from(endpoint.rank() == Rank(0) && endpoint.size() > 1) + 10 * endpoint.size()
    );
    Ok(())
}
