//! The system calls that have no safe wrapper.
#![allow(unsafe_code)]

use amring_core::Span;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat, ftruncate, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::process::{Resource, Signal, getpid, getppid, getrlimit, set_parent_process_death_signal};
use rustix::thread::{CpuSet, sched_setaffinity};
use std::alloc::{GlobalAlloc, Layout};
use std::ffi::{CStr, CString};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::{ptr, thread};

static KEEPS_MEMORY: AtomicBool = AtomicBool::new(false);

/// Leaves [`Heap`], [`SharedMemory`] and device memory to the process's exit.
pub(crate) fn keep_memory() {
    KEEPS_MEMORY.store(true, Relaxed);
}

pub(crate) fn keeps_memory() -> bool {
    KEEPS_MEMORY.load(Relaxed)
}

/// Where endpoints' storage comes from.
pub(crate) struct Heap;

// SAFETY: it is the program's allocator, and not freeing is always sound.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { std::alloc::alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { std::alloc::alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        if !keeps_memory() {
            // SAFETY: the caller's promise.
            unsafe { std::alloc::dealloc(memory, layout) }
        }
    }
}

/// A mapping of a memory file that has no name, and so cannot outlive the job.
pub(crate) struct SharedMemory(Span);

impl SharedMemory {
    /// Zeroed memory, and the descriptor that lets a peer map it. `name` shows only in `/proc`.
    pub fn create(name: &str, bytes: usize) -> io::Result<(Self, OwnedFd)> {
        let file = Self::file(name, bytes)?;
        Ok((Self::map(&file)?, file))
    }

    /// A file of `bytes` that can grow and never shrinks.
    pub fn file(name: &str, bytes: usize) -> io::Result<OwnedFd> {
        let file = memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        Self::grow(&file, bytes).map(|()| file)
    }

    /// Whether the kernel would answer a file of that length with `SIGXFSZ`.
    pub fn exceeds_limit(bytes: usize) -> bool {
        getrlimit(Resource::Fsize).current.is_some_and(|most| bytes as u64 > most)
    }

    /// Makes the file at least `bytes` long.
    pub fn grow(file: &OwnedFd, bytes: usize) -> io::Result<()> {
        if Self::exceeds_limit(bytes) {
            return Err(io::Error::other(format!(
                "{bytes} bytes are over the limit on a file's size; raise `ulimit -f`"
            )));
        }
        match ftruncate(file, bytes as u64) {
            // It is longer already, and the seal keeps it so.
            Err(rustix::io::Errno::PERM) => Ok(()),
            result => Ok(result?),
        }
    }

    /// Maps all of a file that is sealed against shrinking, so that no access can raise `SIGBUS`.
    pub fn map(file: impl AsFd) -> io::Result<Self> {
        Self::map_part(&file, 0..fstat(&file)?.st_size as usize)
    }

    /// As [`map`](Self::map), for a part that starts on a page.
    pub fn map_part(file: impl AsFd, part: std::ops::Range<usize>) -> io::Result<Self> {
        if !fcntl_get_seals(&file)?.contains(SealFlags::SHRINK) {
            return Err(io::Error::other("the memory is not sealed"));
        }
        if part.end > fstat(&file)?.st_size as usize {
            return Err(io::Error::other("the memory is shorter than its owner says"));
        }
        let (at, bytes) = (part.start as u64, part.len());
        // SAFETY: the kernel chooses the address, and the span is not used after `drop`: its users keep
        // this value alive.
        unsafe {
            let start =
                mmap(ptr::null_mut(), bytes, ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED, file, at)?;
            Ok(Self(Span::new(start.cast(), bytes)))
        }
    }

    #[inline]
    pub fn span(&self) -> Span {
        self.0
    }

    /// The word at `offset`, which is only ever used atomically.
    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU32 {
        assert!(offset.is_multiple_of(4));
        // SAFETY: it is inside the mapping, which starts on a page.
        unsafe { AtomicU32::from_ptr(self.0.part(offset, 4).as_ptr().cast()) }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        if keeps_memory() {
            return;
        }
        // SAFETY: this is the whole mapping, and nothing uses it any more.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}

/// A word of shared memory that is reached with no check, for a poll loop.
pub(crate) struct Word {
    word: &'static AtomicU32,
    _mapping: Arc<SharedMemory>,
}

impl Word {
    pub fn new(mapping: Arc<SharedMemory>, offset: usize) -> Self {
        // SAFETY: the mapping is kept, and the reference leaves only with this value's lifetime.
        Self { word: unsafe { AtomicU32::from_ptr(mapping.word(offset).as_ptr()) }, _mapping: mapping }
    }
}

impl std::ops::Deref for Word {
    type Target = AtomicU32;

    #[inline]
    fn deref(&self) -> &AtomicU32 {
        self.word
    }
}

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

/// A copy of a descriptor that the launcher left open for this process. Neither is passed on to its children.
pub(crate) fn share_descriptor(descriptor: RawFd) -> io::Result<OwnedFd> {
    let copy = duplicate(descriptor)?;
    // SAFETY: it is open, and only its flag changes.
    fcntl_setfd(unsafe { BorrowedFd::borrow_raw(descriptor) }, FdFlags::CLOEXEC)?;
    Ok(copy)
}

/// Makes the launcher's `descriptor`, which nobody is using now, a copy of `new`.
pub(crate) fn replace_descriptor(descriptor: RawFd, new: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: no Rust value owns the descriptor, and it stays open.
    if unsafe { libc::dup3(new.as_raw_fd(), descriptor, libc::O_CLOEXEC) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

/// What tells a connected local socket from any other. `None` if the descriptor is something else, or closed.
pub(crate) fn socket_inode(descriptor: RawFd) -> Option<u64> {
    // Other sockets have no peer's user.
    peer_of(descriptor).filter(|peer| peer.uid != u32::MAX)?;
    // SAFETY: it only lets the kernel describe the descriptor, or say that it is closed.
    fstat(unsafe { BorrowedFd::borrow_raw(descriptor) }).ok().map(|status| status.st_ino)
}

/// Whether this process made both ends of a local socket.
pub(crate) fn is_made_here(descriptor: RawFd) -> bool {
    peer_of(descriptor).is_some_and(|peer| peer.pid as u32 == std::process::id())
}

/// Roughly how many of the bytes written to a local socket its peer has yet to read.
pub(crate) fn unread_by_peer(socket: BorrowedFd<'_>) -> i32 {
    let mut bytes = 0;
    // SAFETY: it writes one integer. On a socket the request is also known as SIOCOUTQ.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    bytes
}

/// How far the process's MPI library has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mpi {
    /// There is none in view.
    Absent,
    NotStarted,
    Running,
    Finalized,
}

pub(crate) fn mpi() -> Mpi {
    let ask = |name: &str| {
        let (process, mut flag) = (libloading::os::unix::Library::this(), 0);
        // SAFETY: both functions have that prototype in every MPI, and may be called at any time on any thread.
        unsafe { process.get::<unsafe extern "C" fn(*mut i32) -> i32>(name).ok()?(&raw mut flag) };
        Some(flag != 0)
    };
    match (ask("MPI_Initialized"), ask("MPI_Finalized")) {
        (_, Some(true)) => Mpi::Finalized,
        (Some(true), _) => Mpi::Running,
        (Some(false), _) => Mpi::NotStarted,
        (None, _) => Mpi::Absent,
    }
}

impl Mpi {
    pub fn has_started(self) -> bool {
        matches!(self, Self::Running | Self::Finalized)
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

/// The process at the other end of a local socket. rustix cannot say, since its type has no room for the
/// process id of zero that a peer in another PID namespace has.
pub(crate) fn peer_of(socket: RawFd) -> Option<libc::ucred> {
    let (mut peer, mut len) =
        (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: the structure is valid for that length.
    let status = unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    };
    (status == 0).then_some(peer)
}

/// A descriptor of our own for one that its owner keeps open during the call.
pub(crate) fn duplicate(descriptor: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: as the caller promises; for a wrong number the kernel gives an error.
    unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()
}

/// Returns when one of the descriptors is readable, the time is up, or a signal arrives. True in the first case.
pub(crate) fn sleep_on(
    descriptors: impl Iterator<Item = RawFd>,
    timeout: Option<std::time::Duration>,
) -> bool {
    use rustix::event::{PollFd, PollFlags, poll};
    // SAFETY: the kernel only looks at them, and reports one that is not open.
    let watch =
        |descriptor| PollFd::from_borrowed_fd(unsafe { BorrowedFd::borrow_raw(descriptor) }, PollFlags::IN);
    poll(
        &mut descriptors.map(watch).collect::<Vec<_>>(),
        timeout.and_then(|timeout| timeout.try_into().ok()).as_ref(),
    )
    .is_ok_and(|ready| ready > 0)
}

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
