//! The table of MPI's functions and constants, and what railmpi generates from it.
//!
//! `api/*.api` has one row for each operation; [`function`] describes the notation. `constants.txt` has each
//! constant's value in both ABIs. From them come the entry points of the C libraries, `mpi.h`, and
//! all of [`fortran`].

pub mod constant;
mod exports;
pub mod fortran;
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

    /// The same for its Fortran library.
    pub fn fortran_soname(self) -> &'static str {
        match self {
            Self::Standard => "libmpifort_abi.so.1",
            Self::Mpich => "libmpifort.so.12",
        }
    }
}

fn output(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("OUT_DIR").expect("this runs in a build script")).join(name)
}

fn write_output(name: &str, text: &str) {
    std::fs::write(output(name), text).expect("the build folder is writable");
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

/// For a build script: writes `entries.rs`, names the Fortran library, and makes it load the C library beside it.
pub fn build_fortran_library(abi: Abi) {
    write_output("entries.rs", &fortran::entries(abi));
    // Cargo cannot link one shared library to another. An empty one with the right name does as well.
    let empty = output("libempty.so");
    let mut linker = std::process::Command::new(std::env::var_os("RUSTC_LINKER").unwrap_or("cc".into()));
    linker.args(["-shared", &format!("-Wl,-soname,{}", abi.soname()), "-xc", "/dev/null", "-o"]).arg(&empty);
    assert!(linker.status().is_ok_and(|status| status.success()), "{linker:?} has failed");
    let soname = format!("-Wl,-soname,{}", abi.fortran_soname());
    for arg in [&soname, "-Wl,-rpath,$ORIGIN", "-Wl,-z,nodelete", "-Wl,--no-as-needed", &empty.to_string_lossy()] {
        println!("cargo::rustc-cdylib-link-arg={arg}");
    }
}
