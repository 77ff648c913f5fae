//! Passing the launcher's signals on to its ranks. Only a launcher in the foreground does this.
//!
//! The handler does all of it, so signals get through even while the launcher is blocked on its output. Each rank is
//! in a process group of its own, and so gets a signal once even if it was sent to the launcher's whole group. The
//! exception is rank 0 where there is a terminal: it stays in the launcher's group, and gets Ctrl-C from there.
#![allow(unsafe_code)]

use super::RANKS_MAX;
use crate::sys::{exit_now, monotonic_nanoseconds};
use libc::{SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, c_int};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};
use std::time::Duration;

/// The signals that ask a program to end, and the others that are passed on.
const ENDING: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
const OTHERS: [c_int; 4] = [SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT];
/// `timeout` signals its child and then its group. Within this time the two are one signal.
const REPEAT_NS: u64 = 50_000_000;
/// How long the launcher gets to write the last output of ranks that it has killed.
const LAST_SECONDS: u32 = 2;

/// What `kill` takes to reach each rank, or zero.
static TARGETS: [AtomicI32; WRAPPED + 1] = [const { AtomicI32::new(0) }; WRAPPED + 1];
/// The entry for the real rank 0, if that leads no group and runs under a wrapper.
pub(super) const WRAPPED: usize = RANKS_MAX as usize;
static LAUNCHER: AtomicU32 = AtomicU32::new(0);
static GRACE_SECONDS: AtomicU32 = AtomicU32::new(0);
/// The last signal that ranks may be acting on, and when it came.
static LAST: AtomicI32 = AtomicI32::new(0);
static LAST_NS: AtomicU64 = AtomicU64::new(0);
/// The first of [`ENDING`] to come, and whether the ranks have been killed since.
static INTERRUPT: AtomicI32 = AtomicI32::new(0);
static HAS_KILLED: AtomicBool = AtomicBool::new(false);

pub(super) fn take_over(grace: Duration) {
    LAUNCHER.store(std::process::id(), SeqCst);
    GRACE_SECONDS.store((grace.as_secs_f64().ceil() as u32).max(1), SeqCst);
    // A program that becomes the launcher may have started a timer, and blocked signals.
    set_alarm(0);
    // The last two would end the launcher for a failed write. Ranks get the default action back when they exec.
    for signal in ENDING.into_iter().chain(OTHERS).chain([SIGALRM, libc::SIGPIPE, libc::SIGXFSZ]) {
        // SAFETY: zeros are a valid action, and the handler makes only calls that are safe in one.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            // What `nohup` or a shell's `&` has ignored stays so, for the ranks too.
            if action.sa_sigaction != libc::SIG_IGN || signal == SIGALRM {
                action.sa_sigaction = handle as extern "C" fn(_, _, _) as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
                libc::sigfillset(&mut action.sa_mask);
                libc::sigaction(signal, &action, std::ptr::null_mut());
                let mut own: libc::sigset_t = std::mem::zeroed();
                libc::sigaddset(&mut own, signal);
                libc::pthread_sigmask(libc::SIG_UNBLOCK, &own, std::ptr::null_mut());
            }
        }
    }
    // SAFETY: it installs no handler. If this were ignored, the kernel would discard the ranks' statuses.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

/// Signals go to `target` from now on: a process, or the negative of a group. Zero removes the rank.
pub(super) fn set_target(rank: usize, target: i32) {
    TARGETS[rank].store(target, SeqCst);
}

/// The signal that has asked the job to end.
pub(super) fn interrupt() -> Option<c_int> {
    Some(INTERRUPT.load(SeqCst)).filter(|&signal| signal != 0)
}

/// Ends this process by `signal`, which is how a shell learns that it should stop its script too.
pub(super) fn die_of(signal: c_int) {
    // SAFETY: neither takes a pointer, and no handler is installed.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

pub(super) fn has_killed() -> bool {
    HAS_KILLED.load(SeqCst)
}

/// For how much longer ranks may be acting on a signal.
pub(super) fn grace_left() -> Option<Duration> {
    if LAST.load(SeqCst) == 0 {
        return None;
    }
    let since = Duration::from_nanos(monotonic_nanoseconds().saturating_sub(LAST_NS.load(SeqCst)));
    Duration::from_secs(GRACE_SECONDS.load(SeqCst).into()).checked_sub(since)
}

pub(super) fn send(target: i32, signal: c_int) {
    // SAFETY: it takes no pointers.
    unsafe { libc::kill(target, signal) };
}

fn send_to_ranks(signal: c_int, is_from_terminal: bool) {
    for target in TARGETS.iter().map(|target| target.load(SeqCst)) {
        if target < 0 || (target > 0 && !is_from_terminal) {
            send(target, signal);
        }
    }
}

fn set_alarm(seconds: u32) {
    // SAFETY: it has no preconditions.
    unsafe { libc::alarm(seconds) };
}

extern "C" fn handle(signal: c_int, info: &libc::siginfo_t, _: *mut libc::c_void) {
    // A rank has this handler between its fork and its exec.
    if std::process::id() != LAUNCHER.load(SeqCst) {
        return;
    }
    // SAFETY: the thread's `errno` lives as long as the thread.
    let (errno, saved) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    // On a hang-up the kernel signals only the session's leader.
    act_on(signal, info.si_code == libc::SI_KERNEL && signal != SIGHUP);
    // SAFETY: as above.
    unsafe { *errno = saved };
}

fn act_on(signal: c_int, is_from_terminal: bool) {
    let now = monotonic_nanoseconds();
    let is_repeat = LAST.load(SeqCst) == signal && now - LAST_NS.load(SeqCst) < REPEAT_NS;
    let is_out_of_time = signal == SIGALRM && interrupt().is_some();
    match signal {
        libc::SIGPIPE | libc::SIGXFSZ => {}
        SIGTSTP => {
            send_to_ranks(signal, is_from_terminal);
            send(LAUNCHER.load(SeqCst) as i32, libc::SIGSTOP);
        }
        SIGCONT => send_to_ranks(signal, false),
        SIGALRM if !is_out_of_time => {}
        _ if is_repeat => {}
        _ if is_out_of_time && has_killed() => exit_now(128 + INTERRUPT.load(SeqCst) as u8),
        _ if is_out_of_time || (signal == SIGINT && interrupt().is_some()) => {
            HAS_KILLED.store(true, SeqCst);
            send_to_ranks(SIGKILL, false);
            set_alarm(LAST_SECONDS);
        }
        _ => {
            LAST_NS.store(now, SeqCst);
            LAST.store(signal, SeqCst);
            if ENDING.contains(&signal) && interrupt().is_none() {
                INTERRUPT.store(signal, SeqCst);
                set_alarm(GRACE_SECONDS.load(SeqCst));
            }
            send_to_ranks(signal, is_from_terminal);
        }
    }
}
