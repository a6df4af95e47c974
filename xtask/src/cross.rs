//! Building for another processor. The choice lives in a shell's variables, where cargo and the wrappers find it.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell};

use crate::install::output_folder;

pub const ARM: &str = "aarch64-unknown-linux-gnu";
const TARGET: &str = "CARGO_BUILD_TARGET";

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Builds for another processor, with Debian's cross compilers and qemu-user. `CARGO_TARGET_<TRIPLE>_LINKER` and
    /// `CARGO_TARGET_<TRIPLE>_RUNNER` name others.
    #[arg(long, value_name = "TRIPLE", value_parser = [ARM, "x86_64-unknown-linux-gnu"])]
    pub target: Option<String>,
}

fn setting(triple: &str, name: &str) -> String {
    format!("CARGO_TARGET_{}_{name}", triple.to_uppercase().replace('-', "_"))
}

fn chosen(shell: &Shell, name: &str) -> Option<String> {
    shell.var(setting(&shell.var(TARGET).ok()?, name)).ok()
}

impl Options {
    /// A shell that builds for the target.
    pub fn apply(&self, shell: &Shell) -> Result<Shell> {
        let shell = shell.clone();
        let Some(triple) = &self.target else { return Ok(shell) };
        shell.set_var(TARGET, triple);
        let arch = arch(&shell);
        if arch == std::env::consts::ARCH {
            return Ok(shell);
        }
        for (name, default) in [
            (setting(triple, "LINKER"), format!("{arch}-linux-gnu-gcc")),
            (setting(triple, "RUNNER"), format!("qemu-{arch} -L /usr/{arch}-linux-gnu")),
            ("RAILMPI_FC".into(), format!("{arch}-linux-gnu-gfortran")),
            ("RAILMPI_CXX".into(), format!("{arch}-linux-gnu-g++")),
        ] {
            shell.set_var(&name, shell.var(&name).unwrap_or(default));
        }
        for (name, what) in [("LINKER", "a C compiler for it"), ("RUNNER", "an emulator, to run the tree's own tools")]
        {
            let line = chosen(&shell, name).unwrap_or_default();
            let program = line.split_whitespace().next().unwrap_or_default();
            let starts = shell.cmd(program).arg("--version").quiet().ignore_status().output().is_ok();
            ensure!(starts, "building for {arch} needs {what}: install {program}, or set {}", setting(triple, name));
        }
        Ok(shell)
    }
}

/// The processor that a shell builds for.
pub fn arch(shell: &Shell) -> String {
    let triple = shell.var(TARGET).unwrap_or(std::env::consts::ARCH.into());
    triple.split('-').next().unwrap_or_default().into()
}

/// Where cargo puts what a shell builds with a profile.
pub fn built(shell: &Shell, profile: &str) -> PathBuf {
    let native = output_folder(profile);
    let name = native.file_name().expect("a profile has a name");
    native.with_file_name(shell.var(TARGET).unwrap_or_default()).join(name)
}

pub fn c_compiler(shell: &Shell) -> String {
    chosen(shell, "LINKER").unwrap_or("cc".into())
}

/// Runs a program that a shell has built.
pub fn command<'a>(shell: &'a Shell, program: &Path) -> Cmd<'a> {
    let runner = chosen(shell, "RUNNER").unwrap_or_default();
    let mut words = runner.split_whitespace();
    words.next().map_or_else(|| shell.cmd(program), |first| shell.cmd(first).args(words).arg(program))
}
