//! What a new agent needs to join: one line, which it reads from its standard input or from a private file.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Contact;
use super::starter::Tool;
use crate::mpiexec::protocol::{AgentId, Charter, Recruit, VERSION};

#[derive(Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub charter: Charter,
    /// Whom to call first.
    pub contact: Contact,
    pub tool: Tool,
    /// All agents that the same command starts.
    pub recruits: Vec<Recruit>,
}

fn edition() -> String {
    format!("{}/{VERSION}", env!("CARGO_PKG_VERSION"))
}

impl Ticket {
    pub fn to_line(&self) -> String {
        format!("{} {}\n", edition(), hex::encode(postcard::to_allocvec(self).expect("a ticket can be encoded")))
    }

    pub fn parse(line: &str) -> Result<Self> {
        let (theirs, digits) = line.trim().split_once(' ').context("no ticket has come from mpiexec")?;
        let ours = edition();
        ensure!(theirs == ours, "railmpi is {ours} here, but {theirs} on the first host; install the same on all");
        hex::decode(digits).ok().and_then(|bytes| postcard::from_bytes(&bytes).ok()).context("the ticket is damaged")
    }

    /// Which of the recruits this process is.
    pub fn holder(&self) -> Result<AgentId> {
        let variable = |name| std::env::var(name).unwrap_or_default();
        let found = match (&self.recruits[..], self.tool) {
            ([only], _) => Some(only),
            (all, Tool::Slurm) => {
                let node = variable("SLURMD_NODENAME");
                all.iter().find(|recruit| recruit.host.eq_ignore_ascii_case(&node))
            }
            (all, Tool::Flux) => {
                let output = std::process::Command::new("flux").args(["getattr", "rank"]).output();
                let broker = String::from_utf8_lossy(&output.context("cannot run flux")?.stdout).trim().parse().ok();
                all.iter().find(|recruit| recruit.place == broker)
            }
            (all, _) => variable("PALS_RANKID").parse().ok().and_then(|index: usize| all.get(index)),
        };
        Ok(found.context("this host is not among those that mpiexec has asked for")?.agent)
    }
}
