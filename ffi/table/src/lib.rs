//! The table of MPI's functions and constants, and what railmpi generates from it.
//!
//! `api/*.api` has one row for each operation; [`function`] describes the notation. `constants.txt` has each
//! constant's value in each ABI. From them come the entry points of the C libraries, `mpi.h`, and
//! all of [`fortran`] and [`cxx`].

pub mod constant;
pub mod cxx;
mod exports;
pub mod fortran;
pub mod function;
mod header;
pub mod kind;
mod objects;

use std::path::PathBuf;

pub use header::{extensions_header, header};

/// A binary interface of MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// That of MPI 5.0.
    Standard,
    /// That of MPICH and Intel MPI.
    Mpich,
    /// That of Open MPI 4.1 and 5.0.
    OpenMpi,
}

impl Abi {
    /// Every one.
    pub const ALL: [Self; 3] = [Self::Standard, Self::Mpich, Self::OpenMpi];

    /// What `mpicc --abi` and the table's marks call it.
    pub fn name(self) -> &'static str {
        ["standard", "mpich", "openmpi"][self as usize]
    }

    /// The name by which programs ask the loader for its C library.
    pub fn soname(self) -> &'static str {
        match self {
            Self::Standard => "libmpi_abi.so.1",
            Self::Mpich => "libmpi.so.12",
            Self::OpenMpi => "libmpi.so.40",
        }
    }

    /// The same for its C++ library.
    pub fn cxx_soname(self) -> &'static str {
        ["libmpicxx_abi.so.1", "libmpicxx.so.12", "libmpi_cxx.so.40"][self as usize]
    }

    /// The same for its Fortran library.
    pub fn fortran_soname(self) -> &'static str {
        match self {
            Self::Standard => "libmpifort_abi.so.1",
            Self::Mpich => "libmpifort.so.12",
            Self::OpenMpi => "libmpi_mpifh.so.40",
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

/// For a build script: writes `signatures.txt`, which describes the functions to the tools.
pub fn build_signatures() {
    write_output("signatures.txt", &exports::signatures());
}

/// For a build script: writes `exports.rs`, and names the library.
pub fn build_library(abi: Abi) {
    // An error handler may throw a C++ exception, which passes through code that has no unwinding of its own.
    let exports = exports::exports(abi);
    write_output("aborting.rs", &exports);
    write_output("unwinding.rs", &exports.replace("unsafe extern \"C\"", "unsafe extern \"C-unwind\""));
    let choice = |panic, file| format!("#[cfg(panic = \"{panic}\")] include!(\"{file}.rs\");\n");
    write_output("exports.rs", &(choice("abort", "aborting") + &choice("unwind", "unwinding")));
    if abi == Abi::OpenMpi {
        write_output("objects.rs", &objects::objects());
    }
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{}", abi.soname());
    // `MPI_X` then jumps straight to `PMPI_X`, and is still open to a profiler's own definition.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic-functions");
    // Its signal and exit handlers must outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}

/// For a build script: writes `entries.rs`, names the Fortran library, and makes it load the C library beside it.
pub fn build_fortran_library(abi: Abi) {
    write_output("entries.rs", &fortran::entries(abi));
    println!("cargo::rustc-check-cfg=cfg(abi, values(\"standard\", \"mpich\", \"openmpi\"))");
    println!("cargo::rustc-cfg=abi=\"{}\"", abi.name());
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
