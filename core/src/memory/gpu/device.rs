//! The contract between the core and one vendor's devices.

use super::Memory;
use crate::{Capabilities, Error, Features, Rank, Span};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// One copy: `count` blocks, whose starts are equally spaced on each side. An address is a device's, or
/// that of pinned host memory. No byte is both read and written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocks {
    /// Where the first block is read.
    pub from: u64,
    /// Where it is written.
    pub to: u64,
    /// The length of each, at least 1.
    pub block_bytes: u64,
    /// How many there are, at least 1.
    pub count: u64,
    /// From one block's start to the next where they are read.
    pub from_stride: u64,
    /// The same where they are written.
    pub to_stride: u64,
}

/// What lets another process of this host map an allocation.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Export {
    /// The vendor's name for the whole allocation.
    pub handle: [u8; 64],
    /// Where the exported address lies in it.
    pub offset: u64,
}

/// One vendor's devices, as one endpoint uses them: their memory, and one queue of copies.
///
/// The core stages, shares and completes transfers with these calls alone. Only [`start`](Self::start),
/// [`finished`](Self::finished) and the queries are on a transfer's path; the rest may block.
///
/// # Safety
/// An allocation is valid until it is freed, and a pinned one is host memory. A copy touches only the
/// bytes that it names, and none once it counts as finished or an error has been reported.
#[allow(unsafe_code)]
pub unsafe trait Device: Send {
    /// Makes device `ordinal` ready, if it is not yet. It comes before any call that names that device.
    fn open(&mut self, ordinal: u32) -> Result<(), Error>;

    /// The address of `bytes` zeros in `memory`, which is not [`Memory::Host`]. No two are the same.
    fn allocate(&mut self, memory: Memory, bytes: usize) -> Result<u64, Error>;

    /// Frees an allocation.
    ///
    /// # Safety
    /// [`allocate`](Self::allocate) gave `address` for `memory`, and nothing uses it any longer.
    unsafe fn free(&mut self, memory: Memory, address: u64);

    /// Whether the `bytes` at `address`, at least one, lie in `memory`, or else what is wrong.
    fn check(&mut self, memory: Memory, address: u64, bytes: u64) -> Result<(), Error>;

    /// Whether copies can read and write this host memory.
    fn is_pinned(&mut self, memory: Span) -> bool;

    /// The length of a staging buffer at which a copy's fixed cost no longer matters.
    fn staging_bytes(&self) -> usize;

    /// Starts a copy, behind those started before.
    ///
    /// # Safety
    /// Both sides stay valid until the copy has finished.
    unsafe fn start(&mut self, blocks: &Blocks) -> Result<(), Error>;

    /// How many copies have finished in all. With `wait`, all have. An error ends every copy in flight.
    fn finished(&mut self, wait: bool) -> Result<u64, Error>;

    /// Copies between a staging buffer and other host memory of its length, by the fastest means.
    fn copy_on_host(&mut self, to: Span, from: Span) {
        to.copy_from(from);
    }

    /// Whether it is worth asking `rank`, which this transport reaches, for an [`Export`].
    fn is_near(&self, _rank: Rank, transport: &Capabilities) -> bool {
        transport.features.contains(Features::DIRECT)
    }

    /// Offers the device memory at `address` to other processes, if it can be.
    fn export(&mut self, address: u64) -> Option<Export>;

    /// Maps another process's memory, if it can be and has `bytes` from the exported address, and gives that.
    fn import(&mut self, export: &Export, bytes: u64) -> Option<u64>;

    /// Ends a mapping.
    ///
    /// # Safety
    /// [`import`](Self::import) gave `address` for `export`, and no copy uses it any longer.
    unsafe fn close(&mut self, export: &Export, address: u64);
}
