//! A send or receive as a future, for the algorithms of collectives.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use railmpi_collectives::Error;
use railmpi_pml::{Outcome, RequestId, Started};

use crate::Mpi;
use crate::driver::without_unwinding;

/// It gives the bytes that were received. Dropping it early waits until the engine has let go of its buffer.
pub(crate) struct Awaited<'a> {
    mpi: &'a Mpi,
    request: Option<RequestId>,
}

impl<'a> Awaited<'a> {
    pub fn new(mpi: &'a Mpi, started: Started) -> Self {
        Self { mpi, request: if let Started::Pending(id) = started { Some(id) } else { None } }
    }

    #[cold]
    fn abandon(&self, id: RequestId) {
        // After a panic the peers may never do their part, so there is no waiting for it.
        without_unwinding(|| {
            assert!(!std::thread::panicking(), "a collective has panicked while its messages are under way")
        });
        self.mpi.driver.cancel(id);
        self.mpi.wait_message("a collective that has failed", id);
    }
}

impl Future for Awaited<'_> {
    type Output = Result<usize, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(id) = self.request else { return Poll::Ready(Ok(0)) };
        let done = ready!(self.mpi.driver.poll_request(id, task));
        self.request = None;
        Poll::Ready(match done.outcome {
            Outcome::Done => Ok(done.len),
            Outcome::Truncated => Err(Error::Truncated),
            Outcome::Cancelled | Outcome::Failed => Err(Error::Unreachable),
        })
    }
}

impl Drop for Awaited<'_> {
    #[inline]
    fn drop(&mut self) {
        self.request.into_iter().for_each(|id| self.abandon(id));
    }
}
