//! The objects and rules of MPI, for railmpi's language bindings.
//!
//! Everything hangs off one [`Mpi`] value; there is no global state. Counts have 64 bits, errors are values, and user
//! memory comes as a [`Buffer`] whose maker has vouched for it. Programs should use the `railmpi` crate: this one
//! serves it and the C libraries, and its interface follows their needs.

#![warn(missing_docs)]
#![deny(unsafe_code)]

mod collective;
mod comm;
mod driver;
mod dynamic;
mod error;
mod file;
mod group;
mod info;
mod instance;
#[allow(unsafe_code, reason = "it lends the engine bytes that it keeps")]
mod owned;
mod p2p;
mod request;
mod status;
mod topology;
mod window;

pub use collective::{Collective, Root};
pub use comm::{Comm, RESOURCE_KEY, SplitType};
pub use driver::Messages;
pub use error::{Class, Error, Result};
pub use file::{Amode, Conversion, Direction, File, Place, Representation, Sharing, Whence};
pub use group::{Group, Likeness};
pub use info::Info;
pub use instance::{Mpi, Options, Transport, all_params, survey};
pub use p2p::{Message, Partitioned, SendBuffer, SendMode};
pub use railmpi_collectives::{Blocks, Operands, Reduction};
pub use railmpi_datatype::Buffer;
pub use railmpi_pml::{ContextId, Lookup, Outcome, PartialId, RequestId};
pub use request::{Callbacks, Generalized, Persistent, Request, Restartable};
pub use status::{Rank, Status, Tag};
pub use topology::{Cartesian, DistGraph, Graph, Topology, balanced_dims};
pub use window::{Access, Assertions, Flavor, LockKind, Operation, Ticket, Window};
