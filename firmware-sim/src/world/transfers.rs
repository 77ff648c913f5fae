//! Puts and gets, as a NIC would do them at its worst: ordered against nothing, and late.
//!
//! Each reads its source at one moment and writes its destination at another. The caller hears of either
//! in that same moment, so memory that it touches any sooner is touched too soon.

use super::event_queue::Event;
use super::{Notice, StationId, World};
use amring_core::driver::{Local, Posted, Transfer};
use amring_core::{Error, Span};
use std::collections::BTreeMap;

/// Some go as frames instead, which is how a driver without such an engine moves all of them.
const DECLINED_ONE_IN: u32 = 8;
const IN_FLIGHT_MAX: u32 = 64;

struct Flight {
    from: StationId,
    to: StationId,
    transfer: Transfer,
    /// Once the source has been read.
    data: Option<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct Transfers {
    flights: BTreeMap<u32, Flight>,
    started: u32,
}

fn copy_of(memory: Span) -> Vec<u8> {
    let mut data = vec![0; memory.len()];
    memory.read(&mut data);
    data
}

fn length(transfer: &Transfer) -> usize {
    match transfer.local {
        Local::ZeroCopy(memory) | Local::Inject(memory) => memory.len(),
        Local::Bounce(len) => len,
    }
}

impl World {
    pub fn offload(&mut self, station: StationId, transfer: &Transfer) -> Posted {
        let state = &mut self.stations[station as usize];
        if state.transfers >= if self.active_faults.has_tiny_queues() { 1 } else { IN_FLIGHT_MAX } {
            self.note_fruitless(self.rank_of(station));
            return Posted::Full;
        }
        if self.event_queue.one_in(DECLINED_ONE_IN) {
            return Posted::Declined;
        }
        state.transfers += 1;
        let data = if let Local::Inject(source) = transfer.local { Some(copy_of(source)) } else { None };
        let flight = Flight { from: station, to: state.target(transfer.peer), transfer: *transfer, data };
        self.transfers.started = self.transfers.started.wrapping_add(1);
        self.schedule_transfer(self.transfers.started, flight);
        Posted::Started
    }

    /// Mostly so late that a barrier would pass it, and otherwise soon enough to pass other transfers.
    fn schedule_transfer(&mut self, id: u32, flight: Flight) {
        let mut due = self.event_queue.now;
        if let Some(data) = &flight.data {
            let sender = if flight.transfer.is_put { flight.from } else { flight.to };
            due = self.event_queue.arrival(&mut self.stations[sender as usize].free_at, data.len());
            self.event_queue.record_bytes(data);
        }
        let ticks = if self.event_queue.one_in(4) { 1 } else { 64 };
        due = due.saturating_add(self.event_queue.random.u64(..ticks * self.event_queue.tick));
        self.event_queue.at(due, Event::Transfer(id));
        self.transfers.flights.insert(id, flight);
    }

    pub(super) fn advance_transfer(&mut self, id: u32) {
        let Some(&Flight { from, to, .. }) = self.transfers.flights.get(&id) else { return };
        // The caller is gone, or will hear that its target is.
        if self.stations[from as usize].is_closed || self.stations[to as usize].is_closed {
            return;
        }
        let (caller, target) = (self.rank_of(from), self.rank_of(to));
        let flight = &self.transfers.flights[&id];
        let is_blocked = match (flight.transfer.is_put, flight.data.is_some()) {
            (true, false) => false,
            (false, true) => self.active_faults.parks(target, caller, Event::Transfer(id)),
            _ => self.active_faults.parks(caller, target, Event::Transfer(id)),
        };
        if is_blocked {
            return;
        }
        let Some(mut flight) = self.transfers.flights.remove(&id) else { return };
        let result = match flight.data.take() {
            Some(data) => self.write_destination(&flight, data),
            None => match self.read_source(&flight) {
                Ok(data) => return self.schedule_transfer(id, Flight { data: Some(data), ..flight }),
                Err(error) => Err(error),
            },
        };
        self.stations[from as usize].transfers -= 1;
        self.tell(&flight, Notice::Finished(flight.transfer.ticket, result));
    }

    fn remote(&self, flight: &Flight) -> Result<Span, Error> {
        let Transfer { region, offset, .. } = flight.transfer;
        self.stations[flight.to as usize].memory(region, offset, length(&flight.transfer) as u64)
    }

    fn read_source(&mut self, flight: &Flight) -> Result<Vec<u8>, Error> {
        match flight.transfer {
            Transfer { is_put: true, local: Local::ZeroCopy(source), ticket, .. } => {
                self.tell(flight, Notice::SourceRead(ticket));
                Ok(copy_of(source))
            }
            _ => self.remote(flight).map(copy_of),
        }
    }

    /// Gives the data back if it has nowhere to go but the notice.
    fn write_destination(&mut self, flight: &Flight, data: Vec<u8>) -> Result<Vec<u8>, Error> {
        match flight.transfer {
            Transfer { is_put: true, .. } => {
                self.remote(flight)?.write(&data);
                self.wake(self.rank_of(flight.to));
            }
            Transfer { local: Local::ZeroCopy(sink), .. } => sink.write(&data),
            _ => return Ok(data),
        }
        Ok(Vec::new())
    }

    fn tell(&mut self, flight: &Flight, notice: Notice) {
        self.stations[flight.from as usize].notices.push_back((flight.to, notice));
        self.wake(self.rank_of(flight.from));
    }

    /// The core has ended them all, so they must touch nothing more.
    pub(super) fn abandon_transfers(&mut self, station: StationId, target: StationId) {
        let before = self.transfers.flights.len();
        self.transfers.flights.retain(|_, flight| (flight.from, flight.to) != (station, target));
        let state = &mut self.stations[station as usize];
        state.transfers -= (before - self.transfers.flights.len()) as u32;
        state.notices.retain(|notice| notice.0 != target);
    }

    pub(super) fn describe_transfers(&self) -> impl Iterator<Item = String> {
        self.transfers.flights.values().map(|Flight { from, to, transfer, data }| {
            let (kind, side) = if transfer.is_put { ("put", "to") } else { ("get", "from") };
            let (caller, target, len) = (self.rank_of(*from), self.rank_of(*to), length(transfer));
            let state = if data.is_some() { "landed" } else { "read its source" };
            let offset = transfer.offset;
            format!("rank {caller}'s {kind} of {len} bytes {side} offset {offset} on rank {target} has not {state}")
        })
    }
}
