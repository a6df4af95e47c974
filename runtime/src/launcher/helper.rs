//! Our `mpiexec` as a child, which spawns for a process whose launcher cannot.
//!
//! One child serves all spawns. It ends its jobs when the connection closes without a finalize, so they die with us.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};

use railmpi_btl_api::Error;

use super::channel::Channel;
use crate::variables::SERVE_PARENT;

#[derive(Default)]
pub(super) struct Helper {
    running: Option<(Channel, Child)>,
    /// Whether its jobs may outlive our part in MPI, and us.
    is_released: bool,
}

impl Helper {
    pub fn running(&mut self) -> Option<&mut Channel> {
        self.running.as_mut().map(|(channel, _)| channel)
    }

    pub fn start(&mut self, mpiexec: &Path) -> Result<&mut Channel, Error> {
        let started = match self.running.take() {
            Some(running) => running,
            None => {
                let failed = |error| Error::os(format_args!("run {} in order to spawn", mpiexec.display()), error);
                let (near, far) = UnixStream::pair().map_err(failed)?;
                let child = Command::new(mpiexec).env(SERVE_PARENT, "1").stdin(OwnedFd::from(far)).spawn();
                let (child, mut channel) = (child.map_err(failed)?, Channel::new(near.into()));
                channel.init()?;
                (channel, child)
            }
        };
        Ok(&mut self.running.insert(started).0)
    }

    pub fn release(&mut self) {
        self.is_released = true;
    }

    pub fn finish(&mut self) -> Result<(), Error> {
        let Some((mut channel, mut child)) = self.running.take() else { return Ok(()) };
        channel.finalize()?;
        if self.is_released {
            return Ok(());
        }
        match child.wait() {
            Ok(status) if !status.success() => Err(Error::new(format!("a spawned job has failed ({status})"))),
            // Waiting fails if the program has reaped the child itself.
            _ => Ok(()),
        }
    }
}
