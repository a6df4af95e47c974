//! The procedures that MPI defines for Fortran alone: the predefined callbacks, and `MPI_F_SYNC_REG`.

use crate::{Pointer, c, read, write};

macro_rules! attribute_callbacks {
    ($value:ty: $null_copy:ident, $dup:ident, $null_delete:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $null_copy(
            _: Pointer,
            _: Pointer,
            _: Pointer,
            _: Pointer,
            _: Pointer,
            flag: Pointer,
            ierror: Pointer,
        ) {
            write(flag, 0);
            write(ierror, 0);
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $dup(
            _: Pointer,
            _: Pointer,
            _: Pointer,
            value: Pointer,
            copy: Pointer,
            flag: Pointer,
            ierror: Pointer,
        ) {
            write(copy, read::<$value>(value));
            write(flag, 1);
            write(ierror, 0);
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $null_delete(_: Pointer, _: Pointer, _: Pointer, _: Pointer, ierror: Pointer) {
            write(ierror, 0);
        }
    };
}
attribute_callbacks!(i32: mpi_null_copy_fn_, mpi_dup_fn_, mpi_null_delete_fn_);
attribute_callbacks!(isize: mpi_comm_null_copy_fn_, mpi_comm_dup_fn_, mpi_comm_null_delete_fn_);
attribute_callbacks!(isize: mpi_type_null_copy_fn_, mpi_type_dup_fn_, mpi_type_null_delete_fn_);
attribute_callbacks!(isize: mpi_win_null_copy_fn_, mpi_win_dup_fn_, mpi_win_null_delete_fn_);

macro_rules! no_conversion {
    ($($name:ident),*) => {
        $(
            /// Only its address means something.
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name(_: Pointer, _: Pointer, _: Pointer, _: Pointer, _: Pointer, _: Pointer, ierror: Pointer) {
                write(ierror, c::ERR_CONVERSION);
            }
        )*

        pub fn is_no_conversion(function: Pointer) -> bool {
            [$($name as Pointer),*].contains(&function)
        }
    };
}
no_conversion!(mpi_conversion_fn_null_, mpi_conversion_fn_null_c_);

/// Its effect is on the compiler, which cannot know that the buffer is left alone.
#[unsafe(no_mangle)]
extern "C" fn mpi_f_sync_reg_(_: Pointer) {}

#[unsafe(no_mangle)]
extern "C" fn MPI_F_sync_reg_f08ts(_: Pointer) {}
