//! All that the driver knows of one peer, and the control messages by which two ends connect.
//!
//! Each end has three queue pairs: one for frames in both directions, one for its own transfers, and one that
//! serves the peer's. A control message tells the peer of all three.

use super::credit::{Kind, PACKETS_MAX, PACKETS_MIN};
use super::device::Address;
use super::engine::Engine;
use super::queues::{End, QueuePair};
use super::receive::Inbound;
use super::regions::Table;
use super::resources::Resources;
use super::sender::{Fin, Sender};
use super::sys::{self, ibv_wc};
use crate::control::ControlMessage;
use crate::drivers::VERBS_TOPIC;
use crate::sys::error::{Doing, StartError};
use amring_core::Peer;
use amring_core::driver::FRAME_ALIGNMENT;
use std::io;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The sender wants a connection; has its end ready; knows that ours is. Nobody sends to an end that is not
/// ready, since a device would drop the packet and try again only much later.
pub(super) const OFFER: u32 = 1;
const ANSWER: u32 = 2;
const READY: u32 = 3;
/// The sender has a new queue pair for its transfers; has a new one that serves ours.
pub(super) const RENEW: u32 = 4;
const RENEWED: u32 = 5;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Body {
    pub what: u32,
    address: Address,
    frames: End,
    transfers: End,
    serving: End,
    table: Table,
    packets: u16,
    packet_bytes: u16,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Offered,
    /// This end is ready, and then both are.
    Connected,
    Ready,
}

/// The parts that go when the peer does.
pub(super) struct Open {
    pub engine: Engine,
    serving: QueuePair,
    stage: Stage,
}

pub(super) struct Connection {
    /// It stays after a loss, since the core's closed transmit buffers point into it.
    pub sender: Sender,
    pub inbound: [Inbound; 2],
    pub open: Option<Open>,
    /// The peer has said FIN.
    pub has_left: bool,
    /// Whether it is among those that have something to send.
    pub is_busy: bool,
}

/// What a completion has led to.
pub(super) enum Outcome {
    Fine,
    /// The peer is to be sent [`RENEW`].
    Renewed,
    Broken(String),
}

impl Connection {
    pub fn new(peer: Peer, is_rank: bool, resources: &mut Resources) -> Result<Self, StartError> {
        let engine = Engine::new(peer, resources.sending_pair()?);
        Ok(Self {
            open: Some(Open { engine, serving: resources.serving_pair()?, stage: Stage::Offered }),
            inbound: [Inbound::new()?, Inbound::new()?],
            sender: Sender::new(peer, resources.sending_pair()?, resources.buffers.promise(is_rank)?)?,
            has_left: false,
            is_busy: false,
        })
    }

    /// The numbers of the queue pairs that have completions, while it is open.
    pub fn numbers(&self) -> impl Iterator<Item = u32> + use<> {
        let numbers =
            |open: &Open| [&self.sender.queue, &open.engine.queue].map(|queue| queue.pair.end.number);
        self.open.as_ref().map(numbers).into_iter().flatten()
    }

    pub fn message(&self, what: u32, resources: &Resources) -> Option<ControlMessage> {
        let open = self.open.as_ref()?;
        let body = Body {
            what,
            address: resources.device.address,
            frames: self.sender.queue.pair.end,
            transfers: open.engine.queue.pair.end,
            serving: open.serving.end,
            table: resources.regions.table(),
            packets: self.sender.credit.promised as u16,
            packet_bytes: resources.buffers.bytes as u16,
        };
        Some(ControlMessage::new(VERBS_TOPIC, &body))
    }

    /// Acts on the peer's control message, and gives the answer.
    pub fn take_message(
        &mut self,
        body: &Body,
        resources: &Resources,
    ) -> Result<Option<ControlMessage>, StartError> {
        let Some(open) = &mut self.open else { return Ok(None) };
        let (packets, packet_bytes) = (body.packets.into(), usize::from(body.packet_bytes));
        let is_sound = (PACKETS_MIN..=PACKETS_MAX).contains(&packets)
            && packet_bytes > 0
            && packet_bytes.is_multiple_of(FRAME_ALIGNMENT);
        if !is_sound || !(OFFER..=RENEWED).contains(&body.what) {
            return Err(StartError::new("it sent a control message that the verbs driver does not know"));
        }
        let connect = |pair: &QueuePair, end| {
            let (device, to) = (&resources.device, &body.address);
            pair.connect(device, to, end, resources.patience_ms).doing("connect")
        };
        if open.stage == Stage::Offered {
            connect(&self.sender.queue.pair, body.frames)?;
            connect(&open.engine.queue.pair, body.serving)?;
            connect(&open.serving, body.transfers)?;
            (self.sender.credit.allowed, self.sender.packet_bytes_max) = (packets, packet_bytes);
            (open.engine.table, open.stage) = (body.table, Stage::Connected);
        }
        match body.what {
            ANSWER | READY => open.become_ready(),
            RENEW => {
                open.serving = resources.serving_pair()?;
                connect(&open.serving, body.transfers)?;
            }
            RENEWED => {
                connect(&open.engine.queue.pair, body.serving)?;
                open.engine.is_ready = true;
            }
            _ => {}
        }
        let answer =
            [(OFFER, ANSWER), (ANSWER, READY), (RENEW, RENEWED)].into_iter().find(|pair| pair.0 == body.what);
        Ok(answer.and_then(|(_, what)| self.message(what, resources)))
    }

    /// Sends the frames that there is room for. True if none is left.
    #[inline]
    pub fn pump(&mut self, resources: &mut Resources) -> io::Result<bool> {
        match self.open.as_ref().filter(|_| !self.has_left).map(|open| open.stage) {
            Some(Stage::Ready) => self.sender.pump(resources),
            // The peer may know that both ends are ready, and wait for this.
            Some(Stage::Connected) if self.sender.fin == Fin::Due => self.sender.pump(resources),
            Some(_) => Ok(self.sender.waiting_bytes() == 0),
            None => {
                self.sender.discard();
                Ok(true)
            }
        }
    }

    /// Whether it is connected, with nothing held or left over.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        !self.is_busy && !self.has_left && self.open.as_ref().is_some_and(|open| open.stage == Stage::Ready)
    }

    /// Takes a packet and its buffer. False if the peer has broken the rules.
    #[inline]
    pub fn arrive(&mut self, entry: &ibv_wc, resources: &mut Resources) -> bool {
        let buffers = &mut resources.buffers;
        let packet = buffers.buffer(entry.wr_id).get(0, entry.byte_len.into());
        self.open.iter_mut().for_each(Open::become_ready);
        match self.sender.credit.hear(u32::from_be(entry.imm_data)).zip(packet) {
            Some((Kind::Frames(lane, is_whole), packet)) => {
                self.sender.coalescer.heard();
                self.inbound[lane as usize].arrive(entry.wr_id, packet, is_whole, buffers)
            }
            other => {
                buffers.recycle(entry.wr_id);
                self.has_left |= matches!(other, Some((Kind::Fin, _)));
                other.is_some()
            }
        }
    }

    /// Takes the completion of something that this end sent, or any that has failed.
    #[inline]
    pub fn complete(&mut self, entry: &ibv_wc, resources: &mut Resources) -> Outcome {
        const REFUSED: &str = "its device refuses a key that it gave out";
        let Some(Open { engine, .. }) = &mut self.open else { return Outcome::Fine };
        match (entry.status, entry.qp_num == engine.queue.pair.end.number) {
            (sys::IBV_WC_SUCCESS, false) => self.sender.end(entry.wr_id, resources),
            (sys::IBV_WC_SUCCESS, true) if engine.end(entry.wr_id, resources) => {}
            (sys::IBV_WC_SUCCESS, true) => return Outcome::Broken(REFUSED.into()),
            (sys::IBV_WC_REM_ACCESS_ERR, true) => {
                return match resources.sending_pair().map(|pair| engine.renew(entry.wr_id, pair, resources)) {
                    Ok(true) => Outcome::Renewed,
                    Ok(false) => Outcome::Broken(REFUSED.into()),
                    Err(why) => Outcome::Broken(why.to_string()),
                };
            }
            (status, _) => {
                let status =
                    super::context::describe(resources.device.context.calls.ibv_wc_status_str, status);
                return Outcome::Broken(format!("{status} (vendor code {:#x})", entry.vendor_err));
            }
        }
        Outcome::Fine
    }

    /// While the driver is being dropped: whether the peer has all that it was sent, or needs it no more.
    pub fn take_leave(&mut self) -> bool {
        let Some(open) = self.open.as_ref().filter(|_| !self.has_left) else { return true };
        match self.sender.fin {
            _ if open.stage == Stage::Offered => self.sender.waiting_bytes() == 0,
            Fin::NotYet if open.engine.is_idle() => {
                self.sender.fin = Fin::Due;
                false
            }
            fin => fin == Fin::Sent && self.sender.queue.in_flight() == 0,
        }
    }

    /// Stops all traffic. The queue pair for frames is kept, since destroying it at once could lose a receive buffer.
    pub fn close(&mut self, resources: &mut Resources) {
        let Some(open) = self.open.take() else { return };
        open.engine.close(resources);
        self.sender.queue.pair.stop();
        self.sender.end(u64::MAX, resources);
        resources.buffers.withdraw(self.sender.credit.promised);
    }
}

impl Open {
    #[inline]
    fn become_ready(&mut self) {
        if self.stage == Stage::Connected {
            (self.stage, self.engine.is_ready) = (Stage::Ready, true);
        }
    }
}
