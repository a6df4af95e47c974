//! The ranks of a tolerant job on one fabric. Their launcher never waits, and tells of no death.

use std::cell::RefCell;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use railmpi_btl_api::testkit::fabric::Fabric;
use railmpi_btl_api::{Error, Plugin, Process, Scope, Settings};
use railmpi_mpi::{Mpi, Options, all_params};
use railmpi_runtime::launcher::{Command, Hosts, Job, Launcher};

thread_local! {
    static FABRIC: RefCell<Option<Fabric>> = const { RefCell::new(None) };
}

static PLUGIN: Plugin = Plugin::new("sim", Scope::Network, &[], |setup| {
    Ok(vec![FABRIC.with_borrow(|it| it.as_ref().unwrap().rail(setup.me, 0))])
});

pub fn start(fabric: &Fabric, size: u32) -> Vec<Arc<Mpi>> {
    FABRIC.set(Some(fabric.clone()));
    let mut settings = Settings::default();
    for (name, value) in [("mpi_progress_thread", "false"), ("mpi_ft_enable", "true"), ("mpi_yield_when_idle", "false")]
    {
        settings.set(all_params(&[]).into_iter().find(|param| param.name == name).unwrap(), value).unwrap();
    }
    let (modexes, hosts) = (Arc::from_iter((0..size).map(|_| OnceLock::new())), Hosts::from_labels(0..size));
    let start = |rank| {
        let me = Process { job: 1, rank };
        let job = Job { me, size, appnum: None, universe: None, hosts: hosts.clone(), parent_port: None };
        let launcher = Box::new(Silent { job, modexes: Arc::clone(&modexes) });
        let mut options = Options::new(vec![PLUGIN], settings.clone(), launcher);
        options.fatal = |message| panic!("{message}");
        Mpi::start(options).unwrap()
    };
    (0..size).map(start).collect()
}

struct Silent {
    job: Job,
    modexes: Arc<[OnceLock<Vec<u8>>]>,
}

fn unused<T>() -> Result<T, Error> {
    Err(Error::new("a simulated job has no other jobs"))
}

impl Launcher for Silent {
    fn job(&self) -> &Job {
        &self.job
    }

    fn publish(&mut self, _: &str, value: &[u8]) -> Result<(), Error> {
        self.modexes[self.job.me.rank as usize].get_or_init(|| value.into());
        Ok(())
    }

    fn start_fence(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn fence_done(&mut self) -> Result<bool, Error> {
        Ok(true)
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn lookup(&mut self, rank: u32, _: &str) -> Result<Vec<u8>, Error> {
        Ok(self.modexes[rank as usize].get().unwrap().clone())
    }

    fn tolerate_faults(&mut self) -> Result<Option<UnixStream>, Error> {
        Ok(Some(UnixStream::pair().unwrap().0))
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
