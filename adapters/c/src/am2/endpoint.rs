//! Bundles and endpoints: making, finding, polling and freeing them, and their tags and segments.

use super::handler::{self, Local};
use super::{Outcome, Refusal, bad, calls, resource};
use crate::boundary::{Buffer, Call, Out};
use crate::process::Runtime;
use crate::{api_lock, process};
use amring::{Bundle, Endpoint, Error, Events, Name, State, Tag};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Mutex, PoisonError};

const SEQ: c_int = 0;
const PAR: c_int = 1;
const NOT_EMPTY: c_int = 1;
pub const DEPTH_MAX: c_int = 1024;

/// An `eb_t` or an `ep_t`.
pub type Id = usize;

/// `en_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct EndpointName(pub Name, [u32; 2]);

impl From<Name> for EndpointName {
    fn from(name: Name) -> Self {
        Self(name, [0; 2])
    }
}

pub struct Slot {
    id: Id,
    pub bundle: Id,
    /// `None` for the job's default endpoint, which start-up hands out.
    endpoint: Option<Box<Endpoint>>,
    pub local: State<Local>,
    /// `AM_SetExpectedResources` has been called.
    pub prepared: bool,
}

#[derive(Default)]
pub struct Objects {
    /// `AM_Init` less `AM_Terminate`.
    depth: u32,
    last_id: Id,
    /// With their event masks.
    bundles: BTreeMap<Id, c_int>,
    slots: Vec<Slot>,
}

/// Each endpoint's segment, where a handler can ask for it.
static SEGMENTS: Mutex<BTreeMap<Id, (usize, usize)>> = Mutex::new(BTreeMap::new());

fn segments<R>(work: impl FnOnce(&mut BTreeMap<Id, (usize, usize)>) -> R) -> R {
    work(&mut SEGMENTS.lock().unwrap_or_else(PoisonError::into_inner))
}

const NO_ENDPOINT: Refusal = bad("there is no such endpoint");
const NOT_INITIALISED: Refusal = Refusal::NotInitialised("AM_Init has not been called");

pub fn with<T>(call: Call, work: impl FnOnce(&mut Runtime) -> Outcome<T>) -> Outcome<T> {
    process::started().ok_or(NOT_INITIALISED)?;
    api_lock::with(call, |runtime| if runtime.am2.depth > 0 { work(runtime) } else { Err(NOT_INITIALISED) })
}

pub fn with_endpoint<T>(call: Call, id: Id, work: impl FnOnce(&mut Endpoint) -> Outcome<T>) -> Outcome<T> {
    with(call, |runtime| work(find(runtime, id)?.endpoint))
}

/// An endpoint, and what its slot says of it.
pub struct Found<'a> {
    pub endpoint: &'a mut Endpoint,
    pub bundle: &'a mut Id,
    pub prepared: &'a mut bool,
    pub local: State<Local>,
}

pub fn find(runtime: &mut Runtime, id: Id) -> Outcome<Found<'_>> {
    let slot = runtime.am2.slots.iter_mut().find(|slot| slot.id == id).ok_or(NO_ENDPOINT)?;
    let Slot { endpoint, bundle, prepared, local, .. } = slot;
    Ok(Found {
        endpoint: endpoint.as_deref_mut().unwrap_or(&mut runtime.job),
        bundle,
        prepared,
        local: *local,
    })
}

/// The prepared endpoints of `bundle`. With `with_default`, the default one comes first in any case.
pub fn members(runtime: &mut Runtime, bundle: Id, with_default: bool) -> impl Iterator<Item = &mut Endpoint> {
    let is_polled = move |slot: &Slot| slot.bundle == bundle && slot.prepared;
    let has_default =
        with_default || runtime.am2.slots.iter().any(|slot| is_polled(slot) && slot.endpoint.is_none());
    let others = runtime.am2.slots.iter_mut().filter(move |slot| is_polled(slot));
    has_default
        .then_some(&mut *runtime.job)
        .into_iter()
        .chain(others.filter_map(|slot| slot.endpoint.as_deref_mut()))
}

pub fn poll(runtime: &mut Runtime, bundle: Id) -> usize {
    members(runtime, bundle, false).map(Endpoint::poll).sum()
}

impl Objects {
    fn next_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    fn mask(&mut self, bundle: Id) -> Outcome<&mut c_int> {
        self.bundles.get_mut(&bundle).ok_or(bad("there is no such bundle"))
    }

    pub fn add_bundle(&mut self) -> Id {
        let id = self.next_id();
        self.bundles.insert(id, 0);
        id
    }
}

/// Gives `endpoint`, or else the default one, a handle.
pub fn adopt(runtime: &mut Runtime, bundle: Id, mut endpoint: Option<Box<Endpoint>>) -> Outcome<Id> {
    let id = runtime.am2.next_id();
    let local = handler::equip(endpoint.as_deref_mut().unwrap_or(&mut runtime.job), id)?;
    runtime.am2.slots.push(Slot { id, bundle, endpoint, local, prepared: false });
    segments(|segments| segments.insert(id, (0, 0)));
    Ok(id)
}

/// Frees the endpoints that are `chosen`. It does not wait for their peers, which may never poll again.
fn free(runtime: &mut Runtime, chosen: impl Fn(&Slot) -> bool) {
    for slot in runtime.am2.slots.extract_if(.., |slot| chosen(slot)) {
        segments(|segments| segments.remove(&slot.id));
        if slot.endpoint.is_none() {
            runtime.job.set_tag(Tag::NONE);
            runtime.job[slot.local].is_freed = true;
        }
    }
}

impl Runtime {
    /// Finalizing serves only the default endpoint. This serves the others too, until every rank is leaving.
    pub fn serve_am2_until_all_leave(&mut self) -> Result<(), Error> {
        free(self, |slot| slot.endpoint.is_some() && !slot.prepared);
        let others = self.am2.slots.iter_mut().filter_map(|slot| slot.endpoint.as_deref_mut());
        let mut members: Vec<&mut Endpoint> = [&mut *self.job].into_iter().chain(others).collect();
        if members.len() == 1 {
            return Ok(());
        }
        let mut flushes = Vec::new();
        for member in &mut members {
            let done = member.counter()?;
            // A peer that was freed has been reported as a fault.
            let _ = member.start_flush_all(done);
            flushes.push(done);
        }
        let mut bundle = Bundle::<_, &mut Endpoint>::new(members);
        bundle.wait_until(|members| {
            members.iter_mut().zip(&flushes).all(|(member, &done)| member.test(done).is_some())
        })?;
        let mut left = None;
        bundle.wait_until(|members| {
            left = members[0].try_leave();
            left.is_some()
        })?;
        free(self, |slot| slot.endpoint.is_some());
        left.unwrap_or(Ok(()))
    }

    /// A rank that is ending the job runs no more handlers, and keeps no peer waiting on its other endpoints.
    pub fn retire_am2(&mut self, call: Call) {
        if let Some(slot) = self.am2.slots.iter().find(|slot| slot.endpoint.is_none()) {
            self.job[slot.local].is_freed = true;
            crate::exit::silence(call, &mut self.job, 1..=u8::MAX);
        }
        free(self, |slot| slot.endpoint.is_some());
    }
}

pub fn initialise(call: Call) {
    if process::started().is_none() {
        process::start(call, false, |_| ());
    }
    api_lock::with(call, |runtime| runtime.am2.depth += 1);
}

calls! {
    fn AM_Init(call) {
        initialise(call);
        Ok(())
    }

    fn AM_Terminate(call) {
        with(call, |runtime| {
            runtime.am2.depth -= 1;
            if runtime.am2.depth == 0 {
                runtime.am2.bundles.clear();
                free(runtime, |_| true);
            }
            Ok(())
        })
    }

    fn AM_AllocateBundle(call, mode: c_int, bundle: Out<Id>) {
        with(call, |runtime| match mode {
            SEQ => bundle.required()?.give(runtime.am2.add_bundle()),
            PAR => Err(resource("only AM_SEQ bundles are offered")),
            _ => Err(bad("there is no such mode")),
        })
    }

    fn AM_FreeBundle(call, bundle: Id) {
        with(call, |runtime| {
            runtime.am2.mask(bundle)?;
            runtime.am2.bundles.remove(&bundle);
            free(runtime, |slot| slot.bundle == bundle);
            Ok(())
        })
    }

    fn AM_AllocateEndpoint(call, bundle: Id, id: Out<Id>, name: Out<EndpointName>) {
        with(call, |runtime| {
            runtime.am2.mask(bundle)?;
            let (id, name) = (id.required()?, name.required()?);
            let endpoint = runtime.job.create_endpoint(Tag::NONE)?;
            name.set(endpoint.name().into());
            id.give(adopt(runtime, bundle, Some(endpoint.into()))?)
        })
    }

    fn AM_FreeEndpoint(call, id: Id) {
        with(call, |runtime| find(runtime, id).map(drop).map(|()| free(runtime, |slot| slot.id == id)))
    }

    fn AM_MoveEndpoint(call, id: Id, from: Id, to: Id) {
        with(call, |runtime| {
            runtime.am2.mask(from)?;
            runtime.am2.mask(to)?;
            let bundle = Some(find(runtime, id)?.bundle).filter(|bundle| **bundle == from);
            *bundle.ok_or(resource("the endpoint is not in that bundle"))? = to;
            Ok(())
        })
    }

    fn AM_SetExpectedResources(call, id: Id, _peers: c_int, depth: c_int) {
        with(call, |runtime| match find(runtime, id)?.prepared {
            true => Err(resource("it is called once for an endpoint")),
            _ if !(1..=DEPTH_MAX).contains(&depth) => Err(bad("the depth is from 1 to 1024")),
            prepared => {
                *prepared = true;
                Ok(())
            }
        })
    }

    fn AM_SetTag(call, id: Id, tag: Tag) {
        with_endpoint(call, id, |endpoint| {
            endpoint.set_tag(tag);
            Ok(())
        })
    }

    fn AM_GetTag(call, id: Id, tag: Out<Tag>) {
        with_endpoint(call, id, |endpoint| tag.give(endpoint.tag()))
    }

    fn AM_SetSeg(call, id: Id, memory: Buffer, len: usize) {
        with(call, |runtime| {
            let Found { endpoint, local, .. } = find(runtime, id)?;
            endpoint.set_segment(memory.span(if memory.is_null() { 0 } else { len }))?;
            endpoint[local].segment = memory.span(0);
            segments(|segments| segments.insert(id, (memory.address(), len)));
            Ok(())
        })
    }

    fn AM_GetSeg(_, id: Id, address: Out<usize>, len: Out<usize>) {
        let segment = segments(|segments| segments.get(&id).copied()).ok_or(NO_ENDPOINT)?;
        address.give(segment.0).and(len.give(segment.1))
    }

    fn AM_Poll(call, bundle: Id) {
        let work = with(call, |runtime| runtime.am2.mask(bundle).map(drop).map(|()| poll(runtime, bundle)))?;
        api_lock::polled(work > 0, false);
        Ok(())
    }

    fn AM_GetEventMask(call, bundle: Id, mask: Out<c_int>) {
        with(call, |runtime| mask.give(*runtime.am2.mask(bundle)?))
    }

    fn AM_SetEventMask(call, bundle: Id, mask: c_int) {
        let mask = Some(mask).filter(|mask| (0..=NOT_EMPTY).contains(mask)).ok_or(bad("there is no such mask"));
        with(call, |runtime| {
            *runtime.am2.mask(bundle)? = mask?;
            Ok(())
        })
    }

    fn AM_WaitSema(call, bundle: Id) {
        with(call, |runtime| {
            let events = Events::from_bits_truncate(*runtime.am2.mask(bundle)? as u32);
            let mut members = Bundle::<_, &mut Endpoint>::new(members(runtime, bundle, false).collect::<Vec<_>>());
            members.events = events;
            call.check(members.wait());
            Ok(())
        })
    }
}
