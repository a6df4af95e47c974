//! `railmpi`.

fn main() -> std::process::ExitCode {
    railmpi_cli::railmpi::run()
}
