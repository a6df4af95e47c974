//! `mpiexec`: runs a job on this host as its PMI-1 server, or hands it to a cluster's launcher.

mod binding;
#[cfg(fuzzing)]
pub mod fuzzing;
mod handover;
mod hostlist;
mod jobs;
mod options;
mod output;
mod server;
mod signals;
mod start;
mod supervisor;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use options::{Options, Request};
use railmpi_runtime::variables::SERVE_PARENT;
use supervisor::Supervisor;

pub(crate) const HELP: &str = include_str!("help.txt");

/// The flags that the help text names.
pub(crate) fn documented_flags() -> impl Iterator<Item = &'static str> {
    HELP.split([' ', ',', '\n', ')']).filter(|word| word.starts_with('-'))
}

/// Does what `mpiexec` does with these arguments, which do not include the command's own name.
///
/// It takes over the signals and children of the process, which must have no other thread.
pub fn run(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    try_run(args).map(ExitCode::from).unwrap_or_else(|error| {
        output::say(format_args!("{error:#}"));
        ExitCode::from(error.downcast_ref::<start::NotFound>().map_or(1, |_| 127))
    })
}

fn try_run(args: impl IntoIterator<Item = OsString>) -> Result<u8> {
    if std::env::var_os(SERVE_PARENT).is_some() {
        return Supervisor::new(Options::default())?.serve_parent();
    }
    match options::parse(args)? {
        Request::Help => print!("{HELP}"),
        Request::Version => println!("mpiexec (railmpi) {}", env!("CARGO_PKG_VERSION")),
        Request::Run(mut options, mut programs) => {
            handover::if_needed(&options, &programs)?;
            let slots = options.hosts.iter().map(|host| host.slots).sum::<Option<u32>>().filter(|slots| *slots > 0);
            if let [only] = &mut programs[..] {
                only.count = only.count.or(options.per_host.take()).or(slots);
            }
            return Supervisor::new(*options)?.run(&programs);
        }
    }
    Ok(0)
}
