//! Payloads that outlive their handler. They are copied to the receiver's own pool, so keeping one holds
//! up no sender.
#![allow(unsafe_code)]

use crate::base::error::at_most;
use crate::base::storage::Buffer;
use crate::wire::frame::{FRAME_ALIGNMENT, aligned};
use crate::{Endpoint, Error, Resource, Span};
use core::ops::{Deref, DerefMut};
use core::sync::atomic::Ordering;

/// Buffers of one size, each starting with a word that is 1 while a [`Kept`] has it.
#[derive(Default)]
pub(crate) struct KeptPool {
    memory: Buffer,
    count: usize,
    stride: usize,
    headroom_bytes: usize,
    payload_bytes_max: usize,
    next: usize,
}

/// A payload that a handler kept. Dropping it, on any thread, returns its buffer to the pool.
#[derive(Debug)]
pub struct Kept {
    in_use: Span,
    with_headroom: Span,
    headroom_bytes: usize,
}

impl KeptPool {
    fn buffer(&self, index: usize) -> Span {
        self.memory.span().part(index * self.stride, self.stride)
    }

    fn is_free(&self, index: usize) -> bool {
        // Acquire: pairs with the release in `Kept::drop`.
        self.buffer(index).load(Ordering::Acquire) == 0
    }

    pub fn keep(&mut self, payload: &[u8]) -> Result<Kept, Error> {
        if self.count == 0 {
            return Err(Error::Invalid("keeping a message needs a pool: call `reserve_kept` first"));
        }
        at_most(payload.len(), self.payload_bytes_max)?;
        let index = (self.next..self.count).chain(0..self.next).find(|&index| self.is_free(index));
        self.next = index.ok_or(Error::Full)?;
        let buffer = self.buffer(self.next);
        buffer.store(1, Ordering::Relaxed);
        let payload_at = FRAME_ALIGNMENT + aligned(self.headroom_bytes);
        buffer.skip(payload_at).write(payload);
        let with_headroom =
            buffer.part(payload_at - self.headroom_bytes, self.headroom_bytes + payload.len());
        Ok(Kept { in_use: buffer, with_headroom, headroom_bytes: self.headroom_bytes })
    }
}

impl Drop for KeptPool {
    fn drop(&mut self) {
        if !(0..self.count).all(|index| self.is_free(index)) {
            // A `Kept` outlives the endpoint, so its memory must too.
            core::mem::forget(core::mem::take(&mut self.memory));
        }
    }
}

impl Kept {
    /// The headroom, followed by the payload: room to put a header of one's own in front.
    pub fn with_headroom(&mut self) -> &mut [u8] {
        // SAFETY: the pool neither reuses nor frees a buffer that is in use.
        unsafe { core::slice::from_raw_parts_mut(self.with_headroom.as_ptr(), self.with_headroom.len()) }
    }
}

impl Deref for Kept {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        let payload = self.with_headroom.skip(self.headroom_bytes);
        // SAFETY: as in `with_headroom`.
        unsafe { core::slice::from_raw_parts(payload.as_ptr(), payload.len()) }
    }
}

impl DerefMut for Kept {
    fn deref_mut(&mut self) -> &mut [u8] {
        let headroom_bytes = self.headroom_bytes;
        &mut self.with_headroom()[headroom_bytes..]
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        // Release: pairs with the acquire in `KeptPool::is_free`.
        self.in_use.store(0, Ordering::Release);
    }
}

impl Endpoint {
    /// Makes the pool that [`Token::keep`](crate::Token::keep) draws on: `count` buffers, each for a
    /// payload of up to `payload_bytes_max` with `headroom_bytes` in front. Once for an endpoint.
    ///
    /// Drop every [`Kept`] before the endpoint, or the pool's memory is never freed.
    pub fn reserve_kept(
        &mut self,
        count: usize,
        payload_bytes_max: usize,
        headroom_bytes: usize,
    ) -> Result<(), Error> {
        if self.shared.kept.count != 0 {
            return Err(Error::Invalid("an endpoint has one pool for kept messages"));
        }
        at_most(payload_bytes_max, self.limits().medium_bytes_max)?;
        at_most(headroom_bytes, u16::MAX.into())?;
        let stride = FRAME_ALIGNMENT + aligned(headroom_bytes) + aligned(payload_bytes_max);
        let memory =
            self.storage.buffer(count.checked_mul(stride).ok_or(Error::Exhausted(Resource::Memory))?)?;
        self.shared.kept = KeptPool { memory, count, stride, headroom_bytes, payload_bytes_max, next: 0 };
        Ok(())
    }
}
