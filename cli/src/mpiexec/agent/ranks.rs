//! The ranks of one host, from their start to the end of their output.
//!
//! The ranks of a job form one process group. It is killed once they have exited and their output has ended.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use anyhow::Result;
use railmpi_runtime::hang::Board;
use railmpi_runtime::launcher::Obituary;
use railmpi_runtime::pmi::Message;
use rustix::process::{Pid, getpgid};
use slab::Slab;

use super::input::Input;
use super::obituaries::Obituaries;
use super::process::{Lifeline, Original};
use super::streams::Streams;
use crate::mpiexec::binding::Topology;
use crate::mpiexec::poller::{Poller, earliest};
use crate::mpiexec::protocol::{AgentId, Fate, JobId, Launch, Order, Phase, RankId, Reading, Report, Values};
use crate::mpiexec::signals;

const BETWEEN_READINGS: Duration = Duration::from_millis(250);
/// After a job's last rank, its other processes may stay silent for this long, and go on writing for this long.
const LINGER: (Duration, Duration) = (Duration::from_secs(3), Duration::from_secs(15));
const LINGER_STEP: Duration = Duration::from_millis(250);

/// This host's part of a job.
pub struct Job {
    pub launch: Box<Launch>,
    pub running: u32,
    /// The ranks that the map gives this host.
    pub share: usize,
    pub group: Option<i32>,
    /// What the job has started with, and what this host's ranks have put.
    pub values: HashMap<String, String>,
    /// What they have put since the last fence.
    pub fresh: Values,
    pub in_fence: Vec<RankId>,
    /// Whether that fence has been reported.
    pub is_fenced: bool,
    /// Those that have finalized and exited, or have been declared dead. A fence does not wait for them.
    pub retired: HashSet<u32>,
    /// Who waits for the value of each key.
    pub asked: HashMap<String, Vec<RankId>>,
    pub joined: bool,
    pub board: Board,
    pub lifeline: Lifeline,
    pub linger: Linger,
}

impl Job {
    /// The report of a fence, if its last rank on this host has just entered it or retired.
    pub fn full_fence(&mut self, job: JobId) -> Option<Report> {
        let is_full = self.in_fence.len() + self.retired.len() == self.share;
        (is_full && !std::mem::replace(&mut self.is_fenced, true))
            .then(|| Report::Fence { job, values: std::mem::take(&mut self.fresh) })
    }

    fn retire(&mut self, rank: RankId) -> Option<Report> {
        self.retired.insert(rank.number).then_some(())?;
        self.in_fence.retain(|other| *other != rank);
        if self.retired.len() == self.share { Some(Report::Vacant(rank.job)) } else { self.full_fence(rank.job) }
    }
}

/// The wait for output that comes after the last rank. Time in which the reader holds it up does not count.
#[derive(Default)]
pub struct Linger {
    silent: Duration,
    total: Duration,
    bytes: u64,
    is_skipped: bool,
}

pub struct Rank {
    pub id: RankId,
    pub app: usize,
    /// An adopted rank is not our child.
    pub pid: Option<i32>,
    pub phase: Phase,
    pub pmi: Option<UnixStream>,
    pub input: Vec<u8>,
    /// The parts of a spawn request that have come so far.
    pub spawning: Vec<Message>,
}

pub struct Ranks {
    pub me: AgentId,
    pub poller: Poller,
    pub original: Original,
    pub topology: Topology,
    pub jobs: BTreeMap<JobId, Job>,
    pub ranks: Slab<Rank>,
    pub keys: HashMap<RankId, usize>,
    pub children: HashMap<i32, usize>,
    pub streams: Streams,
    pub input: Option<Input>,
    /// For ranks that have lost their descriptor, with its name.
    pub listener: Option<(UnixListener, String)>,
    pub callers: Slab<(UnixStream, Vec<u8>)>,
    pub adoptee: Option<UnixStream>,
    pub dropped_adoptee: bool,
    pub obituaries: Obituaries,
    /// The first readings of the boards, and when the second are due.
    readings: Vec<(Instant, u32, HashMap<RankId, String>)>,
    linger_step: Option<Instant>,
    pub reports: Vec<Report>,
}

impl Ranks {
    pub fn new(me: AgentId, poller: &Poller, original: Original) -> Result<Self> {
        Ok(Self {
            me,
            poller: poller.clone(),
            original,
            topology: Topology::of_this_host(),
            jobs: BTreeMap::new(),
            ranks: Slab::new(),
            keys: HashMap::new(),
            children: HashMap::new(),
            streams: Streams::new(poller)?,
            input: None,
            listener: None,
            callers: Slab::new(),
            adoptee: None,
            dropped_adoptee: false,
            obituaries: Obituaries::default(),
            readings: Vec::new(),
            linger_step: None,
            reports: Vec::new(),
        })
    }

    pub fn obey(&mut self, order: Order) {
        match order {
            Order::Launch(launch) => self.start(launch),
            Order::Release(job) => self.release(job),
            Order::Value { job, key, value } => self.pass_value(job, &key, value.as_deref()),
            Order::Answer(rank, reply) => self.reply(rank, &reply),
            Order::Signal(signal) => self.signal(None, signal),
            Order::Kill(job) => self.kill(job),
            Order::Gone { job, name, ranks, are_dead } => {
                self.obituaries.add(ranks.iter().map(|rank| Obituary::new(&name, *rank, are_dead)));
                let Some(part) = self.jobs.get_mut(&job) else { return };
                let own = part.launch.map.ranks_on(self.me).into_iter().filter(|number| ranks.contains(number));
                self.reports.extend(own.filter_map(|number| part.retire(RankId { job, number })));
            }
            Order::ReadBoards(round) => {
                let slots = self.read_boards().map(|(rank, _, slot)| (rank, slot)).collect();
                self.readings.push((Instant::now() + BETWEEN_READINGS, round, slots));
            }
            Order::Input(bytes) => {
                self.input.iter_mut().for_each(|input| input.take(&bytes));
                self.feed_input();
            }
            Order::Credit(bytes) => self.streams.credit(bytes),
            Order::Recruit(..) | Order::Listen | Order::Forget(_) => {}
        }
    }

    pub fn are_running(&self) -> bool {
        !self.children.is_empty()
    }

    /// Signals the ranks of one job or of all, and their children.
    fn signal(&mut self, only: Option<JobId>, signal: i32) {
        let is_meant = |job: JobId| only.is_none_or(|only| only == job);
        let groups = self.jobs.iter().filter(|(id, _)| is_meant(**id)).filter_map(|(_, job)| job.group);
        groups.for_each(|group| signals::send(-group, signal));
        for (_, rank) in self.ranks.iter().filter(|(_, rank)| is_meant(rank.id.job)) {
            let Some(pid) = rank.pid else { continue };
            // Programs such as `timeout` leave their group.
            let group = getpgid(Pid::from_raw(pid)).ok().map(Pid::as_raw_pid);
            if group != self.jobs[&rank.id.job].group {
                signals::send(if group == Some(pid) { -pid } else { pid }, signal);
            }
        }
    }

    fn kill(&mut self, id: JobId) {
        self.signal(Some(id), libc::SIGKILL);
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.linger.is_skipped = true;
        let adopted = self.keys.get(&RankId { job: id, number: 0 }).filter(|key| self.ranks[**key].pid.is_none());
        if let Some(&key) = adopted {
            self.dropped_adoptee = true;
            self.remove(key, Fate::Exited(0));
        }
        self.finish_if_done(id);
    }

    pub fn kill_all(&mut self) {
        Vec::from_iter(self.jobs.keys().copied()).into_iter().for_each(|job| self.kill(job));
    }

    /// Says whether the process was a rank.
    pub fn exited(&mut self, pid: i32, fate: Fate) -> bool {
        let Some(key) = self.children.remove(&pid) else { return false };
        // Its last words may be an abort or a finalize.
        self.serve(key);
        self.remove(key, fate);
        true
    }

    pub fn remove(&mut self, key: usize, fate: Fate) {
        let Rank { id, phase, pmi, .. } = self.ranks.remove(key);
        self.keys.remove(&id);
        pmi.into_iter().for_each(|socket| self.poller.unwatch(socket));
        // What is said about a failure must follow all that has led to it.
        let has_failed = fate != Fate::Exited(0) || phase == Phase::Joined;
        self.streams.drain(|rank| rank == id, has_failed, &mut self.reports);
        let retires = fate == Fate::Exited(0) && phase == Phase::Finalized;
        self.reports.push(Report::Exited(id, fate, phase));
        if let Some(job) = self.jobs.get_mut(&id.job).filter(|_| retires) {
            self.reports.extend(job.retire(id));
        }
        self.jobs.entry(id.job).and_modify(|job| job.running -= 1);
        self.finish_if_done(id.job);
    }

    pub fn finish_if_done(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id).filter(|job| job.running == 0) else { return };
        if self.streams.are_open(id) && !job.linger.is_skipped {
            self.linger_step.get_or_insert(Instant::now() + LINGER_STEP);
            return;
        }
        job.group.into_iter().for_each(|group| signals::send(-group, libc::SIGKILL));
        self.streams.close(id, &mut self.reports);
        self.jobs.remove(&id);
        self.reports.push(Report::Done(id));
    }

    fn finish_all_that_are_done(&mut self) {
        let ended = Vec::from_iter(self.jobs.iter().filter(|(_, job)| job.running == 0).map(|(id, _)| *id));
        ended.into_iter().for_each(|id| self.finish_if_done(id));
    }

    pub fn forward_output(&mut self) {
        self.streams.forward(&mut self.reports);
        if self.linger_step.is_some() {
            self.finish_all_that_are_done();
        }
    }

    pub fn feed_input(&mut self) {
        if self.input.as_mut().is_some_and(Input::feed) {
            self.reports.push(Report::InputTaken);
        }
    }

    fn read_boards(&self) -> impl Iterator<Item = (RankId, i32, String)> {
        let slot = |id: RankId| self.jobs[&id.job].board.slot(id.number);
        self.ranks.iter().filter_map(move |(_, rank)| Some((rank.id, rank.pid?, slot(rank.id))))
    }

    pub fn deadline(&self) -> Option<Instant> {
        earliest([
            self.streams.deadline(),
            self.readings.first().map(|(due, ..)| *due),
            self.linger_step,
            self.obituaries.retry,
        ])
    }

    pub fn expire(&mut self, now: Instant) {
        self.streams.expire(now, &mut self.reports);
        if self.obituaries.retry.is_some_and(|due| due <= now) {
            self.obituaries.deliver();
        }
        for (_, round, mut earlier) in self.readings.extract_if(.., |(due, ..)| *due <= now).collect::<Vec<_>>() {
            let pair =
                |(rank, pid, slot)| Reading { rank, pid, slots: [earlier.remove(&rank).unwrap_or_default(), slot] };
            let readings = self.read_boards().map(pair).collect();
            self.reports.push(Report::Boards(round, readings));
        }
        if self.linger_step.take_if(|due| *due <= now).is_some() {
            self.count_lingering();
            self.finish_all_that_are_done();
        }
    }

    fn count_lingering(&mut self) {
        for (id, Job { linger, .. }) in self.jobs.iter_mut().filter(|(_, job)| job.running == 0) {
            let (bytes, is_held_up) = (self.streams.bytes_read(*id), self.streams.are_paused());
            let has_written = std::mem::replace(&mut linger.bytes, bytes) != bytes;
            linger.silent = if has_written || is_held_up { Duration::ZERO } else { linger.silent + LINGER_STEP };
            linger.total += if is_held_up { Duration::ZERO } else { LINGER_STEP };
            linger.is_skipped |= linger.silent >= LINGER.0 || linger.total >= LINGER.1;
            if linger.total >= LINGER.1 {
                let host = railmpi_runtime::host::name();
                self.reports.push(Report::Note(format!("processes that the ranks on {host} left writing are killed")));
            }
        }
    }
}
