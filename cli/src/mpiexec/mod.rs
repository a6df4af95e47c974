//! `mpiexec`: one coordinator, and on each host an agent that is the PMI-1 server of the ranks there.
//!
//! `head` runs the coordinator and the first agent, and `remote` any other agent. `protocol` has what they say.

#![deny(unsafe_code)]

mod agent;
mod binding;
mod console;
mod coordinator;
#[cfg(fuzzing)]
pub mod fuzzing;
mod handover;
mod head;
mod hosts;
mod options;
mod poller;
mod profile;
mod protocol;
mod remote;
#[allow(unsafe_code)]
mod signals;
mod site;
pub(crate) mod status;
mod text;
mod tree;

use std::ffi::OsString;
use std::process::ExitCode;

pub(crate) use agent::environment::redirection;
use anyhow::Result;
use head::Head;
use options::{Launcher, Options, Program, Request};
use railmpi_runtime::variables::SERVE_PARENT;
pub(crate) use tree::starter::AGENT_FLAG;
use tree::starter::Tool;

pub(crate) const HELP: &str = include_str!("help.txt");

/// The flags that the help text names.
pub(crate) fn documented_flags() -> impl Iterator<Item = &'static str> {
    HELP.split([' ', ',', '\n', ')', '[']).filter(|word| word.starts_with('-'))
}

/// Does what `mpiexec` does with these arguments, which do not include the command's own name.
///
/// It takes over the signals and children of the process, which must have no other thread.
pub fn run(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    try_run(args).map(ExitCode::from).unwrap_or_else(|error| {
        console::say(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn try_run(args: impl IntoIterator<Item = OsString>) -> Result<u8> {
    let args = Vec::from_iter(args);
    if args.first().is_some_and(|first| first == AGENT_FLAG) {
        return remote::run(args.get(1).cloned()).map(|()| 0);
    }
    if std::env::var_os(SERVE_PARENT).is_some() {
        let (options, mut parent) = (Options { stdin: None, ..Options::default() }, Program::default());
        parent.app.base = std::env::current_dir().unwrap_or_default().into();
        let site = site::this_host_alone(&options)?;
        return Head::new(options, site, vec![parent])?.serve_parent();
    }
    match options::parse(args.clone())? {
        Request::Help => print!("{HELP}"),
        Request::Version => println!("mpiexec (railmpi) {}", env!("CARGO_PKG_VERSION")),
        Request::Run(mut options, mut programs) => match options.launcher {
            Some(Launcher::Hydra | Launcher::Prrte) => match handover::run(&options, &programs)? {},
            Some(Launcher::Agents(Tool::Slurm)) if std::env::var_os("SLURM_JOB_ID").is_none() => {
                match handover::allocate(&options, &programs, &args)? {}
            }
            _ => {
                let site = site::survey(&mut options, &mut programs)?;
                let _rescue = profile::Rescue::prepare(&mut programs);
                return Head::new(*options, site, programs)?.run();
            }
        },
    }
    Ok(0)
}
