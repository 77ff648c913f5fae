//! Teams: who is in them, and making and ending them.

use super::eager::{EagerPhase, Way};
use super::rendezvous::Rendezvous;
use super::schedule::SCRATCH_BYTES_MIN;
use super::shared_memory::SharedMemory;
use super::task::{Place, Task};
use super::tree::Tree;
use super::{Collective, CollectiveConfig, Service};
use crate::base::error::at_most;
use crate::base::storage::Owned;
use crate::base::worklist::Worklist;
use crate::driver::Awaited;
use crate::{Endpoint, Error, Peer, Rank, Resource, Storage};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// An ordered group of ranks that run collectives together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Team {
    pub(crate) slot: u16,
    generation: u32,
}

impl Team {
    /// Every rank of the job, in order.
    pub const WORLD: Self = Self { slot: 0, generation: 0 };
}

/// The fields of every collective frame.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Address {
    /// The team's slot at the receiver.
    pub team: u16,
    /// Where a share goes in the tree.
    pub slot: u16,
    /// In the tree, the collective's signature; otherwise the sender's number in the team.
    pub word: u32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Member {
    rank: Rank,
    /// The team's slot on that rank.
    slot: u32,
}

/// The world's is empty, since its members are the ranks themselves.
#[derive(Default)]
pub(super) struct Members(Owned<[Member]>);

impl Members {
    #[inline]
    pub fn address(&self, member: u32) -> (Peer, u16) {
        self.0
            .get(member as usize)
            .map_or((Peer(member), 0), |member| (member.rank.into(), member.slot as u16))
    }

    #[inline]
    pub fn rank(&self, member: u32) -> Rank {
        Rank(self.address(member).0.0)
    }

    pub fn contains(&self, rank: Rank) -> bool {
        self.0.is_empty() || self.0.iter().any(|member| member.rank == rank)
    }
}

pub(super) struct TeamState {
    generation: u32,
    pub place: Place,
    pub members: Members,
    /// A ring of the collectives in flight, of which only the first runs.
    pub tasks: Owned<[Option<Task>]>,
    pub first: usize,
    pub in_flight: usize,
    pub eager: EagerPhase,
    pub rendezvous: Rendezvous,
    /// Whether the first task is past its eager phase.
    pub in_rendezvous: bool,
    pub runnable: bool,
    /// A member that is lost, after which no collective can end.
    pub lost: Option<Rank>,
}

impl TeamState {
    fn new(
        storage: &mut Storage,
        config: &CollectiveConfig,
        generation: u32,
        place: Place,
        members: Members,
        way: Way,
    ) -> Result<Owned<Self>, Error> {
        let team = Self {
            generation,
            place,
            eager: EagerPhase { way, barrier_name: None },
            members,
            tasks: storage.table(config.in_flight_max.next_power_of_two(), |_| None)?,
            first: 0,
            in_flight: 0,
            rendezvous: Rendezvous::new(storage, place, config.scratch_bytes)?,
            in_rendezvous: false,
            runnable: false,
            lost: None,
        };
        storage.own(team)
    }
}

#[derive(Default)]
pub(crate) struct Teams {
    pub service: Option<&'static Service>,
    pub(super) config: CollectiveConfig,
    pub(super) table: Owned<[Option<Owned<TeamState>>]>,
    /// Teams that can move without any further frame.
    pub(super) runnable: Worklist,
    created: u32,
    /// Every team has started its last collective.
    pub(super) is_leaving: bool,
    /// Every rank's segment length: one entry if they are all alike.
    pub(super) segment_bytes: Owned<[u64]>,
}

impl Teams {
    #[inline]
    pub(super) fn get(&mut self, team: Team) -> Result<&mut TeamState, Error> {
        let state = self.table.get_mut(usize::from(team.slot)).and_then(Option::as_deref_mut);
        state
            .filter(|state| state.generation == team.generation)
            .ok_or(Error::Invalid("there is no such team"))
    }

    /// The team in `slot`, if there is one.
    pub(super) fn at(&self, slot: usize) -> Option<Team> {
        self.table[slot].as_ref().map(|state| Team { slot: slot as u16, generation: state.generation })
    }

    #[inline]
    pub fn segment_bytes(&self, rank: Rank) -> u64 {
        match *self.segment_bytes {
            [all] => all,
            ref each => each.get(rank.index()).copied().unwrap_or(0),
        }
    }

    pub fn copy_segment_bytes(&mut self, other: &Self, storage: &mut Storage) -> Result<(), Error> {
        self.segment_bytes = storage.table(other.segment_bytes.len(), |index| other.segment_bytes[index])?;
        Ok(())
    }

    pub fn awaited(&self) -> Option<Awaited> {
        self.table.iter().flatten().filter(|team| team.lost.is_none()).find_map(|team| {
            let member = if team.in_rendezvous { team.rendezvous.awaited() } else { team.eager.awaited() };
            let member = member.or((team.in_flight > 0).then_some(team.place.me))?;
            Some(Awaited::Collective(team.members.rank(member)))
        })
    }
}

/// What each member of the parent tells the others in a split.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Applicant {
    key: i64,
    colour: u32,
    joins: u32,
    parent_rank: u32,
    slot: u32,
}

const NO_SLOT: u32 = u32::MAX;

impl Endpoint {
    pub(super) fn create_world(
        &mut self,
        config: &CollectiveConfig,
        service: &'static Service,
    ) -> Result<(), Error> {
        at_most(config.teams_max, u16::MAX.into())?;
        let config =
            CollectiveConfig { scratch_bytes: config.scratch_bytes.max(SCRATCH_BYTES_MIN), ..*config };
        let mut table = self.storage.table(config.teams_max.max(1), |_| None)?;
        let place = Place { me: self.rank().0, size: self.size() };
        let (members, peer_table) = (Members::default(), &mut self.shared.peer_table);
        let way = match SharedMemory::new(peer_table, place) {
            Some(shared_memory) => Way::SharedMemory(shared_memory),
            None => Way::Tree(Tree::new(&mut self.storage, peer_table, place, &members)?),
        };
        table[0] = Some(TeamState::new(&mut self.storage, &config, 0, place, members, way)?);
        let runnable = Worklist::new(&mut self.storage, table.len())?;
        self.teams = Teams { service: Some(service), config, table, runnable, ..Teams::default() };
        Ok(())
    }

    /// Divides `parent` into one team for each colour, ordered by `key` and then as in the parent. Every
    /// member calls this; one that gives no colour gets no team. If it fails on one member, it fails on all.
    pub fn split(&mut self, parent: Team, colour: Option<u32>, key: i64) -> Result<Option<Team>, Error> {
        const ELSEWHERE: &str = "another member ran out of memory while the team was being split";
        let place = self.teams.get(parent)?.place;
        let slot = self.teams.table.iter().position(Option::is_none).map_or(NO_SLOT, |slot| slot as u32);
        let own = Applicant {
            key,
            colour: colour.unwrap_or(0),
            joins: colour.is_some().into(),
            parent_rank: place.me,
            slot,
        };
        let applicants = self.storage.table(place.size as usize, |_| own);
        let mut applicants = self.agree(parent, applicants, ELSEWHERE)?;
        self.run(parent, Collective::allgather(&mut *applicants))?;
        if applicants.iter().any(|applicant| applicant.joins != 0 && applicant.slot == NO_SLOT) {
            return Err(Error::Exhausted(Resource::Teams));
        }
        let team = colour.map(|colour| self.found(parent, &mut applicants, colour, slot as u16)).transpose();
        // This is also the barrier that keeps a member from hearing of the team before it has made it.
        let agreed = self.agree(parent, team, ELSEWHERE);
        // After a loss, others may have succeeded and will send frames, so the slot stays taken.
        if let (Ok(Some(team)), Err(Error::Invalid(_))) = (team, agreed) {
            self.teams.table[usize::from(team.slot)] = None;
        }
        agreed
    }

    fn found(
        &mut self,
        parent: Team,
        applicants: &mut [Applicant],
        colour: u32,
        slot: u16,
    ) -> Result<Team, Error> {
        let is_outside = |applicant: &Applicant| applicant.joins == 0 || applicant.colour != colour;
        applicants
            .sort_unstable_by_key(|applicant| (is_outside(applicant), applicant.key, applicant.parent_rank));
        let chosen = &applicants[..applicants.partition_point(|applicant| !is_outside(applicant))];
        let parent = self.teams.get(parent)?;
        let me = chosen
            .iter()
            .position(|applicant| applicant.parent_rank == parent.place.me)
            .ok_or(Error::Mismatch)?;
        let members = self.storage.table(chosen.len(), |index| Member {
            rank: parent.members.rank(chosen[index].parent_rank),
            slot: chosen[index].slot,
        })?;
        self.teams.created += 1;
        let (place, generation) = (Place { me: me as u32, size: chosen.len() as u32 }, self.teams.created);
        let members = Members(members);
        let way = Way::Tree(Tree::new(&mut self.storage, &self.shared.peer_table, place, &members)?);
        let state = TeamState::new(&mut self.storage, &self.teams.config, generation, place, members, way)?;
        self.teams.table[usize::from(slot)] = Some(state);
        Ok(Team { slot, generation })
    }

    /// Ends `team`, after its collectives in flight. Every member calls this. The world cannot be ended.
    pub fn destroy(&mut self, team: Team) -> Result<(), Error> {
        if team == Team::WORLD {
            return Err(Error::Invalid("the world team cannot be destroyed"));
        }
        // After a failure, frames for the team may still come, so its slot is never used again.
        self.run_any_task(team, &Task::LAST)?;
        self.teams.runnable.remove(team.slot.into());
        self.teams.table[usize::from(team.slot)] = None;
        Ok(())
    }

    /// This rank's number in `team`.
    pub fn team_rank(&mut self, team: Team) -> Result<u32, Error> {
        Ok(self.teams.get(team)?.place.me)
    }

    /// How many members `team` has.
    pub fn team_size(&mut self, team: Team) -> Result<u32, Error> {
        Ok(self.teams.get(team)?.place.size)
    }

    /// The job's rank of the team's member number `member`.
    #[inline]
    pub fn member(&mut self, team: Team, member: u32) -> Result<Rank, Error> {
        let state = self.teams.get(team)?;
        let size = state.place.size;
        if member < size {
            Ok(state.members.rank(member))
        } else {
            Err(Error::NoSuchRank { rank: member, size })
        }
    }

    /// The name of the team's last barrier that succeeded, unless no member gave one.
    pub fn barrier_name(&mut self, team: Team) -> Result<Option<u32>, Error> {
        Ok(self.teams.get(team)?.eager.barrier_name)
    }
}
