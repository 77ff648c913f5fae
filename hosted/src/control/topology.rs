//! Where each rank of the job is, which rank 0 works out at start-up and tells the others.

use crate::TransportChoice;
use amring_core::Rank;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What neighbouring ranks often have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Locality {
    /// Ranks under one kernel compete for its cores.
    pub kernel: u32,
    /// Ranks on one host, and in one network namespace there, reach each other's local sockets.
    pub host: u32,
    pub has_shm: u16,
    /// It has an RDMA device, which may or may not work.
    pub has_rdma: u16,
}

/// Consecutive ranks with the same locality. It begins where the one before it ends.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Run {
    end: u32,
    locality: Locality,
}

pub(crate) fn runs(localities: &[Locality]) -> Vec<Run> {
    let mut end = 0;
    let runs = localities.chunk_by(Locality::eq).map(|localities| {
        end += localities.len() as u32;
        Run { end, locality: localities[0] }
    });
    runs.collect()
}

pub(crate) struct Topology {
    me: Rank,
    runs: Vec<Run>,
    choice: TransportChoice,
    /// If the job uses verbs in place of TCP: whether every rank's device has atomics.
    pub verbs: Option<bool>,
}

impl Topology {
    /// `None` unless the runs are those of a job of `size`.
    pub(crate) fn new(me: Rank, size: u32, runs: Vec<Run>, choice: TransportChoice) -> Option<Self> {
        let is_sound = runs.is_sorted_by_key(|run| run.end) && runs.last()?.end == size;
        is_sound.then_some(Self { me, runs, choice, verbs: None })
    }

    /// The topology of a job of one rank, with no launcher.
    pub(crate) fn alone() -> Self {
        let runs = runs(&[Locality { kernel: 0, host: 0, has_shm: 1, has_rdma: 0 }]);
        Self { me: Rank(0), runs, choice: TransportChoice::Auto, verbs: None }
    }

    pub(crate) fn me(&self) -> Rank {
        self.me
    }

    pub(crate) fn size(&self) -> u32 {
        self.runs.last().map_or(0, |run| run.end)
    }

    fn locality(&self, rank: Rank) -> Locality {
        self.runs[self.runs.partition_point(|run| run.end <= rank.0)].locality
    }

    /// The ranks whose localities pass `test`.
    fn ranks(&self, test: impl Fn(Locality) -> bool) -> impl Iterator<Item = Rank> {
        let starts = std::iter::once(0).chain(self.runs.iter().map(|run| run.end));
        starts
            .zip(&self.runs)
            .filter(move |(_, run)| test(run.locality))
            .flat_map(|(start, run)| start..run.end)
            .map(Rank)
    }

    /// How many ranks compete with this one for cores, itself included.
    pub fn local_ranks(&self) -> u32 {
        let kernel = self.locality(self.me).kernel;
        self.ranks(|locality| locality.kernel == kernel).count() as u32
    }

    pub(crate) fn is_near(&self, rank: Rank) -> bool {
        self.locality(rank).host == self.locality(self.me).host
    }

    /// A rank that local sockets do not reach, if the job has one.
    pub fn far_rank(&self) -> Option<Rank> {
        let host = self.locality(self.me).host;
        self.ranks(|locality| locality.host != host).next()
    }

    /// Whether shared memory carries the traffic between this rank and `rank`, which may be itself.
    pub fn shares_memory(&self, rank: Rank) -> bool {
        let is_able = self.is_near(rank) && self.locality(rank).has_shm & self.locality(self.me).has_shm != 0;
        match self.choice {
            TransportChoice::Shm => true,
            TransportChoice::Auto => is_able,
            _ => is_able && rank == self.me,
        }
    }

    pub fn shares_memory_with_others(&self) -> bool {
        let host = self.locality(self.me).host;
        self.ranks(|locality| locality.host == host).any(|rank| rank != self.me && self.shares_memory(rank))
    }

    /// Whether verbs is worth a probe. Every rank has the same answer.
    pub(crate) fn may_use_verbs(&self) -> bool {
        match self.choice {
            TransportChoice::Auto => {
                !self.is_all_shared() && self.runs.iter().all(|run| run.locality.has_rdma != 0)
            }
            choice => choice == TransportChoice::Verbs,
        }
    }

    /// Whether no two ranks need another driver. Every rank has the same answer.
    pub fn is_all_shared(&self) -> bool {
        self.runs.iter().all(|run| self.shares_memory(Rank(run.end - 1)))
            && (self.size() == 1 || self.shares_memory_with_others())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topology(me: u32, hosts: &[u32], lacks_shm: Option<usize>, choice: TransportChoice) -> Topology {
        let locality = |(rank, &host)| Locality {
            kernel: host / 10,
            host,
            has_shm: (Some(rank) != lacks_shm).into(),
            has_rdma: 0,
        };
        let localities: Vec<Locality> = hosts.iter().enumerate().map(locality).collect();
        Topology::new(Rank(me), hosts.len() as u32, runs(&localities), choice).unwrap()
    }

    fn sharing(topology: &Topology) -> Vec<u32> {
        (0..topology.size()).filter(|&rank| topology.shares_memory(Rank(rank))).collect()
    }

    #[test]
    fn memory_is_shared_on_one_host_unless_another_transport_is_named() {
        let hosts = [0, 0, 10, 1, 0, 0];
        let auto = topology(1, &hosts, Some(4), TransportChoice::Auto);
        assert_eq!((sharing(&auto), auto.local_ranks(), auto.far_rank()), (vec![0, 1, 5], 5, Some(Rank(2))));
        assert_eq!(sharing(&topology(4, &hosts, Some(4), TransportChoice::Auto)), []);
        assert_eq!(sharing(&topology(1, &hosts, None, TransportChoice::Tcp)), [1]);
    }

    #[test]
    fn every_rank_agrees_on_whether_the_job_needs_a_network() {
        for me in 0..3 {
            assert!(topology(me, &[0, 0, 0], None, TransportChoice::Auto).is_all_shared());
            assert!(!topology(me, &[0, 0, 0], None, TransportChoice::Tcp).is_all_shared());
            assert!(!topology(me, &[0, 0, 0], Some(1), TransportChoice::Auto).is_all_shared());
            assert!(!topology(me, &[0, 0, 1], None, TransportChoice::Auto).is_all_shared());
        }
    }
}
