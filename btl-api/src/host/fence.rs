//! The asymmetric fence between a process that publishes data and one that goes to sleep.
//!
//! The publisher writes its data and then reads the sleep flag; the sleeper writes the flag and then reads the data.
//! Each needs a full fence in between. With `membarrier` the sleeper, which has time, runs both.

use std::sync::atomic::{Ordering, fence};

use rustix::thread::{MembarrierCommand, membarrier};

/// Lets other processes fence this one. If this fails, publishers and sleepers must all run their own fences.
///
/// It takes microseconds while the process has one thread, and milliseconds later.
pub fn join_fences() -> bool {
    membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok()
}

/// Runs a full fence here, and in every process for which [`join_fences`] has succeeded.
pub fn fence_all_processes() {
    fence(Ordering::SeqCst);
    // It fails only where joining failed too, and then every publisher fences for itself.
    let _ = membarrier(MembarrierCommand::GlobalExpedited);
}
