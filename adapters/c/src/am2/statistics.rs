//! The core's counts, in the layout of `amudp_stats_t`.

use super::calls;
use super::endpoint::{Found, Id, find, with};
use crate::boundary::Out;
use amring::pvar::Kind;
use zerocopy::{FromBytes, Immutable, IntoBytes};

type ByKind = [u64; 3];

/// Each pair is of requests and replies.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Statistics {
    sent: [ByKind; 2],
    retransmitted: [ByKind; 2],
    squashed: ByKind,
    received: [ByKind; 2],
    returned: u64,
    out_of_order: [u64; 2],
    /// The least, the most and the sum.
    latency: [u64; 3],
    data_bytes: [ByKind; 2],
    total_bytes: [ByKind; 2],
    all_bytes: u64,
}

const WORDS: usize = size_of::<Statistics>() / size_of::<u64>();
const KINDS: [[Kind; 3]; 2] = [
    [Kind::ShortRequest, Kind::MediumRequest, Kind::LongRequest],
    [Kind::ShortReply, Kind::MediumReply, Kind::LongReply],
];

fn total(found: &Found<'_>) -> Statistics {
    let amring::pvar::Statistics { traffic, retransmissions, .. } = found.endpoint.statistics();
    let pick = |counts: &[u64]| KINDS.map(|kinds| kinds.map(|kind| counts[kind as usize]));
    let bytes = pick(&traffic.sent_bytes);
    Statistics {
        sent: pick(&traffic.sent),
        retransmitted: [[retransmissions, 0, 0], [0; 3]],
        received: pick(&traffic.received),
        returned: found.endpoint[found.local].returned,
        data_bytes: bytes,
        total_bytes: bytes,
        all_bytes: bytes.as_flattened().iter().sum(),
        ..Statistics::default()
    }
}

calls! {
    fn AMUDP_GetEndpointStatistics(call, id: Id, statistics: Out<Statistics>) {
        with(call, |runtime| {
            let found = find(runtime, id)?;
            let [now, before]: [[u64; WORDS]; 2] = zerocopy::transmute!([total(&found), found.endpoint[found.local].baseline]);
            let since: [u64; WORDS] = std::array::from_fn(|index| now[index] - before[index]);
            statistics.give(Statistics { latency: [u64::MAX, 0, 0], ..zerocopy::transmute!(since) })
        })
    }

    fn AMUDP_ResetEndpointStatistics(call, id: Id) {
        with(call, |runtime| {
            let found = find(runtime, id)?;
            found.endpoint[found.local].baseline = total(&found);
            Ok(())
        })
    }
}
