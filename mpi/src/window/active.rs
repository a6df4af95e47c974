//! The synchronisation in which targets take part: fences, and post, start, complete and wait.

use railmpi_datatype::Buffer;
use railmpi_pml::Alarm;

use super::active_message::{COMPLETED, POSTED};
use super::epoch::{Epoch, TargetEpoch};
use super::{Assertions, Window};
use crate::{Class, Error, Group, Request, Result, Tag, ensure};

impl Window {
    /// Completes all operations, on all ranks, and opens the next epoch.
    pub fn fence(&self, assertions: Assertions) -> Result<()> {
        if self.epochs.window.is([Epoch::FencedAndUsed]) {
            self.epochs.window.set(Epoch::Fenced);
        }
        self.epochs.check_closed()?;
        let flushed = self.core.flush_all("MPI_Win_fence").and(self.core.comm.require_health());
        self.epochs.window.set(if assertions.contains(Assertions::NO_SUCCEED) { Epoch::Closed } else { Epoch::Fenced });
        // The others must not take an epoch for complete in which an access may have been given up.
        if flushed.as_ref().is_err_and(|error| error.class() == Class::ProcFailed) {
            self.core.comm.raise(Alarm::Broken);
            return flushed;
        }
        self.core.comm.barrier().and(flushed)
    }

    fn signal(&self, ranks: impl IntoIterator<Item = usize>, tag: Tag) -> Result<()> {
        let sends: Vec<Request> =
            ranks.into_iter().map(|rank| self.core.send(Buffer::EMPTY, rank, tag)).collect::<Result<_>>()?;
        sends.into_iter().try_for_each(|send| send.wait(self.core.comm.mpi(), "MPI_Win_post").checked().map(drop))
    }

    /// Opens this rank's memory to a group.
    pub fn post(&self, origins: &Group) -> Result<()> {
        let (ranks, mut exposure) = (origins.ranks_within(self.core.comm.group())?, self.epochs.exposure.lock());
        ensure!(exposure.is_none(), RmaSync, "the last MPI_Win_post still needs its MPI_Win_wait");
        *exposure =
            Some(ranks.iter().map(|&rank| self.core.recv(Buffer::EMPTY, rank, COMPLETED)).collect::<Result<_>>()?);
        drop(exposure);
        self.signal(ranks, POSTED)
    }

    /// Opens an epoch to a group, once all of it has posted.
    pub fn start_epoch(&self, targets: &Group) -> Result<()> {
        let ranks = targets.ranks_within(self.core.comm.group())?;
        self.epochs.check_no_access()?;
        self.epochs.window.set(Epoch::Started);
        self.epochs.opened.lock().clone_from(&ranks);
        ranks.into_iter().try_for_each(|rank| {
            self.core.target(rank)?.epoch.set(TargetEpoch::InGroup);
            self.core.recv(Buffer::EMPTY, rank, POSTED)?.wait(self.core.comm.mpi(), "MPI_Win_start").checked().map(drop)
        })
    }

    /// Ends that epoch.
    pub fn complete(&self) -> Result<()> {
        ensure!(self.epochs.window.is([Epoch::Started]), RmaSync, "MPI_Win_start has not been called");
        let (flushed, ranks) =
            (self.core.flush_all("MPI_Win_complete"), std::mem::take(&mut *self.epochs.opened.lock()));
        ranks.iter().filter_map(|&rank| self.core.targets.known(rank)).for_each(|it| it.epoch.set(TargetEpoch::Closed));
        self.epochs.window.set(Epoch::Closed);
        self.core.comm.require_health()?;
        if flushed.as_ref().is_err_and(|error| error.class() == Class::ProcFailed) {
            return flushed;
        }
        self.signal(ranks, COMPLETED).and(flushed)
    }

    /// Ends the exposure if all its origins have completed.
    fn try_end_exposure(&self) -> Option<Result<()>> {
        let mut exposure = self.epochs.exposure.lock();
        let Some(awaited) = exposure.as_mut() else {
            return Some(Err(Error::new(Class::RmaSync, "MPI_Win_post has not been called")));
        };
        while let Some(request) = awaited.last_mut() {
            if let Some(error) = request.status(self.core.comm.mpi())?.error.clone() {
                exposure.take().into_iter().flatten().for_each(|request| request.release(self.core.comm.mpi()));
                return Some(Err(error));
            }
            awaited.pop();
        }
        exposure.take().map(|_| Ok(()))
    }

    /// Waits until all origins of the exposure have completed.
    pub fn wait(&self) -> Result<()> {
        self.core.comm.mpi().wait("MPI_Win_wait", || self.try_end_exposure())
    }

    /// Whether they have.
    pub fn test(&self) -> Result<bool> {
        self.core.comm.mpi().test(|| self.try_end_exposure()).transpose().map(|ended| ended.is_some())
    }
}
