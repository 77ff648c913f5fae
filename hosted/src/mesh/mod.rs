//! The job's control plane: one service thread for each rank, and connections between those threads.
//!
//! A connection is made when a rank first needs a peer. Drivers send [`Note`]s over it to set up their own
//! paths, and their [`Agent`]s answer on the service thread, so setting up never waits for an application
//! to poll. A connection that closes without a goodbye, or is refused, is a death. Deaths and aborts are
//! passed on over all connections; the start-up barrier leaves those joining the whole job, so every rank
//! hears of them.

mod card;
mod connection;
mod mailbox;
mod note;
mod service;

pub(crate) use mailbox::Mailbox;
pub(crate) use note::{Note, Topic};

use crate::error::{Doing, StartError};
use crate::pmi::Pmi;
use crate::settings::Settings;
use crate::system::spawn_quietly;
use crate::waiter::Waiter;
use amring_core::{Peer, Rank};
use service::{Command, Service};
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

/// The part of a driver that runs on the service thread.
pub(crate) trait Agent: Send {
    /// Takes a note on the driver's topic, and may answer it. An error ends the job.
    fn note(&mut self, from: Peer, note: Note) -> Result<Option<Note>, StartError>;

    /// The peer is gone.
    fn lost(&mut self, peer: Peer);
}

/// A way to ask the service thread for things. No call blocks, except the one that ends the job.
#[derive(Clone)]
pub(crate) struct Port {
    commands: Arc<Mailbox<Command>>,
    watched: HashSet<Rank>,
}

impl Port {
    /// Sends a note to the peer's agent for its topic, connecting first if need be.
    pub fn send(&self, to: Peer, note: Note) {
        self.commands.post(Command::Send(Rank(to.0), note));
    }

    /// Connects to `rank`, so that its death is noticed.
    pub fn watch(&mut self, rank: Rank) {
        if self.watched.insert(rank) {
            self.commands.post(Command::Watch(rank));
        }
    }

    /// Gives the peer up, and tells the job.
    pub fn cut_off(&self, peer: Peer) {
        self.commands.post(Command::CutOff(Rank(peer.0)));
    }

    /// Ends every rank with `status`.
    pub fn abort(&self, status: u8) -> ! {
        self.commands.post(Command::Abort(status));
        loop {
            std::thread::park();
        }
    }
}

/// The owner of the service thread.
pub(crate) struct Mesh {
    port: Port,
    leaving: Arc<AtomicBool>,
    unstarted: Option<Service>,
    thread: Option<JoinHandle<()>>,
    process: u32,
}

impl Mesh {
    /// Listens, and meets the other ranks through the launcher.
    pub fn new(pmi: Pmi, settings: &Settings) -> Result<Self, StartError> {
        let waiter = Waiter::new()?;
        let port = Port { commands: Arc::new(Mailbox::new(waiter.waker.clone())), watched: HashSet::new() };
        let leaving = Arc::new(AtomicBool::new(false));
        let service = Service::new(pmi, settings, waiter, port.commands.clone(), leaving.clone())?;
        Ok(Self { port, leaving, unstarted: Some(service), thread: None, process: std::process::id() })
    }

    pub fn port(&self) -> Port {
        self.port.clone()
    }

    /// Has `agent` take the notes on `topic`. Drivers do this before the mesh starts.
    pub fn serve(&mut self, topic: Topic, agent: Box<dyn Agent>) {
        if let Some(service) = &mut self.unstarted {
            service.agents.push((topic, agent));
        }
    }

    pub fn start(&mut self) -> Result<(), StartError> {
        let service = self.unstarted.take();
        let work = || service.into_iter().for_each(Service::run);
        self.thread = Some(spawn_quietly("amring-service", work).doing("start the service thread")?);
        Ok(())
    }

    /// From now on a peer that refuses a new connection may simply have finished.
    pub fn begin_leaving(&self) {
        self.leaving.store(true, Ordering::SeqCst);
    }

    /// Finalizes PMI and stops the thread. Unless the job leaves `together`, peers see this rank as lost.
    pub fn finish(&mut self, together: bool) {
        self.stop(Command::Finish { goodbye: together, finalize: true });
    }

    fn stop(&mut self, command: Command) {
        match self.thread.take() {
            Some(thread) if self.process == std::process::id() => {
                self.port.commands.post(command);
                let _ = thread.join();
            }
            // A forked child has no such thread, and leaves its parent's job alone.
            thread => std::mem::forget(thread),
        }
    }
}

impl Drop for Mesh {
    fn drop(&mut self) {
        self.stop(Command::Finish { goodbye: false, finalize: false });
    }
}
