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
mod port;
mod service;
mod switchboard;

pub(crate) use mailbox::Mailbox;
pub(crate) use note::{Note, Topic};
pub(crate) use port::Port;
pub(crate) use switchboard::Agent;

use crate::error::{Doing, StartError};
use crate::pmi::Pmi;
use crate::settings::Settings;
use crate::system::spawn_quietly;
use crate::waiter::Waiter;
use service::{Command, Service};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

/// The owner of the service thread.
pub(crate) struct Mesh {
    port: Port,
    leaving: Arc<AtomicBool>,
    unstarted: Option<Service>,
    thread: Option<JoinHandle<()>>,
}

impl Mesh {
    /// Listens, and meets the other ranks through the launcher.
    pub fn new(pmi: Pmi, settings: &Settings) -> Result<Self, StartError> {
        let waiter = Waiter::new()?;
        let commands = Arc::new(Mailbox::new(waiter.waker.clone()));
        let port = Port::first(pmi.rank, pmi.size, Some(commands.clone()))?;
        let leaving = Arc::new(AtomicBool::new(false));
        let service =
            Service::new(pmi, settings, waiter, commands, port.switchboard.clone(), leaving.clone())?;
        Ok(Self { port, leaving, unstarted: Some(service), thread: None })
    }

    /// The port of the rank's default endpoint.
    pub fn port(&self) -> Port {
        self.port.clone()
    }

    /// Starts the thread, once the default endpoint's drivers have their agents.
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
            Some(thread) if !self.port.is_forked() => {
                self.port.command(command);
                let _ = thread.join();
                switchboard::lock(&self.port.switchboard).leave();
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
