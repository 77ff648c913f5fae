//! Joining the job, once for each process, and what never changes afterwards.

use crate::boundary::{Call, report};
use crate::observe::{ERR_BAD_ARG, ERR_STARTED};
use crate::{am2, api_lock, exit, gex};
use amring::launcher::Launch;
use amring::{Allgather, Control, Job, Limits, Rank, Team};
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

/// What any thread may read at any time.
pub struct Process {
    pub rank: Rank,
    pub size: u32,
    pub limits: Limits,
    pub control: Control,
    /// Ranks outnumber the cores that they have.
    pub is_crowded: bool,
    /// Tells a forked child from the rank.
    pub id: u32,
}

/// What the API lock guards.
pub struct Runtime {
    pub job: Job,
    /// All ranks again, so that `gasnet_exit` can wait for the others without disturbing their collectives.
    pub leavers: Team,
    pub events: gex::Events,
    pub barrier: gex::Barrier,
    pub am2: am2::Objects,
}

static PROCESS: OnceLock<Process> = OnceLock::new();

#[inline]
pub fn started() -> Option<&'static Process> {
    PROCESS.get()
}

#[inline]
pub fn get(call: Call) -> &'static Process {
    started().unwrap_or_else(|| call.fail("the library has not been initialised"))
}

/// What `amring_set_allgather` was given.
struct Group {
    rank: u32,
    size: u32,
    allgather: extern "C" fn(own: *const u8, all: *mut u8, bytes: usize, context: *mut c_void) -> c_int,
    context: usize,
}

static GROUP: OnceLock<Group> = OnceLock::new();

#[unsafe(no_mangle)]
extern "C" fn amring_set_allgather(
    rank: u32,
    size: u32,
    allgather: Option<extern "C" fn(*const u8, *mut u8, usize, *mut c_void) -> c_int>,
    context: *mut c_void,
) -> c_int {
    let (Some(allgather), true) = (allgather, rank < size) else { return ERR_BAD_ARG };
    let group = Group { rank, size, allgather, context: context.expose_provenance() };
    if started().is_some() || GROUP.set(group).is_err() { ERR_STARTED } else { 0 }
}

fn join() -> Result<Job, amring::StartError> {
    let Some(&Group { rank, size, allgather, context }) = GROUP.get() else { return Job::join() };
    Job::join_through(Allgather::new(rank, size, |own: &[u8], all: &mut [u8]| {
        match allgather(
            own.as_ptr(),
            all.as_mut_ptr(),
            own.len(),
            std::ptr::with_exposed_provenance_mut(context),
        ) {
            0 => Ok(()),
            code => Err(format!("it returned {code}")),
        }
    }))
}

/// Joins the job. `meet` runs the interface's own collectives, before any rank can send a message.
pub fn start<T>(call: Call, threaded: bool, meet: impl FnOnce(&mut Job) -> T) -> T {
    let mut job = call.check(join());
    let process = PROCESS.get_or_init(|| Process {
        rank: job.rank(),
        size: job.size(),
        limits: job.limits(),
        control: job.control(),
        is_crowded: job.spins() == 0,
        id: std::process::id(),
    });
    call.check(job.on_error((), |(), fault| {
        if !exit::is_another_ranks_exit(fault) {
            report(fault);
            exit::abort(1)
        }
    }));
    let leavers = call.check(job.split(Team::WORLD, Some(0), 0)).unwrap_or(Team::WORLD);
    let (events, barrier) = (gex::Events::new(call, &mut job), gex::Barrier::new(call, &mut job));
    exit::install_hooks(call, process);
    let met = meet(&mut job);
    call.check(job.join());
    api_lock::open(Runtime { job, leavers, events, barrier, am2: am2::Objects::default() }, threaded);
    met
}

/// Becomes the launcher of `GASNET_PSHM_NODES` copies of this program, if there is to be one.
pub fn launch_if_asked(call: Call) {
    let Some(text) =
        variable("GASNET_PSHM_NODES").filter(|_| !amring::is_launched() && GROUP.get().is_none())
    else {
        return;
    };
    let refusal = |_| format!("GASNET_PSHM_NODES is {text:?}, but takes a number of ranks");
    let ranks = call.check(text.parse().map_err(refusal));
    if ranks == 1 {
        return;
    }
    let mut launch = Launch::new(ranks, call.check(std::env::current_exe()));
    launch.arguments = std::env::args_os().skip(1).collect();
    // What this process has buffered, each rank prints for itself.
    exit::now(call.check(launch.run_in_foreground()))
}

/// An environment variable that is set and not blank.
pub fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}
