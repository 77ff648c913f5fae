//! What stops a tool, and what it works around.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// Why a tool stopped. An existing output file is then as it was.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// This file could not be read or written.
    File(PathBuf, io::Error),
    /// The caller's writer failed.
    Output(io::Error),
    /// This input is no trace, for this reason.
    NotATrace(PathBuf, &'static str),
    /// This output would replace a trace.
    WouldReplace(PathBuf),
    /// The inputs differ from when they were opened.
    Changed,
    /// These contents do not fit in a section of a merged file.
    SectionTooLarge(String),
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::File(path.into(), error)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path, error) => write!(f, "{}: {error}", path.display()),
            Self::Output(error) => write!(f, "cannot write the output: {error}"),
            Self::NotATrace(path, why) => write!(f, "{} is not an RLOG trace: {why}", path.display()),
            Self::WouldReplace(path) => {
                write!(f, "{} is an input or a rank's log; choose another output file", path.display())
            }
            Self::Changed => write!(f, "the trace changed while it was read; copy it, or let its job end"),
            Self::SectionTooLarge(what) => write!(
                f,
                "{what} pass the 2 GiB that a section of an .rlog file can hold; \
                 export and report read the ranks' logs directly and have no such limit"
            ),
        }
    }
}

impl std::error::Error for Error {}

/// What is wrong at one place in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Problem {
    /// A rank's log has no end record.
    Unfinished,
    /// The file ends inside a record or a section, or before a section that it promises.
    Truncated,
    /// This many bytes were skipped.
    Damaged(u64),
    /// Records follow the end record. They are kept.
    PastEnd,
    /// The first of this many further problems, which are not listed.
    More(u64),
}

/// Something that a tool worked around.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// A file has a problem at a byte offset.
    File(PathBuf, u64, Problem),
    /// Two files hold events of this rank.
    RankTwice(i32, [PathBuf; 2]),
    /// The lowest and highest rank of the communicator records, and of the events, differ.
    Communicators([i32; 2], [i32; 2]),
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path, offset, problem) => {
                write!(f, "{}: offset {offset}: ", path.display())?;
                match problem {
                    Problem::Unfinished => write!(
                        f,
                        "no end record: the rank was killed or is still running, or the file is truncated"
                    ),
                    Problem::Truncated => write!(f, "the file is truncated; earlier records are kept"),
                    Problem::Damaged(bytes) => write!(f, "skipped {bytes} damaged bytes"),
                    Problem::PastEnd => write!(f, "records follow the end record; they are kept"),
                    Problem::More(count) => write!(f, "{count} more problems from here on"),
                }
            }
            Self::RankTwice(rank, [first, second]) => write!(
                f,
                "{} and {} both hold rank {rank}; are two runs mixed?",
                first.display(),
                second.display()
            ),
            Self::Communicators([low, high], [first, last]) => write!(
                f,
                "communicator records name ranks {low} to {high}, but events name ranks {first} to {last}"
            ),
        }
    }
}
