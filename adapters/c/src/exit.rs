//! Ending the job. One rank's exit ends them all, but first the others get time to come to their own, so
//! that a job whose ranks all exit finalizes in order and loses nothing.

use crate::boundary::{Call, flush_output};
use crate::process::{self, Process};
use crate::{gate, gex};
use amring::{Collective, Endpoint, Error};
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

const GRACE_DEFAULT: Duration = Duration::from_secs(2);
/// How long the client's `SIGQUIT` handler gets to call `gasnet_exit`.
const QUIT_TIME: Duration = Duration::from_secs(1);

static GRACE: OnceLock<Duration> = OnceLock::new();
/// This rank has asked for the end.
static BEGUN: AtomicBool = AtomicBool::new(false);
/// The service thread is ending the process.
static ABORTED: AtomicBool = AtomicBool::new(false);
static FINALIZED: AtomicBool = AtomicBool::new(false);
static CALLBACK: Mutex<Option<extern "C" fn(c_int)>> = Mutex::new(None);

unsafe extern "C" {
    fn on_exit(hook: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

pub fn install_hooks(call: Call, process: &Process) {
    let grace = process::variable("GASNET_EXITTIMEOUT").map_or(GRACE_DEFAULT, |text| {
        let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        seconds
            .unwrap_or_else(|| call.fail(format_args!("GASNET_EXITTIMEOUT is {text:?}, but takes seconds")))
    });
    GRACE.get_or_init(|| grace);
    process.control.on_abort(aborted);
    // SAFETY: the hook ignores its argument.
    unsafe { on_exit(returned, std::ptr::null_mut()) };
}

/// Has `callback` run once, when the job ends.
pub fn set_callback(callback: Option<extern "C" fn(c_int)>) {
    *CALLBACK.lock().unwrap_or_else(PoisonError::into_inner) = callback;
}

fn run_callback(status: u8) {
    let callback = CALLBACK.lock().unwrap_or_else(PoisonError::into_inner).take();
    callback.inspect(|callback| callback(status.into()));
}

/// A rank that is exiting goes on taking messages, but what its handlers use may be gone.
pub fn silence(call: Call, endpoint: &mut Endpoint, indices: impl Iterator<Item = u8>) {
    for index in indices {
        call.check(endpoint.at(index).on_message((), |(), _, _: &[u32]| ()));
    }
}

pub fn has_begun() -> bool {
    BEGUN.load(SeqCst)
}

/// The process, if it is a rank that has yet to leave its job.
fn member() -> Option<&'static Process> {
    process::started().filter(|process| process.id == std::process::id() && !FINALIZED.load(SeqCst))
}

/// Ends this process alone, with no hooks.
pub fn now(status: u8) -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(status.into()) }
}

/// Ends every rank at once.
pub fn abort(status: u8) -> ! {
    flush_output();
    BEGUN.store(true, SeqCst);
    if ABORTED.load(SeqCst) {
        // The service thread does the rest, unless a signal brought us here with a stream locked.
        thread::sleep(2 * QUIT_TIME);
        now(status);
    }
    member().map_or_else(|| now(status), |process| process.control.abort(status))
}

/// Returns once this rank has finalized with all the others. Otherwise the job is aborted.
pub fn leave(call: Call, status: u8) {
    let Some(process) = member() else { return };
    run_callback(status);
    flush_output();
    if !gate::may_enter() || ABORTED.load(SeqCst) {
        abort(status);
    }
    if BEGUN.swap(true, SeqCst) {
        // Another thread is ending the process.
        loop {
            thread::park();
        }
    }
    let watchdog = thread::Builder::new().spawn(move || {
        thread::sleep(GRACE.get().copied().unwrap_or_default());
        if !FINALIZED.load(SeqCst) {
            process.control.abort(status);
        }
    });
    if watchdog.is_err() {
        abort(status);
    }
    let mut guard = gate::enter(call);
    let runtime = guard.runtime();
    silence(call, &mut runtime.job, gex::registered_indices());
    runtime.retire_am2(call);
    call.check(runtime.job.run(runtime.leavers, Collective::barrier()));
    let finalized = guard.close().job.finalize_for_exit();
    FINALIZED.store(true, SeqCst);
    call.check(finalized.or_else(|error| if let Error::Freed(_) = error { Ok(()) } else { Err(error) }));
}

/// Runs when `main` returns or the client calls `exit`.
extern "C" fn returned(status: c_int, _: *mut c_void) {
    leave(Call::new(c"exit"), status as u8);
}

/// Runs on the service thread. A GASNet client hears of another rank's exit by `SIGQUIT`.
fn aborted(status: u8) {
    ABORTED.store(true, SeqCst);
    run_callback(status);
    let Some(process) = member().filter(|_| !has_begun()) else { return };
    // SAFETY: an action may be all zeros, and this only reads the present one.
    let handler = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGQUIT, std::ptr::null(), &mut action);
        action.sa_sigaction
    };
    if handler != libc::SIG_DFL && handler != libc::SIG_IGN {
        // SAFETY: the signal is for this very process, which handles it.
        unsafe { libc::kill(process.id as libc::pid_t, libc::SIGQUIT) };
        let since = Instant::now();
        while !has_begun() && since.elapsed() < QUIT_TIME {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_exit(status: c_int) -> ! {
    leave(Call::new(c"gasnet_exit"), status as u8);
    flush_output();
    now(status as u8)
}
