//! A transfer, or the part of one that a work request moves.

use super::bounce::Slot;
use super::context::SCATTERED_BYTES_MAX;
use super::queues::Work;
use super::resources::Resources;
use super::send_queue::SendQueue;
use super::sys;
use crate::drivers::PAYLOAD_BYTES_MAX;
use amring_core::driver::{Local, RegionId, Ticket, Transfer};
use amring_core::{Atomic, Peer, Span};

pub(super) const ATOMIC_BYTES: usize = 8;

/// All of a transfer, in the device's terms.
#[derive(Clone, Copy)]
pub(super) struct Order {
    pub ticket: Ticket,
    pub region: RegionId,
    pub offset: u64,
    pub len: usize,
    opcode: u32,
    operands: [u64; 2],
    /// The caller's memory, unless the driver has a copy of it or hands a buffer over.
    zero_copy: Option<Span>,
}

/// The bytes of an order from `start` to `end`. It can be posted again until it has ended.
pub(super) struct Piece {
    pub order: Order,
    start: usize,
    end: usize,
    /// What the device reads or writes, if not the caller's memory.
    pub slot: Option<Slot>,
}

impl Piece {
    /// All of `transfer`, or `None` if there is no buffer for it now.
    pub fn new(transfer: &Transfer, atomic: Option<Atomic<u64>>, resources: &mut Resources) -> Option<Self> {
        let &Transfer { ticket, peer, is_put, region, offset, local } = transfer;
        let (opcode, operands) = match atomic {
            Some(Atomic::CompareSwap { expected, new }) => (sys::IBV_WR_ATOMIC_CMP_AND_SWP, [expected, new]),
            Some(Atomic::Add(operand)) => (sys::IBV_WR_ATOMIC_FETCH_AND_ADD, [operand, 0]),
            Some(_) => unreachable!("the core offers only what a NIC has"),
            None => (if is_put { sys::IBV_WR_RDMA_WRITE } else { sys::IBV_WR_RDMA_READ }, [0; 2]),
        };
        let (len, zero_copy) = match local {
            Local::ZeroCopy(span) => (span.len(), Some(span)),
            Local::Inject(span) => (span.len(), None),
            Local::Bounce(len) => (len, None),
        };
        // An atomic always writes its old value somewhere, and to an aligned place.
        let len = if atomic.is_some() { ATOMIC_BYTES } else { len };
        let slot = if zero_copy.is_none() || atomic.is_some() {
            Some(resources.bounce.take(peer, len)?)
        } else {
            None
        };
        if let (Some(slot), Local::Inject(source)) = (&slot, local) {
            slot.bytes.copy_from(source);
        }
        let order = Order { ticket, region, offset, len, opcode, operands, zero_copy };
        Some(Self { order, start: 0, end: len, slot })
    }

    fn is_put(&self) -> bool {
        self.order.opcode == sys::IBV_WR_RDMA_WRITE
    }

    pub fn is_get(&self) -> bool {
        self.order.opcode == sys::IBV_WR_RDMA_READ
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Whether its order ends with it.
    pub fn is_last(&self) -> bool {
        self.end == self.order.len
    }

    /// The caller's memory, if the device itself reads or writes that.
    pub fn direct(&self) -> Option<Span> {
        self.order
            .zero_copy
            .filter(|_| self.slot.is_none())
            .map(|zero_copy| zero_copy.part(self.start, self.end - self.start))
    }

    /// Takes as much off its front as one request moves, with that request, whose remote address counts from
    /// the region's start. `None` if there is no buffer for it now.
    #[inline]
    pub fn cut(&mut self, peer: Peer, queue: &SendQueue, resources: &mut Resources) -> Option<(Self, Work)> {
        let is_put = self.is_put();
        let inline = |bytes| queue.inline(bytes).filter(|_| is_put);
        let through = |local| Work { local, ..Work::default() };
        let (direct, mut slot) = (self.direct(), self.slot.take());
        let longest = direct.map(|rest| rest.part(0, rest.len().min(resources.device.message_bytes_max)));
        let mut work = longest
            .filter(|part| is_put || part.len() > SCATTERED_BYTES_MAX)
            .and_then(|part| inline(part).or_else(|| resources.regions.element(part).map(through)));
        if let (None, Some(rest)) = (work, direct) {
            let taken = resources.bounce.take(peer, rest.len().min(PAYLOAD_BYTES_MAX))?;
            if is_put {
                taken.bytes.copy_from(rest.part(0, taken.bytes.len()));
            }
            slot = Some(taken);
        }
        if let Some(slot) = &slot {
            work = inline(slot.bytes).or_else(|| Some(through(resources.bounce.element(slot))));
        }
        let (order, start, work) = (self.order, self.start, work?);
        self.start += work.local.length as usize;
        let remote_address = order.offset + start as u64;
        let work = Work { opcode: order.opcode, operands: order.operands, remote_address, ..work };
        Some((Self { order, start, end: self.start, slot }, work))
    }

    /// It has succeeded. Gives a buffer whose data the core has yet to take.
    #[inline]
    pub fn land(mut self, resources: &mut Resources) -> Option<Slot> {
        let slot = self.slot.take()?;
        match self.order.zero_copy {
            _ if self.is_put() => {}
            None => return Some(slot),
            Some(sink) if sink.is_empty() => {}
            Some(sink) => sink.skip(self.start).copy_from(slot.bytes),
        }
        resources.bounce.give_back(slot);
        None
    }
}
