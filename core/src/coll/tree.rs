//! The eager phase of a collective by frames: an allreduce of one small value and a signature.
//!
//! Members 0 and 1 send to each other, and the rest hang below them, [`FAN`] to a parent. Values are
//! combined on the way up, the two at the top combine the same shares in the same order, and the result
//! goes down. Nobody ends this phase before all have begun it, so a member is at most one ahead, and only
//! the share from above needs two slots.

use super::eager::Ended;
use super::task::{Form, Place, Task};
use super::team::{Address, Members};
use crate::base::storage::{Buffer, Owned};
use crate::driver::Lane;
use crate::peer::{Head, PeerTable};
use crate::wire::frame::{Malformed, Type, aligned};
use crate::{Error, Peer, Span, Storage};
use core::sync::atomic::Ordering;
use zerocopy::IntoBytes;

/// A parent passes this on to all its children in less time than the steps of a rendezvous take.
const VALUE_BYTES_MAX: usize = 4096;
const FAN: u32 = 16;

/// Slots 0 and 1 take the share from above by turns, and those from here on the children's.
const CHILDREN: u32 = 2;

struct Share {
    signature: u32,
    /// The start of the room. An empty one takes no part in combining.
    value: Span,
    room: Span,
}

impl Share {
    fn fill(&mut self, signature: u32, value: Span) {
        (self.signature, self.value) = (signature, self.room.part(0, value.len()));
        self.value.copy_from(value);
    }

    fn barrier_name(&self) -> Option<u32> {
        (self.value.len() == size_of::<u32>()).then(|| self.value.load(Ordering::Relaxed))
    }

    /// Combines `other` into this share.
    fn fold(&mut self, other: &Self, task: &Task) {
        if self.signature != other.signature || !(other.value.is_empty() || self.fold_value(other, task)) {
            self.signature = 0;
        }
    }

    fn fold_value(&mut self, other: &Self, task: &Task) -> bool {
        if self.value.is_empty() {
            self.fill(self.signature, other.value);
            return true;
        }
        if task.form == Form::Barrier {
            return self.barrier_name() == other.barrier_name();
        }
        let fits =
            task.matches(self.signature) && [self.value.len(), other.value.len()] == [value_bytes(task); 2];
        if fits {
            task.reduction.apply(self.value, self.value, other.value);
        }
        fits
    }
}

/// An allgather is the union of buffers that are zero but for each member's own block.
fn value_bytes(task: &Task) -> usize {
    if task.form == Form::Allgather { task.output.len() } else { task.input.len() }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Idle,
    Gather,
    Send,
    Await,
    Scatter,
}

pub(super) struct Tree {
    phase: Phase,
    /// Bits for the slots that are filled, and for those that this phase needs.
    arrived: u32,
    wanted: u32,
    parity: u32,
    /// Whom this member sends up to, and in which slot unless it is at the top.
    up: Option<(Peer, u16)>,
    slot_above: Option<u16>,
    me: u32,
    children: u32,
    /// The next child to send to.
    next: u32,
    own: Share,
    shares: Owned<[Share]>,
    _rooms: Buffer,
}

/// The member that `member` sends up to.
fn above(member: u32) -> u32 {
    member.checked_sub(2).map_or(member ^ 1, |below| below / FAN)
}

impl Tree {
    pub fn new(
        storage: &mut Storage,
        peer_table: &PeerTable,
        Place { me, size }: Place,
        members: &Members,
    ) -> Result<Self, Error> {
        let children =
            u64::from(size).saturating_sub(2 + u64::from(me) * u64::from(FAN)).min(FAN.into()) as u32;
        let (slots, room_bytes) =
            ((CHILDREN + children) as usize, VALUE_BYTES_MAX.min(peer_table.payload_bytes_max));
        let rooms = storage.buffer((slots + 1) * aligned(room_bytes))?;
        let share = |slot| Share {
            signature: 0,
            value: Span::EMPTY,
            room: rooms.span().part(slot * aligned(room_bytes), room_bytes),
        };
        Ok(Self {
            phase: Phase::Idle,
            arrived: 0,
            wanted: 0,
            parity: 0,

            up: (size > 1).then(|| members.address(above(me))),
            slot_above: me.checked_sub(2).map(|below| (CHILDREN + below % FAN) as u16),
            me,
            children,
            next: 0,
            own: share(slots),
            shares: storage.table(slots, share)?,
            _rooms: rooms,
        })
    }

    /// Takes another member's share.
    #[inline]
    pub fn receive(&mut self, slot: u16, signature: u32, value: &[u8]) -> Result<(), Malformed> {
        let share = self.shares.get_mut(usize::from(slot)).ok_or(Malformed)?;
        if self.arrived & (1 << slot) != 0 || value.len() > share.room.len() {
            return Err(Malformed);
        }
        self.arrived |= 1 << slot;
        share.fill(signature, Span::of(value));
        Ok(())
    }

    #[inline]
    pub fn carries(&self, task: &Task) -> bool {
        value_bytes(task) <= self.own.room.len() && task.form != Form::AllToAll
    }

    /// A member that the tree is waiting for, or for room to.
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

    fn begin(&mut self, task: &Task) {
        match &task.name {
            Some(name) => self.own.fill(task.signature, Span::of(name.as_bytes())),
            None if !task.contributes(self.me) => self.own.fill(task.signature, Span::EMPTY),
            None if task.form == Form::Allgather => {
                (self.own.signature, self.own.value) =
                    (task.signature, self.own.room.part(0, value_bytes(task)));
                self.own.value.zero();
                self.own.value.skip(self.me as usize * task.input.len()).copy_from(task.input);
            }
            None => self.own.fill(task.signature, task.input),
        }
        (self.phase, self.wanted) = (Phase::Gather, ((1 << self.children) - 1) << CHILDREN);
    }

    /// Goes as far as it can. `None` while it waits for a share, and [`Error::Full`] while it waits for room.
    pub fn advance(
        &mut self,
        peer_table: &mut PeerTable,
        members: &Members,
        task: &Task,
    ) -> Result<Option<Ended>, Error> {
        if self.phase == Phase::Idle {
            self.begin(task);
        }
        if self.wanted & !self.arrived != 0 {
            return Ok(None);
        }
        self.arrived &= !core::mem::take(&mut self.wanted);
        if self.phase == Phase::Gather {
            self.shares.iter().skip(CHILDREN as usize).for_each(|share| self.own.fold(share, task));
            self.phase = Phase::Send;
        }
        if let (Phase::Send, Some((peer, team))) = (self.phase, self.up) {
            self.send(peer_table, peer, team, self.slot_above.unwrap_or(self.parity as u16))?;
            self.phase = Phase::Await;
            if self.arrived & (1 << self.parity) == 0 {
                self.wanted = 1 << self.parity;
                return Ok(None);
            }
            self.arrived &= !(1 << self.parity);
        }
        if self.phase == Phase::Await {
            let theirs = &mut self.shares[self.parity as usize];
            if self.me == 0 || (self.me == 1 && self.own.value.is_empty()) {
                self.own.fold(theirs, task);
            } else {
                if self.me == 1 {
                    theirs.fold(&self.own, task);
                }
                self.own.fill(theirs.signature, theirs.value);
            }
            (self.phase, self.next) = (Phase::Scatter, 0);
        }
        while self.next < self.children {
            let (peer, team) = members.address(self.child(self.next));
            self.send(peer_table, peer, team, self.parity as u16)?;
            self.next += 1;
        }
        (self.phase, self.parity) = (Phase::Idle, self.parity ^ 1);
        self.deliver(task).map(Some)
    }

    fn deliver(&self, task: &Task) -> Result<Ended, Error> {
        if !task.matches(self.own.signature) {
            return Err(Error::Mismatch);
        }
        if !task.in_rendezvous {
            task.output.copy_from(self.own.value.get(0, task.output.len() as u64).ok_or(Error::Mismatch)?);
        }
        Ok(Ended { barrier_name: self.own.barrier_name() })
    }

    #[inline(always)]
    fn send(&self, peer_table: &mut PeerTable, peer: Peer, team: u16, slot: u16) -> Result<(), Error> {
        let address = Address { team, slot, word: self.own.signature };
        peer_table.send(peer, Lane::Reply, Head::library(Type::Exchange, address.as_bytes()), self.own.value)
    }
}
