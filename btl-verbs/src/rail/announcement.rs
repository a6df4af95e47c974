//! How a ring's writer keeps out of the ring of a reader that goes to sleep.
//!
//! The reader has the writer's adapter raise a flag and then read a count. The writer sets the count and then reads the
//! flag. So either the frame is sent, which wakes the reader, or the reader knows that it is coming.

use std::sync::atomic::Ordering::Relaxed;

use super::sync::{AtomicU32, store_for_adapter};

/// Announces that this many frames will have been sent, and says whether the last of them may take the ring.
#[inline]
pub fn announce(count: &AtomicU32, frames: u32, flag: &AtomicU32) -> bool {
    store_for_adapter(count, frames);
    flag.load(Relaxed) == 0 || flag.swap(0, Relaxed) == 0
}
