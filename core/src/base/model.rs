//! Under `--cfg loom`, shadows watched memory with loom's cells, so that the production ring is what
//! loom explores. Each word has an atomic for its value, and a cell that catches racing plain accesses.

use crate::Span;
use core::sync::atomic::Ordering;
use std::cell::RefCell;
use std::rc::Rc;
use std::vec::Vec;

struct Word {
    value: loom::sync::atomic::AtomicU32,
    plain: loom::cell::UnsafeCell<()>,
}

std::thread_local! {
    // Loom's threads are coroutines on one real thread.
    static WATCHED: RefCell<(usize, Vec<Rc<Word>>)> = RefCell::default();
}

/// Models `memory` for this execution, in place of what was watched before.
#[cfg(test)]
pub(crate) fn watch(memory: Span) {
    let word = |at: usize| Rc::new(Word { value: real(memory, at).into(), plain: ().into() });
    WATCHED.take();
    let words = (0..memory.len()).step_by(4).map(word).collect();
    WATCHED.set((memory.as_ptr().addr(), words));
}

#[allow(unsafe_code)]
fn real(memory: Span, at: usize) -> u32 {
    // SAFETY: watched memory is whole words, and only one loom thread runs at a time.
    unsafe { memory.as_ptr().add(at).cast::<u32>().read_unaligned() }
}

fn word(address: usize) -> Option<Rc<Word>> {
    WATCHED.with_borrow(|(start, words)| words.get(address.checked_sub(*start)? / 4).cloned())
}

fn words(span: Span) -> impl Iterator<Item = (usize, Rc<Word>)> {
    (0..span.len()).step_by(4).filter_map(move |at| Some((at, word(span.as_ptr().addr() + at)?)))
}

pub(crate) fn copied(from: Span, to: Span) {
    words(from).for_each(|(_, word)| word.plain.with(|_| ()));
    for (at, word) in words(to) {
        word.plain.with_mut(|_| ());
        word.value.store(real(to, at), Ordering::Relaxed);
    }
}

pub(crate) fn load(address: *const u32, order: Ordering) -> Option<u32> {
    Some(word(address.addr())?.value.load(order))
}

pub(crate) fn store(address: *mut u32, value: u32, order: Ordering) {
    if let Some(word) = word(address.addr()) {
        word.plain.with(|_| ());
        word.value.store(value, order);
    }
}
