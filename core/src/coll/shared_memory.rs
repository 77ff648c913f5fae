//! The eager phase of the world's collectives where all ranks share memory: each member posts its value once,
//! and reads the others'. No frame is sent, and no member waits for another to pass anything on.
//!
//! | Part | Holds |
//! |---|---|
//! | Two mailboxes for each member | The collective's number, stored last; its signature; a value of up to 8 bytes |
//! | Two areas | Longer values: each member's, or the one value of a broadcast |
//!
//! Collectives take the two by turns. Nobody ends one before all have posted it, and so have read the last.
//! Only member 0 is connected to all: the others wake it when they post, and it wakes them at the end.

use super::eager::Ended;
use super::task::{Form, Place, Task};
use crate::driver::Mapping;
use crate::peer::PeerTable;
use crate::{Error, Peer, Rank, Span};
use core::sync::atomic::Ordering;
use zerocopy::IntoBytes;

/// Every member reads every mailbox, so beyond this many a tree is quicker.
const MEMBERS_MAX: u32 = 64;
/// Two members' mailboxes fill one cache line, so that posting also fetches the other's.
const MAILBOX_BYTES: usize = 16;
const SIGNATURE_AT: usize = 4;
const VALUE_AT: usize = 8;
const MAILBOXES_BYTES: usize = 2 * MAILBOX_BYTES * MEMBERS_MAX as usize;
const AREA_BYTES: usize = 1 << 20;
const MEMORY_BYTES: usize = MAILBOXES_BYTES + 2 * AREA_BYTES;
const CACHE_LINE: usize = 64;
/// A longer value is quicker by rendezvous, where it is read while it is still being written.
const VALUE_BYTES_MAX: usize = 128 << 10;
/// In a reduction each member combines all the values, while by rendezvous it combines only a part of each.
const COMBINED_BYTES_MAX: usize = 128 << 10;

/// A barrier's value is its name and this, or zero.
const NAMED: u64 = 1 << 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Idle,
    Connecting,
    /// The mailboxes before [`SharedMemory::unread`] have been read.
    Posted,
    Complete,
}

pub(super) struct SharedMemory {
    /// Empty until it is mapped.
    memory: Span,
    place: Place,
    phase: Phase,
    /// Of the last collective that this member posted.
    number: u32,
    unread: u32,
    /// Whether the mailboxes that were read are of the same collective, and any name that they gave a barrier.
    is_agreed: bool,
    name: u64,
}

fn shared_area(peer_table: &mut PeerTable) -> Mapping {
    peer_table.transport.shared_map().map_or(Mapping::Unmapped, |driver| driver.collective_area(MEMORY_BYTES))
}

#[inline(always)]
fn wake(peer_table: &mut PeerTable, members: core::ops::Range<u32>) {
    if let Some(driver) = peer_table.transport.shared_map() {
        members.for_each(|member| driver.wake(Peer(member)));
    }
}

impl SharedMemory {
    /// The world's, if it can have one. Every rank comes to the same answer.
    pub fn new(peer_table: &mut PeerTable, place: Place) -> Option<Self> {
        let exists =
            (2..=MEMBERS_MAX).contains(&place.size) && !matches!(shared_area(peer_table), Mapping::Unmapped);
        let (memory, phase) = (Span::EMPTY, Phase::Idle);
        exists.then_some(Self { memory, place, phase, number: 0, unread: 0, is_agreed: false, name: 0 })
    }

    /// Whether the task's data fits, so that it needs no rendezvous.
    #[inline]
    pub fn carries(&self, task: &Task) -> bool {
        let all_bytes = || task.input.len().next_multiple_of(CACHE_LINE) * self.place.size as usize;
        task.input.len() <= VALUE_BYTES_MAX
            && match task.form {
                Form::Barrier | Form::Broadcast => true,
                Form::Reduce | Form::Allreduce => all_bytes() <= COMBINED_BYTES_MAX,
                Form::Allgather | Form::AllToAll => all_bytes() <= AREA_BYTES,
            }
    }

    /// A member that this one is waiting for.
    pub fn awaited(&self) -> Option<u32> {
        let missing = if self.place.me == 0 { self.unread % self.place.size } else { 0 };
        (self.phase != Phase::Idle).then_some(missing)
    }

    /// Posts the task, or else ends it if all have. It never does both, so a rank that is always last still
    /// polls. A member that was `lost` after it had posted fails only later collectives.
    #[inline(always)]
    pub fn advance(
        &mut self,
        peer_table: &mut PeerTable,
        task: &Task,
        lost: Option<Rank>,
    ) -> Result<Option<Ended>, Error> {
        if self.phase == Phase::Posted {
            self.read_mailboxes(peer_table, task);
        }
        match (self.phase, lost) {
            (Phase::Complete, _) => return self.end(task).map(Some),
            (_, Some(rank)) => {
                self.phase = Phase::Idle;
                return Err(Error::PeerLost(rank));
            }
            (Phase::Posted, None) => {}
            _ if self.memory.is_empty() && !self.connect(peer_table) => {}
            _ => self.post(peer_table, task),
        }
        Ok(None)
    }

    #[cold]
    fn connect(&mut self, peer_table: &mut PeerTable) -> bool {
        self.phase = Phase::Connecting;
        if let Mapping::Mapped(memory) = shared_area(peer_table) {
            self.memory = memory;
        }
        !self.memory.is_empty()
    }

    #[inline(always)]
    fn mailbox(&self, member: u32) -> Span {
        self.memory.part((2 * member + self.number % 2) as usize * MAILBOX_BYTES, MAILBOX_BYTES)
    }

    /// Where the input of `member` lies.
    #[inline(always)]
    fn value(&self, member: u32, task: &Task) -> Span {
        let len = task.input.len();
        if len <= MAILBOX_BYTES - VALUE_AT {
            return self.mailbox(member).part(VALUE_AT, len);
        }
        let index = if task.form == Form::Broadcast { 0 } else { member as usize };
        let area = MAILBOXES_BYTES + self.number as usize % 2 * AREA_BYTES;
        self.memory.part(area + index * len.next_multiple_of(CACHE_LINE), len)
    }

    #[inline(always)]
    fn post(&mut self, peer_table: &mut PeerTable, task: &Task) {
        (self.phase, self.number, self.unread) = (Phase::Posted, self.number.wrapping_add(1), 0);
        (self.is_agreed, self.name) = (true, task.name.map_or(0, |name| NAMED | u64::from(name)));
        let (me, mailbox) = (self.place.me, self.mailbox(self.place.me));
        if task.form == Form::Barrier {
            mailbox.skip(VALUE_AT).write(self.name.as_bytes());
        } else if task.contributes(me) {
            self.value(me, task).copy_from(task.input);
        }
        mailbox.skip(SIGNATURE_AT).write(task.signature.as_bytes());
        // Release: pairs with the acquire in `read_mailbox`.
        mailbox.store(self.number, Ordering::Release);
        // If member 0 is last, the others do not wait for its next poll.
        if me == 0 { self.read_mailboxes(peer_table, task) } else { wake(peer_table, 0..1) }
    }

    #[inline(always)]
    fn read_mailboxes(&mut self, peer_table: &mut PeerTable, task: &Task) {
        let Place { me, size } = self.place;
        for member in self.unread..size {
            if member != me && !self.read_mailbox(member, task) {
                self.unread = member;
                return;
            }
        }
        self.phase = Phase::Complete;
        if me == 0 {
            wake(peer_table, 1..size);
        }
    }

    /// False if the member has not posted yet.
    #[inline(always)]
    fn read_mailbox(&mut self, member: u32, task: &Task) -> bool {
        let mailbox = self.mailbox(member);
        // Acquire: pairs with the release in `post`.
        if mailbox.load(Ordering::Acquire) != self.number {
            return false;
        }
        self.is_agreed &= task.matches(mailbox.skip(SIGNATURE_AT).load(Ordering::Relaxed));
        if task.form == Form::Barrier {
            let mut name = 0u64;
            mailbox.skip(VALUE_AT).read(name.as_mut_bytes());
            self.is_agreed &= name == self.name || name == 0 || self.name == 0;
            self.name |= name;
        }
        true
    }

    #[inline(always)]
    fn end(&mut self, task: &Task) -> Result<Ended, Error> {
        self.phase = Phase::Idle;
        if !self.is_agreed {
            return Err(Error::Mismatch);
        }
        if !task.in_rendezvous && !task.output.is_empty() {
            self.deliver(task);
        }
        Ok(Ended { barrier_name: (self.name != 0).then_some(self.name as u32) })
    }

    #[inline]
    fn deliver(&self, task: &Task) {
        let (Task { input, output, reduction, .. }, Place { me, size }) = (*task, self.place);
        // A line that another core has read may have moved there, so the input is nearer than its copy.
        let is_intact = me == 0 || !input.overlaps(output);
        let value = |member| if member == me && is_intact { input } else { self.value(member, task) };
        match task.form {
            Form::Barrier => {}
            Form::Broadcast if me == task.root && input == output => {}
            Form::Broadcast => output.copy_from(value(task.root)),
            Form::Reduce | Form::Allreduce => {
                reduction.apply(output, value(0), value(1));
                (2..size).for_each(|member| reduction.apply(output, output, value(member)));
            }
            Form::Allgather | Form::AllToAll => {
                let block = output.len() / size as usize;
                let offset = if task.form == Form::AllToAll { me as usize * block } else { 0 };
                for member in 0..size {
                    output.skip(member as usize * block).copy_from(value(member).part(offset, block));
                }
            }
        }
    }
}
