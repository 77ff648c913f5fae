//! Which buffers a reduction of a given element type takes.

use crate::{Number, Range, Sink, Span};
use zerocopy::{FromBytes, IntoBytes};

/// The element type of a [`Reduction`](crate::Reduction) that takes any buffer.
#[derive(Clone, Copy, Debug)]
pub enum Untyped {}

/// A buffer that a `Reduction<T>` may combine: a mutable reference to a `T`, or to slices and arrays of `T`.
///
/// Memory that has no type passes too: a [`Range`], a [`Span`], a [`Sink`], and bytes if `T` is a [`Number`].
///
/// ```compile_fail,E0277
/// # use amring_core::{Collective, Operator, Reduction};
/// let _ = Collective::allreduce(&mut [1.5f64, 2.5], Reduction::of::<f32>(Operator::Add));
/// ```
/// ```compile_fail,E0277
/// # use amring_core::{Collective, Reduction};
/// let _ = Collective::reduce(0, &mut [1i64, 2][..], Reduction::with(|a: u64, b| a.max(b)));
/// ```
/// ```
/// # use amring_core::{Collective, Operator, Reduction, Sink};
/// let sum = Reduction::of::<f64>(Operator::Add);
/// let _ = Collective::allreduce(&mut 1.5, sum);
/// let _ = Collective::allreduce(&mut vec![[1.5, 2.5, 3.5]; 8][..], sum);
/// let _ = Collective::allreduce(&mut [0u8; 16], sum);
/// let _ = Collective::allreduce(Sink::from(&mut 1.5f64.to_bits()), sum);
/// ```
#[diagnostic::on_unimplemented(
    message = "a reduction of `{T}` cannot combine the elements of `{Self}`",
    note = "if that memory does hold `{T}`s, pass `Sink::from(buffer)`"
)]
pub trait Elements<'a, T>: Into<Sink<'a>> {}

impl<T> Elements<'_, T> for Range {}
impl<T> Elements<'_, T> for Span {}
impl<'a, T> Elements<'a, T> for Sink<'a> {}
impl<'a, B: FromBytes + IntoBytes + ?Sized> Elements<'a, Untyped> for &'a mut B {}

#[diagnostic::do_not_recommend]
impl<'a, T: FromBytes, B: MadeOf<T> + FromBytes + IntoBytes + ?Sized> Elements<'a, T> for &'a mut B {}

/// Holds nothing but `T`s. Coherence rules out a recursive definition, so it goes three dimensions deep.
pub trait MadeOf<T> {}

impl<T> MadeOf<T> for T {}
impl<T> MadeOf<T> for [T] {}
impl<T, const X: usize> MadeOf<T> for [T; X] {}
impl<T, const X: usize> MadeOf<T> for [[T; X]] {}
impl<T, const X: usize, const Y: usize> MadeOf<T> for [[T; X]; Y] {}
impl<T, const X: usize, const Y: usize> MadeOf<T> for [[[T; X]; Y]] {}
impl<T, const X: usize, const Y: usize, const Z: usize> MadeOf<T> for [[[T; X]; Y]; Z] {}
impl<T: Number> MadeOf<T> for [u8] {}
impl<T: Number, const X: usize> MadeOf<T> for [u8; X] {}
