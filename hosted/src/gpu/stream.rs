//! A stream of copies, and learning how far it has come.
//!
//! Asking whether a stream is idle is cheapest, so a lone copy records no event. While more keep coming,
//! events between them show progress.

use super::context::{check, within};
use super::sys::{self, CUcontext, CUevent, CUmemorytype, CUresult, CUstream};
use amring_core::Error;
use amring_core::driver::Blocks;
use std::collections::VecDeque;
use std::ptr;

const EVENTS: usize = 64;
/// An event is recorded before a copy when this much has been started since the last.
const MARK_COPIES: u64 = 8;
const MARK_BYTES: u64 = 256 << 10;

pub struct Stream {
    context: CUcontext,
    stream: CUstream,
    /// Events in the stream, oldest first, each with the number of copies before it.
    marks: VecDeque<(CUevent, u64)>,
    spare: Vec<CUevent>,
    started: u64,
    finished: u64,
    /// The copies and bytes since the last event, or since the stream was idle.
    unmarked: (u64, u64),
}

// SAFETY: any thread may use a stream and its events.
unsafe impl Send for Stream {}

fn is_done(result: CUresult) -> Result<bool, Error> {
    if result == CUresult::CUDA_ERROR_NOT_READY { Ok(false) } else { check(result).map(|()| true) }
}

impl Stream {
    /// It is ordered against no other, the default stream included.
    pub fn new(context: CUcontext) -> Result<Self, Error> {
        let (mut stream, flags) = (ptr::null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: it only writes the stream.
        within(context, || check(unsafe { sys::cuStreamCreate(&raw mut stream, flags) }))?;
        let (marks, spare) = (VecDeque::with_capacity(EVENTS), Vec::with_capacity(EVENTS));
        Ok(Self { context, stream, marks, spare, started: 0, finished: 0, unmarked: (0, 0) })
    }

    pub fn context(&self) -> CUcontext {
        self.context
    }

    /// Blocks until the bytes are zero.
    ///
    /// # Safety
    /// They are device memory that nothing else uses.
    pub unsafe fn zero(&mut self, address: u64, bytes: usize) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        within(self.context, || check(unsafe { sys::cuMemsetD8Async(address, 0, bytes, self.stream) }))?;
        self.finished(true).map(drop)
    }

    /// # Safety
    /// Both sides stay valid until the copy has finished.
    pub unsafe fn start(&mut self, blocks: &Blocks) -> Result<(), Error> {
        within(self.context, || {
            if (self.unmarked.0 >= MARK_COPIES || self.unmarked.1 >= MARK_BYTES) && self.marks.len() < EVENTS
            {
                self.mark()?;
            }
            // SAFETY: the caller's promise. No part of a copy that failed stays in flight.
            unsafe { self.enqueue(blocks).inspect_err(|_| _ = sys::cuStreamSynchronize(self.stream)) }?;
            self.started += 1;
            self.unmarked = (self.unmarked.0 + 1, self.unmarked.1 + blocks.block_bytes * blocks.count);
            Ok(())
        })
    }

    fn mark(&mut self) -> Result<(), Error> {
        let mut event = self.spare.pop().unwrap_or(ptr::null_mut());
        // SAFETY: the event is ours, and in no stream.
        unsafe {
            if event.is_null() {
                check(sys::cuEventCreate(
                    &raw mut event,
                    sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32,
                ))?;
            }
            check(sys::cuEventRecord(event, self.stream)).inspect_err(|_| self.spare.push(event))?;
        }
        self.marks.push_back((event, self.started));
        self.unmarked = (0, 0);
        Ok(())
    }

    /// The driver may refuse a pitch, in which case each block is a copy of its own.
    ///
    /// # Safety
    /// As for [`start`](Self::start).
    unsafe fn enqueue(
        &self,
        &Blocks { from, to, block_bytes, count, from_stride, to_stride }: &Blocks,
    ) -> Result<(), Error> {
        let rectangle = sys::CUDA_MEMCPY2D {
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            srcDevice: from,
            srcPitch: from_stride as usize,
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            dstDevice: to,
            dstPitch: to_stride as usize,
            WidthInBytes: block_bytes as usize,
            Height: count as usize,
            srcXInBytes: 0,
            srcY: 0,
            srcHost: ptr::null(),
            srcArray: ptr::null_mut(),
            dstXInBytes: 0,
            dstY: 0,
            dstHost: ptr::null_mut(),
            dstArray: ptr::null_mut(),
        };
        // SAFETY: the caller's promise.
        unsafe {
            if count > 1
                && sys::cuMemcpy2DAsync_v2(&raw const rectangle, self.stream) == CUresult::CUDA_SUCCESS
            {
                return Ok(());
            }
            (0..count).try_for_each(|index| {
                let (to, from) = (to + index * to_stride, from + index * from_stride);
                check(sys::cuMemcpyAsync(to, from, block_bytes as usize, self.stream))
            })
        }
    }

    pub fn finished(&mut self, wait: bool) -> Result<u64, Error> {
        // SAFETY: the stream and its events are ours.
        within(self.context, || unsafe {
            if wait {
                check(sys::cuStreamSynchronize(self.stream))?;
            }
            while let Some(&(event, copies)) = self.marks.front() {
                if !is_done(sys::cuEventQuery(event))? {
                    return Ok(self.finished);
                }
                self.marks.pop_front();
                self.spare.push(event);
                self.finished = copies;
            }
            if wait || is_done(sys::cuStreamQuery(self.stream))? {
                (self.finished, self.unmarked) = (self.started, (0, 0));
            }
            Ok(self.finished)
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: they are ours, and the driver keeps what is still in use until it is not.
        let _ = within(self.context, || unsafe {
            for event in self.marks.drain(..).map(|(event, _)| event).chain(self.spare.drain(..)) {
                sys::cuEventDestroy_v2(event);
            }
            check(sys::cuStreamDestroy_v2(self.stream))
        });
    }
}
