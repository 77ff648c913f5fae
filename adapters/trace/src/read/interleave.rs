//! Reading several streams as one, in order of time.

use super::{Item, Problems, Reader};
use crate::Error;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

/// An integer that orders as `time` does, with both zeros equal.
fn ordinal(time: f64) -> i64 {
    let magnitude = time.abs().to_bits() as i64;
    if time < 0.0 { -magnitude } else { magnitude }
}

/// Visits the records that `time` gives a time, always taking the earliest of the readers' next ones. A tie goes
/// to the earlier reader.
pub fn interleave<'a>(
    readers: impl Iterator<Item = Reader<'a>>,
    time: impl Fn(&Item) -> Option<f64>,
    mut visit: impl FnMut(&Item) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut known = Problems::default();
    let mut next = |reader: &mut Reader| -> Result<Option<(i64, Item)>, Error> {
        while let Some(item) = reader.next(&mut known)? {
            if let Some(time) = time(&item) {
                return Ok(Some((ordinal(time), item)));
            }
        }
        Ok(None)
    };
    let (mut heads, mut order) = (Vec::new(), BinaryHeap::new());
    for mut reader in readers {
        if let Some((time, item)) = next(&mut reader)? {
            order.push(Reverse((time, heads.len())));
            heads.push((reader, item));
        }
    }
    while let Some(mut first) = order.peek_mut() {
        let (reader, item) = &mut heads[first.0.1];
        visit(item)?;
        match next(reader)? {
            Some(head) => (first.0.0, *item) = head,
            None => drop(PeekMut::pop(first)),
        }
    }
    Ok(())
}
