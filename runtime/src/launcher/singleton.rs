//! A job of one process that no launcher started.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::path::Path;

use railmpi_btl_api::{Error, Process};

use super::helper::Helper;
use super::{Command, Hosts, Job, Launcher};

pub(super) struct Singleton {
    job: Job,
    values: BTreeMap<String, Vec<u8>>,
    /// Published names, until the first spawn moves them to where the children see them.
    names: BTreeMap<String, String>,
    helper: Helper,
}

impl Singleton {
    pub fn new() -> Self {
        let me = Process { job: std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0), rank: 0 };
        let job = Job { me, size: 1, appnum: None, universe: None, hosts: Hosts::single(1), parent_port: None };
        Self { job, values: BTreeMap::new(), names: BTreeMap::new(), helper: Helper::default() }
    }
}

impl Launcher for Singleton {
    fn job(&self) -> &Job {
        &self.job
    }

    fn publish(&mut self, key: &str, value: &[u8]) -> Result<(), Error> {
        self.values.insert(key.into(), value.into());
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

    fn lookup(&mut self, rank: u32, key: &str) -> Result<Vec<u8>, Error> {
        self.values.get(key).filter(|_| rank == 0).cloned().ok_or_else(|| super::unpublished(rank, key))
    }

    fn spawn(&mut self, commands: &[Command], parent_port: &str, mpiexec: &Path) -> Result<(), Error> {
        let channel = self.helper.start(mpiexec)?;
        while let Some((service, port)) = self.names.pop_first() {
            channel.publish_name(&service, &port)?;
        }
        channel.spawn(commands, parent_port)
    }

    fn release_children(&mut self) {
        self.helper.release();
    }

    fn publish_name(&mut self, service: &str, port: &str) -> Result<(), Error> {
        if let Some(channel) = self.helper.running() {
            return channel.publish_name(service, port);
        }
        if self.names.contains_key(service) {
            return Err(Error::new(format!("the name {service} is taken; unpublish it first")));
        }
        self.names.insert(service.into(), port.into());
        Ok(())
    }

    fn lookup_name(&mut self, service: &str) -> Result<Option<String>, Error> {
        self.helper.running().map_or_else(|| Ok(self.names.get(service).cloned()), |it| it.lookup_name(service))
    }

    fn unpublish_name(&mut self, service: &str) -> Result<bool, Error> {
        self.helper.running().map_or_else(|| Ok(self.names.remove(service).is_some()), |it| it.unpublish_name(service))
    }

    fn finalize(&mut self) -> Result<(), Error> {
        self.helper.finish()
    }

    fn rejoin(&mut self) -> Result<(), Error> {
        self.helper = Helper::default();
        Ok(())
    }
}
