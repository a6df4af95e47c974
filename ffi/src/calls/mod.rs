//! The functions that the rows of the table name, by chapter.

#![allow(clippy::too_many_arguments, reason = "the standard gives the arguments")]

pub mod accesses;
pub mod attributes;
pub mod buffered;
pub mod bundle;
pub mod codes;
pub mod collectives;
pub mod comms;
pub mod communicator;
pub mod compiler;
pub mod completion;
pub mod constructors;
pub mod datatypes;
pub mod environment;
pub mod errors;
pub mod faults;
pub mod files;
pub mod fortran;
pub mod generalized;
pub mod groups;
pub mod infos;
pub mod lifecycle;
#[allow(unsafe_code)]
pub mod memory;
pub mod operations;
pub mod p2p;
pub mod packing;
pub mod partitioned;
pub mod processes;
#[allow(unsafe_code)]
pub mod quick;
pub mod reductions;
pub mod representations;
mod request_callbacks;
pub mod requests;
pub mod runs;
pub mod sessions;
mod staged;
pub mod statuses;
pub mod streams;
pub mod tools;
pub mod topologies;
pub mod transfers;
pub mod windows;
pub(crate) mod world;
