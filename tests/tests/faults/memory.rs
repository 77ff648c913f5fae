//! A step that the ranks take together fails on all of them, or on none, wherever one runs out of memory.

use crate::common::passes;
use amring::{Collective, Endpoint, Error, Operator, Rank, Reduction, Team};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local!(static ALLOCATIONS_LEFT: Cell<Option<u32>> = const { Cell::new(None) });

/// Refuses one allocation of zeroed memory, which is how an endpoint takes its storage.
struct Scarce;

#[allow(unsafe_code)]
// SAFETY: it is the system's allocator, and may return null.
unsafe impl GlobalAlloc for Scarce {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let left = ALLOCATIONS_LEFT.get();
        ALLOCATIONS_LEFT.set(left.and_then(|left| left.checked_sub(1)));
        // SAFETY: the caller's promise.
        if left == Some(0) { std::ptr::null_mut() } else { unsafe { System.alloc_zeroed(layout) } }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Scarce = Scarce;

/// Fails each of rank 1's allocations in turn, until `step` succeeds. Also returns how often it failed.
fn starve<T>(endpoint: &mut Endpoint, step: impl Fn(&mut Endpoint) -> Result<T, Error>) -> (T, u32) {
    for allowed in 0.. {
        if endpoint.rank() == Rank(1) {
            ALLOCATIONS_LEFT.set(Some(allowed));
        }
        let result = step(endpoint);
        ALLOCATIONS_LEFT.set(None);
        let mut failures = u32::from(result.is_err());
        let sum = Collective::allreduce(&mut failures, Reduction::of::<u32>(Operator::Add));
        endpoint.run(Team::WORLD, sum).unwrap();
        match result {
            Ok(value) if failures == 0 => return (value, allowed),
            _ => assert_eq!(failures, endpoint.size(), "after {allowed} allocations"),
        }
    }
    unreachable!()
}

#[test]
fn a_split_fails_on_all_members_or_none() {
    passes(3, &[], |endpoint| {
        let (team, failures) = starve(endpoint, |endpoint| endpoint.split(Team::WORLD, Some(0), 0));
        assert!(failures >= 4);
        Ok(endpoint.run(team.unwrap(), Collective::barrier())?)
    });
}

#[test]
fn an_attach_fails_on_all_ranks_or_none() {
    passes(3, &[("AMRING_DIRECT", "off")], |endpoint| {
        let (_, failures) = starve(endpoint, |endpoint| endpoint.attach(8 + endpoint.rank().index()));
        assert_eq!((failures, endpoint.segment(Rank(2)).len()), (3, 10));
        Ok(())
    });
}
