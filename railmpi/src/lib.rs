//! A safe Rust API for MPI, with no C library beneath it.

mod transports;

pub use transports::plugins;
