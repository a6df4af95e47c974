//! What the tools need of the processor and of the C library.

use std::thread::JoinHandle;

use railmpi_mpi::{Class, Error, Result};

/// A clock that costs a few nanoseconds. Its rate is steady, and must be measured.
#[inline(always)]
pub fn ticks() -> u64 {
    #[allow(unused_mut, unused_assignments)]
    let mut ticks = 0;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has the instruction.
    unsafe {
        ticks = std::arch::x86_64::_rdtsc();
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: Linux lets programs read the register.
    unsafe {
        std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack));
    }
    ticks
}

/// Starts a thread that takes none of the program's signals.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    // SAFETY: all zeros is a valid set, and the mask is put back.
    let thread = unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let thread = std::thread::Builder::new().name(name.into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        thread
    };
    thread.map_err(|cause| Error::new(Class::Other, format_args!("cannot start the thread {name}: {cause}")))
}

/// Writes out what the program's C streams hold.
pub fn flush_streams() {
    // SAFETY: a null stream means all streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}
