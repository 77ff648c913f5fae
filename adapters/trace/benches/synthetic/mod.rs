//! The logs of a made-up job of any length: a ring of ranks that compute, send and wait, in steps.

use amring_trace::record::{Body, DISK_STATE, Event, HalfArrow, Header, Record, State};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use zerocopy::IntoBytes;

const STATES: [(&str, [u8; 3]); 5] = [
    ("RLOG_DISK", [255, 0, 0]),
    ("step", [120, 144, 180]),
    ("compute", [70, 160, 110]),
    ("send", [235, 160, 50]),
    ("wait", [200, 90, 90]),
];
const RECORDS_PER_STEP: u64 = 8;
const STEP_SECONDS: f64 = 20e-6;

fn put(out: &mut impl Write, body: impl Body) -> io::Result<()> {
    out.write_all(Record::new(body).as_bytes())
}

/// Writes about `records` records. Half are ends of messages, and each message has a tag of its own.
pub fn write(folder: &Path, ranks: i32, records: u64) -> io::Result<()> {
    for rank in 0..ranks {
        let mut out =
            BufWriter::with_capacity(1 << 20, File::create_new(folder.join(format!("log{rank}.irlog")))?);
        for (id, (name, colour)) in (DISK_STATE..).zip(STATES) {
            put(&mut out, State::new(id, name, colour))?;
        }
        for tag in 0..(records / RECORDS_PER_STEP / ranks as u64) as i32 {
            step(&mut out, rank, ranks, tag)?;
        }
        out.write_all(Header::END.as_bytes())?;
        out.flush()?;
    }
    Ok(())
}

fn step(out: &mut impl Write, rank: i32, ranks: i32, tag: i32) -> io::Result<()> {
    let at = |part: f64| (f64::from(tag) + part) * STEP_SECONDS;
    let noise = f64::from((tag ^ rank << 20).wrapping_mul(0x2545_f491)) / f64::from(i32::MAX);
    let computed = 0.4 + 0.2 * (f64::from(tag) / 20e3 + f64::from(rank)).sin() + 0.05 * noise;
    let event = |state, depth, start, end| Event {
        rank,
        state: DISK_STATE + state,
        padding: 0,
        depth,
        start: at(start),
        end: at(end),
    };
    let half = |direction, distance: i32, part| {
        let (peer, bytes) = ((rank + distance).rem_euclid(ranks), 8192 / distance.abs());
        HalfArrow { direction, rank, peer, tag, bytes, padding: 0, time: at(part) }
    };
    put(out, event(2, 1, 0.01, computed))?;
    put(out, half(HalfArrow::SEND, 1, computed + 0.03))?;
    put(out, half(HalfArrow::SEND, 2, computed + 0.07))?;
    put(out, event(3, 1, computed, computed + 0.1))?;
    put(out, half(HalfArrow::RECEIVE, -1, 0.85 + 0.02 * noise))?;
    put(out, half(HalfArrow::RECEIVE, -2, 0.9 + 0.02 * noise))?;
    put(out, event(4, 1, computed + 0.1, 0.95))?;
    put(out, event(1, 0, 0.0, 0.97))
}
