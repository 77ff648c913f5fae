//! The SPMD calls, which hand out the job's default endpoint.

use super::endpoint::{self, DEPTH_MAX, Id, adopt, find, members, with};
use super::{Outcome, Refusal, bad, calls, resource};
use crate::boundary::{Buffer, Call, Out, Text, flush_output};
use crate::{exit, gex, process};
use amring::{Bundle, Collective, Endpoint, Error, Rank, Tag, Team, Translation};
use std::ffi::{c_char, c_int};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

struct Spmd {
    bundle: Id,
    /// Rank 0's, as `NAME=value` strings with their zeros.
    environment: Vec<u8>,
}

static SPMD: OnceLock<Spmd> = OnceLock::new();

#[unsafe(no_mangle)]
static mut AMUDP_SPMDkillmyprocess: unsafe extern "C" fn(c_int) = {
    extern "C" fn end(status: c_int) {
        exit::after_leaving(status as u8)
    }
    end
};

/// Rank 0's choice of a job id, and its environment.
fn share(endpoint: &mut Endpoint) -> Result<(u64, Vec<u8>), Error> {
    let entries =
        std::env::vars_os().map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\0"].concat());
    let mut environment: Vec<u8> = entries.flatten().collect();
    let mut head = [RandomState::new().hash_one(()), environment.len() as u64];
    endpoint.run(Team::WORLD, Collective::broadcast(0, &mut head))?;
    environment.resize(head[1] as usize, 0);
    endpoint.run(Team::WORLD, Collective::broadcast(0, &mut *environment))?;
    Ok((head[0], environment))
}

/// Maps each rank at its own index, under a tag that no other has.
fn map_ranks(endpoint: &mut Endpoint, job: u64) -> Result<(), Error> {
    let tag = |rank: Rank| Tag(1 << 63 | job << 32 | u64::from(rank.0));
    endpoint.set_tag(tag(endpoint.rank()));
    endpoint.resize_translations(endpoint.size() as usize)?;
    endpoint.ranks().try_for_each(|rank| endpoint.map(Translation(rank.0), rank.into(), tag(rank)))
}

/// Runs a collective of the world, serving the SPMD bundle meanwhile.
fn run(call: Call, collective: Collective<'static>) -> Outcome {
    let spmd = SPMD.get().ok_or(Refusal::NotInitialised("AMX_SPMDStartup has not been called"))?;
    with(call, |runtime| {
        let done = runtime.job.counter()?;
        runtime.job.try_start(Team::WORLD, collective, done)?;
        let mut ended = None;
        Bundle::<_, &mut Endpoint>::new(members(runtime, spmd.bundle, true).collect::<Vec<_>>()).wait_until(
            |members| {
                ended = members[0].test(done);
                ended.is_some()
            },
        )?;
        runtime.job.free_counter(done)?;
        Ok(ended.unwrap_or(Ok(()))?)
    })
}

calls! {
    fn amring_am2_startup(_, depth: c_int, job: Out<u64>, bundle: Out<Id>, id: Out<Id>) {
        let call = Call::new(c"AMX_SPMDStartup");
        if SPMD.get().is_some() || gex::is_initialised() {
            return Err(resource("the job has already been started"));
        } else if !(0..=DEPTH_MAX).contains(&depth) {
            return Err(bad("the depth is from 0 to 1024"));
        }
        endpoint::initialise(call);
        with(call, |runtime| {
            let (job_id, environment) = share(&mut runtime.job)?;
            map_ranks(&mut runtime.job, job_id)?;
            let spmd = SPMD.get_or_init(|| Spmd { bundle: runtime.am2.add_bundle(), environment });
            let endpoint = adopt(runtime, spmd.bundle, None)?;
            *find(runtime, endpoint)?.prepared = true;
            job.set(job_id);
            bundle.set(spmd.bundle);
            id.set(endpoint);
            Ok(runtime.job.join()?)
        })
    }

    fn AMUDP_SPMDBarrier(call) {
        run(call, Collective::barrier())
    }

    fn AMUDP_SPMDAllGather(call, from: Buffer, to: Buffer, len: usize) {
        let total = process::started().map_or(Some(len), |process| len.checked_mul(process.size as usize));
        let total = total.filter(|&total| total > 0 && !from.is_null() && !to.is_null());
        let total = total.ok_or(bad("it takes two buffers and a length above zero"))?;
        run(call, Collective::allgather(to.span(total)).with_source(from.span(len)))
    }

    fn AMUDP_SPMDSetExitCallback(_, callback: Option<extern "C" fn(c_int)>) {
        exit::set_callback(callback);
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn AMUDP_SPMDMyProc() -> c_int {
    process::started().map_or(-1, |process| process.rank.0 as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn AMUDP_SPMDNumProcs() -> c_int {
    process::started().map_or(-1, |process| process.size as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn AMUDP_SPMDgetenvMaster(name: Text) -> *const c_char {
    let value = SPMD.get().zip(name.get()).and_then(|(spmd, name)| {
        let mut entries = spmd.environment.split_inclusive(|&byte| byte == 0);
        entries.find_map(|entry| entry.strip_prefix(name.to_bytes())?.strip_prefix(b"="))
    });
    value.map_or(std::ptr::null(), |value| value.as_ptr().cast())
}

#[unsafe(no_mangle)]
extern "C" fn AMUDP_SPMDExit(status: c_int) -> c_int {
    exit::leave(Call::new(c"AMX_SPMDExit"), exit::Exit::EndJob(status as u8));
    flush_output();
    // SAFETY: the client leaves a function there, and does not change it meanwhile.
    unsafe { AMUDP_SPMDkillmyprocess(status) };
    exit::after_leaving(status as u8)
}
