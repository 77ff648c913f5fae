//! The job's control plane: one service thread for each rank, and connections between those threads.
//!
//! A connection is made when a rank first needs a peer. Drivers send [`Note`]s over it to set up their own
//! paths, and their [`Agent`]s answer on the service thread, so setting up never waits for an application
//! to poll. A connection that closes without a goodbye, or is refused, is a death. Deaths and aborts are
//! passed on over all connections; the start-up barrier leaves those joining the whole job, so every rank
//! hears of them.
//!
//! | Module | Job |
//! |---|---|
//! | `card`, `roster` | Meeting at start-up, and learning where each rank is |
//! | `greeter`, `greeting`, `connection` | Calling and being called, on local sockets and over TCP |
//! | `service` | Open connections, deaths and aborts |
//! | `port`, `switchboard`, `directory`, `note` | What endpoints and their drivers see |

mod card;
mod connection;
mod directory;
#[cfg(fuzzing)]
pub mod fuzzing;
mod greeter;
mod greeting;
mod mailbox;
mod note;
mod port;
mod roster;
mod service;
mod switchboard;

pub(crate) use directory::NAMED_PEERS_MAX;
pub(crate) use mailbox::Mailbox;
pub(crate) use note::{Note, Topic};
pub(crate) use port::Port;
pub(crate) use service::Exit;
pub(crate) use switchboard::{Agent, lock};

use crate::bootstrap::Bootstrap;
use crate::error::{Doing, StartError};
use crate::pmi::Pmi;
use crate::settings::Settings;
use crate::system::spawn_quietly;
use card::Contacts;
use service::{Command, Desk, Service};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;

/// The owner of the service thread.
pub(crate) struct Mesh {
    port: Port,
    desk: Arc<Desk>,
    unstarted: Option<Service>,
    thread: Option<JoinHandle<()>>,
}

impl Mesh {
    /// Listens, and meets the other ranks.
    pub fn new(
        bootstrap: &mut dyn Bootstrap,
        settings: Result<&Settings, StartError>,
    ) -> Result<Self, StartError> {
        let (contacts, listeners) = Contacts::exchange(bootstrap, settings.clone())?;
        let desk = Arc::new(Desk::new()?);
        let port = Port::first(contacts.roster.clone(), Some(desk.clone()))?;
        let greeter =
            greeter::Greeter::new(&contacts, settings?.silence_seconds, desk.waiter.clone(), listeners)?;
        let service = Service::new(contacts, greeter, desk.clone(), port.switchboard.clone());
        Ok(Self { port, desk, unstarted: Some(service), thread: None })
    }

    /// Has the service thread watch the launcher, and tell it how this rank ends.
    pub fn report_to(&mut self, pmi: Box<dyn Pmi>) -> Result<(), StartError> {
        self.unstarted.as_mut().map_or(Ok(()), |service| service.report_to(pmi))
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

    /// Finalizes PMI and stops the thread. Unless the job leaves `together`, peers see this rank as lost.
    pub fn finish(&mut self, together: bool) {
        self.stop(Command::Finish { goodbye: together, finalize: true });
        self.desk.is_leaving.store(together, Ordering::SeqCst);
    }

    fn stop(&mut self, command: Command) {
        match self.thread.take() {
            Some(thread) if !self.port.is_forked() => {
                self.port.command(command);
                let _ = thread.join();
                lock(&self.port.switchboard).leave();
            }
            // A forked child has no such thread, and leaves its parent's job alone.
            thread => std::mem::forget(thread),
        }
    }
}

impl Drop for Mesh {
    fn drop(&mut self) {
        self.stop(Command::Finish { goodbye: false, finalize: false });
        // An agent may hold a port, and so the switchboard that holds it.
        if !self.port.is_forked() {
            lock(&self.port.switchboard).close(0);
        }
    }
}
