//! Polling: from a driver's events to handlers and services.

use crate::am::handler::Verdict;
use crate::am::token::Delivery;
use crate::driver::{Consumed, Event, Lane};
use crate::peer::Head;
use crate::pvar::Count;
use crate::wire::buffer::{RxBatch, read_repeat};
use crate::wire::frame::{Extent, Frame, Malformed, Refusal, Type};
use crate::{Cause, Endpoint, Error, Fault, Kind, MemoryKind, Peer, Span, Tag, TypeName};
use zerocopy::IntoBytes;

/// The most frames taken from one lane in one round, so that no peer starves another.
const BATCH_FRAMES_MAX: usize = 256;

/// Why a batch ended at a frame.
pub(crate) enum Stop {
    /// The frame stays in its lane.
    Later,
    Malformed,
}

impl From<Malformed> for Stop {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

impl Endpoint {
    /// Runs the handlers of messages that have arrived, and moves operations in flight along. Never blocks,
    /// and does a bounded amount of work. Returns how many things happened: zero if it was idle.
    #[inline]
    pub fn poll(&mut self) -> usize {
        self.poll_at_most(usize::MAX)
    }

    /// As [`poll`](Self::poll), taking at most `budget` frames. The next poll goes on where it stopped.
    pub fn poll_at_most(&mut self, budget: usize) -> usize {
        self.enter(|endpoint| {
            let mut work = 0;
            while work < budget {
                work += match endpoint.shared.peer_table.transport.receive() {
                    // The rest of a round that was cut short says nothing of the lanes before it.
                    None if core::mem::take(&mut endpoint.mid_round) && work == 0 => 0,
                    None => break,
                    Some(Event::Frames(ref batch)) => {
                        endpoint.drain(batch, BATCH_FRAMES_MAX.min(budget - work))
                    }
                    Some(ref event) => endpoint.take_event(event),
                };
            }
            endpoint.mid_round = work >= budget;
            work + endpoint.pump_transfers() + endpoint.pump_collectives()
        })
    }

    #[cold]
    fn take_event(&mut self, event: &Event) -> usize {
        match (event, self.transfers.service) {
            (Event::Lost(peer), _) => self.lose(*peer, false),
            (_, Some(service)) => (service.event)(self, event),
            (_, None) => {}
        }
        1
    }

    #[inline(always)]
    fn drain(&mut self, batch: &RxBatch, budget: usize) -> usize {
        let RxBatch { peer, lane, .. } = *batch;
        let mut delivery = Delivery { peer, lane, frame: Frame::EMPTY, extent: None, tag: Tag::ALL };
        let (mut rest, mut pooled, mut is_malformed) = (batch.frames, 0, false);
        let budget = if self.shared.peer_table.receiving(peer, lane) { budget } else { 0 };
        let mut left = budget;
        while left > 0 {
            let Ok(after) = batch.read(rest, &mut delivery.frame, &mut pooled) else {
                is_malformed = true;
                break;
            };
            let Some(after) = after else { break };
            if let Err(stop) = self.handle(&delivery) {
                pooled -= u32::from(delivery.frame.header.is_pooled());
                is_malformed = matches!(stop, Stop::Malformed);
                break;
            }
            (rest, left) = (after, left - 1);
            // A lone message pays nothing for this, and firmware has no room for a second loop.
            if cfg!(not(target_os = "none"))
                && delivery.frame.header.first as u8 == Type::Short as u8
                && left + 1 < budget
            {
                (rest, left) = self.deliver_run(&delivery, rest, left);
            }
        }
        if lane == Lane::Request && left < budget {
            let is_stream = left > 0 && self.shared.peer_table.is_assured(peer);
            self.unanswered_batches = if is_stream { self.unanswered_batches.saturating_add(1) } else { 0 };
            // Now, while the peer is busy with the reply, and not when its next request is waiting.
            self.shared.peer_table.can_reply(peer);
        }
        self.shared
            .peer_table
            .transport
            .release(batch, Consumed { bytes: batch.frames.len() - rest.len(), pooled });
        budget - left + if is_malformed { self.cut_off(peer) } else { 0 }
    }

    /// Streams are mostly runs of Short messages with one header, which need checking only once. Delivers
    /// those after `last`, up to `left`, and returns what remains of the batch and of the budget.
    #[inline(never)]
    fn deliver_run(&mut self, last: &Delivery<'_>, mut rest: Span, mut left: usize) -> (Span, usize) {
        let delivery = &mut Delivery { ..*last };
        let (header, may_reply) = (delivery.frame.header, delivery.lane == Lane::Request);
        let is_plain = header.payload_bytes() == 0 && self.tag_filter.open_types > 0;
        let slot = self.handlers.open_mut().get_mut(usize::from(header.handler()));
        let Some(Some(handler)) = slot else { return (rest, left) };
        if !is_plain || !handler.takes.admits(header.argument_type()) {
            return (rest, left);
        }
        let (handler, mut verdict) = (&mut *handler.call, Verdict::Handled);
        while verdict == Verdict::Handled
            && left > 0
            && (!may_reply || self.shared.peer_table.is_assured(delivery.peer))
            && let Some(after) = read_repeat(rest, &mut delivery.frame)
        {
            self.shared.peer_table.delivering_short();
            (verdict, rest, left) = (handler(&mut self.shared, delivery), after, left - 1);
        }
        if verdict != Verdict::Handled {
            // Only a missing handler makes a frame wait.
            let _ = self.follow_up(delivery, verdict);
        }
        (rest, left)
    }

    #[cold]
    fn cut_off(&mut self, peer: Peer) -> usize {
        self.shared.peer_table.observer.word(Count::bad_frames).add(1);
        self.shared.peer_table.transport.disconnect(peer);
        self.lose(peer, true);
        1
    }

    #[inline(always)]
    fn handle(&mut self, delivery: &Delivery<'_>) -> Result<(), Stop> {
        let code = delivery.frame.header.untagged_code();
        if delivery.lane == Lane::Request && !self.shared.peer_table.can_reply(delivery.peer) {
            return Err(Stop::Later);
        }
        if code.wrapping_sub(Type::Short as u8) < self.tag_filter.open_types {
            self.deliver(delivery)
        } else if (Type::Exchange as u8..=Type::Bulk as u8).contains(&code) && delivery.lane == Lane::Reply {
            self.shared.peer_table.received(delivery.peer, &delivery.frame);
            Ok((self.teams.service.ok_or(Malformed)?.frame)(self, delivery.peer, &delivery.frame)?)
        } else {
            self.handle_other(delivery)
        }
    }

    #[inline(always)]
    fn deliver(&mut self, delivery: &Delivery<'_>) -> Result<(), Stop> {
        let header = delivery.frame.header;
        let verdict = match self.handlers.open_mut().get_mut(usize::from(header.handler())) {
            Some(Some(handler)) if handler.takes.admits(header.argument_type()) => {
                self.shared.peer_table.delivering(delivery);
                (handler.call)(&mut self.shared, delivery)
            }
            _ => self.deliver_traced(delivery),
        };
        if verdict == Verdict::Handled { Ok(()) } else { self.follow_up(delivery, verdict) }
    }

    #[cold]
    fn follow_up(&mut self, delivery: &Delivery<'_>, verdict: Verdict) -> Result<(), Stop> {
        let (header, is_request) = (delivery.frame.header, delivery.lane == Lane::Request);
        let handler = header.handler();
        match verdict {
            Verdict::Handled => {}
            Verdict::Failed => self.report(&Fault::HandlerFailed { handler, error: self.shared.failure }),
            Verdict::Refused(Cause::NoHandler) if self.defers_unregistered && is_request => {
                return Err(Stop::Later);
            }
            Verdict::Refused(cause) => {
                self.count_setback();
                let frame_type = header.type_code();
                let refusal =
                    Refusal { frame_type, is_request: is_request.into(), cause: cause as u8, reserved: 0 };
                let mut head = Head { handler, ..Head::library(Type::Returned, refusal.as_bytes()) };
                let mut name = Span::EMPTY;
                if cfg!(not(target_os = "none"))
                    && cause == Cause::WrongType
                    && let Some(registered) = &self.handlers[usize::from(handler)]
                {
                    name = Span::of(registered.takes.name_to_send(self.shared.peer_table.payload_bytes_max));
                    head.argument_type = header.argument_type();
                }
                let sent = self.shared.peer_table.send(delivery.peer, Lane::Reply, head, name);
                self.shared.peer_table.refused(delivery, cause, sent.is_err());
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn handle_other(&mut self, delivery: &Delivery<'_>) -> Result<(), Stop> {
        let Delivery { peer, lane, mut frame, .. } = *delivery;
        if self.shared.begin_frame(peer, lane) {
            self.shared.peer_table.received(peer, &frame);
        }
        match (frame.header.frame_type()?, lane) {
            (Type::Short | Type::Medium, _) => {
                let tag = frame.take_tag()?;
                return self.admit_message(
                    &Delivery { peer, lane, frame, extent: None, tag },
                    self.refusal(peer, tag),
                );
            }
            (frame_type @ Type::Long, _) | (frame_type @ Type::Fragment, Lane::Request) => {
                let (extent, tag): (Extent, Tag) = (frame.take()?, frame.take_tag()?);
                let start = (extent.len as usize).checked_sub(frame.payload.len()).ok_or(Malformed)?;
                let start = if frame_type == Type::Long { start } else { 0 };
                let refusal = match self.refusal(peer, tag) {
                    None if self.shared.regions.segment_kind() != MemoryKind::Host => {
                        self.shared.land_on_device((peer, lane), extent, start, frame.payload)?
                    }
                    refusal => refusal.or_else(|| self.land(extent, start, frame.payload)),
                };
                // The frame that ends a message fails as its fragments did, and reports it.
                if frame_type == Type::Long {
                    let frame = Frame { payload: &[], ..frame };
                    return self
                        .admit_message(&Delivery { peer, lane, frame, extent: Some(&extent), tag }, refusal);
                }
            }
            (Type::Skip, _) => {}
            (Type::Returned, Lane::Reply) => {
                let refusal: Refusal = frame.take()?;
                self.count_setback();
                let (to, handler) = (self.shared.peer_table.name(peer), frame.header.handler());
                self.report(&match Cause::from_wire(refusal.cause).ok_or(Malformed)? {
                    Cause::WrongType if cfg!(not(target_os = "none")) => {
                        let sent = self.name_of_type(frame.header.argument_type());
                        Fault::WrongType { to, handler, sent, expected: TypeName::new(frame.payload) }
                    }
                    cause => {
                        let kind = Kind::from_wire(refusal.frame_type).ok_or(Malformed)?;
                        Fault::Returned { to, handler, kind, is_request: refusal.is_request != 0, cause }
                    }
                });
            }
            (
                Type::Put | Type::Get | Type::Atomic | Type::Flush | Type::Share | Type::Revoke,
                Lane::Request,
            )
            | (Type::Ack | Type::Data | Type::Grant, Lane::Reply) => {
                self.transfer_frame(peer, &mut frame)?;
            }
            _ => return Err(Stop::Malformed),
        }
        Ok(())
    }

    /// Writes part of a Long payload, if the whole extent lies in the segment. An empty one needs none.
    fn land(&mut self, extent: Extent, start: usize, bytes: &[u8]) -> Option<Cause> {
        let segment = self.shared.regions.segment_memory();
        match segment.get(extent.offset, extent.len.into()) {
            Some(memory) => memory.skip(start).write(bytes),
            None if extent.len == 0 => {}
            None => return Some(if segment.is_empty() { Cause::NoSegment } else { Cause::OutOfSegment }),
        }
        None
    }

    #[inline(never)]
    fn admit_message(&mut self, delivery: &Delivery<'_>, refusal: Option<Cause>) -> Result<(), Stop> {
        match refusal {
            None => self.deliver(delivery),
            Some(cause) => self.follow_up(delivery, Verdict::Refused(cause)),
        }
    }

    /// Ends everything that depends on `peer`.
    #[cold]
    fn lose(&mut self, peer: Peer, is_cut_off: bool) {
        self.shared.peer_table.abandon();
        let is_rank = peer.0 < self.size();
        let Ok(state) = self.shared.peer_table.live(peer) else { return };
        (state.lost, state.loss_is_news) = (true, is_rank);
        state.close();
        state.tx_buffers[Lane::Reply as usize].close();
        self.news += u32::from(is_rank);
        self.count_setback();
        if let Some(service) = self.transfers.service {
            (service.event)(self, &Event::Lost(peer));
        }
        let rank = self.shared.peer_table.rank(peer);
        if let Some(service) = self.teams.service.filter(|_| is_rank) {
            (service.lost)(self, rank);
        }
        match self.shared.peer_table.loss(peer) {
            _ if is_cut_off => self.report(&Fault::BadFrame(rank)),
            Error::Freed(name) => self.report(&Fault::Freed(name)),
            _ if is_rank => self.report(&Fault::PeerLost(rank)),
            // Its rank's loss has been reported.
            _ => {}
        }
        #[cfg(not(target_os = "none"))]
        self.shared.peer_table.recycle_if_idle(peer);
    }

    fn count_setback(&mut self) {
        self.setbacks = self.setbacks.wrapping_add(1);
    }

    fn report(&mut self, fault: &Fault) {
        match (&mut self.error_handler, fault) {
            (Some(handler), _) => handler(fault),
            (None, Fault::PeerLost(_) | Fault::Freed(_) | Fault::BadFrame(_)) => {}
            (None, _) => self.shared.platform.abort(1, Some(fault)),
        }
    }
}
