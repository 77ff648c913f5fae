//! The client of PMI-1, a protocol of one line each way.

use super::{Notice, Pmi, TAKES_NOTICES, number, relay, unusable};
use crate::launch::bootstrap::Bootstrap;
use crate::sys::error::{Doing, StartError};
use crate::sys::{Mpi, at_very_exit, mpi, peer_of, share_descriptor, sleep_on, unread_by_peer};
use amring_core::Rank;
use rustix::io::Errno;
use rustix::net::{SendFlags, send};
use rustix::process::{Pid, test_kill_process};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Slurm takes each request in one read of this many bytes.
pub(crate) const LINE_BYTES_MAX: usize = 1024;
/// A value's bytes in one key. Doubled as hex, they leave room in a line for the longest store name.
const CHUNK_BYTES: usize = 340;
const INIT: &str = "init pmi_version=1 pmi_subversion=1";
/// How long a launcher gets to answer a command that it may not understand.
const PATIENCE: Duration = Duration::from_secs(30);

/// The value of a line's field. It is split at the first `=`, and fields that we do not know are ignored.
pub(crate) fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_ascii_whitespace().find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
}

pub(super) struct Client {
    rank: Rank,
    size: u32,
    socket: BufReader<File>,
    store: String,
    round: u32,
    takes_notices: bool,
    /// `PMI_FD`, of which `socket` is a copy. It stays open, for MPI to use and perhaps to close.
    shared: Option<RawFd>,
    needs_relay: bool,
}

/// A client whose rank has left its job, and the process that it belongs to.
static UNFINALIZED: Mutex<Option<(u32, Client)>> = Mutex::new(None);

/// Sends the `finalize` that was put off. Launchers close the socket after it, so it has to be the process's last
/// use of PMI, and MPICH sends its own from an exit hook.
pub(crate) extern "C" fn finalize_before_exit() {
    let Some((process, mut client)) = UNFINALIZED.lock().unwrap_or_else(PoisonError::into_inner).take()
    else {
        return;
    };
    // While MPI is running, this exit is a failure that the launcher has to act on. The write fails if MPI has
    // finalized the channel already.
    if process == std::process::id() && mpi() != Mpi::Running && client.tell("finalize").is_ok() {
        // Hydra fails the job if it cannot deliver its answer.
        sleep_on([client.socket.get_ref().as_raw_fd()].into_iter(), Some(PATIENCE));
        let _ = rustix::net::recv(client.socket.get_ref(), &mut [0; 64], rustix::net::RecvFlags::DONTWAIT);
    }
}
at_very_exit!(finalize_before_exit);

impl Client {
    /// Shares the socket that `PMI_FD` names.
    pub fn inherit() -> Result<Self, StartError> {
        let (Some(descriptor), Some(rank), Some(size)) =
            (number("PMI_FD"), number("PMI_RANK"), number("PMI_SIZE"))
        else {
            return Err(unusable("PMI_FD", "PMI_RANK and PMI_SIZE"));
        };
        let descriptor = descriptor as RawFd;
        let socket = share_descriptor(descriptor).doing("take the launcher's socket, which PMI_FD names")?;
        let client = Self { rank: Rank(rank), size, shared: Some(descriptor), ..Self::on(socket) };
        let is_slurm =
            std::env::var_os("PMI_JOBID").is_some() && std::env::var_os("MPI_LOCALRANKID").is_none();
        if is_slurm { client.initialized_at_most_once() } else { client.initialized() }
    }

    /// Connects to `PMI_PORT`, and learns the rank and the job's size there.
    pub fn dial() -> Result<Self, StartError> {
        // Each library would have a connection of its own, and Hydra keeps only one for a rank.
        if mpi() != Mpi::Absent {
            return Err(StartError::new(
                "under `mpiexec -pmi-port`, amring cannot share the launcher with MPI; leave that option out, or join \
                 through MPI's allgather",
            ));
        }
        let address = std::env::var("PMI_PORT").unwrap_or_default();
        let parts = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (Some((host, port)), Some(id)) = (parts, number("PMI_ID")) else {
            return Err(unusable("PMI_PORT", "HOST:PORT and PMI_ID"));
        };
        // This host's own name often resolves to nothing, or to the wrong address.
        let is_here = rustix::system::uname().nodename().to_bytes() == host.as_bytes();
        let socket = (is_here.then(|| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok()).flatten())
            .map_or_else(|| TcpStream::connect((host.trim_matches(['[', ']']), port)), Ok)
            .doing(format_args!("reach the launcher at {address}, which PMI_PORT names"))?;
        let mut client = Self::on(socket.into());
        client.ask(&format!("initack pmiid={id}"), "initack")?;
        let mut settings = String::new();
        for _ in ["size", "rank", "debug"] {
            settings += &client.answer("initack", "set")?;
        }
        let setting = |name| field(&settings, name).and_then(|value| value.parse().ok());
        let (rank, size) =
            setting("rank").zip(setting("size")).ok_or_else(|| unusable("PMI_PORT", "rank and size"))?;
        Self { rank: Rank(rank), size, ..client }.initialized()
    }

    fn on(socket: OwnedFd) -> Self {
        Self {
            rank: Rank(0),
            size: 0,
            socket: BufReader::new(socket.into()),
            store: String::new(),
            round: 0,
            takes_notices: false,
            shared: None,
            needs_relay: false,
        }
    }

    fn initialized(mut self) -> Result<Self, StartError> {
        let answer = self.ask(INIT, "response_to_init")?;
        self.takes_notices = field(&answer, TAKES_NOTICES).is_some();
        self.tell("get_my_kvsname")?;
        self.with_store()
    }

    fn with_store(mut self) -> Result<Self, StartError> {
        self.store =
            field(&self.answer("get_my_kvsname", "my_kvsname")?, "kvsname").unwrap_or_default().into();
        Ok(self)
    }

    /// For Slurm, which answers only the first `init` on a socket, and logs an error for a second. MPI may have
    /// sent the first, so the next command follows without waiting, and the first answer shows which it was.
    fn initialized_at_most_once(mut self) -> Result<Self, StartError> {
        let (socket, start) = (self.socket.get_ref().as_raw_fd(), Instant::now());
        if !mpi().has_started() {
            self.tell(INIT)?;
            // Slurm would take two lines in one read as one command.
            while unread_by_peer(self.socket.get_ref().as_fd()) > 0 && start.elapsed() < PATIENCE {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
        self.tell("get_my_kvsname")?;
        while !sleep_on([socket].into_iter(), Some(PATIENCE.saturating_sub(start.elapsed()))) {
            if start.elapsed() >= PATIENCE {
                return Err(StartError::new(format!("the launcher does not answer: {}", relay::REMEDY)));
            }
        }
        if self.socket.fill_buf().doing("read from the launcher")?.starts_with(b"cmd=response_to_init") {
            self.answer("init", "response_to_init")?;
            self.needs_relay = true;
        }
        self.with_store()
    }

    /// The fields that name one chunk of the value that `rank` has in this round.
    fn key(&self, rank: Rank, chunk: usize) -> String {
        format!("kvsname={} key=amring-{}-{rank}-{chunk}", self.store, self.round)
    }

    fn tell(&mut self, command: &str) -> Result<(), StartError> {
        let line = format!("cmd={command}\n");
        rustix::io::retry_on_intr(|| send(self.socket.get_ref(), line.as_bytes(), SendFlags::NOSIGNAL))
            .doing("write to the launcher")?;
        Ok(())
    }

    fn ask(&mut self, command: &str, expected: &str) -> Result<String, StartError> {
        self.tell(command)?;
        self.answer(command.split(' ').next().unwrap_or_default(), expected)
    }

    fn answer(&mut self, command: &str, expected: &str) -> Result<String, StartError> {
        let mut line = String::new();
        (&mut self.socket)
            .take(4 * LINE_BYTES_MAX as u64)
            .read_line(&mut line)
            .doing("read from the launcher")?;
        if line.ends_with('\n')
            && field(&line, "cmd") == Some(expected)
            && field(&line, "rc").is_none_or(|code| code == "0")
        {
            return Ok(line);
        }
        Err(StartError::new(match line.trim() {
            "" => format!("the launcher went away during {command}"),
            line => format!("the launcher answered {command} with {line:?}"),
        }))
    }
}

impl Bootstrap for Client {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn publish(&mut self, value: Option<&[u8]>) -> Result<(), StartError> {
        self.round += 1;
        if let Some(value) = value {
            // A short chunk ends the value. The `x` keeps it from being empty, which Hydra cannot parse.
            for index in 0..=value.len() / CHUNK_BYTES {
                let chunk =
                    hex::encode(&value[index * CHUNK_BYTES..value.len().min((index + 1) * CHUNK_BYTES)]);
                self.ask(&format!("put {} value=x{chunk}", self.key(self.rank, index)), "put_result")?;
            }
        }
        self.ask("barrier_in", "barrier_out").map(|_| ())
    }

    fn fetch(&mut self, rank: Rank) -> Result<Vec<u8>, StartError> {
        let mut value = Vec::new();
        for index in 0.. {
            let line = self.ask(&format!("get {}", self.key(rank, index)), "get_result")?;
            let chunk = field(&line, "value").and_then(|text| hex::decode(text.strip_prefix('x')?).ok());
            let chunk = chunk.ok_or_else(|| crate::launch::bootstrap::another_version(rank))?;
            value.extend(&chunk);
            if chunk.len() < CHUNK_BYTES {
                break;
            }
        }
        Ok(value)
    }

    fn is_replicated(&self) -> bool {
        false
    }
}

impl Pmi for Client {
    fn hand_over(&mut self) -> Result<(), StartError> {
        if let (Some(descriptor), true) = (self.shared, self.needs_relay) {
            relay::interpose(descriptor, self.socket.get_ref().try_clone().doing("copy a socket")?.into())?;
        }
        Ok(())
    }

    fn finalize(mut self: Box<Self>) -> Result<(), StartError> {
        if self.takes_notices {
            // If this fails, MPI has finalized for the whole process.
            let _ = self.tell("finalized");
        }
        *UNFINALIZED.lock().unwrap_or_else(PoisonError::into_inner) = Some((std::process::id(), *self));
        Ok(())
    }

    fn abort(&mut self, status: u8) {
        let _ = self.tell(&format!("abort exitcode={status}"));
    }

    fn notify(&mut self, notice: Notice) {
        if self.takes_notices {
            let _ = match notice {
                Notice::Ending => self.tell("ending"),
                Notice::Lost(rank) => self.tell(&format!("lost rank={rank}")),
            };
        }
    }

    fn lifeline(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.get_ref().as_fd())
    }

    fn is_launcher_alive(&self) -> bool {
        let Some(peer) = self.shared.and_then(|_| peer_of(self.socket.get_ref().as_raw_fd())) else {
            return false;
        };
        // From inside a PID namespace, the launcher cannot be seen.
        let Some(launcher) = Pid::from_raw(peer.pid) else { return mpi().has_started() };
        let status = std::fs::read_to_string(format!("/proc/{}/status", peer.pid)).unwrap_or_default();
        test_kill_process(launcher) != Err(Errno::SRCH) && !status.contains("\nState:\tZ")
    }
}

/// A client whose launcher gives these answers, and then no more.
#[cfg(any(test, fuzzing))]
fn answered(answers: impl AsRef<[u8]>) -> (Client, std::os::unix::net::UnixStream) {
    let (ours, mut theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    std::io::Write::write_all(&mut theirs, answers.as_ref()).unwrap();
    theirs.shutdown(std::net::Shutdown::Write).unwrap();
    (Client::on(ours.into()), theirs)
}

/// Takes a client through a job with these answers, for `tests/fuzz`.
#[cfg(fuzzing)]
pub fn pmi_client(answers: &[u8]) {
    let (client, _launcher) = answered(answers);
    // Nobody reads its requests.
    rustix::io::ioctl_fionbio(client.socket.get_ref(), true).unwrap();
    if let Ok(mut client) = client.initialized() {
        let _ = (client.publish(Some(&[7; 400])), client.fetch(Rank(0)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_was_cut_short_is_no_value() {
        for (answer, value) in
            [("cmd=get_result value=x0102\n", Some(vec![1, 2])), ("cmd=get_result value=x01", None)]
        {
            let (mut client, _launcher) = answered(answer);
            assert_eq!(client.fetch(Rank(0)).ok(), value);
        }
    }

    #[test]
    fn a_loss_is_told_only_to_a_launcher_that_takes_it() {
        for (offer, is_told) in [("", false), ("amring_takes_notices=1", true)] {
            let (client, launcher) = answered(format!("cmd=response_to_init {offer}\ncmd=my_kvsname\n"));
            client.initialized().unwrap().notify(Notice::Lost(Rank(3)));
            assert_eq!(std::io::read_to_string(launcher).unwrap().ends_with("cmd=lost rank=3\n"), is_told);
        }
    }
}
