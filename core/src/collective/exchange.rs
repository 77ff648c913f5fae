//! The opening of every collective: an allreduce of one small value and a signature.
//!
//! Members 0 and 1 send to each other, and the rest hang below them, [`FAN`] to a parent. Values are
//! combined on the way up, the two at the top combine the same shares in the same order, and the result
//! goes down. Nobody ends an exchange before all have begun it, so a member is at most one ahead, and only
//! the share from above needs two slots.

use super::task::{Form, Place, Task};
use super::team::{Address, Members};
use crate::frame::{Malformed, Type};
use crate::link::{Head, Link};
use crate::storage::Owned;
use crate::transport::Lane;
use crate::{Error, Peer, Span, Storage};
use zerocopy::{FromZeros, IntoBytes};

pub(super) const VALUE_BYTES_MAX: usize = 256;
const FAN: u32 = 16;

/// Slots 0 and 1 take the share from above by turns, and those from here on the children's.
const CHILDREN: u32 = 2;

#[derive(FromZeros)]
#[repr(C)]
struct Share {
    signature: u32,
    /// An empty share takes no part in combining.
    len: u32,
    value: [u8; VALUE_BYTES_MAX],
}

impl Share {
    #[inline]
    fn bytes(&self) -> &[u8] {
        &self.value[..VALUE_BYTES_MAX.min(self.len as usize)]
    }

    #[inline]
    fn fill(&mut self, signature: u32, value: Span) {
        (self.signature, self.len) = (signature, value.len() as u32);
        value.read(&mut self.value[..value.len()]);
    }

    /// Combines `other` into this share.
    #[inline(always)]
    fn fold(&mut self, other: &Self, task: &Task) {
        if self.signature != other.signature || (other.len > 0 && !self.fold_value(other, task)) {
            self.signature = 0;
        }
    }

    fn fold_value(&mut self, other: &Self, task: &Task) -> bool {
        if self.len == 0 {
            self.fill(self.signature, Span::of(other.bytes()));
            return true;
        }
        if task.form == Form::Barrier {
            return self.bytes() == other.bytes();
        }
        let fits = self.signature == task.signature && [self.len, other.len] == [task.input.len() as u32; 2];
        if fits {
            task.reduction.accumulate(&mut self.value[..task.input.len()], other.bytes());
        }
        fits
    }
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
    phase: Phase,
    /// Bits for the slots that are filled, and for those that this phase needs.
    arrived: u32,
    wanted: u32,
    parity: u32,
    /// What had arrived when [`take_progress`](Self::take_progress) last looked.
    seen: u32,
    /// Whom this member sends up to, and in which slot unless it is at the top.
    up: Option<(Peer, u16)>,
    slot_above: Option<u16>,
    me: u32,
    children: u32,
    /// The next child to send to.
    next: u32,
    own: Share,
    shares: Owned<[Share]>,
}

/// The member that `member` sends up to.
fn above(member: u32) -> u32 {
    member.checked_sub(2).map_or(member ^ 1, |below| below / FAN)
}

impl Exchange {
    pub fn new(storage: &mut Storage, Place { me, size }: Place, members: &Members) -> Result<Self, Error> {
        let children =
            u64::from(size).saturating_sub(2 + u64::from(me) * u64::from(FAN)).min(FAN.into()) as u32;
        Ok(Self {
            phase: Phase::Idle,
            arrived: 0,
            wanted: 0,
            parity: 0,
            seen: 0,
            up: (size > 1).then(|| members.address(above(me))),
            slot_above: me.checked_sub(2).map(|below| (CHILDREN + below % FAN) as u16),
            me,
            children,
            next: 0,
            own: Share::new_zeroed(),
            shares: storage.zeroed((CHILDREN + children) as usize)?,
        })
    }

    /// Takes another member's share.
    #[inline]
    pub fn receive(&mut self, slot: u16, signature: u32, value: &[u8]) -> Result<(), Malformed> {
        let share = self.shares.get_mut(usize::from(slot)).ok_or(Malformed)?;
        if self.arrived & (1 << slot) != 0 || value.len() > VALUE_BYTES_MAX {
            return Err(Malformed);
        }
        self.arrived |= 1 << slot;
        share.fill(signature, Span::of(value));
        Ok(())
    }

    /// Whether a share is still missing, so that there is nothing to do.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.wanted & !self.arrived != 0
    }

    /// Whether a child's share has arrived since the last call.
    pub fn take_progress(&mut self) -> bool {
        let shares = self.arrived & self.wanted & !((1 << CHILDREN) - 1);
        shares & !core::mem::replace(&mut self.seen, shares) != 0
    }

    /// A member that the exchange is waiting for, or for room to.
    pub fn awaited(&self) -> Option<u32> {
        match self.phase {
            Phase::Idle => None,
            Phase::Gather => {
                Some(self.child((self.wanted & !self.arrived).trailing_zeros().checked_sub(CHILDREN)? % FAN))
            }
            Phase::Send | Phase::Await => Some(above(self.me)),
            Phase::Scatter => Some(self.child(self.next)),
        }
    }

    fn child(&self, index: u32) -> u32 {
        2 + self.me * FAN + index
    }

    #[inline(always)]
    pub fn begin(&mut self, task: &Task) {
        let silent = task.in_bulk || (task.form == Form::Broadcast && task.root != self.me);
        match task.name {
            Some(name) => self.own.fill(task.signature, Span::of(name.as_bytes())),
            None => self.own.fill(task.signature, if silent { Span::EMPTY } else { task.input }),
        }
        (self.phase, self.wanted) = (Phase::Gather, ((1 << self.children) - 1) << CHILDREN);
    }

    #[inline]
    pub fn has_begun(&self) -> bool {
        self.phase != Phase::Idle
    }

    /// Goes as far as it can. Gives the agreed value at the end, and [`Error::Full`] if it must be called
    /// again without any frame arriving.
    #[inline(always)]
    pub fn advance(
        &mut self,
        link: &mut Link,
        members: &Members,
        task: &Task,
    ) -> Result<Option<&[u8]>, Error> {
        if self.is_waiting() {
            return Ok(None);
        }
        self.arrived &= !core::mem::take(&mut self.wanted);
        if self.phase == Phase::Gather {
            self.shares.iter().skip(CHILDREN as usize).for_each(|share| self.own.fold(share, task));
            self.phase = Phase::Send;
        }
        if let (Phase::Send, Some((peer, team))) = (self.phase, self.up) {
            self.send(link, peer, team, self.slot_above.unwrap_or(self.parity as u16))?;
            self.phase = Phase::Await;
            if self.arrived & (1 << self.parity) == 0 {
                self.wanted = 1 << self.parity;
                return Ok(None);
            }
            self.arrived &= !(1 << self.parity);
        }
        if self.phase == Phase::Await {
            let theirs = &mut self.shares[self.parity as usize];
            if self.me == 0 || (self.me == 1 && self.own.len == 0) {
                self.own.fold(theirs, task);
            } else {
                if self.me == 1 {
                    theirs.fold(&self.own, task);
                }
                self.own.fill(theirs.signature, Span::of(theirs.bytes()));
            }
            (self.phase, self.next) = (Phase::Scatter, 0);
        }
        if self.next < self.children {
            self.scatter(link, members)?;
        }
        (self.phase, self.parity) = (Phase::Idle, self.parity ^ 1);
        let agreed = self.own.signature != 0 && self.own.signature == task.signature;
        if agreed { Ok(Some(self.own.bytes())) } else { Err(Error::Mismatch) }
    }

    fn scatter(&mut self, link: &mut Link, members: &Members) -> Result<(), Error> {
        while self.next < self.children {
            let (peer, team) = members.address(self.child(self.next));
            self.send(link, peer, team, self.parity as u16)?;
            self.next += 1;
        }
        Ok(())
    }

    #[inline(always)]
    fn send(&self, link: &mut Link, peer: Peer, team: u16, slot: u16) -> Result<(), Error> {
        let address = Address { team, slot, word: self.own.signature };
        link.send(
            peer,
            Lane::Reply,
            Head::library(Type::Exchange, address.as_bytes()),
            Span::of(self.own.bytes()),
        )
    }
}
