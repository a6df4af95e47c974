//! A job of threads, and its launcher.

use std::cell::Cell;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::{Arc, Barrier, OnceLock};
use std::thread;

use railmpi_btl_api::{Error, Process, Settings, host};
use railmpi_mpi::{Comm, Mpi, Options, all_params};
use railmpi_runtime::launcher::{Command, Hosts, Job, Launcher};

use crate::{heap, rail};

/// What one rank has paid, or the most that any has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub messages: usize,
    pub bytes: usize,
    pub peers: usize,
    pub heap: usize,
}

struct Shared {
    barrier: Barrier,
    modexes: Vec<OnceLock<Vec<u8>>>,
}

#[derive(Clone)]
pub struct Rank {
    pub job: Job,
    shared: Arc<Shared>,
    cost: Cell<Cost>,
}

impl Rank {
    pub fn start(&self) -> Arc<Comm> {
        let (plugins, mut settings) = (vec![rail::PLUGIN], Settings::default());
        for (name, value) in
            [("mpi_progress_thread", "false"), ("mpi_sleep_after_us", "0"), ("mpi_yield_when_idle", "true")]
        {
            settings.set(all_params(&plugins).into_iter().find(|param| param.name == name).unwrap(), value).unwrap();
        }
        Comm::world(&Mpi::start(Options::new(plugins, settings, Box::new(self.clone()))).unwrap())
    }

    /// Runs what is to be counted. No rank may need another to make progress for what came before.
    pub fn measure<T>(&self, call: impl FnOnce() -> T) -> T {
        rail::TRAFFIC.take();
        self.shared.barrier.wait();
        heap::reset();
        let (output, rail::Traffic { frames, bytes, peers }) = (call(), rail::TRAFFIC.take());
        self.cost.set(Cost { messages: frames, bytes, peers: peers.len(), heap: heap::peak() });
        // What follows must not be counted by a rank that is late.
        self.shared.barrier.wait();
        output
    }
}

pub fn run(size: u32, each: u32, call: fn(&Rank)) -> Cost {
    let (id, hosts) = (host::secret(), Hosts::from_labels((0..size).map(|rank| rank / each)));
    let modexes = (0..size).map(|_| OnceLock::new()).collect();
    let shared = Arc::new(Shared { barrier: Barrier::new(size as usize), modexes });
    let network = Arc::new(rail::Network::new(size as usize));
    let start = |rank| {
        let me = Process { job: id, rank };
        let job = Job { me, size, appnum: None, universe: None, hosts: hosts.clone(), parent_port: None };
        let (rank, network) = (Rank { job, shared: Arc::clone(&shared), cost: Cell::default() }, Arc::clone(&network));
        let live = move || {
            // SAFETY: a rank uses no descriptor of another, and no process may have those of all.
            unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::FILES) }.unwrap();
            rail::NETWORK.set(Some(network));
            // The others would wait for ever.
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| call(&rank)))
                .unwrap_or_else(|_| std::process::abort());
            rank.cost.get()
        };
        thread::Builder::new().stack_size(512 << 10).spawn(live).unwrap()
    };
    let ranks: Vec<_> = (0..size).map(start).collect();
    ranks.into_iter().map(|rank| rank.join().unwrap()).fold(Cost::default(), |most, cost| Cost {
        messages: most.messages.max(cost.messages),
        bytes: most.bytes.max(cost.bytes),
        peers: most.peers.max(cost.peers),
        heap: most.heap.max(cost.heap),
    })
}

fn unused<T>() -> Result<T, Error> {
    Err(Error::new("a job of threads has no other jobs"))
}

impl Launcher for Rank {
    fn job(&self) -> &Job {
        &self.job
    }

    fn publish(&mut self, _: &str, value: &[u8]) -> Result<(), Error> {
        self.shared.modexes[self.job.me.rank as usize].get_or_init(|| value.into());
        Ok(())
    }

    fn start_fence(&mut self) -> Result<(), Error> {
        self.shared.barrier.wait();
        Ok(())
    }

    fn fence_done(&mut self) -> Result<bool, Error> {
        Ok(true)
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn lookup(&mut self, rank: u32, _: &str) -> Result<Vec<u8>, Error> {
        Ok(self.shared.modexes[rank as usize].wait().clone())
    }

    fn spawn(&mut self, _: &[Command], _: &str, _: &Path) -> Result<(), Error> {
        unused()
    }

    fn publish_name(&mut self, _: &str, _: &str) -> Result<(), Error> {
        unused()
    }

    fn lookup_name(&mut self, _: &str) -> Result<Option<String>, Error> {
        unused()
    }

    fn unpublish_name(&mut self, _: &str) -> Result<bool, Error> {
        unused()
    }

    fn finalize(&mut self) -> Result<(), Error> {
        Ok(())
    }
}
