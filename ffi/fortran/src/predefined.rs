//! The procedures that MPI defines for Fortran alone: the predefined callbacks, and `MPI_F_SYNC_REG`.

use crate::{Pointer, c, read, write};

/// Defines a procedure under each name that a compiler or a peer's `mpi_f08` may give it, and lists their addresses.
macro_rules! procedure {
    ($name:ident $params:tt $body:block) => {
        #[allow(dead_code, non_upper_case_globals, reason = "few are recognized by their address")]
        const $name: [*const (); 5] = [
            procedure!("" $name "" $params $body),
            procedure!("" $name "_" $params $body),
            procedure!("" $name "__" $params $body),
            procedure!("p" $name "_" $params $body),
            procedure!("__mpi_f08_callbacks_MOD_" $name "" $params $body),
        ];
    };
    ($module:literal $name:ident $ending:literal $params:tt $body:block) => {{
        #[unsafe(export_name = concat!($module, stringify!($name), $ending))]
        unsafe extern "C" fn entry $params $body
        entry as *const ()
    }};
}

macro_rules! attribute_callbacks {
    ($value:ty: $null_copy:ident, $dup:ident, $null_delete:ident) => {
        procedure!($null_copy(_: Pointer, _: Pointer, _: Pointer, _: Pointer, _: Pointer, flag: Pointer, ierror: Pointer) {
            write(flag, 0);
            write(ierror, 0);
        });
        procedure!($dup(_: Pointer, _: Pointer, _: Pointer, value: Pointer, copy: Pointer, flag: Pointer, ierror: Pointer) {
            write(copy, read::<$value>(value));
            write(flag, 1);
            write(ierror, 0);
        });
        procedure!($null_delete(_: Pointer, _: Pointer, _: Pointer, _: Pointer, ierror: Pointer) { write(ierror, 0) });
    };
}
attribute_callbacks!(i32: mpi_null_copy_fn, mpi_dup_fn, mpi_null_delete_fn);
attribute_callbacks!(isize: mpi_comm_null_copy_fn, mpi_comm_dup_fn, mpi_comm_null_delete_fn);
attribute_callbacks!(isize: mpi_type_null_copy_fn, mpi_type_dup_fn, mpi_type_null_delete_fn);
attribute_callbacks!(isize: mpi_win_null_copy_fn, mpi_win_dup_fn, mpi_win_null_delete_fn);

// Only their addresses mean something.
macro_rules! no_conversion {
    ($($name:ident),*) => {
        $(procedure!($name(_: Pointer, _: Pointer, _: Pointer, _: Pointer, _: Pointer, _: Pointer, ierror: Pointer) {
            write(ierror, c::ERR_CONVERSION);
        });)*

        pub fn is_no_conversion(function: Pointer) -> bool {
            [$($name),*].as_flattened().contains(&function.cast_const().cast())
        }
    };
}
no_conversion!(mpi_conversion_fn_null, mpi_conversion_fn_null_c);

// Its effect is on the compiler, which cannot know that the buffer is left alone.
procedure!(mpi_f_sync_reg(_: Pointer) {});

#[unsafe(no_mangle)]
pub extern "C" fn MPI_F_sync_reg_f08ts(_: Pointer) {}
