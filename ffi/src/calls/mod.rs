//! The functions that the rows of the table name, by chapter.

#![allow(clippy::too_many_arguments, reason = "the standard gives the arguments")]

pub mod accesses;
pub mod attributes;
pub mod buffered;
pub mod bundle;
pub mod codes;
pub mod collectives;
pub mod comms;
pub mod compiler;
pub mod completion;
pub mod constructors;
pub mod datatypes;
pub mod environment;
pub mod errors;
pub mod files;
pub mod fortran;
pub mod generalized;
pub mod groups;
pub mod infos;
pub mod lifecycle;
pub mod memory;
pub mod operations;
pub mod p2p;
pub mod packing;
pub mod partitioned;
pub mod processes;
pub mod quick;
pub mod reductions;
pub mod representations;
pub mod requests;
pub mod sessions;
pub mod statuses;
pub mod streams;
pub mod tools;
pub mod topologies;
pub mod transfers;
pub mod windows;

use std::sync::Arc;

use railmpi_mpi::{Class, Error, Result};

use crate::handle::{Object, Tabled};

pub type CommRef = &'static Object<comms::Communicator>;
pub type TypeRef = &'static Object<datatypes::Type>;
pub type GroupRef = &'static Object<groups::ProcessGroup>;

/// Takes one of the program's handles back, for `MPI_*_free`.
fn retract<T: Tabled>(object: &Object<T>, class: Class) -> Result<Arc<Object<T>>> {
    let cause = if object.is_predefined() {
        "a predefined object cannot be freed"
    } else {
        "the handle has been freed already"
    };
    object.retract().ok_or_else(|| Error::new(class, cause))
}

/// A string and its length, cut to the room that the standard gives it.
fn with_length(text: String, room: i32) -> Result<(String, usize)> {
    let text = crate::kind::fitted(text, room as usize);
    let len = text.len();
    Ok((text, len))
}

/// An object's name as it is kept.
fn checked_name(name: &crate::kind::Text) -> String {
    crate::kind::fitted(name.string(), MAX_NAME as usize).trim_end_matches(' ').into()
}

/// The room for an object's name, in both ABIs.
const MAX_NAME: i32 = <crate::abi::Standard as crate::abi::Constants>::MAX_OBJECT_NAME;
