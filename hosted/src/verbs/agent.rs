//! The driver's part on the service thread: connecting, taking the device's events, and sending for an
//! endpoint that computes.

use super::connection::Body;
use super::context::describe;
use super::hub::Hub;
use super::{State, sys};
use crate::error::StartError;
use crate::mesh::{Agent, Note, lock};
use amring_core::Peer;
use amring_core::conn::TICK;
use rustix::event::epoll::EventFlags;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// What the service thread waits for on the endpoint's behalf.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Duty {
    None,
    /// The endpoint has left something unsent, and has woken the service thread.
    Summoned,
    Tick(Instant),
    /// The endpoint no longer polls, and what it left needs credit or room.
    Completion,
}

pub(super) struct VerbsAgent(pub Arc<Mutex<Option<State>>>);

impl Agent for VerbsAgent {
    fn note(&mut self, from: Peer, note: Note) -> Result<Option<Note>, StartError> {
        let Some(State { hub, .. }) = &mut *lock(&self.0) else { return Ok(None) };
        hub.create(from)?;
        let Some((connection, resources)) = hub.connection(from) else { return Ok(None) };
        let answer = connection.take_note(&note.body::<Body>(), resources);
        let answer = answer.map_err(|why| hub.fail(from, why)).unwrap_or_default();
        hub.send(from);
        hub.port.waiter.waker.wake();
        Ok(answer)
    }

    fn lost(&mut self, peer: Peer) {
        if let Some(State { hub, .. }) = &mut *lock(&self.0) {
            hub.drain();
            hub.lose(peer);
            hub.port.waiter.waker.wake();
        }
    }

    fn tick(&mut self) -> Option<Duration> {
        let Ok(mut state) = self.0.try_lock() else { return Some(TICK) };
        let (state, now) = (state.as_mut()?, Instant::now());
        let is_watched = take_incidents(&mut state.hub);
        state.duty = match state.duty {
            Duty::None if state.hub.busy.is_empty() => Duty::None,
            Duty::None | Duty::Summoned => Duty::Tick(now + TICK),
            Duty::Tick(due) if now < due => Duty::Tick(due),
            Duty::Tick(_) | Duty::Completion => stand_in(state),
        };
        match state.duty {
            Duty::Tick(due) => Some(due.saturating_duration_since(now)),
            _ => (!is_watched).then_some(TICK),
        }
    }
}

/// Ends every hold and sends. An endpoint that has stopped polling also has its completions taken.
fn stand_in(state: &mut State) -> Duty {
    let (hub, is_attended, mut has_held) = (&mut state.hub, std::mem::take(&mut state.is_attended), false);
    hub.pump_busy(|connection| {
        let was_holding = connection.sender.coalescer.tick();
        has_held |= was_holding;
        (true, was_holding)
    });
    let (mut has_news, mut is_watched) = (has_held, false);
    if !hub.busy.is_empty() && !is_attended {
        let completions = hub.resources.completions.clone();
        has_news |= completions.clear();
        is_watched =
            completions.arm().is_ok() && hub.port.tick_when(completions.channel(), EventFlags::IN).is_ok();
        has_news |= hub.drain();
        hub.pump_busy(|_| (true, has_held));
    }
    if state.is_armed && (has_news || !hub.errands.is_empty() || !hub.draining.is_empty()) {
        hub.port.waiter.waker.wake();
    }
    match hub.busy.is_empty() {
        true => Duty::None,
        false if is_watched && !has_held => Duty::Completion,
        false => Duty::Tick(Instant::now() + TICK),
    }
}

/// Acts on the device's asynchronous events. False if the next will not wake this thread.
fn take_incidents(hub: &mut Hub) -> bool {
    let (context, port) = (hub.resources.device.context.clone(), u32::from(hub.resources.device.port));
    while let Some(incident) = context.incident() {
        let what = describe(context.calls.ibv_event_type_str, incident.kind);
        hub.is_defunct |= incident.kind == sys::IBV_EVENT_DEVICE_FATAL;
        match incident.kind {
            sys::IBV_EVENT_CQ_ERR | sys::IBV_EVENT_SRQ_ERR | sys::IBV_EVENT_DEVICE_FATAL => {
                hub.fail_all(what)
            }
            // A queue pair that serves a peer has no owner here: the peer hears of its failure, and acts. One that
            // has a completion for its failure has been replaced or closed by that.
            sys::IBV_EVENT_QP_FATAL..=sys::IBV_EVENT_QP_ACCESS_ERR => {
                hub.drain();
                hub.owners.get(&incident.subject).copied().into_iter().for_each(|peer| hub.fail(peer, &what));
            }
            // Requests are retried until the limit on silence, so a link may come back in time.
            sys::IBV_EVENT_PORT_ERR..=sys::IBV_EVENT_PKEY_CHANGE | sys::IBV_EVENT_GID_CHANGE
                if incident.subject == port =>
            {
                hub.trouble.get_or_insert(what);
            }
            sys::IBV_EVENT_PORT_ACTIVE if incident.subject == port => hub.trouble = None,
            _ => {}
        }
        hub.port.waiter.waker.wake();
    }
    hub.is_defunct || hub.port.tick_when(context.incidents(), EventFlags::IN).is_ok()
}
