//! The hang report of all hosts. Each agent reads its boards twice, and the readings are explained together.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use railmpi_runtime::hang::{self, Status};

use super::cluster::State;
use super::{Action, Coordinator, Timer};
use crate::mpiexec::protocol::{AgentId, JobId, Order, RankId, Reading};
use crate::mpiexec::text::ranges;

const PATIENCE: Duration = Duration::from_secs(5);

pub struct Inquiry {
    awaited: BTreeSet<AgentId>,
    readings: BTreeMap<RankId, Reading>,
    /// What to end the jobs with afterwards.
    status: Option<u8>,
    /// Whether it is for `railmpi status`, and not for the job's output.
    is_private: bool,
}

impl Coordinator {
    pub(super) fn begin_inquiry(&mut self, status: Option<u8>) {
        self.inquiries_begun += 1;
        let round = self.inquiries_begun;
        let awaited = BTreeSet::from_iter(self.jobs.values().flat_map(|job| job.active.iter().copied()));
        self.after(if awaited.is_empty() { Duration::ZERO } else { PATIENCE }, Timer::Inquiry(round));
        self.inquiries.insert(round, Inquiry { awaited, readings: BTreeMap::new(), status, is_private: false });
        self.order(None, Order::ReadBoards(round));
    }

    pub(super) fn begin_private_inquiry(&mut self) {
        self.begin_inquiry(None);
        self.inquiries.entry(self.inquiries_begun).and_modify(|inquiry| inquiry.is_private = true);
    }

    pub(super) fn add_readings(&mut self, agent: AgentId, round: u32, readings: Vec<Reading>) {
        let Some(inquiry) = self.inquiries.get_mut(&round) else { return };
        inquiry.readings.extend(readings.into_iter().map(|reading| (reading.rank, reading)));
        if inquiry.awaited.remove(&agent) && inquiry.awaited.is_empty() {
            self.conclude_inquiry(round);
        }
    }

    pub(super) fn conclude_inquiry(&mut self, round: u32) {
        let Some(inquiry) = self.inquiries.remove(&round).filter(|_| !self.ending && !self.jobs.is_empty()) else {
            return;
        };
        let opening = if inquiry.status.is_some() { "the job has reached its timeout" } else { "the job goes on" };
        let mut text = format!("{opening}; its ranks are:\n");
        for (&id, job) in &self.jobs {
            if id != JobId::FIRST {
                text += &format!("and in spawned job {}:\n", id.0);
            }
            if job.pending.is_none() {
                text += &self.explain(id, &inquiry);
                continue;
            }
            let is_late = |agent: &AgentId| self.cluster.state_of(*agent) == Some(&State::Starting);
            let late = self.cluster.list(&Vec::from_iter(self.cluster.agents().filter(is_late)));
            text += &format!("  not yet started, for lack of the agent on {late}\n");
        }
        if inquiry.is_private {
            return self.actions.push(Action::Answer(text));
        }
        self.say(text.trim_end().into());
        inquiry.status.into_iter().for_each(|status| self.end(status));
    }

    fn explain(&self, id: JobId, inquiry: &Inquiry) -> String {
        let reading = |number| inquiry.readings.get(&RankId { job: id, number });
        let [earlier, later] = [0, 1].map(|moment| {
            let status = |(number, agent)| match reading(number) {
                Some(reading) if inquiry.is_private => Status::with_site(&reading.slots[moment]),
                Some(reading) => Status::from_slot(&reading.slots[moment]),
                // What a silent host's ranks do is not known, so they may yet release others.
                None if inquiry.awaited.contains(agent) => Status::Outside,
                None => Status::Exited,
            };
            Vec::from_iter((0..).zip(&self.jobs[&id].agents).map(status))
        });
        let mut text = hang::explain(&earlier, &later);
        for (agent, ranks) in self.ranks_by_agent(id) {
            let pids = ranks.iter().filter_map(|rank| Some(format!("rank {rank} is pid {}", reading(*rank)?.pid)));
            let (host, pids) = (self.cluster.name_of(agent), pids.collect::<Vec<_>>().join(", "));
            if inquiry.awaited.contains(&agent) {
                text += &format!("  on {host}, which does not answer: ranks {}\n", ranges(&ranks));
            } else if !pids.is_empty() {
                text += &format!("  on {host}: {pids}\n");
            }
        }
        text
    }
}
