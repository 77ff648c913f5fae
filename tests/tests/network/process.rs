//! What tests do to their own processes and threads, where that takes `unsafe`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

fn check(returned: libc::c_int) {
    assert!(returned >= 0, "{}", io::Error::last_os_error());
}

pub fn raise(signal: libc::c_int) {
    // SAFETY: it takes no pointers.
    check(unsafe { libc::kill(libc::getpid(), signal) });
}

/// A copy of each of this process's IPv4 and IPv6 sockets, of any type, with its address.
pub fn sockets() -> Vec<(TcpStream, SocketAddr)> {
    let entries = std::fs::read_dir("/proc/self/fd").unwrap();
    let numbers: Vec<i32> =
        entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    let mut seen = std::collections::HashSet::new();
    // SAFETY: the borrow only lets the kernel copy the descriptor, or say that it is closed.
    let copy = |number| unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned().ok();
    let is_new =
        |copy: &OwnedFd| seen.insert(std::fs::read_link(format!("/proc/self/fd/{}", copy.as_raw_fd())).ok());
    let copies = numbers.into_iter().filter_map(copy).filter(is_new).map(TcpStream::from);
    copies.filter_map(|socket| socket.local_addr().ok().map(|address| (socket, address))).collect()
}

/// Has `SIGALRM` interrupt the calling thread's system calls every 200 µs.
pub fn start_fast_timer() {
    extern "C" fn ignore(_: libc::c_int) {}
    let period = libc::timespec { tv_sec: 0, tv_nsec: 200_000 };
    // SAFETY: zeros are valid for both structures, the handler does nothing, and the pointers are live.
    unsafe {
        let (mut action, mut event): (libc::sigaction, libc::sigevent) = std::mem::zeroed();
        action.sa_sigaction = ignore as extern "C" fn(_) as usize;
        check(libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut()));
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGALRM);
        event.sigev_notify_thread_id = libc::gettid();
        let mut timer = std::ptr::null_mut();
        check(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer));
        let times = libc::itimerspec { it_interval: period, it_value: period };
        check(libc::timer_settime(timer, 0, &times, std::ptr::null_mut()));
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
    }
}

/// Forks a child that drops its copy of `value` and exits, and waits for it.
pub fn drop_in_child<T>(value: T) -> T {
    let mut status = 0;
    // SAFETY: the child only frees memory, which the C library allows after a fork, and closes descriptors.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            drop(value);
            libc::_exit(0);
        }
        check(child);
        while libc::waitpid(child, &mut status, 0) != child {}
    }
    assert_eq!(status, 0);
    value
}

/// Takes `memfd_create` away from the calling thread and those that it starts, as a sandbox may.
pub fn forbid_shared_memory() {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_memfd_create as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the kernel copies the program during the call.
    unsafe {
        check(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize));
        check(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &program));
    }
}

/// A new network namespace, which lasts as long as the file and has no name.
pub fn new_namespace() -> File {
    let make = || {
        // SAFETY: it takes no pointers, and moves only this thread, which then ends.
        check(unsafe { libc::unshare(libc::CLONE_NEWNET) });
        File::open("/proc/thread-self/ns/net").unwrap()
    };
    std::thread::spawn(make).join().unwrap()
}

/// Runs `work` on a thread that is in `namespace`.
pub fn inside<T: Send>(namespace: &File, work: impl FnOnce() -> T + Send) -> T {
    let enter = || {
        // SAFETY: as above.
        check(unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) });
        work()
    };
    std::thread::scope(|scope| scope.spawn(enter).join().unwrap())
}
