//! What railmpi's C libraries do behind their entry points.
//!
//! The entry points are generated from the table. Each converts its arguments with [`kind`], calls a function of
//! [`calls`], and hands any error to `raise`. This crate owns what only C has: handles, attributes, error handlers
//! and the process-wide state. The logic of MPI is in `railmpi-mpi`.
//!
//! # Safety
//! An argument's `load` is where the program's word is taken that a pointer is good. What it returns carries that
//! promise, so most functions of [`calls`] are safe ones.

#![allow(clippy::missing_safety_doc, reason = "the one contract is stated above")]

pub mod abi;
pub mod calls;
mod handle;
pub mod kind;
mod raise;
mod state;

/// What the generated entry points name.
pub mod prelude {
    pub use std::convert::identity;

    pub use railmpi_mpi::Direction::{Read, Write};
    pub use railmpi_mpi::Sharing::{Alone, Together};
    pub use railmpi_mpi::{Comm, File, Flavor, Group, Info, SendMode, Window};

    pub use crate::abi::{Bits, Combiner, Constants, Width};
    pub use crate::calls::accesses::{Tracked, Untracked};
    pub use crate::calls::buffered::Process;
    pub use crate::calls::*;
    pub use crate::kind::status::Field;
    pub use crate::kind::{self, Few, load_all, load_few, place, store_all};
    pub use crate::raise::{Holder, Subject, conclude};
}
