//! A Fortran library. This source is built once for each ABI, with the `c` and `entries` that the table generates.
//!
//! Each entry point converts its arguments, and calls the C library. Fortran passes everything by
//! reference. A status has C's layout, and a `LOGICAL` is C's `int`.
//!
//! # Safety
//! Every unsafe function here takes pointers that the program has passed, and trusts that they are what the standard
//! says.

#![allow(unsafe_op_in_unsafe_fn, reason = "each function passes the program's promise straight on")]

/// Gives a function another name, for next to no time of the compiler's.
macro_rules! synonym {
    ($name:ident = $target:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("jmp {}", sym $target);
            #[cfg(target_arch = "riscv64")]
            std::arch::naked_asm!("tail {}", sym $target);
            #[cfg(not(any(target_arch = "x86_64", target_arch = "riscv64")))]
            std::arch::naked_asm!("b {}", sym $target);
        }
    };
}

mod blocks;
mod callbacks;
mod described;
#[cfg(not(abi = "standard"))]
#[macro_use]
mod gfortran;
mod handles;
mod peers;
mod predefined;
mod section;
mod special;
mod stand_in;
mod text;

include!(concat!(env!("OUT_DIR"), "/entries.rs"));

const _: () = assert!(
    cfg!(all(target_endian = "little", target_pointer_width = "64")),
    "callbacks read a C handle as an INTEGER, and MPI_ADDRESS_KIND is 8"
);

type Pointer = *mut u8;

/// A copy of the C library's table of entries, which that library keeps up to date. A call through it costs no more than
/// one through the loader's table.
static mut ENTRIES: [Pointer; c::FUNCTIONS] = [std::ptr::null_mut(); _];

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    unsafe extern "C" {
        fn RAILMPI_Follow_entries(copy: *mut Pointer, len: usize);
    }
    extern "C" fn follow() {
        // SAFETY: the copy is never unloaded.
        unsafe { RAILMPI_Follow_entries((&raw mut ENTRIES).cast(), c::FUNCTIONS) };
    }
    follow
};

/// What the generated entry points name.
mod prelude {
    #[cfg(not(abi = "mpich"))]
    pub(crate) use {crate::ENTRIES, crate::c::Handle, std::mem::transmute};

    pub(crate) use crate::described::Described;
    #[cfg(abi = "mpich")]
    pub(crate) use crate::gfortran::Converted;
    pub(crate) use crate::handles::Handles;
    pub(crate) use crate::section::Section;
    pub(crate) use crate::stand_in::{Access, StandIn};
    pub(crate) use crate::text::{Length, List, Text};
    pub(crate) use crate::{Pointer, c, count_from_one, read, report, update, write};
    pub(crate) use crate::{callbacks, peers, special, text};
}

#[inline(always)]
unsafe fn read<T: Copy>(at: Pointer) -> T {
    *at.cast()
}

#[inline(always)]
unsafe fn write<T>(at: Pointer, value: T) {
    at.cast::<T>().write(value);
}

/// Writes only a change, since programs pass constants such as `MPI_REQUEST_NULL`, which lie in read-only memory.
#[inline(always)]
unsafe fn update(at: Pointer, value: u32) {
    if read::<u32>(at) != value {
        write(at, value);
    }
}

/// Stores the error code, which `mpi_f08` lets a program leave out.
#[inline(always)]
unsafe fn report(ierror: Pointer, code: i32) {
    if !ierror.is_null() {
        write(ierror, code);
    }
}

/// Turns C's indexes into Fortran's. Both they and their number may be `MPI_UNDEFINED`.
unsafe fn count_from_one(indexes: Pointer, len: i32) {
    for place in 0..len.max(0) as usize {
        let index = &mut *indexes.cast::<i32>().add(place);
        *index = index.wrapping_add((*index != c::UNDEFINED).into());
    }
}

/// The address of a result, as the C library takes it.
fn place<T>(result: &mut T) -> Pointer {
    std::ptr::from_mut(result).cast()
}
