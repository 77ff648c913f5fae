//! Joining a job, and leaving it.

use crate::StartError;
use crate::diagnostic::{report, warn};
use crate::factory::Factory;
use crate::mesh::{Mesh, Port, decline};
use crate::pmi;
use crate::settings::Settings;
use amring_core::{CollectiveConfig, Endpoint, Error, Rank};
use std::fmt::Display;
use std::ops::{Deref, DerefMut};
use std::process::ExitCode;
use std::sync::Arc;

/// This process's membership of a job. It dereferences to the rank's [`Endpoint`].
///
/// Dropping it without [`finalize`](Self::finalize) looks to the other ranks like this one's death.
pub struct Job {
    endpoint: Endpoint,
    mesh: Option<Mesh>,
    port: Port,
}

/// Whether a launcher started this process as a rank.
pub fn is_launched() -> bool {
    pmi::is_launched()
}

/// Runs `rank` as this process's part in a job, and then finalizes. An error is printed with the rank,
/// and gives a status of 1.
pub fn run<E: Display>(rank: impl FnOnce(&mut Endpoint) -> Result<(), E>) -> ExitCode {
    let mut job = match Job::join() {
        Ok(job) => job,
        Err(error) => {
            eprintln!("amring: {error}");
            return ExitCode::FAILURE;
        }
    };
    let me = job.rank();
    let result = match rank(&mut job) {
        Ok(()) => job.finalize().map_err(|error| report(me, format_args!("could not finalize: {error}"))),
        Err(error) => {
            report(me, error);
            Err(())
        }
    };
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

impl Job {
    /// Joins the job of the launcher that started this process, with the environment's settings, and
    /// returns once every rank has. Without a launcher, the job has one rank.
    pub fn join() -> Result<Self, StartError> {
        let (settings, warnings) = Settings::from_environment().inspect_err(decline)?;
        let job = Self::join_with(&settings)?;
        warnings.iter().filter(|_| job.rank() == Rank(0)).for_each(|warning| warn(Rank(0), warning));
        Ok(job)
    }

    /// As [`join`](Self::join), with settings of the caller's own.
    pub fn join_with(settings: &Settings) -> Result<Self, StartError> {
        settings.check()?;
        let mut mesh = pmi::connect()?.map(|pmi| Mesh::new(pmi, settings)).transpose()?;
        let port = mesh.as_ref().map_or_else(Port::alone, |mesh| Ok(mesh.port()))?;
        let local_ranks = port.roster().local_ranks();
        let mut endpoint =
            Arc::new(Factory { settings: settings.clone(), local_ranks }).endpoint(port.clone())?;
        endpoint.enable_collectives(&CollectiveConfig::default())?;
        mesh.as_mut().map(Mesh::start).transpose()?;
        crate::observe::begin(&mut endpoint, settings)?;
        endpoint.join()?;
        Ok(Self { endpoint, mesh, port })
    }

    /// A handle by which other threads can wake this rank or end the job.
    pub fn control(&self) -> crate::Control {
        crate::Control { waker: self.endpoint.waker(), port: self.port.clone() }
    }

    /// Completes this rank's operations, serves its peers until every rank has called this, and leaves.
    ///
    /// If a rank has been lost, it leaves at once with that error, and counts as lost to those that remain.
    pub fn finalize(mut self) -> Result<(), Error> {
        self.mesh.iter().for_each(Mesh::begin_leaving);
        let result = self.endpoint.leave();
        let together = !matches!(result, Err(Error::PeerLost(_) | Error::Mismatch));
        self.mesh.iter_mut().for_each(|mesh| mesh.finish(together));
        result
    }

    /// As [`finalize`](Self::finalize), for a process that is about to exit: from now on no endpoint's
    /// memory is given back, so other threads and exit hooks may go on using the segments.
    pub fn finalize_for_exit(self) -> Result<(), Error> {
        crate::system::keep_memory();
        self.finalize()
    }
}

impl Deref for Job {
    type Target = Endpoint;

    #[inline]
    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl DerefMut for Job {
    #[inline]
    fn deref_mut(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }
}

impl std::borrow::Borrow<Endpoint> for Job {
    fn borrow(&self) -> &Endpoint {
        self
    }
}

impl std::borrow::BorrowMut<Endpoint> for Job {
    fn borrow_mut(&mut self) -> &mut Endpoint {
        self
    }
}
