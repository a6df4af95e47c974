//! Bindings to the part of libfabric that railmpi uses. [`Fabric`] loads the library at run time.
//!
//! Most calls are inline functions in C. Make them through the tables of operations that each object points to.

#[allow(non_camel_case_types, non_upper_case_globals, clippy::all)]
#[rustfmt::skip]
mod bindings;

pub use bindings::*;

/// The name that the library is loaded by, in versions 1 and 2 alike.
pub const SONAME: &str = "libfabric.so.1";
