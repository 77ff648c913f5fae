//! Where the bytes of a transfer lie: in one run, or in equally spaced blocks.

use crate::{Error, Span};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The shape of a strided put or get: `count` blocks, whose starts are equally spaced on each side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stride {
    /// The length of each block.
    pub block_bytes: u64,
    /// How many blocks there are.
    pub count: u64,
    /// From one block's start to the next in the caller's buffer. At least `block_bytes`.
    pub local_bytes: u64,
    /// The same at the target.
    pub remote_bytes: u64,
}

/// One side's layout. A block length of zero means one run.
#[derive(Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Pattern {
    block: u64,
    stride: u64,
}

/// Both sides' layouts, whose runs are equally long, and the bytes that move.
#[derive(Clone, Copy, Default)]
pub struct Shape {
    pub local: Pattern,
    pub remote: Pattern,
    pub total: u64,
}

impl Shape {
    #[inline]
    pub fn dense(len: usize) -> Self {
        Self { total: len as u64, ..Self::default() }
    }

    pub fn strided(
        Stride { block_bytes: block, count, local_bytes, remote_bytes }: Stride,
    ) -> Result<Self, Error> {
        if local_bytes.min(remote_bytes) < block {
            return Err(Error::Invalid("a stride is at least as long as its block"));
        }
        let dense = local_bytes == block && remote_bytes == block;
        let pattern = |stride| if dense { Pattern::default() } else { Pattern { block, stride } };
        Ok(Self {
            local: pattern(local_bytes),
            remote: pattern(remote_bytes),
            total: block.saturating_mul(count),
        })
    }

    /// The local blocks now follow each other with no gaps.
    pub fn pack_local(&mut self) {
        self.local.stride = self.local.block;
    }

    pub fn is_dense(&self) -> bool {
        self.local.is_dense()
    }
}

impl Pattern {
    #[inline]
    pub fn is_dense(self) -> bool {
        self.block == 0
    }

    /// Where the byte at `position` of a transfer lies.
    #[inline]
    pub fn offset(self, position: u64) -> u64 {
        position
            .checked_div(self.block)
            .map_or(position, |blocks| blocks * self.stride + position % self.block)
    }

    /// From one block's start to the next, where the other side has blocks of this length.
    pub fn stride(self, block_bytes: u64) -> u64 {
        if self.is_dense() { block_bytes } else { self.stride }
    }

    /// The `len` bytes from `position` as at most three sets of equal blocks: part of one, whole ones, and
    /// part of another. Each has its place among those bytes, its blocks' length and their count.
    pub fn rectangles(self, position: u64, len: u64) -> impl Iterator<Item = (u64, u64, u64)> {
        let head = position.checked_next_multiple_of(self.block).map_or(len, |next| len.min(next - position));
        let count = (len - head).checked_div(self.block).unwrap_or(0);
        let tail = head + count * self.block;
        [(0, head, 1), (head, self.block, count), (tail, len - tail, 1)]
            .into_iter()
            .filter(|set| set.1 * set.2 > 0)
    }

    /// Copies `total` bytes between two layouts of equally long blocks.
    pub fn copy((to, to_pattern): (Span, Self), (from, Self { block, stride }): (Span, Self), total: u64) {
        to.copy_blocks(
            to_pattern.stride as usize,
            from,
            stride as usize,
            block as usize,
            (total / block) as usize,
        );
    }

    /// From the first byte to past the last, for `total` bytes. What cannot be is too long for any region.
    #[inline]
    pub fn extent(self, total: u64) -> u64 {
        if self.block == 0 || total == 0 {
            return total;
        }
        let sound = self.stride >= self.block && total.is_multiple_of(self.block);
        let extent =
            (total / self.block).saturating_sub(1).saturating_mul(self.stride).saturating_add(self.block);
        if sound { extent } else { u64::MAX }
    }

    /// The runs of the `len` bytes from `position`: each one's offset in the layout, and its place among
    /// those bytes. The extent has been checked against memory, so nothing overflows.
    #[inline]
    pub fn runs(self, position: u64, len: usize) -> impl Iterator<Item = (usize, core::ops::Range<usize>)> {
        let mut offset = self.offset(position);
        let mut left = position.checked_rem(self.block).map_or(u64::MAX, |inside| self.block - inside);
        let mut done = 0;
        core::iter::from_fn(move || {
            let run = left.min((len - done) as u64) as usize;
            let item = (offset as usize, done..done + run);
            offset = offset.wrapping_add(left).wrapping_add(self.stride.wrapping_sub(self.block));
            (done, left) = (done + run, self.block);
            (run > 0).then_some(item)
        })
    }
}
