//! Finding the longest datagram that reaches a peer, with no help from ICMP, after RFC 8899.
//!
//! Data starts at a length that any path takes. Once there is more to send than that holds, padded probes
//! bisect the longer ones. A short query follows each, so that a miss is reported rather than timed out.

/// What is left of IPv4's least MTU, 576.
pub(super) const DATAGRAM_BYTES_MIN: usize = 548;
/// What is left of IPv4's longest packet.
pub(super) const DATAGRAM_BYTES_MAX: usize = 65507;

const RETRY_NS_MIN: u64 = 2_000_000;
const RETRY_NS_MAX: u64 = 1_000_000_000;
/// A path may widen, and a probe may have been lost by chance.
const SEARCH_AGAIN_NS: u64 = 60_000_000_000;

#[derive(Debug)]
enum Search {
    Resting {
        until: u64,
    },
    /// Nothing longer than `ceiling` arrives.
    Trying {
        bytes: usize,
        ceiling: usize,
        at: u64,
        retry_ns: u64,
    },
}

#[derive(Debug)]
pub(super) struct PathMtu {
    confirmed: usize,
    /// The most that the peer wants in one datagram.
    wanted_max: usize,
    search: Search,
}

impl PathMtu {
    pub fn new(wanted_max: usize) -> Self {
        let wanted_max = wanted_max.clamp(DATAGRAM_BYTES_MIN, DATAGRAM_BYTES_MAX);
        Self { confirmed: DATAGRAM_BYTES_MIN, wanted_max, search: Search::Resting { until: 0 } }
    }

    /// The longest datagram that is known to arrive.
    #[inline]
    pub fn datagram_bytes(&self) -> usize {
        self.confirmed
    }

    /// A longer datagram would have been of use.
    pub fn was_filled(&mut self, now: u64) {
        if matches!(self.search, Search::Resting { until } if now >= until) {
            self.try_next(now, self.wanted_max, self.wanted_max);
        }
    }

    /// Short datagrams arrive and long ones do not, so the path may have narrowed.
    pub fn doubt(&mut self) {
        if self.confirmed > DATAGRAM_BYTES_MIN && matches!(self.search, Search::Resting { .. }) {
            *self = Self::new(self.wanted_max);
        }
    }

    fn try_next(&mut self, now: u64, bytes: usize, ceiling: usize) {
        self.search = if bytes > self.confirmed {
            Search::Trying { bytes, ceiling, at: 0, retry_ns: RETRY_NS_MIN }
        } else {
            Search::Resting { until: now + SEARCH_AGAIN_NS }
        };
    }

    /// The peer says whether a probe of this length arrived.
    pub fn answered(&mut self, now: u64, tried: usize, has_arrived: bool) {
        let Search::Trying { bytes, mut ceiling, .. } = self.search else { return };
        if tried != bytes {
            return;
        }
        if has_arrived {
            self.confirmed = bytes;
        } else {
            ceiling = bytes - 1;
        }
        self.try_next(now, (self.confirmed + ceiling).div_ceil(2), ceiling);
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<u64> {
        if let Search::Trying { at, .. } = self.search { Some(at) } else { None }
    }

    /// The length to try now, if a probe is due.
    #[inline]
    pub fn take_probe(&mut self, now: u64) -> Option<usize> {
        let Search::Trying { bytes, at, retry_ns, .. } = &mut self.search else { return None };
        (now >= *at).then(|| {
            (*at, *retry_ns) = (now + *retry_ns, RETRY_NS_MAX.min(2 * *retry_ns));
            *bytes
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many probes a search makes on a path that takes `path_bytes`.
    fn search(mtu: &mut PathMtu, now: u64, path_bytes: usize) -> usize {
        mtu.was_filled(now);
        std::iter::from_fn(|| mtu.take_probe(now).map(|bytes| mtu.answered(now, bytes, bytes <= path_bytes)))
            .count()
    }

    #[test]
    fn every_length_is_found_exactly() {
        for path_bytes in DATAGRAM_BYTES_MIN..=DATAGRAM_BYTES_MAX {
            let mut mtu = PathMtu::new(usize::MAX);
            assert!(search(&mut mtu, 0, path_bytes) <= 17);
            assert_eq!((mtu.datagram_bytes(), mtu.next_deadline()), (path_bytes, None));
        }
    }

    #[test]
    fn a_path_that_narrows_or_widens_is_followed() {
        let mut mtu = PathMtu::new(8000);
        assert_eq!((search(&mut mtu, 0, 8972), mtu.datagram_bytes()), (1, 8000));
        mtu.doubt();
        search(&mut mtu, 1, 1472);
        assert_eq!((search(&mut mtu, 2, 4000), mtu.datagram_bytes()), (0, 1472));
        search(&mut mtu, 2 * SEARCH_AGAIN_NS, 4000);
        assert_eq!(mtu.datagram_bytes(), 4000);
    }

    #[test]
    fn silence_and_stale_answers_decide_nothing() {
        let mut mtu = PathMtu::new(8000);
        mtu.was_filled(0);
        assert_eq!((mtu.take_probe(0), mtu.take_probe(1)), (Some(8000), None));
        mtu.answered(1, 7000, true);
        assert_eq!((mtu.take_probe(RETRY_NS_MIN), mtu.datagram_bytes()), (Some(8000), DATAGRAM_BYTES_MIN));
    }
}
