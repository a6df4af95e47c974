//! Operations that can be started again and again.

use parking_lot::Mutex;

use crate::{Mpi, Request, Result, Status, ensure};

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

/// A request that threads share, and that is *active* from a start until its status is taken.
pub struct Restartable {
    /// Without one, it can never be active again.
    operation: Option<Persistent>,
    active: Mutex<Option<Request>>,
}

impl Restartable {
    /// A persistent request, which is not active yet.
    pub fn new(operation: Persistent) -> Self {
        Self { operation: Some(operation), active: Mutex::default() }
    }

    /// A request that is active now, and ends with its operation.
    pub fn once(request: Request) -> Self {
        Self { operation: None, active: Some(request).into() }
    }

    /// Whether it outlives its operation.
    pub fn is_persistent(&self) -> bool {
        self.operation.is_some()
    }

    /// Whether it is active.
    pub fn is_active(&self) -> bool {
        self.active.lock().is_some()
    }

    /// Makes it active, after `prepare` has run.
    pub fn start(&self, prepare: impl FnOnce()) -> Result<()> {
        let (operation, mut active) = (self.operation.as_ref(), self.active.lock());
        let Some(operation) = operation else { crate::bail!(Request, "the request is not a persistent one") };
        ensure!(active.is_none(), Request, "the request is active already");
        prepare();
        *active = Some(operation.start()?);
        Ok(())
    }

    /// `None` while it is under way, and otherwise its status if it is active. This makes no progress.
    pub fn status(&self, mpi: &Mpi) -> Option<Option<Status>> {
        let mut active = self.active.lock();
        let Some(request) = &mut *active else { return Some(None) };
        request.interruption(mpi).or_else(|| request.status(mpi).cloned()).map(Some)
    }

    /// Waits for its operation, if it is active, and leaves it inactive unless its status [is pending](Status::is_pending).
    pub fn finish(&self, mpi: &Mpi, call: &'static str) -> Option<Status> {
        // Another thread may cancel it meanwhile, so it stays in its place.
        let take = || {
            let mut active = self.active.lock();
            let Some(request) = &mut *active else { return Some(None) };
            if let Some(status) = request.interruption(mpi) {
                return Some(Some(status));
            }
            request.status(mpi)?;
            Some(active.take().map(Request::into_status))
        };
        take().unwrap_or_else(|| mpi.wait(call, take))
    }

    /// Tries to take its operation back.
    pub fn cancel(&self, mpi: &Mpi) {
        self.active.lock().iter().for_each(|request| request.cancel(mpi));
    }

    /// Lets its operation finish by itself.
    pub fn release(&self, mpi: &Mpi) {
        let active = self.active.lock().take();
        active.into_iter().for_each(|request| request.release(mpi));
    }
}
