//! Passing ranks' output on, so that no line is cut by another rank's.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;

/// A longer line is passed on in pieces.
const LINE_BYTES_MAX: usize = 1 << 20;

/// Where one stream of every rank goes.
pub(super) struct Outlet<'a> {
    writer: &'a mut dyn Write,
    /// The rank whose unfinished line was written last.
    mid_line: Option<usize>,
}

impl<'a> Outlet<'a> {
    pub fn new(writer: &'a mut dyn Write) -> Self {
        Self { writer, mid_line: None }
    }

    fn write(&mut self, rank: usize, bytes: &[u8]) -> io::Result<()> {
        let Some(&last) = bytes.last() else { return Ok(()) };
        if self.mid_line.is_some_and(|other| other != rank) {
            self.end_line()?;
        }
        self.mid_line = (last != b'\n').then_some(rank);
        self.writer.write_all(bytes)?;
        self.writer.flush()
    }

    pub fn end_line(&mut self) -> io::Result<()> {
        self.mid_line.take().map_or(Ok(()), |_| self.writer.write_all(b"\n"))
    }
}

/// One stream of one rank.
pub(super) struct Stream {
    pub pipe: File,
    unfinished: Vec<u8>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Flow {
    Data,
    Empty,
    Closed,
}

impl Stream {
    pub fn new(pipe: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        Ok(Self { pipe: pipe.into(), unfinished: Vec::new() })
    }

    /// Reads once, and passes on the lines that this finished.
    pub fn forward(&mut self, rank: usize, outlet: &mut Outlet<'_>) -> io::Result<Flow> {
        let mut buffer = [0; 64 << 10];
        let fresh = match self.pipe.read(&mut buffer) {
            Ok(0) => return Ok(Flow::Closed),
            Ok(bytes) => &buffer[..bytes],
            Err(_) => return Ok(Flow::Empty),
        };
        let whole = fresh.iter().rposition(|&byte| byte == b'\n').map(|at| self.unfinished.len() + at + 1);
        self.unfinished.extend(fresh);
        let due =
            whole.unwrap_or(if self.unfinished.len() >= LINE_BYTES_MAX { self.unfinished.len() } else { 0 });
        outlet.write(rank, self.unfinished.drain(..due).as_slice()).map(|()| Flow::Data)
    }

    /// Passes on all that the pipe holds now. It does not wait for what a rank's own children may write.
    pub fn finish(mut self, rank: usize, outlet: &mut Outlet<'_>) -> io::Result<()> {
        // The largest pipe holds 1 MiB.
        for _ in 0..16 {
            if self.forward(rank, outlet)? != Flow::Data {
                break;
            }
        }
        outlet.write(rank, &self.unfinished)
    }
}
