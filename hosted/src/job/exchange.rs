//! Meeting the other ranks at start-up.
//!
//! 1. Rank 0 makes the job's key. Each rank listens on a local socket, whose name follows from the key and its rank.
//! 2. Each rank gives its [`PeerInfo`] and its terms, and all learn the [`Topology`], or why there is no job.
//! 3. Only if the job may use verbs, the ranks try that (`fabric`).
//! 4. Only if the job needs TCP, each rank listens for that, and all learn the [`AddressTable`].
//!
//! After that a rank can call any other without asking anyone.

mod fabric;

use crate::TransportChoice;
use crate::control::{
    Address, AddressTable, Connection, Contacts, ControlPlane, Dialled, Interfaces, Key, Locality, Run,
    Topology, listen_locally, runs, socket_name,
};
use crate::launch::bootstrap::{Bootstrap, Outcome, another_version};
use crate::settings::Settings;
use crate::sys::error::{Doing, StartError};
use crate::sys::random;
use amring_core::Rank;
use siphasher::sip::SipHasher;
use std::collections::{BTreeSet, HashMap};
use std::hash::{Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Covers every shared layout: control messages, frames, the drivers' memory and their streams.
const PROTOCOL_VERSION: u32 = 3;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PeerInfo {
    /// A digest of the boot id; and of that, the network namespace and its addresses. Host names are often
    /// wrong, and clones of a virtual machine differ only in their addresses.
    kernel: u64,
    host: u64,
    has_shm: u16,
    has_rdma: u16,
    /// Whether it could connect to the local socket of rank 0, which says more than the digests do.
    reaches_first: u32,
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = SipHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl PeerInfo {
    fn new(
        key: &Key,
        me: Rank,
        size: u32,
        interfaces: &Interfaces,
        settings: &Settings,
    ) -> Result<Self, StartError> {
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id").ok();
        let namespace = std::fs::metadata("/proc/self/ns/net").map(|namespace| namespace.ino()).ok();
        let host = digest((&boot, namespace, interfaces.all().collect::<BTreeSet<_>>()));
        let first = Address::Local(socket_name(key, Rank(0)));
        let reaches_first = me == Rank(0) || !matches!(Connection::dial(&first, 0)?, Dialled::Failed(_));
        Ok(Self {
            kernel: boot.map_or(host, digest),
            host,
            has_shm: crate::drivers::shm::probe(size, settings).is_ok().into(),
            has_rdma: crate::drivers::verbs::is_present().into(),
            reaches_first: reaches_first.into(),
        })
    }
}

/// Checks that the ranks' terms agree, and groups them by their peer info. Kernels and hosts are numbered by their
/// first ranks.
fn find_topology(values: &[Vec<u8>]) -> Outcome {
    let read = |rank: u32| {
        let (info, terms) =
            PeerInfo::read_from_prefix(&values[rank as usize]).map_err(|_| another_version(Rank(rank)))?;
        Ok::<_, StartError>((info, String::from_utf8_lossy(terms)))
    };
    let (first, terms) = read(0)?;
    let (mut kernels, mut hosts) = (HashMap::from([(first.kernel, 0)]), HashMap::new());
    let mut localities = Vec::new();
    for rank in 0..values.len() as u32 {
        let (info, theirs) = read(rank)?;
        if theirs != terms {
            return Err(StartError::new(format!(
                "ranks must agree, but rank {rank} has `{theirs}` and rank 0 has `{terms}`"
            )));
        }
        let (kernel, host) = if info.reaches_first != 0 {
            (0, 0)
        } else if info.host == first.host {
            (0, rank)
        } else {
            (*kernels.entry(info.kernel).or_insert(rank), *hosts.entry(info.host).or_insert(rank))
        };
        localities.push(Locality { kernel, host, has_shm: info.has_shm, has_rdma: info.has_rdma });
    }
    Ok(runs(&localities).as_bytes().into())
}

/// Makes the control plane. Where the job cannot be, every rank gets the same error, so a rank
/// whose settings are bad takes part too.
pub(super) fn exchange(
    bootstrap: &mut dyn Bootstrap,
    settings: Result<&Settings, StartError>,
) -> Result<ControlPlane, StartError> {
    let (me, size) = (bootstrap.rank(), bootstrap.size());
    let mut listeners = Vec::new();
    let key = bootstrap.broadcast(|_| {
        let key: Key = random().doing("get random bytes")?;
        listeners.push(listen_locally(&socket_name(&key, me))?);
        Ok(key.into())
    })?;
    let key = Key::try_from(key).map_err(|_| another_version(Rank(0)))?;

    let prepared = settings.and_then(|settings| {
        if me != Rank(0) {
            listeners.push(listen_locally(&socket_name(&key, me))?);
        }
        let interfaces = Interfaces::find(settings.interfaces.as_deref())?;
        Ok((PeerInfo::new(&key, me, size, &interfaces, settings)?, interfaces, settings))
    });
    let own = match &prepared {
        Ok((info, _, settings)) => {
            let terms = format!("protocol={PROTOCOL_VERSION} {}", settings.agreement());
            Ok([info.as_bytes(), terms.as_bytes()].concat())
        }
        Err(why) => Err(StartError::new(format!("rank {me} could not join: {why}"))),
    };
    let located = bootstrap.reduce(own, find_topology);
    let (_, interfaces, settings) = prepared?;
    let runs =
        located?.chunks(size_of::<Run>()).map(|run| Run::read_from_bytes(run).ok()).collect::<Option<_>>();
    let topology = runs.and_then(|runs| Topology::new(me, size, runs, settings.transport));
    let mut topology = topology.ok_or_else(|| another_version(Rank(0)))?;
    if let (Some(rank), TransportChoice::Shm) = (topology.far_rank(), settings.transport) {
        return Err(StartError::new(format!(
            "shared memory cannot reach rank {rank}, which is on another host or in another network \
                 namespace; unset AMRING_TRANSPORT, or name tcp, udp or verbs"
        )));
    }

    if topology.may_use_verbs() {
        topology.verbs = fabric::try_verbs(bootstrap, settings)?;
    }

    let spans_hosts = topology.far_rank().is_some();
    let has_streams = !topology.is_all_shared()
        && topology.verbs.is_none()
        && matches!(settings.transport, TransportChoice::Auto | TransportChoice::Tcp);
    let mut table = AddressTable::default();
    if spans_hosts || has_streams {
        // A job on one host listens on loopback at the most.
        let outside = if spans_hosts { interfaces.offered() } else { Ok(Vec::new()) };
        table = AddressTable::exchange(bootstrap, outside, &mut listeners)?;
    }
    ControlPlane::new(
        Contacts { key, topology: Arc::new(topology), interfaces, table },
        listeners,
        settings.silence_seconds,
    )
}
