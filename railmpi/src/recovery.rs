//! Going on when a rank has died.

use std::sync::{Arc, OnceLock};

use railmpi_mpi as mpi;

use crate::{Comm, Error, Group, InterComm, Result};

/// What all living ranks have agreed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Agreement {
    /// Whether all of them have said yes. Between two groups, all of the other one.
    pub all: bool,
    /// Whether a rank has died whose death not all had [acknowledged](Comm::acknowledge_failures).
    pub has_new_failure: bool,
}

impl Agreement {
    fn of((flag, outcome): (i32, mpi::Result<()>)) -> Self {
        Self { all: flag != 0, has_new_failure: outcome.is_err() }
    }

    /// Whether all have said yes, and nobody is missing unawares.
    pub fn is_unanimous(self) -> bool {
        self.all && !self.has_new_failure
    }
}

/// An agreement or a shrink that is under way. If it is dropped, it goes on for the sake of the other ranks.
#[must_use]
pub struct Recovering<'comm, O> {
    comm: &'comm Comm,
    request: mpi::Request,
    /// Makes the output from how the request has ended.
    finish: Box<dyn FnOnce(mpi::Result<()>) -> Result<O> + Send>,
}

impl<O> Recovering<'_, O> {
    /// Makes progress, and says whether [`Recovering::wait`] would return at once.
    pub fn test(&mut self) -> bool {
        let mpi = self.comm.raw.mpi();
        mpi.test(|| self.request.status(mpi).map(drop)).is_some()
    }

    /// Waits for it.
    pub fn wait(self) -> Result<O> {
        (self.finish)(self.request.wait(self.comm.raw.mpi(), "MPI_Wait").checked().map(drop))
    }
}

impl<O> std::fmt::Debug for Recovering<'_, O> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Recovering").finish_non_exhaustive()
    }
}

/// Where a task leaves its output, and what takes it from there.
fn slot<T: Clone + Send + Sync>() -> (impl FnOnce(T) + Send, impl FnOnce() -> T + Send) {
    let slot = Arc::new(OnceLock::new());
    let filled = Arc::clone(&slot);
    (move |value| _ = slot.set(value), move || filled.get().expect("the request is complete").clone())
}

/// # Fault tolerance
///
/// Under `mpiexec --with-ft ulfm`, a call that needs a dead rank fails with
/// [`ErrorKind::ProcessFailed`](crate::ErrorKind::ProcessFailed), and the job goes on.
///
/// ```
/// # railmpi::test(3, |world| {
/// let mut comm = world.duplicate()?;
/// let sum = loop {
///     let sum = comm.all_reduce_one(1, railmpi::Op::SUM).inspect_err(|_| comm.revoke());
///     if comm.agree(sum.is_ok())?.is_unanimous() {
///         break sum?;
///     }
///     comm = comm.shrink()?;
/// };
/// assert_eq!(sum, comm.size());
/// # Ok(()) });
/// ```
impl Comm {
    /// Whether the job goes on without a rank that has died.
    pub fn tolerates_faults(&self) -> bool {
        self.raw.mpi().tolerates_faults()
    }

    /// Makes its messages and collectives fail with [`ErrorKind::Revoked`](crate::ErrorKind::Revoked), on all ranks.
    /// Any one rank may call it.
    pub fn revoke(&self) {
        self.raw.revoke();
    }

    /// Whether this process knows that it is revoked.
    pub fn is_revoked(&self) -> bool {
        self.raw.mpi().catch_up();
        self.raw.is_revoked()
    }

    /// The ranks that this process knows to be dead, in the order in which it has learnt of them.
    pub fn failed(&self) -> Group {
        Group::new(self, &self.raw.failed())
    }

    /// Acknowledges up to so many of [those](Comm::failed), and says how many are acknowledged. Until a death is, it
    /// fails every receive from any rank.
    pub fn acknowledge_failures(&self, count: usize) -> Result<usize> {
        self.raw.acknowledge(count.try_into().unwrap_or(i32::MAX)).map_err(Error::of)
    }

    /// Gives all living ranks the same answer, whoever dies meanwhile, and even if it is revoked. Collective.
    pub fn agree(&self, yes: bool) -> Result<Agreement> {
        self.exclusively(|raw| Ok(Agreement::of(raw.agree(yes.into()))))
    }

    /// Starts that.
    pub fn start_agree(&self, yes: bool) -> Result<Recovering<'_, Agreement>> {
        let (deliver, flag) = slot();
        let request = self.exclusively(|raw| Ok(raw.start_agree(yes.into(), deliver)))?;
        Ok(Recovering { comm: self, request, finish: Box::new(|outcome| Ok(Agreement::of((flag(), outcome)))) })
    }

    /// The communicator of the living ranks, in their order. It too works whatever has happened. Collective.
    pub fn shrink(&self) -> Result<Self> {
        self.collectively(|raw| raw.shrink()).map(Self::new)
    }

    /// Starts that.
    pub fn start_shrink(&self) -> Result<Recovering<'_, Self>> {
        let (deliver, shrunk) = slot();
        let request = self.collectively(|raw| Ok(raw.start_shrink(deliver)))?;
        let finish = Box::new(|outcome: mpi::Result<()>| outcome.map(|()| Self::new(shrunk())).map_err(Error::of));
        Ok(Recovering { comm: self, request, finish })
    }
}

impl InterComm {
    /// The communicator between the living ranks of both groups. Collective in both.
    pub fn shrink(&self) -> Result<Self> {
        self.exclusively(|raw| raw.shrink()).map(Comm::new).map(Self)
    }
}
