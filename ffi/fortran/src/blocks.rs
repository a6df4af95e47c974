//! The variables that stand for special addresses: COMMON blocks, and the like in MPICH's `mpi_f08`.
//!
//! A program's own definition of one takes the place of ours, so none is ever read here.

use crate::{Pointer, c};

const STATUS_BYTES: usize = 4 * c::F_STATUS_SIZE as usize;

/// The blocks are initialized data, which a linker prefers to the COMMON of an object that it links. Extension modules
/// that are loaded apart from each other then still share them.
macro_rules! variables {
    ($($name:ident: $bytes:expr;)*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(link_section = concat!(".data.", stringify!($name)))]
        static mut $name: [u8; $bytes] = [0; $bytes];
        // Linkers warn about a block that is aligned less than the program's, or whose size differs.
        std::arch::global_asm!(concat!(".pushsection .data.", stringify!($name), ",\"aw\"\n.balign 64\n.popsection"));
    )*};
}

/// Each block comes with the names that it has under other flags of the compiler.
macro_rules! blocks {
    ($($name:ident $(, $other:ident)*: $bytes:expr;)*) => {
        $(variables!($name: $bytes; $($other: $bytes;)*);)*

        /// Moves an address in a block that has another name to the same place in the usual one.
        #[inline(never)]
        pub fn usual(at: Pointer) -> Pointer {
            $($(if let Some(offset) = Some(at.addr().wrapping_sub((&raw const $other).addr())).filter(|it| *it < $bytes) {
                return (&raw mut $name).cast::<u8>().wrapping_add(offset);
            })*)*
            at
        }
    };
}

/// Defines a function for each special address, which lists its variables. Ours comes first.
macro_rules! places {
    ($($function:ident: $($(#[$when:meta])? $variable:ident $(+ $offset:expr)?),*;)*) => {$(
        #[inline(always)]
        pub fn $function() -> impl AsRef<[Pointer]> {
            [$($(#[$when])? (&raw mut $variable).cast::<u8>()$(.wrapping_add($offset))?),*]
        }
    )*};
}

pub use layout::*;

#[cfg(not(abi = "openmpi"))]
#[allow(non_upper_case_globals, reason = "MPICH has named them")]
mod layout {
    use super::*;

    blocks! {
        mpipriv1_, mpipriv1: 8 + STATUS_BYTES;
        mpipriv2_, mpipriv2: STATUS_BYTES + 4;
        mpiprivc_, mpiprivc: 2;
        mpifcmb5_, mpifcmb5: 4;
        mpifcmb9_, mpifcmb9: 4;
        mpifcmba_, mpifcmba: 4;
    }

    #[cfg(abi = "mpich")]
    variables! {
        __mpi_f08_link_constants_MOD_mpi_argv_null: 1;
        __mpi_f08_link_constants_MOD_mpi_argvs_null: 1;
        __mpi_f08_link_constants_MOD_mpi_buffer_automatic: 4;
        __mpi_f08_link_constants_MOD_mpi_errcodes_ignore: 4;
        __mpi_f08_link_constants_MOD_mpi_unweighted: 4;
        __mpi_f08_link_constants_MOD_mpi_weights_empty: 4;
    }

    #[cfg(abi = "mpich")]
    unsafe extern "C" {
        static mut MPIR_F08_MPI_BOTTOM: u8;
        static mut MPIR_F08_MPI_IN_PLACE: u8;
        static mut MPIR_F08_MPI_STATUS_IGNORE_OBJ: u8;
        static mut MPIR_F08_MPI_STATUSES_IGNORE_OBJ: u8;
    }

    places! {
        bottom: mpipriv1_, #[cfg(abi = "mpich")] MPIR_F08_MPI_BOTTOM;
        in_place: mpipriv1_ + 4, #[cfg(abi = "mpich")] MPIR_F08_MPI_IN_PLACE;
        automatic: mpifcmba_, #[cfg(abi = "mpich")] __mpi_f08_link_constants_MOD_mpi_buffer_automatic;
        unusual_buffers: mpipriv1, mpipriv1 + 4, mpifcmba;
        status: mpipriv1_ + 8, #[cfg(abi = "mpich")] MPIR_F08_MPI_STATUS_IGNORE_OBJ;
        statuses: mpipriv2_, #[cfg(abi = "mpich")] MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
        error_codes: mpipriv2_ + STATUS_BYTES, #[cfg(abi = "mpich")] __mpi_f08_link_constants_MOD_mpi_errcodes_ignore;
        unweighted: mpifcmb5_, #[cfg(abi = "mpich")] __mpi_f08_link_constants_MOD_mpi_unweighted;
        no_weights: mpifcmb9_, #[cfg(abi = "mpich")] __mpi_f08_link_constants_MOD_mpi_weights_empty;
        no_arguments: mpiprivc_, mpiprivc_ + 1, #[cfg(abi = "mpich")] __mpi_f08_link_constants_MOD_mpi_argv_null,
            #[cfg(abi = "mpich")] __mpi_f08_link_constants_MOD_mpi_argvs_null;
    }
}

#[cfg(abi = "openmpi")]
#[allow(non_upper_case_globals, reason = "Open MPI has named them")]
mod layout {
    use super::*;

    blocks! {
        mpi_fortran_bottom_, mpi_fortran_bottom, mpi_fortran_bottom__: 4;
        mpi_fortran_in_place_, mpi_fortran_in_place, mpi_fortran_in_place__: 4;
        mpi_fortran_buffer_automatic_, mpi_fortran_buffer_automatic, mpi_fortran_buffer_automatic__: 4;
        mpi_fortran_status_ignore_, mpi_fortran_status_ignore, mpi_fortran_status_ignore__: STATUS_BYTES;
        mpi_fortran_statuses_ignore_, mpi_fortran_statuses_ignore, mpi_fortran_statuses_ignore__: STATUS_BYTES;
        mpi_fortran_errcodes_ignore_, mpi_fortran_errcodes_ignore, mpi_fortran_errcodes_ignore__: 4;
        mpi_fortran_unweighted_, mpi_fortran_unweighted, mpi_fortran_unweighted__: 4;
        mpi_fortran_weights_empty_, mpi_fortran_weights_empty, mpi_fortran_weights_empty__: 4;
        mpi_fortran_argv_null_, mpi_fortran_argv_null, mpi_fortran_argv_null__: 1;
        mpi_fortran_argvs_null_, mpi_fortran_argvs_null, mpi_fortran_argvs_null__: 1;
    }

    places! {
        bottom: mpi_fortran_bottom_;
        in_place: mpi_fortran_in_place_;
        automatic: mpi_fortran_buffer_automatic_;
        unusual_buffers: mpi_fortran_bottom, mpi_fortran_in_place, mpi_fortran_buffer_automatic,
            mpi_fortran_bottom__, mpi_fortran_in_place__, mpi_fortran_buffer_automatic__;
        status: mpi_fortran_status_ignore_;
        statuses: mpi_fortran_statuses_ignore_;
        error_codes: mpi_fortran_errcodes_ignore_;
        unweighted: mpi_fortran_unweighted_;
        no_weights: mpi_fortran_weights_empty_;
        no_arguments: mpi_fortran_argv_null_, mpi_fortran_argvs_null_;
    }
}
