//! Where processors differ in the cheapest way to move bytes between cores.
//!
//! Processes of one host may get different answers, as Valgrind shows a processor of its own. What peers must agree on
//! has to be exchanged.

use std::sync::LazyLock;

/// The family of this processor, if it is AMD's.
static AMD_FAMILY: LazyLock<Option<u32>> = LazyLock::new(|| {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    if std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth" {
        let signature = std::arch::x86_64::__cpuid(1).eax;
        return Some((signature >> 8 & 0xf) + (signature >> 20 & 0xff));
    }
    None
});

const ZEN_5: u32 = 0x1a;

/// Whether two copies through shared memory beat one by the kernel, where all ranks of a host copy at once.
pub fn attaches_slowly() -> bool {
    AMD_FAMILY.is_some()
}

/// Whether [`overwrite`] takes lines from another core without reading them, and is only slowed by a prefetch.
pub fn overwrites_unread() -> bool {
    AMD_FAMILY.is_some_and(|family| family >= ZEN_5)
}

/// Whether a write takes several times as long while another core still has the line in its own cache.
pub fn invalidates_slowly() -> bool {
    AMD_FAMILY.is_some_and(|family| family < ZEN_5)
}

/// Whether the string instruction, by which the kernel copies, takes 16 times as long between these addresses.
pub fn copies_slowly(from: u64, to: u64) -> bool {
    (1..32).contains(&(to.wrapping_sub(from) % 4096)) && AMD_FAMILY.is_some_and(|family| family < ZEN_5)
}

/// The bytes of a cache line.
#[inline(always)]
pub fn line() -> usize {
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    {
        // On some processors the kernel has to answer for the register, which is slow.
        static LINE: LazyLock<usize> = LazyLock::new(|| {
            let cache_type: usize;
            // SAFETY: Linux lets programs read this register.
            unsafe {
                std::arch::asm!("mrs {}, ctr_el0", out(reg) cache_type, options(nostack, nomem, preserves_flags))
            };
            4 << (cache_type >> 16 & 0xf)
        });
        *LINE
    }
    #[cfg(not(all(target_arch = "aarch64", not(miri))))]
    64
}

/// Comes between two looks at memory that another core is to write.
///
/// On x86-64 it is nothing: a `pause` there takes up to 140 cycles, which a message would have to wait out.
#[inline(always)]
pub fn relax() {
    if !cfg!(target_arch = "x86_64") {
        std::hint::spin_loop();
    }
}

/// Copies with the processor's string instruction, which `memcpy` uses only in some versions of the C library.
///
/// # Safety
/// `to` must have room for the bytes, apart from them.
#[inline]
pub unsafe fn overwrite(to: *mut u8, bytes: &[u8]) {
    // SAFETY: the caller vouches for the range, and the direction flag is clear between functions.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("rep movsb", inout("rdi") to => _, inout("rsi") bytes.as_ptr() => _,
            inout("rcx") bytes.len() => _, options(nostack, preserves_flags));
        #[cfg(not(target_arch = "x86_64"))]
        to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
    }
}
