//! An endpoint's trace: starting it, what the library adds to it, and what a program does.

use super::names::{Direct, LIBRARY_STATES, StateId, Text, own_states, row, tag};
use super::record::HalfArrow;
use super::writer::{Disk, Entered, Log};
use crate::base::storage::unsize;
use crate::pvar::{Count, Direction};
use crate::tools::observe::{Meter, Words};
use crate::{Endpoint, Error, Name, Rank, Token};

/// A [`Log`], whatever its disk.
pub(crate) trait Recorder: Send {
    fn enable(&mut self, enabled: bool);
    fn describe(&mut self, state: Option<StateId>, name: &str, colour: Option<[u8; 3]>) -> StateId;
    fn communicator(&mut self, id: i32);
    fn enter(&mut self) -> Entered;
    fn leave(&mut self, entered: Entered, state: Option<StateId>);
    /// This endpoint's end of an arrow.
    fn frame(&mut self, direction: Direction, peer: Name, tag: i32, bytes: u64);
    /// Both ends of an arrow, since the peer never hears of the transfer.
    fn direct(&mut self, peer: Name, what: Direct, bytes: u64);
    /// Starts the trace of an endpoint that this one has created, if the disk has another for it.
    fn extend_to(&mut self, endpoint: &mut Endpoint) -> Result<(), Error>;
}

struct Trace<D: Disk> {
    log: Log<D>,
    me: Name,
    ranks: u32,
    /// A bit for each of the library's states, which are described when first used.
    described: [u8; LIBRARY_STATES.div_ceil(8)],
}

impl<D: Disk> Trace<D> {
    /// Each endpoint has handlers of its own, so they have states of their own in the files.
    #[inline]
    fn filed(&self, state: StateId) -> StateId {
        StateId(state.0 + state.handler_index().map_or(0, |_| own_states(self.me.endpoint)))
    }
}

impl<D: Disk + 'static> Trace<D> {
    #[cold]
    fn describe_own(&mut self, state: StateId) {
        if let Some((name, colour)) = state.activity() {
            self.describe(Some(state), name, Some(colour));
        } else if let Some(index) = state.handler_index() {
            let mut name = Text::default().then("handler ", index.into());
            if self.me.endpoint > 0 {
                name = name.then(" of endpoint ", self.me.endpoint);
            }
            self.describe(Some(state), &name.0, None);
        }
    }
}

impl<D: Disk + 'static> Recorder for Trace<D> {
    fn enable(&mut self, enabled: bool) {
        self.log.enable(enabled);
    }

    fn describe(&mut self, state: Option<StateId>, name: &str, colour: Option<[u8; 3]>) -> StateId {
        let Some(state) = state else { return self.log.describe(name, colour) };
        if let (true, Some(index)) =
            (self.log.redescribe(self.filed(state), name, colour), state.library_index())
        {
            self.described[index / 8] |= 1 << (index % 8);
        }
        state
    }

    fn communicator(&mut self, id: i32) {
        self.log.communicator(id);
    }

    fn enter(&mut self) -> Entered {
        self.log.enter()
    }

    fn leave(&mut self, entered: Entered, state: Option<StateId>) {
        if let Some(state) = state
            && let Some(index) = state.library_index()
            && self.described[index / 8] & 1 << (index % 8) == 0
        {
            self.describe_own(state);
        }
        self.log.leave(entered, state.map(|state| self.filed(state)));
    }

    fn frame(&mut self, direction: Direction, peer: Name, tag: i32, bytes: u64) {
        if let Some(peer) = row(peer, self.ranks) {
            let direction = if direction == Direction::Sent { HalfArrow::SEND } else { HalfArrow::RECEIVE };
            // A program's own arrows, whose tags are not negative, name ranks at both ends.
            let me = if tag < 0 { self.log.rank() } else { self.me.rank };
            self.log.half_arrow(direction, me, peer, tag, bytes);
        }
    }

    fn direct(&mut self, peer: Name, what: Direct, bytes: u64) {
        if let Some(peer) = row(peer, self.ranks) {
            let (me, tag) = (self.log.rank(), tag(what as usize, 0));
            let (from, to) = if what == Direct::Get { (peer, me) } else { (me, peer) };
            self.log.half_arrow(HalfArrow::SEND, from, to, tag, bytes);
            self.log.half_arrow(HalfArrow::RECEIVE, to, from, tag, bytes);
        }
    }

    fn extend_to(&mut self, endpoint: &mut Endpoint) -> Result<(), Error> {
        let disk = row(endpoint.name(), self.ranks).and_then(|row| self.log.disk.for_row(row));
        disk.map_or(Ok(()), |disk| endpoint.start_trace(disk))
    }
}

/// Adds a program's own records to its endpoint's trace. Without a trace, every call does nothing.
pub struct Tracer<'a>(Option<&'a mut (dyn Recorder + 'static)>);

impl Tracer<'_> {
    /// Whether there is a trace, enabled or not.
    pub fn is_active(&self) -> bool {
        self.0.is_some()
    }

    /// A new state, whose name is cut to 39 bytes. Ranks that describe the same states in the same order get
    /// the same ids, which merged traces rely on. Any endpoint of the rank may then use it.
    pub fn describe(&mut self, name: &str, colour: Option<[u8; 3]>) -> StateId {
        self.0.as_mut().map_or(StateId(0), |trace| trace.describe(None, name, colour))
    }

    /// Gives a state, such as a [handler's](StateId::handler), another name and colour.
    pub fn redescribe(&mut self, state: StateId, name: &str, colour: Option<[u8; 3]>) {
        if let Some(trace) = &mut self.0 {
            trace.describe(Some(state), name, colour);
        }
    }

    /// Records that this rank is in communicator `id`. The library records the world as 0.
    pub fn communicator(&mut self, id: i32) {
        if let Some(trace) = &mut self.0 {
            trace.communicator(id);
        }
    }

    /// Begins an event. Events nest: the last one entered is the first one left.
    #[inline]
    pub fn enter(&mut self) -> Entered {
        self.0.as_mut().map_or(Entered(0), |trace| trace.enter())
    }

    /// Ends an event, and records it as a stay in `state` if the trace is enabled.
    #[inline]
    pub fn leave(&mut self, entered: Entered, state: StateId) {
        if let Some(trace) = &mut self.0 {
            trace.leave(entered, Some(state));
        }
    }

    /// Records the start of an arrow, which pairs in order with the receives of that tag on `to`. The tag's
    /// top bit is the library's, and is ignored.
    #[inline]
    pub fn send(&mut self, to: Rank, tag: u32, bytes: u64) {
        self.arrow(Direction::Sent, to, tag, bytes);
    }

    /// Records the end of an arrow.
    #[inline]
    pub fn receive(&mut self, from: Rank, tag: u32, bytes: u64) {
        self.arrow(Direction::Received, from, tag, bytes);
    }

    #[inline]
    fn arrow(&mut self, direction: Direction, peer: Rank, tag: u32, bytes: u64) {
        if let Some(trace) = &mut self.0 {
            trace.frame(direction, peer.into(), tag as i32 & i32::MAX, bytes);
        }
    }
}

impl Endpoint {
    /// Records every handler, message, transfer and collective on `disk`, until the endpoint is dropped.
    /// Arrows are numbered by each peer's counts, so [`enable_variables`](Self::enable_variables) comes first.
    ///
    /// On a host, `AMRING_TRACE` does this. An image that never calls it does not link the writer.
    pub fn start_trace(&mut self, disk: impl Disk + 'static) -> Result<(), Error> {
        let (me, ranks, observer) = (self.name(), self.size(), &mut self.shared.peer_table.observer);
        if observer.variables.is_none() || observer.trace.is_some() {
            return Err(Error::Invalid("a trace is started once, after variables are enabled"));
        }
        let row =
            row(me, ranks).ok_or(Error::Invalid("a trace has no row for an endpoint of this number"))?;
        let mut log = Log::new(row, disk);
        log.dropped_meter = Meter(Words::at(&observer.counts[Count::dropped_records as usize..]));
        log.next_state += own_states(me.endpoint);
        log.communicator(0);
        if me.endpoint > 0 {
            let name = Text::default().then("rank ", me.rank.0).then(":", me.endpoint);
            log.redescribe(StateId::of_row(row.0 as i32), &name.0, None);
        }
        let described = [0; LIBRARY_STATES.div_ceil(8)];
        observer.trace = Some(unsize!(self.storage.own(Trace { log, me, ranks, described })?));
        self.enable_trace(true);
        Ok(())
    }

    /// An endpoint that this one has created is traced as this one is, and paused if this one is.
    pub(crate) fn extend_trace(&mut self, created: &mut Self) -> Result<(), Error> {
        let observer = &mut self.shared.peer_table.observer;
        if let Some(trace) = &mut observer.trace {
            trace.extend_to(created)?;
            created.enable_trace(observer.tracing);
        }
        Ok(())
    }

    /// Resumes or pauses the trace, if there is one. While it is paused, the endpoint runs at full speed.
    pub fn enable_trace(&mut self, enabled: bool) {
        let peer_table = &mut self.shared.peer_table;
        if let Some(trace) = &mut peer_table.observer.trace {
            trace.enable(enabled);
            peer_table.observer.tracing = enabled;
            peer_table.peers.shut(enabled);
            self.handlers.shut(enabled);
        }
    }

    /// The way to add the program's own states, events and arrows to the trace.
    #[inline]
    pub fn trace(&mut self) -> Tracer<'_> {
        Tracer(self.shared.peer_table.observer.trace.as_deref_mut())
    }
}

impl Token<'_> {
    /// As [`Endpoint::trace`].
    #[inline]
    pub fn trace(&mut self) -> Tracer<'_> {
        Tracer(self.shared.peer_table.observer.trace.as_deref_mut())
    }
}
