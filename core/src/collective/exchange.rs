//! The opening of every collective: an allreduce of one small value and a signature.
//!
//! The first [`TOP`] members send to each other, and the rest hang below them, [`FAN`] to a parent.
//! Values are combined on the way up, every top member folds the same shares in the same order, and the
//! result goes down. Nobody ends an exchange before all have begun it, so a member is at most one ahead,
//! and only the top's shares need two sets of slots.

use super::task::{Form, Place, Task};
use super::team::{Address, Members};
use crate::frame::{Malformed, Type};
use crate::link::{Head, Link};
use crate::storage::Buffer;
use crate::transport::Lane;
use crate::{Error, Span, Storage};
use zerocopy::IntoBytes;

pub(super) const VALUE_BYTES_MAX: usize = 256;
const TOP: u32 = 2;
const FAN: u32 = 16;

/// Slots: each child's share, two sets of the top's, the parent's result, and this member's own value.
const PARENT: u32 = FAN + 2 * TOP;
const OWN: u32 = PARENT + 1;

#[derive(Clone, Copy, Default)]
struct Share {
    signature: u32,
    /// An empty share takes no part in combining.
    len: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Idle,
    Gather,
    Send,
    Await,
    Scatter,
}

pub(super) struct Exchange {
    place: Place,
    children: u32,
    tops: u32,
    phase: Phase,
    /// The next member to send to in this phase.
    next: u32,
    parity: u32,
    /// A bit for each slot that is filled.
    arrived: u64,
    /// The slot that holds this member's value, or the result.
    result: u32,
    shares: [Share; OWN as usize + 1],
    values: Buffer,
}

const fn bits(first: u32, count: u32) -> u64 {
    ((1 << count) - 1) << first
}

impl Exchange {
    pub fn new(storage: &mut Storage, place: Place) -> Result<Self, Error> {
        let first_child = u64::from(TOP) + u64::from(place.me) * u64::from(FAN);
        Ok(Self {
            place,
            children: u64::from(place.size).saturating_sub(first_child).min(FAN.into()) as u32,
            tops: place.size.min(TOP),
            phase: Phase::Idle,
            next: 0,
            parity: 0,
            arrived: 0,
            result: OWN,
            shares: [Share::default(); OWN as usize + 1],
            values: storage.buffer((OWN as usize + 1) * VALUE_BYTES_MAX)?,
        })
    }

    #[inline]
    fn value(&self, slot: u32) -> Span {
        self.values.span().part(slot as usize * VALUE_BYTES_MAX, self.shares[slot as usize].len as usize)
    }

    #[inline]
    fn fill(&mut self, slot: u32, signature: u32, len: usize) -> Span {
        self.shares[slot as usize] = Share { signature, len: len as u32 };
        self.value(slot)
    }

    /// Takes another member's share.
    #[inline]
    pub fn receive(&mut self, slot: u16, signature: u32, value: &[u8]) -> Result<(), Malformed> {
        let slot = u32::from(slot);
        if slot > PARENT || self.arrived & (1 << slot) != 0 || value.len() > VALUE_BYTES_MAX {
            return Err(Malformed);
        }
        self.arrived |= 1 << slot;
        self.fill(slot, signature, value.len()).write(value);
        Ok(())
    }

    /// The slots that this phase waits for.
    #[inline]
    fn wanted(&self) -> u64 {
        match self.phase {
            Phase::Gather => bits(0, self.children),
            Phase::Await if self.place.me >= TOP => 1 << PARENT,
            Phase::Await => bits(self.top_slot(0), self.tops) & !(1 << self.top_slot(self.place.me)),
            _ => 0,
        }
    }

    /// Whether a share is still missing, so that there is nothing to do.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.wanted() & !self.arrived != 0
    }

    /// A member whose share is missing.
    pub fn awaited(&self) -> Option<u32> {
        let slot = (self.wanted() & !self.arrived).trailing_zeros();
        self.is_waiting().then(|| match slot {
            PARENT => self.parent(),
            ..FAN => self.child(slot),
            _ => slot - self.top_slot(0),
        })
    }

    #[inline]
    fn top_slot(&self, member: u32) -> u32 {
        FAN + self.parity * TOP + member
    }

    fn parent(&self) -> u32 {
        (self.place.me - TOP) / FAN
    }

    fn child(&self, index: u32) -> u32 {
        TOP + self.place.me * FAN + index
    }

    /// Goes as far as it can. Gives the agreed value at the end, and [`Error::Full`] if it must be called
    /// again without any frame arriving.
    #[inline]
    pub fn advance(
        &mut self,
        link: &mut Link,
        members: &Members,
        task: &Task,
    ) -> Result<Option<Span>, Error> {
        let me = self.place.me;
        if self.phase == Phase::Idle {
            self.begin(task);
        }
        if self.phase == Phase::Gather {
            if self.is_waiting() {
                return Ok(None);
            }
            (0..self.children).for_each(|child| self.fold(child, task));
            self.enter(Phase::Send);
        }
        if self.phase == Phase::Send {
            if me >= TOP {
                self.send(link, members, self.parent(), (me - TOP) % FAN)?;
            }
            while me < TOP && self.next + 1 < self.tops {
                let to = me + 1 + self.next;
                self.send(link, members, if to < self.tops { to } else { to - self.tops }, self.result)?;
            }
            self.enter(Phase::Await);
        }
        if self.phase == Phase::Await {
            if self.is_waiting() {
                return Ok(None);
            }
            self.result = if me < TOP { self.top_slot(0) } else { PARENT };
            if me < TOP {
                (1..self.tops).for_each(|member| self.fold(self.top_slot(member), task));
            }
            self.enter(Phase::Scatter);
        }
        while self.next < self.children {
            self.send(link, members, self.child(self.next), PARENT)?;
        }
        (self.phase, self.parity) = (Phase::Idle, self.parity ^ 1);
        let agreed = self.shares[self.result as usize].signature;
        if agreed != 0 && agreed == task.signature {
            Ok(Some(self.value(self.result)))
        } else {
            Err(Error::Mismatch)
        }
    }

    #[inline]
    fn begin(&mut self, task: &Task) {
        self.result = if self.place.me < TOP { self.top_slot(self.place.me) } else { OWN };
        let silent = task.in_bulk || (task.form == Form::Broadcast && task.root != self.place.me);
        let input = if silent { Span::EMPTY } else { task.input };
        match task.name {
            Some(name) => self.fill(self.result, task.signature, 4).write(name.as_bytes()),
            None => self.fill(self.result, task.signature, input.len()).copy_from(input),
        }
        self.phase = Phase::Gather;
    }

    #[inline]
    fn enter(&mut self, phase: Phase) {
        self.arrived &= !self.wanted();
        (self.phase, self.next) = (phase, 0);
    }

    /// Combines the share in `slot` into the result.
    #[inline]
    fn fold(&mut self, slot: u32, task: &Task) {
        let (ours, theirs) = (self.shares[self.result as usize], self.shares[slot as usize]);
        let mut agreed = ours.signature == theirs.signature && ours.signature == task.signature;
        if agreed && theirs.len > 0 {
            let (result, share) = (self.value(self.result), self.value(slot));
            if ours.len == 0 {
                self.fill(self.result, ours.signature, share.len()).copy_from(share);
            } else if task.form == Form::Barrier {
                agreed = name_in(result) == name_in(share);
            } else if result.len() == task.input.len() && share.len() == result.len() {
                task.reduction.apply(result, result, share);
            } else {
                agreed = false;
            }
        }
        if !agreed {
            self.shares[self.result as usize].signature = 0;
        }
    }

    #[inline]
    fn send(&mut self, link: &mut Link, members: &Members, member: u32, slot: u32) -> Result<(), Error> {
        let (peer, team) = members.address(member);
        let address = Address { team, slot: slot as u16, word: self.shares[self.result as usize].signature };
        link.send(
            peer,
            Lane::Reply,
            Head::library(Type::Exchange, address.as_bytes()),
            self.value(self.result),
        )?;
        self.next += 1;
        Ok(())
    }
}

/// The name that a barrier's value holds, if it has one.
#[inline]
pub(super) fn name_in(value: Span) -> Option<u32> {
    let mut name = 0u32;
    value.get(0, 4)?.read(name.as_mut_bytes());
    Some(name)
}
