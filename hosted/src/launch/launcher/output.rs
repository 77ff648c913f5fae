//! Passing ranks' output on, so that no line is cut by another rank's.
//!
//! Into a pipe or a file, only whole lines are written. For a terminal, each rank writes to a pseudo-terminal, so
//! its C library flushes every line, and an unfinished line such as a prompt is shown after a short wait.

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{
    OptionalActions, OutputModes, Winsize, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize,
};
use std::io::{self, ErrorKind, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

/// A longer line is passed on in pieces.
const LINE_BYTES_MAX: usize = 1 << 20;
/// Later ranks get pipes, since a host has only 4,096 pseudo-terminals for all its users.
const TERMINAL_RANKS_MAX: usize = 1024;

/// One of this process's standard streams, with no buffer.
pub(super) struct OwnStream<'a>(pub BorrowedFd<'a>);

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Terminal {
    device: u64,
    size: Winsize,
}

impl OwnStream<'_> {
    pub fn terminal(&self) -> Option<Terminal> {
        Some(Terminal { size: tcgetwinsize(self.0).ok()?, device: rustix::fs::fstat(self.0).ok()?.st_rdev })
    }
}

impl Write for OwnStream<'_> {
    /// Another process may have made the stream non-blocking.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match rustix::io::write(self.0, bytes) {
                Err(Errno::AGAIN) => poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None)?,
                written => return Ok(written?),
            };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Where one stream of every rank goes.
pub(super) struct Outlet<'a> {
    writer: &'a mut dyn Write,
    is_tagged: bool,
    terminal: Option<Terminal>,
    /// The rank whose unfinished line was written last.
    mid_line: Option<usize>,
    /// The first write that failed.
    pub error: Option<ErrorKind>,
}

impl<'a> Outlet<'a> {
    pub fn new(writer: &'a mut dyn Write, is_tagged: bool, terminal: Option<Terminal>) -> Self {
        Self { writer, is_tagged, terminal, mid_line: None, error: None }
    }

    pub fn is_same_terminal(&self, other: &Outlet<'_>) -> bool {
        self.terminal.is_some() && self.terminal == other.terminal
    }

    /// A stream for `rank`, and the end that the rank writes to.
    pub fn open(&self, rank: usize) -> io::Result<(Stream, OwnedFd)> {
        let (ours, theirs) = match self.terminal.filter(|_| rank < TERMINAL_RANKS_MAX).map(pseudo_terminal) {
            Some(Ok(ends)) => ends,
            _ => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
        };
        rustix::io::ioctl_fionbio(&ours, true)?;
        Ok((Stream { source: ours, unfinished: Vec::new() }, theirs))
    }

    fn write(&mut self, rank: usize, bytes: &[u8]) {
        let Some(&last) = bytes.last() else { return };
        if self.mid_line.is_some_and(|other| other != rank) {
            self.end_line();
        }
        if self.is_tagged {
            let (tag, mut tagged) = (format!("[{rank}] "), Vec::new());
            for line in bytes.split_inclusive(|&byte| byte == b'\n') {
                if self.mid_line.take().is_none() {
                    tagged.extend(tag.as_bytes());
                }
                tagged.extend(line);
            }
            self.put(&tagged);
        } else {
            self.put(bytes);
        }
        self.mid_line = (last != b'\n').then_some(rank);
    }

    fn put(&mut self, bytes: &[u8]) {
        if let Err(error) = self.writer.write_all(bytes).and_then(|()| self.writer.flush()) {
            self.error.get_or_insert(error.kind());
        }
    }

    pub fn end_line(&mut self) {
        if self.mid_line.take().is_some() {
            self.put(b"\n");
        }
    }
}

fn pseudo_terminal(like: Terminal) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = openpt(flags)?;
    unlockpt(&ours)?;
    let theirs = ioctl_tiocgptpeer(&ours, flags)?;
    // The real terminal is the one to turn a line feed into two characters.
    let mut modes = tcgetattr(&theirs)?;
    modes.output_modes.remove(OutputModes::OPOST);
    tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    tcsetwinsize(&theirs, like.size)?;
    Ok((ours, theirs))
}

/// One stream of one rank.
pub(super) struct Stream {
    pub source: OwnedFd,
    unfinished: Vec<u8>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Flow {
    Data,
    /// A line has begun that a terminal should [`show`](Stream::show) soon, even if it is not finished.
    Held,
    Empty,
    Closed,
}

impl Stream {
    /// Reads once, and passes on the lines that this finished.
    pub fn forward(&mut self, rank: usize, outlet: &mut Outlet<'_>) -> Flow {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let fresh = match rustix::io::read(&self.source, &mut buffer) {
            Ok((fresh, _)) if !fresh.is_empty() => &*fresh,
            Err(Errno::AGAIN | Errno::INTR) => return Flow::Empty,
            // A pseudo-terminal ends with an error.
            _ => return Flow::Closed,
        };
        let held = self.unfinished.len();
        self.unfinished.extend(fresh);
        let is_terminal = outlet.terminal.is_some();
        let due = match fresh.iter().rposition(|&byte| byte == b'\n') {
            Some(at) => held + at + 1,
            // The rest of a line that is on show, such as the echo of a key, does not wait.
            None if is_terminal && outlet.mid_line == Some(rank) => self.unfinished.len(),
            None if self.unfinished.len() >= LINE_BYTES_MAX => self.unfinished.len(),
            None => 0,
        };
        outlet.write(rank, self.unfinished.drain(..due).as_slice());
        let has_begun_a_line = !self.unfinished.is_empty() && (held == 0 || due > 0);
        if is_terminal && has_begun_a_line { Flow::Held } else { Flow::Data }
    }

    /// Passes on the unfinished line.
    pub fn show(&mut self, rank: usize, outlet: &mut Outlet<'_>) {
        outlet.write(rank, self.unfinished.drain(..).as_slice());
    }

    /// Passes on all that is there now. It does not wait for what a rank's own children may write.
    pub fn finish(mut self, rank: usize, outlet: &mut Outlet<'_>) {
        // The largest pipe holds 1 MiB, and a pseudo-terminal gives 4 KiB at a time.
        for _ in 0..256 {
            if matches!(self.forward(rank, outlet), Flow::Empty | Flow::Closed) {
                break;
            }
        }
        self.show(rank, outlet);
    }
}
