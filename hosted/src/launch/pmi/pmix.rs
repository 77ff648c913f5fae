//! The client of PMIx, whose protocol is private to `libpmix`. The library is loaded at run time, and the
//! layouts here are those of `pmix_common.h`.
#![allow(unsafe_code)]

use super::{Notice, Pmi, follow_launcher, number};
use crate::launch::bootstrap::Bootstrap;
use crate::sys::error::{Doing, StartError};
use crate::sys::lineage::ancestors;
use crate::sys::{Mpi, mpi, spawn_quietly};
use amring_core::Rank;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::fd::BorrowedFd;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use zerocopy::FromZeros;

const LIBRARY: &str = "libpmix.so.2";
const EVERY_RANK: u32 = 0xFFFF_FFFE;
const GLOBAL: u8 = 3;
/// `PMIX_ERR_LOST_CONNECTION` from version 4 on, and `PMIX_ERR_LOST_CONNECTION_TO_SERVER` before.
static LOST_CONNECTION: [c_int; 2] = [-61, -101];
const NO_ACTION_TAKEN: c_int = -331;
/// The server mixes up a rank's connections if one opens before it has seen the last one close.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// The server answers a finalize before it records it. If the connection closes in between, it takes the rank for
/// dead, and from then on a fence over the whole job ends without waiting for the last rank.
const CLOSE_PAUSE: Duration = Duration::from_millis(100);
const BOOL: u16 = 1;
const U32: u16 = 14;
const BYTE_OBJECT: u16 = 27;

#[derive(Clone, Copy, FromZeros)]
#[repr(C)]
struct Process {
    namespace: [u8; 256],
    rank: u32,
}

/// The data is a union: a number in its first bytes, or a byte object's address and length.
#[derive(Clone, Copy, FromZeros)]
#[repr(C)]
struct Value {
    kind: u16,
    data: [usize; 3],
}

#[derive(FromZeros)]
#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

const _: () = assert!(size_of::<Process>() == 260 && (size_of::<usize>() < 8 || size_of::<Info>() == 552));

type Opaque = *mut c_void;
type Continue = Option<extern "C" fn(c_int, Opaque, usize, Opaque, Opaque, Opaque)>;
type Notify = extern "C" fn(usize, c_int, Opaque, Opaque, usize, Opaque, usize, Continue, Opaque);
type Registered = Option<extern "C" fn(c_int, usize, Opaque)>;

struct Calls {
    init: unsafe extern "C" fn(*mut Process, *const Info, usize) -> c_int,
    is_initialized: unsafe extern "C" fn() -> c_int,
    register:
        unsafe extern "C" fn(*mut c_int, usize, *const Info, usize, Notify, Registered, Opaque) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Process, usize, *const Info, usize) -> c_int,
    get: unsafe extern "C" fn(*const Process, *const c_char, *const Info, usize, *mut *mut Value) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *const Process, usize) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    describe: unsafe extern "C" fn(c_int) -> *const c_char,
}

/// The copy that this process or its nearest ancestor has loaded. The launcher's often lies outside the loader's path.
fn launchers_copy() -> Option<String> {
    std::iter::once("/proc/self".to_owned()).chain(ancestors()).find_map(|folder| {
        let maps = std::fs::read_to_string(format!("{folder}/maps")).ok()?;
        let mut paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
        paths
            .find(|path| path.rsplit('/').next().is_some_and(|name| name.starts_with(LIBRARY)))
            .map(Into::into)
    })
}

impl Calls {
    fn load() -> Result<Self, libloading::Error> {
        // SAFETY: the library's initializers have no preconditions, each type is its function's prototype
        // in `pmix.h`, and the library is never unloaded.
        unsafe {
            let open = |name: &str| Library::open(Some(name), RTLD_NOW | RTLD_GLOBAL);
            let library =
                launchers_copy().and_then(|path| open(&path).ok()).map_or_else(|| open(LIBRARY), Ok)?;
            let library = std::mem::ManuallyDrop::new(library);
            Ok(Self {
                init: *library.get(b"PMIx_Init")?,
                is_initialized: *library.get(b"PMIx_Initialized")?,
                register: *library.get(b"PMIx_Register_event_handler")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence: *library.get(b"PMIx_Fence")?,
                get: *library.get(b"PMIx_Get")?,
                abort: *library.get(b"PMIx_Abort")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                describe: *library.get(b"PMIx_Error_string")?,
            })
        }
    }
}

/// Set once the launcher may close its connection without that being its death.
static FINALIZING: AtomicBool = AtomicBool::new(false);

extern "C" fn on_lost_connection(
    _: usize,
    _: c_int,
    _: Opaque,
    _: Opaque,
    _: usize,
    _: Opaque,
    _: usize,
    next: Continue,
    context: Opaque,
) {
    if !FINALIZING.load(Ordering::SeqCst) {
        follow_launcher();
    }
    // MPI may still be running, with a handler of its own.
    if let Some(next) = next {
        next(NO_ACTION_TAKEN, null_mut(), 0, null_mut(), null_mut(), context);
    }
}

/// Runs on the library's thread, and makes its exit take [`CLOSE_PAUSE`]. `PMIx_Finalize` joins that thread after
/// the server has answered, and before it closes the connection.
extern "C" fn delay_close(_: c_int, _: usize, _: Opaque) {
    struct Pause;
    impl Drop for Pause {
        fn drop(&mut self) {
            std::thread::sleep(CLOSE_PAUSE);
        }
    }
    thread_local!(static PAUSE: Pause = const { Pause });
    PAUSE.with(|_| {});
}

pub(super) struct Client {
    calls: Calls,
    me: Process,
    size: u32,
    round: u32,
    /// The ranks of a fence. Empty means the whole job.
    members: Vec<Process>,
}

impl Client {
    pub fn load() -> Result<Self, StartError> {
        let calls = Calls::load().map_err(|error| {
            StartError::new(format!(
                "PMIX_RANK is set, so a launcher started this process, but its {LIBRARY} could not be \
                 loaded: {error}; add the library's folder to LD_LIBRARY_PATH"
            ))
        })?;
        // SAFETY: it takes no arguments.
        let is_reconnecting = mpi().has_started() && unsafe { (calls.is_initialized)() } == 0;
        if is_reconnecting {
            std::thread::sleep(RECONNECT_PAUSE);
        }
        // The library starts threads, which inherit this one's blocked signals.
        let thread = spawn_quietly("amring-pmix", || Self::initialize(calls)).doing("start PMIx")?;
        let mut client = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        if is_reconnecting {
            // MPI closed its connection with no `CLOSE_PAUSE`. A fence that names its ranks still waits for all.
            client.members = (0..client.size).map(|rank| Process { rank, ..client.me }).collect();
        }
        Ok(client)
    }

    fn initialize(calls: Calls) -> Result<Self, StartError> {
        let mut client = Self { calls, me: Process::new_zeroed(), size: 0, round: 0, members: Vec::new() };
        // SAFETY: it fills in the process, and the info array may be empty.
        let status = unsafe { (client.calls.init)(&mut client.me, null(), 0) };
        client.check("reach the launcher that PMIX_RANK shows", status)?;
        let size = client.get(EVERY_RANK, "pmix.job.size", U32)?;
        client.size = size.first_chunk().copied().map_or(0, u32::from_le_bytes);
        // With no server, some versions make the process a job of its own.
        if number("PMIX_RANK") != Some(client.me.rank)
            || number("OMPI_COMM_WORLD_SIZE").is_some_and(|size| size > client.size)
        {
            return Err(StartError::new("PMIX_RANK is set, but PMIx did not join the launcher's job"));
        }
        client.watch_launcher(None)?;
        Ok(client)
    }

    /// Registers the handler of a lost connection. The library then calls `registered` on its own thread.
    fn watch_launcher(&self, registered: Registered) -> Result<(), StartError> {
        // SAFETY: it only reads the codes. It returns the handler's number, zero, or a negative status.
        let status = unsafe {
            let (codes, count) = (LOST_CONNECTION.as_ptr().cast_mut(), LOST_CONNECTION.len());
            (self.calls.register)(codes, count, null(), 0, on_lost_connection, registered, null_mut())
        };
        self.check("watch the launcher", status.min(0))
    }

    fn disconnect(&self) -> Result<(), StartError> {
        if FINALIZING.swap(true, Ordering::SeqCst) {
            return Ok(());
        }
        // SAFETY: the info array may be empty.
        self.check("leave the launcher", unsafe { (self.calls.finalize)(null(), 0) })
    }

    fn check(&self, what: &str, status: c_int) -> Result<(), StartError> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it gives a static string for any status.
        let name = unsafe { CStr::from_ptr((self.calls.describe)(status)) }.to_string_lossy();
        Err(StartError::new(format!("could not {what}: PMIx gave {name} ({status})")))
    }

    /// The bytes of a byte object, or of a number.
    fn get(&self, rank: u32, key: &str, kind: u16) -> Result<Vec<u8>, StartError> {
        let (owner, name, mut found) = (Process { rank, ..self.me }, c_key(key), null_mut());
        // SAFETY: the key ends in a NUL, and the other pointers are to live values.
        let status = unsafe { (self.calls.get)(&owner, name.as_ptr(), null(), 0, &mut found) };
        self.check(&format!("get {key} from the launcher"), status)?;
        // SAFETY: on success the value is ours to free, as are a byte object's bytes; both come from
        // `malloc`. Only the part of the union that the kind names is read.
        unsafe {
            let data = (&raw const (*found).data).cast::<usize>();
            let bytes = match (*found).kind {
                other if other != kind => None,
                BYTE_OBJECT => {
                    let (start, len) = (data.cast::<*mut u8>().read(), data.add(1).read());
                    let bytes = if len == 0 { &[] } else { std::slice::from_raw_parts(start, len) }.to_vec();
                    libc::free(start.cast());
                    Some(bytes)
                }
                _ => Some(data.cast::<[u8; 4]>().read().to_vec()),
            };
            libc::free(found.cast());
            bytes.ok_or_else(|| StartError::new(format!("the launcher's value for {key} has another type")))
        }
    }
}

fn c_key(key: &str) -> CString {
    CString::new(key).unwrap_or_default()
}

impl Bootstrap for Client {
    fn rank(&self) -> Rank {
        Rank(self.me.rank)
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn publish(&mut self, value: Option<&[u8]>) -> Result<(), StartError> {
        self.round += 1;
        if let Some(value) = value {
            let key = c_key(&format!("amring-{}", self.round));
            let mut value =
                Value { kind: BYTE_OBJECT, data: [value.as_ptr().expose_provenance(), value.len(), 0] };
            // SAFETY: the library copies the key and the bytes before it returns.
            self.check("put a value", unsafe { (self.calls.put)(GLOBAL, key.as_ptr(), &mut value) })?;
        }
        const COLLECT: &[u8] = b"pmix.collect";
        let mut collect = Info { value: Value { kind: BOOL, data: [1, 0, 0] }, ..Info::new_zeroed() };
        collect.key[..COLLECT.len()].copy_from_slice(COLLECT);
        // SAFETY: it takes no arguments.
        self.check("commit values", unsafe { (self.calls.commit)() })?;
        let members = self.members.first().map_or(null(), |_| self.members.as_ptr());
        // SAFETY: no processes means the whole job, and there is one info.
        let status = unsafe { (self.calls.fence)(members, self.members.len(), &collect, 1) };
        self.check("wait for the other ranks", status)
    }

    fn fetch(&mut self, rank: Rank) -> Result<Vec<u8>, StartError> {
        self.get(rank.0, &format!("amring-{}", self.round), BYTE_OBJECT)
    }

    fn is_replicated(&self) -> bool {
        false
    }
}

/// The library counts its users, so amring and an MPI that is already running finalize it independently.
impl Pmi for Client {
    /// Open MPI 5 fails to start if PMIx is already initialized, so an MPI that has yet to start gets it finalized.
    fn hand_over(&mut self) -> Result<(), StartError> {
        if mpi() == Mpi::NotStarted {
            self.watch_launcher(Some(delay_close))?;
            self.disconnect()?;
            std::thread::sleep(RECONNECT_PAUSE);
        }
        Ok(())
    }

    fn finalize(self: Box<Self>) -> Result<(), StartError> {
        self.disconnect()
    }

    fn abort(&mut self, status: u8) {
        if !FINALIZING.load(Ordering::SeqCst) {
            // SAFETY: no processes means the whole job.
            unsafe { (self.calls.abort)(status.into(), c"a rank ended the job".as_ptr(), null(), 0) };
        }
    }

    fn lifeline(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn notify(&mut self, _notice: Notice) {}

    fn is_launcher_alive(&self) -> bool {
        false
    }
}
