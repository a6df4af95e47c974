//! `railmpi run`: puts a program on railmpi, whichever launcher has started it.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, bail, ensure};

/// What programs of Open MPI read before `MPI_Init`, and where other launchers have it.
const PLACES: [(&str, &[&str]); 4] = [
    ("OMPI_COMM_WORLD_RANK", &["PMI_RANK", "PMIX_RANK"]),
    ("OMPI_COMM_WORLD_SIZE", &["PMI_SIZE", "SLURM_STEP_NUM_TASKS"]),
    ("OMPI_COMM_WORLD_LOCAL_RANK", &["MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "FLUX_TASK_LOCAL_ID", "SLURM_LOCALID"]),
    ("OMPI_COMM_WORLD_LOCAL_SIZE", &["MPI_LOCALNRANKS", "PALS_LOCAL_SIZE"]),
];

#[derive(clap::Args)]
pub struct Options {
    /// The program, and its arguments.
    #[arg(required = true, allow_hyphen_values = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Returns only if the program cannot be run.
pub fn run(options: &Options) -> Result<String> {
    let program = &options.command[0];
    let redirection = crate::mpiexec::redirection(program, &|name| std::env::var_os(name));
    ensure!(
        !redirection.is_empty(),
        "this railmpi has no C libraries beside it; install them with `cargo xtask install`"
    );
    let mut command = Command::new(program);
    command.args(&options.command[1..]).envs(redirection);
    for (name, others) in PLACES.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()) {
        command.envs(others.iter().find_map(std::env::var_os).map(|value| (name, value)));
    }
    bail!("cannot run {}: {}", program.display(), command.exec())
}
