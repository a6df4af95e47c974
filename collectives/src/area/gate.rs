//! How a rank that frees an area's pages and one that comes back to them keep out of each other's way.
//!
//! The first closes the gate and then reads all notes; the second wipes its note and then reads the gate.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::sync::{AtomicU32, AtomicU64, fence, yield_now};

/// Returns once this rank may use the pages.
pub fn come_back(gate: &AtomicU32, note: &AtomicU64) {
    note.store(0, Relaxed);
    fence(SeqCst);
    while gate.load(Acquire) != 0 {
        yield_now();
    }
}

/// Notes the round through which this rank has finished with the pages, and tells `let_go` whether all have.
pub fn retire<'a>(
    gate: &AtomicU32,
    (note, round): (&AtomicU64, u64),
    mut notes: impl Iterator<Item = &'a AtomicU64>,
    let_go: impl FnOnce(bool),
) {
    note.store(round, Release);
    while gate.compare_exchange(0, 1, Acquire, Relaxed).is_err() {
        yield_now();
    }
    fence(SeqCst);
    let_go(round != 0 && notes.all(|note| note.load(Acquire) == round));
    gate.store(0, Release);
}
