//! The objects and rules of MPI, for railmpi's language bindings.
