//! The commands of railmpi: railmpi, mpiexec and the compiler wrappers.

mod abi;
pub mod mpiexec;
mod prefix;
pub mod railmpi;
pub mod wrapper;
