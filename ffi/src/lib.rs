//! What railmpi's C libraries do behind their entry points.
//!
//! The entry points are generated from the table. Each converts its arguments with [`kind`], calls a function of
//! [`calls`], and hands any error to `raise`. This crate owns what only C has: handles, attributes, error handlers
//! and the process-wide state. The logic of MPI is in `railmpi-mpi`.
//!
//! # Safety
//! An argument's `load` is where the program's word is taken that a pointer is good. What it returns carries that
//! promise, so most functions of [`calls`] are safe ones.

#![deny(unsafe_code)]
#![allow(clippy::missing_safety_doc, reason = "the one contract is stated above")]

pub mod abi;
pub mod calls;
#[allow(unsafe_code)]
pub mod entries;
#[allow(unsafe_code)]
mod handle;
mod handler;
#[allow(unsafe_code)]
pub mod kind;
mod raise;
mod rivals;
mod state;
mod strings;
#[allow(unsafe_code)]
mod system;
#[allow(unsafe_code)]
mod tooling;

/// What the generated entry points name.
pub mod prelude {
    pub use railmpi_mpi::Direction::{Read, Write};
    pub use railmpi_mpi::Sharing::{Alone, Together};
    pub use railmpi_mpi::{Comm, File, Flavor, Group, Info, SendMode, Window};

    pub use crate::abi::{Abi, Bits, Combiner, Constants, Width};
    pub use crate::calls::accesses::{Tracked, Untracked};
    pub use crate::calls::buffered::Process;
    pub use crate::calls::*;
    pub use crate::entry;
    pub use crate::handler::{Holder, Subject};
    pub use crate::kind::status::Field;
    pub use crate::kind::{Few, load_all, load_few, place, store_all};
    pub use crate::raise::{conclude, subject_of};

    /// Every kind, under the name that the table has for it.
    pub mod kind {
        pub use crate::kind::Array;
        pub use crate::kind::numbers::*;
        pub use crate::kind::objects::*;
        pub use crate::kind::pointers::*;
        pub use crate::kind::status::{self, array as statuses, real as real_status};
    }
}
