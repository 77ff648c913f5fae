//! Strides, completion and ordering.

use crate::fixture::{Outcome, ensure, ensure_eq, pattern, read, segment, settle};
use amring_core::{Atomic, Endpoint, Error, Rank, Sink, Status, Stride, Track};

/// Blocks land where they should, and the gaps stay as they were, across frames too.
pub fn strided_put_and_get(endpoint: &mut Endpoint) -> Outcome {
    let own = segment(endpoint)?;
    let (local, done) = (own.at(own.len() / 2), endpoint.counter()?);
    let shapes = [
        (0, 5, 3, 4),
        (7, 0, 9, 9),
        (1, 300, 1, 2),
        (8, 100, 8, 8),
        (13, 9000, 40, 17),
        (70_001, 3, 70_003, 80_000),
    ];
    for (case, (block_bytes, count, local_bytes, remote_bytes)) in shapes.into_iter().enumerate() {
        let stride = Stride { block_bytes, count, local_bytes, remote_bytes };
        let remote = endpoint.segment(endpoint.neighbour(1)).part(5, count * remote_bytes);
        let data = pattern(case as u64, (count * local_bytes) as usize);
        let (mut there, mut back) = (vec![0; remote.len() as usize], vec![0; data.len()]);
        for (index, byte) in (0..count).flat_map(|index| (0..block_bytes).map(move |byte| (index, byte))) {
            let at = (index * local_bytes + byte) as usize;
            (there[(index * remote_bytes + byte) as usize], back[at]) = (data[at], data[at]);
        }
        let local = local.part(0, data.len() as u64);
        for way in 0..3 {
            endpoint.put(remote, &vec![0u8; there.len()][..])?;
            endpoint.put(local, &data[..])?;
            endpoint.fence(remote.rank())?;
            match way {
                0 => endpoint.put_strided(remote, &data[..], stride)?,
                1 => drop(
                    endpoint
                        .retry(|endpoint| endpoint.try_put_strided(remote, &data[..], stride, Track::NONE))?,
                ),
                _ => drop(
                    endpoint
                        .retry(|endpoint| endpoint.try_put_strided(remote, local, stride, Track::NONE))?,
                ),
            }
            endpoint.flush_all()?;
            ensure!(read(endpoint, remote)? == there, "strided put of {stride:?}, way {way}");
        }
        let mut fetched = vec![0; data.len()];
        endpoint.put(local, &fetched[..])?;
        endpoint.get_strided(remote, &mut fetched[..], stride)?;
        endpoint.retry(|endpoint| endpoint.try_get_strided(remote, local, stride, done))?;
        endpoint.wait(done)?;
        ensure!(fetched == back && read(endpoint, local)? == back, "strided get of {stride:?}");
    }
    Ok(())
}

/// More operations than the table holds share two counters; a reusable source may be changed at once.
pub fn one_counter_serves_many_operations(endpoint: &mut Endpoint) -> Outcome {
    const PUTS: u64 = 1200;
    let own = segment(endpoint)?;
    let (remote, source) = (endpoint.segment(endpoint.neighbour(1)), own.at(own.len() - 8));
    let (reusable, complete, calls) = (endpoint.counter()?, endpoint.counter()?, endpoint.store(0)?);
    endpoint.on_zero(complete, calls, |calls, result| *calls += u32::from(result.is_ok()))?;
    let mut in_progress = 0;
    for number in 0..PUTS {
        endpoint.put(source, &number)?;
        let track = Track { reusable: Some(reusable), complete: Some(complete) };
        let status = endpoint.retry(|endpoint| endpoint.try_put(remote.at(8 * number), source, track))?;
        in_progress += u32::from(status == Status::InProgress);
        endpoint.wait(reusable)?;
    }
    endpoint.wait(complete)?;
    ensure!((in_progress.min(1)..=in_progress).contains(&endpoint[calls]));
    endpoint.barrier()?;
    let mut landed = [0u64; PUTS as usize];
    endpoint.get(own, &mut landed)?;
    ensure!(landed.into_iter().eq(0..PUTS));
    endpoint.free_counter(complete)?;
    ensure!(matches!(endpoint.wait(complete), Err(Error::Invalid(_))));
    Ok(())
}

/// A rank that sees the flag sees the data, with no message to tell it.
pub fn a_fence_orders_data_before_its_flag(endpoint: &mut Endpoint) -> Outcome {
    const LEN: u64 = 150_000;
    let own = segment(endpoint)?;
    let remote = endpoint.segment(endpoint.neighbour(1));
    for round in 1..=8u64 {
        endpoint.put(remote.at(round * LEN), &pattern(round, LEN as usize)[..])?;
        endpoint.fence(remote.rank())?;
        endpoint
            .retry(|endpoint| endpoint.try_atomic(remote, Atomic::Max(round), Sink::NONE, Track::NONE))?;
        endpoint.wait_until(|endpoint| {
            endpoint.atomic(own, Atomic::<u64>::Get).is_ok_and(|flag| flag >= round)
        })?;
        ensure!(read(endpoint, own.part(round * LEN, LEN))? == pattern(round, LEN as usize));
    }
    Ok(())
}

/// Blocking, and counted.
pub fn flush_all_completes_every_peer(endpoint: &mut Endpoint) -> Outcome {
    let own = segment(endpoint)?;
    let (me, done) = (u64::from(endpoint.rank().0), endpoint.counter()?);
    for round in 1..=2u64 {
        endpoint
            .ranks()
            .try_for_each(|rank| endpoint.put(endpoint.segment(rank).at(8 * me), &(round * 100 + me)))?;
        if round == 1 {
            endpoint.flush_all()?
        } else {
            endpoint.start_flush_all(done).and_then(|()| endpoint.wait(done))?
        }
        endpoint.barrier()?;
        let mut landed = vec![0u64; endpoint.size() as usize];
        endpoint.get(own, &mut landed[..])?;
        ensure!(landed.iter().zip(round * 100..).all(|(&found, expected)| found == expected));
        endpoint.barrier()?;
    }
    Ok(())
}

/// Each rank learns every length, none included, and reaches the last byte.
pub fn segments_differ_in_length(endpoint: &mut Endpoint) -> Outcome {
    let length = |rank: Rank| 1001 * u64::from((rank.0 + 1) % 3);
    let own = endpoint.attach(length(endpoint.rank()) as usize)?;
    ensure!(endpoint.ranks().all(|rank| endpoint.segment(rank).len() == length(rank)));
    let remote = endpoint.segment(endpoint.neighbour(1));
    match remote.len().checked_sub(1) {
        Some(last) => endpoint.put(remote.at(last), &7u8)?,
        None => ensure_eq!(endpoint.put(remote, &7u8), Err(Error::OutOfBounds { offset: 0, len: 1 })),
    }
    settle(endpoint)?;
    ensure_eq!(read(endpoint, own)?.pop(), Some(7).filter(|_| !own.is_empty()));
    Ok(())
}
