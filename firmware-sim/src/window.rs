//! A window that is not coherent: the host works on memory, and the device on a write-back cache of it.
//!
//! The cache holds every line, however stale, until it is invalidated or evicted. Whenever either side calls
//! a hook, the seed may evict lines, in any order, and let the other side run.
#![allow(unsafe_code)]

use crate::Node;
use crate::heap::LazyHeap;
use amring_core::driver::{Awaited, FRAME_ALIGNMENT, Platform};
use amring_core::nic::{
    DEVICE, Geometry, HOST, Hooks, LINE_BYTES, Loss, Offer, Refusal, Watch, WindowTransport,
};
use amring_core::{Config, Endpoint, Error, Rank, Span, Storage};
use std::cell::UnsafeCell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[repr(C, align(128))]
struct Line(UnsafeCell<[u8; LINE_BYTES]>);

/// One run's window.
pub(crate) struct CachedWindow {
    memory: Vec<Line>,
    cache: Vec<Line>,
    /// What each cached line held when it was last in step with memory. One that differs is dirty.
    clean: Vec<[u8; LINE_BYTES]>,
    random: fastrand::Rng,
    /// Of 256 hooks, how many evict a line.
    evictions: u8,
}

fn span(lines: &[Line]) -> Span {
    // SAFETY: the bytes are reached only through spans, and every user of one keeps the window alive.
    unsafe { Span::new(lines.as_ptr().cast_mut().cast(), size_of_val(lines)) }
}

const RING_BYTES_MAX: usize = 1 << 20;

/// What hooks are given in place of the window, since safe code can keep a span for ever, or write through
/// it while a handler borrows a frame. Only the offsets in it mean anything.
fn decoy() -> Span {
    const BYTES: usize = Geometry { ring_bytes: RING_BYTES_MAX, payload_bytes_max: 0 }.window_bytes();
    static mut DECOY: [Line; BYTES / LINE_BYTES] =
        [const { Line(UnsafeCell::new([0; LINE_BYTES])) }; BYTES / LINE_BYTES];
    // SAFETY: it lasts for ever, and is never borrowed.
    unsafe { Span::new((&raw mut DECOY).cast(), BYTES) }
}

fn read(line: Span) -> [u8; LINE_BYTES] {
    let mut bytes = [0; LINE_BYTES];
    line.read(&mut bytes);
    bytes
}

/// Leaves alone the parts that already agree, since a handler may have borrowed a frame there.
fn update(line: Span, bytes: &[u8; LINE_BYTES]) {
    let old = read(line);
    for (index, (old, new)) in old.chunks(FRAME_ALIGNMENT).zip(bytes.chunks(FRAME_ALIGNMENT)).enumerate() {
        if old != new {
            line.skip(index * FRAME_ALIGNMENT).write(new);
        }
    }
}

impl CachedWindow {
    /// Memory starts with noise, and the cache with older noise.
    pub fn new(bytes: usize, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut noise = || {
            let line = |_| std::array::from_fn(|_| random.u8(..));
            (0..bytes.div_ceil(LINE_BYTES)).map(line).collect::<Vec<[u8; LINE_BYTES]>>()
        };
        let (memory, clean) = (noise(), noise());
        let lines = |lines: &[_]| lines.iter().map(|&line| Line(UnsafeCell::new(line))).collect();
        let evictions = [0, 8, 64, 255][random.usize(..4)];
        Self { memory: lines(&memory), cache: lines(&clean), clean, random, evictions }
    }

    /// Loses whatever the device wrote there and did not write back.
    fn invalidate(&mut self, line: usize) {
        self.clean[line] = read(span(&self.memory[line..]));
        update(span(&self.cache[line..]), &self.clean[line]);
    }

    /// Writes the whole line, and so undoes whatever the host wrote there.
    fn write_back(&mut self, line: usize) {
        let cached = read(span(&self.cache[line..]));
        if cached != self.clean[line] {
            update(span(&self.memory[line..]), &cached);
            self.clean[line] = cached;
        }
    }

    /// Perhaps evicts a line. True if the other side should get a turn.
    fn disturb(&mut self) -> bool {
        if self.random.u8(..) < self.evictions {
            let line = self.random.usize(..self.cache.len());
            self.write_back(line);
            self.invalidate(line);
        }
        self.random.u8(..4) == 0
    }
}

/// The right hooks for one side of the simulated window. The host's side is coherent.
#[derive(Clone)]
pub struct WindowHooks {
    node: Node,
    window: Arc<Mutex<CachedWindow>>,
}

impl WindowHooks {
    fn window(&self) -> MutexGuard<'_, CachedWindow> {
        self.window.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn each_line(&self, span: Span, action: fn(&mut CachedWindow, usize)) {
        if self.node.rank() == DEVICE {
            let (mut window, start) = (self.window(), span.as_ptr().addr() - decoy().as_ptr().addr());
            let lines = start / LINE_BYTES..(start + span.len()).div_ceil(LINE_BYTES);
            lines.for_each(|line| action(&mut window, line));
        }
    }
}

impl Hooks for WindowHooks {
    fn invalidate(&mut self, span: Span) {
        self.each_line(span, CachedWindow::invalidate);
    }

    fn write_back(&mut self, span: Span) {
        self.each_line(span, CachedWindow::write_back);
    }

    fn ring_doorbell(&mut self) {
        self.node.wake(Rank(1 - self.node.rank().0));
    }
}

/// The hooks under test, each after a disturbance.
struct Disturbed<H> {
    hooks: H,
    model: WindowHooks,
    /// This side's view of the window.
    view: Span,
}

impl<H> Disturbed<H> {
    fn in_decoy(&self, span: Span) -> Span {
        decoy().part(span.as_ptr().addr() - self.view.as_ptr().addr(), span.len())
    }

    fn disturbed(&mut self) -> &mut H {
        let switch = self.model.window().disturb();
        if switch && !std::thread::panicking() {
            self.model.node.pause();
        }
        &mut self.hooks
    }
}

impl<H: Hooks> Hooks for Disturbed<H> {
    fn invalidate(&mut self, span: Span) {
        let span = self.in_decoy(span);
        self.disturbed().invalidate(span);
    }

    fn write_back(&mut self, span: Span) {
        let span = self.in_decoy(span);
        self.disturbed().write_back(span);
    }

    fn ring_doorbell(&mut self) {
        self.disturbed().ring_doorbell();
    }

    fn arm(&mut self) -> Option<u64> {
        self.disturbed().arm()
    }

    fn watch(&mut self, answered: bool) -> Watch {
        self.hooks.watch(answered)
    }

    fn lost(&mut self, why: Loss) {
        self.hooks.lost(why);
    }
}

impl Node {
    /// This rank's side of a window that is not coherent, with transfers. The simulation has two ranks,
    /// [`HOST`] and [`DEVICE`], which pass the same `geometry`. The host waits here for the device.
    ///
    /// `hooks` makes the hooks to test out of the right ones. Some seed fails if they leave out an
    /// invalidation, a write-back or a doorbell. Their spans have the right offsets and lengths, but not the window's
    /// bytes.
    pub fn window_endpoint<H: Hooks + 'static>(
        mut self,
        geometry: Geometry,
        hooks: impl FnOnce(WindowHooks) -> H,
    ) -> Result<Endpoint, Error> {
        if self.size() != 2 || geometry.ring_bytes > RING_BYTES_MAX {
            return Err(Error::Invalid("a simulated window joins two ranks, with rings of up to 1 MiB"));
        }
        let window = self.world.lock().window(geometry.window_bytes());
        let model = WindowHooks { node: self.clone(), window };
        let view =
            if self.rank() == HOST { span(&model.window().memory) } else { span(&model.window().cache) };
        let mut hooks = Disturbed { hooks: hooks(model.clone()), model, view };
        let mut storage = Storage::heap(&LazyHeap);
        let transport = match self.rank() {
            HOST => WindowTransport::host(&mut storage, self.await_offer(view, &mut hooks)?, hooks),
            _ => WindowTransport::device(&mut storage, view, geometry, hooks),
        };
        let config = Config::new(self.rank(), 2);
        let mut endpoint = Endpoint::new(storage, &config, transport?, self.clone())?;
        endpoint.enable_transfers(&self.transfers)?;
        Ok(endpoint)
    }

    fn await_offer(&mut self, memory: Span, hooks: &mut impl Hooks) -> Result<Offer, Error> {
        loop {
            match Offer::find(memory, hooks) {
                Ok(offer) => return Ok(offer),
                Err(Refusal::Unusable(error)) => return Err(error),
                Err(_) => self.sleep(Awaited::Room(DEVICE), None),
            }
        }
    }
}
