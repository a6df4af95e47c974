//! `--launcher hydra` and `--launcher prrte`: translates the flags, and becomes that launcher. `--launcher slurm`
//! outside an allocation becomes `salloc`, which runs `mpiexec` again.
//!
//! Variables reach the ranks through `env`, which means the same under both.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::agent::{environment, process};
use super::binding::Unit;
use super::console::Style;
use super::hosts::Host;
use super::hosts::allocation::in_path;
use super::hosts::placement::Walk;
use super::options::{Launcher, Options, Program};
use super::protocol::{App, Variables};
use super::tree::starter;

/// Returns only if the launcher cannot run.
pub fn run(options: &Options, programs: &[Program]) -> Result<Infallible> {
    let is_hydra = options.launcher == Some(Launcher::Hydra);
    let (name, package) = if is_hydra { ("mpiexec.hydra", "mpich") } else { ("prterun", "prrte or openmpi") };
    let path = in_path(name).with_context(|| format!("{name} (package {package}) is not in PATH"))?;
    if let Some(what) = untranslatable(options, programs) {
        bail!("{what} cannot be handed over to {name}; leave --launcher out");
    }
    let mut command = Command::new(&path);
    if is_hydra { for_hydra(&mut command, options, programs) } else { for_prrte(&mut command, options, programs) }?;
    Err(command.exec()).with_context(|| format!("cannot run {}", path.display()))
}

/// Returns only if `salloc` cannot run. `args` are ours.
pub fn allocate(options: &Options, programs: &[Program], args: &[OsString]) -> Result<Infallible> {
    let (mut command, hosts) = (Command::new("salloc"), hosts(options, programs));
    let total = programs.iter().map(|it| it.count.or((programs.len() > 1).then_some(1))).sum::<Option<u32>>();
    let width = programs[0].app.binding.width;
    command.arg("--quiet").args((total.is_some() && width.is_none()).then_some("--overcommit"));
    option(&mut command, "--ntasks", total.filter(|_| hosts.is_empty()));
    option(&mut command, "--ntasks-per-node", programs[0].mapping.per_host);
    option(&mut command, "--cpus-per-task", width);
    let names = Vec::from_iter(hosts.into_iter().map(|(name, _)| name));
    option(&mut command, "--nodelist", (!names.is_empty()).then(|| names.join(",")));
    Err(command.args(starter::own_command()?).args(args).exec()).context("cannot run salloc")
}

fn untranslatable(options: &Options, programs: &[Program]) -> Option<&'static str> {
    let any = |test: fn(&Program) -> bool| programs.iter().any(test);
    let tags_only = Style { prefix: options.style.prefix.clone(), ..Style::default() };
    let features = [
        (options.rank_file.is_some(), "a rank file"),
        (options.style != tags_only, "files, time stamps or merging of output"),
        (options.display_map || options.display_hosts, "--display"),
        (any(|it| !it.app.binding.pins.is_empty() || !it.app.binding.cores.is_empty()), "a list of processors"),
        (any(|it| it.mapping.walk == Walk::Entries || it.mapping.avoids_this_host), "this mapping"),
    ];
    features.into_iter().find_map(|(is_used, what)| is_used.then_some(what))
}

fn redirection(app: &App) -> Variables {
    environment::redirection(&app.name, &|name| std::env::var_os(name))
}

fn assignment((name, value): &(OsString, OsString)) -> OsString {
    [name.as_os_str(), value].join("=".as_ref())
}

fn command_line(app: &App) -> Vec<OsString> {
    let mut line = vec![OsString::from("env")];
    line.extend(redirection(app).iter().chain(&app.env).map(assignment));
    // The program may exist only on the other hosts.
    line.push(process::locate(app, std::env::var_os("PATH").as_ref()).map_or(app.name.clone(), Into::into));
    line.extend(app.args.iter().cloned());
    line
}

/// What spawned processes must get too: the parameters, and the redirection of libraries.
fn for_all_jobs(app: &App) -> environment::Environment {
    let is_ours = |(name, _): &(OsString, _)| name.to_string_lossy().starts_with("RAILMPI_") || name == "LD_AUDIT";
    redirection(app).into_iter().chain(app.env.iter().cloned()).filter(is_ours).collect()
}

fn add_programs(command: &mut Command, options: &Options, programs: &[Program], wdir: &str) -> Result<()> {
    let hosts = hosts(options, programs);
    let fill = (programs.len() == 1 && !hosts.is_empty()).then(|| hosts.iter().map(|(_, slots)| slots).sum());
    for (index, program) in programs.iter().enumerate() {
        command.args((index > 0).then_some(":"));
        option(command, "-n", program.count.or(fill).or((programs.len() > 1).then_some(1)));
        if let Some(folder) = &program.app.wdir {
            command.arg(wdir).arg(std::path::absolute(folder)?);
        }
        command.args(command_line(&program.app));
    }
    Ok(())
}

/// The hosts of all programs in order, with their slots. Neighbouring entries of one host become one.
fn hosts(options: &Options, programs: &[Program]) -> Vec<(String, u32)> {
    let all = Vec::from_iter(options.hosts.iter().chain(programs.iter().flat_map(|program| &program.hosts)));
    let slots =
        |same: &[&Host]| programs[0].mapping.per_host.unwrap_or(same.iter().map(|it| it.slots.unwrap_or(1)).sum());
    all.chunk_by(|a, b| a.name == b.name).map(|same| (same[0].name.clone(), slots(same))).collect()
}

fn host_list(hosts: &[(String, u32)]) -> Option<String> {
    let entries = hosts.iter().map(|(name, slots)| format!("{name}:{slots}"));
    (!hosts.is_empty()).then(|| entries.collect::<Vec<_>>().join(","))
}

/// The name of a unit, given the launcher's words for a socket and for the host.
fn unit_name(unit: Unit, socket: &'static str, host: &'static str) -> &'static str {
    ["hwthread", "core", "l3cache", "numa", socket, host][unit as usize]
}

fn option(command: &mut Command, flag: &str, value: Option<impl ToString>) {
    command.args(value.into_iter().flat_map(|value| [flag.into(), value.to_string()]));
}

fn whole_seconds(options: &Options) -> Option<f64> {
    options.timeout.map(|limit| limit.as_secs_f64().ceil())
}

fn for_hydra(command: &mut Command, options: &Options, programs: &[Program]) -> Result<()> {
    ensure!(options.stdin == Some(0), "Hydra gives standard input only to rank 0; leave --stdin out");
    let (policy, mapping, hosts) = (&programs[0].app.binding, &programs[0].mapping, hosts(options, programs));
    let name = |unit| unit_name(unit, "socket", "none");
    option(command, "-hosts", host_list(&hosts));
    // Intel's Hydra takes no notice of the slots in a list.
    let even = hosts.first().map(|(_, slots)| *slots).filter(|first| hosts.iter().all(|(_, slots)| slots == first));
    option(command, "-ppn", mapping.per_host.or((mapping.walk == Walk::Hosts).then_some(1)).or(even));
    let width = policy.width.map(|width| format!("core:{width}"));
    option(command, "-bind-to", width.or(policy.bind_to.map(|unit| name(unit).into())));
    option(command, "-map-by", policy.map_by.filter(|unit| *unit != Unit::Host && policy.width.is_none()).map(name));
    option(command, "-usize", options.universe);
    command.args(options.tolerates_faults.then_some("-disable-auto-cleanup"));
    let prefix = options.style.prefix.replace("%j", "1").replace("<%s>:", "");
    option(command, "-prepend-pattern", Some(prefix).filter(|prefix| !prefix.is_empty()));
    if let Some(shell) = &options.remote_shell {
        command.args(["-launcher", "ssh", "-launcher-exec"]).arg(shell);
    }
    for (name, value) in for_all_jobs(&programs[0].app) {
        command.arg("-genv").arg(name).arg(value);
    }
    command.envs(whole_seconds(options).map(|limit| ("MPIEXEC_TIMEOUT", limit.to_string())));
    command.envs(options.report_bindings.then_some(("HYDRA_TOPO_DEBUG", "1")));
    add_programs(command, options, programs, "-wdir")
}

fn for_prrte(command: &mut Command, options: &Options, programs: &[Program]) -> Result<()> {
    let policy = &programs[0].app.binding;
    let unit = policy.map_by.map_or("slot", |unit| unit_name(unit, "package", "node"));
    let mapping = match (programs[0].mapping.per_host, policy.per_unit) {
        (Some(count), _) => format!("ppr:{count}:node"),
        (None, Some(count)) => format!("ppr:{count}:{unit}"),
        (None, None) => unit.into(),
    };
    let width = policy.width.map(|width| format!(":PE={width}")).unwrap_or_default();
    command.args(["--allow-run-as-root", "--map-by", &format!("{mapping}{width}:OVERSUBSCRIBE")]);
    option(command, "--host", host_list(&hosts(options, programs)));
    option(command, "--bind-to", policy.bind_to.map(|unit| unit_name(unit, "package", "none")));
    option(command, "--output", (!options.style.prefix.is_empty()).then_some("tag"));
    option(command, "--display", options.report_bindings.then_some("bindings"));
    option(command, "--timeout", whole_seconds(options));
    option(command, "--stdin", Some(options.stdin.map_or("none".into(), |rank| rank.to_string())));
    if let Some(shell) = &options.remote_shell {
        command.args(["--prtemca", "plm_ssh_agent"]).arg(shell);
    }
    // Unlike Hydra, PRRTE passes on only the variables that are named. Our ranks pass them to those that they spawn.
    let ours = |name: &OsString| ["RAILMPI_", "OMPI_MCA_"].iter().any(|it| name.to_string_lossy().starts_with(it));
    for name in std::env::vars_os().map(|(name, _)| name).filter(ours) {
        command.arg("-x").arg(name);
    }
    add_programs(command, options, programs, "--wdir")
}
