//! Sessions, and the table of their handles.

use super::handle::{Bound, VALUES_PER_ELEMENT};
use super::registry::valid;
use super::{Config, Count, Error, Flags, Notice, Object, Registry, Value, Variable};
use crate::Storage;
use crate::base::storage::Owned;
use zerocopy::FromZeros;

/// An independent set of handles. Its number is never 0, and never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Session(pub u64);

/// One session's view of a variable, for one object. Its number is never 0, and never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Handle(pub u64);

#[derive(Clone, Copy, FromZeros)]
struct Slot {
    handle: u64,
    session: u64,
    variable: u32,
    binding: u32,
    object: u64,
    first_value: usize,
    count: usize,
    running: bool,
}

impl Slot {
    fn object(&self) -> Object {
        Object { binding: super::Binding(self.binding), id: self.object }
    }
}

/// Handles and their values lie packed, in the order of allocation, so their room never fragments.
pub(super) struct Handles {
    /// Zero where there is none.
    sessions: Owned<[u64]>,
    slots: Owned<[Slot]>,
    len: usize,
    values: Owned<[Value]>,
    last_number: u64,
}

impl Handles {
    pub fn new(storage: &mut Storage, config: &Config) -> Result<Self, crate::Error> {
        Ok(Self {
            sessions: storage.zeroed(config.sessions_max)?,
            slots: storage.zeroed(config.handles_max)?,
            len: 0,
            values: storage.zeroed(config.elements_max.saturating_mul(VALUES_PER_ELEMENT))?,
            last_number: 0,
        })
    }

    pub fn exist_for(&self, variable: Variable) -> bool {
        self.slots[..self.len].iter().any(|slot| slot.variable == variable.0)
    }

    fn session(&self, session: Session) -> Result<usize, Error> {
        self.sessions.iter().position(|&open| open == session.0 && open != 0).ok_or(Error::InvalidSession)
    }

    fn find(&self, session: Session, handle: Handle) -> Result<usize, Error> {
        self.session(session)?;
        let index = self.slots[..self.len].binary_search_by_key(&handle.0, |slot| slot.handle).ok();
        index.filter(|&index| self.slots[index].session == session.0).ok_or(Error::InvalidHandle)
    }

    fn values_used(&self) -> usize {
        self.slots[..self.len].last().map_or(0, |slot| slot.first_value + VALUES_PER_ELEMENT * slot.count)
    }

    fn push(
        &mut self,
        session: Session,
        variable: Variable,
        object: Object,
        count: usize,
    ) -> Result<Handle, Error> {
        let first_value = self.values_used();
        let values = self.values[first_value..].get_mut(..count.saturating_mul(VALUES_PER_ELEMENT));
        values
            .ok_or(Error::Exhausted("the registry has no room for more handles' elements"))?
            .fill(Value::default());
        let slot = self
            .slots
            .get_mut(self.len)
            .ok_or(Error::Exhausted("the registry has no room for more handles"))?;
        (self.last_number, self.len) = (self.last_number + 1, self.len + 1);
        let (session, variable, binding, object) = (session.0, variable.0, object.binding.0, object.id);
        *slot = Slot {
            handle: self.last_number,
            session,
            variable,
            binding,
            object,
            first_value,
            count,
            running: false,
        };
        Ok(Handle(slot.handle))
    }

    fn remove(&mut self, index: usize) -> Slot {
        let (slot, used) = (self.slots[index], self.values_used());
        let freed = VALUES_PER_ELEMENT * slot.count;
        self.values.copy_within(slot.first_value + freed..used, slot.first_value);
        self.slots.copy_within(index + 1..self.len, index);
        self.len -= 1;
        self.slots[index..self.len].iter_mut().for_each(|later| later.first_value -= freed);
        slot
    }
}

impl Registry {
    /// A session with no handles.
    pub fn open_session(&mut self) -> Result<Session, Error> {
        let free = self.handles.sessions.iter_mut().find(|open| **open == 0);
        let free = free.ok_or(Error::Exhausted("the registry has no room for more sessions"))?;
        self.handles.last_number += 1;
        *free = self.handles.last_number;
        Ok(Session(*free))
    }

    /// Frees a session, and its handles.
    pub fn close_session(&mut self, session: Session) -> Result<(), Error> {
        let place = self.handles.session(session)?;
        self.handles.sessions[place] = 0;
        for index in (0..self.handles.len).rev() {
            if self.handles.slots[index].session == session.0 {
                self.unbind(index);
            }
        }
        Ok(())
    }

    /// Binds a variable to `object`, which is ignored if the variable has no binding. Returns the handle and
    /// its count of elements. It starts at zero, and stopped unless the variable is continuous.
    pub fn allocate(
        &mut self,
        session: Session,
        variable: Variable,
        object: impl Into<Object>,
    ) -> Result<(Handle, usize), Error> {
        self.handles.session(session)?;
        let entry = valid(&mut self.entries, variable)?;
        let (object, definition) = (entry.object(object.into())?, entry.definition);
        let count = entry.kick(Notice::Bind, object, definition.count())?;
        let pushed = self.handles.push(session, variable, object, count);
        let handle = pushed.inspect_err(|_| _ = entry.kick(Notice::Unbind, object, count))?;
        self.counts[Count::watermark_handles as usize].add(definition.class.is_watermark().into());
        if definition.flags.contains(Flags::CONTINUOUS) {
            let index = self.handles.len - 1;
            self.bound(index)?.begin().inspect_err(|_| self.unbind(index))?;
        }
        Ok((handle, count))
    }

    /// Frees a handle, even one whose variable has been invalidated.
    pub fn free(&mut self, session: Session, handle: Handle) -> Result<(), Error> {
        self.handles.find(session, handle).map(|index| self.unbind(index))
    }

    fn unbind(&mut self, index: usize) {
        let slot = self.handles.remove(index);
        if let Some(entry) = &mut self.entries[slot.variable as usize] {
            let _ = entry.kick(Notice::Unbind, slot.object(), slot.count);
            if entry.definition.class.is_watermark() {
                self.counts[Count::watermark_handles as usize].add(u64::MAX);
            }
        }
    }

    fn bound(&mut self, index: usize) -> Result<Bound<'_>, Error> {
        let slot = &mut self.handles.slots[index];
        let entry = valid(&mut self.entries, Variable(slot.variable)).map_err(|_| Error::NotBound)?;
        let (value, rest) = self.handles.values[slot.first_value..].split_at_mut(slot.count);
        let (baseline, rest) = rest.split_at_mut(slot.count);
        let (object, sample) = (slot.object(), &mut rest[..slot.count]);
        Ok(Bound { entry, board: &self.board, object, running: &mut slot.running, value, baseline, sample })
    }

    fn handle(&mut self, session: Session, handle: Handle) -> Result<Bound<'_>, Error> {
        self.bound(self.handles.find(session, handle)?)
    }

    /// Starts measuring. A sum goes on from what it had, and a watermark starts from the present value.
    pub fn start(&mut self, session: Session, handle: Handle) -> Result<(), Error> {
        self.handle(session, handle)?.start()
    }

    /// Takes the present value into the handle, and freezes it.
    pub fn stop(&mut self, session: Session, handle: Handle) -> Result<(), Error> {
        self.handle(session, handle)?.stop()
    }

    /// The handle's value for each element.
    pub fn read(&mut self, session: Session, handle: Handle, values: &mut [Value]) -> Result<(), Error> {
        self.handle(session, handle)?.read(values)
    }

    /// Sets both the handle and the variable itself, so other handles see the jump.
    pub fn write(&mut self, session: Session, handle: Handle, values: &[Value]) -> Result<(), Error> {
        self.handle(session, handle)?.write(values)
    }

    /// Sets a sum to zero, or a running watermark to the present value, even if the variable is read-only.
    /// The variable itself is not touched.
    pub fn reset(&mut self, session: Session, handle: Handle) -> Result<(), Error> {
        self.handle(session, handle)?.reset()
    }

    /// Reads and resets in one step, if the variable is atomic and writable.
    pub fn read_reset(
        &mut self,
        session: Session,
        handle: Handle,
        values: &mut [Value],
    ) -> Result<(), Error> {
        self.handle(session, handle)?.read_reset(values)
    }

    /// Starts each of the session's handles that is stopped. Returns the first error, after trying all.
    pub fn start_all(&mut self, session: Session) -> Result<(), Error> {
        self.for_session(session, |handle| if *handle.running { Ok(()) } else { handle.start() })
    }

    /// Likewise stops each that is running and not continuous.
    pub fn stop_all(&mut self, session: Session) -> Result<(), Error> {
        self.for_session(session, |handle| if handle.can_stop() { handle.stop() } else { Ok(()) })
    }

    /// Likewise resets each that is not read-only.
    pub fn reset_all(&mut self, session: Session) -> Result<(), Error> {
        self.for_session(session, |handle| if handle.has(Flags::READ_ONLY) { Ok(()) } else { handle.reset() })
    }

    /// Has the running handles on `object` take the variable's present value. A provider calls this at a
    /// watermark's peak, which would otherwise be lost between two reads.
    pub fn update_all_handles(&mut self, variable: Variable, object: impl Into<Object>) -> Result<(), Error> {
        let object = valid(&mut self.entries, variable)?.object(object.into())?;
        self.for_running(variable, Some(object), |handle| handle.update())
    }

    fn for_session(&mut self, session: Session, action: Action) -> Result<(), Error> {
        self.handles.session(session)?;
        self.for_each(&|slot| slot.session == session.0, action)
    }

    pub(super) fn for_running(
        &mut self,
        variable: Variable,
        object: Option<Object>,
        action: Action,
    ) -> Result<(), Error> {
        let is_its =
            |slot: &Slot| slot.variable == variable.0 && object.is_none_or(|object| object == slot.object());
        self.for_each(&|slot| slot.running && is_its(slot), action)
    }

    fn for_each(&mut self, chosen: &dyn Fn(&Slot) -> bool, action: Action) -> Result<(), Error> {
        let mut result = Ok(());
        for index in 0..self.handles.len {
            if chosen(&self.handles.slots[index]) {
                result = result.and(self.bound(index).and_then(|mut handle| action(&mut handle)));
            }
        }
        result
    }
}

type Action = fn(&mut Bound<'_>) -> Result<(), Error>;
