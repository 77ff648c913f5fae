//! From files to records. Nothing that a file says is trusted, and damage costs only the records that it touches.

mod cursor;
mod input;
mod interleave;
mod item;
mod merged;
mod rank_log;

pub use input::{Input, inputs};
pub use interleave::interleave;
pub use item::Item;
pub use merged::{ARROWS, EVENTS, Layout, RANKS, Run, STATES};

use crate::{Error, Problem};

/// Bytes in a header.
pub const HEADER_BYTES: usize = size_of::<crate::record::Header>();

/// The size of each of `count` buffers that are in use together.
pub fn buffer_bytes(count: usize) -> usize {
    ((8 << 20) / count.max(1)).clamp(2 << 10, 128 << 10)
}

/// A file's first few problems, with their offsets.
#[derive(Clone, Default)]
pub struct Problems(pub Vec<(u64, Problem)>);

impl Problems {
    const LISTED_MAX: usize = 8;

    pub fn add(&mut self, offset: u64, problem: Problem) {
        let full = self.0.len() >= Self::LISTED_MAX;
        match self.0.last_mut() {
            Some((_, Problem::More(count))) => *count += 1,
            _ => self.0.push((offset, if full { Problem::More(1) } else { problem })),
        }
    }
}

/// The good records of a rank's log, or of one run of a merged file, in file order.
pub struct Reader<'a> {
    source: Source<'a>,
    /// Records yet to give. It keeps later passes over a growing file to what the first one saw.
    remaining: u64,
}

enum Source<'a> {
    RankLog(rank_log::RankLog<'a>),
    Run(cursor::Cursor<'a>, Run),
}

impl<'a> Reader<'a> {
    /// Reads `run`, or without one the whole of a rank's log.
    pub fn new(input: &'a Input, run: Option<Run>, buffer_bytes: usize) -> Self {
        let bytes = run.map_or(0..input.length, |run| run.offset..run.end());
        let cursor = cursor::Cursor::new(&input.path, bytes, buffer_bytes);
        let source = match run {
            Some(run) => Source::Run(cursor, run),
            None => Source::RankLog(rank_log::RankLog::new(cursor)),
        };
        Self { source, remaining: input.records }
    }

    #[inline]
    pub fn next(&mut self, problems: &mut Problems) -> Result<Option<Item>, Error> {
        let Some(remaining) = self.remaining.checked_sub(1) else { return Ok(None) };
        self.remaining = remaining;
        match &mut self.source {
            Source::RankLog(log) => log.next(problems),
            Source::Run(cursor, run) => run.next(cursor, problems),
        }
    }

    /// Visits what is left of a file whose problems are known already.
    pub fn each(mut self, mut visit: impl FnMut(Item) -> Result<(), Error>) -> Result<(), Error> {
        let mut known = Problems::default();
        while let Some(item) = self.next(&mut known)? {
            visit(item)?;
        }
        Ok(())
    }
}
