//! Synchronisation: fences, post and start, locks and flushes, and which accesses each allows.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, fence};

use parking_lot::Mutex;
use railmpi_datatype::Buffer;
use serde::{Deserialize, Serialize};

use super::Window;
use super::order::{COMPLETED, GRANT, Order, POSTED};
use crate::driver::Rouser;
use crate::{Group, Rank, Request, Result, Tag, bail, ensure};

/// Who may hold a target's lock at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LockKind {
    /// Nobody else.
    Exclusive,
    /// Others that share it.
    Shared,
}

bitflags::bitflags! {
    /// The promises of a program that make a difference here.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Assertions: u8 {
        /// No lock conflicts with this one.
        const NO_CHECK = 1;
        /// No access follows this fence.
        const NO_SUCCEED = 2;
    }
}

/// The states of the whole window.
const CLOSED: u8 = 0;
/// A fence has opened an epoch that nothing has used yet, so another kind may begin instead.
const FENCED: u8 = 1;
const FENCED_AND_USED: u8 = 2;
const STARTED: u8 = 3;
const ALL_LOCKED: u8 = 4;

/// The states of one target, besides `CLOSED`.
const IN_GROUP: u8 = 1;
const UNCHECKED: u8 = 2;
const SHARED: u8 = 3;
const EXCLUSIVE: u8 = 4;

/// A program that polls mapped memory makes progress in one flush of this many.
const FLUSHES_PER_POLL: u32 = 16;

pub(super) struct Epochs {
    window: AtomicU8,
    targets: Box<[AtomicU8]>,
    /// How many targets are locked one by one.
    locks: AtomicU32,
    flushes: AtomicU32,
    /// Between post and wait, the receives of the origins' completions.
    exposure: Mutex<Option<Vec<Request>>>,
}

impl Epochs {
    pub fn new(size: usize) -> Self {
        let targets = (0..size).map(|_| AtomicU8::new(CLOSED)).collect();
        Self { window: AtomicU8::new(CLOSED), targets, locks: 0.into(), flushes: 0.into(), exposure: Mutex::default() }
    }

    #[inline(always)]
    pub fn check_access(&self, rank: Option<usize>) -> Result<()> {
        match (rank.map(|rank| self.targets[rank].load(Relaxed)), self.window.load(Relaxed)) {
            (Some(IN_GROUP..), _) | (None, _) | (_, FENCED_AND_USED) => {}
            (_, FENCED) => self.window.store(FENCED_AND_USED, Relaxed),
            _ => bail!(
                RmaSync,
                "no epoch is open to the target; call MPI_Win_fence, MPI_Win_start or MPI_Win_lock first"
            ),
        }
        Ok(())
    }

    fn check_no_access(&self) -> Result<()> {
        ensure!(
            self.window.load(Relaxed) <= FENCED && self.locks.load(Relaxed) == 0,
            RmaSync,
            "an access epoch is still open on the window"
        );
        Ok(())
    }

    pub fn check_closed(&self) -> Result<()> {
        ensure!(self.exposure.lock().is_none(), RmaSync, "MPI_Win_post still needs its MPI_Win_wait");
        self.check_no_access()
    }

    fn ranks_in(&self, states: std::ops::RangeInclusive<u8>) -> impl Iterator<Item = usize> {
        (0..self.targets.len()).filter(move |&rank| states.contains(&self.targets[rank].load(Relaxed)))
    }
}

impl Window {
    fn run<F: Future>(&self, call: &'static str, future: F) -> F::Output {
        self.core.comm.mpi().block_on(call, Rouser::Engine, future)
    }

    /// Completes the operations on these targets, all at the same time.
    fn flush_ranks(&self, call: &'static str, ranks: impl Iterator<Item = usize>) -> Result<()> {
        fence(SeqCst);
        let (mpi, remote) = (self.core.comm.mpi(), ranks.filter(|&rank| self.core.targets[rank].mapped.is_none()));
        let flushes: Vec<Request> = remote
            .map(|rank| (std::sync::Arc::clone(&self.core), rank))
            .map(|(core, rank)| mpi.request(async move { crate::Status::of(core.flush(rank, None).await.map(|()| 0)) }))
            .collect();
        flushes.into_iter().map(|flush| flush.wait(mpi, call).checked().map(drop)).fold(Ok(()), Result::and)
    }

    /// Completes all operations, on all ranks, and opens the next epoch.
    pub fn fence(&self, assertions: Assertions) -> Result<()> {
        if self.epochs.window.load(Relaxed) == FENCED_AND_USED {
            self.epochs.window.store(FENCED, Relaxed);
        }
        self.epochs.check_closed()?;
        let flushed = self.flush_ranks("MPI_Win_fence", 0..self.core.targets.len());
        self.epochs.window.store(if assertions.contains(Assertions::NO_SUCCEED) { CLOSED } else { FENCED }, Relaxed);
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
        self.epochs.window.store(STARTED, Relaxed);
        ranks.into_iter().try_for_each(|rank| {
            self.epochs.targets[rank].store(IN_GROUP, Relaxed);
            self.core.recv(Buffer::EMPTY, rank, POSTED)?.wait(self.core.comm.mpi(), "MPI_Win_start").checked().map(drop)
        })
    }

    /// Ends that epoch.
    pub fn complete(&self) -> Result<()> {
        ensure!(self.epochs.window.load(Relaxed) == STARTED, RmaSync, "MPI_Win_start has not been called");
        let ranks: Vec<usize> = self.epochs.ranks_in(IN_GROUP..=IN_GROUP).collect();
        let flushed = self.flush_ranks("MPI_Win_complete", ranks.iter().copied());
        ranks.iter().for_each(|&rank| self.epochs.targets[rank].store(CLOSED, Relaxed));
        self.epochs.window.store(CLOSED, Relaxed);
        self.signal(ranks, COMPLETED).and(flushed)
    }

    /// Ends the exposure if all its origins have completed.
    fn try_end_exposure(&self) -> Option<Result<()>> {
        let mut exposure = self.epochs.exposure.lock();
        let Some(awaited) = exposure.as_mut() else {
            return Some(Err(crate::Error::new(crate::Class::RmaSync, "MPI_Win_post has not been called")));
        };
        awaited.retain_mut(|request| request.status(self.core.comm.mpi()).is_none());
        exposure.take_if(|awaited| awaited.is_empty()).map(|_| Ok(()))
    }

    /// Waits until all origins of the exposure have completed.
    pub fn wait(&self) -> Result<()> {
        self.core.comm.mpi().wait("MPI_Win_wait", || self.try_end_exposure())
    }

    /// Whether they have.
    pub fn test(&self) -> Result<bool> {
        self.core.comm.mpi().test(|| self.try_end_exposure()).transpose().map(|ended| ended.is_some())
    }

    fn acquire(&self, rank: usize, kind: LockKind, assertions: Assertions) -> Result<()> {
        const CALL: &str = "MPI_Win_lock";
        let unchecked = assertions.contains(Assertions::NO_CHECK);
        match self.core.targets[rank].mapped.filter(|_| self.all_mapped) {
            _ if unchecked => {}
            Some((_, control)) => {
                let ticket = control.take_ticket();
                self.core.comm.mpi().wait_for(CALL, Rouser::Clock, || control.try_enter(ticket, kind).then_some(()));
            }
            None => self.run(
                CALL,
                self.core.completion(self.core.post(rank, &Order::Lock(kind), &[], Some((Buffer::EMPTY, GRANT)))?),
            )?,
        }
        let state = if kind == LockKind::Shared { SHARED } else { EXCLUSIVE };
        self.epochs.targets[rank].store(if unchecked { UNCHECKED } else { state }, Relaxed);
        Ok(())
    }

    fn release(&self, rank: usize) -> Result<()> {
        fence(SeqCst);
        let state = self.epochs.targets[rank].swap(CLOSED, Relaxed);
        let held = (state != UNCHECKED).then_some(if state == SHARED { LockKind::Shared } else { LockKind::Exclusive });
        match self.core.targets[rank].mapped.filter(|_| self.all_mapped) {
            Some((_, control)) => {
                held.into_iter().for_each(|kind| control.leave(kind));
                Ok(())
            }
            None => self.run("MPI_Win_unlock", self.core.flush(rank, held.map(Order::Unlock))),
        }
    }

    /// Opens an epoch to one target, once it has the lock.
    pub fn lock(&self, kind: LockKind, rank: Rank, assertions: Assertions) -> Result<()> {
        let Some(rank) = self.core.comm.checked(rank)? else { return Ok(()) };
        ensure!(self.epochs.window.load(Relaxed) <= FENCED, RmaSync, "an epoch of another kind is open on the window");
        ensure!(self.epochs.targets[rank].load(Relaxed) == CLOSED, RmaSync, "rank {rank} is locked already");
        self.epochs.window.store(CLOSED, Relaxed);
        self.epochs.locks.fetch_add(1, Relaxed);
        self.acquire(rank, kind, assertions)
    }

    /// Completes the operations on a target, and ends that epoch.
    pub fn unlock(&self, rank: Rank) -> Result<()> {
        let Some(rank) = self.locked(rank)? else { return Ok(()) };
        ensure!(self.epochs.window.load(Relaxed) != ALL_LOCKED, RmaSync, "MPI_Win_lock_all needs MPI_Win_unlock_all");
        self.epochs.locks.fetch_sub(1, Relaxed);
        self.release(rank).inspect(|()| self.synchronize())
    }

    /// Opens an epoch to all targets. Taking their locks in one order keeps two callers from blocking each other.
    pub fn lock_all(&self, assertions: Assertions) -> Result<()> {
        self.epochs.check_no_access()?;
        self.epochs.window.store(ALL_LOCKED, Relaxed);
        (0..self.core.targets.len()).try_for_each(|rank| self.acquire(rank, LockKind::Shared, assertions))
    }

    /// Ends that epoch.
    pub fn unlock_all(&self) -> Result<()> {
        ensure!(self.epochs.window.load(Relaxed) == ALL_LOCKED, RmaSync, "MPI_Win_lock_all has not been called");
        self.epochs.window.store(CLOSED, Relaxed);
        self.synchronize();
        (0..self.core.targets.len()).map(|rank| self.release(rank)).fold(Ok(()), Result::and)
    }

    #[inline(always)]
    fn locked(&self, rank: Rank) -> Result<Option<usize>> {
        let rank = self.core.comm.checked(rank)?;
        ensure!(
            rank.is_none_or(|rank| self.epochs.targets[rank].load(Relaxed) >= UNCHECKED),
            RmaSync,
            "the target is not locked"
        );
        Ok(rank)
    }

    /// Checks that a passive epoch is open, which the operations with a request need too.
    pub fn require_passive(&self) -> Result<()> {
        ensure!(
            self.epochs.window.load(Relaxed) == ALL_LOCKED || self.epochs.locks.load(Relaxed) != 0,
            RmaSync,
            "no target is locked"
        );
        Ok(())
    }

    /// Completes the operations on a target, there too.
    #[inline]
    pub fn flush(&self, rank: Rank) -> Result<()> {
        self.synchronize();
        self.locked(rank)?
            .filter(|&rank| self.core.targets[rank].mapped.is_none())
            .map_or(Ok(()), |rank| self.flush_remote(rank))
    }

    #[inline(never)]
    fn flush_remote(&self, rank: usize) -> Result<()> {
        self.run("MPI_Win_flush", self.core.flush(rank, None))
    }

    /// The same for all locked targets.
    pub fn flush_all(&self) -> Result<()> {
        self.require_passive()?;
        self.synchronize();
        self.flush_ranks("MPI_Win_flush_all", self.epochs.ranks_in(UNCHECKED..=EXCLUSIVE))
    }

    /// Completes the operations on a target as far as the buffers here are concerned.
    pub fn flush_local(&self, rank: Rank) -> Result<()> {
        self.synchronize();
        let remote = self.locked(rank)?.filter(|&rank| self.core.targets[rank].mapped.is_none());
        remote.into_iter().for_each(|rank| self.run("MPI_Win_flush_local", self.core.flush_locally(rank)));
        Ok(())
    }

    /// The same for all locked targets.
    pub fn flush_local_all(&self) -> Result<()> {
        self.require_passive()?;
        self.epochs.ranks_in(UNCHECKED..=EXCLUSIVE).try_for_each(|rank| self.flush_local(Rank(rank as i32)))
    }

    /// Orders this process's loads and stores, and makes progress for a program that polls.
    #[inline]
    pub fn synchronize(&self) {
        fence(SeqCst);
        let (mpi, count) = (self.core.comm.mpi(), self.epochs.flushes.load(Relaxed));
        self.epochs.flushes.store(count.wrapping_add(1), Relaxed);
        if !self.all_mapped || count.is_multiple_of(FLUSHES_PER_POLL) {
            mpi.progress();
        }
    }
}
