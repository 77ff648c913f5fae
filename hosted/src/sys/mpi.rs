//! The MPI library that may share this process.
#![allow(unsafe_code)]

/// How far the process's MPI library has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mpi {
    /// There is none in view.
    Absent,
    NotStarted,
    Running,
    Finalized,
}

pub(crate) fn mpi() -> Mpi {
    let ask = |name: &str| {
        let (process, mut flag) = (libloading::os::unix::Library::this(), 0);
        // SAFETY: both functions have that prototype in every MPI, and may be called at any time on any thread.
        unsafe { process.get::<unsafe extern "C" fn(*mut i32) -> i32>(name).ok()?(&raw mut flag) };
        Some(flag != 0)
    };
    match (ask("MPI_Initialized"), ask("MPI_Finalized")) {
        (_, Some(true)) => Mpi::Finalized,
        (Some(true), _) => Mpi::Running,
        (Some(false), _) => Mpi::NotStarted,
        (None, _) => Mpi::Absent,
    }
}

impl Mpi {
    pub fn has_started(self) -> bool {
        matches!(self, Self::Running | Self::Finalized)
    }
}
