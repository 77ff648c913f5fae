//! Asking the connector for connections, and taking what comes of it.

use super::Service;
use crate::control::connection::{Address, Connection};
use crate::control::connector::Outcome;
use crate::control::handshake::Purpose;
use crate::control::message::{ControlMessage, Topic};
use crate::sys::error::StartError;
use crate::sys::lock;
use amring_core::Rank;
use std::sync::atomic::Ordering;

impl Service {
    /// A stream goes the way of the control connection where it can, since that is watched for silence.
    pub(super) fn call(&mut self, purpose: Purpose) {
        let rank = purpose.called.rank;
        if !self.is_gone(rank) {
            let mut addresses = self.contacts.addresses(rank, purpose.stream_topic != 0);
            let proven = self.connection(rank).and_then(|connection| connection.path).map(|path| path.remote);
            addresses.sort_by_key(
                |address| !matches!(address, Address::Tcp(address) if Some(address.ip()) == proven),
            );
            self.connector.call(purpose, addresses);
        }
    }

    pub(super) fn take_outcomes(&mut self) -> Result<(), StartError> {
        while let Some(outcome) = self.connector.outcomes.pop_front() {
            match outcome {
                Outcome::Open { purpose: Purpose { caller, called, stream_topic }, is_ours, connection } => {
                    let (ours, theirs) = if is_ours { (caller, called) } else { (called, caller) };
                    match stream_topic {
                        _ if self.lost.contains(&theirs.rank) => {}
                        0 => self.open(theirs.rank, connection)?,
                        _ => lock(&self.registry).connect(
                            ours.endpoint,
                            Topic(stream_topic as u8),
                            theirs,
                            connection.into_stream(),
                        )?,
                    }
                }
                Outcome::Failed(purpose, failures) => self.give_up(purpose, &failures),
            }
        }
        Ok(())
    }

    fn open(&mut self, rank: Rank, mut connection: Box<Connection>) -> Result<(), StartError> {
        let news = self.lost.iter().map(|lost| ControlMessage::new(Topic::LOST, lost));
        let abort = self.abort.map(|(status, _)| ControlMessage::new(Topic::ABORT, &status));
        let waiting = self.waiting.remove(&rank).unwrap_or_default();
        news.chain(abort).chain(waiting).for_each(|message| connection.send(message));
        self.next_token += 1;
        self.queue.waiter.add(&connection, self.next_token)?;
        self.connections.insert(self.next_token, (rank, connection));
        self.open.entry(rank).or_insert(self.next_token);
        Ok(())
    }

    /// A call has failed. That is no loss if the rank called us meanwhile, or may simply have finished.
    fn give_up(&mut self, purpose: Purpose, failures: &[String]) {
        let rank = purpose.called.rank;
        let is_needed = purpose.stream_topic != 0
            || (self.waiting.remove(&rank).is_some() && !self.queue.is_leaving.load(Ordering::SeqCst));
        if is_needed {
            let why = (!failures.is_empty())
                .then(|| format!("cannot reach rank {rank} at {}", failures.join(", or at ")));
            self.lose_because(rank, why);
        }
    }
}
