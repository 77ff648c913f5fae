//! A rank's `.irlog`. After damage, reading resumes at the first good record that a good header follows.

use super::cursor::Cursor;
use super::{HEADER_BYTES, Item, Problems};
use crate::record::{Body, Communicator, Event, HalfArrow, Header, State};
use crate::{Error, Problem};
use zerocopy::{FromBytes, IntoBytes};

pub const HEADERS: [Header; 5] =
    [State::HEADER, Event::HEADER, HalfArrow::HEADER, Communicator::HEADER, Header::END];
/// The longest record, and the header after it.
pub const LOOKAHEAD_BYTES: usize = State::HEADER.length as usize + HEADER_BYTES;

enum Parsed {
    Record(Item, usize),
    End,
    Truncated,
    Invalid,
}

#[inline]
fn parse(bytes: &[u8]) -> Parsed {
    fn record<B: Body>(bytes: &[u8], item: impl Fn(B) -> Item) -> Parsed {
        match B::read_from_prefix(bytes).map(|(body, _)| item(body)) {
            Ok(item) if item.is_plausible() => Parsed::Record(item, B::HEADER.length as usize),
            Ok(_) => Parsed::Invalid,
            Err(_) => Parsed::Truncated,
        }
    }
    match Header::read_from_prefix(bytes) {
        Ok((Event::HEADER, body)) => record(body, Item::Event),
        Ok((HalfArrow::HEADER, body)) => record(body, Item::Half),
        Ok((State::HEADER, body)) => record(body, Item::State),
        Ok((Communicator::HEADER, body)) => record(body, Item::Communicator),
        Ok((Header::END, _)) => Parsed::End,
        Err(_) if !bytes.is_empty() && may_be_header(bytes) => Parsed::Truncated,
        _ => Parsed::Invalid,
    }
}

/// Whether `bytes` agree with some record's header as far as they go.
pub fn may_be_header(bytes: &[u8]) -> bool {
    let start = &bytes[..bytes.len().min(HEADER_BYTES)];
    HEADERS.iter().any(|header| header.as_bytes().starts_with(start))
}

/// Whether reading can resume here. One header is too little: a message to rank 1 with tag 8 holds an ENDLOG.
pub fn resumes(bytes: &[u8]) -> bool {
    match parse(bytes) {
        Parsed::Record(_, length) => may_be_header(&bytes[length..]),
        Parsed::End => bytes.iter().take(LOOKAHEAD_BYTES).skip(HEADER_BYTES).all(|&byte| byte == 0),
        Parsed::Truncated | Parsed::Invalid => false,
    }
}

#[derive(PartialEq)]
enum Stage {
    Records,
    AfterEnd,
    Done,
}

pub struct RankLog<'a> {
    cursor: Cursor<'a>,
    stage: Stage,
}

impl<'a> RankLog<'a> {
    pub fn new(cursor: Cursor<'a>) -> Self {
        Self { cursor, stage: Stage::Records }
    }

    #[inline]
    pub fn next(&mut self, problems: &mut Problems) -> Result<Option<Item>, Error> {
        while self.stage != Stage::Done {
            match parse(self.cursor.peek(LOOKAHEAD_BYTES)?) {
                Parsed::Record(item, length) => {
                    self.cursor.advance(length);
                    return Ok(Some(item));
                }
                Parsed::End => {
                    self.cursor.advance(HEADER_BYTES);
                    self.stage = Stage::AfterEnd;
                    self.recover(problems)?;
                }
                Parsed::Truncated => {
                    problems.add(self.cursor.offset(), Problem::Truncated);
                    self.stage = Stage::Done;
                }
                Parsed::Invalid => self.recover(problems)?,
            }
        }
        Ok(None)
    }

    /// Skips to the next record or the end of the file, and says what was in between.
    #[cold]
    fn recover(&mut self, problems: &mut Problems) -> Result<(), Error> {
        let start = self.cursor.offset();
        // Where the last byte that is not zero ends.
        let mut written = start;
        let resumed = loop {
            let bytes = self.cursor.peek(LOOKAHEAD_BYTES)?;
            if bytes.is_empty() || resumes(bytes) {
                break !bytes.is_empty();
            }
            let zeros = bytes.iter().take_while(|&&byte| byte == 0).count();
            self.cursor.advance(zeros.max(1));
            if zeros == 0 {
                written = self.cursor.offset();
            }
        };
        let skipped = self.cursor.offset() - start;
        // A rank that is killed leaves zeros, after at most one record that it had not committed.
        let padded =
            written == start || (written - start < LOOKAHEAD_BYTES as u64 && skipped > written - start);
        match (self.stage == Stage::AfterEnd, resumed) {
            (true, false) if written == start => {}
            (true, true) if written == start => problems.add(start, Problem::PastEnd),
            (false, false) if padded => problems.add(start, Problem::Unfinished),
            _ => problems.add(start, Problem::Damaged(skipped)),
        }
        self.stage = if resumed { Stage::Records } else { Stage::Done };
        Ok(())
    }
}
