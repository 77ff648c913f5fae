//! Atomics. Whether the caller or the memory's owner runs one, it is the same processor instruction, so
//! they are atomic against each other.
#![allow(unsafe_code)]

use super::queue::{Mode, Operation, Work};
use super::wire::{UNTRACKED, Update};
use crate::base::number::{NO_FLOAT_BITS, NumberType};
use crate::{Counter, Endpoint, Error, Number, Operator, Range, Sink, Span, Status, Track};
use zerocopy::TryFromBytes;

/// An atomic operation on a `T`. Each yields the value that was there before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Atomic<T> {
    /// Adds. Integers wrap.
    Add(T),
    /// Subtracts. Integers wrap.
    Subtract(T),
    /// Multiplies. Integers wrap.
    Multiply(T),
    /// Keeps the lesser.
    Min(T),
    /// Keeps the greater.
    Max(T),
    /// Bitwise and, for integers.
    And(T),
    /// Bitwise or, for integers.
    Or(T),
    /// Bitwise exclusive or, for integers.
    Xor(T),
    /// Stores the value. With the old one ignored, it is an atomic set.
    Swap(T),
    /// Stores `new` if the old value has the very bits of `expected`. It never fails spuriously.
    CompareSwap {
        /// What must be there.
        expected: T,
        /// What replaces it.
        new: T,
    },
    /// Changes nothing.
    Get,
}

#[derive(Clone, Copy, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub(super) enum Action {
    Add,
    Subtract,
    Multiply,
    Min,
    Max,
    And,
    Or,
    Xor,
    Swap,
    CompareSwap,
    Get,
    /// The target's NIC runs these two, unless the driver declines them.
    NicAdd,
    NicCompareSwap,
}

impl<T: Number> Atomic<T> {
    /// Runs it with the processor on the `T` at the start of `memory`, and gives the old value. `None`, with
    /// nothing done, if that is too short or misaligned, or `T` lacks the operation.
    #[inline(always)]
    pub fn apply(self, memory: Span) -> Option<T> {
        let parts = self.parts();
        check(T::TYPE, parts.0).ok()?;
        apply::<T>(memory, parts).map(T::from_word)
    }

    /// The action, its operand, and what it expects.
    #[inline(always)]
    pub(super) fn parts(self) -> (Action, u64, u64) {
        let (action, operand) = match self {
            Self::Add(operand) => (Action::Add, operand),
            Self::Subtract(operand) => (Action::Subtract, operand),
            Self::Multiply(operand) => (Action::Multiply, operand),
            Self::Min(operand) => (Action::Min, operand),
            Self::Max(operand) => (Action::Max, operand),
            Self::And(operand) => (Action::And, operand),
            Self::Or(operand) => (Action::Or, operand),
            Self::Xor(operand) => (Action::Xor, operand),
            Self::Swap(operand) => (Action::Swap, operand),
            Self::CompareSwap { expected, new } => {
                return (Action::CompareSwap, new.to_word(), expected.to_word());
            }
            Self::Get => return (Action::Get, 0, 0),
        };
        (action, operand.to_word(), 0)
    }
}

#[inline(always)]
fn check(number_type: NumberType, action: Action) -> Result<(), Error> {
    let bitwise = matches!(action, Action::And | Action::Or | Action::Xor);
    if bitwise && number_type.is_float() { Err(NO_FLOAT_BITS) } else { Ok(()) }
}

/// What replaces `old`, if anything does.
#[inline(always)]
fn successor<T: Number>(old: u64, (action, operand, expected): (Action, u64, u64)) -> Option<u64> {
    let operator = match action {
        Action::Add | Action::NicAdd => Operator::Add,
        Action::Multiply => Operator::Multiply,
        Action::Min => Operator::Min,
        Action::Max => Operator::Max,
        Action::And => Operator::And,
        Action::Or => Operator::Or,
        Action::Xor => Operator::Xor,
        Action::Subtract => return Some(T::from_word(old).subtract(T::from_word(operand)).to_word()),
        Action::Swap => return Some(operand),
        Action::CompareSwap | Action::NicCompareSwap => return (old == expected).then_some(operand),
        Action::Get => return None,
    };
    Some(T::from_word(old).combine(operator, T::from_word(operand)).to_word())
}

macro_rules! update_word {
    ($name:ident, $word:ty, $atomic:ident, $bits:literal) => {
        /// # Safety
        /// `word` is valid and aligned.
        #[inline(always)]
        unsafe fn $name<T: Number>(word: *mut $word, parts: (Action, u64, u64)) -> $word {
            let next = |old: $word| successor::<T>(old.into(), parts).map(|new| new as $word);
            #[cfg(target_has_atomic = $bits)]
            {
                use core::sync::atomic::Ordering::SeqCst;
                use core::sync::atomic::$atomic;
                // SAFETY: the caller's promise.
                let word = unsafe { $atomic::from_ptr(word) };
                match parts {
                    (Action::Add, operand, _) if !T::TYPE.is_float() => {
                        word.fetch_add(operand as $word, SeqCst)
                    }
                    (Action::Subtract, operand, _) if !T::TYPE.is_float() => {
                        word.fetch_sub(operand as $word, SeqCst)
                    }
                    (Action::Swap, operand, _) => word.swap(operand as $word, SeqCst),
                    _ => word.fetch_update(SeqCst, SeqCst, next).unwrap_or_else(|old| old),
                }
            }
            #[cfg(not(target_has_atomic = $bits))]
            // SAFETY: the caller's promise. No driver maps the memory of such a core, so its owner alone
            // runs atomics on it.
            unsafe {
                let old = word.read_volatile();
                next(old).into_iter().for_each(|new| word.write_volatile(new));
                old
            }
        }
    };
}
update_word!(update_32, u32, AtomicU32, "32");
update_word!(update_64, u64, AtomicU64, "64");

/// Runs an atomic on the start of `memory`, unless that is too short or misaligned.
#[inline(always)]
fn apply<T: Number>(memory: Span, parts: (Action, u64, u64)) -> Option<u64> {
    let word = memory.get(0, size_of::<T>() as u64)?.as_ptr();
    if !word.addr().is_multiple_of(size_of::<T>()) {
        return None;
    }
    // SAFETY: the word lies in the span, and is aligned.
    Some(unsafe {
        if size_of::<T>() == 4 {
            update_32::<T>(word.cast(), parts).into()
        } else {
            update_64::<T>(word.cast(), parts)
        }
    })
}

/// Checks and runs an update on its region's memory. Returns the old value.
pub(super) fn apply_update(update: &Update, region: Span) -> Result<u64, Error> {
    let number_type =
        NumberType::try_read_from_bytes(&[update.number_type]).map_err(|_| Error::Unsupported)?;
    let action = Action::try_read_from_bytes(&[update.action]).map_err(|_| Error::Unsupported)?;
    check(number_type, action)?;
    let (offset, len) = (update.offset, number_type.bytes() as u64);
    let memory = region.get(offset, len).ok_or(Error::OutOfBounds { offset, len })?;
    let apply = match number_type {
        NumberType::U32 => apply::<u32>,
        NumberType::I32 => apply::<i32>,
        NumberType::U64 => apply::<u64>,
        NumberType::I64 => apply::<i64>,
        NumberType::F32 => apply::<f32>,
        NumberType::F64 => apply::<f64>,
    };
    apply(memory, (action, update.operand, update.expected)).ok_or(Error::Misaligned { offset })
}

impl Endpoint {
    /// Runs `atomic` on the `T` at the start of `at`, and returns the old value. Polls until it is known.
    ///
    /// Atomics on one location are atomic against each other, not against puts and gets. Each acquires and
    /// releases, but completes no earlier put: [`fence`](Self::fence) does that.
    #[inline(always)]
    pub fn atomic<T: Number>(&mut self, at: Range, atomic: Atomic<T>) -> Result<T, Error> {
        if let Some(old) = self.atomic_directly(at, atomic) {
            return Ok(old);
        }
        let mut old = T::from_word(0);
        self.submit_atomic(
            at.rebuilt(),
            T::TYPE,
            atomic.parts(),
            Sink::from(&mut old),
            Mode::Block,
            Counter::OWN.into(),
        )?;
        Ok(old)
    }

    /// As [`atomic`](Self::atomic), but never blocks. The old value goes to `old`: a range or span as long
    /// as a `T`, or [`Sink::NONE`].
    #[inline(always)]
    pub fn try_atomic<T: Number>(
        &mut self,
        at: Range,
        atomic: Atomic<T>,
        old: impl Into<Sink<'static>>,
        track: impl Into<Track>,
    ) -> Result<Status, Error> {
        let mut sink = old.into().require_lent()?;
        if let Some(result) = sink.span().filter(|span| span.is_empty() || span.len() == size_of::<T>())
            && let Some(old) = self.atomic_directly(at, atomic)
        {
            result.write(&old.as_bytes()[..result.len()]);
            return Ok(Status::Done);
        }
        self.submit_atomic(at.rebuilt(), T::TYPE, atomic.parts(), sink.rebuilt(), Mode::Queue, track.into())
    }

    /// As [`direct`](Self::direct), for an atomic: runs it and gives the old value, or does nothing.
    #[inline(always)]
    pub fn atomic_directly<T: Number>(&self, at: Range, atomic: Atomic<T>) -> Option<T> {
        atomic.apply(self.reachable(at, size_of::<T>() as u64)?)
    }

    pub(super) fn submit_atomic(
        &mut self,
        at: Range,
        number_type: NumberType,
        (action, operand, expected): (Action, u64, u64),
        mut sink: Sink<'_>,
        mode: Mode,
        track: Track,
    ) -> Result<Status, Error> {
        let len = number_type.bytes();
        check(number_type, action)?;
        let peer = self.check_remote(at, len as u64)?;
        if !at.start.is_multiple_of(len as u64) {
            return Err(Error::Misaligned { offset: at.start });
        }
        let pin = self.shared.regions.resolve_sink(&mut sink)?;
        if ![0, len].contains(&sink.len()) {
            return Err(Error::Invalid("the place for an atomic's old value is as long as its type"));
        }
        let (region, offset, number_type, action) = (at.region, at.start, number_type as u8, action as u8);
        let update = Update {
            ticket: UNTRACKED,
            region,
            offset,
            operand,
            expected,
            number_type,
            action,
            reserved: [0; 6],
        };
        let mut operation = Operation::new(peer, Work::Atomic(update), track);
        (operation.pin, operation.sink) = (pin, sink);
        self.submit(operation, mode)
    }
}
