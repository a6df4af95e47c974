//! The copy that writes past the cache.

/// What it moves at a time. A longer cache line is filled by several in a row.
pub(crate) const BLOCK: usize = 64;

/// A later release publishes its stores, as it does ordinary ones.
///
/// # Safety
/// Both ranges are valid and apart. `to` and `len` are multiples of [`BLOCK`].
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller vouches for the ranges, and the fence orders the stores before any other access.
    unsafe {
        use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        for at in (0..len).step_by(16) {
            _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
        }
        _mm_sfence();
    }
    #[cfg(target_arch = "aarch64")]
    for at in (0..len).step_by(BLOCK) {
        // SAFETY: the caller vouches for the block. These stores are ordered like any other.
        unsafe {
            std::arch::asm!(
                "ldp {a:q}, {b:q}, [{from}]",
                "ldp {c:q}, {d:q}, [{from}, #32]",
                "stnp {a:q}, {b:q}, [{to}]",
                "stnp {c:q}, {d:q}, [{to}, #32]",
                from = in(reg) from.add(at), to = in(reg) to.add(at),
                a = out(vreg) _, b = out(vreg) _, c = out(vreg) _, d = out(vreg) _,
                options(nostack, preserves_flags),
            );
        }
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    // SAFETY: the caller vouches for the ranges.
    unsafe {
        to.copy_from_nonoverlapping(from, len);
    }
}
