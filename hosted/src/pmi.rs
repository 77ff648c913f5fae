//! The client of PMI-1, the line protocol by which a launcher tells ranks of each other.

use crate::error::{Doing, StartError};
use crate::system::adopt_socket;
use amring_core::Rank;
use rustix::net::{SendFlags, send};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};

/// Slurm takes each request in one read of this many bytes.
pub(crate) const LINE_BYTES_MAX: usize = 1024;
/// A value's bytes in one key, before they double as hex.
const CHUNK_BYTES: usize = 256;
/// The key that a rank puts when it ends the job, which lets `amring run` name it as the cause.
pub(crate) const ABORT_KEY: &str = "amring-abort";

/// The value of a line's field. It is split at the first `=`, and fields that we do not know are ignored.
pub(crate) fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_ascii_whitespace().find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
}

fn number(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.parse().ok()
}

/// A variable by which a launcher that we cannot talk to says that this is one of several ranks.
fn foreign_launcher() -> Option<&'static str> {
    let sizes = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];
    let several = sizes.into_iter().find(|size| number(size).is_some_and(|size| size > 1));
    several.or(["PMI_PORT", "PMIX_RANK"].into_iter().find(|name| std::env::var_os(name).is_some()))
}

pub(crate) fn is_launched() -> bool {
    std::env::var_os("PMI_FD").is_some() || foreign_launcher().is_some()
}

pub(crate) struct Pmi {
    pub rank: Rank,
    pub size: u32,
    /// How many ranks share this host, or else the job's size.
    pub local_ranks: u32,
    socket: BufReader<File>,
    store: String,
}

impl Pmi {
    /// `None` if no launcher started this process.
    pub fn connect() -> Result<Option<Self>, StartError> {
        static TAKEN: AtomicBool = AtomicBool::new(false);
        if !is_launched() {
            return Ok(None);
        }
        let (Some(descriptor), Some(rank), Some(size)) =
            (number("PMI_FD"), number("PMI_RANK"), number("PMI_SIZE"))
        else {
            return Err(StartError::new(format!(
                "{} is set, so a launcher started this process, but it gave no usable PMI_FD, PMI_RANK and \
                 PMI_SIZE; use `amring run`, `srun --mpi=pmi2` or MPICH's `mpiexec`",
                foreign_launcher().unwrap_or("PMI_FD")
            )));
        };
        if TAKEN.swap(true, Ordering::Relaxed) {
            return Err(StartError::new("a process joins its launcher's job only once"));
        }
        let socket =
            adopt_socket(descriptor as i32).doing("take the launcher's socket, which PMI_FD names")?;
        let local_ranks = number("MPI_LOCALNRANKS").unwrap_or(size);
        let mut pmi = Self {
            rank: Rank(rank),
            size,
            local_ranks,
            socket: BufReader::new(socket.into()),
            store: String::new(),
        };
        pmi.ask("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        pmi.store = field(&pmi.ask("get_my_kvsname", "my_kvsname")?, "kvsname").unwrap_or_default().into();
        Ok(Some(pmi))
    }

    fn tell(&mut self, command: &str) -> Result<(), StartError> {
        let line = format!("cmd={command}\n");
        rustix::io::retry_on_intr(|| send(&*self, line.as_bytes(), SendFlags::NOSIGNAL))
            .doing("write to the launcher")?;
        Ok(())
    }

    fn ask(&mut self, command: &str, expected: &str) -> Result<String, StartError> {
        self.tell(command)?;
        let mut line = String::new();
        (&mut self.socket)
            .take(4 * LINE_BYTES_MAX as u64)
            .read_line(&mut line)
            .doing("read from the launcher")?;
        if field(&line, "cmd") == Some(expected) && field(&line, "rc").is_none_or(|code| code == "0") {
            return Ok(line);
        }
        let command = command.split(' ').next().unwrap_or_default();
        Err(StartError::new(match line.trim() {
            "" => format!("the launcher went away during {command}"),
            line => format!("the launcher answered {command} with {line:?}"),
        }))
    }

    /// Peers can get the value after the next barrier. Each key is put once.
    pub fn put(&mut self, key: &str, value: &[u8]) -> Result<(), StartError> {
        // A short chunk ends the value. The `x` keeps it from being empty, which Hydra cannot parse.
        for index in 0..=value.len() / CHUNK_BYTES {
            let chunk = &value[index * CHUNK_BYTES..value.len().min((index + 1) * CHUNK_BYTES)];
            self.ask(
                &format!("put kvsname={} key={key}-{index} value=x{}", self.store, hex::encode(chunk)),
                "put_result",
            )?;
        }
        Ok(())
    }

    pub fn get(&mut self, key: &str) -> Result<Vec<u8>, StartError> {
        let mut value = Vec::new();
        for index in 0.. {
            let line = self.ask(&format!("get kvsname={} key={key}-{index}", self.store), "get_result")?;
            let chunk = field(&line, "value").and_then(|text| hex::decode(text.strip_prefix('x')?).ok());
            let chunk = chunk
                .ok_or_else(|| StartError::new(format!("the launcher's value for {key} is not ours")))?;
            value.extend(&chunk);
            if chunk.len() < CHUNK_BYTES {
                break;
            }
        }
        Ok(value)
    }

    /// It cannot be abandoned, so it serves start-up only.
    pub fn barrier(&mut self) -> Result<(), StartError> {
        self.ask("barrier_in", "barrier_out").map(|_| ())
    }

    pub fn finalize(&mut self) -> Result<(), StartError> {
        self.ask("finalize", "finalize_ack").map(|_| ())
    }

    /// Has the launcher kill the job. Output that ranks have not yet written is lost.
    pub fn abort(&mut self, status: u8) {
        let _ = self.tell(&format!("abort exitcode={status}"));
    }
}

impl AsFd for Pmi {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.get_ref().as_fd()
    }
}
