//! Starts this host's ranks of a job: the first from the command line, and later ones for a spawn.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use railmpi_runtime::hang::Board;
use railmpi_runtime::{host, variables};

use super::environment::{self, Environment};
use super::input::{self, Input};
use super::process::{self, Lifeline, NotFound};
use super::ranks::{Job, Rank, Ranks};
use crate::mpiexec::poller::Source;
use crate::mpiexec::protocol::{AgentId, App, Channel, JobId, Launch, Phase, RankId, Refusal, Report};

/// What all of this host's ranks of one program share.
struct Prepared {
    path: PathBuf,
    folder: Option<PathBuf>,
    env: Environment,
}

fn prepare(app: &App, launch: &Launch, me: AgentId) -> Result<Prepared> {
    // We stay where we are if we can, since its name may no longer lead there.
    let folder = (app.wdir.is_some() || me != AgentId::HEAD)
        .then(|| Path::new(&app.base).join(app.wdir.as_deref().unwrap_or_default()).components().collect::<PathBuf>());
    if let Some(folder) = &folder {
        let advice = if app.wdir.is_some() { "" } else { "; name another with --wdir" };
        ensure!(folder.is_dir(), "the working directory {} does not exist{advice}", folder.display());
    }
    let inherited = if me == AgentId::HEAD || app.bare_environment { &[][..] } else { &launch.inherited };
    let mut env = environment::of_program(app, inherited);
    env.extend(folder.clone().map(|folder| ("PWD".into(), folder.into())));
    Ok(Prepared { path: process::locate(app, env.get(OsStr::new("PATH")))?, folder, env })
}

impl Ranks {
    pub fn start(&mut self, launch: Box<Launch>) {
        let id = launch.job;
        let outcome = self.add_job(launch).map_err(|error| Refusal {
            status: error.downcast_ref::<NotFound>().map_or(1, |_| 127),
            cause: format!("{error:#}"),
        });
        self.reports.push(Report::Started(id, outcome));
        if !self.jobs.contains_key(&id) {
            self.reports.push(Report::Done(id));
        }
        self.finish_if_done(id);
    }

    fn add_job(&mut self, launch: Box<Launch>) -> Result<()> {
        let (id, numbers) = (launch.job, launch.map.ranks_on(self.me));
        let mut values = HashMap::from_iter(launch.values.iter().cloned());
        values.insert("PMI_process_mapping".into(), launch.map.to_pmi());
        let job = Job {
            board: Board::new(launch.map.size()).context("cannot make the board for hang reports")?,
            lifeline: Lifeline::new().context("cannot make a pipe")?,
            launch: launch.clone(),
            running: 0,
            share: numbers.len(),
            group: None,
            values,
            fresh: Vec::new(),
            in_fence: Vec::new(),
            is_fenced: false,
            retired: Default::default(),
            asked: HashMap::new(),
            joined: false,
            linger: Default::default(),
        };
        self.jobs.insert(id, job);
        match self.adoptee.take() {
            Some(socket) => self.add_rank(RankId { job: id, number: 0 }, 0, None, socket),
            None => self.start_ranks(&launch, &numbers),
        }
    }

    fn add_rank(&mut self, id: RankId, app: usize, pid: Option<i32>, pmi: UnixStream) -> Result<()> {
        let key = self.ranks.vacant_key();
        let watched = self.poller.watch(&pmi, Source::Rank, key);
        let (input, spawning) = Default::default();
        self.ranks.insert(Rank { id, app, pid, phase: Phase::Started, pmi: Some(pmi), input, spawning });
        self.keys.insert(id, key);
        self.children.extend(pid.map(|pid| (pid, key)));
        self.jobs.entry(id.job).and_modify(|job| job.running += 1);
        watched
    }

    /// The processors of each rank. Each program's policy sees all ranks of the host, so that their shares differ.
    fn bind(&self, launch: &Launch, ranks: &[(u32, usize)]) -> Result<Vec<Option<Vec<usize>>>> {
        let (mut plans, mut all) = (HashMap::new(), Vec::new());
        for (place, &(number, app)) in ranks.iter().enumerate() {
            let policy = &launch.apps[app].0.binding;
            all.push(match launch.slots.get(number as usize) {
                _ if launch.job != JobId::FIRST => None,
                Some(Some(slot)) => Some(slot.processors(policy, &self.topology).context(format!("rank {number}"))?),
                _ => {
                    let plan = plans.remove(&app).map_or_else(|| policy.plan(ranks.len(), &self.topology), Ok)?;
                    plans.entry(app).or_insert(plan).as_ref().map(|plan| plan[place].clone())
                }
            });
        }
        Ok(all)
    }

    fn start_ranks(&mut self, launch: &Launch, numbers: &[u32]) -> Result<()> {
        let app_of = |number: u32| launch.apps.iter().position(|(_, end)| number < *end).map(|app| (number, app));
        let ranks = numbers.iter().copied().map(app_of).collect::<Option<Vec<_>>>().context("a rank has no program")?;
        let mut programs = HashMap::new();
        for app in BTreeSet::from_iter(ranks.iter().map(|(_, app)| *app)) {
            programs.insert(app, prepare(&launch.apps[app].0, launch, self.me)?);
        }
        let (bindings, listener) = (self.bind(launch, &ranks)?, self.listen()?);
        let allowed = self.topology.allowed.clone();
        let together = BTreeSet::from_iter(bindings.iter().flat_map(|cpus| cpus.as_ref().unwrap_or(&allowed))).len();
        let (together, size) = (host::quota().unwrap_or(u32::MAX).min(together as u32), launch.map.size());
        for (place, (&(number, app), cpus)) in ranks.iter().zip(&bindings).enumerate() {
            let (id, program, (description, _)) =
                (RankId { job: launch.job, number }, &programs[&app], &launch.apps[app]);
            let mut command = Command::new(&program.path);
            if description.wdir.is_none() && description.name.as_encoded_bytes().contains(&b'/') {
                command.arg0(&description.name);
            }
            command.args(&description.args).env_clear().envs(&program.env);
            program.folder.iter().for_each(|folder| _ = command.current_dir(folder));
            command.envs(environment::of_rank(launch, size, (number, place), ranks.len()));
            let first = app.checked_sub(1).map_or(0, |before| launch.apps[before].1);
            command.env(variables::PROGRAM_SIZE, (launch.apps[app].1 - first).to_string());
            command.env(variables::AGENT, &listener);
            command.env(variables::CORES, format!("{together},{}", cpus.as_ref().unwrap_or(&allowed).len()));
            command.stdin(if launch.stdin == Some(number) { self.open_input()? } else { Stdio::null() });
            if launch.report_bindings {
                let list = |cpus: &Vec<usize>| cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
                let place =
                    cpus.as_ref().map_or("not bound".into(), |cpus| format!("bound to processors {}", list(cpus)));
                self.reports.push(Report::Note(format!("{id} on {} is {place}", host::name())));
            }
            self.start_rank(id, app, command, cpus.as_deref())?;
        }
        Ok(())
    }

    fn start_rank(&mut self, id: RankId, app: usize, mut command: Command, cpus: Option<&[usize]>) -> Result<()> {
        let job = self.jobs.get_mut(&id.job).expect("the job has just been added");
        command.process_group(job.group.unwrap_or(0));
        command.env(variables::BOARD_FD, job.board.as_fd().as_raw_fd().to_string());
        let started = process::rank(command, cpus, [job.board.as_fd(), job.lifeline.theirs.as_fd()], self.original)?;
        if job.group.is_none() {
            job.lifeline.tie(*job.group.insert(started.pid));
        }
        self.add_rank(id, app, Some(started.pid), started.pmi)?;
        self.streams.add(id, Channel::Stdout, started.stdout)?;
        self.streams.add(id, Channel::Stderr, started.stderr)
    }

    fn open_input(&mut self) -> Result<Stdio> {
        if self.me == AgentId::HEAD {
            return Ok(input::our_own()?);
        }
        let (input, theirs) = Input::new(&self.poller)?;
        self.input = Some(input);
        self.reports.push(Report::InputTaken);
        Ok(theirs)
    }
}
