//! The one event loop of `mpiexec`: it watches ranks, their output and signals, and decides when a job ends.
//!
//! The first failure gives the exit status. Ending a job is SIGTERM, and SIGKILL a second later.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use railmpi_runtime::hang::{self, Status};
use railmpi_runtime::pmi::Message;
use rustix::event::epoll;
use rustix::io::Errno;
use rustix::process::{self, Resource, Rlimit, WaitOptions, WaitStatus};
use slab::Slab;

use super::jobs::Job;
use super::options::{Options, Program};
use super::output::{Flow, Stream, say};
use super::signals::{self, Signals};
use super::start::Original;

const GRACE: Duration = Duration::from_secs(1);
const BETWEEN_READINGS: Duration = Duration::from_millis(250);
/// The exit status of `timeout(1)`.
const TIMED_OUT: u8 = 124;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Started,
    Joined,
    Finalized,
}

pub struct Rank {
    pub job: usize,
    number: u32,
    pub appnum: usize,
    /// Our parent, if we serve one, is a rank that is not our child.
    pub pid: Option<i32>,
    pub phase: Phase,
    pub pmi: Option<UnixStream>,
    pub input: Vec<u8>,
    /// The parts of a spawn request that have come so far.
    pub spawning: Vec<Message>,
}

impl Rank {
    pub fn new(job: usize, number: u32, appnum: usize, pid: Option<i32>, pmi: UnixStream) -> Self {
        Self {
            job,
            number,
            appnum,
            pid,
            phase: Phase::Started,
            pmi: Some(pmi),
            input: Vec::new(),
            spawning: Vec::new(),
        }
    }
}

pub enum Source {
    Signals,
    Rank(usize),
    Stream(usize),
}

enum Timer {
    Timeout,
    /// The second reading of the boards, with the first by job number, and the status to end with afterwards.
    Report(HashMap<u32, Vec<Status>>, Option<u8>),
    /// The other ranks' time to finish after one has failed outside MPI.
    End(String),
    Kill,
}

pub struct Supervisor {
    pub(super) options: Options,
    pub(super) original: Original,
    pub(super) allowed: Vec<usize>,
    pub(super) cores: u32,
    pub(super) jobs: Slab<Job>,
    pub(super) jobs_started: u32,
    pub(super) ranks: Slab<Rank>,
    pub(super) streams: Slab<Stream>,
    pub(super) names: HashMap<String, String>,
    pub(super) awaiting_parent: bool,
    pub(super) ending: bool,
    status: Option<u8>,
    /// The signals that we have sent. A death by one of them is no news.
    sent: Vec<i32>,
    timers: Vec<(Instant, Timer)>,
    signals: Signals,
    epoll: OwnedFd,
}

impl Supervisor {
    pub fn new(options: Options) -> Result<Self> {
        let signals = Signals::take_over().context("cannot take over signals")?;
        let open_files = process::getrlimit(Resource::Nofile);
        _ = process::setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files });
        let allowed = super::binding::allowed();
        let supervisor = Self {
            original: Original { mask: signals.original, open_files },
            cores: railmpi_runtime::host::quota().unwrap_or(u32::MAX).min(allowed.len() as u32),
            allowed,
            jobs: Slab::new(),
            jobs_started: 0,
            ranks: Slab::new(),
            streams: Slab::new(),
            names: HashMap::new(),
            awaiting_parent: false,
            ending: false,
            status: None,
            sent: Vec::new(),
            timers: options.timeout.map(|limit| (Instant::now() + limit, Timer::Timeout)).into_iter().collect(),
            options,
            signals,
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC).context("cannot create an epoll set")?,
        };
        supervisor.watch(&supervisor.signals, Source::Signals)?;
        Ok(supervisor)
    }

    pub fn run(mut self, programs: &[Program]) -> Result<u8> {
        self.start_job(programs)?;
        self.supervise()
    }

    /// Spawns for the process that started us. It shares the fate of those jobs, as it would under `mpiexec`.
    pub fn serve_parent(mut self) -> Result<u8> {
        let (parent, job) = (process::getppid(), self.add_job(1)?);
        self.add_rank(Rank::new(job, 0, 0, None, rustix::stdio::stdin().try_clone_to_owned()?.into()))?;
        self.awaiting_parent = true;
        let status = self.supervise()?;
        if let Some(parent) = parent.filter(|_| self.awaiting_parent && process::getppid() == parent) {
            signals::send(parent.as_raw_pid(), libc::SIGTERM);
        }
        Ok(status)
    }

    pub(super) fn watch(&self, fd: impl AsFd, source: Source) -> Result<()> {
        let data = match source {
            Source::Signals => 0,
            Source::Rank(key) => key << 2 | 1,
            Source::Stream(key) => key << 2 | 2,
        };
        epoll::add(&self.epoll, fd, epoll::EventData::new_u64(data as u64), epoll::EventFlags::IN)
            .context("cannot watch a rank")
    }

    pub(super) fn add_rank(&mut self, rank: Rank) -> Result<()> {
        let key = self.ranks.insert(rank);
        self.ranks[key].pmi.iter().try_for_each(|socket| self.watch(socket, Source::Rank(key)))
    }

    pub(super) fn disconnect(&mut self, key: usize) {
        if let Some(socket) = self.ranks[key].pmi.take() {
            _ = epoll::delete(&self.epoll, socket);
        }
        if self.ranks[key].pid.is_none() && std::mem::take(&mut self.awaiting_parent) {
            self.end(1);
        }
    }

    fn supervise(&mut self) -> Result<u8> {
        let mut events = Vec::with_capacity(256);
        while self.jobs.iter().any(|(_, job)| job.running > 0) || self.awaiting_parent && !self.ending {
            let prompts = self.streams.iter().filter_map(|(_, stream)| stream.due);
            let next = self.timers.iter().map(|(due, _)| *due).chain(prompts).min();
            let wait =
                next.and_then(|due| due.saturating_duration_since(Instant::now()).min(GRACE * 3600).try_into().ok());
            match epoll::wait(&self.epoll, rustix::buffer::spare_capacity(&mut events), wait.as_ref()) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error).context("cannot wait for the ranks"),
            }
            for data in events.drain(..).map(|event| event.data.u64() as usize) {
                match data & 3 {
                    0 => self.take_signals(),
                    1 => self.serve(data >> 2),
                    _ => _ = self.forward(data >> 2),
                }
            }
            if next.is_some() {
                self.expire(Instant::now());
            }
        }
        self.drain();
        self.streams.iter_mut().for_each(|(_, stream)| _ = stream.flush());
        Ok(self.status.unwrap_or(0))
    }

    /// Whether the stream may have more.
    fn forward(&mut self, key: usize) -> bool {
        let Some(stream) = self.streams.get_mut(key) else { return false };
        let flow = stream.forward().unwrap_or_else(|error| {
            if error != Errno::PIPE && !self.ending {
                say(format_args!("cannot write the ranks' output: {error}"));
            }
            self.end(if error == Errno::PIPE { 128 + libc::SIGPIPE as u8 } else { 1 });
            Flow::Ended
        });
        if flow == Flow::Ended {
            _ = epoll::delete(&self.epoll, self.streams.remove(key).source);
        }
        flow == Flow::More
    }

    /// Forwards what has been written so far. The bound is for writers that never pause.
    fn drain(&mut self) {
        for key in 0..self.streams.capacity() {
            _ = (0..256).all(|_| self.forward(key));
        }
    }

    fn expire(&mut self, now: Instant) {
        for (_, stream) in self.streams.iter_mut().filter(|(_, stream)| stream.due.is_some_and(|due| due <= now)) {
            _ = stream.flush();
        }
        for (_, timer) in self.timers.extract_if(.., |(due, _)| *due <= now).collect::<Vec<_>>() {
            match timer {
                Timer::Kill => self.signal_all(libc::SIGKILL),
                _ if self.ending => {}
                Timer::Timeout => self.after(BETWEEN_READINGS, Timer::Report(self.read_boards(), Some(TIMED_OUT))),
                Timer::Report(earlier, status) => self.report(&earlier, status),
                Timer::End(message) => self.fail(1, &message),
            }
        }
    }

    fn after(&mut self, delay: Duration, timer: Timer) {
        self.timers.push((Instant::now() + delay, timer));
    }

    fn read_boards(&self) -> HashMap<u32, Vec<Status>> {
        let mut boards = HashMap::new();
        for (_, rank) in self.ranks.iter().filter(|(_, rank)| rank.pid.is_some()) {
            let job = &self.jobs[rank.job];
            let board = boards.entry(job.number).or_insert_with(|| vec![Status::Exited; job.size as usize]);
            board[rank.number as usize] = job.board.read(rank.number);
        }
        boards
    }

    fn report(&mut self, earlier: &HashMap<u32, Vec<Status>>, status: Option<u8>) {
        let mut text =
            String::from(if status.is_some() { "the job has reached its timeout" } else { "the job goes on" });
        text += "; its ranks are:\n";
        for (number, later) in std::collections::BTreeMap::from_iter(self.read_boards()) {
            if number > 1 {
                text += &format!("and in spawned job {number}:\n");
            }
            text += &earlier.get(&number).map(|earlier| hang::explain(earlier, &later)).unwrap_or_default();
        }
        say(format_args!("{}", text.trim_end()));
        status.into_iter().for_each(|status| self.end(status));
    }

    fn take_signals(&mut self) {
        while let Some(signal) = self.signals.next() {
            match signal {
                libc::SIGCHLD => {
                    while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
                        self.exited(pid.as_raw_pid(), status);
                    }
                }
                libc::SIGQUIT => self.after(BETWEEN_READINGS, Timer::Report(self.read_boards(), None)),
                libc::SIGTTIN => {}
                libc::SIGTSTP => {
                    self.signal_all(libc::SIGSTOP);
                    signals::send(std::process::id() as i32, libc::SIGSTOP);
                }
                libc::SIGINT | libc::SIGTERM | libc::SIGHUP if self.sent.contains(&signal) => {
                    self.signal_all(libc::SIGKILL)
                }
                _ => self.signal_all(signal),
            }
        }
    }

    fn signal_all(&mut self, signal: i32) {
        if !self.sent.contains(&signal) {
            self.sent.push(signal);
        }
        self.jobs.iter().filter_map(|(_, job)| job.group).for_each(|group| signals::send(-group, signal));
        for (job, pid) in self.ranks.iter().filter_map(|(_, rank)| Some((&self.jobs[rank.job], rank.pid?))) {
            // Programs such as `timeout` leave their group.
            let group = process::getpgid(process::Pid::from_raw(pid)).ok().map(process::Pid::as_raw_pid);
            if group != job.group {
                signals::send(if group == Some(pid) { -pid } else { pid }, signal);
            }
        }
    }

    /// Ends all jobs. An earlier failure keeps its status.
    pub(super) fn end(&mut self, status: u8) {
        self.status.get_or_insert(status);
        if !std::mem::replace(&mut self.ending, true) {
            self.signal_all(libc::SIGTERM);
            self.after(GRACE, Timer::Kill);
        }
    }

    fn fail(&mut self, status: u8, message: &str) {
        self.drain();
        say(format_args!("{message}"));
        self.end(status);
    }

    /// Ends a job whose ranks would wait for ever for one that never joined.
    pub(super) fn check_complete(&mut self, job: usize) {
        let job = &self.jobs[job];
        if let Some(rank) = job.absent.filter(|_| job.uses_mpi && !job.abandoned && !self.ending) {
            self.fail(
                1,
                &format!("{} exited without calling MPI_Init, which other ranks have called", job.name_of(rank)),
            );
        }
    }

    fn exited(&mut self, pid: i32, status: WaitStatus) {
        let Some((key, _)) = self.ranks.iter().find(|(_, rank)| rank.pid == Some(pid)) else { return };
        // Its last words may be an abort or a finalize.
        self.serve(key);
        self.disconnect(key);
        let rank = self.ranks.remove(key);
        self.jobs[rank.job].running -= 1;
        if !self.jobs[rank.job].abandoned {
            self.judge(&rank, status);
        }
        if self.jobs[rank.job].running == 0 {
            self.jobs[rank.job].group.into_iter().for_each(|group| signals::send(-group, libc::SIGKILL));
            self.jobs.remove(rank.job);
        }
    }

    fn judge(&mut self, rank: &Rank, status: WaitStatus) {
        let name = self.jobs[rank.job].name_of(rank.number);
        let code = status.exit_status().unwrap_or(0) as u8;
        match (status.terminating_signal(), rank.phase) {
            (Some(signal), _) if self.sent.contains(&signal) => {
                self.status.get_or_insert(128 + signal as u8);
                self.after(GRACE, Timer::End(format!("{name} was ended by {}", signals::describe(signal))));
            }
            // It is news even now, since a peer may notice the death and abort before we do.
            (Some(signal), _) => {
                self.fail(128 + signal as u8, &format!("{name} was killed by {}", signals::describe(signal)))
            }
            _ if self.ending => {}
            (None, Phase::Joined) => {
                self.fail(code.max(1), &format!("{name} exited with status {code} without calling MPI_Finalize"));
            }
            (None, phase) => {
                self.status = self.status.or((code != 0).then_some(code));
                if phase == Phase::Started {
                    self.jobs[rank.job].absent.get_or_insert(rank.number);
                    self.check_complete(rank.job);
                    if code != 0 {
                        self.after(GRACE, Timer::End(format!("{name} exited with status {code}")));
                    }
                }
            }
        }
    }
}
