//! A collective as the user describes it, and as a team queues it.

use super::{Elements, Reduction, Untyped};
use crate::base::error::at_most;
use crate::base::type_name::element_of;
use crate::memory::region::{Pin, Regions};
use crate::rlog::{Activity, StateId};
use crate::{Counter, Error, Sink, Source, Span};
use core::any::type_name;

/// In the order of their states in a trace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    Allgather,
    AllToAll,
}

impl From<Form> for StateId {
    #[inline]
    fn from(form: Form) -> Self {
        Self(Self::from(Activity::Collective).0 + form as i32)
    }
}

/// One member's part in a collective, for [`run`](crate::Endpoint::run) or
/// [`try_start`](crate::Endpoint::try_start). Members are numbered by their rank in the team.
///
/// Buffers are contiguous. A collective works in place, unless [`with_source`](Self::with_source) gives it a source,
/// which is then the same memory as its part of the buffer or does not overlap it.
#[must_use = "a collective does nothing until it is run or started"]
pub struct Collective<'a> {
    form: Form,
    root: u32,
    name: Option<u32>,
    mismatched: bool,
    reduction: Reduction,
    /// The name of the reduction's element type, and whether the source has another.
    element: Option<&'static str>,
    is_source_mistyped: bool,
    source: Option<Source<'a>>,
    buffer: Sink<'a>,
}

impl<'a> Collective<'a> {
    #[inline]
    fn new(form: Form, root: u32, buffer: Sink<'a>, reduction: Reduction) -> Self {
        Self {
            form,
            root,
            name: None,
            mismatched: false,
            reduction,
            element: None,
            is_source_mistyped: false,
            source: None,
            buffer,
        }
    }

    #[inline]
    fn reducing<T>(form: Form, root: u32, buffer: Sink<'a>, reduction: Reduction<T>) -> Self {
        let element = (type_name::<T>() != type_name::<Untyped>()).then(type_name::<T>);
        Self { element, ..Self::new(form, root, buffer, reduction.untyped()) }
    }

    /// Ends when every member has started it. It matches a barrier of any name.
    ///
    /// What a member wrote directly before it is visible after it, but it completes no other operation:
    /// flush first.
    #[inline]
    pub fn barrier() -> Self {
        Self::new(Form::Barrier, 0, Sink::NONE, Reduction::NONE)
    }

    /// A barrier that ends in [`Error::Mismatch`], on every member, if two give different names.
    pub fn named_barrier(name: u32) -> Self {
        Self { name: Some(name), ..Self::barrier() }
    }

    /// A barrier that ends in [`Error::Mismatch`] on every member.
    pub fn mismatched_barrier() -> Self {
        Self { mismatched: true, ..Self::barrier() }
    }

    /// Fills every member's `buffer` with that of `root`.
    #[inline]
    pub fn broadcast(root: u32, buffer: impl Into<Sink<'a>>) -> Self {
        Self::new(Form::Broadcast, root, buffer.into(), Reduction::NONE)
    }

    /// Combines all members' elements into the `buffer` of `root`. The others' buffers are not written,
    /// and are ignored if they give a source.
    #[inline]
    pub fn reduce<T>(root: u32, buffer: impl Elements<'a, T>, reduction: Reduction<T>) -> Self {
        Self::reducing(Form::Reduce, root, buffer.into(), reduction)
    }

    /// Combines all members' elements into every `buffer`, with the same bits on each.
    #[inline]
    pub fn allreduce<T>(buffer: impl Elements<'a, T>, reduction: Reduction<T>) -> Self {
        Self::reducing(Form::Allreduce, 0, buffer.into(), reduction)
    }

    /// Fills `buffer`, of one block per member, with every member's own block.
    pub fn allgather(buffer: impl Into<Sink<'a>>) -> Self {
        Self::new(Form::Allgather, 0, buffer.into(), Reduction::UNION)
    }

    /// Sends block `j` of `source` to member `j`, and receives block `j` of `buffer` from it. The two do
    /// not overlap.
    pub fn all_to_all(buffer: impl Into<Sink<'a>>, source: impl Into<Source<'a>>) -> Self {
        Self::new(Form::AllToAll, 0, buffer.into(), Reduction::NONE).with_source(source)
    }

    /// Takes this member's contribution from `source` in place of the buffer.
    ///
    /// A reduction fails with [`Error::Invalid`] if `source` is a reference to anything but its own element
    /// type or bytes. `Source::from(source)` passes any memory.
    #[inline]
    pub fn with_source<S: Into<Source<'a>>>(self, source: S) -> Self {
        let given = type_name::<S>();
        let is_source_mistyped = given.starts_with('&')
            && self.element.is_some_and(|wanted| ![element_of(wanted), "u8"].contains(&element_of(given)));
        Self { source: Some(source.into()), is_source_mistyped, ..self }
    }

    #[inline]
    pub(super) fn is_borrowed(&self) -> bool {
        self.buffer.is_borrowed() || self.source.as_ref().is_some_and(Source::is_borrowed)
    }

    /// Checks the buffers against the team. The task refers to them without a lifetime.
    #[inline(always)]
    pub(super) fn task(
        &mut self,
        regions: &Regions,
        place: Place,
        piece_bytes: usize,
        done: Counter,
    ) -> Result<Task, Error> {
        let Self { form, root, name, reduction, .. } = *self;
        let mut task = Task { form, root, name, reduction, done, ..Task::BARRIER };
        if form == Form::Barrier {
            task.signature = (!self.mismatched).into();
            return Ok(task);
        }
        if root >= place.size {
            return Err(Error::NoSuchRank { rank: root, size: place.size });
        }
        reduction.check()?;
        if self.is_source_mistyped {
            return Err(Error::Invalid("a reduction's source has the same element type as its buffer"));
        }
        at_most(reduction.element_bytes(), piece_bytes)?;
        task.pins[0] = regions.resolve_sink(&mut self.buffer)?;
        task.output = self.buffer.span().ok_or(NOT_CONTIGUOUS)?;
        let (size, is_root) = (place.size as usize, place.me == root);
        let own = match form {
            Form::Allgather => {
                task.output.part(task.output.len() / size * place.me as usize, task.output.len() / size)
            }
            _ => task.output,
        };
        task.input = own;
        if let Some(source) = self.source.as_mut().filter(|_| is_root || form != Form::Broadcast) {
            task.pins[1] = regions.resolve_source(source)?;
            task.input = source.span().ok_or(NOT_CONTIGUOUS)?;
        }
        let len = task.input.len();
        let unit =
            if matches!(form, Form::Allgather | Form::AllToAll) { size } else { reduction.element_bytes() };
        let whole = if form == Form::Allgather { task.output.len() } else { len };
        if unit == 0 || !whole.is_multiple_of(unit) {
            return Err(Error::Invalid(
                "a collective's buffer holds whole elements, or one block for each member",
            ));
        }
        if form == Form::Reduce && !is_root {
            task.output = Span::EMPTY;
        } else if len != own.len() {
            return Err(Error::Invalid("a collective's source is as long as its part of the buffer"));
        } else if task.input.overlaps(task.output) && (task.input != own || form == Form::AllToAll) {
            return Err(Error::Invalid("a collective's source overlaps its buffer"));
        }
        let described = (len as u64).rotate_left(36)
            ^ u64::from(root) << 12
            ^ u64::from(reduction.code) << 4
            ^ form as u64;
        task.signature = (described.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32 | 4;
        Ok(task)
    }
}

const NOT_CONTIGUOUS: Error = Error::Invalid("a collective's buffers are contiguous");

/// A member's number, and how many there are.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub me: u32,
    pub size: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Task {
    pub form: Form,
    pub root: u32,
    pub name: Option<u32>,
    /// A hash of all that members must agree on. Zero matches nothing, not even itself.
    pub signature: u32,
    pub reduction: Reduction,
    pub input: Span,
    pub output: Span,
    pub pins: [Pin; 2],
    /// Whether the data moves by rendezvous, or else in the eager phase.
    pub in_rendezvous: bool,
    pub done: Counter,
}

impl Task {
    pub const BARRIER: Self = Self {
        form: Form::Barrier,
        root: 0,
        name: None,
        signature: 1,
        reduction: Reduction::NONE,
        input: Span::EMPTY,
        output: Span::EMPTY,
        pins: [Pin::NONE; 2],
        in_rendezvous: false,
        done: Counter::OWN,
    };

    /// The barrier that ends a team. It matches no other collective, so a member that still expects one gets
    /// an error, and not a success that the others took no part in.
    pub const LAST: Self = Self { signature: 2, ..Self::BARRIER };

    /// Whether another member's signature is that of the same collective.
    #[inline]
    pub fn matches(&self, signature: u32) -> bool {
        signature == self.signature && signature != 0
    }

    /// Whether the input of `member` goes into the eager phase.
    #[inline]
    pub fn contributes(&self, member: u32) -> bool {
        !self.in_rendezvous && (self.form != Form::Broadcast || self.root == member)
    }
}
