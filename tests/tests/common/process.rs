//! What tests do to their own processes and threads, where that takes `unsafe`.
#![allow(unsafe_code)]

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

fn check(returned: libc::c_int) {
    assert!(returned >= 0, "{}", io::Error::last_os_error());
}

/// Sends a signal to a process of the test's own job.
pub fn signal(process: u32, signal: libc::c_int) {
    // SAFETY: it takes no pointers.
    check(unsafe { libc::kill(process as i32, signal) });
}

pub fn die() -> ! {
    signal(std::process::id(), libc::SIGKILL);
    super::compute_for_ever()
}

/// Whether the process is in that state: `T` for stopped, say.
pub fn is_in_state(process: u32, state: char) -> bool {
    std::fs::read_to_string(format!("/proc/{process}/stat"))
        .is_ok_and(|stat| stat.contains(&format!(") {state} ")))
}

/// Rust programs ignore the signal, and C programs die of it.
pub fn restore_sigpipe() {
    // SAFETY: it installs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
}

/// This process's descriptors, each with what it is.
pub fn descriptors() -> Vec<(i32, String)> {
    let paths: Vec<_> = super::scratch::entries("/proc/self/fd").collect();
    let describe = |path: PathBuf| {
        Some((path.file_name()?.to_str()?.parse().ok()?, path.read_link().ok()?.to_str()?.into()))
    };
    paths.into_iter().filter_map(describe).collect()
}

/// What [`descriptors`] calls the launcher's socket, and any copy of it.
pub fn launchers_socket() -> String {
    let link = std::fs::read_link(format!("/proc/self/fd/{}", std::env::var("PMI_FD").unwrap_or_default()));
    link.unwrap_or_default().to_string_lossy().into()
}

/// A copy of each of this process's sockets, of any family and type, but for the launcher's.
pub fn all_sockets() -> Vec<OwnedFd> {
    let mut seen = HashSet::from([launchers_socket()]);
    let is_wanted = |(_, what): &(i32, String)| what.starts_with("socket:") && seen.insert(what.clone());
    // SAFETY: the borrow only lets the kernel copy the descriptor, or say that it is closed.
    let copy = |(number, _)| unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned().ok();
    descriptors().into_iter().filter(is_wanted).filter_map(copy).collect()
}

/// Those that are IPv4 or IPv6, each with its address.
pub fn sockets() -> Vec<(TcpStream, SocketAddr)> {
    let copies = all_sockets().into_iter().map(TcpStream::from);
    copies.filter_map(|socket| socket.local_addr().ok().map(|address| (socket, address))).collect()
}

pub fn limit(resource: libc::__rlimit_resource_t, most: u64) {
    // SAFETY: the structure is valid.
    check(unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most }) });
}

/// Gives up the calling thread's capabilities, with which root passes limits. Threads that it starts have none.
pub fn drop_capabilities() {
    let (version_3_of_this_thread, none) = ([0x2008_0522u32, 0], [0u32; 6]);
    // SAFETY: these are the header and the two sets of three words that `capset` reads.
    check(unsafe { libc::syscall(libc::SYS_capset, &version_3_of_this_thread, &none) } as i32);
}

/// Changes the user of the calling thread alone.
pub fn become_user(user: u32) {
    // SAFETY: it takes no pointers.
    check(unsafe { libc::syscall(libc::SYS_setresuid, user, user, user) } as i32);
}

/// Binds the calling thread, and those that it starts, to the first core that it may use.
pub fn use_one_core() {
    // SAFETY: the set is valid.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        check(libc::sched_getaffinity(0, size_of_val(&set), &mut set));
        let first = (0..1024).find(|&core| libc::CPU_ISSET(core, &set)).unwrap();
        libc::CPU_ZERO(&mut set);
        libc::CPU_SET(first, &mut set);
        check(libc::sched_setaffinity(0, size_of_val(&set), &set));
    }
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
    filter(libc::BPF_JEQ, libc::SYS_memfd_create, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
}

/// Has `SIGSYS` kill the process when the calling thread next starts another.
pub fn die_at_the_next_thread() {
    limit(libc::RLIMIT_CORE, 0);
    [libc::SYS_clone, libc::SYS_clone3]
        .into_iter()
        .for_each(|call| filter(libc::BPF_JEQ, call, libc::SECCOMP_RET_KILL_PROCESS));
}

/// Takes away every system call from the first that Linux 5.1 added.
pub fn forbid_calls_after_linux_4_18() {
    filter(libc::BPF_JGE, libc::SYS_pidfd_send_signal, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
}

fn filter(comparison: u32, call: libc::c_long, action: u32) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | comparison | libc::BPF_K, 1, call as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, action),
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
