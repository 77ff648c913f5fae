//! The hosted driver, against firmware that is a thread with a mapping of its own.
#![allow(unsafe_code)]

use amring::device::{self, DEVICE, Loss, Options};
use amring::driver::{Awaited, Idle, Platform};
use amring::nic::{self, Geometry, Hooks, WindowTransport};
use amring::{Endpoint, Error, Fault, Range, Span, Storage, TransferConfig};
use amring_offload::Server;
use amring_offload::client::{Client, SEGMENT_BYTES};
use rustix::event::{EventfdFlags, eventfd};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

const GEOMETRY: Geometry = Geometry { ring_bytes: 1024, payload_bytes_max: 512 };
/// The window's place in its file, and the segment's before it.
const OFFSET: usize = 64 << 10;

/// A device's memory, and a wire in each direction.
#[derive(Clone)]
struct Board {
    file: Arc<File>,
    memory: Span,
    doorbell: Arc<File>,
    interrupt: Arc<File>,
}

fn signal(mut wire: &File) {
    wire.write_all(&1u64.to_ne_bytes()).unwrap();
}

impl Board {
    fn new() -> Self {
        let file = File::from(rustix::fs::memfd_create("window", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
        let (bytes, access) = (OFFSET + GEOMETRY.window_bytes(), ProtFlags::READ | ProtFlags::WRITE);
        file.set_len(bytes as u64).unwrap();
        // SAFETY: the mapping is never removed.
        let memory = unsafe {
            Span::new(
                mmap(std::ptr::null_mut(), bytes, access, MapFlags::SHARED, &file, 0).unwrap().cast(),
                bytes,
            )
        };
        let wire = || Arc::new(File::from(eventfd(0, EventfdFlags::CLOEXEC).unwrap()));
        Self { file: Arc::new(file), memory, doorbell: wire(), interrupt: wire() }
    }

    fn boot(&self) -> Endpoint {
        let mut storage = Storage::heap(&std::alloc::System);
        let transport =
            WindowTransport::device(&mut storage, self.memory.skip(OFFSET), GEOMETRY, self.clone());
        let mut endpoint = Endpoint::new(storage, &nic::CONFIG, transport.unwrap(), self.clone()).unwrap();
        endpoint.enable_transfers(&TransferConfig::default()).unwrap();
        endpoint.set_segment(self.memory.part(0, SEGMENT_BYTES)).unwrap();
        endpoint
    }

    fn open(&self, options: Options) -> Result<Endpoint, String> {
        let doorbell = self.doorbell.clone();
        let options = Options { doorbell: Some(Box::new(move || signal(&doorbell))), ..options };
        device::open(format!("/proc/self/fd/{}", self.file.as_raw_fd()), options)
            .map_err(|error| error.to_string())
    }
}

impl Hooks for Board {
    fn invalidate(&mut self, _span: Span) {}

    fn write_back(&mut self, _span: Span) {}

    fn ring_doorbell(&mut self) {
        signal(&self.interrupt);
    }
}

/// It sleeps whenever it is idle, and only the doorbell wakes it.
impl Platform for Board {
    fn now(&self) -> u64 {
        0
    }

    fn idle(&mut self, _round: u32) -> Idle {
        Idle::Sleep
    }

    fn sleep(&mut self, _awaited: Awaited, _timeout_ns: Option<u64>) {
        (&*self.doorbell).read_exact(&mut [0; 8]).unwrap();
    }

    fn abort(&mut self, _status: u8, fault: Option<&Fault>) -> ! {
        panic!("{fault:?}")
    }
}

fn patient() -> Options {
    let minute = Duration::from_secs(60);
    Options { offset: OFFSET as u64, start_timeout: minute, silence_max: Some(minute), ..Options::default() }
}

fn hasty() -> Options {
    Options { start_timeout: Duration::ZERO, ..patient() }
}

#[test]
fn the_store_serves_one_host_after_another_with_and_without_an_interrupt() {
    let board = Board::new();
    for interrupt in [None, Some(board.interrupt.try_clone().unwrap().into())] {
        std::thread::scope(|scope| {
            let firmware = scope.spawn(|| {
                let mut endpoint = board.boot();
                Server::install(&mut endpoint)?.run(&mut endpoint)
            });
            let mut endpoint = board.open(Options { interrupt, ..patient() }).unwrap();
            let mut client = Client::install(&mut endpoint, DEVICE).unwrap();
            client.check_all(&mut endpoint, 2000).unwrap();
            let tally = client.tally;
            client.quit(&mut endpoint).unwrap();
            assert_eq!(firmware.join().unwrap(), Ok(tally));
        });
    }
}

#[test]
fn a_device_that_stops_resets_or_halts_fails_what_is_pending() {
    for expected in [Loss::Stopped, Loss::Reset, Loss::Silent] {
        let (board, (sender, losses)) = (Board::new(), mpsc::channel());
        let firmware = board.boot();
        let options = Options {
            silence_max: (expected == Loss::Silent).then_some(Duration::from_millis(10)),
            on_loss: Some(Box::new(move |why| sender.send(why).unwrap())),
            ..hasty()
        };
        let mut endpoint = board.open(options).unwrap();
        let (done, word) = (endpoint.counter().unwrap(), Range::in_segment(DEVICE, 0, 8));
        endpoint.try_put(word, &1u64, done).unwrap();
        let _next = (expected == Loss::Reset).then(|| board.boot());
        if expected == Loss::Stopped {
            drop(firmware);
        }
        assert_eq!(endpoint.wait(done), Err(Error::PeerLost(DEVICE)));
        assert_eq!(endpoint.put(word, &1u64), Err(Error::PeerLost(DEVICE)));
        assert_eq!(losses.try_iter().collect::<Vec<_>>(), [expected]);
    }
}

#[test]
fn a_device_that_polls_answers_every_question_about_its_life() {
    let board = Board::new();
    let mut firmware = board.boot();
    let mut endpoint = board.open(Options { silence_max: Some(Duration::ZERO), ..hasty() }).unwrap();
    for _ in 0..8 {
        std::thread::sleep(Duration::from_millis(20));
        assert_eq!((endpoint.poll(), firmware.poll()), (0, 0));
    }
}

#[test]
fn a_window_that_cannot_be_used_is_refused_with_the_cause() {
    let board = Board::new();
    let refused = |options, cause: &str| {
        let error = board.open(options).err().unwrap();
        assert!(error.contains(cause) && error.contains("/proc/self/fd/"), "{error}");
    };
    refused(hasty(), "no running firmware");
    let _firmware = board.boot();
    refused(Options { offset: 100, ..hasty() }, "not a multiple of the page size");
    refused(Options { offset: 1 << 20, ..hasty() }, "only 0 bytes");
    refused(Options { bytes: Some(1 << 20), ..hasty() }, "only 4352 bytes");
    refused(Options { bytes: Some(4096), ..hasty() }, "rings take 4352 bytes, and it has only 4096");
    let first = board.open(hasty()).unwrap();
    refused(hasty(), "another host is using it");
    drop(first);
    refused(hasty(), "has not started afresh");
    board.memory.skip(OFFSET + 4).store(77, Ordering::Relaxed);
    refused(patient(), "version 77");
}

#[test]
fn the_store_runs_as_an_ordinary_rank() {
    if amring::is_launched() {
        let status = amring::run(amring_offload::rank);
        return assert_eq!(status, std::process::ExitCode::SUCCESS);
    }
    let mut launch = amring::launcher::Launch::new(2, std::env::current_exe().unwrap());
    launch.arguments = ["--exact", "the_store_runs_as_an_ordinary_rank"].map(Into::into).into();
    let mut output = Vec::new();
    assert_eq!(launch.run(&mut output, &mut std::io::stderr()).unwrap(), None);
    assert_eq!(String::from_utf8_lossy(&output).matches("1 passed").count(), 2);
}
