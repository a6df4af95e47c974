//! The table of MPI's functions and constants, and what railmpi generates from it.
//!
//! `api/*.api` has one row for each operation; [`function`] describes the notation. `constants.txt` has each
//! constant's value in both ABIs. From them come the entry points of the C libraries, and `mpi.h`.

pub mod constant;
mod exports;
pub mod function;
mod header;
pub mod kind;

use std::path::PathBuf;

pub use header::header;

/// A binary interface of MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// That of MPI 5.0.
    Standard,
    /// That of MPICH and Intel MPI.
    Mpich,
}

impl Abi {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Standard, Self::Mpich];

    /// The name by which programs ask the loader for its C library.
    pub fn soname(self) -> &'static str {
        match self {
            Self::Standard => "libmpi_abi.so.1",
            Self::Mpich => "libmpi.so.12",
        }
    }
}

fn write_output(name: &str, text: &str) {
    let path = PathBuf::from(std::env::var_os("OUT_DIR").expect("this runs in a build script")).join(name);
    std::fs::write(path, text).expect("the build folder is writable");
    println!("cargo::rerun-if-changed=build.rs");
}

/// For a build script: writes `constants.rs`, the trait `Constants` with one implementation for each ABI.
pub fn build_constants() {
    write_output("constants.rs", &constant::rust_trait());
}

/// For a build script: writes `exports.rs`, and names the library.
pub fn build_library(abi: Abi) {
    write_output("exports.rs", &exports::exports());
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{}", abi.soname());
    // `MPI_X` then jumps straight to `PMPI_X`, and is still open to a profiler's own definition.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic-functions");
    // Its signal and exit handlers must outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
