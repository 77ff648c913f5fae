//! Reliable delivery, over a link that the fuzzer runs. Unless it edits or forges datagrams that have no
//! checksum, every frame must arrive once and in order when the link heals.
#![no_main]

use amring::Peer;
use amring::driver::{Lane, TxBuffer};
use amring::reliable::{Config, Connection, DATAGRAM_BYTES_MIN};
use amring_fuzz::{Block, Edit};
use arbitrary::Arbitrary;
use std::collections::VecDeque;

#[derive(Arbitrary, Debug)]
struct Input {
    checksum: bool,
    below_the_wrap: u16,
    /// Of each buffer, beyond the least.
    spare: [u8; 2],
    steps: Vec<(bool, Step)>,
}

#[derive(Arbitrary, Debug)]
enum Step {
    Send { is_reply: bool, payload_bytes: u8, count: u8 },
    Transmit { room: u8 },
    Deliver { which: u8, is_kept: bool },
    Drop(u8),
    Handle { is_reply: bool, blocks: u8 },
    Wait { log_ns: u8 },
    Edit(u8, Edit),
    Forge(Vec<u8>),
}

struct End {
    connection: Connection,
    memory: Block,
    /// The datagrams on their way to it, and the bytes of frames that it has yet to get.
    incoming: Vec<Vec<u8>>,
    expected: [VecDeque<u8>; 2],
}

impl End {
    fn send(&mut self, other: &mut Self, lane: Lane, payload_bytes: u8) {
        let mut window = TxBuffer::closed();
        if self.connection.reserve(lane, payload_bytes.into(), &mut window) {
            let mut frame = vec![2, 0, 0, 16, payload_bytes, 0, 0, 0];
            let start = other.expected[lane as usize].len();
            frame.extend(
                (start..).map(|at| at as u8).take(8 + usize::from(payload_bytes).next_multiple_of(16)),
            );
            let memory = self.memory.span();
            let room = memory.skip(window.cursor().addr() - memory.as_ptr().addr());
            room.write(&frame);
            self.connection.publish(lane, room.skip(frame.len()).as_ptr());
            other.expected[lane as usize].extend(frame);
        }
    }

    fn transmit(&mut self, other: &mut Self, now: u64, room: u8) {
        let mut buffer = vec![0; DATAGRAM_BYTES_MIN + usize::from(room)];
        while let Some(len) = self.connection.transmit(now, &mut buffer) {
            other.incoming.push(buffer[..len].into());
        }
    }

    fn handle(&mut self, lane: Lane, blocks: u8, is_trusted: bool) {
        let Some(batch) = self.connection.batch(Peer(0), lane) else { return };
        let mut bytes = vec![0; batch.frames.len().min(16 * usize::from(blocks))];
        batch.frames.read(&mut bytes);
        self.connection.release(lane, bytes.len());
        assert!(!is_trusted || self.expected[lane as usize].drain(..bytes.len()).eq(bytes));
    }
}

fn take_step(end: &mut End, other: &mut End, now: &mut u64, step: Step, is_trusted: bool) -> Option<()> {
    let (len, lane) = (end.incoming.len(), |is_reply| Lane::BOTH[usize::from(is_reply)]);
    let chosen = |which: u8| usize::from(which).checked_rem(len);
    match step {
        Step::Send { is_reply, payload_bytes, count } => {
            (0..=count % 16).for_each(|_| end.send(other, lane(is_reply), payload_bytes));
        }
        Step::Transmit { room } => end.transmit(other, *now, room),
        Step::Deliver { which, is_kept } => {
            let _ = end.connection.receive(*now, &end.incoming[chosen(which)?]);
            end.incoming.drain(chosen(which)?..chosen(which)? + usize::from(!is_kept));
        }
        Step::Drop(which) => drop(end.incoming.remove(chosen(which)?)),
        Step::Handle { is_reply, blocks } => end.handle(lane(is_reply), blocks, is_trusted),
        Step::Wait { log_ns } => *now += 1 << (log_ns % 32),
        Step::Edit(which, edit) => edit.apply(&mut end.incoming[chosen(which)?]),
        Step::Forge(bytes) => end.incoming.push(bytes),
    }
    Some(())
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let Input { checksum, below_the_wrap, spare, steps } = input;
    let [send_bytes, receive_bytes] =
        spare.map(|spare| amring::driver::frame_bytes_max(256) + 16 * usize::from(spare));
    let origin = 0u32.wrapping_sub(below_the_wrap.into());
    let config = Config { send_bytes, receive_bytes, checksum, origin, ..Config::new(256) };
    let [mut first, mut second] = [(); 2].map(|()| {
        let memory = Block::zeroed(config.memory_bytes());
        let connection = Connection::new(&config, memory.span()).unwrap();
        End { connection, memory, incoming: Vec::new(), expected: Default::default() }
    });
    // The fuzzer can find a checksum for what it forges, but hardly for an edit.
    let is_harm = |(_, step): &(bool, Step)| {
        matches!(step, Step::Forge(_)) || (matches!(step, Step::Edit(..)) && !checksum)
    };
    let (is_trusted, mut now) = (!steps.iter().any(is_harm), 0);
    for (is_first, step) in steps {
        let (end, other) = if is_first { (&mut first, &mut second) } else { (&mut second, &mut first) };
        take_step(end, other, &mut now, step, is_trusted);
    }
    let is_done = |end: &End| end.connection.is_drained() && end.expected.iter().all(VecDeque::is_empty);
    for _ in 0..if is_trusted { 1000 } else { 10 } {
        for datagram in std::mem::take(&mut first.incoming) {
            let _ = first.connection.receive(now, &datagram);
        }
        Lane::BOTH.into_iter().for_each(|lane| first.handle(lane, u8::MAX, is_trusted));
        // A driver transmits only once the deadline has come.
        if let Some(deadline) = first.connection.next_deadline() {
            now = now.max(deadline);
            first.transmit(&mut second, now, u8::MAX);
        }
        std::mem::swap(&mut first, &mut second);
        if is_done(&first) && is_done(&second) {
            return;
        }
    }
    assert!(!is_trusted, "frames are stuck on a link that has healed");
});
