//! A job under a PMI-1 launcher: our `mpiexec`, Hydra, or `srun --mpi=pmi2`.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use railmpi_btl_api::{Error, Process};

use super::channel::{Channel, PARENT_PORT_KEY};
use super::helper::Helper;
use super::{Command, Hosts, Job, Launcher, admitted_once, job_id, unpublished};
use crate::variables::parsed;

pub(super) struct Pmi1 {
    channel: Channel,
    /// The name of the job's key-value space.
    space: String,
    job: Job,
    helper: Helper,
}

/// Slurm names a space `JOB.STEP`.
fn is_slurm(space: &str) -> bool {
    space.split('.').all(|part| part.parse::<u64>().is_ok())
}

impl Pmi1 {
    /// `id` is given where the launcher does not yet know who is calling.
    pub fn join(fd: OwnedFd, id: Option<u32>) -> Result<Self, Error> {
        let mut channel = Channel::new(fd);
        let (mut rank, mut size) = (parsed("PMI_RANK"), parsed("PMI_SIZE"));
        if let Some(id) = id {
            channel.demand(&format!("cmd=initack pmiid={id}\n"), "admit this process")?;
            // The size, the rank and a debugging flag follow.
            for _ in 0..3 {
                let setting = channel.reply()?;
                (rank, size) = (setting.number("rank").or(rank), setting.number("size").or(size));
            }
        }
        let place = rank.zip(size).filter(|(rank, size)| rank < size);
        let (rank, size) = place.ok_or_else(|| Error::new("the launcher gave no valid PMI_RANK and PMI_SIZE"))?;
        channel.init()?;
        let appnum = channel.ask("cmd=get_appnum\n")?.number("appnum");
        let universe = channel.ask("cmd=get_universe_size\n")?.number("size").filter(|size| *size > 0);
        let space = channel.ask("cmd=get_my_kvsname\n")?.get("kvsname").map(String::from);
        let space = space.ok_or_else(|| Error::new("the launcher did not name the job"))?;
        // With no mapping, the safe guess is a host for each rank.
        let mapping = channel.get_word(&space, "PMI_process_mapping")?.and_then(|it| Hosts::from_mapping(&it, size));
        let hosts = mapping.unwrap_or_else(|| Hosts::from_labels(0..size));
        // To `srun` a step is one program.
        let appnum = appnum.or(is_slurm(&space).then_some(0));
        let parent_port = if parsed("PMI_SPAWNED") == Some(1) { channel.get(&space, PARENT_PORT_KEY)? } else { None };
        let parent_port = parent_port.and_then(|port| String::from_utf8(port).ok());
        let job =
            Job { me: Process { job: job_id(space.as_bytes()), rank }, size, appnum, universe, hosts, parent_port };
        Ok(Self { channel, space, job, helper: Helper::default() })
    }
}

impl Launcher for Pmi1 {
    fn job(&self) -> &Job {
        &self.job
    }

    fn publish(&mut self, key: &str, value: &[u8]) -> Result<(), Error> {
        self.channel.put(&self.space, &format!("{key}-{}", self.job.me.rank), value)
    }

    fn start_fence(&mut self) -> Result<(), Error> {
        self.channel.enter_barrier()
    }

    fn fence_done(&mut self) -> Result<bool, Error> {
        self.channel.barrier_done()
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        Some(self.channel.fd())
    }

    fn lookup(&mut self, rank: u32, key: &str) -> Result<Vec<u8>, Error> {
        self.channel.get(&self.space, &format!("{key}-{rank}"))?.ok_or_else(|| unpublished(rank, key))
    }

    fn has_published(&mut self, rank: u32, key: &str) -> Result<bool, Error> {
        // Our agent shows the values of its own ranks at once.
        let is_near = self.channel.ours && self.job.hosts.host_of(rank) == self.job.hosts.host_of(self.job.me.rank);
        Ok(is_near && self.channel.get(&self.space, &format!("{key}-{rank}"))?.is_some())
    }

    fn mark(&mut self, key: &str) -> Result<(), Error> {
        // Other launchers may refuse a key that is put twice.
        if self.channel.ours { self.channel.put(&self.space, key, &[1]) } else { Ok(()) }
    }

    fn lacks_mark(&mut self, key: &str) -> Result<bool, Error> {
        Ok(self.channel.ours && self.channel.get(&self.space, key)?.is_none())
    }

    fn tolerate_faults(&mut self) -> Result<Option<UnixStream>, Error> {
        if !self.channel.ours && !is_slurm(&self.space) {
            // Hydra tells the survivors by this signal.
            crate::crash::ignore_unless_handled(libc::SIGUSR1);
        }
        self.channel.ours.then(|| self.channel.watch()).transpose()
    }

    fn spawn(&mut self, commands: &[Command], parent_port: &str, mpiexec: &Path) -> Result<(), Error> {
        // Slurm would wait for resources that the running step holds.
        let channel = if is_slurm(&self.space) { self.helper.start(mpiexec)? } else { &mut self.channel };
        channel.spawn(commands, parent_port)
    }

    fn last_spawned(&self) -> Option<u64> {
        self.channel.last_spawned
    }

    fn may_spawn_elsewhere(&self) -> bool {
        self.channel.other_hosts && !is_slurm(&self.space)
    }

    fn publish_name(&mut self, service: &str, port: &str) -> Result<(), Error> {
        self.channel.publish_name(service, port)
    }

    fn lookup_name(&mut self, service: &str) -> Result<Option<String>, Error> {
        self.channel.lookup_name(service)
    }

    fn unpublish_name(&mut self, service: &str) -> Result<bool, Error> {
        self.channel.unpublish_name(service)
    }

    fn finalize(&mut self) -> Result<(), Error> {
        self.helper.finish().and(self.channel.finalize())
    }

    fn rejoin(&mut self) -> Result<(), Error> {
        if self.channel.ours { self.channel.init() } else { Err(admitted_once()) }
    }
}
