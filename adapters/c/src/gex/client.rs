//! Start-up, polling, and the client, of which a process has one.

use super::endpoint::{Ep, FIRST};
use super::team::Tm;
use super::{ERR_BAD_ARG, ERR_NOT_INIT, Flags, OK, topology};
use crate::boundary::{Call, Out, Text};
use crate::{api_lock, process};
use std::ffi::{CString, c_char, c_int, c_void};
use std::fmt::Display;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr};

const WAIT_SPIN: c_int = 0;
const WAIT_SPINBLOCK: c_int = 2;

/// The client's own pointer, which is the start of every object.
#[derive(Default)]
#[repr(transparent)]
pub struct Object(AtomicPtr<c_void>);

impl Object {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }
}

static CLIENT: Object = Object::new();
static IDENTITY: OnceLock<(CString, Flags)> = OnceLock::new();
static VERBOSE: AtomicBool = AtomicBool::new(true);
static WAIT_MODE: AtomicI32 = AtomicI32::new(WAIT_SPIN);

/// Gives the code of an error that the client can handle, and reports it unless asked not to.
pub fn refuse(call: Call, code: c_int, message: impl Display) -> c_int {
    if VERBOSE.load(Relaxed) {
        call.report(message);
    }
    code
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_init(
    call: Call,
    client: Out<&Object>,
    endpoint: Out<&Ep>,
    team: Out<Tm>,
    name: Text,
    flags: Flags,
    threaded: c_int,
) -> c_int {
    let Some(name) = name.get() else { return refuse(call, ERR_BAD_ARG, "the client has no name") };
    if process::started().is_some() || IDENTITY.set((name.into(), flags)).is_err() {
        return refuse(call, ERR_NOT_INIT, "a process initialises the library once");
    }
    process::launch_if_asked(call);
    process::start(call, threaded != 0, |job| {
        super::noncontiguous::serve_completions(call, job);
        super::packing::serve(call, job);
        topology::discover(call, job);
    });
    client.set(&CLIENT);
    endpoint.set(FIRST);
    team.set(Tm::WORLD);
    OK
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_client() -> &'static Object {
    &CLIENT
}

pub fn is_initialised() -> bool {
    IDENTITY.get().is_some()
}

fn identity(call: Call) -> &'static (CString, Flags) {
    IDENTITY.get().unwrap_or_else(|| call.fail("there is no client"))
}

#[unsafe(no_mangle)]
extern "C" fn gex_Client_QueryName(_: *const Object) -> *const c_char {
    identity(Call::new(c"gex_Client_QueryName")).0.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn gex_Client_QueryFlags(_: *const Object) -> Flags {
    identity(Call::new(c"gex_Client_QueryFlags")).1
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_set_cdata(call: Call, object: Option<&Object>, value: *mut c_void) {
    call.check(object.ok_or("the handle is invalid")).0.store(value, Relaxed);
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_cdata(call: Call, object: Option<&Object>) -> *mut c_void {
    call.check(object.ok_or("the handle is invalid")).0.load(Relaxed)
}

/// Before start-up it is `GEX_RANK_INVALID`.
#[unsafe(no_mangle)]
extern "C" fn gex_System_QueryJobRank() -> u32 {
    process::started().map_or(u32::MAX, |process| process.rank.0)
}

#[unsafe(no_mangle)]
extern "C" fn gex_System_QueryJobSize() -> u32 {
    process::started().map_or(0, |process| process.size)
}

#[unsafe(no_mangle)]
extern "C" fn gex_System_GetVerboseErrors() -> c_int {
    VERBOSE.load(Relaxed).into()
}

#[unsafe(no_mangle)]
extern "C" fn gex_System_SetVerboseErrors(enable: c_int) {
    VERBOSE.store(enable != 0, Relaxed);
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_set_waitmode(mode: c_int) -> c_int {
    if !(WAIT_SPIN..=WAIT_SPINBLOCK).contains(&mode) {
        return refuse(
            Call::new(c"gasnet_set_waitmode"),
            ERR_BAD_ARG,
            format_args!("there is no mode {mode}"),
        );
    }
    WAIT_MODE.store(mode, Relaxed);
    OK
}

#[unsafe(no_mangle)]
pub extern "C" fn gasnet_AMPoll() -> c_int {
    if process::started().is_none() {
        return ERR_NOT_INIT;
    }
    // A thread that is turned away is polled for by the one that is there.
    let work = api_lock::if_uncontended(Call::new(c"gasnet_AMPoll"), |runtime| runtime.job.poll());
    api_lock::polled(work.is_some_and(|work| work > 0), WAIT_MODE.load(Relaxed) != WAIT_SPIN);
    OK
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_wait_step(idle: u32) -> u32 {
    api_lock::step(Call::new(c"GASNET_BLOCKUNTIL"), idle)
}
