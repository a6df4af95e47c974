//! `railmpi`: says what this host offers, and measures it.

mod backtrace;
mod bench;
mod doctor;
mod info;
mod manual;
mod parameters;
mod report;
mod run;
mod status;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

/// Says what railmpi finds on this host, and measures it.
#[derive(Parser)]
#[command(name = "railmpi", version)]
enum Command {
    /// Lists the transports and their ports, the parameters, and the algorithms of the collectives.
    Info(info::Options),
    /// Measures latency, bandwidth, collectives and one-sided access.
    Bench(Box<bench::Options>),
    /// Runs a program that was built for any MPI on railmpi, under any launcher: `srun railmpi run ./app`.
    Run(run::Options),
    /// Lists your jobs, and says what each rank of one is waiting for.
    Status(status::Options),
    /// Says which MPI a program would load, whether the hosts reach each other and how fast, and what will hurt.
    Doctor(doctor::Options),
    /// Prints for a rank what needs source lines.
    #[command(hide = true, subcommand)]
    Report(report::Kind),
    /// Writes the manual pages and shell completions below the `share` folder of a tree.
    #[command(hide = true)]
    Manual { share: PathBuf },
    /// Prints the frames of a rank that has crashed.
    #[command(hide = true)]
    Backtrace(backtrace::Options),
    /// What `bench` starts its ranks with, since a fresh build may have no other program beside it.
    #[command(hide = true, disable_help_flag = true)]
    Mpiexec {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        args: Vec<OsString>,
    },
}

/// Does what the command line says.
pub fn run() -> ExitCode {
    let output = match Command::parse() {
        Command::Info(options) => info::run(&options),
        Command::Bench(options) => bench::run(&options),
        Command::Run(options) => run::run(&options),
        Command::Status(options) => status::run(&options),
        Command::Doctor(options) => doctor::run(&options),
        Command::Report(kind) => report::run(&kind),
        Command::Manual { share } => manual::write(Command::command(), &share),
        Command::Backtrace(options) => backtrace::run(&options),
        Command::Mpiexec { args } => return crate::mpiexec::run(args),
    };
    match output.and_then(|text| print(&text)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("railmpi: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
