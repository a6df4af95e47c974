//! The variables of a rank: its agent's, under those of `mpiexec`, under those of the command line.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use railmpi_runtime::variables;

use crate::mpiexec::protocol::{App, JobId, Launch, Variables};

pub type Environment = BTreeMap<OsString, OsString>;

/// These describe the login on the first host, and never leave it. A `*` stands for any ending.
const OF_THE_LOGIN: &str = "HOST HOSTNAME SSH_* DISPLAY KRB5CCNAME XDG_RUNTIME_DIR XDG_SESSION_* DBUS_SESSION_*";
/// A scheduler sets these for each host or step. Where it has, its value stands.
const OF_THE_HOST: &str = "SLURMD_* SLURM_STEP* SLURM_NODEID SLURM_PROCID SLURM_LOCALID SLURM_GTIDS SLURM_TASK_PID \
    SLURM_TOPOLOGY_* SLURM_CPUS_ON_NODE SLURM_GPUS_ON_NODE SLURM_CPU_BIND* SLINGSHOT_* PALS_* FLUX_URI PBS_NODENUM \
    PBS_VNODENUM PBS_TASKNUM CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES ZE_AFFINITY_MASK GPU_DEVICE_ORDINAL";
/// Through these a rank would find the launcher of `mpiexec` or of its agent.
const OF_ANOTHER_LAUNCHER: &str = "PMI_PORT PMI_ID PMIX_NAMESPACE PMIX_RANK";

fn lists(patterns: &str, name: &OsStr) -> bool {
    patterns.split_whitespace().any(|pattern| match pattern.strip_suffix('*') {
        Some(stem) => name.as_encoded_bytes().starts_with(stem.as_bytes()),
        None => name == pattern,
    })
}

pub fn of_program(app: &App, inherited: &[(OsString, OsString)]) -> Environment {
    let mut env = Environment::from_iter(std::env::vars_os());
    for (name, value) in inherited {
        if !(lists(OF_THE_LOGIN, name) || lists(OF_THE_HOST, name) && env.contains_key(name)) {
            env.insert(name.clone(), value.clone());
        }
    }
    env.retain(|name, _| !lists(OF_ANOTHER_LAUNCHER, name) && name != variables::SERVE_PARENT);
    env.extend(app.env.iter().cloned());
    let is_turned_off = app.env.iter().rfind(|(name, _)| name == "LD_AUDIT").is_some_and(|(_, value)| value.is_empty());
    if !is_turned_off {
        env.extend(redirection(&app.name, &|name| env.get(OsStr::new(name)).cloned()));
    }
    env
}

/// What tells a rank its place, in the words of each MPI. `place` is its rank in the job and on its host.
pub fn of_rank(launch: &Launch, size: u32, place: (u32, usize), neighbours: usize) -> Variables {
    let settings = [
        (&["PMI_RANK", "OMPI_COMM_WORLD_RANK"][..], place.0.to_string()),
        (&["PMI_SIZE", "OMPI_COMM_WORLD_SIZE"], size.to_string()),
        (&["OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_NODE_RANK", "MPI_LOCALRANKID"], place.1.to_string()),
        (&["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"], neighbours.to_string()),
        (&["PMI_SPAWNED"], u8::from(launch.job != JobId::FIRST).to_string()),
        (&[variables::JOB], launch.name.clone()),
    ];
    settings.iter().flat_map(|(names, value)| names.iter().map(move |name| (name.into(), value.into()))).collect()
}

/// The variables that make a program built for another MPI load our libraries, if the audit library is installed.
pub fn redirection(program: &OsStr, current: &dyn Fn(&str) -> Option<OsString>) -> Variables {
    let Ok(lib) = crate::prefix::find().map(|prefix| prefix.join("lib")) else { return Vec::new() };
    let audit = lib.join("librailmpi_audit.so");
    if !audit.is_file() {
        return Vec::new();
    }
    let prepend = |name: &str, mut value: OsString, divider: &str| {
        let inherited = current(name).unwrap_or_default();
        if inherited.as_encoded_bytes().starts_with(value.as_encoded_bytes()) {
            value = inherited;
        } else if !inherited.is_empty() {
            value.extend([divider.into(), inherited]);
        }
        (name.into(), value)
    };
    // With any audit library, the clean-up that valgrind asks of glibc makes invalid frees.
    if Path::new(program).ends_with("valgrind") {
        return vec![prepend("LD_LIBRARY_PATH", lib.into(), ":")];
    }
    vec![prepend("LD_AUDIT", audit.into(), ":"), prepend("VALGRIND_OPTS", "--run-libc-freeres=no".into(), " ")]
}
