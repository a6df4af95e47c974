//! The Fortran part of an install: the libraries, `mpif.h`, and the modules if there is a compiler.

use std::path::Path;

use anyhow::Result;
use railmpi_ffi_table::{Abi, fortran};
use xshell::Shell;

use crate::cross;
use crate::install::{forwarder, include_folder, vacated};

/// The file that `mpifort --build-modules` compiles.
const SOURCE: &str = "mpi_modules.F90";
const EMPTY_ARCHIVE: &str = "!<arch>\n";

/// Names the compiler that `mpifort` would run, with its version.
fn compiler(shell: &Shell, wrapper: &Path) -> Option<String> {
    cross::command(shell, wrapper).arg("--version").quiet().ignore_stderr().read().ok()
}

fn copy_modules(shell: &Shell, from: &Path, to: &Path) -> Result<()> {
    // The second set is for programs whose default reals have 8 bytes.
    for set in ["", "real8"] {
        let (modules, to) = (shell.read_dir(from.join(set))?, shell.create_dir(to.join(set))?);
        for module in modules.iter().filter(|file| file.extension().is_some_and(|end| end == "mod")) {
            shell.copy_file(module, vacated(to.join(module.file_name().expect("a file has a name")))?)?;
        }
    }
    Ok(())
}

pub fn install(shell: &Shell, prefix: &Path, built: &Path, abi: Abi) -> Result<()> {
    let (wrapper, name, soname) = (prefix.join("bin/mpifort"), abi.name(), abi.fortran_soname());
    let (stem, library) = (soname.split('.').next().unwrap_or_default(), vacated(prefix.join("lib").join(soname))?);
    shell.copy_file(built.join(format!("{stem}.so")), &library)?;
    let (include, source) = (prefix.join(include_folder(abi)), fortran::modules(abi));
    if abi == Abi::OpenMpi {
        for part in ["libmpi_usempi_ignore_tkr.so.40", "libmpi_usempif08.so.40"] {
            forwarder(shell, &vacated(library.with_file_name(part))?, &library)?;
        }
        shell.write_file(vacated(include.join("mpif-ext.h"))?, "! The extensions are in mpif.h.\n")?;
    }
    shell.write_file(vacated(include.join("mpif.h"))?, fortran::include_file(abi))?;
    shell.write_file(vacated(include.join(SOURCE))?, &source)?;
    let archive = vacated(prefix.join(format!("lib/{stem}_modules.a")))?;
    let Some(compiler) = compiler(shell, &wrapper) else {
        println!(
            "there is no Fortran compiler, so the modules mpi and mpi_f08 are left out; \
             install gfortran or set RAILMPI_FC, then run mpifort --abi={name} --build-modules"
        );
        return Ok(shell.write_file(archive, EMPTY_ARCHIVE)?);
    };
    // The modules of the last install are kept, with what they were made from.
    let kept = cross::built(shell, "fortran").join(name);
    let (stamp, origin) = (kept.join("origin"), format!("{compiler}\n{source}"));
    let kept_archive = kept.join("modules.a");
    if kept_archive.exists() && shell.read_file(&stamp).is_ok_and(|known| known == origin) {
        copy_modules(shell, &kept, &include)?;
        return Ok(shell.copy_file(kept_archive, archive)?);
    }
    cross::command(shell, &wrapper).arg(format!("--abi={name}")).arg("--build-modules").quiet().run()?;
    copy_modules(shell, &include, &kept)?;
    shell.copy_file(archive, kept_archive)?;
    Ok(shell.write_file(stamp, origin)?)
}
