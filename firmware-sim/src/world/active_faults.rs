//! The faults that hold now, and what waits for them to heal.

use super::event_queue::{Event, EventQueue, nanoseconds};
use super::{Turn, World};
use crate::{Activity, Disruption, Incident};
use amring_core::Rank;
use std::time::Duration;

pub(super) struct ActiveFaults {
    incidents: Vec<Incident>,
    /// Indices into `incidents`.
    begun: Vec<u32>,
    active: Vec<u32>,
    /// Events that a held or cut link has put off, and crashes that wait for start-up to end.
    parked: Vec<Event>,
}

impl ActiveFaults {
    pub fn new(incidents: Vec<Incident>, event_queue: &mut EventQueue) -> Self {
        for (index, incident) in (0..).zip(&incidents) {
            event_queue.at(nanoseconds(incident.during.start), Event::Begin(index));
            event_queue.at(nanoseconds(incident.during.end), Event::End(index));
        }
        Self { incidents, begun: Vec::new(), active: Vec::new(), parked: Vec::new() }
    }

    pub fn begun(&self) -> Vec<Incident> {
        self.begun.iter().map(|&index| self.incidents[index as usize].clone()).collect()
    }

    #[inline]
    pub fn active(&self) -> impl Iterator<Item = &Disruption> {
        self.active.iter().map(|&index| &self.incidents[index as usize].disruption)
    }

    #[inline]
    pub fn stalls(&self, rank: Rank) -> bool {
        self.active().any(|disruption| *disruption == Disruption::Stall(rank))
    }

    #[inline]
    pub fn has_tiny_queues(&self) -> bool {
        self.active().any(|disruption| *disruption == Disruption::TinyQueues)
    }

    /// Puts `event` off until something heals, if nothing gets from one rank to the other now.
    #[inline]
    pub fn parks(&mut self, from: Rank, to: Rank, event: Event) -> bool {
        let hold = Disruption::Hold { from, to };
        let is_blocked = self.active().any(|disruption| *disruption == hold || disruption.cuts(from, to));
        if is_blocked {
            self.parked.push(event);
        }
        is_blocked
    }
}

impl World {
    /// Begins a fault that lasts until it is healed.
    pub fn inject(&mut self, disruption: Disruption) {
        self.event_queue.after(0, Event::Begin(self.active_faults.incidents.len() as u32));
        let during = Duration::from_nanos(self.event_queue.now)..Duration::MAX;
        self.active_faults.incidents.push(Incident { disruption, during });
    }

    pub fn heal(&mut self, disruption: &Disruption) {
        let now = Duration::from_nanos(self.event_queue.now);
        for (index, incident) in (0..).zip(&mut self.active_faults.incidents) {
            if incident.disruption == *disruption && incident.during.contains(&now) {
                incident.during.end = now;
                self.event_queue.after(0, Event::End(index));
            }
        }
    }

    pub(super) fn begin(&mut self, index: u32) -> Option<Turn> {
        let incident = &mut self.active_faults.incidents[index as usize];
        let Disruption::Crash(rank) = incident.disruption else {
            self.active_faults.begun.push(index);
            self.active_faults.active.push(index);
            return None;
        };
        if !self.ranks.have_joined() {
            self.active_faults.parked.push(Event::Begin(index));
            return None;
        }
        if !self.ranks.lives(rank) {
            return None;
        }
        incident.during = Duration::from_nanos(self.event_queue.now)..Duration::MAX;
        self.active_faults.begun.push(index);
        self.remove(rank, Activity::Crashed);
        self.announce_loss(rank.0);
        Some(Turn::Crash(rank))
    }

    pub(super) fn end_incident(&mut self, index: u32) {
        self.active_faults.active.retain(|&active| active != index);
        self.unpark();
        self.wake_all();
    }

    /// Lets what was put off try again.
    pub(super) fn unpark(&mut self) {
        self.active_faults.parked.drain(..).for_each(|event| self.event_queue.after(0, event));
    }
}
