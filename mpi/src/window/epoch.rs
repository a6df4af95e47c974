//! Which epochs are open on a window, and which accesses they allow.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};

use parking_lot::Mutex;

use super::Target;
use crate::{Request, Result, ensure};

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

/// The access epoch of the whole window.
#[derive(Clone, Copy, bytemuck::NoUninit)]
#[repr(u8)]
pub(super) enum Epoch {
    Closed,
    /// A fence has opened one that nothing has used yet, so another kind may begin instead.
    Fenced,
    FencedAndUsed,
    Started,
    /// Each target is locked when it is first accessed, unless all are mapped.
    AllLocked,
    /// The same, where the program has promised that no lock is needed.
    AllUnchecked,
}

/// The access epoch of one target.
#[derive(Clone, Copy, bytemuck::NoUninit)]
#[repr(u8)]
pub(super) enum TargetEpoch {
    Closed,
    InGroup,
    Unchecked,
    Shared,
    Exclusive,
}

/// One of those, which threads share.
pub(super) struct State<E>(AtomicU8, PhantomData<E>);

impl<E: bytemuck::NoUninit> State<E> {
    pub fn new(state: E) -> Self {
        Self(AtomicU8::new(bytemuck::bytes_of(&state)[0]), PhantomData)
    }

    #[inline(always)]
    pub fn is<const N: usize>(&self, states: [E; N]) -> bool {
        let now = self.0.load(Acquire);
        states.iter().any(|state| bytemuck::bytes_of(state)[0] == now)
    }

    pub fn set(&self, state: E) {
        self.0.store(bytemuck::bytes_of(&state)[0], Release);
    }
}

pub(super) struct Epochs {
    pub window: State<Epoch>,
    /// The targets that `MPI_Win_start` or `MPI_Win_lock_all` has opened.
    pub opened: Mutex<Vec<usize>>,
    /// How many targets are locked one by one.
    pub locks: AtomicU32,
    pub flushes: AtomicU32,
    /// Between post and wait, the receives of the origins' completions.
    pub exposure: Mutex<Option<Vec<Request>>>,
}

impl Epochs {
    pub fn new() -> Self {
        let (opened, locks, flushes, exposure) = Default::default();
        Self { window: State::new(Epoch::Closed), opened, locks, flushes, exposure }
    }

    /// Whether a target may be accessed with no further ado.
    #[inline(always)]
    pub fn allows(&self, target: &Target) -> bool {
        !target.epoch.is([TargetEpoch::Closed]) || self.window.is([Epoch::FencedAndUsed, Epoch::AllUnchecked])
    }

    #[inline(always)]
    pub fn is_all_locked(&self) -> bool {
        self.window.is([Epoch::AllLocked, Epoch::AllUnchecked])
    }

    pub fn is_window_unused(&self) -> bool {
        self.window.is([Epoch::Closed, Epoch::Fenced])
    }

    pub fn check_no_access(&self) -> Result<()> {
        let is_unused = self.is_window_unused() && self.locks.load(Acquire) == 0;
        ensure!(is_unused, RmaSync, "an access epoch is still open on the window");
        Ok(())
    }

    pub fn check_closed(&self) -> Result<()> {
        ensure!(self.exposure.lock().is_none(), RmaSync, "MPI_Win_post still needs its MPI_Win_wait");
        self.check_no_access()
    }
}
