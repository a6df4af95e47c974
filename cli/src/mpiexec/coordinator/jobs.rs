//! The life of a job: it waits for its hosts' agents, is launched on all at once, and is forgotten when all are done.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use anyhow::{Result, ensure};
use railmpi_runtime::pmi::escape;

use super::cluster::State;
use super::{Action, Coordinator, Timer};
use crate::mpiexec::binding::{Policy, Shape};
use crate::mpiexec::hosts::list;
use crate::mpiexec::hosts::placement::{Map, Seat};
use crate::mpiexec::options::Program;
use crate::mpiexec::protocol::{AgentId, App, JobId, Launch, Order, RankId, Refusal, Spawn, Values};
use crate::mpiexec::text::ranges;
use crate::mpiexec::tree::random;

/// A rank that waits for the answer to its spawn, and its agent.
pub type Caller = (AgentId, RankId);

#[derive(Default)]
pub struct Job {
    /// What is to run, until it is launched.
    pub pending: Option<(Vec<Program>, Values)>,
    /// Before the launch, the agents that have yet to call. After it, those that have yet to start their ranks.
    awaited: BTreeSet<AgentId>,
    /// When an agent has last called.
    progress: Option<Instant>,
    caller: Option<Caller>,
    /// The agent of each rank.
    pub agents: Vec<AgentId>,
    /// The agents that are not done with it.
    pub active: BTreeSet<AgentId>,
    /// That of its key-value space.
    pub name: String,
    /// With fault tolerance, the ranks that are known to have ended.
    pub exited: BTreeSet<u32>,
    pub values: HashMap<String, String>,
    pub uses_mpi: bool,
    /// A rank that has exited without ever joining.
    pub absent: Option<u32>,
    /// Not all ranks could be started, and the end of the others is no failure.
    pub abandoned: bool,
}

impl Coordinator {
    pub(super) fn spawn(&mut self, caller: Caller, requests: Vec<Spawn>, values: Values) {
        let program = |Spawn { app, count, hosts }| {
            let (app, hosts) = (App { binding: Policy::default(), ..app }, hosts.as_deref().map(list::parse));
            Ok(Program { app, count: Some(count), hosts: hosts.transpose()?.unwrap_or_default(), ..Program::default() })
        };
        let programs = requests.into_iter().map(program).collect::<Result<Vec<_>>>();
        if let Err(error) = programs.and_then(|programs| self.begin_job(programs, Some(caller), values)) {
            self.answer_spawn(caller, Err(format!("{error:#}")));
        }
    }

    fn answer_spawn(&mut self, (agent, rank): Caller, outcome: Result<String, String>) {
        let reply =
            outcome.map_or_else(|cause| format!("rc=1 msg={}", escape(cause)), |name| format!("rc=0 kvsname={name}"));
        self.order(Some(agent), Order::Answer(rank, format!("spawn_result {reply}")));
    }

    pub(super) fn begin_job(&mut self, programs: Vec<Program>, caller: Option<Caller>, values: Values) -> Result<()> {
        ensure!(!self.ending, "the job is ending");
        let rank_file = self.options.rank_file.as_ref().filter(|_| caller.is_none());
        let (hosts, _) = self.cluster.place(&programs, rank_file)?;
        ensure!(!hosts.is_empty(), "no process is asked for");
        let (agents, orders) = self.cluster.enlist(&hosts);
        self.actions.extend(orders.into_iter().map(Action::Order));
        let awaited = agents.into_iter().filter(|agent| self.cluster.state_of(*agent) != Some(&State::Ready)).collect();
        self.jobs_begun += 1;
        let (id, pending) = (JobId(self.jobs_begun), Some((programs, values)));
        self.jobs.insert(id, Job { pending, awaited, caller, progress: Some(self.now), ..Job::default() });
        self.refuse_jobs_without_hosts();
        self.launch_if_ready(id);
        self.check_recruits();
        Ok(())
    }

    fn pending_jobs(&self) -> Vec<JobId> {
        self.jobs.iter().filter(|(_, job)| job.pending.is_some()).map(|(id, _)| *id).collect()
    }

    pub(super) fn welcome(&mut self, agent: AgentId, shape: Shape) {
        self.actions.extend(self.cluster.welcome(agent, shape).map(Action::Order));
        for id in self.pending_jobs() {
            self.jobs.entry(id).and_modify(|job| {
                job.awaited.remove(&agent);
                job.progress = Some(self.now);
            });
            self.launch_if_ready(id);
        }
    }

    /// Gives up on the agents that are being started, once none has called for a long time.
    pub(super) fn check_recruits(&mut self) {
        // A scheduler may first have to wake its hosts, or to run their prologues.
        let patience = self.options.host_timeout * if self.cluster.is_ssh() { 2 } else { 12 };
        self.timers.retain(|(_, timer)| !matches!(timer, Timer::Recruits));
        let Some(latest) = self.pending_jobs().iter().filter_map(|id| self.jobs[id].progress).max() else { return };
        if self.now < latest + patience {
            return self.timers.push((latest + patience, Timer::Recruits));
        }
        let late =
            Vec::from_iter(self.cluster.agents().filter(|it| self.cluster.state_of(*it) == Some(&State::Starting)));
        let cause = format!("it has not called within {} s; --host-timeout gives more time", patience.as_secs());
        self.starter_failed(AgentId::HEAD, &late, &cause);
    }

    /// The end of a starter whose agents have all called is no failure: they have their own links.
    pub(super) fn starter_failed(&mut self, owner: AgentId, agents: &[AgentId], cause: &str) {
        let is_late = |agent: &AgentId| self.cluster.state_of(*agent) == Some(&State::Starting);
        let late = Vec::from_iter(agents.iter().copied().filter(is_late));
        if !late.is_empty() {
            let from = if owner == AgentId::HEAD { String::new() } else { format!(" from {}", self.host_of(owner)) };
            let cause = format!("cannot start the agent on {}{from}: {cause}", self.cluster.list(&late));
            self.cluster.drop_subtrees(&late, &cause);
            self.refuse_jobs_without_hosts();
        } else if !self.cluster.is_ssh() && self.has_lost_a_host {
            // The scheduler knows why, if it was a limit on time or memory.
            self.say(cause.into());
        }
    }

    fn refuse_jobs_without_hosts(&mut self) {
        for id in self.pending_jobs() {
            let mut states =
                self.jobs.get(&id).into_iter().flat_map(|job| &job.awaited).map(|it| self.cluster.state_of(*it));
            if let Some(cause) =
                states.find_map(|state| if let Some(State::Gone(it)) = state { Some(it) } else { None })
            {
                self.refuse(id, Refusal { status: 1, cause: cause.clone() });
            }
        }
    }

    /// Refuses a job that is still waiting for one of these agents.
    pub(super) fn refuse_if_starting(&mut self, id: JobId, gone: &[AgentId], cause: &str) {
        if self.jobs.get(&id).is_some_and(|job| gone.iter().any(|agent| job.awaited.contains(agent))) {
            self.refuse(id, Refusal { status: 1, cause: cause.into() });
        }
    }

    /// A spawn that fails is an error for its caller, and no more.
    fn refuse(&mut self, id: JobId, Refusal { status, cause }: Refusal) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| !job.abandoned) else { return };
        job.abandoned = true;
        let (caller, is_launched) = (job.caller.take(), job.pending.is_none());
        if is_launched {
            self.order(None, Order::Kill(id));
        } else {
            self.jobs.remove(&id);
        }
        match caller {
            Some(caller) => self.answer_spawn(caller, Err(cause)),
            None => self.fail(status, cause),
        }
    }

    fn launch_if_ready(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.awaited.is_empty()) else { return };
        let Some((programs, values)) = job.pending.clone() else { return };
        let rank_file = self.options.rank_file.as_ref().filter(|_| id == JobId::FIRST);
        let slots = rank_file.into_iter().flatten().map(|(_, slot)| slot.clone()).collect();
        let (hosts, ends) = match self.cluster.place(&programs, rank_file) {
            Ok(placement) => placement,
            Err(error) => return self.refuse(id, Refusal { status: 1, cause: format!("{error:#}") }),
        };
        // Another job may have taken slots in the meantime.
        let (agents, orders) = self.cluster.enlist(&hosts);
        self.actions.extend(orders.into_iter().map(Action::Order));
        let active = BTreeSet::from_iter(agents.iter().copied());
        job.awaited.extend(active.iter().filter(|agent| self.cluster.state_of(**agent) != Some(&State::Ready)));
        if !job.awaited.is_empty() {
            return self.refuse_jobs_without_hosts();
        }
        agents.iter().for_each(|agent| self.cluster.count_ranks(*agent, 1));
        let (map, is_local) = (Map::new(&agents), active.last() == Some(&AgentId::HEAD));
        (job.pending, job.awaited, job.active, job.agents) = (None, active.clone(), active, agents);
        job.name = format!("railmpi-{}-{}", std::process::id(), hex::encode(random::<8>()));
        let name = job.name.clone();
        self.display(id, &programs);
        let launch = Launch {
            job: id,
            name,
            map,
            apps: programs.into_iter().map(|program| program.app).zip(ends).collect(),
            inherited: if is_local { Vec::new() } else { self.inherited.clone() },
            slots,
            values,
            universe: self.universe(),
            other_hosts: self.cluster.has_other_hosts(),
            stdin: self.options.stdin.filter(|_| id == JobId::FIRST),
            report_bindings: self.options.report_bindings,
        };
        self.order(None, Order::Launch(Box::new(launch)));
    }

    fn universe(&mut self) -> Option<u32> {
        let slots = |seats: Vec<Seat>| seats.iter().fold(0u32, |sum, seat| sum.saturating_add(seat.slots));
        let system = self.options.universe_is_system.then(|| slots(self.cluster.seats(&Program::default())));
        system.or(self.options.universe)
    }

    /// The ranks of each of a job's agents.
    pub(super) fn ranks_by_agent(&self, id: JobId) -> BTreeMap<AgentId, Vec<u32>> {
        let mut ranks = BTreeMap::<_, Vec<_>>::new();
        (0..).zip(&self.jobs[&id].agents).for_each(|(rank, agent)| ranks.entry(*agent).or_default().push(rank));
        ranks
    }

    fn display(&mut self, id: JobId, programs: &[Program]) {
        let mut text = String::new();
        if self.options.display_hosts && id == JobId::FIRST {
            text += "the hosts are:\n";
            for seat in self.cluster.seats(&programs[0]) {
                text += &format!("  {} slots={}\n", self.cluster.name_of_seat(seat), seat.slots);
            }
        }
        if self.options.display_map {
            text += &format!("the map of job {} is:\n", id.0);
            for (agent, ranks) in self.ranks_by_agent(id) {
                let plural = if ranks.len() == 1 { "" } else { "s" };
                text += &format!("  {}: rank{plural} {}\n", self.cluster.name_of(agent), ranges(&ranks));
            }
        }
        self.actions.extend((!text.is_empty()).then_some(Action::Show(text)));
    }

    pub(super) fn started(&mut self, agent: AgentId, id: JobId, outcome: Result<(), Refusal>) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.pending.is_none()) else { return };
        if let Err(Refusal { status, cause }) = outcome {
            let is_plain = agent == AgentId::HEAD && job.active.len() == 1;
            let place = if is_plain { String::new() } else { format!("on {}: ", self.cluster.name_of(agent)) };
            return self.refuse(id, Refusal { status, cause: place + &cause });
        }
        job.awaited.remove(&agent);
        if let Some(caller) = job.caller.take_if(|_| job.awaited.is_empty()) {
            let name = job.name.clone();
            self.answer_spawn(caller, Ok(name));
        }
    }

    pub(super) fn part_done(&mut self, agent: AgentId, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        if job.active.remove(&agent) && job.active.is_empty() {
            // The ranks of an abandoned job have kept their slots, since not all of them ever exit.
            let agents = self.jobs.remove(&id).filter(|job| job.abandoned).map(|job| job.agents);
            agents.into_iter().flatten().for_each(|agent| self.cluster.count_ranks(agent, -1));
            self.order(None, Order::Forget(id));
        }
    }
}
