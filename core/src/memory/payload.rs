//! The caller's side of a message or transfer: where bytes come from, and where they go.

use crate::{Error, Range, Span};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// How much a closure packs or unpacks at a time when the other side is a segment, which is never lent.
const BOUNCE_BYTES: usize = 2048;

/// Bytes to send. A reference to any `zerocopy` value or slice converts into one, and so does a [`Range`]
/// of this rank's own memory.
///
/// A range or a [`Span`] is *lent*: a call that does not block may go on reading it afterwards, with no
/// copy. Every other source is *borrowed*, and is free again when the call returns.
pub struct Source<'a>(pub(crate) Origin<'a>);

pub(crate) enum Origin<'a> {
    Bytes(&'a [u8]),
    /// `pieces` starts `passed` bytes into the source.
    Gather {
        pieces: &'a [&'a [u8]],
        passed: usize,
        len: usize,
    },
    Pack(usize, &'a mut dyn FnMut(usize, &mut [u8])),
    Range(Range),
    Span(Span),
}

/// Where fetched bytes go. A mutable reference to any `zerocopy` value or slice converts into one, and so
/// does a [`Range`] of this rank's own memory.
///
/// Calls that return before the bytes have arrived take only a range or a [`Span`].
pub struct Sink<'a>(pub(crate) Target<'a>);

pub(crate) enum Target<'a> {
    Bytes(&'a mut [u8]),
    /// `pieces[index]` starts `passed` bytes into the sink.
    Scatter {
        pieces: &'a mut [&'a mut [u8]],
        index: usize,
        passed: usize,
        len: usize,
    },
    Unpack(usize, &'a mut dyn FnMut(usize, &[u8])),
    Range(Range),
    Span(Span),
}

pub(crate) const MUST_BE_LENT: Error =
    Error::Invalid("a call that does not block needs a range or a span here, which stays valid afterwards");

impl<'a> Source<'a> {
    /// The pieces, one after another.
    pub fn gather(pieces: &'a [&'a [u8]]) -> Self {
        let len = pieces.iter().fold(0, |len: usize, piece| len.saturating_add(piece.len()));
        Self(Origin::Gather { pieces, passed: 0, len })
    }

    /// `len` bytes that `pack` writes into the transport's buffer. It gets an offset and the buffer for
    /// the bytes from there, one or more times, in rising order.
    pub fn pack(len: usize, pack: &'a mut dyn FnMut(usize, &mut [u8])) -> Self {
        Self(Origin::Pack(len, pack))
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        match &self.0 {
            Origin::Bytes(bytes) => bytes.len(),
            Origin::Gather { len, .. } | Origin::Pack(len, _) => *len,
            Origin::Range(range) => range.len() as usize,
            Origin::Span(span) => span.len(),
        }
    }

    /// As [`Range::rebuilt`].
    #[inline(always)]
    pub(crate) fn rebuilt(self) -> Self {
        match self.0 {
            Origin::Bytes(bytes) => Self(Origin::Bytes(bytes)),
            Origin::Range(range) => Self(Origin::Range(range.rebuilt())),
            Origin::Span(span) => Self(Origin::Span(span)),
            other => Self(other),
        }
    }

    #[inline]
    pub(crate) fn is_borrowed(&self) -> bool {
        !matches!(self.0, Origin::Range(_) | Origin::Span(_))
    }

    #[inline]
    pub(crate) fn range(&self) -> Option<Range> {
        if let Origin::Range(range) = self.0 { Some(range) } else { None }
    }

    /// The memory, if it is resolved and may be used after the call.
    pub(crate) fn lent(&self) -> Option<Span> {
        if let Origin::Span(span) = self.0 { Some(span) } else { None }
    }

    /// The memory, if it is contiguous and resolved. It is only read, and not after the borrow has ended.
    #[inline]
    pub(crate) fn span(&self) -> Option<Span> {
        match self.0 {
            Origin::Bytes(bytes) => Some(Span::of(bytes)),
            Origin::Span(span) => Some(span),
            _ => None,
        }
    }

    /// Fills `out` with the bytes from `at`, which never falls from one call to the next.
    #[inline]
    pub(crate) fn read(&mut self, mut at: usize, mut out: &mut [u8]) {
        match &mut self.0 {
            Origin::Bytes(bytes) => out.copy_from_slice(&bytes[at..at + out.len()]),
            Origin::Span(span) => span.skip(at).read(out),
            Origin::Pack(_, pack) => pack(at, out),
            Origin::Gather { pieces, passed, .. } => {
                while !out.is_empty() {
                    let piece = pieces[0].get(at - *passed..).unwrap_or_default();
                    let (filled, rest) = out.split_at_mut(piece.len().min(out.len()));
                    filled.copy_from_slice(&piece[..filled.len()]);
                    (at, out) = (at + filled.len(), rest);
                    if !out.is_empty() {
                        (*passed, *pieces) = (*passed + pieces[0].len(), &pieces[1..]);
                    }
                }
            }
            Origin::Range(_) => unreachable!(),
        }
    }

    /// As [`read`](Self::read), into memory that others can reach.
    #[inline]
    pub(crate) fn store(&mut self, at: usize, out: Span) {
        match self.span() {
            Some(span) => out.copy_from(span.part(at, out.len())),
            None => bounce(out, |offset, buffer, part| {
                self.read(at + offset, buffer);
                part.write(buffer);
            }),
        }
    }
}

impl<'a> Sink<'a> {
    /// Nowhere, for an atomic whose old value is not wanted.
    pub const NONE: Self = Sink(Target::Span(Span::EMPTY));

    /// Fills the pieces, one after another.
    pub fn scatter(pieces: &'a mut [&'a mut [u8]]) -> Self {
        let len = pieces.iter().map(|piece| piece.len()).sum();
        Self(Target::Scatter { pieces, index: 0, passed: 0, len })
    }

    /// `len` bytes that `unpack` reads from the transport's buffer. It gets an offset and the bytes from
    /// there, one or more times, in rising order.
    pub fn unpack(len: usize, unpack: &'a mut dyn FnMut(usize, &[u8])) -> Self {
        Self(Target::Unpack(len, unpack))
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        match &self.0 {
            Target::Bytes(bytes) => bytes.len(),
            Target::Scatter { len, .. } | Target::Unpack(len, _) => *len,
            Target::Range(range) => range.len() as usize,
            Target::Span(span) => span.len(),
        }
    }

    /// As [`Range::rebuilt`].
    #[inline(always)]
    pub(crate) fn rebuilt(self) -> Self {
        match self.0 {
            Target::Bytes(bytes) => Self(Target::Bytes(bytes)),
            Target::Range(range) => Self(Target::Range(range.rebuilt())),
            Target::Span(span) => Self(Target::Span(span)),
            other => Self(other),
        }
    }

    #[inline]
    pub(crate) fn is_borrowed(&self) -> bool {
        !matches!(self.0, Target::Range(_) | Target::Span(_))
    }

    /// Refuses a borrowed sink, for a call that returns before the bytes have arrived.
    #[inline(always)]
    pub(crate) fn require_lent(self) -> Result<Self, Error> {
        if self.is_borrowed() { Err(MUST_BE_LENT) } else { Ok(self) }
    }

    #[inline]
    pub(crate) fn range(&self) -> Option<Range> {
        if let Target::Range(range) = self.0 { Some(range) } else { None }
    }

    /// The memory, if it is resolved and may be used after the call.
    pub(crate) fn lent(&self) -> Option<Span> {
        if let Target::Span(span) = self.0 { Some(span) } else { None }
    }

    /// The memory, if it is contiguous and resolved. It is not used after the borrow has ended.
    #[allow(unsafe_code)]
    #[inline]
    pub(crate) fn span(&mut self) -> Option<Span> {
        match &mut self.0 {
            // SAFETY: as the callers promise above.
            Target::Bytes(bytes) => Some(unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) }),
            Target::Span(span) => Some(*span),
            _ => None,
        }
    }

    /// Takes `data` as the bytes from `at`. Unless the sink is contiguous, `at` never falls.
    pub(crate) fn write(&mut self, mut at: usize, mut data: &[u8]) {
        match &mut self.0 {
            Target::Bytes(bytes) => bytes[at..at + data.len()].copy_from_slice(data),
            Target::Span(span) => span.skip(at).write(data),
            Target::Unpack(_, unpack) => unpack(at, data),
            Target::Scatter { pieces, index, passed, .. } => {
                while !data.is_empty() {
                    let piece = pieces[*index].get_mut(at - *passed..).unwrap_or_default();
                    let (taken, rest) = data.split_at(piece.len().min(data.len()));
                    piece[..taken.len()].copy_from_slice(taken);
                    (at, data) = (at + taken.len(), rest);
                    if !data.is_empty() {
                        (*passed, *index) = (*passed + pieces[*index].len(), *index + 1);
                    }
                }
            }
            Target::Range(_) => unreachable!(),
        }
    }

    /// As [`write`](Self::write), from memory that others can reach.
    #[inline]
    pub(crate) fn load(&mut self, at: usize, data: Span) {
        match self.span() {
            Some(span) => span.skip(at).copy_from(data),
            None => bounce(data, |offset, buffer, part| {
                part.read(buffer);
                self.write(at + offset, buffer);
            }),
        }
    }
}

/// Visits `shared` part by part, with each part's offset and a private buffer of its length.
#[inline(never)]
fn bounce(shared: Span, mut visit: impl FnMut(usize, &mut [u8], Span)) {
    let mut buffer = [0; BOUNCE_BYTES];
    for offset in (0..shared.len()).step_by(BOUNCE_BYTES) {
        let len = BOUNCE_BYTES.min(shared.len() - offset);
        visit(offset, &mut buffer[..len], shared.part(offset, len));
    }
}

impl<'a, T: IntoBytes + Immutable + ?Sized> From<&'a T> for Source<'a> {
    #[inline]
    fn from(value: &'a T) -> Self {
        Self(Origin::Bytes(value.as_bytes()))
    }
}

impl<'a, T: FromBytes + IntoBytes + ?Sized> From<&'a mut T> for Sink<'a> {
    #[inline]
    fn from(value: &'a mut T) -> Self {
        Self(Target::Bytes(value.as_mut_bytes()))
    }
}

macro_rules! lent {
    ($($side:ident: $form:ident),*) => {$(
        impl From<Range> for $side<'_> {
            #[inline]
            fn from(range: Range) -> Self {
                Self($form::Range(range))
            }
        }

        impl From<Span> for $side<'_> {
            #[inline]
            fn from(span: Span) -> Self {
                Self($form::Span(span))
            }
        }
    )*};
}
lent!(Source: Origin, Sink: Target);
