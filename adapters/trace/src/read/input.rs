//! Finding the files that the user means, and telling their format. Neither format has a magic number.

use super::cursor::Cursor;
use super::{HEADER_BYTES, Layout, RANKS, rank_log};
use crate::Error;
use crate::record::Header;
use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use zerocopy::IntoBytes;

/// How far into a file with a damaged start the first good record may lie.
const START_BYTES: usize = 8192;

pub struct Input {
    pub path: PathBuf,
    pub length: u64,
    /// Its device and inode.
    identity: (u64, u64),
    /// Present in a merged file.
    pub layout: Option<Layout>,
    /// Its good records, once they are counted.
    pub records: u64,
}

/// Opens each file once, however often it is named. A folder stands for its `.irlog` files in rank order, or for
/// its `.rlog` files if it has none, so that a merged copy is not counted again.
pub fn inputs(paths: &[impl AsRef<Path>]) -> Result<Vec<Input>, Error> {
    let (mut inputs, mut seen) = (Vec::new(), HashSet::new());
    for path in paths.iter().map(AsRef::as_ref) {
        for file in if path.is_dir() { traces_in(path)? } else { vec![path.into()] } {
            inputs.extend(Some(Input::open(file)?).filter(|input| seen.insert(input.identity)));
        }
    }
    Ok(inputs)
}

fn traces_in(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(Error::at(folder))?;
    let is = |file: &Path, extension: &str| file.extension().is_some_and(|its| its == extension);
    let extension =
        ["irlog", "rlog"].into_iter().find(|extension| files.iter().any(|file| is(file, extension)));
    let extension =
        extension.ok_or(Error::NotATrace(folder.into(), "the folder has no .irlog or .rlog file"))?;
    files.retain(|file| is(file, extension));
    // Shorter names first puts log2 before log10.
    files.sort_by(|a, b| (a.as_os_str().len(), a).cmp(&(b.as_os_str().len(), b)));
    Ok(files)
}

impl Input {
    fn open(path: PathBuf) -> Result<Self, Error> {
        let metadata = fs::metadata(&path).map_err(Error::at(&path))?;
        if !metadata.is_file() {
            return Err(Error::NotATrace(path, "it is not a regular file, so it cannot be read twice"));
        }
        let length = metadata.len();
        let merged = is_merged(&path, Cursor::new(&path, 0..length, START_BYTES).peek(START_BYTES)?);
        let merged = merged.map_err(|why| Error::NotATrace(path.clone(), why))?;
        let layout = merged.then(|| Layout::read(&path, length)).transpose()?;
        Ok(Self { path, length, identity: (metadata.dev(), metadata.ino()), layout, records: u64::MAX })
    }

    pub fn is(&self, file: &Metadata) -> bool {
        self.identity == (file.dev(), file.ino())
    }
}

fn is_merged(path: &Path, start: &[u8]) -> Result<bool, &'static str> {
    const MERGED: Header = Header { kind: RANKS, length: 8 };
    let first = &start[..start.len().min(HEADER_BYTES)];
    let swapped =
        |header: &Header| [header.kind, header.length].map(i32::to_be_bytes).as_flattened() == first;
    if start.iter().all(|&byte| byte == 0) {
        // A rank that was killed before its first record leaves only its file's name to go by.
        match path.extension().and_then(|extension| extension.to_str()) {
            Some(extension @ ("irlog" | "rlog")) => Ok(extension == "rlog"),
            _ => Err("it is empty"),
        }
    } else if MERGED.as_bytes().starts_with(first) {
        Ok(true)
    } else if rank_log::HEADERS.iter().chain([&MERGED]).any(swapped) {
        Err("it comes from a big-endian machine, and only little-endian files are read")
    } else if rank_log::may_be_header(first) || has_records(start) {
        Ok(false)
    } else {
        Err("it starts with neither a record nor a section")
    }
}

/// Whether two whole headers follow each other somewhere, which other files are very unlikely to show.
fn has_records(start: &[u8]) -> bool {
    let followed = |bytes: &[u8]| !bytes.starts_with(Header::END.as_bytes()) && rank_log::resumes(bytes);
    start.windows(rank_log::LOOKAHEAD_BYTES).any(followed)
}
