//! Tells Valgrind about bytes that another process or an adapter has written, which it cannot see for itself.

/// Marks memory as initialised. Outside Valgrind the instructions change nothing.
#[inline]
pub(crate) fn mark_written(base: *const u8, len: usize) {
    const MAKE_MEM_DEFINED_IF_ADDRESSABLE: usize = 0x4d43_000b;
    let request = [MAKE_MEM_DEFINED_IF_ADDRESSABLE, base.addr(), len, 0, 0, 0];
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the rotations add up to 128 bits, and the exchange is of a register with itself.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") request.as_ptr(), inout("rdx") 0usize => _, options(nostack),
        );
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the rotations add up to 128 bits, and the last instruction copies a register to itself.
    unsafe {
        std::arch::asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61", "orr x10, x10, x10",
            in("x4") request.as_ptr(), inout("x3") 0usize => _, options(nostack),
        );
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = request;
}
