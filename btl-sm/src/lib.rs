//! The shared-memory transport of railmpi.
