//! Failures of the host, each with the call that failed and what to do about it.

use rustix::process::{Resource, getrlimit};
use std::{fmt, io};

/// Why a job could not be started, or a connection made.
#[derive(Clone)]
pub struct StartError(String);

impl StartError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

const MEMORY_REMEDY: &str = "; ask for less, or raise `ulimit -v` and `ulimit -d`";

/// Names what was being done when a system call failed.
pub(crate) trait Doing<T> {
    fn doing(self, what: impl fmt::Display) -> Result<T, StartError>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, what: impl fmt::Display) -> Result<T, StartError> {
        self.map_err(|error| {
            let error: io::Error = error.into();
            let remedy = match error.raw_os_error() {
                Some(libc::EMFILE) => format!(
                    "; the limit is {} descriptors, and a rank needs up to 3 for each peer and the launcher 4 for \
                     each rank: raise it with `ulimit -n`",
                    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
                ),
                Some(libc::ENOMEM) => MEMORY_REMEDY.into(),
                Some(libc::EAGAIN) => "; a thread or a process needs room under `ulimit -u` and `ulimit -v`".into(),
                _ => String::new(),
            };
            StartError(format!("could not {what}: {error}{remedy}"))
        })
    }
}

impl From<amring_core::Error> for StartError {
    fn from(error: amring_core::Error) -> Self {
        let is_memory = error == amring_core::Error::Exhausted(amring_core::Resource::Memory);
        Self(format!("could not start: {error}{}", if is_memory { MEMORY_REMEDY } else { "" }))
    }
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The same as `Display`, since this is what a `main` that returns it prints.
impl fmt::Debug for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for StartError {}
