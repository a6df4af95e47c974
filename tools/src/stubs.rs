//! One stub for each function. It passes its number, the program's arguments and its return address to one function.
//!
//! No intercepted function has an argument or a result that is not an integer or a pointer.

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Release;

use railmpi_mpi::{Result, ensure};

use crate::call::MOST;
use crate::sites::Frame;

const STUBS: usize = 1024;
const STUB_BYTES: usize = 16;
const IN_REGISTERS: usize = if cfg!(target_arch = "x86_64") { 6 } else { 8 };

/// # Safety
/// `registers` has the first arguments, and `stack` the others and then the caller's frame.
#[inline(always)]
unsafe fn enter(index: usize, registers: *const usize, stack: *const usize, return_address: usize) -> usize {
    // SAFETY: the words that a function does not have are those of its callers, and mean nothing.
    let word = |place: usize| unsafe {
        if place < IN_REGISTERS { registers.add(place).read() } else { stack.add(place - IN_REGISTERS).read_volatile() }
    };
    crate::intercept(index, std::array::from_fn::<_, MOST, _>(word), Frame { return_address, stack })
}

macro_rules! landing {
    ($abi:literal) => {
        unsafe extern $abi fn landing(index: usize, registers: *const usize, stack: *const usize, from: usize) -> usize {
            // SAFETY: the stubs pass these.
            unsafe { enter(index, registers, stack, from) }
        }
    };
}
// An error handler may throw, as it may through the entry points.
#[cfg(panic = "abort")]
landing!("C");
#[cfg(not(panic = "abort"))]
landing!("C-unwind");

macro_rules! stubs {
    ($stub:literal, $($common:literal),*) => {
        #[unsafe(naked)]
        unsafe extern "C" fn stubs() {
            std::arch::naked_asm!(
                ".set railmpi_index, 0",
                ".rept {count}",
                ".balign {bytes}",
                $stub,
                ".set railmpi_index, railmpi_index + 1",
                ".endr",
                "2:",
                ".cfi_startproc",
                $($common,)*
                ".cfi_endproc",
                count = const STUBS,
                bytes = const STUB_BYTES,
                landing = sym landing,
            )
        }
    };
}

#[cfg(target_arch = "x86_64")]
stubs!(
    "mov r11d, railmpi_index; jmp 2f",
    "sub rsp, 56; .cfi_adjust_cfa_offset 56",
    "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx; mov [rsp + 24], rcx; mov [rsp + 32], r8; mov [rsp + 40], r9",
    "mov edi, r11d; mov rsi, rsp; lea rdx, [rsp + 64]; mov rcx, [rsp + 56]",
    "call {landing}",
    "add rsp, 56; .cfi_adjust_cfa_offset -56",
    "ret"
);

#[cfg(target_arch = "aarch64")]
stubs!(
    "mov x17, #railmpi_index; b 2f",
    "stp x29, x30, [sp, #-80]!; .cfi_def_cfa_offset 80; .cfi_offset x29, -80; .cfi_offset x30, -72; mov x29, sp",
    "stp x0, x1, [sp, #16]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]",
    "mov x0, x17; add x1, sp, #16; add x2, sp, #80; mov x3, x30",
    "bl {landing}",
    "ldp x29, x30, [sp], #80; .cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30",
    "ret"
);

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn stubs() {
    _ = landing;
}

/// Points some entries at their stubs.
pub fn install(entries: &[AtomicPtr<()>], is_wanted: impl Fn(usize) -> bool) -> Result<()> {
    let is_served = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
    ensure!(is_served, UnsupportedOperation, "mpi_profile and mpi_check work only on x86-64 and Arm");
    assert!(entries.len() <= STUBS);
    let first = (stubs as *const () as usize).next_multiple_of(STUB_BYTES);
    for (index, entry) in entries.iter().enumerate().filter(|(index, _)| is_wanted(*index)) {
        entry.store((first + index * STUB_BYTES) as *mut (), Release);
    }
    Ok(())
}
