//! Joining a job, and leaving it.

mod control;
mod exchange;
mod factory;
mod platform;

pub use control::Control;

use crate::StartError;
use crate::control::{ControlHandle, ControlPlane, Exit};
use crate::launch::bootstrap::Allgather;
use crate::launch::pmi;
use crate::settings::Settings;
use crate::sys::diagnostic::{report, warn};
use crate::sys::{limits, lineage};
use amring_core::{CollectiveConfig, Endpoint, Error, Rank};
use factory::Factory;
use std::fmt::Display;
use std::io::Write;
use std::ops::{Deref, DerefMut};
use std::process::ExitCode;
use std::sync::Arc;

/// This process's membership of a job. It dereferences to the rank's [`Endpoint`].
///
/// Dropping it without [`finalize`](Self::finalize) looks to the other ranks like this one's death.
pub struct Job {
    endpoint: Endpoint,
    control_plane: Option<ControlPlane>,
    control: ControlHandle,
}

/// Whether a launcher started this process as a rank. A process that a rank starts is none.
pub fn is_launched() -> bool {
    pmi::is_launched()
}

/// Runs `rank` as this process's part in a job, and then finalizes. An error is printed with the rank,
/// and gives a status of 1.
pub fn run<E: Display>(rank: impl FnOnce(&mut Endpoint) -> Result<(), E>) -> ExitCode {
    let mut job = match Job::join() {
        Ok(job) => job,
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "amring: {error}");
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
        Self::with_environment(Self::join_launcher)
    }

    /// As [`join`](Self::join), with settings of the caller's own.
    pub fn join_with(settings: &Settings) -> Result<Self, StartError> {
        Self::join_launcher(settings.check().map(|()| settings))
    }

    /// Makes a job of the processes in `group`, all of which call this, with the environment's settings. It never
    /// talks to a launcher, so a process may be in any number of such jobs.
    pub fn join_through(group: Allgather<'_>) -> Result<Self, StartError> {
        Self::with_environment(|settings| Self::join_group(group, settings))
    }

    /// As [`join_through`](Self::join_through), with settings of the caller's own.
    pub fn join_through_with(group: Allgather<'_>, settings: &Settings) -> Result<Self, StartError> {
        Self::join_group(group, settings.check().map(|()| settings))
    }

    /// A rank whose settings are bad still goes to meet the others, to tell them why there is no job.
    fn with_environment(
        join: impl FnOnce(Result<&Settings, StartError>) -> Result<Self, StartError>,
    ) -> Result<Self, StartError> {
        let (mut settings, warnings) = match Settings::from_environment() {
            Ok(read) => read,
            Err(error) => return join(Err(error)),
        };
        // A tool that a traced rank runs must not write into that rank's trace.
        if !settings.trace.is_empty() {
            if lineage::is_claimed(("trace", &settings.trace)) {
                settings.trace.clear();
            } else {
                lineage::claim(("trace", &settings.trace));
            }
        }
        let job = join(Ok(&settings))?;
        if job.rank() == Rank(0) {
            warnings.iter().for_each(|warning| warn(Rank(0), warning));
        }
        Ok(job)
    }

    fn join_launcher(settings: Result<&Settings, StartError>) -> Result<Self, StartError> {
        limits::raise_soft_limits();
        let Some(mut pmi) = pmi::connect()? else { return Self::start(None, settings?) };
        let mut control_plane = exchange::exchange(&mut *pmi, settings.clone())?;
        control_plane.report_to(pmi)?;
        Self::start(Some(control_plane), settings?)
    }

    fn join_group(
        mut group: Allgather<'_>,
        settings: Result<&Settings, StartError>,
    ) -> Result<Self, StartError> {
        group.check()?;
        limits::raise_soft_limits();
        pmi::claim_launchers();
        Self::start(Some(exchange::exchange(&mut group, settings.clone())?), settings?)
    }

    fn start(mut control_plane: Option<ControlPlane>, settings: &Settings) -> Result<Self, StartError> {
        let control = control_plane
            .as_ref()
            .map_or_else(ControlHandle::alone, |control_plane| Ok(control_plane.control()))?;
        let local_ranks = control.topology().local_ranks();
        let mut endpoint =
            Arc::new(Factory { settings: settings.clone(), local_ranks }).endpoint(control.clone())?;
        endpoint.enable_collectives(&CollectiveConfig::default())?;
        control_plane.as_mut().map(ControlPlane::start).transpose()?;
        crate::observe::begin(&mut endpoint, settings)?;
        endpoint.join()?;
        Ok(Self { endpoint, control_plane, control })
    }

    /// A handle by which other threads can wake this rank or end the job.
    pub fn control(&self) -> crate::Control {
        crate::Control { waker: self.endpoint.waker(), control: self.control.clone() }
    }

    /// Completes this rank's operations, serves its peers until every rank has called this, and leaves.
    ///
    /// If a rank has been lost, it leaves at once with that error, and counts as lost to those that remain.
    pub fn finalize(mut self) -> Result<(), Error> {
        self.control.begin_leaving();
        let left = self.endpoint.leave();
        self.finish(left)
    }

    /// As [`finalize`](Self::finalize), for a process that is about to exit: from now on no endpoint's
    /// memory is given back, so other threads and exit hooks may go on using the segments.
    ///
    /// It also waits for ranks that leave by [`Control::exit`](crate::Control::exit), even from inside a collective.
    pub fn finalize_for_exit(mut self) -> Result<(), Error> {
        crate::sys::keep_memory();
        self.control.begin_leaving();
        let left = match self.endpoint.leave() {
            Err(Error::PeerLost(rank)) if self.control.has_stopped(rank) => {
                self.await_dismissal(Exit::Serving)
            }
            // The others either fail from the same mismatch, or are exiting from a signal handler.
            Err(Error::Mismatch) => self.await_dismissal(Exit::Stopped),
            left => left,
        };
        self.finish(left)
    }

    fn await_dismissal(&mut self, exit: Exit) -> Result<(), Error> {
        self.control.begin_exit(exit);
        loop {
            match self.endpoint.wait_until(|_| self.control.is_dismissed()) {
                Err(Error::PeerLost(rank)) if self.control.has_stopped(rank) => {}
                ended => return ended,
            }
        }
    }

    fn finish(mut self, left: Result<(), Error>) -> Result<(), Error> {
        if let Some(control_plane) = &mut self.control_plane {
            control_plane.finish(!matches!(left, Err(Error::PeerLost(_) | Error::Mismatch)));
        }
        left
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
