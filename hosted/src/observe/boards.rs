//! Finding the variables of this user's running ranks, through the descriptors that `/proc` shows. The
//! ranks take no part, so this works under any launcher, and when they are stopped or stuck.

use rustix::fs::{Mode, OFlags, fcntl_get_seals};
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub(super) const FILE_NAME: &str = "amring-variables";

/// A copy of one endpoint's variables, for [`Snapshot::parse`](crate::pvar::Snapshot::parse).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Board {
    /// The process that has the endpoint.
    pub process: u32,
    /// Its command's name.
    pub program: String,
    /// Whether a signal or a debugger has stopped it.
    pub is_stopped: bool,
    /// The copy.
    pub bytes: Vec<u8>,
}

/// The boards of all endpoints in this user's processes on this host, each copied when it is reached.
pub fn boards() -> io::Result<impl Iterator<Item = Board>> {
    let user = rustix::process::geteuid().as_raw();
    let entries = fs::read_dir("/proc")?.flatten();
    let own = entries.filter(move |entry| entry.metadata().is_ok_and(|metadata| metadata.uid() == user));
    let processes = own.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    // A forked child has its parent's descriptors.
    let mut seen = HashSet::new();
    let descriptors = processes.flat_map(|process| {
        let entries = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
        entries.filter_map(move |entry| Some((process, open(&entry.path())?)))
    });
    Ok(descriptors
        .filter(move |(_, file)| file.metadata().is_ok_and(|metadata| seen.insert(metadata.ino())))
        .filter_map(|(process, file)| copy(process, file)))
}

/// A process can end, or reuse the descriptor, at any moment, so no failure here is an error.
fn open(descriptor: &Path) -> Option<File> {
    let target = fs::read_link(descriptor).ok()?;
    (target.to_str()?.strip_prefix("/memfd:")?.strip_suffix(" (deleted)")? == FILE_NAME).then_some(())?;
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = rustix::fs::open(descriptor, flags, Mode::empty()).ok()?;
    fcntl_get_seals(&file).ok().map(|_| file.into())
}

fn copy(process: u32, mut file: File) -> Option<Board> {
    let status = fs::read(format!("/proc/{process}/stat")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let (program, rest) = status.split_once('(')?.1.rsplit_once(") ")?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok()?;
    Some(Board { process, program: program.into(), is_stopped: rest.starts_with(['T', 't']), bytes })
}
