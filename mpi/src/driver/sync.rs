//! The primitives that the lock and the sleep are built from. The loom tests put loom's in their place.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
pub(crate) use std::thread::yield_now;

pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::thread::{MembarrierCommand, membarrier};

/// [`std::cell::UnsafeCell`] with the interface of loom's.
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        Self(value.into())
    }

    #[inline(always)]
    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

/// A number that no other living thread has. It is not zero.
#[inline(always)]
#[allow(unsafe_code, reason = "it reads the thread's own register")]
pub(crate) fn this_thread() -> usize {
    #[cfg(target_arch = "x86_64")]
    {
        let control_block: usize;
        // SAFETY: by the x86-64 ABI, `fs:0` holds the address of the thread's control block.
        unsafe {
            std::arch::asm!("mov {}, fs:0", out(reg) control_block, options(nostack, pure, readonly, preserves_flags))
        };
        control_block
    }
    #[cfg(target_arch = "aarch64")]
    {
        let control_block: usize;
        // SAFETY: by the aarch64 ABI, this register holds the address of the thread's control block.
        unsafe {
            std::arch::asm!("mrs {}, tpidr_el0", out(reg) control_block, options(nostack, pure, nomem, preserves_flags))
        };
        control_block
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::pthread_self() as usize
    }
}

/// Says whether [`heavy_fence`] works. It takes microseconds while the process has one thread, and milliseconds later.
pub(crate) fn prepare_fences() -> bool {
    membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
}

/// A full fence as far as any [`heavy_fence`] is concerned. It costs nothing.
#[inline(always)]
pub(crate) fn light_fence() {
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
}

/// Runs a full fence in every thread of this process. It interrupts no other process.
pub(crate) fn heavy_fence() {
    membarrier(MembarrierCommand::PrivateExpedited).expect("the kernel has said that it offers membarrier");
}
