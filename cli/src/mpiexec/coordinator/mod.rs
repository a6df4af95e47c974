//! The coordinator: it places jobs, keeps their modex and the published names, and decides when they end.
//!
//! It has no I/O of its own. Reports, signals and the time go in, and [`Action`]s come out. Its work for a job is
//! linear in the ranks and the hosts.

mod cluster;
mod hang;
mod jobs;
#[cfg(any(test, fuzzing))]
pub mod simulation;
mod tolerance;
mod verdict;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::Result;

use self::cluster::Cluster;
pub use self::cluster::Site;
use self::hang::Inquiry;
use self::jobs::Job;
use self::tolerance::Toll;
use super::options::{Options, Program};
use super::protocol::{Addressed, AgentId, JobId, Order, Question, RankId, Report, Signed, Variables};
use super::tree::Tree;

/// The exit status of `timeout(1)`.
pub const TIMED_OUT: u8 = 124;

#[derive(Debug)]
pub enum Action {
    Order(Addressed),
    /// A message for the user.
    Say(String),
    /// What the user has asked to see, for standard output.
    Show(String),
    /// The answer to `railmpi status`.
    Answer(String),
}

enum Timer {
    Timeout,
    /// Agents that have not called by now never will.
    Recruits,
    /// Hosts that have not sent their boards by now are left out of the report.
    Inquiry(u32),
    /// The other ranks' time to finish after one has failed outside MPI.
    End(String),
    /// A loss that the failure of its starter may yet explain.
    Loss(AgentId, String),
    Kill,
    /// Hosts that have not confirmed the end by now are left to themselves.
    GiveUp,
}

pub struct Coordinator {
    options: Options,
    inherited: Variables,
    cluster: Cluster,
    jobs: BTreeMap<JobId, Job>,
    jobs_begun: u32,
    names: HashMap<String, String>,
    inquiries: BTreeMap<u32, Inquiry>,
    inquiries_begun: u32,
    now: Instant,
    timers: Vec<(Instant, Timer)>,
    status: Option<u8>,
    ending: bool,
    has_lost_a_host: bool,
    toll: Toll,
    /// The signals that we have sent. A death by one of them is no news.
    sent: Vec<i32>,
    /// When the user or the timeout has asked for the end. After that nothing is worth a long wait.
    pub hurried_since: Option<Instant>,
    pub actions: Vec<Action>,
}

impl Coordinator {
    /// `inherited` are the variables that other hosts get.
    pub fn new(options: Options, site: Site, tree: Tree, inherited: Variables, now: Instant) -> Self {
        Self {
            cluster: Cluster::new(site, tree),
            timers: options.timeout.map(|limit| (now + limit, Timer::Timeout)).into_iter().collect(),
            options,
            inherited,
            jobs: BTreeMap::new(),
            jobs_begun: 0,
            names: HashMap::new(),
            inquiries: BTreeMap::new(),
            inquiries_begun: 0,
            now,
            status: None,
            ending: false,
            has_lost_a_host: false,
            toll: Toll::default(),
            sent: Vec::new(),
            hurried_since: None,
            actions: Vec::new(),
        }
    }

    /// Begins the job of the command line.
    pub fn start(&mut self, programs: Vec<Program>) -> Result<()> {
        self.begin_job(programs, None, Vec::new())
    }

    /// The exit status, once no job is left.
    pub fn outcome(&self) -> Option<u8> {
        self.jobs.is_empty().then_some(self.status.or(self.toll.status()).unwrap_or(0))
    }

    pub fn is_recruiting(&self) -> bool {
        self.cluster.is_recruiting()
    }

    pub fn host_of(&self, agent: AgentId) -> &str {
        self.cluster.name_of(agent)
    }

    pub fn size_of(&self, job: JobId) -> u32 {
        self.jobs.get(&job).map_or(0, |job| job.agents.len() as u32)
    }

    fn order(&mut self, to: Option<AgentId>, order: Order) {
        self.actions.push(Action::Order(Addressed { to, order }));
    }

    fn say(&mut self, message: String) {
        self.actions.push(Action::Say(message));
    }

    fn after(&mut self, delay: Duration, timer: Timer) {
        self.timers.push((self.now + delay, timer));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timers.iter().map(|(due, _)| *due).min()
    }

    /// Tells the time, which must be done before anything else is told.
    pub fn advance(&mut self, now: Instant) {
        self.now = now;
        for (_, timer) in self.timers.extract_if(.., |(due, _)| *due <= now).collect::<Vec<_>>() {
            match timer {
                Timer::Timeout => self.time_out(),
                Timer::Recruits => self.check_recruits(),
                Timer::Inquiry(round) => self.conclude_inquiry(round),
                Timer::End(message) if !self.ending => self.fail(1, message),
                Timer::End(_) => {}
                Timer::Loss(agent, cause) if !self.ending => self.lose(agent, &cause),
                Timer::Loss(..) => {}
                Timer::Kill => self.kill_all(),
                Timer::GiveUp => self.give_up(),
            }
        }
    }

    pub fn take(&mut self, Signed { from, report }: Signed) {
        match report {
            Report::Ready(shape) => self.welcome(from, shape),
            Report::StarterFailed(agents, cause) => self.starter_failed(from, &agents, &cause),
            // When one agent cannot start, a scheduler kills the others, and only then says why.
            Report::Lost(agent, cause) if self.is_recruiting() && !self.cluster.is_ssh() => {
                self.after(self.options.host_timeout / 5, Timer::Loss(agent, cause))
            }
            Report::Lost(agent, cause) => self.lose(agent, &cause),
            Report::Interrupted(signal) => self.interrupted(from, signal),
            Report::Started(job, outcome) => self.started(from, job, outcome),
            Report::Joined(job) => self.joined(job),
            Report::Tolerant => self.options.tolerates_faults = true,
            Report::Fence { job, values } => {
                self.jobs.entry(job).and_modify(|job| job.values.extend(values));
                self.order(None, Order::Release(job));
            }
            Report::Get { job, key } => {
                let value = self.jobs.get(&job).and_then(|job| job.values.get(&key)).cloned();
                self.order(None, Order::Value { job, key, value });
            }
            Report::Ask(rank, question) => self.answer(from, rank, question),
            Report::Abort(status) => self.end(status),
            Report::Exited(rank, fate, phase) => self.exited(from, rank, fate, phase),
            Report::Done(job) => self.part_done(from, job),
            Report::Boards(round, readings) => self.add_readings(from, round, readings),
            Report::Note(text) => self.say(text),
            // These are for the relays, and for the parts of `mpiexec` that have I/O.
            Report::Vacant(_) | Report::Listening(_) | Report::Output(_) | Report::InputTaken => {}
        }
    }

    fn answer(&mut self, agent: AgentId, rank: RankId, question: Question) {
        let reply = match question {
            Question::Publish { service, .. } if self.names.contains_key(&service) => {
                "publish_result rc=1 msg=it%20is%20taken".into()
            }
            Question::Publish { service, port } => {
                self.names.insert(service, port);
                "publish_result rc=0".into()
            }
            Question::Lookup(service) => match self.names.get(&service) {
                Some(port) => format!("lookup_result rc=0 port={port}"),
                None => "lookup_result rc=1 msg=service_not_found".into(),
            },
            Question::Unpublish(service) => {
                format!("unpublish_result rc={}", u8::from(self.names.remove(&service).is_none()))
            }
            Question::Spawn(programs, values) => return self.spawn((agent, rank), programs, values),
        };
        self.order(Some(agent), Order::Answer(rank, reply));
    }
}
