//! `libmpi_abi.so.1`: the entry points of the MPI 5.0 standard ABI.

type A = railmpi_ffi::abi::Standard;

include!(concat!(env!("OUT_DIR"), "/exports.rs"));
