//! The job's control plane: one service thread for each rank, and connections between those threads.
//!
//! A connection is made when a rank first needs a peer. Drivers send [`ControlMessage`]s over it to set up their own
//! paths, and their [`ControlHandler`]s answer on the service thread, so setting up never waits for an application to
//! poll. A connection that closes without a goodbye, or is refused, is a death. Deaths and aborts are passed on over
//! all connections; the start-up barrier leaves those joining the whole job, so every rank hears of them.
//!
//! | Module | Job |
//! |---|---|
//! | `contacts`, `topology`, `addresses`, `interfaces` | Where each rank is, and how to reach it |
//! | `connector`, `handshake`, `connection` | Calling and being called, on local sockets and over TCP |
//! | `service` | Open connections, deaths, aborts and exits |
//! | `handle`, `registry`, `directory`, `message` | What endpoints and their drivers see |

mod addresses;
mod connection;
mod connector;
mod contacts;
mod directory;
#[cfg(fuzzing)]
pub mod fuzzing;
mod handle;
mod handshake;
mod interfaces;
mod message;
mod registry;
mod service;
mod topology;

pub(crate) use addresses::AddressTable;
pub(crate) use connection::{Address, Connection, Dialled, listen_locally};
pub(crate) use contacts::{Contacts, socket_name};
pub(crate) use directory::NAMED_PEERS_MAX;
pub(crate) use handle::ControlHandle;
pub(crate) use handshake::Key;
pub(crate) use interfaces::Interfaces;
pub(crate) use message::{ControlMessage, Topic};
pub(crate) use registry::ControlHandler;
pub(crate) use service::Exit;
pub(crate) use topology::{Locality, Run, Topology, runs};

use crate::launch::pmi::Pmi;
use crate::sys::error::{Doing, StartError};
use crate::sys::{lock, spawn_quietly};
use service::{Command, CommandQueue, Service};
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

/// What the service thread calls, with the status, before an abort ends the process.
pub(crate) static ON_ABORT: OnceLock<fn(u8)> = OnceLock::new();

/// The owner of the service thread.
pub(crate) struct ControlPlane {
    control: ControlHandle,
    queue: Arc<CommandQueue>,
    unstarted: Option<Service>,
    thread: Option<JoinHandle<()>>,
}

impl ControlPlane {
    pub fn new(
        contacts: Contacts,
        listeners: Vec<OwnedFd>,
        silence_seconds: u32,
    ) -> Result<Self, StartError> {
        let queue = Arc::new(CommandQueue::new()?);
        let control = ControlHandle::first(contacts.topology.clone(), Some(queue.clone()))?;
        let connector =
            connector::Connector::new(&contacts, silence_seconds, queue.waiter.clone(), listeners)?;
        let service = Service::new(contacts, connector, queue.clone(), control.registry.clone());
        Ok(Self { control, queue, unstarted: Some(service), thread: None })
    }

    /// Has the service thread watch the launcher, and tell it how this rank ends.
    pub fn report_to(&mut self, pmi: Box<dyn Pmi>) -> Result<(), StartError> {
        self.unstarted.as_mut().map_or(Ok(()), |service| service.report_to(pmi))
    }

    /// The handle of the rank's default endpoint.
    pub fn control(&self) -> ControlHandle {
        self.control.clone()
    }

    /// Starts the thread, once the default endpoint's drivers have their control handlers.
    pub fn start(&mut self) -> Result<(), StartError> {
        let service = self.unstarted.take();
        let work = || service.into_iter().for_each(Service::run);
        self.thread = Some(spawn_quietly("amring-service", work).doing("start the service thread")?);
        Ok(())
    }

    /// Finalizes PMI and stops the thread. Unless the job leaves `together`, peers see this rank as lost.
    pub fn finish(&mut self, together: bool) {
        self.stop(Command::Finish { goodbye: together, finalize: true });
        self.queue.is_leaving.store(together, Ordering::SeqCst);
    }

    fn stop(&mut self, command: Command) {
        match self.thread.take() {
            Some(thread) if !self.control.is_forked() => {
                self.control.command(command);
                let _ = thread.join();
                lock(&self.control.registry).leave();
            }
            // A forked child has no such thread, and leaves its parent's job alone.
            thread => std::mem::forget(thread),
        }
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        self.stop(Command::Finish { goodbye: false, finalize: false });
        // A control handler may hold a handle, and so the registry that holds it.
        if !self.control.is_forked() {
            lock(&self.control.registry).close(0);
        }
    }
}
