//! The special addresses. Fortran has them as variables in COMMON blocks, which are recognized by where they lie.
//!
//! The blocks are MPICH's. A program's own definition of one takes the place of ours, so none is ever read here.

use std::ptr::null_mut;

use crate::{Pointer, c, read, write};

const STATUS_BYTES: usize = 4 * c::F_STATUS_SIZE as usize;

/// The blocks are initialized data, which a linker prefers to the COMMON of an object that it links. Extension modules
/// that are loaded apart from each other then still share them.
macro_rules! blocks {
    ($($name:ident, $bare:ident: $bytes:expr;)*) => {
        blocks!(@define $($name: $bytes; $bare: $bytes;)*);

        /// Moves an address in a block that is named without an underscore to the same place in the usual one.
        pub fn usual(at: Pointer) -> Pointer {
            $(if let Some(offset) = Some(at.addr().wrapping_sub((&raw const $bare).addr())).filter(|it| *it < $bytes) {
                return member(&raw mut $name, offset);
            })*
            at
        }
    };
    (@define $($name:ident: $bytes:expr;)*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(link_section = concat!(".data.", stringify!($name)))]
        static mut $name: [u8; $bytes] = [0; $bytes];
        // Linkers warn about a block that is aligned less than the program's, or whose size differs.
        std::arch::global_asm!(concat!(".pushsection .data.", stringify!($name), ",\"aw\"\n.balign 64\n.popsection"));
    )*};
}

blocks! {
    mpipriv1_, mpipriv1: 8 + STATUS_BYTES; // MPI_BOTTOM, MPI_IN_PLACE, MPI_STATUS_IGNORE
    mpipriv2_, mpipriv2: STATUS_BYTES + 4; // MPI_STATUSES_IGNORE, MPI_ERRCODES_IGNORE
    mpiprivc_, mpiprivc: 2; // MPI_ARGVS_NULL, MPI_ARGV_NULL
    mpifcmb5_, mpifcmb5: 4; // MPI_UNWEIGHTED
    mpifcmb9_, mpifcmb9: 4; // MPI_WEIGHTS_EMPTY
    mpifcmba_, mpifcmba: 4; // MPI_BUFFER_AUTOMATIC
}

/// What [`usual`] does, at less cost, for a buffer.
#[inline(always)]
pub fn usual_buffer(at: Pointer) -> Pointer {
    let is_special = at.addr().wrapping_sub((&raw const mpipriv1).addr()) < 8 || at == member(&raw mut mpifcmba, 0);
    if is_special { usual(at) } else { at }
}

#[inline(always)]
fn member<T>(block: *mut T, offset: usize) -> Pointer {
    block.cast::<u8>().wrapping_add(offset)
}

#[inline(always)]
pub fn buffer(at: Pointer) -> Pointer {
    if at == member(&raw mut mpipriv1_, 0) {
        c::BOTTOM as Pointer
    } else if at == member(&raw mut mpipriv1_, 4) {
        c::IN_PLACE as Pointer
    } else if at == member(&raw mut mpifcmba_, 0) {
        c::BUFFER_AUTOMATIC as Pointer
    } else {
        at
    }
}

/// Gives Fortran's `MPI_BUFFER_AUTOMATIC` where C has returned its own.
pub unsafe fn restore_automatic(result: Pointer) {
    if read::<isize>(result) == c::BUFFER_AUTOMATIC {
        write(result, &raw mut mpifcmba_);
    }
}

#[inline(always)]
fn ignored_statuses() -> [Pointer; 2] {
    [member(&raw mut mpipriv1_, 8), member(&raw mut mpipriv2_, 0)]
}

/// Programs mix up the two names, and C has one value for both.
#[inline(always)]
pub fn status(at: Pointer) -> Pointer {
    let [one, many] = ignored_statuses();
    if at == one || at == many { c::STATUS_IGNORE as Pointer } else { at }
}

pub fn error_codes(at: Pointer) -> Pointer {
    if at == member(&raw mut mpipriv2_, STATUS_BYTES) { null_mut() } else { at }
}

pub fn weights(at: Pointer) -> Pointer {
    if at == member(&raw mut mpifcmb5_, 0) {
        c::UNWEIGHTED as Pointer
    } else if at == member(&raw mut mpifcmb9_, 0) {
        c::WEIGHTS_EMPTY as Pointer
    } else {
        at
    }
}

pub fn is_no_arguments(at: Pointer) -> bool {
    [0, 1].map(|offset| member(&raw mut mpiprivc_, offset)).contains(&at)
}

unsafe extern "C" {
    static mut MPI_F_STATUS_IGNORE: Pointer;
    static mut MPI_F_STATUSES_IGNORE: Pointer;
    static mut MPI_F08_STATUS_IGNORE: Pointer;
    static mut MPI_F08_STATUSES_IGNORE: Pointer;
}

/// Tells C code what Fortran passes for an ignored status, whichever language then starts MPI.
extern "C" fn publish() {
    // SAFETY: the loader runs this alone, before any code that could pass such a status.
    unsafe {
        [MPI_F_STATUS_IGNORE, MPI_F_STATUSES_IGNORE] = ignored_statuses();
        [MPI_F08_STATUS_IGNORE, MPI_F08_STATUSES_IGNORE] = ignored_statuses();
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static PUBLISH: extern "C" fn() = publish;
