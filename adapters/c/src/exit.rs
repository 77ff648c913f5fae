//! Leaving the job.
//!
//! A rank that returns 0 from `main` or calls `exit(0)` finalizes: it runs its handlers until every rank is done, for
//! as long as that takes. `gasnet_exit`, or any other status, ends the job. The others get `GASNET_EXITTIMEOUT` to
//! come to their own exits first, so that a job whose ranks all exit finalizes in order.

use crate::boundary::{Call, flush_output};
use crate::observe::{ERR_IN_HANDLER, ERR_NOT_INIT};
use crate::process::{self, Process};
use crate::{api_lock, gex};
use amring::{Endpoint, Error, Fault};
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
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
    hook_exit();
}

fn hook_exit() {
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

/// A rank that is ending the job goes on taking messages, but runs no more handlers, as on GASNet.
pub fn silence(call: Call, endpoint: &mut Endpoint, indices: impl Iterator<Item = u8>) {
    for index in indices {
        call.check(endpoint.at(index).on_message((), |(), _, _: &[u32]| ()));
    }
}

/// A rank that has exited from a handler is lost, but only a call that needs it fails.
pub fn is_another_ranks_exit(fault: &Fault) -> bool {
    matches!(fault, Fault::PeerLost(rank) if process::started().is_some_and(|process| process.control.has_exited(*rank)))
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

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    /// This rank's own work is done.
    Finalize,
    EndJob(u8),
}

/// Returns once this rank has finalized with all the others. Otherwise the job is aborted.
pub fn leave(call: Call, exit: Exit) {
    let Some(process) = member() else { return };
    let status = if let Exit::EndJob(status) = exit { status } else { 0 };
    run_callback(status);
    flush_output();
    if ABORTED.load(SeqCst) {
        abort(status);
    }
    if exit != Exit::Finalize {
        process.control.abort_after(GRACE.get().copied().unwrap_or_default(), status);
    }
    let was_leaving = BEGUN.swap(true, SeqCst);
    if !api_lock::may_enter() {
        // An active-message handler or a signal handler has interrupted one of the library's calls.
        process.control.exit(status);
    }
    if was_leaving {
        // Another thread is ending the process.
        loop {
            thread::park();
        }
    }
    let mut guard = api_lock::enter(call);
    let runtime = guard.runtime();
    // Whatever fails here fails again in finalizing, which can tell another rank's exit from its death.
    if exit == Exit::Finalize {
        let _ = runtime.serve_am2_until_all_leave();
    } else {
        silence(call, &mut runtime.job, gex::registered_indices());
        runtime.retire_am2(call);
        let _ = runtime.job.destroy(runtime.leavers);
    }
    match guard.close().job.finalize_for_exit() {
        Ok(()) | Err(Error::Freed(_)) => FINALIZED.store(true, SeqCst),
        Err(error) => call.fail(error),
    }
}

/// Runs when `main` returns or the client calls `exit`.
extern "C" fn returned(status: c_int, _: *mut c_void) {
    if member().is_some() {
        // A handler that runs from now on may call `exit` again.
        hook_exit();
        leave(
            Call::new(c"exit"),
            if status as u8 == 0 { Exit::Finalize } else { Exit::EndJob(status as u8) },
        );
    }
}

#[unsafe(no_mangle)]
extern "C" fn amring_finalize() -> c_int {
    if member().is_none() {
        return ERR_NOT_INIT;
    } else if !api_lock::may_enter() {
        return ERR_IN_HANDLER;
    }
    leave(Call::new(c"amring_finalize"), Exit::Finalize);
    0
}

/// Ends this process, which has left its job, with no hooks.
pub fn after_leaving(status: u8) -> ! {
    flush_output();
    process::started().map_or_else(|| now(status), |process| process.control.exit(status))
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
    leave(Call::new(c"gasnet_exit"), Exit::EndJob(status as u8));
    after_leaving(status as u8)
}
