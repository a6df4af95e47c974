//! With fault tolerance, the death of a rank or the loss of a host is told to everybody, and ends nothing.
//!
//! Only the coordinator declares a rank dead, so that both sides of a partition cannot go on without each other.

use super::Coordinator;
use crate::mpiexec::protocol::{AgentId, Fate, JobId, Order, Phase, RankId};
use crate::mpiexec::signals::describe;

/// What decides the exit status of a job that may lose ranks.
#[derive(Default)]
pub struct Toll {
    pub has_survivor: bool,
    /// The status of the first death.
    first: Option<u8>,
}

impl Toll {
    pub fn status(&self) -> Option<u8> {
        self.first.filter(|_| !self.has_survivor)
    }
}

impl Coordinator {
    fn announce(&mut self, id: JobId, ranks: Vec<u32>, are_dead: bool) {
        if let Some(name) = self.jobs.get(&id).map(|job| job.name.clone()).filter(|_| !ranks.is_empty()) {
            self.order(None, Order::Gone { job: id, name, ranks, are_dead });
        }
    }

    /// Says whether it has dealt with the exit.
    pub(super) fn tolerate_exit(&mut self, rank: RankId, fate: Fate, phase: Phase) -> bool {
        let (status, cause) = match (fate, phase) {
            _ if !self.options.tolerates_faults || self.ending => return false,
            (Fate::Killed(signal), _) if self.sent.contains(&signal.into()) => return false,
            (Fate::Killed(signal), _) => {
                (signal.saturating_add(128), format!("was killed by {}", describe(signal.into())))
            }
            (Fate::Exited(_), Phase::Finalized) => {
                self.toll.has_survivor = true;
                // Within one job, the fence has told of it.
                self.announce(rank.job, Vec::from_iter((self.jobs_begun > 1).then_some(rank.number)), false);
                return false;
            }
            (Fate::Exited(0), Phase::Started) if !self.jobs[&rank.job].uses_mpi => {
                self.announce(rank.job, vec![rank.number], true);
                return true;
            }
            (Fate::Exited(code), Phase::Started) => (code.max(1), format!("exited with status {code} before MPI_Init")),
            (Fate::Exited(code), Phase::Joined) => {
                (code.max(1), format!("exited with status {code} without calling MPI_Finalize"))
            }
        };
        self.toll.first.get_or_insert(status);
        self.announce(rank.job, vec![rank.number], true);
        self.say(format!("{} {cause}; the job goes on without it", self.name_of(rank)));
        true
    }

    /// Declares the ranks of these agents dead. Their hosts get no more.
    pub(super) fn tolerate_loss(&mut self, gone: &[AgentId], message: &str) {
        self.toll.first.get_or_insert(1);
        self.cluster.unlist(gone);
        for id in Vec::from_iter(self.jobs.keys().copied()) {
            let Some(job) = self.jobs.get(&id) else { continue };
            let is_lost = |(number, agent): &(u32, &AgentId)| gone.contains(agent) && !job.exited.contains(number);
            let ranks = (0..).zip(&job.agents).filter(is_lost).map(|(number, _)| number).collect();
            self.announce(id, ranks, true);
            self.refuse_if_starting(id, gone, message);
        }
        self.say(format!("{message}; the job goes on without the ranks on {}", self.cluster.list(gone)));
    }
}
