//! The trace writer, on a disk in memory with a scripted clock.

mod alone;

use amring_core::rlog::record::{Body, Event, HalfArrow, Header, State};
use amring_core::rlog::{Disk, Log, StateId};
use amring_core::{Rank, pvar};
use std::sync::{Arc, Mutex};
use zerocopy::FromBytes;

type File = Arc<Mutex<Vec<u8>>>;

struct Memory {
    seconds: Box<dyn Iterator<Item = f64> + Send>,
    buffer: Vec<u8>,
    flushes_max: usize,
    file: File,
}

/// Its clock moves on by a second at each look.
fn disk(buffer_bytes: usize, flushes_max: usize) -> (Memory, File) {
    let (file, seconds) = (File::default(), Box::new((1..).map(f64::from)));
    (Memory { seconds, buffer: vec![0xee; buffer_bytes], flushes_max, file: file.clone() }, file)
}

impl Disk for Memory {
    fn now(&mut self) -> u64 {
        (self.seconds.next().unwrap() * 1e9) as u64
    }

    fn buffer(&mut self) -> &mut [u8] {
        &mut self.buffer
    }

    fn flush(&mut self, filled: usize) -> bool {
        let Some(left) = self.flushes_max.checked_sub(1) else { return false };
        self.flushes_max = left;
        self.flush_last(filled);
        true
    }

    fn flush_last(&mut self, filled: usize) {
        self.file.lock().unwrap().extend(&self.buffer[..filled]);
    }

    fn close(&mut self, trailer: &[u8]) {
        self.file.lock().unwrap().extend(trailer);
    }
}

/// Each record in a few words: an event as `state@depth`.
fn outline(file: &File) -> String {
    let (file, mut words) = (file.lock().unwrap(), Vec::new());
    let mut rest = &file[..];
    while let Ok((header, tail)) = Header::read_from_prefix(rest) {
        let event =
            Event::read_from_prefix(tail).map(|(event, _)| format!("{}@{}", event.state, event.depth));
        words.push(match header.kind {
            Event::KIND => event.unwrap(),
            HalfArrow::KIND => ["receive", "send"][usize::from(tail[0])].into(),
            State::KIND => format!("'{}'", State::read_from_prefix(tail).unwrap().0.name().escape_ascii()),
            1 => "end".into(),
            _ => "comm".into(),
        });
        rest = &rest[header.length as usize..];
    }
    words.join(" ")
}

#[test]
fn the_same_calls_give_the_same_bytes_as_mpich() {
    let (mut disk, file) = disk(8 << 20, 0);
    disk.seconds =
        Box::new([0.5, 1.0, 3.0, 3.125, 3.25, 3.5, 3.75, 4.75, 5.0, 5.25, 8.0, 9.0, 9.25].into_iter());
    let mut log = Log::new(Rank(1), disk);
    log.communicator(42);
    let [outer, send, receive] = [("outer", [0, 0, 255]), ("send", [0, 255, 0]), ("recv", [255, 255, 0])]
        .map(|(name, colour)| log.describe(name, Some(colour)));
    log.enable(true);
    let whole = log.enter();
    for state in [receive, receive, send] {
        let entered = log.enter();
        if state == send {
            log.send(Rank(2), 8, 16)
        } else {
            log.receive(Rank(0), 7, 1024)
        }
        log.leave(entered, Some(state));
    }
    log.leave(whole, Some(outer));
    drop(log);
    // The length and FNV-1a hash of the file that MPICH 3.2's rlog.c writes for these calls at these times.
    let file = file.lock().unwrap();
    let hash = file.iter().fold(0xcbf2_9ce4_8422_2325, |hash: u64, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    assert_eq!((file.len(), hash), (664, 0xa4e0_db1b_bc60_d981));
}

#[test]
fn a_flush_is_timed_after_an_event_and_before_any_other_record() {
    let (disk, file) = disk(120, 9);
    let mut log = Log::new(Rank(0), disk);
    log.enable(true);
    let (outer, inner) = (log.enter(), log.enter());
    (0..3).for_each(|_| log.send(Rank(0), 0, 0));
    log.leave(inner, Some(StateId(7)));
    log.leave(outer, Some(StateId(8)));
    log.enable(false);
    drop(log);
    assert_eq!(outline(&file), "'RLOG_DISK' send 1500@2 send send 7@1 1500@1 8@0 1500@0 end");
}

#[test]
fn a_disabled_log_keeps_its_states_and_its_depth() {
    let (disk, file) = disk(4096, 0);
    let mut log = Log::new(Rank(0), disk);
    let state = log.describe("early", None);
    log.send(Rank(0), 0, 0);
    for enabled in [false, true] {
        log.enable(true);
        let entered = log.enter();
        log.enable(enabled);
        log.leave(entered, Some(state));
    }
    drop(log);
    assert_eq!(outline(&file), "'RLOG_DISK' 'early' 1501@0 1500@0 end");
}

#[test]
fn an_endpoint_traces_handlers_and_counts_what_it_drops() {
    assert!(alone::bare().start_trace(disk(4096, 0).0).is_err());
    let (mut endpoint, (disk, file)) = (alone::with_variables(pvar::Config::LIBRARY_ONLY), disk(416, 0));
    endpoint.start_trace(disk).unwrap();
    let state = endpoint.trace().describe("mine", Some([1, 2, 3]));
    let handler = endpoint.at(107).on_request((), move |(), mut request, (): &()| {
        let entered = request.trace().enter();
        request.trace().leave(entered, state);
    });
    let handler = handler.unwrap();
    for enabled in [false, true, true] {
        endpoint.enable_trace(enabled);
        endpoint.request(Rank(0), handler.short(&())).unwrap();
        endpoint.poll();
    }
    // The last message's two events, and both ends of its arrow.
    assert_eq!(endpoint.statistics().dropped_records, 4);
    drop(endpoint);
    assert_eq!(outline(&file), "'RLOG_DISK' comm 'mine' send receive 1501@1 'handler 107' 1107@0 1500@0 end");
}
