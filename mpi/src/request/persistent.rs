//! Operations that can be started again and again.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::{Mutex, MutexGuard};
use railmpi_pml::{Lookup, PartialId};

use crate::{Messages, Mpi, Request, Result, Status, ensure};

/// An operation whose arguments have been checked.
pub struct Persistent(Box<dyn Fn() -> Result<Request> + Send + Sync>);

impl Persistent {
    /// An operation that `start` starts.
    pub fn new(start: impl Fn() -> Result<Request> + Send + Sync + 'static) -> Self {
        Self(Box::new(start))
    }

    /// Starts it. The request of the last start must be complete.
    pub fn start(&self) -> Result<Request> {
        self.0()
    }
}

/// How many bits of a request's id stand for it. The states that are no id lie above them.
const ID_BITS: u32 = 62;
const INACTIVE: u64 = 1 << ID_BITS;
const DONE: u64 = INACTIVE + 1;
const HELD: u64 = INACTIVE + 2;

/// A request that threads share, and that is *active* from a start until its status is taken.
pub struct Restartable {
    /// Without one, it can never be active again.
    operation: Option<Persistent>,
    /// One send or receive is only this word, and takes no lock of its own. It gives up an id under the engine's.
    state: AtomicU64,
    held: Mutex<Option<Request>>,
}

impl Restartable {
    /// A persistent request, which is not active yet.
    pub fn new(operation: Persistent) -> Self {
        Self { operation: Some(operation), state: INACTIVE.into(), held: Mutex::default() }
    }

    /// A request that is active now, and ends with its operation.
    pub fn once(request: Request) -> Self {
        Self { operation: None, state: HELD.into(), held: Some(request).into() }
    }

    /// Whether it outlives its operation.
    pub fn is_persistent(&self) -> bool {
        self.operation.is_some()
    }

    /// Whether it is active.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.state.load(Acquire) != INACTIVE
    }

    /// Makes it active, after `prepare` has run.
    #[inline]
    pub fn start(&self, prepare: impl FnOnce()) -> Result<()> {
        let Some(operation) = &self.operation else { crate::bail!(Request, "the request is not a persistent one") };
        ensure!(!self.is_active(), Request, "the request is active already");
        prepare();
        let state = match operation.start()? {
            Request::Done => DONE,
            Request::Message(id) => id.low_bits(ID_BITS),
            other => {
                *self.held.lock() = Some(other);
                HELD
            }
        };
        self.state.store(state, Release);
        Ok(())
    }

    /// Whether [`Restartable::try_finish`] may serve it.
    #[inline]
    pub fn is_plain(&self) -> bool {
        !matches!(self.state.load(Acquire), HELD | INACTIVE)
    }

    /// The fast path of [`Restartable::finish`], for a send or receive that has gone well. The error says whether it is
    /// one that is still under way.
    #[inline(always)]
    pub fn try_finish(&self, messages: &mut Messages<'_>) -> Result<Status, bool> {
        let id = PartialId { bits: self.state.load(Acquire), width: ID_BITS };
        let done = if id.bits == DONE { Some(Status::EMPTY) } else { messages.collect_done(id) };
        let done = done.ok_or_else(|| matches!(messages.look_up(id), Lookup::Pending(_)))?;
        self.state.store(INACTIVE, Release);
        Ok(done)
    }

    /// Its request, for all that the fast path does not do.
    fn hold(&self, mpi: &Mpi) -> MutexGuard<'_, Option<Request>> {
        let mut held = self.held.lock();
        if self.is_plain() {
            mpi.messages(|messages| {
                let bits = self.state.load(Acquire);
                *held = Some(match messages.look_up(PartialId { bits, width: ID_BITS }) {
                    Lookup::Pending(id) | Lookup::Complete(id, _) => Request::Message(id),
                    Lookup::Unknown if bits == DONE => Request::Done,
                    Lookup::Unknown => return,
                });
                self.state.store(HELD, Release);
            });
        }
        held
    }

    fn take(&self, held: &mut Option<Request>) -> Option<Request> {
        held.take().inspect(|_| self.state.store(INACTIVE, Release))
    }

    /// `None` while it is under way, and otherwise its status if it is active. This makes no progress.
    pub fn status(&self, mpi: &Mpi) -> Option<Option<Status>> {
        let mut held = self.hold(mpi);
        let Some(request) = &mut *held else { return Some(None) };
        request.interruption(mpi).or_else(|| request.status(mpi).cloned()).map(Some)
    }

    /// Waits for its operation, if it is active, and leaves it inactive unless its status [is pending](Status::is_pending).
    pub fn finish(&self, mpi: &Mpi, call: &'static str) -> Option<Status> {
        // Another thread may cancel it meanwhile, so it stays in its place.
        let take = || {
            let mut held = self.hold(mpi);
            let Some(request) = &mut *held else { return Some(None) };
            if let Some(status) = request.interruption(mpi) {
                return Some(Some(status));
            }
            request.status(mpi)?;
            Some(self.take(&mut held).map(Request::into_status))
        };
        take().unwrap_or_else(|| mpi.wait(call, take))
    }

    /// Tries to take its operation back.
    pub fn cancel(&self, mpi: &Mpi) {
        self.hold(mpi).iter().for_each(|request| request.cancel(mpi));
    }

    /// Lets its operation finish by itself.
    pub fn release(&self, mpi: &Mpi) {
        let active = self.take(&mut self.hold(mpi));
        active.into_iter().for_each(|request| request.release(mpi));
    }
}
