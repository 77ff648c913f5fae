//! This process's threads, environment, children and exit.
#![allow(unsafe_code)]

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
use rustix::thread::{CpuSet, sched_setaffinity};
use std::ffi::{CStr, CString};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{ptr, thread};

/// Starts a thread that takes none of the process's signals.
pub(crate) fn spawn_quietly<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<thread::JoinHandle<T>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let thread = thread::Builder::new().name(name.into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        thread
    }
}

/// Sets an environment variable while other threads may be reading the environment. `setenv` would free the array
/// under them, so this swaps in a new one and leaks the old.
pub(crate) fn set_variable(name: &str, value: &str) {
    unsafe extern "C" {
        static mut environ: *mut *mut libc::c_char;
    }
    let prefix = format!("{name}=");
    let Ok(entry) = CString::new(prefix.clone() + value) else { return };
    let mut entries = vec![entry.into_raw()];
    // SAFETY: the array is null, or holds strings and ends in a null. Whoever else changes it has promised that no
    // other thread uses the environment meanwhile.
    unsafe {
        let environment = AtomicPtr::from_ptr(&raw mut environ);
        let mut old = environment.load(Acquire);
        while let Some(&entry) = old.as_ref().filter(|entry| !entry.is_null()) {
            if !CStr::from_ptr(entry).to_bytes().starts_with(prefix.as_bytes()) {
                entries.push(entry);
            }
            old = old.add(1);
        }
        entries.push(ptr::null_mut());
        environment.store(entries.leak().as_mut_ptr(), Release);
    }
}

/// Has the C library call a function when the process exits, after every hook that `atexit` was given.
macro_rules! at_very_exit {
    ($function:ident) => {
        #[allow(unsafe_code)]
        #[used]
        #[unsafe(link_section = ".fini_array")]
        static AT_VERY_EXIT: extern "C" fn() = $function;
    };
}
pub(crate) use at_very_exit;

/// Makes the child inherit `descriptor`, which stays open until it is spawned, run on `processors`, and die with
/// this thread.
pub(crate) fn prepare_child(command: &mut Command, descriptor: BorrowedFd<'_>, processors: Option<CpuSet>) {
    let (descriptor, parent) = (descriptor.as_raw_fd(), getpid());
    // SAFETY: the closure makes only system calls, which are safe after a fork.
    unsafe {
        command.pre_exec(move || {
            fcntl_setfd(BorrowedFd::borrow_raw(descriptor), FdFlags::empty())?;
            if let Some(processors) = &processors {
                sched_setaffinity(None, processors)?;
            }
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
        });
    }
}

/// Writes out what Rust and C have buffered.
pub(crate) fn flush_output() {
    let _ = io::stdout().flush();
    // SAFETY: null means every stream.
    unsafe { libc::fflush(ptr::null_mut()) };
}

/// Ends the process without running exit hooks, which other threads may still depend on.
pub(crate) fn exit_now(status: u8) -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(status.into()) }
}

pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()))?;
    Ok(bytes)
}
