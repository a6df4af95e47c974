//! The hosts that jobs may use, and their agents. A host gets its agent when the first rank is placed on it.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, ensure};

use crate::mpiexec::binding::Shape;
use crate::mpiexec::hosts::placement::{Seat, Walk};
use crate::mpiexec::hosts::rankfile::{RankFile, Target};
use crate::mpiexec::hosts::{Host, ThisHost};
use crate::mpiexec::options::Program;
use crate::mpiexec::protocol::{Addressed, AgentId, Order, Recruit};
use crate::mpiexec::text::MOST;
use crate::mpiexec::tree::Tree;
use crate::mpiexec::tree::starter::{Method, Tool};

/// The index of the host of the head.
const THIS_HOST: usize = 0;

/// What `mpiexec` has found around itself.
#[derive(Default)]
pub struct Site {
    pub this_host: ThisHost,
    /// Its other names, in lower case.
    pub aliases: Vec<String>,
    /// The cores that it has for ranks.
    pub cores: u32,
    /// For programs that name none. If it is empty, they run on this host.
    pub hosts: Vec<Host>,
    /// How to reach other hosts. With none, every name means this host.
    pub method: Option<Method>,
    /// The hosts that get their agent from the scheduler, even if one of them is this host.
    pub in_step: HashSet<String>,
    pub places: HashMap<String, u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// Its parent has yet to call.
    Waiting,
    Starting,
    Ready,
    /// For this cause.
    Gone(String),
}

struct Member {
    host: usize,
    state: State,
    shape: Shape,
    /// The children that wait for it.
    waiting: Vec<AgentId>,
}

pub struct Cluster {
    pub site: Site,
    tree: Tree,
    /// The name of each host, and its agent.
    hosts: Vec<(String, Option<AgentId>)>,
    by_name: HashMap<String, usize>,
    /// The job's list, as hosts and their slots.
    listed: Vec<(usize, u32)>,
    members: Vec<Member>,
    /// The agents that are waiting or starting.
    absent: usize,
    /// The ranks that each host runs.
    pub busy: HashMap<usize, u32>,
}

impl Cluster {
    pub fn new(mut site: Site, tree: Tree) -> Self {
        let named = std::mem::take(&mut site.hosts);
        let head = Member { host: THIS_HOST, state: State::Starting, shape: Shape::default(), waiting: Vec::new() };
        let hosts = vec![(site.this_host.name.clone(), Some(AgentId::HEAD))];
        let by_name =
            site.aliases.iter().filter(|_| site.in_step.is_empty()).map(|it| (it.clone(), THIS_HOST)).collect();
        let (listed, busy) = Default::default();
        let mut cluster = Self { site, tree, hosts, by_name, listed, members: vec![head], absent: 1, busy };
        cluster.listed = cluster.resolve(&named);
        cluster
    }

    pub fn name_of(&self, agent: AgentId) -> &str {
        self.members.get(agent.0 as usize).map_or("an unknown host", |member| &self.hosts[member.host].0)
    }

    pub fn state_of(&self, agent: AgentId) -> Option<&State> {
        self.members.get(agent.0 as usize).map(|member| &member.state)
    }

    pub fn agents(&self) -> impl Iterator<Item = AgentId> + use<> {
        (0..self.members.len() as u32).map(AgentId)
    }

    pub fn is_recruiting(&self) -> bool {
        self.absent > 0
    }

    pub fn has_other_hosts(&self) -> bool {
        self.hosts.len() > 1
    }

    fn is_this_host(&self, name: &str) -> bool {
        self.site.this_host.is_called(name) || self.site.aliases.iter().any(|alias| alias.eq_ignore_ascii_case(name))
    }

    fn index_of(&mut self, name: &str) -> usize {
        let is_local = self.site.method.is_none() || self.site.this_host.is_called(name);
        if is_local && !self.site.in_step.contains(name) {
            return THIS_HOST;
        }
        *self.by_name.entry(name.to_ascii_lowercase()).or_insert_with(|| {
            self.hosts.push((name.into(), None));
            self.hosts.len() - 1
        })
    }

    fn resolve(&mut self, list: &[Host]) -> Vec<(usize, u32)> {
        self.by_name.reserve(list.len());
        list.iter().map(|host| (self.index_of(&host.name), host.slots.unwrap_or(1))).collect()
    }

    /// A host that is named again gains slots.
    pub fn seats(&mut self, program: &Program) -> Vec<Seat> {
        let (mapping, binding) = (&program.mapping, &program.app.binding);
        let own = self.resolve(&program.hosts);
        let fallback = [(THIS_HOST, self.site.cores.max(1))];
        let list = [&own[..], &self.listed, &fallback].into_iter().find(|list| !list.is_empty()).unwrap_or_default();
        let (mut seats, mut places) = (Vec::<Seat>::new(), vec![None; self.hosts.len()]);
        for &(host, slots) in list {
            if mapping.avoids_this_host && (host == THIS_HOST || self.is_this_host(&self.hosts[host].0)) {
                continue;
            }
            let next = seats.len();
            let place = if mapping.walk == Walk::Entries { next } else { *places[host].get_or_insert(next) };
            if place == next {
                seats.push(Seat { host, slots: 0 });
            }
            let shape = self.hosts[host].1.map(|agent| self.members[agent.0 as usize].shape).unwrap_or_default();
            let by_unit =
                binding.per_unit.zip(binding.map_by).map(|(each, unit)| each.saturating_mul(shape.count(unit)));
            let listed = if mapping.walk == Walk::Entries { 1 } else { seats[place].slots + slots };
            seats[place].slots = mapping.per_host.or(by_unit).unwrap_or(listed).clamp(1, MOST);
        }
        seats
    }

    pub fn name_of_seat(&self, seat: Seat) -> &str {
        &self.hosts[seat.host].0
    }

    /// The host of each rank, and the rank after each program's last. Nothing is reserved yet.
    ///
    /// A host whose shape is not known counts as having one of each unit. So a job needs no host later that it does
    /// not seem to need before its agents have called.
    pub fn place(&mut self, programs: &[Program], rank_file: Option<&RankFile>) -> Result<(Vec<usize>, Vec<u32>)> {
        let (mut hosts, mut ends, mut busy) = (Vec::new(), Vec::new(), self.busy.clone());
        for program in programs {
            let seats = self.seats(program);
            let is_alone = programs.len() == 1;
            let is_counted = program.mapping.per_host.is_some() || program.app.binding.per_unit.is_some();
            let fills = is_alone && (is_counted || !self.listed.is_empty());
            let count = match (program.count, rank_file) {
                (Some(count), _) => count as usize,
                (None, Some(file)) if is_alone => file.len(),
                (None, _) if fills => seats.iter().map(|seat| seat.slots as usize).sum(),
                (None, _) => 1,
            };
            ensure!(hosts.len() + count <= MOST as usize, "there are too many ranks");
            let Some(file) = rank_file else {
                hosts.extend(program.mapping.place(count, &seats, &mut busy)?);
                ends.push(hosts.len() as u32);
                continue;
            };
            for rank in hosts.len()..hosts.len() + count {
                hosts.push(
                    match &file.get(rank).with_context(|| format!("the rank file does not place rank {rank}"))?.0 {
                        Target::Named(name) => self.index_of(name),
                        Target::Nth(index) => {
                            let missing =
                                || format!("the rank file names +n{index}, but there are {} hosts", seats.len());
                            seats.get(*index).with_context(missing)?.host
                        }
                    },
                );
            }
            ends.push(hosts.len() as u32);
        }
        Ok((hosts, ends))
    }

    /// The agent of each of these hosts, and the orders that start those that are new.
    pub fn enlist(&mut self, hosts: &[usize]) -> (Vec<AgentId>, Vec<Addressed>) {
        let first_new = self.members.len() as u32;
        let agent_of = |&host: &usize| {
            *self.hosts[host].1.get_or_insert_with(|| {
                self.members.push(Member { host, state: State::Waiting, shape: Shape::default(), waiting: Vec::new() });
                self.absent += 1;
                AgentId(self.members.len() as u32 - 1)
            })
        };
        let agents = hosts.iter().map(agent_of).collect();
        let (mut by_parent, mut new) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for agent in (first_new..self.members.len() as u32).map(AgentId) {
            let parent = self.tree.parent(agent).expect("only the head has no parent");
            match self.members[parent.0 as usize].state.clone() {
                State::Gone(cause) => {
                    self.set_state(agent, State::Gone(cause));
                    continue;
                }
                State::Ready => by_parent.entry(parent).or_default().push(agent),
                _ => self.members[parent.0 as usize].waiting.push(agent),
            }
            new.push(agent);
        }
        let mut orders = Vec::from_iter((!self.is_ssh()).then(|| self.recruit(AgentId::HEAD, &new)).flatten());
        orders.extend(by_parent.into_iter().filter_map(|(parent, children)| self.adopt(parent, &children)));
        (agents, orders)
    }

    /// With ssh each agent starts its own children. A scheduler's tool may work only on the first host.
    pub fn is_ssh(&self) -> bool {
        self.site.method.as_ref().is_none_or(|method| method.tool == Tool::Ssh)
    }

    fn recruit(&mut self, starter: AgentId, agents: &[AgentId]) -> Option<Addressed> {
        let method = self.site.method.clone().filter(|_| !agents.is_empty())?;
        let recruit = |&agent: &AgentId| {
            self.set_state(agent, State::Starting);
            let host = self.name_of(agent).to_owned();
            Recruit { agent, place: self.site.places.get(&host).copied(), host }
        };
        Some(Addressed { to: Some(starter), order: Order::Recruit(method, agents.iter().map(recruit).collect()) })
    }

    /// The order that makes a parent ready for these children.
    fn adopt(&mut self, parent: AgentId, children: &[AgentId]) -> Option<Addressed> {
        if self.is_ssh() {
            return self.recruit(parent, children);
        }
        (!children.is_empty() && parent != AgentId::HEAD)
            .then_some(Addressed { to: Some(parent), order: Order::Listen })
    }

    pub fn welcome(&mut self, agent: AgentId, shape: Shape) -> Option<Addressed> {
        let member = self.members.get_mut(agent.0 as usize).filter(|member| member.state == State::Starting)?;
        member.shape = shape;
        let children = std::mem::take(&mut member.waiting);
        self.set_state(agent, State::Ready);
        self.adopt(agent, &children)
    }

    fn set_state(&mut self, agent: AgentId, state: State) {
        let is_absent = |state: &State| usize::from(matches!(state, State::Waiting | State::Starting));
        let member = &mut self.members[agent.0 as usize];
        self.absent = self.absent + is_absent(&state) - is_absent(&member.state);
        member.state = state;
    }

    /// Gives up on these agents and on all below them, and returns those that had not been given up before.
    pub fn drop_subtrees(&mut self, roots: &[AgentId], cause: &str) -> Vec<AgentId> {
        let mut is_doomed = vec![false; self.members.len()];
        roots.iter().filter_map(|root| is_doomed.get_mut(root.0 as usize).map(|it| *it = true)).for_each(drop);
        let mut dropped = Vec::new();
        for agent in self.agents() {
            let index = agent.0 as usize;
            is_doomed[index] |= self.tree.parent(agent).is_some_and(|parent| is_doomed[parent.0 as usize]);
            if is_doomed[index] && !matches!(self.members[index].state, State::Gone(_)) {
                self.set_state(agent, State::Gone(cause.into()));
                dropped.push(agent);
            }
        }
        dropped
    }

    /// Takes the hosts of these agents off the job's list.
    pub fn unlist(&mut self, agents: &[AgentId]) {
        self.listed.retain(|(host, _)| self.hosts[*host].1.is_none_or(|agent| !agents.contains(&agent)));
    }

    /// Notes that ranks have begun or ended on an agent's host.
    pub fn count_ranks(&mut self, agent: AgentId, change: i32) {
        if let Some(member) = self.members.get(agent.0 as usize) {
            let busy = self.busy.entry(member.host).or_default();
            *busy = busy.saturating_add_signed(change);
        }
    }

    /// The names of some hosts, of which only the first few are spelt out.
    pub fn list(&self, agents: &[AgentId]) -> String {
        const SHOWN: usize = 8;
        let names = agents.iter().take(SHOWN).map(|agent| self.name_of(*agent)).collect::<Vec<_>>().join(", ");
        if agents.len() > SHOWN { format!("{names} and {} more", agents.len() - SHOWN) } else { names }
    }
}
