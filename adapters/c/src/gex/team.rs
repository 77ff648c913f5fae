//! Teams. Each keeps its members here as well, since queries may not take the API lock.

use super::client::Object;
use super::endpoint::{self, ENDPOINTS_MAX, Ep};
use super::route::Route;
use super::{Flags, RANK_IS_JOBRANK, collective};
use crate::boundary::{Array, Call, Out};
use crate::{api_lock, process};
use amring::{Endpoint, Rank, Team};
use std::ffi::c_int;

const SCRATCH_SIZE_QUERY: Flags = 1 | 1 << 1;
const GLOBAL_SCRATCH: Flags = 1 << 2;
const NO_SCRATCH: Flags = 1 << 5;
/// Collectives need none of the client's memory, but it expects to be asked for some.
const SCRATCH_BYTES: usize = 4096;

/// `gex_Memvec_t`, for a scratch space.
#[derive(Clone, Copy)]
#[repr(C)]
struct Scratch(usize, usize);

#[repr(align(8))]
struct Subteam {
    object: Object,
    team: Team,
    flags: Flags,
    rank: u32,
    members: Vec<Rank>,
    scratch: Option<Scratch>,
}

/// `gex_TM_t`: null, the world, a pair, or a [`Subteam`].
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Tm(*mut Subteam);

/// Marks a pair, whose second and third bytes are its local and remote endpoints' indices.
const PAIR: usize = 2;

static WORLD: Object = Object::new();

const ONLY_TRANSFERS: &str = "an endpoint other than the first offers only RMA and VIS";

pub fn check_rank(call: Call, rank: u32, size: u32) {
    if rank >= size {
        call.fail(amring::Error::NoSuchRank { rank, size });
    }
}

impl Tm {
    pub const WORLD: Self = Self(std::ptr::without_provenance_mut(1));

    /// Whether it joins first endpoints, and numbers ranks as the job does.
    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self == Self::WORLD || self.0.addr() == PAIR
    }

    /// `None` for the world.
    #[inline]
    fn subteam<'a>(self, call: Call) -> Option<&'a Subteam> {
        if self == Self::WORLD {
            return None;
        } else if self.0.addr() & PAIR != 0 {
            call.fail("a pair is not a team");
        }
        // SAFETY: `create` made it, and the client does not use it after destroying it.
        Some(call.check(unsafe { self.0.as_ref() }.ok_or("the team is invalid")))
    }

    #[inline]
    pub fn team(self, call: Call) -> Team {
        self.subteam(call).map_or(Team::WORLD, |subteam| subteam.team)
    }

    /// A rank of the job is left for the core to check.
    #[inline(always)]
    pub fn route(self, call: Call, rank: u32) -> Route {
        #[inline(never)]
        fn look_up(tm: Tm, call: Call, rank: u32) -> Route {
            let [tag, local, remote, ..] = tm.0.addr().to_le_bytes();
            if usize::from(tag) == PAIR {
                return Route { rank: Rank(rank), local: local.into(), remote: remote.into() };
            }
            let member = tm.subteam(call).map_or(Rank(rank), |subteam| {
                check_rank(call, rank, subteam.members.len() as u32);
                subteam.members[rank as usize]
            });
            Route { rank: member, local: 0, remote: 0 }
        }
        if self.is_plain() {
            Route { rank: Rank(rank), local: 0, remote: 0 }
        } else {
            look_up(self, call, rank)
        }
    }

    /// As [`route`](Self::route), for all but transfers.
    #[inline(always)]
    pub fn job_rank(self, call: Call, rank: u32) -> Rank {
        match self.route(call, rank) {
            Route { rank, local: 0, remote: 0 } => rank,
            _ => call.fail(ONLY_TRANSFERS),
        }
    }

    pub fn checked_job_rank(self, call: Call, rank: u32) -> Rank {
        let rank = self.job_rank(call, rank);
        check_rank(call, rank.0, process::get(call).size);
        rank
    }
}

/// Runs a collective that blocks at the API lock. Among threads, the wait for latecomers is made outside it.
pub fn with_all<R>(call: Call, tm: Tm, work: impl FnOnce(&mut Endpoint) -> R) -> R {
    if api_lock::is_threaded() {
        collective::barrier(call, tm).wait(call);
    }
    api_lock::with(call, |runtime| work(&mut runtime.job))
}

/// Splits `parent`. A member that gives no colour and key gets no team.
fn create(
    call: Call,
    parent: Tm,
    place: Option<(u32, i64)>,
    scratch: Option<Scratch>,
    flags: Flags,
) -> Option<Tm> {
    let (colour, key) = place.unzip();
    with_all(call, parent, |endpoint| {
        let team = call.check(endpoint.split(parent.team(call), colour, key.unwrap_or(0)))?;
        let (rank, size) = (call.check(endpoint.team_rank(team)), call.check(endpoint.team_size(team)));
        let members = (0..size).map(|member| call.check(endpoint.member(team, member))).collect();
        Some(Tm(Box::into_raw(Box::new(Subteam {
            object: Object::new(),
            team,
            flags,
            rank,
            members,
            scratch,
        }))))
    })
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_Split(
    new: Out<Tm>,
    parent: Tm,
    colour: c_int,
    key: c_int,
    scratch: usize,
    scratch_bytes: usize,
    flags: Flags,
) -> usize {
    let call = Call::new(c"gex_TM_Split");
    if flags & SCRATCH_SIZE_QUERY != 0 {
        return if new.is_wanted() { SCRATCH_BYTES } else { 0 };
    }
    let place = new.is_wanted().then_some((colour as u32, key.into()));
    let scratch = (flags & NO_SCRATCH == 0).then_some(Scratch(scratch, scratch_bytes));
    if let Some(tm) = create(call, parent, place, scratch, flags) {
        new.set(tm);
    }
    0
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Location {
    rank: u32,
    endpoint: u16,
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_Create(
    new: Out<Tm>,
    _: usize,
    parent: Tm,
    members: Array<Location>,
    size: usize,
    scratch: Array<usize>,
    scratch_bytes: usize,
    flags: Flags,
) -> usize {
    let call = Call::new(c"gex_TM_Create");
    if flags & SCRATCH_SIZE_QUERY != 0 {
        return if size > 0 { SCRATCH_BYTES } else { 0 };
    }
    let (members, me) = (members.slice(size), process::get(call).rank);
    let numbering = if flags & RANK_IS_JOBRANK == 0 { parent } else { Tm::WORLD };
    let rank_of = |member: &Location| {
        if member.endpoint != 0 {
            call.fail(ONLY_TRANSFERS);
        }
        numbering.checked_job_rank(call, member.rank)
    };
    // The teams are disjoint, so the first member names each.
    let place = members.first().map(|first| {
        let key = members.iter().position(|member| rank_of(member) == me);
        (rank_of(first).0, call.check(key.ok_or("the caller is not among the members")) as i64)
    });
    let scratch = place.filter(|_| flags & NO_SCRATCH == 0).map(|(_, key)| {
        let index = if flags & GLOBAL_SCRATCH == 0 { 0 } else { key as usize };
        Scratch(scratch.slice(index + 1)[index], scratch_bytes)
    });
    if let Some(tm) = create(call, parent, place, scratch, flags) {
        new.set(tm);
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_Destroy(tm: Tm, scratch: Out<Scratch>, _: Flags) -> c_int {
    let call = Call::new(c"gex_TM_Destroy");
    call.check(with_all(call, tm, |endpoint| endpoint.destroy(tm.team(call))));
    // SAFETY: the core refuses the world, so `create` made it.
    let granted = unsafe { Box::from_raw(tm.0) }.scratch.filter(|_| scratch.is_wanted());
    granted.map(|granted| scratch.set(granted)).is_some().into()
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_Pair(local: *const Ep, remote: u16) -> Tm {
    let call = Call::new(c"gex_TM_Pair");
    let (local, remote) = (usize::from(call.check(endpoint::index_of(local))), usize::from(remote));
    if remote >= ENDPOINTS_MAX {
        call.fail(format_args!("an endpoint's index is below {ENDPOINTS_MAX}, and so not {remote}"));
    }
    Tm(std::ptr::without_provenance_mut(PAIR | local << 8 | remote << 16))
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_team_object(call: Call, tm: Tm) -> &'static Object {
    tm.subteam(call).map_or(&WORLD, |subteam| &subteam.object)
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_world() -> Tm {
    Tm::WORLD
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_QueryFlags(tm: Tm) -> Flags {
    tm.subteam(Call::new(c"gex_TM_QueryFlags")).map_or(0, |subteam| subteam.flags)
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_QueryRank(tm: Tm) -> u32 {
    let call = Call::new(c"gex_TM_QueryRank");
    tm.subteam(call).map_or_else(|| process::get(call).rank.0, |subteam| subteam.rank)
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_QuerySize(tm: Tm) -> u32 {
    let call = Call::new(c"gex_TM_QuerySize");
    tm.subteam(call).map_or_else(|| process::get(call).size, |subteam| subteam.members.len() as u32)
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_TranslateRankToJobrank(tm: Tm, rank: u32) -> Rank {
    tm.checked_job_rank(Call::new(c"gex_TM_TranslateRankToJobrank"), rank)
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_TranslateJobrankToRank(tm: Tm, rank: u32) -> u32 {
    let call = Call::new(c"gex_TM_TranslateJobrankToRank");
    let rank = Tm::WORLD.checked_job_rank(call, rank);
    let Some(subteam) = tm.subteam(call) else { return rank.0 };
    subteam.members.iter().position(|&member| member == rank).map_or(u32::MAX, |place| place as u32)
}
