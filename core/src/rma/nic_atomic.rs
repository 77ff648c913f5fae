//! Atomics that the target's NIC may run. They are not atomic against the processor's, so they are a domain of
//! their own, which a program chooses for a location by the calls that it makes.

use super::atomic::Action;
use super::queue::{Mode, Operation, Work};
use crate::driver::{Local, Posted, Ticket, Transfer};
use crate::peer::PeerTable;
use crate::{Atomic, Counter, Endpoint, Error, Features, Number, Range, Sink, Span, Status, Track};

impl<T: Number> Atomic<T> {
    /// Whether [`Endpoint::nic_atomic`] takes it: `Add`, `Subtract`, `CompareSwap` or `Get` of a 64-bit integer.
    #[inline]
    pub fn suits_nic(self) -> bool {
        self.nic_parts().is_ok()
    }

    #[inline]
    fn nic_parts(self) -> Result<(Action, u64, u64), Error> {
        const RULE: Error =
            Error::Invalid("a NIC only adds, subtracts, compares and swaps, or gets a 64-bit integer");
        match self.parts() {
            _ if size_of::<T>() != 8 || T::TYPE.is_float() => Err(RULE),
            (Action::Add | Action::Get, operand, _) => Ok((Action::NicAdd, operand, 0)),
            (Action::Subtract, operand, _) => Ok((Action::NicAdd, operand.wrapping_neg(), 0)),
            (Action::CompareSwap, new, expected) => Ok((Action::NicCompareSwap, new, expected)),
            _ => Err(RULE),
        }
    }
}

impl Endpoint {
    /// Whether NICs run [`nic_atomic`](Self::nic_atomic). Every rank has the same answer. If not, that call is
    /// [`atomic`](Self::atomic) with fewer operations.
    #[inline]
    pub fn has_nic_atomics(&self) -> bool {
        self.shared
            .peer_table
            .transport
            .capabilities(self.rank().into())
            .features
            .contains(Features::NIC_ATOMICS)
    }

    /// As [`atomic`](Self::atomic), but run by the target's NIC where the job has those, so that the target
    /// need not poll. On every transport it takes only what [suits a NIC](Atomic::suits_nic).
    ///
    /// These are atomic against each other, from any rank and the owner too, and **not against `atomic`**. To
    /// change a location from one kind to the other, complete all of the first kind, and then meet in a barrier.
    pub fn nic_atomic<T: Number>(&mut self, at: Range, atomic: Atomic<T>) -> Result<T, Error> {
        let (parts, mut old) = (atomic.nic_parts()?, T::from_word(0));
        if !self.has_nic_atomics() {
            return self.atomic(at, atomic);
        }
        self.submit_atomic(at, T::TYPE, parts, Sink::from(&mut old), Mode::Block, Counter::OWN.into())?;
        Ok(old)
    }

    /// As [`try_atomic`](Self::try_atomic), for a [`nic_atomic`](Self::nic_atomic).
    pub fn try_nic_atomic<T: Number>(
        &mut self,
        at: Range,
        atomic: Atomic<T>,
        old: impl Into<Sink<'static>>,
        track: impl Into<Track>,
    ) -> Result<Status, Error> {
        let parts = atomic.nic_parts()?;
        if !self.has_nic_atomics() {
            return self.try_atomic(at, atomic, old, track);
        }
        let sink = old.into().require_lent()?;
        self.submit_atomic(at, T::TYPE, parts, sink, Mode::Queue, track.into())
    }
}

/// Gives the driver an operation that is meant for a NIC. False for any other, and if it declines.
pub(super) fn post_atomic(
    peer_table: &mut PeerTable,
    operation: &mut Operation<'_>,
    ticket: u32,
) -> Result<bool, Error> {
    const ADD: u8 = Action::NicAdd as u8;
    const COMPARE_SWAP: u8 = Action::NicCompareSwap as u8;
    let Work::Atomic(update) = operation.work else { return Ok(false) };
    let atomic = match update.action {
        ADD => Atomic::Add(update.operand),
        COMPARE_SWAP => Atomic::CompareSwap { expected: update.expected, new: update.operand },
        _ => return Ok(false),
    };
    let (peer, sink) = (operation.peer, &mut operation.sink);
    let local = if sink.is_borrowed() {
        Local::Bounce(sink.len())
    } else {
        Local::ZeroCopy(sink.span().unwrap_or(Span::EMPTY))
    };
    let ticket = Ticket { operation: ticket, position: 0 };
    let get = Transfer { ticket, peer, is_put: false, region: update.region, offset: update.offset, local };
    match peer_table.transport.rma().map_or(Posted::Declined, |driver| driver.post_atomic(&get, atomic)) {
        Posted::Declined => Ok(false),
        Posted::Full => Err(Error::Full),
        Posted::Started => {
            peer_table.offloaded(peer, crate::rlog::Direct::Atomic, 0);
            (operation.delivered, operation.posted) = (true, 1);
            peer_table.peers[peer.index()].queue.posted += 1;
            Ok(true)
        }
    }
}
