//! The collective algorithms of railmpi.
