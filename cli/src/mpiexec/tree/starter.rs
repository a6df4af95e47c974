//! Runs the site's own tool, such as ssh or `srun`, to start agents on other hosts.
//!
//! The remote command is only our own path and `--agent`. All else travels over the link, where no shell sees it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{PipeReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};
use slab::Slab;

use super::ticket::Ticket;
use super::{Contact, random};
use crate::mpiexec::agent::process::{self, Original};
use crate::mpiexec::poller::{Poller, Source};
use crate::mpiexec::protocol::{AgentId, Charter, Fate, Recruit, Report};
use crate::mpiexec::signals;

pub const AGENT_FLAG: &str = "--agent";
/// How much is kept of what a tool has printed.
const LAST_WORDS: usize = 1000;
/// The job's own settings, which `srun` would apply to the step of the agents.
const SLURM_SETTINGS: [&str; 9] = [
    "SLURM_NTASKS_PER_",
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_GPUS_PER_TASK",
    "SLURM_DISTRIBUTION",
    "SLURM_CPU_BIND",
    "SLURM_HOSTFILE",
    "SLURM_HINT",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tool {
    Ssh,
    Slurm,
    Flux,
    Pbs,
    Pals,
    Lsf,
    GridEngine,
}

impl Tool {
    pub fn command(self) -> &'static str {
        match self {
            Self::Ssh => "ssh",
            Self::Slurm => "srun",
            Self::Flux => "flux",
            Self::Pbs => "pbs_tmrsh",
            Self::Pals => "mpiexec of PALS",
            Self::Lsf => "blaunch",
            Self::GridEngine => "qrsh",
        }
    }

    /// Whether one command starts many agents. It then starts this host's too, so that all ranks are in one step.
    pub fn is_parallel(self) -> bool {
        matches!(self, Self::Slurm | Self::Flux | Self::Pals)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Method {
    pub tool: Tool,
    /// Its program, and the user's arguments for that.
    pub command: Vec<OsString>,
}

/// A file in the home directory that only the user can read, for tools that pass no input on.
struct TicketFile(PathBuf);

impl TicketFile {
    fn write(line: &str) -> Result<Self> {
        let home = std::env::home_dir().context("HOME is not set")?;
        let file = Self(home.join(format!(".railmpi-ticket-{}", hex::encode(random::<8>()))));
        let created = File::options().write(true).create_new(true).mode(0o600).open(&file.0);
        let written = created.and_then(|mut it| it.write_all(line.as_bytes()).and_then(|()| it.sync_all()));
        written.with_context(|| format!("cannot write {}", file.0.display())).map(|()| file)
    }
}

impl Drop for TicketFile {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.0);
    }
}

struct Starter {
    pid: i32,
    name: String,
    agents: Vec<AgentId>,
    output: Option<PipeReader>,
    words: Vec<u8>,
    ticket: Option<TicketFile>,
}

pub struct Starters {
    running: Slab<Starter>,
    poller: Poller,
    original: Original,
}

/// The words that run `mpiexec`, which is also a hidden command of `railmpi`.
pub fn own_command() -> Result<Vec<OsString>> {
    let own = std::env::current_exe().context("cannot find this program's own file; is /proc mounted?")?;
    let subcommand = own.ends_with("railmpi").then(|| "mpiexec".into());
    Ok([own.into()].into_iter().chain(subcommand).collect())
}

/// A nameless file, which a child inherits if `flags` let it.
fn memory_file(text: &str, flags: MemfdFlags) -> std::io::Result<File> {
    let file = File::from(memfd_create("railmpi-starter", flags)?);
    std::os::unix::fs::FileExt::write_all_at(&file, text.as_bytes(), 0).map(|()| file)
}

/// Adds the tool's arguments and then `agent`. The result is a file that the command names.
fn add_arguments(command: &mut Command, ticket: &Ticket, agent: Vec<OsString>) -> Result<Option<File>> {
    let Ticket { recruits, tool, charter, .. } = ticket;
    let (host, count) = (&recruits[0].host, recruits.len().to_string());
    let mut list = None;
    let mut list_of_hosts = || -> Result<String> {
        let names = recruits.iter().map(|recruit| format!("{}\n", recruit.host)).collect::<String>();
        Ok(format!("/proc/self/fd/{}", list.insert(memory_file(&names, MemfdFlags::empty())?).as_raw_fd()))
    };
    let quoted = || -> Result<OsString> {
        Ok(OsString::from_vec(shlex::bytes::try_join(agent.iter().map(|word| word.as_bytes()))?))
    };
    match tool {
        Tool::Ssh => {
            if Path::new(command.get_program()).ends_with("ssh") {
                // Nobody could answer a prompt. The user's own options come first, and so win.
                command.arg("-oBatchMode=yes").arg(format!("-oConnectTimeout={}", charter.host_timeout.as_secs()));
                command.arg("-T");
            }
            command.arg(host).arg(quoted()?)
        }
        Tool::Lsf => command.arg(host).arg(quoted()?),
        Tool::GridEngine => command.args(["-inherit", "-V", host]).arg(quoted()?),
        Tool::Pbs => command.arg(host).args(&agent),
        Tool::Flux => {
            let brokers = recruits.iter().map(|it| it.place.context("the host is not part of this Flux instance"));
            let mut brokers = brokers.collect::<Result<Vec<_>>>()?;
            brokers.sort_unstable();
            command.args(["exec", "--rank", &crate::mpiexec::text::ranges(&brokers)]).args(&agent)
        }
        Tool::Pals => {
            command.args(["-n", &count, "--ppn", "1", "--cpu-bind", "none", "--no-transfer", "--hostfile"]);
            command.arg(list_of_hosts()?).args(&agent)
        }
        Tool::Slurm => {
            for (name, _) in std::env::vars_os() {
                if SLURM_SETTINGS.iter().any(|stem| name.as_bytes().starts_with(stem.as_bytes())) {
                    command.env_remove(name);
                }
            }
            command.args(["--overlap", "--whole", "--mpi=none", "--cpu-bind=none", "--input=all", "--export=ALL"]);
            command.args(if charter.tolerates_faults {
                &["--no-kill", "--kill-on-bad-exit=0"][..]
            } else {
                &["--kill-on-bad-exit=1"]
            });
            command.args(["--wait=0", "--job-name=railmpi", "--ntasks-per-node=1"]);
            command.args(["--nodes", &count, "--ntasks", &count, "--nodelist", &list_of_hosts()?]);
            command.args(recruits[0].place.map(|part| format!("--het-group={part}"))).args(&agent)
        }
    };
    Ok(list)
}

impl Starters {
    pub fn new(poller: &Poller, original: Original) -> Self {
        Self { running: Slab::new(), poller: poller.clone(), original }
    }

    /// Returns a report for each command that could not be run.
    pub fn start(
        &mut self,
        method: &Method,
        recruits: Vec<Recruit>,
        charter: &Charter,
        contact: &Contact,
    ) -> Vec<Report> {
        let mut commands = BTreeMap::<_, Vec<_>>::new();
        for recruit in recruits {
            let key = match method.tool {
                Tool::Slurm => recruit.place,
                Tool::Flux | Tool::Pals => None,
                _ => Some(recruit.agent.0),
            };
            commands.entry(key).or_default().push(recruit);
        }
        let failures = commands.into_values().filter_map(|recruits| {
            let agents = Vec::from_iter(recruits.iter().map(|recruit| recruit.agent));
            let ticket = Ticket { charter: charter.clone(), contact: contact.clone(), tool: method.tool, recruits };
            let error = self.run(method, &ticket, agents.clone()).err()?;
            Some(Report::StarterFailed(agents, format!("{error:#}")))
        });
        failures.collect()
    }

    fn run(&mut self, method: &Method, ticket: &Ticket, agents: Vec<AgentId>) -> Result<()> {
        let (program, args) = method.command.split_first().context("no command is named")?;
        let name = Path::new(program).file_name().unwrap_or(program).display().to_string();
        let mut agent = own_command()?;
        agent.push(AGENT_FLAG.into());
        let passes_input = !matches!(method.tool, Tool::Pbs | Tool::Pals) && name != Tool::Pbs.command();
        let file = (!passes_input).then(|| TicketFile::write(&ticket.to_line())).transpose()?;
        agent.extend(file.iter().map(|file| file.0.clone().into()));

        let mut command = Command::new(program);
        let _list = add_arguments(command.args(args), ticket, agent)?;
        let (output, writer) = std::io::pipe()?;
        rustix::io::ioctl_fionbio(&output, true)?;
        let input =
            if passes_input { memory_file(&ticket.to_line(), MemfdFlags::CLOEXEC)?.into() } else { Stdio::null() };
        command.stdin(input).stdout(writer.try_clone()?).stderr(writer);
        let pid =
            process::starter(command, self.original).with_context(|| format!("cannot run {}", program.display()))?;
        self.poller.watch(&output, Source::Starter, self.running.vacant_key())?;
        self.running.insert(Starter { pid, name, agents, output: Some(output), words: Vec::new(), ticket: file });
        Ok(())
    }

    pub fn read(&mut self, key: usize) {
        let Some(starter) = self.running.get_mut(key) else { return };
        let outcome = starter.output.as_ref().map(|output| output.take(1 << 20).read_to_end(&mut starter.words));
        starter.words.drain(..starter.words.len().saturating_sub(LAST_WORDS));
        if outcome.is_some_and(|outcome| outcome.is_ok_and(|len| len < 1 << 20)) {
            starter.output.take().into_iter().for_each(|output| self.poller.unwatch(output));
        }
    }

    /// A tool that ends well may have left its agent running, so only a failure is news.
    pub fn exited(&mut self, pid: i32, fate: Fate) -> Option<Report> {
        let (key, _) = self.running.iter().find(|(_, starter)| starter.pid == pid)?;
        self.read(key);
        let Starter { name, agents, output, words, .. } = self.running.remove(key);
        output.into_iter().for_each(|output| self.poller.unwatch(output));
        let words = String::from_utf8_lossy(&words);
        let words = words.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("; ");
        let mut cause = match fate {
            Fate::Exited(0) => return None,
            Fate::Exited(status) => format!("{name} exited with status {status}"),
            Fate::Killed(signal) => format!("{name} was killed by {}", signals::describe(signal.into())),
        };
        if !words.is_empty() {
            cause += &format!(", saying \"{words}\"");
        }
        if matches!(fate, Fate::Exited(126 | 127)) || words.contains("No such file") {
            cause += "; railmpi must be installed at the same path on all hosts";
        } else if words.contains("Permission denied") || words.contains("Host key verification") {
            cause += "; logging in must work without any question";
        }
        Some(Report::StarterFailed(agents, cause))
    }

    /// Removes the files of tickets, once their agents have read them.
    pub fn withdraw_tickets(&mut self) {
        self.running.iter_mut().for_each(|(_, starter)| starter.ticket = None);
    }

    pub fn are_running(&self) -> bool {
        !self.running.is_empty()
    }
}

impl Drop for Starters {
    fn drop(&mut self) {
        self.running.iter().for_each(|(_, starter)| signals::send(-starter.pid, libc::SIGKILL));
    }
}
