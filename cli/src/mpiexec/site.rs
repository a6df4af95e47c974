//! Finds out where a job may run, and what starts agents there: a scheduler's tool within its allocation, or else ssh.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::binding::Topology;
use super::coordinator::Site;
use super::hosts::rankfile::Target;
use super::hosts::{Host, ThisHost, allocation};
use super::options::{Launcher, Options, Program};
use super::tree::starter::{Method, Tool};

/// The name service is asked whether a name is ours only for so few, since each question may take a while.
const MOST_LOOKUPS: usize = 16;

fn remote_shell(options: &Options) -> Result<Method> {
    let mut command = vec![options.remote_shell.clone().unwrap_or(Tool::Ssh.command().into())];
    if !Path::new(&command[0]).is_file() {
        let words = shlex::bytes::split(command[0].as_bytes()).context("a quote of --launcher-exec is not closed")?;
        // Open MPI lists alternatives, as in `ssh : rsh`.
        command = words.into_iter().take_while(|word| word != b":").map(OsString::from_vec).collect();
    }
    // Agents start their children with the same program, from another directory and with another PATH.
    if let Some(program) = command.first_mut() {
        let found = program
            .to_str()
            .and_then(|name| if name.contains('/') { Some(name.into()) } else { allocation::in_path(name) });
        *program = found.and_then(|path| std::path::absolute(path).ok()).map_or(program.clone(), Into::into);
    }
    command.extend(options.remote_shell_args.iter().cloned());
    Ok(Method { tool: Tool::Ssh, command })
}

/// For a parent without a launcher, whose children run on its own host unless a hint names another.
pub fn this_host_alone(options: &Options) -> Result<Site> {
    let cores = Topology::of_this_host().allowed.len() as u32;
    Ok(Site { this_host: ThisHost::survey(), cores, method: Some(remote_shell(options)?), ..Site::default() })
}

pub fn survey(options: &mut Options, programs: &mut [Program]) -> Result<Site> {
    let mut site = this_host_alone(options)?;
    site.hosts = std::mem::take(&mut options.hosts);
    if options.launcher == Some(Launcher::Local) {
        return Ok(Site { method: None, ..site });
    }
    let mut chosen = options.launcher.and_then(Launcher::scheduler);
    let mut allocated = HashSet::new();
    if let Some(found) = allocation::find(options.launcher)? {
        allocated.extend(found.hosts.iter().map(|host| host.name.clone()));
        // The scheduler knows its hosts only by its own spelling.
        let spellings: HashMap<_, _> = found.hosts.iter().map(|it| (it.name.to_ascii_lowercase(), &it.name)).collect();
        for host in site.hosts.iter_mut().chain(programs.iter_mut().flat_map(|program| &mut program.hosts)) {
            host.name = spellings.get(&host.name.to_ascii_lowercase()).map_or(&host.name, |name| name).clone();
        }
        if site.hosts.is_empty() {
            site.hosts = found.hosts;
        }
        site.places = found.places;
        if options.launcher.is_none() {
            // A remote shell of the user's replaces only a tool that is one too.
            chosen = found.method.map(|it| it.tool).filter(|tool| tool.is_parallel() || options.remote_shell.is_none());
        }
    }
    if let Some(tool) = chosen {
        ensure!(!allocated.is_empty(), "--launcher asks for {}, but we are in no job of its scheduler", tool.command());
        let named = options.remote_shell.clone().filter(|program| Path::new(program).ends_with(tool.command()));
        let method = named.map(|program| Method { tool, command: vec![program] });
        let method = method.or_else(|| allocation::method_of(tool));
        site.method = Some(method.with_context(|| format!("{} is not in PATH", tool.command()))?);
    }
    if site.hosts.is_empty() {
        site.hosts = programs.iter().flat_map(|program| program.hosts.clone()).collect();
    }

    let pinned = options.rank_file.iter().flatten().filter_map(|(target, _)| match target {
        Target::Named(name) => Some(name),
        Target::Nth(_) => None,
    });
    let listed = site.hosts.iter().chain(programs.iter().flat_map(|program| &program.hosts));
    let names = listed.map(|Host { name, .. }| name).chain(pinned).filter(|name| !site.this_host.is_called(name));
    let mut others = BTreeSet::new();
    _ = names.map(|name| name.to_ascii_lowercase()).all(|name| !others.insert(name) || others.len() <= MOST_LOOKUPS);
    let node = std::env::var("SLURMD_NODENAME").unwrap_or_default().to_ascii_lowercase();
    let is_ours = |name: &&String| **name == node || chosen.is_none() && site.this_host.answers_to(name);
    site.aliases = others.iter().filter(|_| others.len() <= MOST_LOOKUPS).filter(is_ours).cloned().collect();
    // `salloc` leaves its shell outside the job's share of the host, even if that is the one that it has got.
    let is_outside = chosen == Some(Tool::Slurm) && node.is_empty();
    let is_spread = others.len() > site.aliases.len() || options.launcher.is_some() || is_outside;
    if chosen.is_some_and(Tool::is_parallel) && is_spread {
        site.in_step = allocated;
    }
    Ok(site)
}
