//! MPI's datatypes: type maps and their bounds, packing from any byte offset, and reduction kernels.
//!
//! A [`Datatype`] is immutable, and is compiled on construction into a plan whose size follows its description, not
//! its element count. A [`Buffer`] shows user memory as packed bytes. A [`Kernel`] combines predefined elements.

#![deny(unsafe_code)]
#![warn(missing_docs)]

mod basic;
mod bounds;
#[allow(unsafe_code, reason = "it views the memory that its maker has vouched for")]
mod buffer;
mod construct;
mod datatype;
#[allow(unsafe_code, reason = "its callers vouch for the elements")]
mod external32;
mod form;
#[allow(unsafe_code, reason = "its loops take raw operands, and use the instructions that the processor has")]
mod kernel;
mod long_double;
mod plan;
mod signature;
#[allow(unsafe_code, reason = "it uses the stores of the processor that pass its cache")]
mod uncached;
mod wire;

pub use basic::Basic;
pub use buffer::Buffer;
pub use construct::{Distribution, Order};
pub use datatype::Datatype;
pub use external32::{pack_external32, unpack_external32};
pub use kernel::{Kernel, Op, common_kernel, kernel};
pub use long_double::LongDouble;

/// Why a datatype cannot be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A count or block length is below zero.
    #[error("a count or block length is negative")]
    NegativeCount,
    /// An argument breaks the rule that is given.
    #[error("{0}")]
    Argument(&'static str),
    /// A size, bound or displacement does not fit in an address.
    #[error("the datatype's size or bounds do not fit in an address")]
    Overflow,
    /// The bytes are not an encoded datatype.
    #[error("the encoded datatype is malformed")]
    Malformed,
}
