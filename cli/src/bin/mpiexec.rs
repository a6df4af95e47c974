//! `mpiexec` and `mpirun`.

fn main() -> std::process::ExitCode {
    railmpi_cli::mpiexec::run(std::env::args_os().skip(1))
}
