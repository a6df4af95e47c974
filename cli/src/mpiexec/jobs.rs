//! Starts a job: the first from the command line, and later ones for a spawn.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use railmpi_runtime::hang::Board;
use railmpi_runtime::{host, variables};

use super::binding::Unit;
use super::options::{Program, Variables};
use super::output::{self, Stream, say};
use super::start::{self, Lifeline};
use super::supervisor::{Rank, Source, Supervisor};

/// Ranks that were started together. They form one process group.
pub struct Job {
    pub name: String,
    /// Jobs count from one.
    pub number: u32,
    pub size: u32,
    pub running: u32,
    pub group: Option<i32>,
    pub values: HashMap<String, String>,
    pub in_barrier: Vec<usize>,
    /// The variables of each program, which the jobs that it spawns inherit.
    pub env: Vec<Variables>,
    pub board: Board,
    pub uses_mpi: bool,
    /// A rank that has exited without ever joining.
    pub absent: Option<u32>,
    /// Not all ranks could be started, and the end of the others is no failure.
    pub abandoned: bool,
    lifeline: Lifeline,
}

impl Job {
    pub fn name_of(&self, rank: u32) -> String {
        let job = if self.number > 1 { format!(" of spawned job {}", self.number) } else { String::new() };
        format!("rank {rank}{job} on {}", host::name())
    }
}

impl Supervisor {
    pub(super) fn add_job(&mut self, size: u32) -> Result<usize> {
        self.jobs_started += 1;
        Ok(self.jobs.insert(Job {
            name: format!("railmpi-{}-{:016x}", std::process::id(), fastrand::u64(..)),
            number: self.jobs_started,
            size,
            running: 0,
            group: None,
            values: HashMap::from([("PMI_process_mapping".into(), format!("(vector,(0,1,{size}))"))]),
            in_barrier: Vec::new(),
            env: Vec::new(),
            board: Board::new(size).context("cannot make the board for hang reports")?,
            uses_mpi: false,
            absent: None,
            abandoned: false,
            lifeline: Lifeline::new().context("cannot make a pipe")?,
        }))
    }

    /// Starts all ranks or none.
    pub(super) fn start_job(&mut self, programs: &[Program]) -> Result<usize> {
        ensure!(!self.ending, "the job is ending");
        let size = programs.iter().try_fold(0u32, |sum, program| sum.checked_add(program.count.unwrap_or(1)));
        let job = self.add_job(size.context("there are too many ranks")?)?;
        let started = self.start_ranks(job, programs);
        if started.is_err() {
            self.jobs[job].abandoned = true;
            match self.jobs[job].group {
                Some(group) => super::signals::send(-group, libc::SIGKILL),
                None => drop(self.jobs.remove(job)),
            }
        }
        started.map(|()| job)
    }

    fn start_ranks(&mut self, key: usize, programs: &[Program]) -> Result<()> {
        let (size, first) = (self.jobs[key].size, self.jobs[key].number == 1);
        let plan = if first { self.options.binding.plan(size as usize, &self.allowed, Unit::of)? } else { None };
        let together = plan.as_ref().map(|plan| plan.iter().flatten().collect::<std::collections::BTreeSet<_>>().len());
        let together = together.map_or(self.cores, |together| self.cores.min(together as u32));
        let redirections: Vec<_> = programs.iter().map(start::redirection).collect();
        let mut paths = Vec::new();
        for program in programs {
            if let Some(folder) = &program.wdir {
                ensure!(folder.is_dir(), "the working directory {} does not exist", folder.display());
            }
            let env: Variables = self.options.env.iter().chain(&program.env).cloned().collect();
            paths.push(start::locate(&Program { env: env.clone(), ..program.clone() })?);
            self.jobs[key].env.push(env);
        }
        let counts = programs.iter().map(|program| program.count.unwrap_or(1) as usize);
        for (rank, appnum) in
            (0..).zip(counts.enumerate().flat_map(|(appnum, count)| std::iter::repeat_n(appnum, count)))
        {
            let (job, program) = (&mut self.jobs[key], &programs[appnum]);
            let cpus = plan.as_ref().map(|plan| &plan[rank as usize][..]);
            let mut command = Command::new(&paths[appnum]);
            command.args(&program.args).process_group(job.group.unwrap_or(0));
            if program.wdir.is_none() && program.name.as_encoded_bytes().contains(&b'/') {
                command.arg0(&program.name);
            }
            if let Some(folder) = &program.wdir {
                command.current_dir(folder).env("PWD", std::path::absolute(folder)?);
            }
            command
                .envs(redirections[appnum].clone())
                .envs(job.env[appnum].iter().cloned())
                .env_remove(variables::SERVE_PARENT);
            let ranks = ["PMI_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"];
            let sizes = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"];
            command.envs(ranks.map(|name| (name, rank.to_string()))).envs(sizes.map(|name| (name, size.to_string())));
            command.env("PMI_SPAWNED", if first { "0" } else { "1" }).env(variables::JOB, &job.name);
            command.env(variables::BOARD_FD, job.board.as_fd().as_raw_fd().to_string());
            command.env(variables::CORES, format!("{together},{}", cpus.unwrap_or(&self.allowed).len()));
            command.stdin(if first && rank == self.options.stdin { output::input()? } else { Stdio::null() });
            if self.options.report_bindings {
                let list = |cpus: &[usize]| cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
                let place = cpus.map_or("not bound".into(), |cpus| format!("bound to processors {}", list(cpus)));
                say(format_args!("{} is {place}", job.name_of(rank)));
            }

            let started = start::rank(command, cpus, [job.board.as_fd(), job.lifeline.theirs.as_fd()], self.original)?;
            if job.group.is_none() {
                job.lifeline.tie(*job.group.insert(started.pid));
            }
            job.running += 1;
            let number = job.number;
            self.add_rank(Rank::new(key, rank, appnum, Some(started.pid), started.pmi))?;
            let (stdout, stderr) = (rustix::stdio::stdout(), rustix::stdio::stderr());
            for (source, sink, name) in [(started.stdout, stdout, "stdout"), (started.stderr, stderr, "stderr")] {
                let tag = if self.options.tag_output { format!("[{number},{rank}]<{name}>: ") } else { String::new() };
                let stream = self.streams.insert(Stream::new(source, sink, tag)?);
                self.watch(&self.streams[stream].source, Source::Stream(stream))?;
            }
        }
        Ok(())
    }
}
