//! What processes of one host can share: memory, and a fence that only one side pays for.

#[doc(hidden)]
pub mod epoll;
mod fence;
mod memory;
#[doc(hidden)]
pub mod processor;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

pub use fence::{fence_all_processes, join_fences};
pub use memory::{SharedMemory, Ticket};

/// A number that is the same for two processes exactly when their host name and boot id agree.
pub fn identity() -> u64 {
    let mut hasher = DefaultHasher::new();
    rustix::system::uname().nodename().hash(&mut hasher);
    std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default().hash(&mut hasher);
    hasher.finish()
}

/// Whether no other process of `job` on this host has claimed `subject`. A claim lasts as long as its process.
pub fn is_first_to_claim(job: u64, subject: &str) -> bool {
    let mut hasher = DefaultHasher::new();
    (job, subject).hash(&mut hasher);
    let name = SocketAddr::from_abstract_name(format!("railmpi-claim-{:x}", hasher.finish()));
    let claim = name.and_then(|name| UnixDatagram::bind_addr(&name)).map(std::mem::forget);
    !claim.is_err_and(|cause| cause.kind() == std::io::ErrorKind::AddrInUse)
}

/// A number that no other process can guess.
pub fn secret() -> u64 {
    let mut bytes = [0; 8];
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()))
        .expect("the kernel has random numbers");
    u64::from_ne_bytes(bytes)
}

/// Keeps the program's signal handlers, which may allocate, off the calling thread.
pub fn block_signals() {
    let mut all = std::mem::MaybeUninit::uninit();
    // SAFETY: the first call initializes the set.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut());
    }
}

/// Asks for a cache line that is about to be written, so that the store need not wait for another core to give it up.
#[inline(always)]
pub fn prefetch_for_writing<T>(line: *const T) {
    // SAFETY: a prefetch never faults, and changes no memory.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = line;
}
