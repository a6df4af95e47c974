//! Hands a job that spans hosts to Slurm, Hydra or PRRTE, by becoming that launcher.
//!
//! Variables reach the ranks through `env`, which means the same under all three.

use std::env::var;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::binding::Unit;
use super::hostlist::{self, Host};
use super::options::{Options, Program};
use super::start;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    Slurm,
    Hydra,
    Prrte,
    Local,
}

impl Launcher {
    pub fn parse(text: &str) -> Result<Option<Self>> {
        Ok(match text {
            "slurm" | "srun" => Some(Self::Slurm),
            "hydra" => Some(Self::Hydra),
            "prrte" | "prterun" => Some(Self::Prrte),
            "local" | "fork" => Some(Self::Local),
            "ssh" | "rsh" => None,
            _ => bail!("expected slurm, hydra, prrte or local, but found \"{text}\""),
        })
    }

    fn program(self) -> Option<std::path::PathBuf> {
        let name = match self {
            Self::Slurm => "srun",
            Self::Hydra => "mpiexec.hydra",
            Self::Prrte => "prterun",
            Self::Local => return None,
        };
        std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
    }
}

/// Whether PBS, LSF or Grid Engine has given us other hosts. Hydra and PRRTE read such allocations themselves.
fn batch_spans_hosts() -> bool {
    let mut hosts = Vec::new();
    let files =
        ["PBS_NODEFILE", "LSB_DJOB_HOSTFILE", "PE_HOSTFILE"].map(|name| std::fs::read_to_string(var(name).ok()?).ok());
    for name in files.iter().flatten().flat_map(|text| text.lines().filter_map(|line| line.split_whitespace().next())) {
        _ = hostlist::add_list(name, &mut hosts);
    }
    hosts.len() > 1
}

/// Returns only if the job runs on this host, or cannot run.
pub fn if_needed(options: &Options, programs: &[Program]) -> Result<()> {
    let slurm = var("SLURM_JOB_ID").is_ok();
    // `salloc` leaves its shell on a login node, which is not part of the allocation.
    let elsewhere = var("SLURM_JOB_NUM_NODES").is_ok_and(|nodes| nodes != "1") || var("SLURMD_NODENAME").is_err();
    let in_a_task =
        var("SLURM_STEP_ID").is_ok_and(|step| step.parse::<i32>().is_ok()) && var("SLURM_PTY_PORT").is_err();
    let allocated = slurm && elsewhere && !in_a_task || batch_spans_hosts();
    let remote = if options.hosts.is_empty() { allocated } else { !options.hosts.iter().all(Host::is_local) };
    let candidates = match options.launcher {
        Some(Launcher::Local) => return Ok(()),
        Some(chosen) => &[chosen][..],
        None if remote => &[Launcher::Slurm, Launcher::Hydra, Launcher::Prrte][usize::from(!slurm)..],
        None => return Ok(()),
    };
    let (launcher, path) = candidates.iter().find_map(|launcher| Some((*launcher, launcher.program()?))).context(
        "a job on other hosts needs srun, mpiexec.hydra (package mpich) or prterun (package prrte or openmpi) in PATH; \
         install one, or pass --launcher local",
    )?;
    let mut command = Command::new(&path);
    match launcher {
        Launcher::Slurm => command = for_slurm(command, options, programs)?,
        Launcher::Hydra => for_hydra(&mut command, options, programs)?,
        _ => for_prrte(&mut command, options, programs)?,
    }
    Err(command.exec()).with_context(|| format!("cannot run {}", path.display()))
}

fn command_line(options: &Options, program: &Program) -> Vec<OsString> {
    let mut line = vec![OsString::from("env")];
    for (name, value) in start::redirection(program).iter().chain(&options.env).chain(&program.env) {
        line.push([name.as_os_str(), value].join("=".as_ref()));
    }
    // The program may exist only on the other hosts.
    line.push(start::locate(program).map_or(program.name.clone(), Into::into));
    line.extend(program.args.iter().cloned());
    line
}

fn add_programs(command: &mut Command, options: &Options, programs: &[Program], wdir: &str) -> Result<()> {
    let slots = |host: &Host| options.per_host.or(host.slots).unwrap_or(1);
    let fill = (programs.len() == 1 && !options.hosts.is_empty()).then(|| options.hosts.iter().map(slots).sum());
    for (index, program) in programs.iter().enumerate() {
        command.args((index > 0).then_some(":"));
        if let Some(count) = program.count.or(fill).or((programs.len() > 1).then_some(1)) {
            command.args(["-n", &count.to_string()]);
        }
        if let Some(folder) = &program.wdir {
            command.arg(wdir).arg(std::path::absolute(folder)?);
        }
        command.args(command_line(options, program));
    }
    Ok(())
}

fn host_list(options: &Options) -> Option<String> {
    let entry = |host: &Host| format!("{}:{}", host.name, options.per_host.or(host.slots).unwrap_or(1));
    (!options.hosts.is_empty()).then(|| options.hosts.iter().map(entry).collect::<Vec<_>>().join(","))
}

/// The name of a unit, among a launcher's for thread, core, NUMA node, socket and host.
fn unit_name(unit: Unit, names: [&'static str; 5]) -> &'static str {
    names[unit as usize]
}

fn option(command: &mut Command, flag: &str, value: Option<impl ToString>) {
    command.args(value.into_iter().flat_map(|value| [flag.into(), value.to_string()]));
}

fn whole_seconds(options: &Options) -> Option<f64> {
    options.timeout.map(|limit| limit.as_secs_f64().ceil())
}

fn for_hydra(command: &mut Command, options: &Options, programs: &[Program]) -> Result<()> {
    const NAMES: [&str; 5] = ["hwthread", "core", "numa", "socket", "none"];
    ensure!(options.stdin == 0, "Hydra gives standard input only to rank 0; leave --stdin out");
    let policy = &options.binding;
    let by_host = policy.map_by == Some(Unit::Host);
    option(command, "-hosts", host_list(options));
    option(command, "-ppn", options.per_host.or(by_host.then_some(1)));
    let width = policy.width.map(|width| format!("core:{width}"));
    option(command, "-bind-to", width.or(policy.bind_to.map(|unit| unit_name(unit, NAMES).into())));
    option(
        command,
        "-map-by",
        policy.map_by.filter(|_| !by_host && policy.width.is_none()).map(|unit| unit_name(unit, NAMES)),
    );
    option(command, "-usize", options.universe);
    option(command, "-prepend-pattern", options.tag_output.then_some("[1,%r] "));
    if let Some(shell) = &options.remote_shell {
        command.args(["-launcher", "ssh", "-launcher-exec"]).arg(shell);
    }
    command.envs(whole_seconds(options).map(|limit| ("MPIEXEC_TIMEOUT", limit.to_string())));
    command.envs(options.report_bindings.then_some(("HYDRA_TOPO_DEBUG", "1")));
    add_programs(command, options, programs, "-wdir")
}

fn for_prrte(command: &mut Command, options: &Options, programs: &[Program]) -> Result<()> {
    let policy = &options.binding;
    let unit = policy.map_by.map_or("slot", |unit| unit_name(unit, ["hwthread", "core", "numa", "package", "node"]));
    let mapping = match (options.per_host, policy.per_unit) {
        (Some(count), _) => format!("ppr:{count}:node"),
        (None, Some(count)) => format!("ppr:{count}:{unit}"),
        (None, None) => unit.into(),
    };
    let width = policy.width.map(|width| format!(":PE={width}")).unwrap_or_default();
    command.args(["--allow-run-as-root", "--map-by", &format!("{mapping}{width}:OVERSUBSCRIBE")]);
    option(command, "--host", host_list(options));
    option(
        command,
        "--bind-to",
        policy.bind_to.map(|unit| unit_name(unit, ["hwthread", "core", "numa", "package", "none"])),
    );
    option(command, "--output", options.tag_output.then_some("tag"));
    option(command, "--display", options.report_bindings.then_some("bindings"));
    option(command, "--timeout", whole_seconds(options));
    option(command, "--stdin", Some(if options.stdin == u32::MAX { "none".into() } else { options.stdin.to_string() }));
    if let Some(shell) = &options.remote_shell {
        command.args(["--prtemca", "plm_ssh_agent"]).arg(shell);
    }
    // Unlike the others, PRRTE passes on only the variables that are named.
    let ours =
        |name: &OsString| ["RAILMPI_", "OMPI_MCA_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix));
    for name in std::env::vars_os().map(|(name, _)| name).filter(|name| ours(name) || options.exported.contains(name)) {
        command.arg("-x").arg(name);
    }
    add_programs(command, options, programs, "--wdir")
}

fn for_slurm(mut command: Command, options: &Options, programs: &[Program]) -> Result<Command> {
    if let Some(limit) = whole_seconds(options) {
        // Slurm's own limit counts in minutes.
        let srun = std::mem::replace(&mut command, Command::new("timeout"));
        command.args(["--foreground", &limit.to_string()]).arg(srun.get_program());
    }
    let policy = &options.binding;
    command.args(["--mpi=pmi2", "--kill-on-bad-exit", "--export=ALL"]).args(options.tag_output.then_some("--label"));
    let total = programs.iter().map(|program| program.count.or((programs.len() > 1).then_some(1))).sum::<Option<u32>>();
    option(&mut command, "--ntasks", total);
    command.args((total.is_some() && policy.width.is_none()).then_some("--overcommit"));
    let repeats = |host: &Host| options.per_host.or(host.slots).unwrap_or(1) as usize;
    let places: Vec<_> = options.hosts.iter().flat_map(|host| vec![host.name.as_str(); repeats(host)]).collect();
    if places.is_empty() {
        option(&mut command, "--ntasks-per-node", options.per_host);
        let cyclic = policy.map_by == Some(Unit::Host) && options.per_host.is_none();
        option(&mut command, "--distribution", cyclic.then_some("cyclic"));
    } else {
        let places: Vec<_> =
            places.iter().copied().cycle().take(total.map_or(places.len(), |total| total as usize)).collect();
        command.args(["--distribution=arbitrary", "--nodelist", &places.join(",")]);
    }
    option(&mut command, "--cpus-per-task", policy.width);
    let unit = policy.bind_to.map(|unit| unit_name(unit, ["threads", "cores", "ldoms", "sockets", "none"]));
    let binding: Vec<_> = options.report_bindings.then_some("verbose").into_iter().chain(unit).collect();
    option(&mut command, "--cpu-bind", (!binding.is_empty()).then(|| binding.join(",")));
    option(
        &mut command,
        "--input",
        (options.stdin == u32::MAX).then_some("none".into()).or(Some(options.stdin.to_string())),
    );
    // Each task picks its program by its rank. Slurm's own way needs a file that all hosts can read.
    let (mut script, mut end) = (String::new(), 0u32);
    for program in programs {
        end = end.saturating_add(program.count.unwrap_or(if programs.len() > 1 { 1 } else { 1 << 30 }));
        let folder = std::path::absolute(program.wdir.as_deref().unwrap_or(".".as_ref()))?;
        let line = command_line(options, program);
        let words = line.iter().map(|word| word.to_str().context("an argument for Slurm is not UTF-8"));
        let line = shlex::try_join(words.collect::<Result<Vec<_>>>()?)?;
        let folder = shlex::try_quote(folder.to_str().context("the directory's name is not UTF-8")?)?;
        script += &format!("if [ $SLURM_PROCID -lt {end} ]; then cd {folder} && exec {line}; exit 127; fi; ");
    }
    command.args(["sh", "-c", &script]);
    Ok(command)
}
