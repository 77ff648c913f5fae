//! A round of the endpoint's polling: completions, then frames, ended transfers and losses.

use super::bounce::Slot;
use super::connection::Connection;
use super::driver_state::DriverState;
use crate::sys::monotonic_nanoseconds;
use amring_core::Span;
use amring_core::driver::{Event, RxBatch};

#[derive(Default)]
pub(super) struct Round {
    /// How many lanes it has yet to offer, once it has begun.
    lanes: Option<usize>,
    /// The data of the bounced get that was reported last.
    lent: Option<Slot>,
}

/// Frames leave unless a burst is still gathering them.
#[inline]
fn coalesce(connection: &mut Connection) -> (bool, bool) {
    let sender = &mut connection.sender;
    let waiting = sender.waiting_bytes();
    (
        sender.coalescer.poll(waiting, monotonic_nanoseconds) || sender.credit.is_owed(),
        sender.coalescer.is_holding(),
    )
}

impl Round {
    /// The endpoint is about to sleep, so nothing is held any longer.
    pub fn restart(&mut self, driver: &mut DriverState) {
        self.lanes = None;
        driver.pump_busy(|connection| {
            connection.sender.coalescer.end_hold();
            (true, false)
        });
    }

    #[inline]
    pub fn next(&mut self, driver: &mut DriverState) -> Option<Event> {
        if let Some(slot) = self.lent.take() {
            driver.resources.bounce.give_back(slot);
        }
        let lanes = self.lanes.get_or_insert_with(|| {
            driver.poll();
            if !driver.busy.is_empty() {
                driver.pump_busy(coalesce);
            }
            driver.ready.len()
        });
        while let Some((peer, lane)) = (*lanes > 0).then(|| driver.ready.pop_front()).flatten() {
            *lanes -= 1;
            let Some((connection, _)) = driver.connection(peer) else { continue };
            let inbound = &mut connection.inbound[lane as usize];
            // A lane that is offered counts as listed until its release.
            inbound.is_listed = !inbound.frames().is_empty();
            if inbound.is_listed {
                return Some(Event::Frames(RxBatch {
                    peer,
                    lane,
                    frames: inbound.frames(),
                    pool: Span::EMPTY,
                }));
            }
        }
        if let Some(ended) = driver.resources.ended.pop_front() {
            let result = ended.result.map(|slot| {
                self.lent = slot;
                self.lent.as_ref().map_or(Span::EMPTY, |slot| slot.bytes)
            });
            return Some(Event::Finished(ended.ticket, result));
        }
        let loss = if driver.draining.is_empty() { None } else { report_drained_loss(driver) };
        self.lanes.take_if(|_| loss.is_none());
        loss
    }
}

/// Reports `Lost` once a dead peer's frames are drained.
#[cold]
fn report_drained_loss(driver: &mut DriverState) -> Option<Event> {
    let peer = driver.draining.take_drained(|peer| driver.ready.iter().any(|&(ready, _)| ready == peer))?;
    driver.abandon(peer);
    Some(Event::Lost(peer))
}

/// The first `bytes` of the batch have been handled.
#[inline]
pub(super) fn release(driver: &mut DriverState, batch: &RxBatch, bytes: usize) {
    let Some((connection, resources)) = driver.connection(batch.peer) else { return };
    let inbound = &mut connection.inbound[batch.lane as usize];
    inbound.release(bytes, &mut resources.buffers);
    inbound.is_listed = false;
    connection.sender.credit.release(batch.lane, bytes);
    if connection.sender.credit.is_owed() {
        driver.send(batch.peer);
    }
    if bytes > 0 {
        driver.draining.progress(batch.peer);
    }
    driver.review(batch.peer);
}
