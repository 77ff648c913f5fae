//! Why a call on variables failed.

use core::fmt;

/// Each names the MPI_T error that it stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The endpoint has no registry: `MPI_T_ERR_NOT_INITIALIZED`.
    Disabled,
    /// The arguments break a rule, which the text states: `MPI_T_ERR_INVALID`.
    BadParameter(&'static str),
    /// No valid variable has that name and class: `MPI_T_ERR_INVALID_NAME`.
    NotFound,
    /// No valid variable has that index: `MPI_T_ERR_INVALID_INDEX`.
    InvalidIndex,
    /// The session was closed: `MPI_T_ERR_INVALID_SESSION`.
    InvalidSession,
    /// The handle was freed, or is another session's: `MPI_T_ERR_INVALID_HANDLE`.
    InvalidHandle,
    /// The handle's variable has been invalidated. The handle can only be freed.
    NotBound,
    /// The handle is continuous, or already in that state: `MPI_T_ERR_PVAR_NO_STARTSTOP`.
    NoStartStop,
    /// The variable is read-only: `MPI_T_ERR_PVAR_NO_WRITE`.
    NoWrite,
    /// The variable cannot be read and reset at once: `MPI_T_ERR_PVAR_NO_ATOMIC`.
    NoAtomic,
    /// Registering again would change a variable's shape beneath its handles.
    InUse,
    /// A table of the registry's [`Config`](super::Config) is full, which the text names: `MPI_T_ERR_MEMORY`.
    Exhausted(&'static str),
    /// A provider failed, with a code of its own.
    Provider(i32),
}

impl Error {
    fn text(self) -> &'static str {
        match self {
            Self::Disabled => "the endpoint's variables are not enabled",
            Self::BadParameter(text) | Self::Exhausted(text) => text,
            Self::NotFound => "there is no variable of that name and class",
            Self::InvalidIndex => "there is no valid variable at that index",
            Self::InvalidSession => "the session is not open",
            Self::InvalidHandle => "the handle was freed, or belongs to another session",
            Self::NotBound => "the handle's variable has been invalidated",
            Self::NoStartStop => "the handle is continuous, or already started or stopped",
            Self::NoWrite => "the variable is read-only",
            Self::NoAtomic => "the variable cannot be read and reset at once",
            Self::InUse => "the variable has handles, so its class, type, binding and count cannot change",
            Self::Provider(_) => "the variable's provider failed",
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Provider(code) => write!(f, "{} with code {code}", self.text()),
            _ => f.write_str(self.text()),
        }
    }
}

impl core::error::Error for Error {}

impl From<Error> for crate::Error {
    fn from(error: Error) -> Self {
        Self::Invalid(error.text())
    }
}
