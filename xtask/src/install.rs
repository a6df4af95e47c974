//! `cargo xtask install`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use railmpi_ffi_table::{Abi, cxx, extensions_header, header};
use xshell::{Shell, cmd};

use crate::cross;

const PACKAGES: [&str; 7] =
    ["cli", "ffi-standard", "ffi-mpich", "ffi-openmpi", "fortran-standard", "fortran-mpich", "fortran-openmpi"];

const FORTRAN_LIBRARIES: &str = "mpifort_abi_modules -lmpifort_abi -lmpi_abi";

/// The other names of a file, in its own folder.
const LINKS: &[(&str, &[&str])] = &[
    ("bin/mpiexec", &["mpirun"]),
    ("bin/mpicc", &["mpicxx", "mpic++", "mpifort", "mpif90", "mpif77"]),
    ("lib/libmpi_abi.so.1", &["libmpi_abi.so"]),
    ("lib/libmpi.so.12", &["libmpi.so", "libmpich.so.12"]),
    ("lib/libmpifort_abi.so.1", &["libmpifort_abi.so"]),
    ("lib/libmpifort.so.12", &["libmpifort.so", "libmpichfort.so.12"]),
    ("lib/libmpicxx.so.12", &["libmpicxx.so", "libmpichcxx.so.12"]),
    ("lib/libmpicxx_abi.so.1", &["libmpicxx_abi.so"]),
    ("lib/libmpi_cxx.so.40", &["libmpi_cxx.so"]),
    ("lib/libmpi_mpifh.so.40", &["libmpi_mpifh.so"]),
    ("lib/libmpi_usempif08.so.40", &["libmpi_usempif08.so"]),
    ("lib/libmpi_usempi_ignore_tkr.so.40", &["libmpi_usempi_ignore_tkr.so"]),
];

/// The folder of an ABI's headers and modules.
pub fn include_folder(abi: Abi) -> String {
    if abi == Abi::Standard { "include".into() } else { format!("include/{}", abi.name()) }
}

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

/// `-lmpi` finds MPICH's library in `lib`, and Open MPI's in `lib/openmpi`.
fn package_description(library: &str, abi: Abi) -> String {
    let (headers, first) = (include_folder(abi), if abi == Abi::OpenMpi { "-L${libdir}/openmpi " } else { "" });
    format!(
        "prefix=${{pcfiledir}}/../..\nlibdir=${{prefix}}/lib\nincludedir=${{prefix}}/{headers}\n\n\
         Name: railmpi\nDescription: The Message Passing Interface\nVersion: {}\n\
         Cflags: -I${{includedir}}\nLibs: {first}-L${{libdir}} -Wl,-rpath,${{libdir}} -l{library}\n",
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
        (built.join("libmpi_openmpi.so"), "lib/libmpi.so.40"),
        (cross::built(shell, "release").join("librailmpi_audit.so"), "lib/librailmpi_audit.so"),
    ] {
        shell.copy_file(file, place(destination)?)?;
    }
    std::os::unix::fs::symlink("../libmpi.so.40", place("lib/openmpi/libmpi.so")?)?;
    for abi in Abi::ALL {
        let texts = [header(abi), extensions_header(abi), cxx::header(), cxx::source()];
        for (file, text) in ["mpi.h", "mpi-ext.h", "mpicxx.h", "mpicxx.cc"].into_iter().zip(texts) {
            shell.write_file(place(&format!("{}/{file}", include_folder(abi)))?, text)?;
        }
    }
    for (name, libraries, abi) in [
        ("railmpi", "mpi_abi", Abi::Standard),
        ("mpi-cxx", "mpicxx_abi -lmpi_abi", Abi::Standard),
        ("mpi-fort", FORTRAN_LIBRARIES, Abi::Standard),
        ("mpich", "mpi", Abi::Mpich),
        ("ompi", "mpi", Abi::OpenMpi),
        ("ompi-cxx", "mpi_cxx -lmpi", Abi::OpenMpi),
        ("ompi-fort", "mpi_mpifh_modules -lmpi_mpifh -lmpi", Abi::OpenMpi),
    ] {
        shell.write_file(place(&format!("lib/pkgconfig/{name}.pc"))?, package_description(libraries, abi))?;
    }
    link(prefix, "lib/pkgconfig/ompi.pc", &["ompi-c.pc"])?;
    link(prefix, "lib/pkgconfig/railmpi.pc", &["mpi.pc", "mpi-c.pc"])?;
    LINKS.iter().try_for_each(|(file, names)| link(prefix, file, names))?;
    cross::command(shell, &prefix.join("bin/railmpi")).arg("manual").arg(prefix.join("share")).quiet().run()?;
    // Each compiler takes one core, so the ABIs go side by side.
    std::thread::scope(|scope| {
        let jobs = Abi::ALL.map(|abi| {
            let (shell, built) = (shell.clone(), &built);
            scope.spawn(move || {
                crate::fortran::install(&shell, prefix, built, abi)?;
                install_cxx(&shell, prefix, abi)
            })
        });
        jobs.into_iter().try_for_each(|job| job.join().expect("a job does not panic"))
    })
}

/// Makes a library that has nothing of its own, and only loads another that is beside it.
pub fn forwarder(shell: &Shell, place: &Path, original: &Path) -> Result<()> {
    let name = place.file_name().expect("a file has a name").display();
    let flags = format!("-Wl,-soname,{name},-rpath,$ORIGIN,--no-as-needed");
    let cc = cross::c_compiler(shell);
    Ok(cmd!(shell, "{cc} -shared {flags} {original} -o {place}").quiet().run()?)
}

fn install_cxx(shell: &Shell, prefix: &Path, abi: Abi) -> Result<()> {
    let (wrapper, name) = (prefix.join("bin/mpicxx"), abi.name());
    let library = vacated(prefix.join("lib").join(abi.cxx_soname()))?;
    let Ok(compiler) = cross::command(shell, &wrapper).arg("--version").quiet().ignore_stderr().read() else {
        println!("there is no C++ compiler for the bindings MPI::; later, run mpicxx --abi={name} --build-bindings");
        // Programs ask for the library even if they use nothing of it.
        return forwarder(shell, &library, &library.with_file_name(abi.soname()));
    };
    // The library of the last install is kept, with what it was made from.
    let kept = cross::built(shell, "cxx").join(abi.cxx_soname());
    let (stamp, origin) =
        (kept.with_extension("origin"), [compiler, header(abi), cxx::header(), cxx::source()].concat());
    if kept.exists() && shell.read_file(&stamp).is_ok_and(|known| known == origin) {
        return Ok(shell.copy_file(kept, library)?);
    }
    cross::command(shell, &wrapper).arg(format!("--abi={name}")).arg("--build-bindings").quiet().run()?;
    shell.copy_file(library, vacated(kept)?)?;
    Ok(shell.write_file(stamp, origin)?)
}
