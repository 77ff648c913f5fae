//! Asking the greeter for connections, and taking what comes of it.

use super::Service;
use crate::error::StartError;
use crate::mesh::connection::{Address, Connection};
use crate::mesh::greeter::Outcome;
use crate::mesh::greeting::Purpose;
use crate::mesh::lock;
use crate::mesh::note::{Note, Topic};
use amring_core::Rank;
use std::sync::atomic::Ordering;

impl Service {
    /// A stream goes the way of the control connection where it can, since that is watched for silence.
    pub(super) fn call(&mut self, purpose: Purpose) {
        let rank = purpose.called.rank;
        if !self.is_gone(rank) {
            let mut addresses = self.contacts.addresses(rank, purpose.is_stream != 0);
            let proven = self.connection(rank).and_then(|connection| connection.path).map(|path| path.remote);
            addresses.sort_by_key(
                |address| !matches!(address, Address::Tcp(address) if Some(address.ip()) == proven),
            );
            self.greeter.call(purpose, addresses);
        }
    }

    pub(super) fn take_outcomes(&mut self) -> Result<(), StartError> {
        while let Some(outcome) = self.greeter.outcomes.pop_front() {
            match outcome {
                Outcome::Open { purpose: Purpose { caller, called, is_stream }, is_ours, connection } => {
                    let (ours, theirs) = if is_ours { (caller, called) } else { (called, caller) };
                    match is_stream {
                        _ if self.lost.contains(&theirs.rank) => {}
                        0 => self.open(theirs.rank, connection)?,
                        _ => lock(&self.switchboard).connect(
                            ours.endpoint,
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
        let news = self.lost.iter().map(|lost| Note::new(Topic::Lost, lost));
        let abort = self.abort.map(|(status, _)| Note::new(Topic::Abort, &status));
        let waiting = self.waiting.remove(&rank).unwrap_or_default();
        news.chain(abort).chain(waiting).for_each(|note| connection.send(note));
        self.next_token += 1;
        self.desk.waiter.add(&connection, self.next_token)?;
        self.connections.insert(self.next_token, (rank, connection));
        self.open.entry(rank).or_insert(self.next_token);
        Ok(())
    }

    /// A call has failed. That is no loss if the rank called us meanwhile, or may simply have finished.
    fn give_up(&mut self, purpose: Purpose, failures: &[String]) {
        let rank = purpose.called.rank;
        let is_needed = purpose.is_stream != 0
            || (self.waiting.remove(&rank).is_some() && !self.desk.is_leaving.load(Ordering::SeqCst));
        if is_needed {
            let why = (!failures.is_empty())
                .then(|| format!("cannot reach rank {rank} at {}", failures.join(", or at ")));
            self.lose_because(rank, why);
        }
    }
}
