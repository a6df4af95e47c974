//! `cargo xtask install`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use railmpi_ffi_table::{Abi, header};
use xshell::{Shell, cmd};

use crate::cross;

const PACKAGES: [&str; 5] = ["cli", "ffi-standard", "ffi-mpich", "fortran-standard", "fortran-mpich"];

const FORTRAN_LIBRARIES: &str = "mpifort_abi_modules -lmpifort_abi -lmpi_abi";

/// The other names of a file, in its own folder.
const LINKS: &[(&str, &[&str])] = &[
    ("bin/mpiexec", &["mpirun"]),
    ("bin/mpicc", &["mpicxx", "mpic++", "mpifort", "mpif90", "mpif77"]),
    ("lib/libmpi_abi.so.1", &["libmpi_abi.so"]),
    ("lib/libmpi.so.12", &["libmpi.so", "libmpich.so.12"]),
    ("lib/libmpifort_abi.so.1", &["libmpifort_abi.so"]),
    ("lib/libmpifort.so.12", &["libmpifort.so", "libmpichfort.so.12"]),
    ("lib/libmpicxx.so.12", &["libmpichcxx.so.12"]),
];

#[derive(clap::Args)]
pub struct Options {
    /// Where the tree goes.
    #[arg(long, value_name = "DIR")]
    pub prefix: PathBuf,
    /// The transports to build, such as `sm,tcp`. By default, all.
    #[arg(long, value_delimiter = ',')]
    pub features: Option<Vec<String>>,
    /// The cargo profile. `dev` builds much sooner, and runs slower.
    #[arg(long, default_value = "release")]
    pub profile: String,
    /// The folder of a crate whose transport is built in too. It may be repeated.
    #[arg(long, value_name = "DIR")]
    pub plugin: Vec<PathBuf>,
    #[command(flatten)]
    cross: cross::Options,
}

/// Where cargo puts what it builds with a profile.
pub fn output_folder(profile: &str) -> PathBuf {
    let target = crate::workspace().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()));
    target.join(if profile == "dev" { "debug" } else { profile })
}

/// Builds what a tree needs, with these transports or else all.
pub fn build(shell: &Shell, profile: &str, transports: Option<&[String]>) -> Result<()> {
    let chosen = transports.into_iter().flatten().map(|feature| format!("--features=railmpi/{feature}"));
    let features: Vec<String> = transports.map(|_| "--no-default-features".into()).into_iter().chain(chosen).collect();
    let packages = PACKAGES.map(|name| format!("--package=railmpi-{name}"));
    cmd!(shell, "cargo build --profile {profile} {packages...} {features...}").run()?;
    build_audit(shell)
}

pub fn build_audit(shell: &Shell) -> Result<()> {
    // With unwinding it would need a C library of its own, which every program would then have to load.
    Ok(cmd!(shell, "cargo rustc --release -p railmpi-audit -- -C panic=abort").run()?)
}

/// Makes way for a file. Writing over one in place would break the jobs that are running from it.
pub fn vacated(path: PathBuf) -> Result<PathBuf> {
    std::fs::create_dir_all(path.parent().expect("the path is inside the prefix"))
        .with_context(|| format!("cannot make the folder of {}", path.display()))?;
    if path.symlink_metadata().is_ok() {
        std::fs::remove_file(&path).with_context(|| format!("cannot replace {}", path.display()))?;
    }
    Ok(path)
}

pub fn link(prefix: &Path, file: &str, names: &[&str]) -> Result<()> {
    let file = prefix.join(file);
    let target = file.file_name().expect("a file has a name");
    names.iter().try_for_each(|name| Ok(std::os::unix::fs::symlink(target, vacated(file.with_file_name(name))?)?))
}

fn package_description(library: &str, headers: &str) -> String {
    format!(
        "prefix=${{pcfiledir}}/../..\nlibdir=${{prefix}}/lib\nincludedir=${{prefix}}/{headers}\n\n\
         Name: railmpi\nDescription: The Message Passing Interface\nVersion: {}\n\
         Cflags: -I${{includedir}}\nLibs: -L${{libdir}} -Wl,-rpath,${{libdir}} -l{library}\n",
        env!("CARGO_PKG_VERSION")
    )
}

pub fn run(shell: &Shell, options: &Options) -> Result<()> {
    let shell = &options.cross.apply(shell)?;
    build(&crate::plugin::shell_with(shell, &options.plugin)?, &options.profile, options.features.as_deref())?;
    lay_out(shell, &options.profile, &options.prefix)?;
    println!("railmpi is installed; put {} on your PATH", std::path::absolute(&options.prefix)?.join("bin").display());
    Ok(())
}

/// Fills the prefix with what has been built in a profile.
pub fn lay_out(shell: &Shell, profile: &str, prefix: &Path) -> Result<()> {
    let prefix = &std::path::absolute(prefix)?;
    let (built, place) = (cross::built(shell, profile), |file: &str| vacated(prefix.join(file)));
    for (file, destination) in [
        (built.join("railmpi"), "bin/railmpi"),
        (built.join("mpiexec"), "bin/mpiexec"),
        (built.join("mpicc"), "bin/mpicc"),
        (built.join("libmpi_abi.so"), "lib/libmpi_abi.so.1"),
        (built.join("libmpi.so"), "lib/libmpi.so.12"),
        (cross::built(shell, "release").join("librailmpi_audit.so"), "lib/librailmpi_audit.so"),
    ] {
        shell.copy_file(file, place(destination)?)?;
    }
    // MPI has removed its C++ bindings, but programs that were linked by MPICH's mpicxx still ask for the library.
    let (cc, empty) = (cross::c_compiler(shell), place("lib/libmpicxx.so.12")?);
    cmd!(shell, "{cc} -shared -Wl,-soname,libmpicxx.so.12 -lc -o {empty}").quiet().run()?;
    shell.write_file(place("include/mpi.h")?, header(Abi::Standard))?;
    shell.write_file(place("include/mpich/mpi.h")?, header(Abi::Mpich))?;
    shell.write_file(place("lib/pkgconfig/railmpi.pc")?, package_description("mpi_abi", "include"))?;
    shell.write_file(place("lib/pkgconfig/mpich.pc")?, package_description("mpi", "include/mpich"))?;
    shell.write_file(place("lib/pkgconfig/mpi-fort.pc")?, package_description(FORTRAN_LIBRARIES, "include"))?;
    link(prefix, "lib/pkgconfig/railmpi.pc", &["mpi.pc", "mpi-c.pc", "mpi-cxx.pc"])?;
    LINKS.iter().try_for_each(|(file, names)| link(prefix, file, names))?;
    cross::command(shell, &prefix.join("bin/railmpi")).arg("manual").arg(prefix.join("share")).quiet().run()?;
    crate::fortran::install(shell, prefix, &built)
}
