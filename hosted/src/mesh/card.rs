//! What ranks publish through the launcher: rank 0 the job's key and terms, and each rank its address.

use crate::error::{Doing, StartError};
use crate::pmi::Pmi;
use crate::settings::Settings;
use crate::system::random;
use amring_core::Rank;
use std::os::unix::fs::MetadataExt;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Covers every shared layout: notes, frames and the drivers' memory.
const PROTOCOL_VERSION: u32 = 1;

/// Where a rank's service thread listens.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Card {
    /// The kernel's boot id and the network namespace: local sockets reach only those that match.
    boot: [u8; 40],
    namespace: u64,
    token: [u8; 16],
}

impl Card {
    pub fn new() -> Result<Self, StartError> {
        let mut boot = [0; 40];
        let text = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        boot.iter_mut().zip(text).for_each(|(byte, read)| *byte = read);
        let namespace = std::fs::metadata("/proc/self/ns/net").map_or(0, |namespace| namespace.ino());
        Ok(Self { boot, namespace, token: random().doing("get random bytes")? })
    }

    /// The abstract name of the rank's local socket.
    pub fn socket_name(&self) -> String {
        format!("amring-{}", hex::encode(self.token))
    }

    pub fn is_near(&self, other: &Self) -> bool {
        (self.boot, self.namespace) == (other.boot, other.namespace)
    }

    pub fn of(pmi: &mut Pmi, rank: Rank) -> Result<Self, StartError> {
        Self::read_from_bytes(&pmi.get(&format!("amring-card-{rank}"))?)
            .map_err(|_| StartError::new(format!("rank {rank} runs another version of amring")))
    }

    /// Publishes the card, waits for every rank's, and returns the job's key. A rank whose version or
    /// settings differ from rank 0's is refused.
    pub fn exchange(&self, pmi: &mut Pmi, settings: &Settings) -> Result<[u8; 32], StartError> {
        let (rank, terms) = (pmi.rank, format!("protocol={PROTOCOL_VERSION} {}", settings.agreement()));
        pmi.put(&format!("amring-card-{rank}"), self.as_bytes())?;
        if rank == Rank(0) {
            pmi.put("amring-job", &[&random::<32>().doing("get random bytes")?, terms.as_bytes()].concat())?;
        }
        pmi.barrier()?;
        match pmi.get("amring-job")?.split_first_chunk() {
            Some((key, theirs)) if theirs == terms.as_bytes() => Ok(*key),
            other => {
                let theirs = String::from_utf8_lossy(other.map_or(&[], |(_, theirs)| theirs));
                Err(StartError::new(format!(
                    "ranks must agree, but rank {rank} has `{terms}` and rank 0 has `{theirs}`"
                )))
            }
        }
    }
}
