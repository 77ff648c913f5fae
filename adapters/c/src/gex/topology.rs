//! Which ranks share a host, and which of those reach each other's segments by loads and stores.

use super::segment_limit;
use crate::boundary::{Call, Out};
use amring::{Collective, Endpoint, Features, Rank, Team};
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::OnceLock;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A division of the job's ranks into groups.
pub struct Partition {
    /// Each rank's group. Groups are numbered in the order of their first ranks.
    pub groups: Vec<u32>,
    count: u32,
    /// The ranks of this one's group, its number, and this rank's place in it.
    members: Vec<Rank>,
    own: u32,
    place: u32,
}

impl Partition {
    fn new<K: Hash + Eq>(keys: impl Iterator<Item = K>, me: Rank) -> Self {
        let mut numbers = HashMap::new();
        let number = |key| {
            let next = numbers.len() as u32;
            *numbers.entry(key).or_insert(next)
        };
        let groups: Vec<u32> = keys.map(number).collect();
        let own = groups[me.index()];
        let members: Vec<Rank> =
            (0..groups.len() as u32).map(Rank).filter(|rank| groups[rank.index()] == own).collect();
        let place = members.partition_point(|&rank| rank < me) as u32;
        Self { groups, count: numbers.len() as u32, members, own, place }
    }

    pub fn includes(&self, rank: Rank) -> bool {
        self.groups[rank.index()] == self.own
    }
}

pub struct Topology {
    pub hosts: Partition,
    pub neighbourhoods: Partition,
    /// The largest segment that this rank may attach, and that every rank may.
    pub segment_bytes_max: [usize; 2],
}

static TOPOLOGY: OnceLock<Topology> = OnceLock::new();

pub fn get(call: Call) -> &'static Topology {
    TOPOLOGY.get().unwrap_or_else(|| call.fail("there is no client"))
}

/// Every rank's `own`, in order.
pub fn gather<T: FromBytes + IntoBytes + Immutable + Copy>(
    call: Call,
    endpoint: &mut Endpoint,
    own: T,
) -> Vec<T> {
    let mut all = vec![own; endpoint.size() as usize];
    call.check(endpoint.run(Team::WORLD, Collective::allgather(&mut *all)));
    all
}

/// The same for processes under one running kernel and one host name.
fn host_key() -> u64 {
    let mut hasher = DefaultHasher::new();
    for file in ["/proc/sys/kernel/random/boot_id", "/proc/sys/kernel/hostname"] {
        std::fs::read(file).unwrap_or_default().hash(&mut hasher);
    }
    hasher.finish()
}

pub fn discover(call: Call, endpoint: &mut Endpoint) {
    let me = endpoint.rank();
    let hosts = Partition::new(gather(call, endpoint, host_key()).into_iter(), me);
    let is_direct =
        |rank: &Rank| call.check(endpoint.capabilities(*rank)).features.contains(Features::DIRECT);
    let mapped: Vec<Rank> = hosts.members.iter().copied().filter(is_direct).collect();
    let leader = mapped.first().map_or(me, |&first| first.min(me));
    let own_limit = call.check(segment_limit::from_environment(hosts.members.len(), mapped.len()));
    let all = gather(call, endpoint, [leader.index(), own_limit]);
    let common_limit = all.iter().fold(own_limit, |least, [_, limit]| least.min(*limit));
    let neighbourhoods = Partition::new(all.iter().map(|[leader, _]| leader), me);
    TOPOLOGY.get_or_init(|| Topology { hosts, neighbourhoods, segment_bytes_max: [own_limit, common_limit] });
}

fn describe(partition: &Partition, members: Out<*const Rank>, count: Out<u32>, place: Out<u32>) {
    members.set(partition.members.as_ptr());
    count.set(partition.members.len() as u32);
    place.set(partition.place);
}

#[unsafe(no_mangle)]
extern "C" fn gex_System_QueryNbrhdInfo(members: Out<*const Rank>, count: Out<u32>, place: Out<u32>) {
    describe(&get(Call::new(c"gex_System_QueryNbrhdInfo")).neighbourhoods, members, count, place);
}

#[unsafe(no_mangle)]
extern "C" fn gex_System_QueryHostInfo(members: Out<*const Rank>, count: Out<u32>, place: Out<u32>) {
    describe(&get(Call::new(c"gex_System_QueryHostInfo")).hosts, members, count, place);
}

#[unsafe(no_mangle)]
extern "C" fn gex_System_QueryMyPosition(
    neighbourhoods: Out<u32>,
    neighbourhood: Out<u32>,
    hosts: Out<u32>,
    host: Out<u32>,
) {
    let topology = get(Call::new(c"gex_System_QueryMyPosition"));
    neighbourhoods.set(topology.neighbourhoods.count);
    neighbourhood.set(topology.neighbourhoods.own);
    hosts.set(topology.hosts.count);
    host.set(topology.hosts.own);
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_getMaxLocalSegmentSize() -> usize {
    get(Call::new(c"gasnet_getMaxLocalSegmentSize")).segment_bytes_max[0]
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_getMaxGlobalSegmentSize() -> usize {
    get(Call::new(c"gasnet_getMaxGlobalSegmentSize")).segment_bytes_max[1]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interleaved_hosts_are_numbered_by_their_first_ranks() {
        let hosts = Partition::new("bacab".chars(), Rank(3));
        assert_eq!(hosts.groups, [0, 1, 2, 1, 0]);
        assert_eq!((hosts.count, hosts.own, hosts.place), (3, 1, 1));
        assert_eq!(hosts.members, [Rank(1), Rank(3)]);
    }
}
