//! The primitives that the flags and the gate are built from. The loom tests put loom's in their place.

pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};
pub use std::thread::yield_now;

/// A fence as far as a sleeper's second look is concerned. It costs nothing.
#[inline(always)]
pub fn light_fence() {
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
}
