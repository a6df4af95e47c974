//! The Fortran part of an install: the libraries, `mpif.h`, and the modules if there is a compiler.

use std::path::Path;

use anyhow::Result;
use railmpi_ffi_table::{Abi, fortran};
use xshell::Shell;

use crate::cross;
use crate::install::vacated;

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

pub fn install(shell: &Shell, prefix: &Path, built: &Path) -> Result<()> {
    let wrapper = prefix.join("bin/mpifort");
    let compiler = compiler(shell, &wrapper);
    for (abi, name, library, include) in
        [(Abi::Standard, "standard", "libmpifort_abi", "include"), (Abi::Mpich, "mpich", "libmpifort", "include/mpich")]
    {
        let (include, source) = (prefix.join(include), fortran::modules(abi));
        shell
            .copy_file(built.join(format!("{library}.so")), vacated(prefix.join("lib").join(abi.fortran_soname()))?)?;
        shell.write_file(vacated(include.join("mpif.h"))?, fortran::include_file(abi))?;
        shell.write_file(vacated(include.join(SOURCE))?, &source)?;
        let archive = vacated(prefix.join(format!("lib/{library}_modules.a")))?;
        let Some(compiler) = &compiler else {
            shell.write_file(archive, EMPTY_ARCHIVE)?;
            continue;
        };
        // The modules of the last install are kept, with what they were made from.
        let kept = cross::built(shell, "fortran").join(name);
        let (stamp, origin) = (kept.join("origin"), format!("{compiler}\n{source}"));
        let kept_archive = kept.join("modules.a");
        if kept_archive.exists() && shell.read_file(&stamp).is_ok_and(|known| known == origin) {
            copy_modules(shell, &kept, &include)?;
            shell.copy_file(kept_archive, archive)?;
        } else {
            cross::command(shell, &wrapper).arg(format!("--abi={name}")).arg("--build-modules").run()?;
            copy_modules(shell, &include, &kept)?;
            shell.copy_file(archive, kept_archive)?;
            shell.write_file(stamp, origin)?;
        }
    }
    if compiler.is_none() {
        println!(
            "there is no Fortran compiler, so the modules mpi and mpi_f08 are left out; \
             install gfortran or set RAILMPI_FC, then run mpifort --build-modules"
        );
    }
    Ok(())
}
