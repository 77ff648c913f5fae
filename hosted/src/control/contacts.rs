//! What start-up leaves the control plane with.

use super::addresses::AddressTable;
use super::connection::Address;
use super::handshake::Key;
use super::interfaces::Interfaces;
use super::topology::Topology;
use amring_core::Rank;
use siphasher::sip::SipHasher;
use std::sync::Arc;
use zerocopy::IntoBytes;

/// The name of a rank's local socket. Nobody without the key can take it first.
pub(crate) fn socket_name(key: &Key, rank: Rank) -> String {
    format!("amring-{:016x}", SipHasher::new_with_key(key).hash(rank.as_bytes()))
}

/// How to reach the job's ranks, and prove to them that this is one.
pub(crate) struct Contacts {
    pub key: Key,
    pub topology: Arc<Topology>,
    pub interfaces: Interfaces,
    pub table: AddressTable,
}

impl Contacts {
    /// Where to call `rank`, best first: for a control connection, or else for a driver's TCP stream.
    pub(super) fn addresses(&self, rank: Rank, is_stream: bool) -> Vec<Address> {
        let is_near = self.topology.is_near(rank);
        if is_near && !is_stream {
            return vec![Address::Local(socket_name(&self.key, rank))];
        }
        let mut theirs = self.table.of(rank);
        if is_near {
            theirs.sort_by_key(|address| !address.ip().is_loopback());
        } else {
            theirs = self.interfaces.candidates(theirs);
        }
        theirs.into_iter().map(Address::Tcp).collect()
    }
}
