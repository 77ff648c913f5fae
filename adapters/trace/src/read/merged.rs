//! A merged `.rlog`: where its records lie, and reading them.

use super::cursor::Cursor;
use super::item::LEVELS_MAX;
use super::{HEADER_BYTES, Item, Problems};
use crate::record::{Arrow, Event, Header, State};
use crate::{Error, Problem};
use std::path::Path;
use zerocopy::FromBytes;

/// The section with the lowest and highest rank that has events.
pub const RANKS: i32 = 0;
pub const STATES: i32 = 1;
pub const ARROWS: i32 = 2;
/// A rank, its number of levels, each level's count, and then each level's events.
pub const EVENTS: i32 = 3;

/// Records of one kind, side by side, all within the file.
#[derive(Clone, Copy)]
pub struct Run {
    section: i32,
    pub offset: u64,
    pub count: u64,
}

impl Run {
    fn record_bytes(self) -> usize {
        match self.section {
            STATES => size_of::<State>(),
            ARROWS => size_of::<Arrow>(),
            _ => size_of::<Event>(),
        }
    }

    /// As many records as fit between two offsets.
    fn between(section: i32, offset: u64, end: u64) -> Self {
        let run = Self { section, offset, count: 0 };
        Self { count: (end - offset) / run.record_bytes() as u64, ..run }
    }

    pub fn end(self) -> u64 {
        self.offset + self.count * self.record_bytes() as u64
    }

    pub(super) fn next(self, cursor: &mut Cursor, problems: &mut Problems) -> Result<Option<Item>, Error> {
        let size = self.record_bytes();
        loop {
            let Some(bytes) = cursor.peek(size)?.get(..size) else { return Ok(None) };
            let item = match self.section {
                STATES => State::read_from_bytes(bytes).ok().map(Item::State),
                ARROWS => Arrow::read_from_bytes(bytes).ok().map(Item::Arrow),
                _ => Event::read_from_bytes(bytes).ok().map(Item::Event),
            };
            let offset = cursor.offset();
            cursor.advance(size);
            match item.filter(Item::is_plausible) {
                None => problems.add(offset, Problem::Damaged(size as u64)),
                item => return Ok(item),
            }
        }
    }
}

#[derive(Default)]
pub struct Layout {
    pub ranks: Option<[i32; 2]>,
    pub states: Vec<Run>,
    pub arrows: Vec<Run>,
    /// Each rank with its levels, outermost first.
    pub events: Vec<(i32, Vec<Run>)>,
    pub problems: Problems,
}

impl Layout {
    pub fn read(path: &Path, length: u64) -> Result<Self, Error> {
        let (mut layout, mut cursor) = (Self::default(), Cursor::new(path, 0..length, 4096));
        while cursor.offset() < length {
            let offset = cursor.offset();
            let Ok((header, _)) = Header::read_from_prefix(cursor.peek(HEADER_BYTES)?) else {
                return Ok(layout.ending(offset, Problem::Truncated));
            };
            if header.length < 0 || (header.kind == RANKS && header.length != 8) {
                return Ok(layout.ending(offset, Problem::Damaged(length - offset)));
            }
            cursor.advance(HEADER_BYTES);
            let promised = cursor.offset() + header.length as u64;
            let end = promised.min(length);
            let used = layout.section(header.kind, &mut cursor, end)?;
            if promised > length {
                return Ok(layout.ending(used, Problem::Truncated));
            }
            if used < end {
                layout.problems.add(used, Problem::Damaged(end - used));
            }
            cursor.advance((end - cursor.offset()) as usize);
        }
        let last = layout.events.last().map(|&(rank, _)| rank);
        let lacks_ranks = layout.ranks.is_none_or(|[low, high]| low <= high && last < Some(high));
        Ok(if lacks_ranks || layout.states.is_empty() {
            layout.ending(length, Problem::Truncated)
        } else {
            layout
        })
    }

    fn ending(mut self, offset: u64, problem: Problem) -> Self {
        self.problems.add(offset, problem);
        self
    }

    /// Notes the section between the cursor and `end`, and returns where the part that makes sense ends.
    fn section(&mut self, kind: i32, cursor: &mut Cursor, end: u64) -> Result<u64, Error> {
        let start = cursor.offset();
        match kind {
            RANKS => {
                self.ranks = integers(cursor, 2, end)?.map(|pair| [pair[0], pair[1]]);
                Ok(cursor.offset())
            }
            STATES | ARROWS => {
                let run = Run::between(kind, start, end);
                if kind == STATES { &mut self.states } else { &mut self.arrows }.push(run);
                Ok(run.end())
            }
            EVENTS => Ok(self.levels(cursor, end)?.unwrap_or(start)),
            _ => Ok(end),
        }
    }

    fn levels(&mut self, cursor: &mut Cursor, end: u64) -> Result<Option<u64>, Error> {
        let Some(&[rank, levels @ 0..=LEVELS_MAX]) = integers(cursor, 2, end)?.as_deref() else {
            return Ok(None);
        };
        let Some(counts) = integers(cursor, levels as usize, end)? else { return Ok(None) };
        let (mut offset, mut runs) = (cursor.offset(), Vec::new());
        for count in counts {
            let room = Run::between(EVENTS, offset, end);
            let run = Run { count: room.count.min(u64::from(count as u32)), ..room };
            offset = run.end();
            runs.push(run);
        }
        self.events.push((rank, runs));
        Ok(Some(offset))
    }

    pub fn runs(&self) -> impl Iterator<Item = Run> {
        let levels = self.events.iter().flat_map(|(_, levels)| levels);
        self.states.iter().chain(&self.arrows).chain(levels).copied()
    }
}

/// Takes `count` integers, if so many lie before `end`.
fn integers(cursor: &mut Cursor, count: usize, end: u64) -> Result<Option<Vec<i32>>, Error> {
    let bytes = count * size_of::<i32>();
    if cursor.offset() + bytes as u64 > end {
        return Ok(None);
    }
    let integers =
        cursor.peek(bytes)?[..bytes].as_chunks().0.iter().copied().map(i32::from_le_bytes).collect();
    cursor.advance(bytes);
    Ok(Some(integers))
}
