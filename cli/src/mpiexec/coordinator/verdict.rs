//! Decides what ends the jobs, and with which status.
//!
//! The first failure gives the exit status. Ending is SIGTERM, and SIGKILL a second later.

use std::collections::BTreeSet;
use std::time::Duration;

use super::cluster::State;
use super::{Coordinator, TIMED_OUT, Timer};
use crate::mpiexec::protocol::{AgentId, Fate, JobId, Order, Phase, RankId};
use crate::mpiexec::signals::describe;

const GRACE: Duration = Duration::from_secs(1);

impl Coordinator {
    /// A signal that `mpiexec` has received.
    pub fn signal(&mut self, signal: i32) {
        let asks_for_end = matches!(signal, libc::SIGINT | libc::SIGTERM | libc::SIGHUP);
        self.hurried_since = self.hurried_since.or(asks_for_end.then_some(self.now));
        match signal {
            libc::SIGQUIT => self.begin_inquiry(None),
            crate::mpiexec::status::SIGNAL => self.begin_private_inquiry(),
            libc::SIGTTIN => {}
            libc::SIGTSTP => self.signal_all(libc::SIGSTOP),
            _ if asks_for_end && self.jobs.values().all(|job| job.pending.is_some()) => self.end(128 + signal as u8),
            _ if asks_for_end && self.sent.contains(&signal) => self.kill_all(),
            _ => self.signal_all(signal),
        }
    }

    fn signal_all(&mut self, signal: i32) {
        if !self.sent.contains(&signal) {
            self.sent.push(signal);
        }
        self.order(None, Order::Signal(signal));
    }

    pub(super) fn kill_all(&mut self) {
        if !self.sent.contains(&libc::SIGKILL) {
            self.sent.push(libc::SIGKILL);
        }
        if !self.timers.iter().any(|(_, timer)| matches!(timer, Timer::GiveUp)) {
            self.after(self.options.host_timeout / 2, Timer::GiveUp);
        }
        Vec::from_iter(self.jobs.keys().copied()).into_iter().for_each(|job| self.order(None, Order::Kill(job)));
    }

    pub(super) fn give_up(&mut self) {
        let silent = BTreeSet::from_iter(std::mem::take(&mut self.jobs).into_values().flat_map(|job| job.active));
        if !silent.is_empty() {
            let hosts = self.cluster.list(&Vec::from_iter(silent));
            self.say(format!("no word has come from {hosts} that the ranks there have ended"));
            self.end(1);
        }
    }

    pub(super) fn time_out(&mut self) {
        self.hurried_since.get_or_insert(self.now);
        if self.jobs.is_empty() {
            // Only the output was still on its way.
            self.status.get_or_insert(TIMED_OUT);
        } else if !self.ending {
            self.begin_inquiry(Some(TIMED_OUT));
        }
    }

    /// Ends all jobs. An earlier failure keeps its status.
    pub fn end(&mut self, status: u8) {
        self.status.get_or_insert(status);
        if !std::mem::replace(&mut self.ending, true) {
            self.jobs.retain(|_, job| job.pending.is_none());
            self.signal_all(libc::SIGTERM);
            self.after(GRACE, Timer::Kill);
        }
    }

    /// Ends all jobs, and says why unless they are ending already.
    pub fn fail(&mut self, status: u8, message: String) {
        if !self.ending {
            self.say(message);
        }
        self.end(status);
    }

    /// It counts as sent to `mpiexec`, but only once: a scheduler tells all agents, and lets the ranks save their work.
    pub(super) fn interrupted(&mut self, agent: AgentId, signal: u8) {
        if !self.sent.contains(&signal.into()) {
            self.say(format!("the agent on {} has got {}", self.cluster.name_of(agent), describe(signal.into())));
            self.signal(signal.into());
        }
    }

    /// It is news even while the jobs are ending, since the ranks may have noticed the loss first.
    pub(super) fn lose(&mut self, agent: AgentId, cause: &str) {
        if self.cluster.state_of(agent).is_none_or(|state| matches!(state, State::Gone(_))) {
            return;
        }
        let message = format!("lost the host {}: {cause}", self.cluster.name_of(agent));
        let gone = self.cluster.drop_subtrees(&[agent], &message);
        if self.options.tolerates_faults && !self.ending {
            self.tolerate_loss(&gone, &message);
        } else {
            // A scheduler kills all agents once one has died.
            if !std::mem::replace(&mut self.has_lost_a_host, true) || self.cluster.is_ssh() {
                self.say(message);
            }
            self.end(1);
        }
        for job in Vec::from_iter(self.jobs.keys().copied()) {
            gone.iter().for_each(|agent| self.part_done(*agent, job));
        }
    }

    pub(super) fn name_of(&self, rank: RankId) -> String {
        let agent = self.jobs.get(&rank.job).and_then(|job| job.agents.get(rank.number as usize));
        format!("{rank} on {}", agent.map_or("an unknown host", |agent| self.cluster.name_of(*agent)))
    }

    pub(super) fn joined(&mut self, id: JobId) {
        self.jobs.entry(id).and_modify(|job| job.uses_mpi = true);
        self.check_complete(id);
    }

    /// Ends a job whose ranks would wait for ever for one that never joined.
    fn check_complete(&mut self, id: JobId) {
        if let Some(number) = self.jobs.get(&id).filter(|job| job.uses_mpi && !job.abandoned).and_then(|job| job.absent)
        {
            let name = self.name_of(RankId { job: id, number });
            self.fail(1, format!("{name} exited without calling MPI_Init, which other ranks have called"));
        }
    }

    /// Gives the other ranks a moment to finish.
    fn end_soon(&mut self, message: String) {
        if !self.timers.iter().any(|(_, timer)| matches!(timer, Timer::End(_))) {
            self.after(GRACE, Timer::End(message));
        }
    }

    pub(super) fn exited(&mut self, agent: AgentId, rank: RankId, fate: Fate, phase: Phase) {
        let Some(job) = self.jobs.get_mut(&rank.job).filter(|job| !job.abandoned) else { return };
        job.exited.extend(self.options.tolerates_faults.then_some(rank.number));
        self.cluster.count_ranks(agent, -1);
        if self.tolerate_exit(rank, fate, phase) {
            return;
        }
        match (fate, phase) {
            (Fate::Killed(signal), _) if self.sent.contains(&signal.into()) => {
                self.status.get_or_insert(signal.saturating_add(128));
                if !self.ending {
                    self.end_soon(format!("{} was ended by {}", self.name_of(rank), describe(signal.into())));
                }
            }
            // It is news even now, since a peer may notice the death and abort before we do.
            (Fate::Killed(signal), _) => {
                self.say(format!("{} was killed by {}", self.name_of(rank), describe(signal.into())));
                self.end(signal.saturating_add(128));
            }
            _ if self.ending => {}
            (Fate::Exited(code), Phase::Joined) => {
                let name = self.name_of(rank);
                self.fail(code.max(1), format!("{name} exited with status {code} without calling MPI_Finalize"));
            }
            (Fate::Exited(code), phase) => {
                self.status = self.status.or((code != 0).then_some(code));
                if phase == Phase::Started {
                    self.jobs.entry(rank.job).and_modify(|job| _ = job.absent.get_or_insert(rank.number));
                    self.check_complete(rank.job);
                    if code != 0 {
                        self.end_soon(format!("{} exited with status {code}", self.name_of(rank)));
                    }
                }
            }
        }
    }
}
