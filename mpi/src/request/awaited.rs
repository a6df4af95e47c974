//! A send or receive as a future, for the algorithms of collectives.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use railmpi_collectives::Error;
use railmpi_pml::{Alarm, ContextId, Outcome, RequestId, Started};

use crate::Mpi;
use crate::driver::without_unwinding;

/// It gives the bytes that were received. Dropping it early waits until the engine has let go of its buffer.
pub(crate) struct Awaited<'a> {
    mpi: &'a Mpi,
    request: Option<RequestId>,
    /// Whether it has met a death or a revocation. It then never completes, and its collective is dropped.
    is_stuck: bool,
    /// Whether its collective blocks, and it has not been polled yet.
    lingers: bool,
}

impl<'a> Awaited<'a> {
    pub fn new(mpi: &'a Mpi, started: Started, blocks: bool) -> Self {
        let request = if let Started::Pending(id) = started { Some(id) } else { None };
        Self { mpi, request, is_stuck: false, lingers: blocks }
    }

    #[cold]
    fn stick(&mut self, context: ContextId, outcome: Outcome) {
        self.is_stuck = true;
        let alarm = if outcome == Outcome::Revoked { Alarm::Revoked } else { Alarm::Broken };
        self.mpi.comm_of(context).into_iter().for_each(|(comm, _)| comm.raise(alarm));
    }

    #[cold]
    fn abandon(&self, id: RequestId) {
        // After a panic the peers may never do their part, so there is no waiting for it.
        without_unwinding(|| {
            assert!(!std::thread::panicking(), "a collective has panicked while its messages are under way")
        });
        self.mpi.driver.cancel(id);
        if !self.mpi.engine().discard_if_still(id) {
            self.mpi.wait_message("a collective that has failed", id);
        }
    }
}

impl Future for Awaited<'_> {
    type Output = Result<usize, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(id) = self.request else {
            if !self.is_stuck {
                return Poll::Ready(Ok(0));
            }
            // The word that lets its collective go may be yet to come.
            task.waker().wake_by_ref();
            return Poll::Pending;
        };
        let soon = if std::mem::take(&mut self.lingers) { self.mpi.driver.linger_for(id) } else { None };
        let done = ready!(soon.map_or_else(|| self.mpi.driver.poll_request(id, task), Poll::Ready));
        self.request = None;
        Poll::Ready(match done.outcome {
            Outcome::Done => Ok(done.len),
            Outcome::Truncated => Err(Error::Truncated),
            Outcome::Cancelled | Outcome::Failed => Err(Error::Unreachable),
            Outcome::Dead | Outcome::Revoked | Outcome::Interrupted => {
                self.stick(done.context, done.outcome);
                return self.poll(task);
            }
        })
    }
}

impl Drop for Awaited<'_> {
    #[inline]
    fn drop(&mut self) {
        self.request.into_iter().for_each(|id| self.abandon(id));
    }
}
