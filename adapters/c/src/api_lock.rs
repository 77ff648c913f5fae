//! One caller at a time at the endpoint, and waiting.
//!
//! A program with one thread pays for a flag, which also catches a call from inside a handler. Threads
//! share a lock, and a waiter holds it for one step at a time. Queries never take it: a thread may make
//! them under a handler-safe lock, which a handler on the thread that has this one may be waiting for.

use crate::boundary::Call;
use crate::process::{self, Runtime};
use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, compiler_fence};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

const CLOSED: u8 = 0;
const FREE: u8 = 1;
const TAKEN: u8 = 2;
const SHARED: u8 = 3;

/// A thread whose wait another thread is polling for yields this often, and then takes growing naps.
const YIELDS: u32 = 200;
const NAP_MAX_MICROSECONDS: u32 = 1000;
/// Its steps are counted from here, apart from those at the endpoint.
const STANDING_BACK: u32 = 1 << 31;
/// Tries for the lock before its holder is taken to be asleep.
const SPINS: u32 = 100;
/// A loop of empty polls looks at the clock this often, and yields at once on a crowded host, or else this often.
const POLLS_PER_LOOK: u32 = 64;
const YIELD_PERIOD_NS: u64 = 5000;

struct ApiLock {
    state: AtomicU8,
    runtime: UnsafeCell<MaybeUninit<Runtime>>,
}

// SAFETY: only a `Guard` reaches the runtime, and there is one at a time.
unsafe impl Sync for ApiLock {}

static GATE: ApiLock =
    ApiLock { state: AtomicU8::new(CLOSED), runtime: UnsafeCell::new(MaybeUninit::uninit()) };
static LOCK: Mutex<()> = Mutex::new(());
/// Threads that want the lock for more than waiting. Waiters stand back for them.
static WANTED: AtomicU32 = AtomicU32::new(0);
/// Whether the lock's holder is waiting, and so may be asleep.
static IDLE: AtomicBool = AtomicBool::new(false);

thread_local!(static HOLDS_LOCK: Cell<bool> = const { Cell::new(false) });

/// The right to the runtime.
pub struct Guard(Option<MutexGuard<'static, ()>>);

impl Guard {
    /// Succeeds only in a program with one thread, outside any other call.
    #[inline(always)]
    fn take() -> Option<Self> {
        (GATE.state.load(Relaxed) == FREE).then(|| {
            GATE.state.store(TAKEN, Relaxed);
            // A signal handler may call `gasnet_exit`, which looks at the state.
            compiler_fence(SeqCst);
            Self(None)
        })
    }

    #[inline(always)]
    pub fn runtime(&mut self) -> &mut Runtime {
        // SAFETY: `open` wrote it before any guard could be made, and this is the only guard.
        unsafe { (*GATE.runtime.get()).assume_init_mut() }
    }

    /// Takes the runtime away, and lets no call in again.
    pub fn close(mut self) -> Runtime {
        // SAFETY: this guard is never released, so there is no later one.
        let runtime = unsafe { std::ptr::read(self.runtime()) };
        std::mem::forget(self);
        runtime
    }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        match self.0 {
            None => GATE.state.store(FREE, Release),
            Some(_) => HOLDS_LOCK.set(false),
        }
    }
}

/// Lets calls in. The process does this once.
pub fn open(runtime: Runtime, threaded: bool) {
    assert_eq!(GATE.state.load(Relaxed), CLOSED);
    // SAFETY: no guard can be made while the API lock is closed.
    unsafe { (*GATE.runtime.get()).write(runtime) };
    GATE.state.store(if threaded { SHARED } else { FREE }, Release);
}

pub fn is_threaded() -> bool {
    GATE.state.load(Acquire) == SHARED
}

/// Whether this thread is outside every call, and so may make one.
pub fn may_enter() -> bool {
    GATE.state.load(Relaxed) == FREE || (is_threaded() && !HOLDS_LOCK.get())
}

fn refuse_unless_shared(call: Call) {
    process::get(call);
    if !may_enter() {
        call.fail(match crate::exit::has_begun() {
            true => "the job is ending",
            false if is_threaded() => "not allowed in a handler, or between a Prepare and its Commit",
            false => {
                "not allowed in a handler, between a Prepare and its Commit, or from a second thread \
                 without GASNET_PAR"
            }
        });
    }
}

fn try_lock() -> Option<MutexGuard<'static, ()>> {
    match LOCK.try_lock() {
        Ok(lock) => Some(lock),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// Waits for the runtime.
#[inline(always)]
pub fn enter(call: Call) -> Guard {
    #[inline(never)]
    fn lock(call: Call) -> MutexGuard<'static, ()> {
        refuse_unless_shared(call);
        HOLDS_LOCK.set(true);
        try_lock().unwrap_or_else(|| contend(call))
    }
    Guard::take().unwrap_or_else(|| Guard(Some(lock(call))))
}

#[cold]
fn contend(call: Call) -> MutexGuard<'static, ()> {
    // Either a waiter sees this and stands back, or we see below that it may be asleep.
    WANTED.fetch_add(1, SeqCst);
    let spun = (0..SPINS).find_map(|_| {
        std::hint::spin_loop();
        try_lock()
    });
    let lock = spun.unwrap_or_else(|| {
        if IDLE.load(SeqCst) {
            process::get(call).control.wake();
        }
        LOCK.lock().unwrap_or_else(PoisonError::into_inner)
    });
    WANTED.fetch_sub(1, SeqCst);
    lock
}

/// Runs `work` on the runtime. Handlers may run inside it.
#[inline(always)]
pub fn with<R>(call: Call, work: impl FnOnce(&mut Runtime) -> R) -> R {
    work(enter(call).runtime())
}

/// As [`with`], but only with one thread.
#[inline(always)]
pub fn if_alone<R>(work: impl FnOnce(&mut Runtime) -> R) -> Option<R> {
    Some(work(Guard::take()?.runtime()))
}

/// Whether a program with one thread is inside a call, and so in a handler if it makes another.
#[inline(always)]
pub fn is_taken() -> bool {
    GATE.state.load(Relaxed) == TAKEN
}

/// Runs `work`, unless another thread has or wants the runtime.
#[inline(always)]
pub fn if_uncontended<R>(call: Call, work: impl FnOnce(&mut Runtime) -> R) -> Option<R> {
    #[inline(never)]
    fn shared<R>(call: Call, work: impl FnOnce(&mut Runtime) -> R) -> Option<R> {
        refuse_unless_shared(call);
        let mut guard = Guard(Some((WANTED.load(Relaxed) == 0).then(try_lock)??));
        HOLDS_LOCK.set(true);
        IDLE.store(true, SeqCst);
        let result = (WANTED.load(SeqCst) == 0).then(|| work(guard.runtime()));
        IDLE.store(false, Release);
        result
    }
    match Guard::take() {
        Some(mut guard) => Some(work(guard.runtime())),
        None => shared(call, work),
    }
}

/// One step of a wait: see [`amring::Endpoint::wait_step`].
#[inline(always)]
pub fn step(call: Call, idle: u32) -> u32 {
    let own = if idle < STANDING_BACK { idle } else { 0 };
    if_uncontended(call, move |runtime| runtime.job.wait_step(own)).unwrap_or_else(|| stand_back(idle))
}

#[cold]
fn stand_back(idle: u32) -> u32 {
    let idle = idle.max(STANDING_BACK);
    match (idle - STANDING_BACK).checked_sub(YIELDS) {
        None => std::thread::yield_now(),
        Some(naps) => std::thread::sleep(Duration::from_micros(naps.min(NAP_MAX_MICROSECONDS).into())),
    }
    idle.saturating_add(1)
}

/// Follows a poll of the client's. Now and then it yields, so that a polling loop lets a crowded host run.
#[inline]
pub fn polled(found: bool, always_yields: bool) {
    static FRUITLESS: AtomicU32 = AtomicU32::new(0);
    let fruitless = if found { 0 } else { FRUITLESS.load(Relaxed).wrapping_add(1) };
    FRUITLESS.store(fruitless, Relaxed);
    if !found && (always_yields || (fruitless.is_multiple_of(POLLS_PER_LOOK) && is_time_to_yield())) {
        std::thread::yield_now();
    }
}

#[cold]
fn is_time_to_yield() -> bool {
    static LAST_NS: AtomicU64 = AtomicU64::new(0);
    let now = crate::tools::gasnett_ticks_now();
    let is_due = now.saturating_sub(LAST_NS.load(Relaxed)) >= YIELD_PERIOD_NS;
    if is_due {
        LAST_NS.store(now, Relaxed);
    }
    is_due || process::started().is_some_and(|process| process.is_crowded)
}

/// Makes progress until `done` gives a value.
#[inline(always)]
pub fn wait<T>(call: Call, mut done: impl FnMut() -> Option<T>) -> T {
    let mut idle = 0;
    loop {
        match done() {
            Some(value) => return value,
            None => idle = step(call, idle),
        }
    }
}

/// Makes progress until `done` holds, and then runs `work`.
#[inline(always)]
pub fn wait_then(call: Call, done: impl Fn() -> bool, work: impl FnOnce(&mut Runtime)) {
    let Some(mut guard) = Guard::take() else {
        wait(call, || done().then_some(()));
        return with(call, work);
    };
    let mut idle = 0;
    while !done() {
        idle = guard.runtime().job.wait_step(idle);
    }
    work(guard.runtime());
}
