//! Seeing inside a job on a host: variables that other processes can read, trace files, and the log.
//!
//! Variables and traces themselves are in [`pvar`] and [`rlog`](crate::rlog).

mod align;
mod boards;
mod clock;
mod file;

pub use crate::sys::diagnostic::set_log_level;
pub use crate::sys::monotonic_nanoseconds;
pub use boards::{Board, boards};
pub use file::prepare_trace_folder;
pub use log::LevelFilter;

use crate::settings::Settings;
use crate::sys::diagnostic::log;
use crate::sys::error::{Doing, StartError};
use crate::sys::{SharedMemory, random};
use amring_core::{Collective, Endpoint, Error, Operator, Rank, Reduction, Team, pvar};
use file::TraceFile;
use log::Level;
use std::path::Path;

/// Gives a new endpoint its variables, in a memory file that [`boards`] can find.
pub(crate) fn publish(endpoint: &mut Endpoint, number: u32) -> Result<(), StartError> {
    let config = pvar::Config::default();
    match SharedMemory::create(boards::FILE_NAME, endpoint.board_bytes(&config)) {
        Ok((memory, file)) => endpoint.enable_variables_in(&config, memory.span(), (memory, file))?,
        // A sandbox may forbid memory files. The variables are then only the process's own to read.
        Err(_) => endpoint.enable_variables(&config)?,
    }
    endpoint.variables().map_err(Error::from)?.identify(0, number);
    Ok(())
}

/// The greatest of each word over all ranks.
fn greatest<const N: usize>(endpoint: &mut Endpoint, mut words: [u64; N]) -> Result<[u64; N], Error> {
    endpoint.run(Team::WORLD, Collective::allreduce(&mut words, Reduction::of::<u64>(Operator::Max)))?;
    Ok(words)
}

/// Names the job, and starts its trace if it has one. Every rank calls this just before it joins, so no
/// handler is needed yet.
pub(crate) fn begin(endpoint: &mut Endpoint, settings: &Settings) -> Result<(), StartError> {
    set_log_level(settings.log);
    let (rank, traced) = (endpoint.rank(), !settings.trace.is_empty());
    let folder = Path::new(&settings.trace);
    // Every rank looks at the folder before any makes its file there.
    let prepared = if traced { prepare_trace_folder(folder) } else { Ok(()) };
    let own_id = if rank == Rank(0) { u32::from_le_bytes(random().doing("name the job")?).max(1) } else { 0 };
    let [job, any_traced, any_untraced, refused] =
        greatest(endpoint, [own_id.into(), traced.into(), (!traced).into(), prepared.is_err().into()])?;
    endpoint.variables().map_err(Error::from)?.identify(job, 0);
    let (size, process) = (endpoint.size(), std::process::id());
    log(Level::Info, rank, format_args!("is process {process} of job {job:08x}, whose size is {size}"));
    prepared?;
    if any_traced != 0 && any_untraced != 0 {
        return Err(StartError::new("AMRING_TRACE is set on some ranks only; set it on all or on none"));
    }
    if refused != 0 {
        return Err(StartError::new(ELSEWHERE));
    }
    if traced { start_trace(endpoint, folder) } else { Ok(()) }
}

const ELSEWHERE: &str = "another rank could not start its trace";

fn start_trace(endpoint: &mut Endpoint, folder: &Path) -> Result<(), StartError> {
    let (rank, clock) = (endpoint.rank(), align::job_clock(endpoint)?);
    log(Level::Debug, rank, format_args!("times its trace by {clock:?}"));
    // The rank may have changed its directory by the time that it creates another endpoint.
    let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.into());
    let file = TraceFile::create(&folder, rank, rank, clock);
    let refused = greatest(endpoint, [file.is_err().into()]);
    let file = file?;
    if refused != Ok([0]) {
        file.discard();
        return Err(refused.map_or_else(Into::into, |_| StartError::new(ELSEWHERE)));
    }
    log(Level::Info, rank, format_args!("traces to {}", file.path().display()));
    Ok(endpoint.start_trace(file)?)
}
