//! A window's part of a file or device, mapped and locked.
#![allow(unsafe_code)]

use amring_core::Span;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

pub(super) struct Mapping {
    span: Span,
    /// Holds the lock.
    _file: File,
}

impl Mapping {
    pub fn open(path: &Path, offset: u64, bytes: Option<usize>) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        let bytes = length(&file, offset, bytes)?;
        lock(&file, offset, bytes)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, and the transport that uses the span owns this value.
        let span = unsafe {
            Span::new(
                mmap(std::ptr::null_mut(), bytes, access, MapFlags::SHARED, &file, offset)?.cast(),
                bytes,
            )
        };
        Ok(Self { span, _file: file })
    }

    pub fn span(&self) -> Span {
        self.span
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `open` mapped exactly this, and the transport has ended.
        let _ = unsafe { munmap(self.span.as_ptr().cast(), self.span.len()) };
    }
}

/// Refuses what `mmap` would take, only for the first access to raise `SIGBUS`.
fn length(file: &File, offset: u64, bytes: Option<usize>) -> io::Result<usize> {
    let metadata = file.metadata()?;
    let rest = metadata.len().saturating_sub(offset) as usize;
    // SAFETY: it has no preconditions.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    let problem = match bytes.unwrap_or(rest) {
        _ if !offset.is_multiple_of(page) => {
            format!("offset {offset} is not a multiple of the page size, {page}")
        }
        0 if bytes.is_some() || !metadata.is_file() => "its length must be given, and not be zero".into(),
        bytes if metadata.is_file() && !(1..=rest).contains(&bytes) => {
            format!("the file has only {rest} bytes from offset {offset}")
        }
        bytes => return Ok(bytes),
    };
    Err(io::Error::new(io::ErrorKind::InvalidInput, problem))
}

/// The lock belongs to the open file, so it keeps out this process's other endpoints too, and ends with it.
fn lock(file: &File, offset: u64, bytes: usize) -> io::Result<()> {
    // SAFETY: zeros are a valid `flock`, and the call only reads it.
    let result = unsafe {
        let (l_type, l_start, l_len) = (libc::F_WRLCK as _, offset as _, bytes as _);
        let range = libc::flock { l_type, l_start, l_len, ..std::mem::zeroed() };
        libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &range)
    };
    match io::Error::last_os_error() {
        _ if result == 0 => Ok(()),
        error if error.kind() == io::ErrorKind::WouldBlock => {
            Err(io::Error::other("another host is using it"))
        }
        error => Err(error),
    }
}
