//! A buffered position in a file. It keeps no descriptor, so a job may have more ranks than a process has those.

use crate::Error;
use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub struct Cursor<'a> {
    path: &'a Path,
    /// The file from the buffer's first byte to where reading stops.
    bytes: Range<u64>,
    buffer: Vec<u8>,
    buffer_bytes: usize,
    at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(path: &'a Path, bytes: Range<u64>, buffer_bytes: usize) -> Self {
        Self { path, bytes, buffer: Vec::new(), buffer_bytes, at: 0 }
    }

    pub fn offset(&self) -> u64 {
        self.bytes.start + self.at as u64
    }

    /// The bytes ahead: at least `wanted`, unless fewer are left.
    #[inline]
    pub fn peek(&mut self, wanted: usize) -> Result<&[u8], Error> {
        if self.at + wanted > self.buffer.len() {
            self.fill(wanted)?;
        }
        Ok(&self.buffer[self.at..])
    }

    /// Moves on by `bytes`, which may be more than were peeked, but not more than are left.
    pub fn advance(&mut self, bytes: usize) {
        self.at += bytes;
    }

    #[cold]
    fn fill(&mut self, wanted: usize) -> Result<(), Error> {
        if self.bytes.start + self.buffer.len() as u64 == self.bytes.end {
            return Ok(());
        }
        (self.bytes.start, self.at) = (self.offset(), 0);
        let length = (self.bytes.end - self.bytes.start).min(self.buffer_bytes.max(wanted) as u64);
        self.buffer.resize(length as usize, 0);
        match File::open(self.path).and_then(|file| file.read_exact_at(&mut self.buffer, self.bytes.start)) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(Error::Changed),
            read => read.map_err(Error::at(self.path)),
        }
    }
}
