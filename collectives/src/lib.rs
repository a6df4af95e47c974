//! MPI's collective operations, and the table that chooses among their algorithms.
//!
//! Each algorithm is one `async fn` over a [`Channel`], and needs no runtime: the blocking form polls it in place,
//! the nonblocking form boxes it. `None` stands for `MPI_IN_PLACE`, and an argument that is insignificant on a rank is
//! not looked at there. After an error an operation still finishes its pattern, and then returns the first one.

#![warn(missing_docs)]
#![deny(unsafe_code)]

mod allgather;
mod allreduce;
mod alltoall;
mod alltoallv;
mod area;
mod barrier;
mod bcast;
#[allow(unsafe_code, reason = "it views the memory that its maker has vouched for")]
mod blocks;
mod channel;
mod gather;
pub mod inter;
pub mod neighbor;
mod order;
mod parcel;
mod partition;
mod placement;
mod reduce;
mod reduce_scatter;
#[allow(unsafe_code, reason = "it applies operations to the memory that their maker has vouched for")]
mod reduction;
mod relay;
mod scan;
mod scatter;
#[allow(unsafe_code, reason = "it lends the memory that it owns")]
mod scratch;
mod staging;
mod table;
mod team;
mod tuning;

pub use allgather::{allgather, allgatherv};
pub use allreduce::allreduce;
pub use alltoall::alltoall;
pub use alltoallv::alltoallv;
pub use area::{Area, ShortRound};
pub use barrier::barrier;
pub use bcast::{bcast, bcast_within_host};
pub use blocks::Blocks;
pub use channel::{Call, Channel, Error};
pub use gather::{gather, gatherv};
pub use inter::Root;
pub use parcel::route;
pub use partition::Tree;
pub use placement::Placement;
pub use reduce::reduce;
pub use reduce_scatter::reduce_scatter;
pub use reduction::{Operands, Reduction, UserFunction};
pub use scan::{exscan, scan};
pub use scatter::{scatter, scatterv};
pub use table::table;
pub use tuning::{PARAMS, Tuning};
