//! Combining two arrays of elements, in memory that is never lent as a slice.
#![allow(unsafe_code)]

use super::Untyped;
use crate::base::number::NO_FLOAT_BITS;
use crate::base::type_name;
use crate::{Error, Number, Operator, Span};
use core::marker::PhantomData;
use zerocopy::{FromBytes, IntoBytes};

/// Sets `out` to `left` combined with `right`, element by element. `out` is `left`, or apart from both.
type Combine = unsafe fn(out: Span, left: Span, right: Span, context: *const ());

/// Set in the code of every reduction that is not built in.
const USER_DEFINED: u32 = 1 << 31;

/// How a reduction combines elements of type `T`. It is taken to be associative and commutative; for a given
/// team and length the order is always the same, so floating-point results repeat.
///
/// A collective takes it only with a buffer of those [`Elements`](crate::Elements).
pub struct Reduction<T = Untyped> {
    element_bytes: usize,
    /// Tells members that passed different reductions apart.
    pub(super) code: u32,
    combine: Option<Combine>,
    context: *const (),
    element: PhantomData<fn(T) -> T>,
}

// SAFETY: the context is a function, or was promised to be usable on any thread.
unsafe impl<T> Send for Reduction<T> {}

impl<T> Clone for Reduction<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Reduction<T> {}

impl<T> core::fmt::Debug for Reduction<T> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "Reduction<{}>", core::any::type_name::<T>())
    }
}

impl<T> Reduction<T> {
    /// The same reduction for any buffer, for a program that chooses the element type at run time.
    #[inline]
    pub fn untyped(self) -> Reduction {
        Reduction::new(self.element_bytes, self.code, self.combine, self.context)
    }

    #[inline]
    const fn new(element_bytes: usize, code: u32, combine: Option<Combine>, context: *const ()) -> Self {
        Self { element_bytes, code, combine, context, element: PhantomData }
    }
}

impl Reduction {
    /// For collectives that combine nothing.
    pub(super) const NONE: Self = Self::new(1, 0, Some(|_, _, _, _| ()), core::ptr::null());

    /// The bitwise or of bytes.
    pub(super) const UNION: Self =
        Self { combine: Some(|out, left, right, _| zip(out, left, right, |a: u8, b| a | b)), ..Self::NONE };

    /// A built-in operator on elements of type `T`.
    #[inline]
    pub fn of<T: Number>(operator: Operator) -> Reduction<T> {
        macro_rules! combine {
            ($($name:ident),*) => {
                match operator {$(
                    Operator::$name => (|out, left, right, _| zip(out, left, right, |a: T, b| a.combine(Operator::$name, b))) as Combine,
                )*}
            };
        }
        let combine = combine!(Add, Multiply, Min, Max, And, Or, Xor);
        let exists =
            !(T::TYPE.is_float() && matches!(operator, Operator::And | Operator::Or | Operator::Xor));
        let code = 1 + 8 * T::TYPE as u32 + operator as u32;
        Reduction::new(size_of::<T>(), code, exists.then_some(combine), core::ptr::null())
    }

    /// The user's own operation on elements of type `T`.
    pub fn with<T: FromBytes + IntoBytes>(operation: fn(T, T) -> T) -> Reduction<T> {
        unsafe fn combine<T: FromBytes + IntoBytes>(out: Span, left: Span, right: Span, context: *const ()) {
            // SAFETY: `with` made the context from this very type.
            zip(out, left, right, unsafe { core::mem::transmute::<*const (), fn(T, T) -> T>(context) });
        }
        let code = USER_DEFINED | type_name::hash_of::<T>();
        Reduction::new(size_of::<T>(), code, Some(combine::<T>), operation as *const ())
    }

    /// An operation on whole arrays, for other languages. `combine(out, left, right, context)` gets spans
    /// of equal length, in whole elements but of any alignment; `out` is `left`, or apart from both.
    ///
    /// # Safety
    /// `combine` writes only `out`, and may be called with `context` on any thread for as long as a
    /// collective uses this reduction.
    pub unsafe fn raw(
        element_bytes: usize,
        combine: unsafe fn(Span, Span, Span, *const ()),
        context: *const (),
    ) -> Self {
        Self::new(element_bytes, USER_DEFINED | element_bytes as u32, Some(combine), context)
    }

    #[inline]
    pub(super) fn element_bytes(&self) -> usize {
        self.element_bytes
    }

    #[inline]
    pub(super) fn check(&self) -> Result<(), Error> {
        self.combine.map(|_| ()).ok_or(NO_FLOAT_BITS)
    }

    #[inline]
    pub(super) fn apply(&self, out: Span, left: Span, right: Span) {
        if let Some(combine) = self.combine {
            // SAFETY: the spans are of one length, and the context is the function's own.
            unsafe { combine(out, left.part(0, out.len()), right.part(0, out.len()), self.context) }
        }
    }
}

#[inline(always)]
fn zip<T: FromBytes + IntoBytes>(out: Span, left: Span, right: Span, operation: impl Fn(T, T) -> T) {
    let count = out.len() / size_of::<T>().max(1);
    let [out, left, right] = [out, left, right].map(|span| span.as_ptr().cast::<T>());
    // SAFETY: all three hold `count` elements, and any bytes are a `T`.
    let combine = |left: *mut T, index: usize| unsafe {
        out.add(index)
            .write_unaligned(operation(left.add(index).read_unaligned(), right.add(index).read_unaligned()));
    };
    // The compiler vectorises a loop in place only if it can see that the two pointers are one.
    if out == left {
        (0..count).for_each(|index| combine(out, index));
    } else {
        (0..count).for_each(|index| combine(left, index));
    }
}
