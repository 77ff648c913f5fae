//! The driver's part on the service thread: connecting, taking the device's events, and sending for an
//! endpoint that computes.

use super::connection::Body;
use super::context::describe;
use super::driver_state::DriverState;
use super::{Locked, sys};
use crate::control::{ControlHandler, ControlMessage};
use crate::sys::error::StartError;
use crate::sys::lock;
use amring_core::Peer;
use amring_core::conn::TICK;
use rustix::event::epoll::EventFlags;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// What the service thread waits for on the endpoint's behalf.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum HandOver {
    None,
    /// The endpoint has left something unsent, and has woken the service thread.
    Requested,
    Tick(Instant),
    /// The endpoint no longer polls, and what it left needs credit or room.
    Completion,
}

pub(super) struct VerbsControlHandler(pub Arc<Mutex<Option<Locked>>>);

impl ControlHandler for VerbsControlHandler {
    fn message(&mut self, from: Peer, message: ControlMessage) -> Result<Option<ControlMessage>, StartError> {
        let Some(Locked { driver, .. }) = &mut *lock(&self.0) else { return Ok(None) };
        driver.create(from)?;
        let Some((connection, resources)) = driver.connection(from) else { return Ok(None) };
        let answer = connection.take_message(&message.body::<Body>(), resources);
        let answer = answer.map_err(|why| driver.fail(from, why)).unwrap_or_default();
        driver.send(from);
        driver.control.waiter.waker.wake();
        Ok(answer)
    }

    fn lost(&mut self, peer: Peer) {
        if let Some(Locked { driver, .. }) = &mut *lock(&self.0) {
            driver.drain();
            driver.lose(peer);
            driver.control.waiter.waker.wake();
        }
    }

    fn tick(&mut self) -> Option<Duration> {
        let Ok(mut state) = self.0.try_lock() else { return Some(TICK) };
        let (state, now) = (state.as_mut()?, Instant::now());
        let is_watched = take_incidents(&mut state.driver);
        state.hand_over = match state.hand_over {
            HandOver::None if state.driver.busy.is_empty() => HandOver::None,
            HandOver::None | HandOver::Requested => HandOver::Tick(now + TICK),
            HandOver::Tick(due) if now < due => HandOver::Tick(due),
            HandOver::Tick(_) | HandOver::Completion => stand_in(state),
        };
        match state.hand_over {
            HandOver::Tick(due) => Some(due.saturating_duration_since(now)),
            _ => (!is_watched).then_some(TICK),
        }
    }
}

/// Ends every hold and sends. An endpoint that has stopped polling also has its completions taken.
fn stand_in(state: &mut Locked) -> HandOver {
    let (driver, is_attended, mut has_held) =
        (&mut state.driver, std::mem::take(&mut state.is_attended), false);
    driver.pump_busy(|connection| {
        let was_holding = connection.sender.coalescer.tick();
        has_held |= was_holding;
        (true, was_holding)
    });
    let (mut has_news, mut is_watched) = (has_held, false);
    if !driver.busy.is_empty() && !is_attended {
        let completions = driver.resources.completions.clone();
        has_news |= completions.clear();
        is_watched = completions.arm().is_ok()
            && driver.control.tick_when(completions.channel(), EventFlags::IN).is_ok();
        has_news |= driver.drain();
        driver.pump_busy(|_| (true, has_held));
    }
    if state.is_armed && (has_news || !driver.deferred.is_empty() || !driver.draining.is_empty()) {
        driver.control.waiter.waker.wake();
    }
    match driver.busy.is_empty() {
        true => HandOver::None,
        false if is_watched && !has_held => HandOver::Completion,
        false => HandOver::Tick(Instant::now() + TICK),
    }
}

/// Acts on the device's asynchronous events. False if the next will not wake this thread.
fn take_incidents(driver: &mut DriverState) -> bool {
    let (context, port) = (driver.resources.device.context.clone(), u32::from(driver.resources.device.port));
    while let Some(incident) = context.incident() {
        let what = describe(context.calls.ibv_event_type_str, incident.kind);
        driver.is_defunct |= incident.kind == sys::IBV_EVENT_DEVICE_FATAL;
        match incident.kind {
            sys::IBV_EVENT_CQ_ERR | sys::IBV_EVENT_SRQ_ERR | sys::IBV_EVENT_DEVICE_FATAL => {
                driver.fail_all(what)
            }
            // A queue pair that serves a peer has no owner here: the peer hears of its failure, and acts. One that
            // has a completion for its failure has been replaced or closed by that.
            sys::IBV_EVENT_QP_FATAL..=sys::IBV_EVENT_QP_ACCESS_ERR => {
                driver.drain();
                driver
                    .owners
                    .get(&incident.subject)
                    .copied()
                    .into_iter()
                    .for_each(|peer| driver.fail(peer, &what));
            }
            // Requests are retried until the limit on silence, so a link may come back in time.
            sys::IBV_EVENT_PORT_ERR..=sys::IBV_EVENT_PKEY_CHANGE | sys::IBV_EVENT_GID_CHANGE
                if incident.subject == port =>
            {
                driver.trouble.get_or_insert(what);
            }
            sys::IBV_EVENT_PORT_ACTIVE if incident.subject == port => driver.trouble = None,
            _ => {}
        }
        driver.control.waiter.waker.wake();
    }
    driver.is_defunct || driver.control.tick_when(context.incidents(), EventFlags::IN).is_ok()
}
