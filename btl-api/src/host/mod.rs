//! What processes of one host can share: memory, and a fence that only one side pays for.

mod fence;
mod memory;
#[doc(hidden)]
pub mod processor;

use std::hash::{DefaultHasher, Hash, Hasher};

pub use fence::{fence_all_processes, join_fences};
pub use memory::{SharedMemory, Ticket};

/// A number that is the same for two processes exactly when their host name and boot id agree.
pub fn identity() -> u64 {
    let mut hasher = DefaultHasher::new();
    rustix::system::uname().nodename().hash(&mut hasher);
    std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default().hash(&mut hasher);
    hasher.finish()
}

/// A number that no other process can guess.
pub fn secret() -> u64 {
    let mut bytes = [0; 8];
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()))
        .expect("the kernel has random numbers");
    u64::from_ne_bytes(bytes)
}

/// Asks for a cache line that is about to be written, so that the store need not wait for another core to give it up.
#[inline(always)]
pub fn prefetch_for_writing<T>(line: *const T) {
    // SAFETY: a prefetch never faults, and changes no memory.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = line;
}
