//! The compiler wrappers. The name that it is called by chooses the language.

fn main() -> std::process::ExitCode {
    let mut args = std::env::args_os();
    railmpi_cli::wrapper::run(&args.next().unwrap_or_default(), args)
}
