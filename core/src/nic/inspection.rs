//! Firmware's variables and trace, in regions that its host can fetch.
#![allow(unsafe_code)]

use crate::base::storage::Buffer;
use crate::rlog::{BUFFER_BYTES_MIN, Disk};
use crate::{Endpoint, Error, Range, pvar};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Where firmware keeps its variables and its trace. It can travel as a message's arguments, and
/// `amring::device::save` turns it into files for the usual tools.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Inspection {
    /// The [board](pvar::Registry::copy_board) of its variables.
    pub variables: Range,
    /// RLOG records, and then zeros.
    pub trace: Range,
}

impl Inspection {
    /// Enables variables and starts a trace, in two regions of an endpoint that has had no traffic yet.
    ///
    /// The trace keeps its first `trace_bytes` of records, timed in nanoseconds by `clock`, and counts the
    /// rest as dropped. [`Endpoint::enable_trace`] chooses which part of a run that is.
    pub fn start(
        endpoint: &mut Endpoint,
        variables: &pvar::Config,
        trace_bytes: usize,
        clock: impl FnMut() -> u64 + Send + 'static,
    ) -> Result<Self, Error> {
        if trace_bytes < BUFFER_BYTES_MIN {
            return Err(Error::Invalid("a trace has room for at least its first records"));
        }
        let records = endpoint.storage.buffer(trace_bytes)?;
        let trace = records.span();
        endpoint.enable_variables(variables)?;
        endpoint.start_trace(Memory { records, clock })?;
        let board = endpoint.variables().map_err(|_| Error::Unsupported)?.board();
        Ok(Self { variables: endpoint.register(board)?, trace: endpoint.register(trace)? })
    }
}

/// A disk of one buffer.
struct Memory<C> {
    records: Buffer,
    clock: C,
}

impl<C: FnMut() -> u64 + Send> Disk for Memory<C> {
    fn now(&mut self) -> u64 {
        (self.clock)()
    }

    fn buffer(&mut self) -> &mut [u8] {
        let records = self.records.span();
        // SAFETY: the log borrows it only to store one record, and the endpoint serves no access meanwhile.
        unsafe { core::slice::from_raw_parts_mut(records.as_ptr(), records.len()) }
    }

    fn flush(&mut self, _filled: usize) -> bool {
        false
    }

    /// The host ends its own copy, since nothing can be fetched from an endpoint that is being dropped.
    fn close(&mut self, _trailer: &[u8]) {}
}
