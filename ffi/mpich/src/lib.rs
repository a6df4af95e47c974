//! `libmpi.so.12`: the entry points of the MPICH ABI, and the objects that its header declares.

use railmpi_ffi::abi::Mpich;

type A = Mpich;

include!(concat!(env!("OUT_DIR"), "/exports.rs"));

#[unsafe(no_mangle)]
static MPI_UNWEIGHTED: isize = <Mpich as Constants>::UNWEIGHTED;
#[unsafe(no_mangle)]
static MPI_WEIGHTS_EMPTY: isize = <Mpich as Constants>::WEIGHTS_EMPTY;
#[unsafe(no_mangle)]
static MPI_T_PVAR_ALL_HANDLES: isize = <Mpich as Constants>::T_PVAR_ALL_HANDLES;

/// The predefined callback that copies an attribute.
#[unsafe(no_mangle)]
unsafe extern "C" fn MPIR_Dup_fn(_: i32, _: i32, _: usize, value: usize, copy: *mut usize, flag: *mut i32) -> i32 {
    // SAFETY: the caller of a copy callback gives places for both results.
    unsafe { (*copy, *flag) = (value, 1) };
    0
}

// What programs that were built with MPICH's `mpi_f08` pass for these. Only the addresses mean something.
#[unsafe(no_mangle)]
static mut MPIR_F08_MPI_BOTTOM: i32 = 0;
#[unsafe(no_mangle)]
static mut MPIR_F08_MPI_IN_PLACE: i32 = 0;
#[unsafe(no_mangle)]
static mut MPIR_F08_MPI_STATUS_IGNORE_OBJ: [i32; 5] = [0; 5];
#[unsafe(no_mangle)]
static mut MPIR_F08_MPI_STATUSES_IGNORE_OBJ: [i32; 5] = [0; 5];
