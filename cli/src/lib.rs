//! The commands of railmpi: railmpi, mpiexec and the compiler wrappers.
