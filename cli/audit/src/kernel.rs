//! System calls, without a C library.

pub const READLINKAT: usize = if cfg!(target_arch = "x86_64") { 267 } else { 78 };
pub const MADVISE: usize = if cfg!(target_arch = "x86_64") { 28 } else { 233 };
pub const WRITE: usize = if cfg!(target_arch = "x86_64") { 1 } else { 64 };
pub const FACCESSAT: usize = if cfg!(target_arch = "x86_64") { 269 } else { 48 };
pub const EXECVE: usize = if cfg!(target_arch = "x86_64") { 59 } else { 221 };

/// On a processor for which none is written here, it fails.
///
/// # Safety
/// The arguments suit the call.
#[allow(unused_variables, unused_mut, unused_assignments)]
pub unsafe fn system_call(number: usize, [a, b, c, d]: [usize; 4]) -> isize {
    let mut result = -1;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: this is the kernel's calling convention.
    unsafe {
        core::arch::asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: this is the kernel's calling convention.
    unsafe {
        core::arch::asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d,
            options(nostack));
    }
    result
}
