//! The event that a thread's NBI operations join: its own, or that of its access region.

use super::event::{ALL, Event, Events, Handle, readiness};
use super::{Flags, OK};
use crate::api_lock;
use crate::boundary::Call;
use std::cell::Cell;
use std::ffi::c_int;

struct Implicit {
    event: Cell<Option<&'static Event>>,
    region: Cell<Option<&'static Event>>,
}

thread_local!(static IMPLICIT: Implicit = const { Implicit { event: Cell::new(None), region: Cell::new(None) } });

pub fn event(events: &mut Events) -> &'static Event {
    IMPLICIT.with(|own| {
        own.region.get().or(own.event.get()).unwrap_or_else(|| {
            let event = events.take();
            own.event.set(Some(event));
            event
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_nbi_sync(call: Call, mask: u32, waits: c_int) -> c_int {
    let (event, region) = IMPLICIT.with(|own| (own.event.get(), own.region.get()));
    if region.is_some() {
        call.fail("not allowed inside an access region");
    }
    let Some(event) = event else { return OK };
    let is_done =
        api_lock::wait(call, || Some(event.is_done(mask as usize)).filter(|&done| done || waits == 0));
    if event.is_done(ALL) {
        // The thread keeps none while it has nothing in flight, and so leaves none behind.
        Handle::root(IMPLICIT.with(|own| own.event.take())).wait(call);
    }
    readiness(is_done)
}

#[unsafe(no_mangle)]
extern "C" fn gex_NBI_BeginAccessRegion(_: Flags) {
    let call = Call::new(c"gex_NBI_BeginAccessRegion");
    let event = api_lock::with(call, |runtime| runtime.events.take());
    if IMPLICIT.with(|own| own.region.replace(Some(event))).is_some() {
        call.fail("access regions do not nest");
    }
}

#[unsafe(no_mangle)]
extern "C" fn gex_NBI_EndAccessRegion(_: Flags) -> Handle {
    let region = IMPLICIT.with(|own| own.region.take()).ok_or("no access region has begun");
    Handle::root(Some(Call::new(c"gex_NBI_EndAccessRegion").check(region)))
}
