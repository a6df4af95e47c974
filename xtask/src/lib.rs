//! Builds, installs and tests railmpi.
