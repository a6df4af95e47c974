//! The synchronisation in which targets take no part: locks and flushes.
//!
//! Where all ranks map each other, a lock is a few words in shared memory. Elsewhere the target's server keeps it, and
//! `MPI_Win_lock_all` asks each target only when it is first accessed.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::active_message::Claim;
use super::epoch::{Epoch, TargetEpoch};
use super::{Assertions, LockKind, Target, Window};
use crate::driver::Rouser;
use crate::{Rank, Result, bail, ensure};

/// A program that polls mapped memory makes progress in one flush of this many.
const FLUSHES_PER_POLL: u32 = 16;

impl Window {
    fn acquire(&self, rank: usize, claim: Claim) -> Result<()> {
        const CALL: &str = "MPI_Win_lock";
        self.core.comm.require_health()?;
        let (target, kind) =
            (&self.core.targets[rank], if let Claim::Alone(kind) = claim { kind } else { LockKind::Shared });
        match target.mapped.filter(|_| self.all_mapped) {
            Some((_, control)) => {
                let ticket = control.take_ticket(kind);
                let has_ended = || (control.may_enter(ticket, kind) || !self.core.comm.is_healthy()).then_some(());
                has_ended().unwrap_or_else(|| self.core.comm.mpi().wait_for(CALL, Rouser::Clock, has_ended));
                self.core.comm.require_health()?;
            }
            // Active messages wait at their target for the lock, but nothing else does.
            None => self.core.lock(
                CALL,
                rank,
                claim,
                claim != Claim::AmongAll || target.mapped.is_some() || !target.facts.keys.is_empty(),
            )?,
        }
        target.epoch.set(if kind == LockKind::Shared { TargetEpoch::Shared } else { TargetEpoch::Exclusive });
        Ok(())
    }

    /// Lets go of the locks of some targets, once the operations on them are complete.
    fn release(&self, call: &'static str, ranks: &[usize]) -> Result<()> {
        fence(SeqCst);
        let mut outcome = Ok(());
        if !self.all_mapped {
            outcome = self.core.flush(call, ranks, |rank| !self.core.targets[rank].epoch.is([TargetEpoch::Unchecked]));
        }
        for &rank in ranks {
            let Target { epoch, mapped, .. } = &self.core.targets[rank];
            if let Some((_, control)) = mapped.filter(|_| self.all_mapped && !epoch.is([TargetEpoch::Unchecked])) {
                control.leave(if epoch.is([TargetEpoch::Shared]) { LockKind::Shared } else { LockKind::Exclusive });
            }
            epoch.set(TargetEpoch::Closed);
        }
        self.synchronize();
        self.core.comm.require_health().and(outcome)
    }

    /// Prepares the first access to a target in an epoch that is open to all.
    #[cold]
    pub(super) fn open_to(&self, rank: usize) -> Result<()> {
        if self.epochs.window.is([Epoch::Fenced, Epoch::FencedAndUsed]) {
            self.epochs.window.set(Epoch::FencedAndUsed);
        } else if self.epochs.window.is([Epoch::AllLocked]) {
            let mut opened = self.epochs.opened.lock();
            if !self.epochs.allows(self.core.target(rank)?) {
                self.acquire(rank, Claim::AmongAll)?;
                opened.push(rank);
            }
        } else {
            bail!(RmaSync, "no epoch is open to the target; call MPI_Win_fence, MPI_Win_start or MPI_Win_lock first");
        }
        Ok(())
    }

    /// Opens an epoch to one target, once it has the lock.
    pub fn lock(&self, kind: LockKind, rank: Rank, assertions: Assertions) -> Result<()> {
        let Some(rank) = self.core.comm.checked(rank)? else { return Ok(()) };
        ensure!(self.epochs.is_window_unused(), RmaSync, "an epoch of another kind is open on the window");
        let epoch = &self.core.target(rank)?.epoch;
        ensure!(epoch.is([TargetEpoch::Closed]), RmaSync, "rank {rank} is locked already");
        self.epochs.window.set(Epoch::Closed);
        self.epochs.locks.fetch_add(1, Relaxed);
        if assertions.contains(Assertions::NO_CHECK) {
            epoch.set(TargetEpoch::Unchecked);
            return Ok(());
        }
        self.acquire(rank, Claim::Alone(kind)).inspect_err(|_| _ = self.epochs.locks.fetch_sub(1, Relaxed))
    }

    /// Completes the operations on a target, and ends that epoch.
    pub fn unlock(&self, rank: Rank) -> Result<()> {
        let Some(rank) = self.locked(rank)? else { return Ok(()) };
        ensure!(!self.epochs.is_all_locked(), RmaSync, "MPI_Win_lock_all needs MPI_Win_unlock_all");
        self.epochs.locks.fetch_sub(1, Relaxed);
        self.release("MPI_Win_unlock", &[rank])
    }

    /// Opens an epoch to all targets. Memory that loads and stores may reach is locked at once, in one order.
    pub fn lock_all(&self, assertions: Assertions) -> Result<()> {
        self.epochs.check_no_access()?;
        if assertions.contains(Assertions::NO_CHECK) {
            self.epochs.window.set(Epoch::AllUnchecked);
            return Ok(());
        }
        self.epochs.window.set(Epoch::AllLocked);
        let me = self.core.comm.rank();
        if self.all_mapped { self.core.targets.listed_ranks() } else { me..me + 1 }
            .try_for_each(|rank| self.open_to(rank))
    }

    /// Ends that epoch.
    pub fn unlock_all(&self) -> Result<()> {
        const CALL: &str = "MPI_Win_unlock_all";
        ensure!(self.epochs.is_all_locked(), RmaSync, "MPI_Win_lock_all has not been called");
        let flushed = if self.epochs.window.is([Epoch::AllUnchecked]) { self.core.flush_all(CALL) } else { Ok(()) };
        self.epochs.window.set(Epoch::Closed);
        let opened = std::mem::take(&mut *self.epochs.opened.lock());
        flushed.and(self.release(CALL, &opened))
    }

    #[inline(always)]
    fn locked(&self, rank: Rank) -> Result<Option<usize>> {
        let rank = self.core.comm.checked(rank)?;
        let is_open = |target: &Target| !target.epoch.is([TargetEpoch::Closed, TargetEpoch::InGroup]);
        let is_locked = |rank: usize| self.core.targets.known(rank).is_some_and(is_open);
        ensure!(rank.is_none_or(is_locked) || self.epochs.is_all_locked(), RmaSync, "the target is not locked");
        Ok(rank)
    }

    /// The same, unless the target is mapped here.
    #[inline(always)]
    fn locked_remote(&self, rank: Rank) -> Result<Option<usize>> {
        Ok(self.locked(rank)?.filter(|&rank| self.core.targets.listed(rank).is_none_or(|it| it.mapped.is_none())))
    }

    fn require_passive(&self) -> Result<()> {
        ensure!(self.epochs.is_all_locked() || self.epochs.locks.load(Relaxed) != 0, RmaSync, "no target is locked");
        Ok(())
    }

    /// Completes the operations on a target, there too.
    #[inline]
    pub fn flush(&self, rank: Rank) -> Result<()> {
        let Some(rank) = self.locked_remote(rank)?.filter(|&rank| self.core.is_busy(rank)) else {
            self.synchronize();
            return self.core.comm.require_health();
        };
        // Its wait makes the progress that a polling program needs.
        let flushed = self.core.flush("MPI_Win_flush", &[rank], |_| false);
        fence(SeqCst);
        self.core.comm.require_health().and(flushed)
    }

    /// The same for all locked targets.
    pub fn flush_all(&self) -> Result<()> {
        self.require_passive()?;
        self.core.flush_all("MPI_Win_flush_all").inspect(|()| self.synchronize()).and(self.core.comm.require_health())
    }

    /// Completes the operations on a target as far as the buffers here are concerned.
    pub fn flush_local(&self, rank: Rank) -> Result<()> {
        self.synchronize();
        let remote = self.locked_remote(rank)?;
        remote
            .map_or(Ok(()), |rank| self.core.flush_locally("MPI_Win_flush_local", &[rank]))
            .and(self.core.comm.require_health())
    }

    /// The same for all locked targets.
    pub fn flush_local_all(&self) -> Result<()> {
        self.require_passive()?;
        self.synchronize();
        self.core
            .flush_locally("MPI_Win_flush_local_all", &self.core.busy_targets())
            .and(self.core.comm.require_health())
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
