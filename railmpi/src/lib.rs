//! A safe Rust API for MPI, with no C library beneath it.
//!
//! ```
//! use railmpi::Op;
//!
//! fn main() -> railmpi::Result<()> {
//!     railmpi::run(|world| {
//!         let total = world.all_reduce_one(world.rank() + 1, Op::SUM)?;
//!         println!("rank {} of {}: the total is {total}", world.rank(), world.size());
//!         Ok(())
//!     })
//! }
//! ```
//!
//! Start it with `mpiexec -n 4`, or by itself as a job of one rank. Begin reading at [`Comm`]. Messages are slices of
//! an [`Element`]. [`test()`] runs several ranks inside an ordinary `#[test]`.

#![deny(unsafe_code)]
#![warn(missing_docs)]

mod attribute;
mod collective;
mod comm;
#[allow(unsafe_code, reason = "it says which types are mere bytes")]
mod element;
mod envelope;
mod error;
mod file;
mod group;
mod harness;
mod inter;
mod job;
mod layout;
#[allow(unsafe_code, reason = "it lends slices for one call")]
mod lent;
#[allow(unsafe_code, reason = "it shows a closure its operands")]
mod op;
mod p2p;
#[allow(unsafe_code, reason = "it lends parts of a vector that it keeps")]
mod partitioned;
#[allow(unsafe_code, reason = "it lends a vector that it keeps")]
mod persistent;
mod recovery;
#[allow(unsafe_code, reason = "it lends a vector that it keeps")]
mod request;
mod scalars;
#[allow(unsafe_code, reason = "it lends slices until a scope ends")]
mod scope;
mod topology;
mod transports;
#[cfg(feature = "serde")]
mod value;
mod window;

pub use attribute::Attribute;
pub use comm::Comm;
pub use element::Element;
pub use envelope::{Any, Peer, Status, Tag};
pub use error::{Error, ErrorKind, Result};
pub use file::File;
pub use group::Group;
pub use harness::test;
pub use inter::{InterComm, MergeOrder};
pub use job::{Builder, run};
pub use layout::Layout;
pub use op::{Integer, Number, Op};
pub use partitioned::{Partition, Partitioned};
pub use persistent::Persistent;
pub use railmpi_btl_api::Plugin;
pub use railmpi_derive::Element;
pub use recovery::{Agreement, Recovering};
pub use request::Request;
pub use scope::{Pending, Scope};
pub use topology::{Axis, Grid};
pub use transports::plugins;
pub use window::{Epoch, Lock, Window};

/// The version of this crate.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The version and subversion of the MPI standard that it implements.
pub const MPI_VERSION: (u32, u32) = (5, 0);
