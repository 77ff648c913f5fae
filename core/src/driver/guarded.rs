//! Keeping a driver's methods out of the reach of safe code.
#![allow(unsafe_code)]

use crate::driver::Channel;

/// A driver that safe code may hold, but can only give to [`Endpoint::new`](crate::Endpoint::new).
///
/// A driver's methods hand out [`Span`](crate::Span)s of its own memory, which no lifetime ties to it. So
/// every public way to make a driver gives one of these.
///
/// ```compile_fail,E0599
/// use amring_core::driver::{Loopback, Channel};
///
/// let mut storage = amring_core::Storage::heap(&std::alloc::System);
/// let outlives_its_ring = Loopback::new(&mut storage, 256).unwrap().receive();
/// ```
#[repr(transparent)]
pub struct Guarded<T>(pub(crate) T);

impl<T: Channel> From<T> for Guarded<T> {
    #[inline(always)]
    fn from(transport: T) -> Self {
        Self(transport)
    }
}

impl<T> Guarded<T> {
    /// The driver itself, to become a part of another.
    ///
    /// # Safety
    /// Its methods are called only as [`Channel`] says that the core calls them.
    ///
    /// ```
    /// use amring_core::driver::{Loopback, Channel};
    ///
    /// let mut storage = amring_core::Storage::heap(&std::alloc::System);
    /// // SAFETY: no span is kept.
    /// let mut loopback = unsafe { Loopback::new(&mut storage, 256).unwrap().into_inner() };
    /// assert!(loopback.receive().is_none());
    /// ```
    #[inline(always)]
    pub unsafe fn into_inner(self) -> T {
        self.0
    }
}
