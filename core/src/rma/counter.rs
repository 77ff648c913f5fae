//! Completion: one kind of counter under every operation that outlasts its call.

use crate::base::storage::{Owned, unsize};
use crate::{Context, Endpoint, Error, Resource, Storage};

/// Counts operations in flight. Any number can share one, and it keeps the first error among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Counter {
    index: u32,
    generation: u32,
}

impl Counter {
    /// The one that blocking calls use.
    pub(crate) const OWN: Self = Self { index: 0, generation: 0 };
}

/// What a call that does not block did with an operation that it accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// All that was to be tracked has happened; if nothing was, the operation has left. No counter was touched, and
    /// no callback will run.
    Done,
    /// The counters have been raised, and polling will lower them.
    InProgress,
}

/// Which moments of an operation to count. A [`Counter`] converts into a `Track` of completion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Track {
    /// Lowered when the source may be changed.
    pub reusable: Option<Counter>,
    /// Lowered when the operation is complete at its target, and what it fetched has arrived.
    pub complete: Option<Counter>,
}

impl Track {
    /// Nothing: only a flush shows that the operation has ended, and reports its error.
    pub const NONE: Self = Self { reusable: None, complete: None };

    /// Only the moment at which the source may be changed.
    pub const fn reusable(counter: Counter) -> Self {
        Self { reusable: Some(counter), complete: None }
    }
}

impl From<Counter> for Track {
    #[inline]
    fn from(counter: Counter) -> Self {
        Self { reusable: None, complete: Some(counter) }
    }
}

type Callback = Owned<dyn FnMut(Result<(), Error>) + Send>;

struct Entry {
    /// Moves on when the user frees the counter. The entry is reused once nothing is pending as well.
    generation: u32,
    freed: bool,
    pending: u32,
    next_free: u32,
    error: Option<Error>,
    callback: Option<Callback>,
}

#[derive(Default)]
pub(crate) struct Counters {
    entries: Owned<[Entry]>,
    first_free: u32,
}

const STALE: Error = Error::Invalid("the counter was freed, or belongs to another endpoint");

impl Counters {
    pub fn new(storage: &mut Storage, counters_max: usize) -> Result<Self, Error> {
        let entry = |index: usize| Entry {
            generation: 0,
            freed: index != 0,
            pending: 0,
            next_free: index as u32 + 1,
            error: None,
            callback: None,
        };
        Ok(Self { entries: storage.table(1 + counters_max, entry)?, first_free: 1 })
    }

    #[inline]
    fn entry(&mut self, counter: Counter) -> Result<&mut Entry, Error> {
        let entry = self.entries.get_mut(counter.index as usize);
        entry.filter(|entry| entry.generation == counter.generation && !entry.freed).ok_or(STALE)
    }

    pub fn check(&mut self, track: Track) -> Result<(), Error> {
        track
            .reusable
            .into_iter()
            .chain(track.complete)
            .try_for_each(|counter| self.entry(counter).map(|_| ()))
    }

    #[inline]
    pub fn raise(&mut self, counter: Counter) {
        self.entries[counter.index as usize].pending += 1;
    }

    #[inline]
    pub fn lower(&mut self, counter: Counter, error: Option<Error>) {
        let entry = &mut self.entries[counter.index as usize];
        entry.pending -= 1;
        if error.is_some() && entry.error.is_none() {
            entry.error = error;
        }
        if entry.pending == 0 {
            if entry.freed {
                self.recycle(counter.index);
            } else if let Some(callback) = &mut entry.callback {
                callback(entry.error.map_or(Ok(()), Err));
            }
        }
    }

    /// The first error among the operations that have ended, even while others are in flight.
    pub fn first_error(&self, counter: Counter) -> Option<Error> {
        self.entries[counter.index as usize].error
    }

    fn recycle(&mut self, index: u32) {
        self.entries[index as usize].next_free = core::mem::replace(&mut self.first_free, index);
    }
}

impl Endpoint {
    /// A new counter, at zero. It takes no storage, so one can serve as the event of a single operation.
    pub fn counter(&mut self) -> Result<Counter, Error> {
        let index = self.counters.first_free;
        let entry =
            self.counters.entries.get_mut(index as usize).ok_or(Error::Exhausted(Resource::Counters))?;
        (entry.freed, entry.error) = (false, None);
        self.counters.first_free = entry.next_free;
        Ok(Counter { index, generation: entry.generation })
    }

    /// Gives a counter back. Operations that it still counts go on, and their errors are dropped.
    pub fn free_counter(&mut self, counter: Counter) -> Result<(), Error> {
        let entry = self.counters.entry(counter)?;
        (entry.freed, entry.generation, entry.callback) = (true, entry.generation.wrapping_add(1), None);
        if entry.pending == 0 {
            self.counters.recycle(counter.index);
        }
        Ok(())
    }

    /// Calls `callback`, with the first error so far, each time `counter` falls to zero.
    pub fn on_zero<C: Context>(
        &mut self,
        counter: Counter,
        context: C,
        mut callback: impl FnMut(&mut C::Value, Result<(), Error>) + Send + 'static,
    ) -> Result<(), Error> {
        let mut bound = context.bind(self);
        let entry = self.counters.entry(counter)?;
        let call = move |result: Result<(), Error>| callback(bound.get(), result);
        entry.callback = Some(unsize!(self.storage.own(call)?));
        Ok(())
    }

    /// `None` while `counter` has operations in flight. Otherwise their first error, which it then forgets.
    /// It does not poll.
    #[inline]
    pub fn test(&mut self, counter: Counter) -> Option<Result<(), Error>> {
        match self.counters.entry(counter) {
            Ok(entry) if entry.pending > 0 => None,
            Ok(Entry { error: None, .. }) => Some(Ok(())),
            Ok(entry) => entry.error.take().map(Err),
            Err(error) => Some(Err(error)),
        }
    }

    /// Polls until [`test`](Self::test) has an answer.
    #[inline]
    pub fn wait(&mut self, counter: Counter) -> Result<(), Error> {
        let waiting = Poison(self);
        let result = waiting.0.block(Self::awaited_operation, |endpoint| endpoint.test(counter));
        core::mem::forget(waiting);
        result
    }
}

/// Blocking calls wait here while an operation holds their caller's buffer. A panic ends that borrow, and
/// may come from a hook or a clock that no [`enter`](Endpoint::enter) surrounds.
struct Poison<'a>(&'a mut Endpoint);

impl Drop for Poison<'_> {
    fn drop(&mut self) {
        self.0.entered = true;
    }
}
