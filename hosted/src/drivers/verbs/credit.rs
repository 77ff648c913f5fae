//! What one end of a connection may send, and the word of immediate data that keeps both ends in step.
//!
//! A packet takes one of the receive buffers that the peer has promised, until the peer has seen it arrive. Its
//! bytes take room in their lane, until they have been handled. Every packet reports both counts.
//!
//! | Bits | Field |
//! |---|---|
//! | 0 to 8 | Packets that have arrived, modulo 512 |
//! | 9 to 18, 19 to 28 | KiB of requests and of replies that have been handled, modulo 1,024 |
//! | 29 to 31 | [`Kind`] |

use amring_core::driver::Lane;

/// With fewer, a packet that only returns credit would have to be answered by another, for ever.
pub(super) const PACKETS_MIN: usize = 3;
pub(super) const PACKETS_MAX: usize = 64;
/// How much of a lane may be on its way or unhandled.
pub(super) const LANE_BYTES: usize = 256 << 10;
const KIB: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Bytes of a lane. With `true`, they end where a frame does.
    Frames(Lane, bool),
    Credit,
    /// The sender has sent everything, and needs nothing more.
    Fin,
}

const KINDS: [Kind; 6] = [
    Kind::Frames(Lane::Request, false),
    Kind::Frames(Lane::Request, true),
    Kind::Frames(Lane::Reply, false),
    Kind::Frames(Lane::Reply, true),
    Kind::Credit,
    Kind::Fin,
];

#[derive(Clone, Copy, Default)]
struct Counts {
    packets: u64,
    bytes: [u64; 2],
}

#[derive(Default)]
pub(super) struct Credit {
    /// The buffers that the peer has promised to this end, and this end to the peer.
    pub allowed: usize,
    pub promised: usize,
    sent: Counts,
    returned: Counts,
    taken: Counts,
    announced: Counts,
}

impl Credit {
    pub fn new(promised: usize) -> Self {
        Self { promised, ..Self::default() }
    }

    /// The last buffer goes only to a packet that returns one, or else both ends could wait for each other.
    #[inline]
    pub fn has_packet(&self) -> bool {
        let left = self.allowed as u64 - (self.sent.packets - self.returned.packets);
        left > u64::from(self.taken.packets == self.announced.packets)
    }

    #[inline]
    pub fn has_room(&self, lane: Lane, bytes: usize) -> bool {
        (self.sent.bytes[lane as usize] - self.returned.bytes[lane as usize]) as usize + bytes <= LANE_BYTES
    }

    /// Whether the peer may be running short, so that a packet is due even with nothing to carry.
    #[inline]
    pub fn is_owed(&self) -> bool {
        let handled = |lane: usize| (self.taken.bytes[lane] - self.announced.bytes[lane]) as usize;
        (self.taken.packets - self.announced.packets) as usize >= self.promised.div_ceil(2)
            || handled(0).max(handled(1)) >= LANE_BYTES / 4
    }

    /// Accounts for a packet, and gives its word.
    #[inline]
    pub fn spend(&mut self, kind: Kind, bytes: usize) -> u32 {
        let code = match kind {
            Kind::Frames(lane, is_whole) => {
                self.sent.bytes[lane as usize] += bytes as u64;
                2 * lane as u64 + u64::from(is_whole)
            }
            Kind::Credit => 4,
            Kind::Fin => 5,
        };
        (self.sent.packets, self.announced) = (self.sent.packets + 1, self.taken);
        let [requests, replies] = self.taken.bytes.map(|bytes| bytes / KIB % 1024);
        ((self.taken.packets % 512) | requests << 9 | replies << 19 | code << 29) as u32
    }

    /// Takes the word of a packet that has arrived. `None` if no peer that keeps to the rules sends it.
    #[inline]
    pub fn hear(&mut self, word: u32) -> Option<Kind> {
        let advance = |count: u64, shift: u32, modulus: u64| {
            count + u64::from(word >> shift).wrapping_sub(count) % modulus
        };
        let bytes = [(0, 9), (1, 19)]
            .map(|(lane, shift)| advance(self.returned.bytes[lane] / KIB, shift, 1024) * KIB);
        let packets = advance(self.returned.packets, 0, 512);
        let is_sound =
            packets <= self.sent.packets && bytes[0] <= self.sent.bytes[0] && bytes[1] <= self.sent.bytes[1];
        let kind = KINDS.get((word >> 29) as usize).filter(|_| is_sound)?;
        (self.returned, self.taken.packets) = (Counts { packets, bytes }, self.taken.packets + 1);
        Some(*kind)
    }

    #[inline]
    pub fn release(&mut self, lane: Lane, bytes: usize) {
        self.taken.bytes[lane as usize] += bytes as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::VecDeque;

    #[derive(Default)]
    struct Side {
        credit: Credit,
        /// Packets still to send, packets on their way here, and bytes that wait to be handled.
        unsent: usize,
        arriving: VecDeque<(u32, Kind, usize)>,
        unhandled: [usize; 2],
    }

    /// Sends, receives or handles, as the driver does. False if that step is not possible.
    fn step(us: &mut Side, them: &mut Side, action: usize) -> bool {
        let (lane, bytes) = (Lane::BOTH[us.unsent % 2], 16 * (1 + us.unsent * 997 % 4096));
        match action {
            0 if us.credit.has_packet() => {
                let (kind, bytes) = match us.unsent > 0 && us.credit.has_room(lane, bytes) {
                    true => (Kind::Frames(lane, us.unsent.is_multiple_of(3)), bytes),
                    false if us.credit.is_owed() => (Kind::Credit, 0),
                    false => return false,
                };
                us.unsent -= usize::from(bytes > 0);
                them.arriving.push_back((us.credit.spend(kind, bytes), kind, bytes));
                assert!(them.arriving.len() <= them.credit.promised);
            }
            1 if !us.arriving.is_empty() => {
                let (word, kind, bytes) = us.arriving.pop_front().unwrap();
                assert_eq!(us.credit.hear(word), Some(kind));
                if let Kind::Frames(lane, _) = kind {
                    us.unhandled[lane as usize] += bytes;
                    assert!(us.unhandled[lane as usize] <= LANE_BYTES);
                }
            }
            2 | 3 if us.unhandled[action - 2] > 0 => {
                us.credit.release(Lane::BOTH[action - 2], std::mem::take(&mut us.unhandled[action - 2]));
            }
            _ => return false,
        }
        true
    }

    #[test]
    fn no_schedule_overruns_a_receiver_or_stops_early_or_goes_on_for_ever() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let windows = [(); 2].map(|()| random.choice([PACKETS_MIN, 4, 5, PACKETS_MAX]).unwrap());
            let [mut a, mut b] = [0, 1].map(|side| Side {
                credit: Credit { allowed: windows[1 - side], ..Credit::new(windows[side]) },
                unsent: random.choice([0, 1, 700]).unwrap(),
                ..Side::default()
            });
            let mut choices: Vec<usize> =
                (0..8).flat_map(|choice| vec![choice; random.usize(1..6)]).collect();
            let mut advance = |_: &u32| {
                random.shuffle(&mut choices);
                choices.iter().any(|choice| match choice / 4 {
                    0 => step(&mut a, &mut b, choice % 4),
                    _ => step(&mut b, &mut a, choice % 4),
                })
            };
            assert!((0..50_000).take_while(&mut advance).count() < 50_000, "seed {seed}");
            assert_eq!((seed, a.unsent, b.unsent), (seed, 0, 0));
        }
    }

    #[test]
    fn a_word_has_this_layout_and_may_return_only_what_was_sent() {
        let mut credit =
            Credit { taken: Counts { packets: 515, bytes: [2048, 1025 * 1024] }, ..Credit::new(3) };
        assert_eq!(credit.spend(Kind::Frames(Lane::Reply, true), 1024), 0x6008_0403);
        for word in [2, 1 << 9, 2 << 19, 6 << 29] {
            assert_eq!(credit.hear(word), None, "{word:x}");
        }
        assert_eq!(credit.hear(1 | 1 << 19 | 4 << 29), Some(Kind::Credit));
    }
}
