//! The locks of a target whose memory several processes map.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use serde::{Deserialize, Serialize};

use super::sync::{AtomicBool, AtomicU64, spin_loop, yield_now};

/// Who may hold a target's lock at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LockKind {
    /// Nobody else.
    Exclusive,
    /// Others that share it.
    Shared,
}

/// The words by which processes that map one target exclude each other. All zeros is free.
#[derive(Default)]
#[repr(C, align(256))]
pub(super) struct Control {
    /// Held for the length of one accumulate.
    guard: AtomicBool,
    /// How many have asked for `MPI_Win_lock`, and how many have left it: writers in the low half, readers in the high.
    asked: AtomicU64,
    left: AtomicU64,
}

impl Control {
    /// It changes nothing if the guard is long in coming and `is_futile` says that its holder may have died.
    #[inline(always)]
    pub fn atomically(&self, is_futile: impl Fn() -> bool, change: impl FnOnce()) {
        for attempt in 0u32.. {
            if !self.guard.load(Relaxed) && self.guard.compare_exchange(false, true, Acquire, Relaxed).is_ok() {
                break;
            } else if attempt > 100 {
                if is_futile() {
                    return;
                }
                yield_now();
            } else {
                spin_loop();
            }
        }
        change();
        self.guard.store(false, Release);
    }

    fn weight(kind: LockKind) -> u64 {
        if kind == LockKind::Shared { 1 << 32 } else { 1 }
    }

    pub fn take_ticket(&self, kind: LockKind) -> u64 {
        self.asked.fetch_add(Self::weight(kind), Relaxed)
    }

    /// A reader enters once all writers before it have left, and a writer once all before it have. So the lock is fair,
    /// and no reader waits for another.
    pub fn may_enter(&self, ticket: u64, kind: LockKind) -> bool {
        let left = self.left.load(Acquire);
        if kind == LockKind::Shared { left as u32 == ticket as u32 } else { left == ticket }
    }

    pub fn leave(&self, kind: LockKind) {
        self.left.fetch_add(Self::weight(kind), Release);
    }
}
