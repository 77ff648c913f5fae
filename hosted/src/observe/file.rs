//! A rank's trace file. Records are written straight into a mapping of it, so they outlive a killed process.
//!
//! The file grows by writing zeros, so a full disk is an error there, and not a signal at a later store.
#![allow(unsafe_code)]

use super::clock::Clock;
use crate::sys::diagnostic::report;
use crate::sys::error::{Doing, StartError};
use amring_core::Rank;
use amring_core::rlog::{BUFFER_BYTES_MIN, Disk};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};
use rustix::process::{Resource, getrlimit};
use std::fs::{self, File};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::{io, ptr, slice};

/// The file doubles, by steps between these, so that a quiet rank takes little room.
const STEP_BYTES_MIN: u64 = 64 << 10;
const STEP_BYTES_MAX: u64 = 8 << 20;
const ZEROS_BYTES: usize = 2 << 20;
/// A multiple of any page size.
const MAP_ALIGNMENT: u64 = 64 << 10;
/// Kept free at the file's end, so that even on a full disk it can be closed.
const TRAILER_BYTES: u64 = 48;

/// Creates the folder if need be, and refuses one that holds an earlier trace.
pub fn prepare_trace_folder(folder: &Path) -> Result<(), StartError> {
    let shown = folder.display();
    // That is what a setting's text has in place of bytes that are not UTF-8.
    if folder.to_string_lossy().contains(char::REPLACEMENT_CHARACTER) {
        return Err(StartError::new(format!("the name of the trace folder {shown} is not UTF-8")));
    }
    fs::create_dir_all(folder).doing(format_args!("create the trace folder {shown}"))?;
    for entry in fs::read_dir(folder).doing(format_args!("read the trace folder {shown}"))? {
        let name = entry.doing(format_args!("read the trace folder {shown}"))?.file_name();
        if Path::new(&name).extension().is_some_and(|extension| extension == "irlog") {
            return Err(StartError::new(format!(
                "{shown} already holds a trace ({}); remove it, or trace to another folder",
                name.display()
            )));
        }
    }
    Ok(())
}

/// Part of the file, up to its end.
struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: it is the only owner of its memory.
unsafe impl Send for Mapping {}

impl Mapping {
    fn new(file: &File, offset: u64, len: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, and the advice concerns only the new mapping.
        unsafe {
            let start = mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, offset)?;
            let mapping = Self { start: start.cast(), len };
            // A file system that finds room only when a page is written says so here. Linux before 5.14
            // does not know this advice.
            match madvise(start, len, Advice::LinuxPopulateWrite) {
                Err(rustix::io::Errno::FAULT) => Err(io::ErrorKind::StorageFull.into()),
                _ => Ok(mapping),
            }
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.start.cast(), self.len) };
    }
}

pub(super) struct TraceFile {
    clock: Clock,
    mapping: Option<Mapping>,
    /// The buffer, as a part of the mapping.
    lent: (usize, usize),
    /// The file's offset of the buffer, and its length.
    flushed: u64,
    len: u64,
    /// Once it could not grow, it is not tried again.
    failed: bool,
    dropped: u64,
    zeros: Vec<u8>,
    file: Option<File>,
    path: PathBuf,
    rank: Rank,
    process: u32,
}

impl TraceFile {
    /// The file of one of the endpoints of `rank`, which for its default endpoint is row `rank`.
    pub fn create(folder: &Path, rank: Rank, row: Rank, clock: Clock) -> Result<Self, StartError> {
        let path = folder.join(format!("log{row}.irlog"));
        let file = File::options().read(true).write(true).create_new(true).open(&path);
        let file = Some(file.doing(format_args!("create the trace file {}", path.display()))?);
        let (zeros, process) = (vec![0; ZEROS_BYTES], std::process::id());
        let mut trace = Self {
            clock,
            mapping: None,
            lent: (0, 0),
            flushed: 0,
            len: 0,
            failed: false,
            dropped: 0,
            zeros,
            file,
            path,
            rank,
            process,
        };
        // A disk that is full already is no more reason to end the job than one that fills later.
        if let Err(error) = trace.advance(0) {
            trace.give_up(&error);
        }
        Ok(trace)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Removes the file of a job that did not start.
    pub fn discard(self) {
        let _ = fs::remove_file(&self.path);
    }

    /// Grows the file by a step, or as far as it will go.
    fn grow(&mut self) -> io::Result<()> {
        let file = self.file.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let wanted = self.len + self.len.clamp(STEP_BYTES_MIN, STEP_BYTES_MAX);
        // Writing past the process's limit would raise SIGXFSZ.
        let allowed = getrlimit(Resource::Fsize).current.map_or(wanted, |limit| limit.min(wanted));
        // Only for speed: the writes then need not find their blocks one by one.
        let _ = fallocate(file, FallocateFlags::KEEP_SIZE, self.len, allowed.saturating_sub(self.len));
        while self.len < allowed {
            match file.write_at(&self.zeros[..ZEROS_BYTES.min((allowed - self.len) as usize)], self.len) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => self.len += written as u64,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        if allowed == wanted { Ok(()) } else { Err(rustix::io::Errno::FBIG.into()) }
    }

    /// Moves the buffer on by `filled` bytes, unless that leaves it no room.
    fn advance(&mut self, filled: usize) -> io::Result<()> {
        let (grown, start) = (self.grow(), self.flushed + filled as u64);
        let room = self.len.saturating_sub(start + TRAILER_BYTES) as usize;
        let (Some(file), true) = (&self.file, room >= BUFFER_BYTES_MIN) else {
            return grown.and(Err(io::ErrorKind::StorageFull.into()));
        };
        let offset = start - start % MAP_ALIGNMENT;
        self.mapping = Some(Mapping::new(file, offset, (self.len - offset) as usize)?);
        (self.flushed, self.lent) = (start, ((start - offset) as usize, room));
        Ok(())
    }

    fn give_up(&mut self, error: &io::Error) {
        let path = self.path.display();
        report(
            self.rank,
            format_args!("could not extend the trace file {path}: {error}; the job goes on untraced"),
        );
        self.failed = true;
    }

    fn finish(&mut self, file: File, trailer: &[u8]) -> io::Result<()> {
        self.mapping = None;
        let len = self.flushed + trailer.len() as u64;
        if len <= self.len {
            file.write_all_at(trailer, self.flushed)?;
            file.set_len(len)?;
        }
        // SAFETY: the descriptor is ours. A network file system reports its write errors only here.
        if unsafe { libc::close(file.into_raw_fd()) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

impl Disk for TraceFile {
    fn now(&mut self) -> u64 {
        ((u128::from(self.ticks(false)) * 1_000_000_000) >> 32) as u64
    }

    #[inline(always)]
    fn ticks(&mut self, in_order: bool) -> u64 {
        self.clock.ticks(in_order)
    }

    #[inline(always)]
    fn buffer(&mut self) -> &mut [u8] {
        let (start, len) = self.lent;
        // SAFETY: `advance` put these bytes inside the mapping, of a file that this rank created.
        self.mapping
            .as_mut()
            .map_or(&mut [], |mapping| unsafe { slice::from_raw_parts_mut(mapping.start.add(start), len) })
    }

    fn flush(&mut self, filled: usize) -> bool {
        if !self.failed
            && let Err(error) = self.advance(filled)
        {
            self.give_up(&error);
        }
        self.dropped += u64::from(self.failed);
        !self.failed
    }

    fn flush_last(&mut self, filled: usize) {
        self.flushed += filled as u64;
    }

    fn for_row(&mut self, row: Rank) -> Option<Self> {
        let file = Self::create(self.path.parent()?, self.rank, row, self.clock);
        file.inspect_err(|error| report(self.rank, format_args!("{error}; a new endpoint goes untraced")))
            .ok()
    }

    fn close(&mut self, trailer: &[u8]) {
        // A forked child leaves its parent's file alone.
        let Some(file) = self.file.take().filter(|_| self.process == std::process::id()) else { return };
        if let Err(error) = self.finish(file, trailer) {
            report(
                self.rank,
                format_args!("could not finish the trace file {}: {error}", self.path.display()),
            );
        }
        if self.dropped > 0 {
            report(self.rank, format_args!("left {} records out of {}", self.dropped, self.path.display()));
        }
    }
}
