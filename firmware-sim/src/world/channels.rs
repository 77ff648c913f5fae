//! A channel carries one lane from one station to another, in order.
//!
//! A link is the two channels of one direction: link `n` has channels `2n` and `2n + 1`, and link `n ^ 1`
//! runs the other way.

use super::event_queue::Event;
use super::{StationId, World};
use amring_core::Peer;
use amring_core::driver::Lane;
use std::collections::VecDeque;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A request finds no room this rarely for no reason at all, as any driver's may.
const REFUSED_ONE_IN: u32 = 16;

/// Frames are made of these.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C, align(16))]
pub(crate) struct Block([u8; 16]);

#[derive(Default)]
pub(super) struct Channel {
    pub from: StationId,
    pub to: StationId,
    /// Frames in flight, and each one's time of arrival and number of blocks.
    pub sent: VecDeque<Block>,
    pub flights: VecDeque<(u64, usize)>,
    pub arrived: Vec<Block>,
    /// The frames that the receiver is working through. They stay in place while more arrive.
    offered: Vec<Block>,
    handled: usize,
    /// Bytes that have been sent and not handled.
    queued: usize,
    sender_waits: bool,
    /// It is among its receiver's `ready`, or being handled.
    is_ready: bool,
    /// The receiver took nothing of the last offer.
    is_stuck: bool,
}

impl Channel {
    #[inline]
    fn has_frames(&self) -> bool {
        self.handled < self.offered.len() || !self.arrived.is_empty()
    }
}

impl World {
    #[inline]
    pub(super) fn channel(&mut self, from: StationId, to: StationId, lane: Lane) -> usize {
        let link = self.stations[from as usize].links.get(&to).copied();
        2 * link.unwrap_or_else(|| self.connect(from, to)) as usize + lane as usize
    }

    #[cold]
    fn connect(&mut self, from: StationId, to: StationId) -> u32 {
        let link = self.channels.len() as u32 / 2;
        let ends = [(from, to), (from, to), (to, from), (to, from)];
        self.channels.extend(ends.map(|(from, to)| Channel { from, to, ..Channel::default() }));
        self.stations[to as usize].links.insert(from, link ^ 1);
        self.stations[from as usize].links.insert(to, link);
        self.introduce(from, to);
        link
    }

    #[inline]
    fn has_room(&self, channel: usize) -> bool {
        let queued = self.channels[channel].queued;
        queued == 0 || (queued < self.queue_bytes && !self.active_faults.has_tiny_queues())
    }

    /// Whether `station` may send a frame of any length.
    pub fn grant(&mut self, station: StationId, peer: Peer, lane: Lane) -> bool {
        let state = &self.stations[station as usize];
        let (rank, target) = (state.name.rank, state.target(peer));
        // A lost peer's last requests are handled before its loss is reported, and so need room for replies.
        if lane == Lane::Reply && state.severed.contains(&target) {
            return true;
        }
        let channel = self.channel(station, target, lane);
        if !self.has_room(channel) {
            self.channels[channel].sender_waits = true;
        } else if lane == Lane::Request && self.event_queue.one_in(REFUSED_ONE_IN) {
            self.wake(rank);
        } else {
            return true;
        }
        if lane == Lane::Request {
            self.note_fruitless(rank);
        }
        false
    }

    /// Returns whether the next frame may follow without asking.
    #[inline]
    pub fn send(&mut self, station: StationId, peer: Peer, lane: Lane, frame: &[Block]) -> bool {
        let target = self.stations[station as usize].target(peer);
        let index = self.channel(station, target, lane);
        self.frames += 1;
        self.event_queue.record(index as u64);
        self.event_queue.record_bytes(frame.as_bytes());
        let channel = &mut self.channels[index];
        channel.queued += size_of_val(frame);
        channel.sent.extend(frame);
        if self.datagrams.are_used
            && self.stations[station as usize].name.rank != self.stations[target as usize].name.rank
        {
            channel.flights.push_back((0, frame.len()));
            self.transmit_soon(index as u32 / 2);
        } else {
            let due =
                self.event_queue.arrival(&mut self.stations[station as usize].free_at, size_of_val(frame));
            if channel.flights.is_empty() {
                self.event_queue.at(due, Event::Arrive(index as u32));
            }
            channel.flights.push_back((due, frame.len()));
        }
        self.has_room(index) && (lane == Lane::Reply || !self.event_queue.one_in(2))
    }

    /// Lands the first frame in flight, and those that were waiting behind it.
    #[inline]
    pub(super) fn arrive(&mut self, index: u32) {
        let Channel { from, to, .. } = self.channels[index as usize];
        let is_severed = self.stations[to as usize].severed.contains(&from);
        if is_severed || self.active_faults.parks(self.rank_of(from), self.rank_of(to), Event::Arrive(index))
        {
            return;
        }
        let channel = &mut self.channels[index as usize];
        while let Some(&(due, blocks)) = channel.flights.front() {
            if due > self.event_queue.now {
                self.event_queue.at(due, Event::Arrive(index));
                break;
            }
            channel.flights.pop_front();
            channel.arrived.extend(channel.sent.drain(..blocks));
        }
        self.announce(index);
    }

    /// Tells a channel's receiver that frames have arrived.
    #[inline]
    pub(super) fn announce(&mut self, index: u32) {
        let channel = &mut self.channels[index as usize];
        let receiver = &mut self.stations[channel.to as usize];
        if !std::mem::replace(&mut channel.is_ready, true) {
            receiver.ready.push_back(index);
        }
        let rank = receiver.name.rank;
        self.wake(rank);
    }

    #[inline]
    pub fn ready_lanes(&self, station: StationId) -> usize {
        self.stations[station as usize].ready.len()
    }

    /// The frames of the next ready lane.
    #[inline]
    pub fn offer(&mut self, station: StationId) -> (Peer, Lane, &mut [Block]) {
        let state = &mut self.stations[station as usize];
        let index = state.ready.pop_front().unwrap_or_else(|| unreachable!()) as usize;
        let channel = &mut self.channels[index];
        if channel.handled == channel.offered.len() {
            channel.offered.clear();
            channel.handled = 0;
            std::mem::swap(&mut channel.offered, &mut channel.arrived);
        }
        (state.peer(channel.from), Lane::BOTH[index % 2], &mut channel.offered[channel.handled..])
    }

    #[inline]
    pub fn release(&mut self, station: StationId, peer: Peer, lane: Lane, bytes: usize) {
        let source = self.stations[station as usize].target(peer);
        let index = self.channel(source, station, lane);
        let channel = &mut self.channels[index];
        channel.handled += bytes / size_of::<Block>();
        channel.queued -= bytes;
        (channel.is_ready, channel.is_stuck) = (channel.has_frames(), bytes == 0);
        if channel.is_ready {
            self.stations[station as usize].ready.push_back(index as u32);
        }
        if bytes == 0 {
            return self.note_fruitless(self.rank_of(station));
        }
        if std::mem::take(&mut channel.sender_waits) {
            self.wake(self.rank_of(source));
        }
        self.note_progress(self.rank_of(station));
    }

    /// Whether `station` has frames from `source` that it may yet take.
    pub(super) fn has_frames_to_handle(&self, station: StationId, source: StationId) -> bool {
        self.lanes(source, station).iter().any(|channel| channel.has_frames() && !channel.is_stuck)
    }

    /// Whether `source` has sent frames that have yet to reach `station`.
    pub(super) fn has_frames_in_flight(&self, station: StationId, source: StationId) -> bool {
        self.lanes(source, station).iter().any(|channel| {
            let blocks = channel.offered.len() - channel.handled + channel.arrived.len();
            channel.queued > blocks * size_of::<Block>()
        })
    }

    fn lanes(&self, from: StationId, to: StationId) -> &[Channel] {
        self.stations[from as usize]
            .links
            .get(&to)
            .map_or(&[], |&link| &self.channels[2 * link as usize..][..2])
    }

    pub(super) fn describe_channels(&self) -> impl Iterator<Item = String> {
        let kinds = ["requests", "replies or collective data"].into_iter().cycle();
        self.channels.iter().zip(kinds).filter(|(channel, _)| channel.queued > 0).map(|(channel, kind)| {
            let (from, to) = (self.rank_of(channel.from), self.rank_of(channel.to));
            let state = if channel.has_frames() { "wait to be handled" } else { "are on the link" };
            format!("{} bytes of {kind} from rank {from} to rank {to} {state}", channel.queued)
        })
    }
}
