//! The TCP transport of railmpi.
