//! One endpoint's way into the control plane.

use super::directory::Directory;
use super::message::{ControlMessage, Topic};
use super::registry::{ControlHandler, Registry};
use super::service::{Command, CommandQueue, Exit, HANDLERS};
use super::topology::Topology;
use crate::sys::diagnostic::report;
use crate::sys::error::{Doing, StartError};
use crate::sys::waiter::Waiter;
use crate::sys::{exit_now, lock};
use amring_core::{Error, Name, Peer, Rank, Resource};
use rustix::event::epoll::{self, EventData, EventFlags};
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// How long a rank that has finalized goes on delivering its last messages, and one that has not.
const LINGER: Duration = Duration::from_secs(10);
const LINGER_UNFINALIZED: Duration = Duration::from_millis(100);

/// An endpoint's drivers and platform each have a clone. No call blocks, except the one that ends the job.
#[derive(Clone)]
pub(crate) struct ControlHandle {
    directory: Arc<Directory>,
    pub(super) registry: Arc<Mutex<Registry>>,
    /// The service thread's, which a job with no launcher does without.
    queue: Option<Arc<CommandQueue>>,
    topology: Arc<Topology>,
    /// What the endpoint sleeps on.
    pub waiter: Arc<Waiter>,
    process: u32,
}

impl ControlHandle {
    /// The handle of the rank's default endpoint.
    pub(super) fn first(
        topology: Arc<Topology>,
        queue: Option<Arc<CommandQueue>>,
    ) -> Result<Self, StartError> {
        let mut registry = Registry::new(topology.me(), topology.size());
        Ok(Self {
            directory: registry.open()?,
            registry: Arc::new(Mutex::new(registry)),
            queue,
            topology,
            waiter: Arc::new(Waiter::new()?),
            process: std::process::id(),
        })
    }

    /// The handle of a job of one rank, with no launcher.
    pub fn alone() -> Result<Self, StartError> {
        Self::first(Arc::new(Topology::alone()), None)
    }

    /// The handle of a new endpoint of this rank.
    pub fn open(&self) -> Result<Self, StartError> {
        let waiter = Arc::new(Waiter::new()?);
        Ok(Self { directory: lock(&self.registry).open()?, waiter, ..self.clone() })
    }

    /// Frees the endpoint, and tells those that have talked to it.
    pub fn close(&self) {
        if !self.is_forked() {
            let contacts = lock(&self.registry).close(self.me().endpoint);
            contacts.into_iter().for_each(|name| self.route(name, ControlMessage::new(Topic::FREED, &())));
        }
    }

    /// Whether this is a forked child, which leaves its parent's job alone.
    pub fn is_forked(&self) -> bool {
        self.process != std::process::id()
    }

    /// The endpoint's own name.
    pub fn me(&self) -> Name {
        self.directory.me
    }

    /// How many ranks the job has. They are the first peers.
    pub fn size(&self) -> u32 {
        self.directory.size()
    }

    /// Where the ranks are.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Whether any rank is on another host. If not, nothing may listen on an outside address.
    pub fn spans_hosts(&self) -> bool {
        self.topology.far_rank().is_some()
    }

    /// How long a driver that is dropped may take to deliver what it has accepted.
    pub fn linger(&self) -> Duration {
        let is_leaving = self.queue.as_ref().is_some_and(|queue| queue.is_leaving.load(Ordering::SeqCst));
        if is_leaving { LINGER } else { LINGER_UNFINALIZED }
    }

    /// How many entries a table by [`Peer`] needs.
    pub fn peers_max(&self) -> u32 {
        self.directory.peers_max()
    }

    pub fn name(&self, peer: Peer) -> Name {
        self.directory.name(peer)
    }

    pub fn resolve(&self, name: Name) -> Result<Peer, Error> {
        self.directory.resolve(name).ok_or(Error::Exhausted(Resource::Peers))
    }

    /// Does [`Channel::forget`](amring_core::driver::Channel::forget) for the driver of `topic`. Its
    /// control handler has heard of the loss by the time that `clear` runs, and hears no more of that endpoint.
    pub fn forget(&self, peer: Peer, topic: Topic, clear: impl FnOnce()) -> bool {
        // The control handlers are told of a loss under this lock, one after the other.
        drop(lock(&self.registry));
        self.directory.forget(peer, topic, clear)
    }

    /// Has `handler` take the control messages on `topic`. A driver does this before its endpoint's name is known.
    pub fn serve(&self, topic: Topic, handler: Box<dyn ControlHandler>) {
        lock(&self.registry).serve(self.me().endpoint, topic, handler);
    }

    /// Sends a control message to the peer's control handler for its topic, connecting first if need be. If there is
    /// no such peer any more, the control handlers hear that it is lost.
    pub fn send(&self, to: Peer, message: ControlMessage) {
        let name = self.name(to);
        if lock(&self.registry).contact(self.me().endpoint, name) {
            self.route(name, message);
        }
    }

    fn route(&self, to: Name, message: ControlMessage) {
        let mut next = Some(message.between(self.me().endpoint, to.endpoint));
        while let Some(message) = next.take() {
            if to.rank != self.me().rank {
                return self.command(Command::Send(to.rank, message));
            }
            let answer = lock(&self.registry).deliver(to.rank, message);
            next = self.or_abort(answer);
        }
    }

    pub(super) fn command(&self, command: Command) {
        if let Some(queue) = &self.queue {
            queue.commands.post(command);
        }
    }

    /// Makes a TCP connection to the peer, which both ends' control handlers are given. If it fails, the peer's rank
    /// is lost.
    pub fn dial(&self, peer: Peer, topic: Topic) {
        self.command(Command::Dial { from: self.me(), to: self.name(peer), topic });
    }

    /// Has the service thread call [`ControlHandler::tick`] soon.
    pub fn wake_service(&self) {
        self.queue.iter().for_each(|queue| queue.waiter.waker.wake());
    }

    /// Has the service thread call [`ControlHandler::tick`] when `socket` is next ready for `events`, once.
    pub fn tick_when(&self, socket: impl AsFd, events: EventFlags) -> Result<(), StartError> {
        let Some(queue) = &self.queue else { return Ok(()) };
        let (set, token, events) =
            (&queue.waiter.epoll, EventData::new_u64(HANDLERS), events | EventFlags::ONESHOT);
        let added =
            epoll::modify(set, &socket, token, events).or_else(|_| epoll::add(set, &socket, token, events));
        added.doing("watch a socket")
    }

    /// Undoes [`tick_when`](Self::tick_when), which slows the socket even after it has fired.
    pub fn cancel_tick(&self, socket: impl AsFd) {
        self.queue.iter().for_each(|queue| queue.waiter.remove(&socket));
    }

    /// Connects to `rank`, so that its death is noticed.
    pub fn watch(&self, rank: Rank) {
        self.command(Command::Watch(rank));
    }

    /// Gives the peer's rank up, and tells the job.
    pub fn cut_off(&self, peer: Peer) {
        self.command(Command::CutOff(self.name(peer).rank));
    }

    /// This rank's own link has failed, so it loses every other, and they lose only it.
    pub fn withdraw(&self) {
        self.command(Command::Withdraw);
    }

    /// As [`cut_off`](Self::cut_off), and tells the user why.
    pub fn cut_off_because(&self, peer: Peer, why: impl std::fmt::Display) {
        report(self.me().rank, why);
        self.cut_off(peer);
    }

    /// Ends the job for a failure that no call can return.
    pub fn or_abort<T>(&self, result: Result<T, StartError>) -> T {
        result.unwrap_or_else(|error| {
            report(self.me().rank, error);
            self.abort(1)
        })
    }

    /// From now on a peer that refuses a new connection may simply have finished.
    pub fn begin_leaving(&self) {
        if let Some(queue) = &self.queue {
            queue.is_leaving.store(true, Ordering::SeqCst);
            queue.waiter.waker.wake();
        }
    }

    /// Ends every rank with `status`, unless this one has finalized before `grace` is over.
    pub fn abort_after(&self, grace: Duration, status: u8) {
        self.begin_leaving();
        self.command(Command::AbortAfter(grace, status));
    }

    /// Waits until every rank is exiting, and then ends the process.
    pub fn exit_unfinalized(&self, status: u8) -> ! {
        self.begin_leaving();
        self.await_end(Command::Exit(Exit::Parked(status)), status)
    }

    /// Has the roll call stand in for a last barrier that has failed. See [`is_dismissed`](Self::is_dismissed).
    pub fn begin_exit(&self, exit: Exit) {
        self.command(Command::Exit(exit));
    }

    pub fn is_dismissed(&self) -> bool {
        self.queue.as_ref().is_none_or(|queue| queue.is_dismissed.load(Ordering::SeqCst))
    }

    /// Whether `rank` counts as lost only because it has exited where it could not finalize.
    pub fn has_stopped(&self, rank: Rank) -> bool {
        self.queue.as_ref().is_some_and(|queue| lock(&queue.stopped).contains(&rank))
    }

    /// Ends every rank with `status`.
    pub fn abort(&self, status: u8) -> ! {
        self.await_end(Command::Abort(status), status)
    }

    /// Has the service thread end the process, or does it here if there is none.
    fn await_end(&self, command: Command, status: u8) -> ! {
        if self.queue.is_none() || self.is_forked() || lock(&self.registry).has_left() {
            crate::launch::pmi::finalize_before_exit();
            exit_now(status);
        }
        self.command(command);
        loop {
            std::thread::park();
        }
    }
}

impl amring_core::driver::Directory for ControlHandle {
    fn resolve(&mut self, name: Name) -> Result<Peer, Error> {
        ControlHandle::resolve(self, name)
    }

    fn name(&self, peer: Peer) -> Name {
        ControlHandle::name(self, peer)
    }
}
