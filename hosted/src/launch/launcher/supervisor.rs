//! The launcher's one loop: it watches each rank's exit, PMI socket and output, and decides the job's fate.

use super::output::{Flow, Outlet};
use super::process::{Process, receive};
use super::server::{Response, Server};
use super::{Failure, Launch, signals};
use crate::launch::pmi::LINE_BYTES_MAX;
use crate::sys::error::StartError;
use crate::sys::waiter::Waiter;
use amring_core::Rank;
use libc::{SIGKILL, SIGTERM};
use rustix::net::{SendFlags, send};
use std::collections::HashMap;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

/// From asking the ranks of a failed job to end, to killing them.
const GRACE: Duration = Duration::from_secs(1);
/// How long a terminal waits for the rest of a line.
const LINE_TIME: Duration = Duration::from_millis(40);
/// How often ranks that have no descriptor for their exit are looked at. Their sockets usually show it sooner.
const SWEEP_TIME: Duration = Duration::from_millis(100);
const SWEEP_SOON: Duration = Duration::from_millis(1);

/// A token is four times the rank, plus one of these or the index of a stream.
const PMI: usize = 2;
const EXIT: usize = 3;

struct Supervisor<'a> {
    keep_going: bool,
    is_foreground: bool,
    waiter: Waiter,
    server: Server,
    outlets: [Outlet<'a>; 2],
    processes: Vec<Process>,
    running: usize,
    /// Ranks in the order in which they began to end, until the launcher itself ends the job.
    ending: Vec<usize>,
    stopping: bool,
    /// When to ask the ranks of a failed job to end, and when to kill them.
    stop_at: Option<Instant>,
    kill_at: Option<Instant>,
    sweep_at: Option<Instant>,
    /// When to show the unfinished line of a rank's stream.
    held: HashMap<(usize, usize), Instant>,
}

pub(super) fn run(
    launch: &Launch,
    outlets: [Outlet<'_>; 2],
    is_foreground: bool,
) -> Result<Option<Failure>, StartError> {
    crate::sys::limits::raise_soft_limits();
    let ranks = launch.ranks as usize;
    let processors = launch.bind.sets(ranks)?;
    let mut supervisor = Supervisor {
        keep_going: launch.keep_going,
        is_foreground,
        waiter: Waiter::new()?,
        server: Server::new(ranks),
        outlets,
        processes: Vec::with_capacity(ranks),
        running: ranks,
        ending: Vec::new(),
        stopping: false,
        stop_at: None,
        kill_at: None,
        sweep_at: None,
        held: HashMap::new(),
    };
    for rank in 0..ranks {
        supervisor.add(Process::spawn(
            launch,
            rank,
            &supervisor.outlets,
            processors.get(rank).copied(),
            is_foreground,
        )?)?;
        // The job cannot have started, so there is nothing for its ranks to save.
        if let Some(signal) = signals::interrupt() {
            return Ok(Some(Failure::Interrupted(signal)));
        }
    }
    while supervisor.running > 0 || supervisor.is_wrapped_rank_interrupted() {
        supervisor.step();
    }
    Ok(supervisor.finish())
}

impl Supervisor<'_> {
    fn add(&mut self, process: Process) -> Result<(), StartError> {
        let rank = self.processes.len();
        let [stdout, stderr] = process.streams.each_ref().map(|stream| Some(stream.as_ref()?.source.as_fd()));
        let descriptors =
            [stdout, stderr, process.pmi.as_ref().map(AsFd::as_fd), process.exit.as_ref().map(AsFd::as_fd)];
        for (index, descriptor) in descriptors.into_iter().enumerate() {
            if let Some(descriptor) = descriptor {
                self.waiter.add(descriptor, (4 * rank + index) as u64)?;
            }
        }
        if process.exit.is_none() {
            self.sweep_at = Some(Instant::now());
        }
        if self.is_foreground {
            signals::set_target(rank, process.target);
        }
        self.processes.push(process);
        Ok(())
    }

    /// A signal ends a wrapper script at once, while the rank under it may still be acting on the signal.
    fn is_wrapped_rank_interrupted(&self) -> bool {
        signals::interrupt().is_some() && self.processes.iter().any(|process| process.pmi.is_some())
    }

    fn step(&mut self) {
        // A rank that has acted on a signal and exited is no reason to hurry the others.
        if !self.stopping && self.stop_at.is_none() && self.is_doomed() {
            self.stop_at = Some(Instant::now() + signals::grace_left().unwrap_or_default());
        }
        if signals::interrupt().is_some() {
            self.stop_at = None;
        } else if self.stop_at.take_if(|at| *at <= Instant::now()).is_some() {
            (self.stopping, self.kill_at) = (true, Some(Instant::now() + GRACE));
            self.signal(SIGTERM);
        }
        let deadlines = self.held.values().chain(&self.stop_at).chain(&self.kill_at).chain(&self.sweep_at);
        let timeout = deadlines.min().map(|at| at.saturating_duration_since(Instant::now()));
        for token in self.waiter.ready(timeout) {
            match (token as usize / 4, token as usize % 4) {
                (rank, PMI) => self.read_requests(rank),
                (rank, EXIT) => self.reap(rank),
                (rank, stream) => self.forward(rank, stream),
            }
        }
        let now = Instant::now();
        if self.kill_at.take_if(|at| *at <= now).is_some() {
            self.signal(SIGKILL);
        }
        if self.sweep_at.is_some_and(|at| at <= now) {
            self.sweep_at = Some(now + SWEEP_TIME);
            (0..self.processes.len()).for_each(|rank| self.reap(rank));
        }
        for ((rank, index), _) in self.held.extract_if(|_, at| *at <= now) {
            if let Some(stream) = &mut self.processes[rank].streams[index] {
                stream.show(rank, &mut self.outlets[index]);
            }
        }
    }

    fn signal(&mut self, signal: i32) {
        for (rank, process) in
            self.processes.iter_mut().enumerate().filter(|(_, process)| process.status.is_none())
        {
            // One that has left the job by itself gets the grace period to give its own status.
            if signal == SIGKILL || !self.ending.contains(&rank) || process.aborted.is_some() {
                signals::send(process.target, signal);
                process.signals.push(signal);
            }
        }
    }

    /// Whether the ranks that still run cannot, or should not, go on.
    fn is_doomed(&self) -> bool {
        self.ending.iter().any(|&rank| {
            let tolerated =
                (self.server.clients[rank].is_finalized() || self.keep_going) && self.server.in_barrier == 0;
            self.processes[rank].aborted.is_some() || (self.failure(rank).is_some() && !tolerated)
        })
    }

    fn failure(&self, index: usize) -> Option<Failure> {
        let (rank, process, client) =
            (Rank(index as u32), &self.processes[index], self.server.clients[index]);
        if let Some(status) = process.aborted {
            return (status != 0).then_some(Failure::Exited(rank, status));
        }
        let status = process.status?;
        match (status.code(), status.signal()) {
            (_, Some(signal)) if process.signals.contains(&signal) => {
                (process.has_left && !client.is_finalized()).then_some(Failure::Unfinalized(rank))
            }
            (_, Some(SIGKILL)) if signals::has_killed() => signals::interrupt().map(Failure::Interrupted),
            (_, Some(signal)) => Some(Failure::Killed(rank, signal)),
            (Some(0), _) => {
                let was_needed = (client.initialized && !client.is_finalized()) || self.server.in_barrier > 0;
                was_needed.then_some(Failure::Unfinalized(rank))
            }
            (code, _) => Some(Failure::Exited(rank, code.unwrap_or(1) as u8)),
        }
    }

    fn note_ending(&mut self, rank: usize) {
        self.processes[rank].has_left |= !self.stopping;
        self.give_place(rank);
    }

    /// A rank's peers may fail before the kernel has closed its PMI socket, so they say whom they lost.
    fn give_place(&mut self, rank: usize) {
        if !self.stopping && !self.ending.contains(&rank) {
            self.ending.push(rank);
        }
    }

    fn reap(&mut self, rank: usize) {
        let process = &mut self.processes[rank];
        if process.status.is_some() {
            return;
        }
        let Ok(Some(status)) = process.child.try_wait() else { return };
        process.status = Some(status);
        if let Some(exit) = process.exit.take() {
            self.waiter.remove(exit);
        }
        self.running -= 1;
        // Its last request may be an abort.
        self.read_requests(rank);
        self.note_ending(rank);
        self.forget_if_gone(rank);
    }

    /// Its id may be given to another process once it is reaped and nothing is left of its group.
    fn forget_if_gone(&self, rank: usize) {
        let process = &self.processes[rank];
        if self.is_foreground && process.status.is_some() && (process.pmi.is_none() || process.target > 0) {
            signals::set_target(rank, 0);
        }
        if self.is_foreground && rank == 0 && process.pmi.is_none() {
            signals::set_target(signals::WRAPPED, 0);
        }
    }

    fn read_requests(&mut self, rank: usize) {
        let process = &mut self.processes[rank];
        let Some(socket) = &process.pmi else { return };
        let mut buffer = [0; LINE_BYTES_MAX];
        match receive(socket, &mut buffer) {
            Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => {}
            Ok((bytes @ 1.., sender)) if process.request.len() < 4 * LINE_BYTES_MAX => {
                process.request.extend(&buffer[..bytes]);
                if let Some(sender) = sender
                    && sender != process.target
                {
                    signals::set_target(signals::WRAPPED, sender);
                }
            }
            _ => {
                self.waiter.remove(socket);
                process.pmi = None;
                self.forget_if_gone(rank);
                self.sweep_at = self.sweep_at.min(Some(Instant::now() + SWEEP_SOON));
                // This comes well before the exit of a rank that leaves the job and then cleans up.
                if self.server.clients[rank].initialized && !self.server.clients[rank].is_finalized() {
                    self.note_ending(rank);
                }
            }
        }
        while let Some(end) = self.processes[rank].request.iter().position(|&byte| byte == b'\n') {
            let line: Vec<u8> = self.processes[rank].request.drain(..=end).collect();
            match self.server.request(rank, &String::from_utf8_lossy(&line)) {
                Response::Wait => {}
                Response::Answer(answer) => self.answer(rank, &answer),
                Response::AnswerAll(answer) => {
                    (0..self.processes.len()).for_each(|rank| self.answer(rank, answer))
                }
                Response::Ending => self.note_ending(rank),
                Response::Lost(lost) => self.give_place(lost),
                Response::Abort(status) => {
                    self.note_ending(rank);
                    self.processes[rank].aborted = Some(status);
                }
            }
        }
    }

    /// A client reads each answer before it asks again, so its socket has room.
    fn answer(&self, rank: usize, answer: &str) {
        if let Some(socket) = &self.processes[rank].pmi {
            let _ =
                send(socket, format!("cmd={answer}\n").as_bytes(), SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
        }
    }

    fn forward(&mut self, rank: usize, index: usize) {
        let Some(stream) = &mut self.processes[rank].streams[index] else { return };
        match stream.forward(rank, &mut self.outlets[index]) {
            Flow::Closed => self.close_stream(rank, index),
            Flow::Held => drop(self.held.insert((rank, index), Instant::now() + LINE_TIME)),
            Flow::Data | Flow::Empty => {}
        }
        // As in a shell, a rank learns that nobody reads any more when it next writes.
        if self.outlets[index].error == Some(ErrorKind::BrokenPipe) {
            (0..self.processes.len()).for_each(|rank| self.close_stream(rank, index));
        }
    }

    fn close_stream(&mut self, rank: usize, index: usize) {
        if let Some(stream) = self.processes[rank].streams[index].take() {
            self.waiter.remove(&stream.source);
            stream.finish(rank, &mut self.outlets[index]);
        }
    }

    fn finish(mut self) -> Option<Failure> {
        for rank in 0..self.processes.len() {
            (0..2).for_each(|index| self.close_stream(rank, index));
        }
        let first = self.ending.iter().find_map(|&rank| self.failure(rank));
        let failure = first.or(self.outlets.iter().find_map(|outlet| outlet.error).map(Failure::Output));
        if failure.is_some() {
            let is_one_terminal = self.outlets[0].is_same_terminal(&self.outlets[1]);
            self.outlets[usize::from(!is_one_terminal)].end_line();
        }
        failure
    }
}
