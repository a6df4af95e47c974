//! Bindings to the part of libibverbs that railmpi uses. [`Verbs`] loads the library at run time.
//!
//! Posting and polling are inline functions in C. Call them through [`ibv_context::ops`].

#[allow(non_camel_case_types, non_snake_case, non_upper_case_globals, clippy::all)]
#[rustfmt::skip]
mod bindings;

/// The part of librdmacm that connects iWARP queue pairs. [`cm::Cm`] loads it.
#[allow(non_camel_case_types, non_upper_case_globals, clippy::all)]
#[rustfmt::skip]
pub mod cm;

pub use bindings::*;

/// The name that the library is loaded by.
pub const SONAME: &str = "libibverbs.so.1";
/// The same for librdmacm.
pub const CM_SONAME: &str = "librdmacm.so.1";
