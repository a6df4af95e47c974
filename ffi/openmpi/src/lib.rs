//! `libmpi.so.40`: the entry points of Open MPI's ABI, and the objects and functions that its headers declare.

mod affinity;
mod handle;

type A = railmpi_ffi::abi::OpenMpi<handle::Handle>;

include!(concat!(env!("OUT_DIR"), "/exports.rs"));

/// The inline code of Open MPI's C++ bindings calls this on an operation that it has just made.
#[unsafe(no_mangle)]
extern "C" fn ompi_op_set_cxx_callback(op: handle::Handle, function: usize) {
    operations::set_fifth_argument(op.to_bits(), function);
}
