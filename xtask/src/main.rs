//! Builds, installs and tests railmpi.

mod cross;
mod dist;
mod fortran;
mod install;
mod plugin;
mod test;

use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Builds railmpi, and lays out a tree that still works after it is moved.
    Install(install::Options),
    /// Makes a relocatable tarball and a Python wheel.
    Dist(dist::Options),
    /// Runs the tests. It first installs the Debian packages that they need, through sudo unless it is root.
    Test(test::Options),
    /// Generates the checked-in bindings of libibverbs and libfabric again. It needs their headers, and libclang.
    Bindgen,
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace")
}

fn main() -> ExitCode {
    run().inspect_err(|cause| eprintln!("xtask: {cause:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> anyhow::Result<()> {
    let (task, shell) = (Task::parse(), Shell::new()?);
    shell.change_dir(workspace());
    match task {
        Task::Install(options) => install::run(&shell, &options),
        Task::Dist(options) => dist::run(&shell, &options),
        Task::Test(options) => test::run(&shell, &options),
        Task::Bindgen => Ok(xshell::cmd!(shell, "cargo run --manifest-path xtask/bindgen/Cargo.toml").run()?),
    }
}
