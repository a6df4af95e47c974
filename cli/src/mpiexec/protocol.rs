//! What the coordinator and its agents say to each other: orders go down the tree, and reports come up.
//!
//! Both are encoded with postcard, so any change to these types is a new [`VERSION`].

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::binding::{Policy, Shape, Slot};
use super::hosts::placement::Map;
use super::tree::starter::Method;
use super::tree::{Contact, Tree};

pub const VERSION: u32 = 2;
/// The bytes of output that an agent may send before the first of them have been written.
pub const OUTPUT_WINDOW: u64 = 256 << 10;

/// Agents are numbered in the order in which they were first needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AgentId(pub u32);

impl AgentId {
    /// The agent inside `mpiexec` itself.
    pub const HEAD: Self = Self(0);
}

/// Jobs count from one. The later ones are spawned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub u32);

impl JobId {
    pub const FIRST: Self = Self(1);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RankId {
    pub job: JobId,
    pub number: u32,
}

impl std::fmt::Display for RankId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rank {}", self.number)?;
        if self.job == JobId::FIRST { Ok(()) } else { write!(f, " of spawned job {}", self.job.0) }
    }
}

pub type Variables = Vec<(OsString, OsString)>;
/// Keys of the modex, with their values.
pub type Values = Vec<(String, String)>;

/// What all agents of one `mpiexec` share. The token is its secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Charter {
    pub token: [u8; 32],
    pub tree: Tree,
    /// How long a host may be out of reach.
    pub host_timeout: Duration,
    /// The first and the last port that an agent may listen on.
    pub ports: (u16, u16),
    /// Whether placement depends on the hosts' processors.
    pub wants_shapes: bool,
    /// Whether the other agents are to outlive one that dies.
    pub tolerates_faults: bool,
}

/// How to run one program of a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct App {
    pub name: OsString,
    pub args: Vec<OsString>,
    /// What is set on top of the inherited variables.
    pub env: Variables,
    /// Whether other hosts go without the variables of `mpiexec`.
    pub bare_environment: bool,
    pub wdir: Option<OsString>,
    pub path: Option<OsString>,
    /// The directory of whoever has asked for the program, from which relative names start.
    pub base: OsString,
    pub binding: Policy,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub job: JobId,
    /// The name of its key-value space.
    pub name: String,
    pub map: Map,
    /// Each program, with the rank after its last.
    pub apps: Vec<(App, u32)>,
    /// The variables of `mpiexec`, if the job has ranks on other hosts.
    pub inherited: Variables,
    /// The cores that a rank file gives each rank.
    pub slots: Vec<Option<Slot>>,
    /// What its key-value space starts with.
    pub values: Values,
    pub universe: Option<u32>,
    /// Whether a job that it spawns may run on another host.
    pub other_hosts: bool,
    pub stdin: Option<u32>,
    pub report_bindings: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recruit {
    pub agent: AgentId,
    pub host: String,
    /// What the scheduler knows the host by besides its name: a Flux broker, or a part of a heterogeneous Slurm job.
    pub place: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Start agents on these hosts.
    Recruit(Method, Vec<Recruit>),
    /// Take calls from agents that another has started.
    Listen,
    Launch(Box<Launch>),
    /// All ranks have entered the fence.
    Release(JobId),
    Value {
        job: JobId,
        key: String,
        value: Option<String>,
    },
    /// The PMI reply to a [`Question`].
    Answer(RankId, String),
    Signal(i32),
    /// Kill what is left of a job, and wait for no more output.
    Kill(JobId),
    /// The job has ended on all hosts.
    Forget(JobId),
    /// These ranks have died, or else have finalized. It goes to the ranks of all jobs.
    Gone {
        job: JobId,
        name: String,
        ranks: Vec<u32>,
        are_dead: bool,
    },
    /// Read the boards twice for the hang report of this number.
    ReadBoards(u32),
    /// More for standard input. Nothing is its end.
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    /// So many bytes of output have been written.
    Credit(u64),
}

/// An order for one agent, or else for all whom it concerns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Addressed {
    pub to: Option<AgentId>,
    pub order: Order,
}

/// How far a rank has come in MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Started,
    Joined,
    Finalized,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    Exited(u8),
    Killed(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Channel {
    Stdout,
    Stderr,
}

/// Why a job cannot start, and the exit status for that.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub status: u8,
    pub cause: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spawn {
    pub app: App,
    pub count: u32,
    /// A list of hosts, as after `--host`.
    pub hosts: Option<String>,
}

/// A request of a rank that only the coordinator can answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    Publish { service: String, port: String },
    Lookup(String),
    Unpublish(String),
    Spawn(Vec<Spawn>, Values),
}

/// A rank's slot of the board at two moments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    pub rank: RankId,
    pub pid: i32,
    pub slots: [String; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    pub rank: RankId,
    pub channel: Channel,
    /// Whether the bytes go on with a line that was begun earlier.
    pub mid_line: bool,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    Ready(Shape),
    Listening(Contact),
    /// The command that was to start these agents has failed, for this cause.
    StarterFailed(Vec<AgentId>, String),
    /// This child is gone for good, for this cause.
    Lost(AgentId, String),
    /// The agent itself has been told to end, by this signal.
    Interrupted(u8),
    /// All ranks of the host run, or else those that do are to be killed.
    Started(JobId, Result<(), Refusal>),
    /// The first rank of the host has called `MPI_Init`.
    Joined(JobId),
    /// A rank has asked to hear of deaths.
    Tolerant,
    /// All ranks of the subtree that are left have entered the fence, after putting these values.
    Fence {
        job: JobId,
        values: Values,
    },
    /// No rank of the subtree will enter a fence again.
    Vacant(JobId),
    Get {
        job: JobId,
        key: String,
    },
    Ask(RankId, Question),
    Abort(u8),
    Exited(RankId, Fate, Phase),
    /// All ranks of the host have exited, and their output has been sent.
    Done(JobId),
    Output(Output),
    /// The last [`Order::Input`] has been passed on.
    InputTaken,
    Boards(u32, Vec<Reading>),
    /// A line for the user.
    Note(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signed {
    pub from: AgentId,
    pub report: Report,
}
