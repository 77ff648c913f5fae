//! The rendezvous phase, which runs a schedule: each leg streams from its sender's memory once its receiver has said
//! that it is ready.

use super::schedule::{Schedule, Step};
use super::task::{Place, Task};
use super::team::{Address, Members};
use crate::base::storage::{Buffer, Owned};
use crate::driver::Lane;
use crate::peer::{Head, PeerTable};
use crate::wire::frame::{Malformed, Type};
use crate::{Error, Span, Storage};
use zerocopy::IntoBytes;

pub(super) struct Rendezvous {
    place: Place,
    /// What is left of the present step, and the index of the next.
    step: Step,
    next: usize,
    announced: bool,
    /// A bit for each member that is ready for this one's next leg to it. None can be two legs ahead.
    ready: Owned<[u32]>,
    scratch: Buffer,
}

impl Rendezvous {
    pub fn new(storage: &mut Storage, place: Place, scratch_bytes: usize) -> Result<Self, Error> {
        let (ready, scratch) =
            (storage.zeroed(place.size.div_ceil(32) as usize)?, storage.buffer(scratch_bytes)?);
        Ok(Self { place, step: Step::default(), next: 0, announced: false, ready, scratch })
    }

    pub fn awaited(&self) -> Option<u32> {
        self.step.receive.or(self.step.send).map(|leg| leg.member)
    }

    pub fn take_ready(&mut self, member: u32) {
        self.ready[member as usize / 32] |= 1 << (member % 32);
    }

    pub fn take_data(&mut self, member: u32, task: &Task, data: &[u8]) -> Result<(), Malformed> {
        let leg = self.step.receive.as_mut().filter(|leg| leg.member == member).ok_or(Malformed)?;
        let into = leg.memory.get(0, data.len() as u64).ok_or(Malformed)?;
        match &mut self.step.with {
            Some(_) if !data.len().is_multiple_of(task.reduction.element_bytes()) => return Err(Malformed),
            Some(with) => {
                task.reduction.apply(into, *with, Span::of(data));
                *with = with.skip(data.len());
            }
            None => into.write(data),
        }
        leg.memory = leg.memory.skip(data.len());
        self.step.receive.take_if(|leg| leg.memory.is_empty());
        Ok(())
    }

    /// Goes as far as it can, counting frames in `sent`. True at the end, and [`Error::Full`] if it must be
    /// called again without any frame arriving.
    pub fn advance(
        &mut self,
        peer_table: &mut PeerTable,
        members: &Members,
        task: &Task,
        sent: &mut usize,
    ) -> Result<bool, Error> {
        let element_bytes = task.reduction.element_bytes();
        let piece_max = peer_table.payload_bytes_max - peer_table.payload_bytes_max % element_bytes;
        let mut send = |member: u32, frame_type: Type, data: Span| {
            let (peer, team) = members.address(member);
            let address = Address { team, slot: 0, word: self.place.me };
            peer_table
                .send(peer, Lane::Reply, Head::library(frame_type, address.as_bytes()), data)
                .map(|()| *sent += 1)
        };
        loop {
            if let Some(leg) = self.step.receive.filter(|_| !self.announced) {
                send(leg.member, Type::Ready, Span::EMPTY)?;
                self.announced = true;
            }
            if let Some(leg) = &mut self.step.send {
                let (word, bit) = (&mut self.ready[leg.member as usize / 32], 1 << (leg.member % 32));
                if *word & bit == 0 {
                    return Ok(false);
                }
                while !leg.memory.is_empty() {
                    let piece = leg.memory.part(0, leg.memory.len().min(piece_max));
                    send(leg.member, Type::Bulk, piece)?;
                    leg.memory = leg.memory.skip(piece.len());
                }
                *word &= !bit;
                self.step.send = None;
            }
            if self.step.receive.is_some() {
                return Ok(false);
            }
            let Some(step) = Schedule::new(task, self.place, self.scratch.span()).step(self.next) else {
                self.next = 0;
                return Ok(true);
            };
            (self.step, self.next, self.announced) = (step, self.next + 1, false);
        }
    }
}
