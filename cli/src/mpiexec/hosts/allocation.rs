//! The hosts that a scheduler has given us, and its tool for starting programs on them.

use std::collections::HashMap;
use std::env::var;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{Host, list};
use crate::mpiexec::console::say;
use crate::mpiexec::options::Launcher;
use crate::mpiexec::text::{self, count};
use crate::mpiexec::tree::starter::{Method, Tool};

pub struct Allocation {
    pub hosts: Vec<Host>,
    /// None, where the scheduler's tool is not installed and ssh must do.
    pub method: Option<Method>,
    /// What the scheduler knows each host by, besides its name.
    pub places: HashMap<String, u32>,
}

pub fn in_path(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// The allocation of the scheduler that is asked for, or else of the innermost. A task of a parallel step has none.
pub fn find(wanted: Option<Launcher>) -> Result<Option<Allocation>> {
    let is_set = |name| var(name).is_ok_and(|value| !value.is_empty());
    let chosen = wanted.and_then(Launcher::scheduler);
    let in_flux = is_set("FLUX_URI");
    let in_slurm_task = var("SLURM_STEP_ID").is_ok_and(|step| step.parse::<i32>().is_ok()) && !is_set("SLURM_PTY_PORT");
    let in_a_task =
        is_set(railmpi_runtime::variables::JOB) || if in_flux { is_set("FLUX_JOB_ID") } else { in_slurm_task };
    if in_a_task && chosen.is_none() {
        return Ok(None);
    }
    let signs = [
        (Tool::Flux, in_flux),
        (Tool::Slurm, is_set("SLURM_JOB_ID")),
        (Tool::Pals, is_set("PBS_NODEFILE") && pals().is_some()),
        (Tool::Pbs, is_set("PBS_NODEFILE")),
        (Tool::Lsf, is_set("LSB_MCPU_HOSTS") || is_set("LSB_DJOB_HOSTFILE")),
        (Tool::GridEngine, is_set("PE_HOSTFILE")),
    ];
    let found = signs.into_iter().find(|(tool, present)| *present && chosen.is_none_or(|chosen| chosen == *tool));
    let Some((tool, _)) = found else { return Ok(None) };
    // A container keeps the scheduler's variables, but may see neither its files nor its commands.
    let needed = match tool {
        Tool::Flux => in_path("flux").is_none().then(|| "flux".into()),
        Tool::Pbs | Tool::Pals => var("PBS_NODEFILE").ok().filter(|path| !Path::new(path).exists()),
        Tool::GridEngine => var("PE_HOSTFILE").ok().filter(|path| !Path::new(path).exists()),
        _ => None,
    };
    if let Some(missing) = needed {
        say(format_args!("warning: {missing} is missing, so the scheduler's hosts are not used"));
        return Ok(None);
    }
    let mut places = HashMap::new();
    let file = |name| list::read_file(Path::new(&var(name)?)).with_context(|| format!("the hosts in {name}"));
    let hosts = match tool {
        Tool::Flux => flux(&mut places).context("cannot learn the hosts of this Flux instance")?,
        Tool::Slurm => {
            slurm(&|name| var(name).ok(), &mut places).context("cannot learn the hosts of this Slurm job")?
        }
        Tool::Lsf if is_set("LSB_MCPU_HOSTS") => list::parse(&var("LSB_MCPU_HOSTS")?).context("LSB_MCPU_HOSTS")?,
        Tool::Lsf => file("LSB_DJOB_HOSTFILE")?,
        Tool::GridEngine => grid_engine(Path::new(&var("PE_HOSTFILE")?))?,
        _ => file("PBS_NODEFILE")?,
    };
    Ok(Some(Allocation { hosts, method: method_of(tool), places }))
}

pub fn method_of(tool: Tool) -> Option<Method> {
    let program = match tool {
        Tool::Pals => pals(),
        Tool::Pbs => {
            in_path(tool.command()).or(Some("/opt/pbs/bin/pbs_tmrsh".into()).filter(|it: &PathBuf| it.exists()))
        }
        _ => in_path(tool.command()),
    };
    Some(Method { tool, command: vec![program?.into()] })
}

/// The launcher of PALS is called `mpiexec` too, so it is known by its folder, such as `/opt/cray/pals/1.8/bin`.
fn pals() -> Option<PathBuf> {
    let folders = Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH")?));
    let of_pals = folders.into_iter().filter(|folder| folder.iter().any(|part| part == "pals"));
    of_pals.map(|folder| folder.join("mpiexec")).find(|path| path.is_file())
}

/// The hosts of all parts of the job.
fn slurm(variable: &dyn Fn(&str) -> Option<String>, places: &mut HashMap<String, u32>) -> Result<Vec<Host>> {
    let parts = variable("SLURM_HET_SIZE").map(|size| count(&size)).transpose()?;
    let mut hosts = Vec::new();
    for part in 0..parts.unwrap_or(1) {
        let suffix = parts.map(|_| format!("_HET_GROUP_{part}")).unwrap_or_default();
        let first_of = |names: &[&str]| names.iter().find_map(|name| variable(&format!("{name}{suffix}")));
        let Some(names) = first_of(&["SLURM_JOB_NODELIST", "SLURM_NODELIST"]) else { continue };
        let mut named = list::parse(&names)?;
        // Within `srun --pty`, the tasks are those of that step.
        let sources = ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"];
        let counts = first_of(&sources[usize::from(variable("SLURM_PTY_PORT").is_some())..]).unwrap_or_default();
        let mut rest = named.iter_mut();
        for run in counts.split(',').filter(|run| !run.is_empty()) {
            let (slots, repeats) = run.trim_end_matches(')').split_once("(x").unwrap_or((run, "1"));
            let slots = count(slots)?;
            rest.by_ref().take(count(repeats)? as usize).for_each(|host| host.slots = Some(slots));
        }
        places.extend(named.iter().filter(|_| parts.is_some()).map(|host| (host.name.clone(), part)));
        hosts.append(&mut named);
    }
    Ok(hosts)
}

/// Reads the instance's resource set, whose list of names is in the order of the brokers' ranks.
fn flux(places: &mut HashMap<String, u32>) -> Result<Vec<Host>> {
    let output = Command::new("flux").args(["kvs", "get", "resource.R"]).output().context("cannot run flux")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    let resources: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let items = |name: &str| resources["execution"][name].as_array().into_iter().flatten();
    let mut brokers = Vec::new();
    for entry in items("R_lite") {
        let ids =
            |value: &serde_json::Value| text::numbers(value.as_str().unwrap_or_default().trim_matches(['[', ']']));
        let cores = ids(&entry["children"]["core"])?.len() as u32;
        brokers.extend(ids(&entry["rank"])?.into_iter().map(|broker| (broker as u32, cores)));
    }
    brokers.sort_unstable();
    let mut hosts = list::parse(&items("nodelist").filter_map(|names| names.as_str()).collect::<Vec<_>>().join(","))?;
    for (host, (broker, cores)) in hosts.iter_mut().zip(brokers) {
        host.slots = Some(cores);
        places.entry(host.name.clone()).or_insert(broker);
    }
    Ok(hosts)
}

/// Each line has a host, its slots, a queue and more.
fn grid_engine(path: &Path) -> Result<Vec<Host>> {
    let mut hosts = Vec::new();
    text::for_each_line(path, |line| {
        list::parse(&line.split_whitespace().take(2).collect::<Vec<_>>().join(" ")).map(|host| hosts.extend(host))
    })?;
    Ok(hosts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_parts_of_a_heterogeneous_slurm_job_are_used() {
        let variables = HashMap::from([
            ("SLURM_HET_SIZE", "2"),
            ("SLURM_JOB_NODELIST_HET_GROUP_0", "cpu[08-10]"),
            ("SLURM_TASKS_PER_NODE_HET_GROUP_0", "4(x2),3"),
            ("SLURM_JOB_NODELIST_HET_GROUP_1", "gpu1"),
            ("SLURM_JOB_CPUS_PER_NODE_HET_GROUP_1", "16"),
        ]);
        let mut places = HashMap::new();
        let hosts = slurm(&|name| variables.get(name).map(|value| value.to_string()), &mut places).unwrap();
        assert_eq!(hosts, list::parse("cpu08:4,cpu09:4,cpu10:3,gpu1:16").unwrap());
        assert_eq!((places["cpu10"], places["gpu1"]), (0, 1));
    }
}
