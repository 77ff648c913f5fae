//! GASNet-1's split-phase barrier, whose mismatch is a result and not an error.

use super::{ERR_BARRIER_MISMATCH, ERR_NOT_READY, OK};
use crate::api_lock;
use crate::boundary::{Call, Out};
use crate::process::Runtime;
use amring::{Collective, Counter, Endpoint, Error, Team};
use std::ffi::c_int;

const ANONYMOUS: c_int = 1;
const MISMATCH: c_int = 2;

pub struct Barrier {
    counter: Counter,
    /// Between a notify and its wait: the error, if there was one at once.
    notified: Option<Option<Error>>,
    /// The name of the last one that ended.
    name: Option<u32>,
}

impl Barrier {
    pub fn new(call: Call, endpoint: &mut Endpoint) -> Self {
        Self { counter: call.check(endpoint.counter()), notified: None, name: None }
    }
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_barrier_notify(name: c_int, flags: c_int) {
    let call = Call::new(c"gasnet_barrier_notify");
    let collective = || match (flags & MISMATCH, flags & ANONYMOUS) {
        (0, 0) => Collective::named_barrier(name as u32),
        (0, _) => Collective::barrier(),
        _ => Collective::mismatched_barrier(),
    };
    api_lock::with(call, |Runtime { job, barrier, .. }| {
        if barrier.notified.is_some() {
            call.fail("the last notify has not been waited for");
        }
        let started = job.retry(|endpoint| endpoint.try_start(Team::WORLD, collective(), barrier.counter));
        barrier.notified = Some(started.err());
    });
}

/// The barrier's result, once it has one.
fn conclude(call: Call, runtime: &mut Runtime, name: c_int, flags: c_int) -> Option<c_int> {
    let Runtime { job, barrier, .. } = runtime;
    let early = call.check(barrier.notified.ok_or("there has been no notify"));
    let result = job.test(barrier.counter)?.and(early.map_or(Ok(()), Err));
    barrier.notified = None;
    if result == Err(Error::Mismatch) {
        return Some(ERR_BARRIER_MISMATCH);
    }
    barrier.name = call.check(result.and_then(|()| job.barrier_name(Team::WORLD)));
    let contradicts = flags & ANONYMOUS == 0 && barrier.name.is_some_and(|agreed| agreed != name as u32);
    Some(if contradicts || flags & MISMATCH != 0 { ERR_BARRIER_MISMATCH } else { OK })
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_barrier_wait(name: c_int, flags: c_int) -> c_int {
    let call = Call::new(c"gasnet_barrier_wait");
    api_lock::wait(call, || api_lock::with(call, |runtime| conclude(call, runtime, name, flags)))
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_barrier_try(name: c_int, flags: c_int) -> c_int {
    let call = Call::new(c"gasnet_barrier_try");
    super::client::gasnet_AMPoll();
    api_lock::with(call, |runtime| conclude(call, runtime, name, flags)).unwrap_or(ERR_NOT_READY)
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_barrier_result(name: Out<c_int>) -> c_int {
    let agreed = api_lock::with(Call::new(c"gasnet_barrier_result"), |runtime| runtime.barrier.name);
    agreed.map(|agreed| name.set(agreed as c_int)).is_none().into()
}
