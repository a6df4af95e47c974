//! The launcher of ranks that are threads of one process.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use railmpi_btl_api::{Error, Process};
use railmpi_runtime::launcher::{Command, Hosts, Job, Launcher};

#[derive(Default)]
struct Board {
    values: BTreeMap<(u32, String), Vec<u8>>,
    /// How often any rank has entered a fence.
    arrivals: u32,
}

pub(super) struct InMemory {
    job: Job,
    board: Arc<Mutex<Board>>,
    fences: u32,
}

impl InMemory {
    /// One for each rank of a new job.
    pub fn job(size: u32) -> impl Iterator<Item = Self> {
        let (job, board) = (railmpi_btl_api::host::secret(), Arc::default());
        (0..size).map(move |rank| {
            let (me, hosts) = (Process { job, rank }, Hosts::single(size));
            let job = Job { me, size, appnum: None, universe: None, hosts, parent_port: None };
            Self { job, board: Arc::clone(&board), fences: 0 }
        })
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn alone<T>() -> Result<T, Error> {
    Err(Error::new("the ranks of a test cannot meet other jobs"))
}

impl Launcher for InMemory {
    fn job(&self) -> &Job {
        &self.job
    }

    fn publish(&mut self, key: &str, value: &[u8]) -> Result<(), Error> {
        self.board().values.insert((self.job.me.rank, key.into()), value.into());
        Ok(())
    }

    fn start_fence(&mut self) -> Result<(), Error> {
        self.fences += 1;
        self.board().arrivals += 1;
        Ok(())
    }

    fn fence_done(&mut self) -> Result<bool, Error> {
        Ok(self.board().arrivals >= self.fences * self.job.size)
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn lookup(&mut self, rank: u32, key: &str) -> Result<Vec<u8>, Error> {
        let value = self.board().values.get(&(rank, key.into())).cloned();
        value.ok_or_else(|| Error::new(format!("rank {rank} has not published {key}")))
    }

    fn spawn(&mut self, _: &[Command], _: &str, _: &Path) -> Result<(), Error> {
        alone()
    }

    fn publish_name(&mut self, _: &str, _: &str) -> Result<(), Error> {
        alone()
    }

    fn lookup_name(&mut self, _: &str) -> Result<Option<String>, Error> {
        alone()
    }

    fn unpublish_name(&mut self, _: &str) -> Result<bool, Error> {
        alone()
    }

    fn finalize(&mut self) -> Result<(), Error> {
        Ok(())
    }
}
