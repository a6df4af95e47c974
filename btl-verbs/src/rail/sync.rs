//! The ordering of memory that an adapter reads and writes. The loom tests put loom's primitives in its place.
//!
//! On Arm the language's fences reach only other cores, and an adapter may lie outside their domain. A provider orders
//! earlier stores before each post, and later loads after each completion. Rings have no completions, and need the rest.

pub use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering;

/// A store that an adapter sees before any later load of this core is done.
#[inline(always)]
pub fn store_for_adapter(word: &AtomicU32, value: u32) {
    word.store(value, Ordering::SeqCst);
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier changes nothing.
    unsafe {
        std::arch::asm!("dmb osh", options(nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "aarch64"))]
    std::sync::atomic::compiler_fence(Ordering::SeqCst);
    #[cfg(not(any(target_arch = "aarch64", target_arch = "x86_64")))]
    std::sync::atomic::fence(Ordering::SeqCst);
}

/// Finishes the loads so far before any later load or store, as an adapter sees them.
#[inline(always)]
pub fn finish_loads() {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier changes nothing.
    unsafe {
        std::arch::asm!("dmb oshld", options(nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "aarch64"))]
    std::sync::atomic::fence(Ordering::Acquire);
}
