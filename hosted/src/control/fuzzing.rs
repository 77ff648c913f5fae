//! What a rank parses before it trusts anyone, for `tests/fuzz`.

use super::handshake::{Handshake, Purpose};
use super::topology::{Run, Topology};
use crate::TransportChoice;
use amring_core::Rank;
use zerocopy::FromBytes;

/// Plays a call in which `edit` sees each handshake message. Exactly those whose topic and body are intact must pass.
pub fn handshake(is_local: bool, mut edit: impl FnMut(usize, &mut [u8])) {
    let (key, ranks) = (*b"the key of a job", [Rank(3), Rank(5)]);
    let mut ends = [1, 2].map(|nonce| Handshake::new([nonce; 16], is_local));
    let purpose = Purpose { caller: ranks[0].into(), called: ranks[1].into(), stream_topic: 0 };
    let (mut next, mut step) = (Some(ends[0].call(&key, purpose)), 0);
    while let Some(mut message) = next {
        let sent = message.clone();
        edit(step, &mut message.bytes);
        step += 1;
        let taken = ends[step % 2].take(&key, ranks[step % 2], &message);
        let is_intact = (message.topic(), message.body::<[u8; 72]>()) == (sent.topic(), sent.body());
        assert_eq!(taken.is_ok(), is_intact);
        let Ok(answer) = taken else { return };
        next = answer;
    }
    assert!(ends.iter().all(Handshake::is_done));
}

/// Asks every question of a job of 8 ranks whose runs are `bytes`, if those are taken.
pub fn topology(bytes: &[u8]) {
    let runs = bytes.chunks(size_of::<Run>()).filter_map(|run| Run::read_from_bytes(run).ok());
    let Some(topology) = Topology::new(Rank(2), 8, runs.collect(), TransportChoice::Auto) else { return };
    assert!((1..=8).contains(&topology.local_ranks()));
    assert_eq!(topology.far_rank(), (0..8).map(Rank).find(|&rank| !topology.is_near(rank)));
    assert!(!topology.is_all_shared() || (0..8).all(|rank| topology.shares_memory(Rank(rank))));
}
