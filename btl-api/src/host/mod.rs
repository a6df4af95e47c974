//! What processes of one host can share: memory, and a fence that only one side pays for.

mod fence;
mod memory;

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
