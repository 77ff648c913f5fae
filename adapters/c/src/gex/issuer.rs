//! What the blocking, NB and NBI forms of every operation share.

use super::event::{Category, Event, Events, Handle, Share};
use super::{Flags, IMMEDIATE, direct, implicit, message};
use crate::api_lock;
use crate::boundary::Call;
use crate::process::Runtime;
use amring::{Endpoint, Error, Message, Rank, Status, Track};
use std::sync::atomic::Ordering::AcqRel;
use std::sync::atomic::fence;

/// How the client learns of completion. The headers pass these numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub enum Form {
    Blocking,
    Explicit,
    Implicit,
}

/// The result of a call that has ended. A client may take that to order it before its next, so loads and
/// stores that did the work must not be passed by later ones. On x86 they never are.
#[inline(always)]
pub fn completed() -> Handle {
    fence(AcqRel);
    Handle::DONE
}

/// One call of the client's, which may start several operations.
#[derive(Clone, Copy)]
pub struct Issuer {
    call: Call,
    form: Form,
    category: Category,
    /// Whether the sources' release is counted as well.
    pub tracks_source: bool,
    may_refuse: bool,
    refused: bool,
    pub event: Option<&'static Event>,
}

impl Issuer {
    #[inline(always)]
    pub fn new(call: Call, form: Form, category: Category, flags: Flags) -> Self {
        let may_refuse = flags & IMMEDIATE != 0;
        Self { call, form, category, tracks_source: false, may_refuse, refused: false, event: None }
    }

    /// Repeats `attempt` until it is accepted. Only a call's first operation can be refused.
    #[inline(always)]
    pub fn start(&mut self, attempt: impl Fn(&mut Endpoint, Track) -> Result<Status, Error>) {
        let mut idle = 0;
        while !(self.refused || self.try_start(api_lock::enter(self.call).runtime(), &attempt)) {
            idle = api_lock::step(self.call, idle);
        }
        self.may_refuse = false;
    }

    /// Notes that the caller is about to do part of the work itself. False if the call has been refused.
    #[inline(always)]
    pub fn commit(&mut self) -> bool {
        self.may_refuse = false;
        !self.refused
    }

    /// As [`start`](Self::start), for an access to the memory of `rank`. The next may then need no core.
    #[inline(always)]
    pub fn access(&mut self, rank: Rank, attempt: impl Fn(&mut Endpoint, Track) -> Result<Status, Error>) {
        self.start(|endpoint, track| {
            let status = attempt(endpoint, track);
            if status == Ok(Status::Done) {
                direct::try_open(endpoint, rank);
            }
            status
        });
    }

    #[inline(always)]
    fn try_start(
        &mut self,
        runtime: &mut Runtime,
        attempt: impl Fn(&mut Endpoint, Track) -> Result<Status, Error>,
    ) -> bool {
        let [complete, source] = runtime.events.counters();
        let track = Track { complete: Some(complete), reusable: self.tracks_source.then_some(source) };
        match attempt(&mut runtime.job, track) {
            Ok(Status::Done) => {}
            Ok(Status::InProgress) => {
                let event = self.own_event(&mut runtime.events);
                runtime.events.bind(self.call, &mut runtime.job, event, self.category);
            }
            Err(Error::Full) if self.may_refuse => self.refused = true,
            Err(Error::Full) => return false,
            Err(error) => self.call.fail(error),
        }
        true
    }

    /// Sends a request as part of the call. Unless that is refused, `keep` gets what its reply is to end.
    pub fn request(&mut self, to: Rank, message: Message<'_>, keep: impl FnOnce(Share)) {
        let mut guard = api_lock::enter(self.call);
        let Runtime { job, events, .. } = guard.runtime();
        self.refused = self.refused || message::send(self.call, job, to, message, !self.may_refuse) != 0;
        if self.commit() {
            keep(self.own_event(events).share(self.category));
        }
    }

    #[inline(always)]
    fn own_event(&mut self, events: &mut Events) -> &'static Event {
        self.event.insert(match (self.event, self.form) {
            (Some(event), _) => event,
            (None, Form::Implicit) => implicit::event(events),
            (None, _) => events.take(),
        })
    }

    /// The event of the sources' release.
    #[inline(always)]
    pub fn source(&self) -> Handle {
        Handle::root(self.event).leaf(1 << Category::Source as usize)
    }

    /// What the call returns.
    #[inline(always)]
    pub fn finish(self) -> Handle {
        match (self.form, self.event) {
            _ if self.refused => return Handle::NO_OP,
            (Form::Explicit, event @ Some(_)) => return Handle::root(event),
            (Form::Blocking, Some(event)) => Handle::root(Some(event)).wait(self.call),
            _ => {}
        }
        completed()
    }
}
