//! The memory ordering of an area: how a rank publishes a post, and how it asks to be woken by one.
//!
//! A poster stamps and then reads the count of sleepers; a sleeper counts itself and then reads the stamps. Each would
//! need a fence in between. The poster leaves its own out, and so its stamp may still be on its way when the sleeper
//! looks. The sleeper makes up for that with a second look, long after any store has arrived.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::sync::{AtomicU32, AtomicU64, fence, light_fence};

/// The stamp and the note of a post.
pub type Header = [AtomicU64; 2];

/// Publishes a payload and its note, and says whether any rank sleeps.
#[inline(always)]
pub fn post([stamp, its_note]: &Header, round: u64, note: u64, sleepers: &AtomicU32) -> bool {
    its_note.store(note, Relaxed);
    stamp.store(round, Release);
    light_fence();
    sleepers.load(Acquire) != 0
}

/// If so, the payload and the note are visible.
#[inline(always)]
pub fn has_posted([stamp, _]: &Header, round: u64) -> bool {
    stamp.load(Acquire) >= round
}

pub fn set_sleeping(flag: &AtomicU32, sleepers: &AtomicU32, sleeping: bool) {
    if flag.swap(sleeping.into(), SeqCst) != u32::from(sleeping) {
        sleepers.fetch_add(if sleeping { 1 } else { u32::MAX }, SeqCst);
    }
    fence(SeqCst);
}

pub fn is_sleeping(flag: &AtomicU32) -> bool {
    flag.load(Relaxed) != 0
}
