//! What each agent does with the messages that pass through it, without any I/O.
//!
//! Orders go only to the branches that they concern. A fence goes up once, when the whole subtree has entered it. A key
//! is asked for once, and its value is kept until the next fence.

use std::collections::{BTreeSet, HashMap};

use super::{Tree, Way};
use crate::mpiexec::protocol::{Addressed, AgentId, JobId, Order, Report, Signed, Values};

/// The part of one job that is in this agent's subtree.
#[derive(Default)]
struct Branch {
    ways: BTreeSet<Way>,
    /// Those that still have ranks, and which of them are in the fence.
    occupied: BTreeSet<Way>,
    in_fence: BTreeSet<Way>,
    fresh: Values,
    known: HashMap<String, String>,
    asked: HashMap<String, BTreeSet<Way>>,
}

impl Branch {
    fn full_fence(&mut self, job: JobId) -> Option<Report> {
        (self.in_fence.len() == self.occupied.len()).then(|| {
            self.in_fence.clear();
            Report::Fence { job, values: std::mem::take(&mut self.fresh) }
        })
    }

    fn vacate(&mut self, job: JobId, way: Way) -> Option<Report> {
        self.occupied.take(&way)?;
        self.in_fence.remove(&way);
        if self.occupied.is_empty() { Some(Report::Vacant(job)) } else { self.full_fence(job) }
    }
}

pub struct Relay {
    me: AgentId,
    tree: Tree,
    branches: HashMap<JobId, Branch>,
    /// For the parent.
    pub up: Vec<Signed>,
    /// For this agent, for one child, or with no way for this agent and all its children.
    pub down: Vec<(Option<Way>, Addressed)>,
}

impl Relay {
    pub fn new(me: AgentId, tree: Tree) -> Self {
        Self { me, tree, branches: HashMap::new(), up: Vec::new(), down: Vec::new() }
    }

    fn pass(&mut self, ways: impl IntoIterator<Item = Way>, order: &Order) {
        self.down.extend(ways.into_iter().map(|way| (Some(way), Addressed { to: None, order: order.clone() })));
    }

    pub fn order(&mut self, message: Addressed) {
        if let Some(agent) = message.to {
            return self.down.extend(self.tree.way(self.me, agent).map(|way| (Some(way), message)));
        }
        let ways = match &message.order {
            Order::Launch(launch) => {
                let branch = self.branches.entry(launch.job).insert_entry(Branch::default()).into_mut();
                branch.ways.extend(launch.map.runs().filter_map(|(agent, _)| self.tree.way(self.me, agent)));
                branch.occupied.clone_from(&branch.ways);
                Some(branch.ways.clone())
            }
            Order::Release(job) => self.branches.get_mut(job).map(|branch| {
                branch.known.clear();
                branch.ways.clone()
            }),
            Order::Value { job, key, value } => self.branches.get_mut(job).and_then(|branch| {
                branch.known.extend(value.clone().map(|value| (key.clone(), value)));
                branch.asked.remove(key)
            }),
            Order::Kill(job) => self.branches.get(job).map(|branch| branch.ways.clone()),
            Order::Forget(job) => self.branches.remove(job).map(|branch| branch.ways),
            _ => return self.down.push((None, message)),
        };
        self.pass(ways.unwrap_or_default(), &message.order);
    }

    pub fn report(&mut self, way: Way, message: Signed) {
        let report = match message.report {
            Report::Fence { job, mut values } => {
                let Some(branch) = self.branches.get_mut(&job).filter(|it| it.occupied.contains(&way)) else { return };
                branch.fresh.append(&mut values);
                branch.in_fence.insert(way);
                let Some(fence) = branch.full_fence(job) else { return };
                fence
            }
            Report::Vacant(job) => {
                let Some(news) = self.branches.get_mut(&job).and_then(|branch| branch.vacate(job, way)) else { return };
                news
            }
            // The last rank of a host may die, which ends the host's part before the rank is declared dead.
            Report::Done(job) if way == Way::Here => {
                let report = self.branches.get_mut(&job).and_then(|branch| branch.vacate(job, way));
                return self
                    .up
                    .extend(report.map(|report| Signed { from: self.me, report }).into_iter().chain([message]));
            }
            Report::Lost(child, _) if way == Way::Here => {
                self.up.push(message);
                let news = self.branches.iter_mut().filter_map(|(job, branch)| branch.vacate(*job, Way::Child(child)));
                return self.up.extend(news.map(|report| Signed { from: self.me, report }));
            }
            Report::Get { job, key } => {
                let Some(branch) = self.branches.get_mut(&job) else { return };
                if let Some(value) = branch.known.get(&key).cloned() {
                    return self.pass([way], &Order::Value { job, key, value: Some(value) });
                }
                let askers = branch.asked.entry(key.clone()).or_default();
                if !askers.insert(way) || askers.len() > 1 {
                    return;
                }
                Report::Get { job, key }
            }
            _ => return self.up.push(message),
        };
        self.up.push(Signed { from: self.me, report });
    }
}
