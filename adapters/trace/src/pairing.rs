//! Joins the two ends of each message, first in first out for each source, destination and tag.
//!
//! Only ends that still wait take memory, so a trace may use a new tag for every message.

use crate::record::{Arrow, HalfArrow};
use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

/// Ends of one direction. The oldest is apart, since it is usually alone and then nothing is allocated.
struct Waiting {
    oldest: HalfArrow,
    others: VecDeque<HalfArrow>,
}

#[derive(Default)]
pub struct Pairing(HashMap<[i32; 3], Waiting>);

impl Pairing {
    /// Takes the next end in time, and gives the arrow that it completes.
    pub fn add(&mut self, half: HalfArrow) -> Option<Arrow> {
        let sends = half.direction == HalfArrow::SEND;
        let (source, destination) = if sends { (half.rank, half.peer) } else { (half.peer, half.rank) };
        let mut entry = match self.0.entry([source, destination, half.tag]) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => {
                entry.insert(Waiting { oldest: half, others: VecDeque::new() });
                return None;
            }
        };
        let waiting = entry.get_mut();
        let first = waiting.oldest;
        if first.direction == half.direction {
            waiting.others.push_back(half);
            return None;
        }
        match waiting.others.pop_front() {
            Some(next) => waiting.oldest = next,
            None => drop(entry.remove()),
        }
        let (direction, bytes) = if sends { (Arrow::LEFT, half.bytes) } else { (Arrow::RIGHT, first.bytes) };
        let (tag, start, end) = (half.tag, first.time, half.time);
        Some(Arrow { source, destination, tag, bytes, direction, padding: 0, start, end })
    }

    pub fn unpaired(&self) -> u64 {
        self.0.values().map(|waiting| 1 + waiting.others.len() as u64).sum()
    }
}
