//! Operations that have been started.

mod awaited;
mod generalized;
mod persistent;

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use railmpi_pml::{RequestId, Started};

pub(crate) use awaited::Awaited;
pub use generalized::{Callbacks, Generalized};
pub use persistent::{Persistent, Restartable};

use crate::driver::{Task, output_now};
use crate::{Mpi, Status};

/// An operation that has been started. It must be finished or released.
#[must_use]
pub enum Request {
    /// It is complete, and has nothing to report.
    Done,
    /// It is complete.
    Complete(Status),
    /// It is one send or receive.
    Message(RequestId),
    /// It has several steps.
    Task(Task<Status>),
}

impl From<Started> for Request {
    #[inline(always)]
    fn from(started: Started) -> Self {
        match started {
            Started::Done => Self::Done,
            Started::Pending(id) => Self::Message(id),
        }
    }
}

impl Request {
    /// The status, if the operation is complete. This makes no progress.
    #[inline]
    pub fn status(&mut self, mpi: &Mpi) -> Option<&Status> {
        let status = match self {
            Self::Done => Status::EMPTY,
            Self::Complete(status) => return Some(status),
            Self::Message(id) => mpi.messages(|messages| messages.collect(*id))?,
            Self::Task(task) if !task.is_finished() => return None,
            Self::Task(task) => output_now(Pin::new(task))?,
        };
        *self = Self::Complete(status.explained(mpi));
        self.status(mpi)
    }

    /// The status of a receive that [is pending](Status::is_pending), which [`Request::status`] would end.
    #[inline]
    fn interruption(&self, mpi: &Mpi) -> Option<Status> {
        let (Self::Message(id), true) = (self, mpi.tolerates_faults()) else { return None };
        mpi.messages(|messages| messages.peek(*id)).filter(Status::is_pending)
    }

    /// The same as [`Request::status`], and otherwise has the waker woken on completion. Somebody must still make progress.
    pub fn poll(&mut self, mpi: &Mpi, context: &mut Context<'_>) -> Poll<Status> {
        self.poll_last(mpi, context).map(|status| {
            *self = Self::Complete(status.clone());
            status
        })
    }

    /// The same for a request that is dropped once it has given its status.
    #[inline]
    pub(crate) fn poll_last(&mut self, mpi: &Mpi, context: &mut Context<'_>) -> Poll<Status> {
        Poll::Ready(match self {
            Self::Done => Status::EMPTY,
            Self::Complete(status) => status.clone(),
            Self::Task(task) => ready!(Pin::new(task).poll(context)).explained(mpi),
            Self::Message(id) => Status::from(ready!(mpi.driver.poll_request(*id, context))).explained(mpi),
        })
    }

    /// Waits for the operation within a task.
    pub(crate) async fn completion(mut self, mpi: &Mpi) -> Status {
        std::future::poll_fn(|context| self.poll_last(mpi, context)).await
    }

    /// Waits for the operation.
    #[inline]
    pub fn wait(mut self, mpi: &Mpi, call: &'static str) -> Status {
        match self {
            Self::Message(id) => mpi.wait_message(call, id),
            _ => {
                mpi.wait(call, || self.status(mpi).map(drop));
                self.into_status()
            }
        }
    }

    /// What [`Request::status`] has given.
    fn into_status(self) -> Status {
        if let Self::Complete(status) = self { status } else { unreachable!("the request has given its status") }
    }

    /// Tries to take back a send or receive that has not been matched. It must still be finished.
    pub fn cancel(&self, mpi: &Mpi) {
        if let Self::Message(id) = self {
            mpi.driver.cancel(*id);
        }
    }

    /// Lets the operation finish by itself.
    pub fn release(self, mpi: &Mpi) {
        match self {
            Self::Done | Self::Complete(_) => {}
            Self::Message(id) => mpi.driver.detach(id),
            Self::Task(task) => task.detach(),
        }
    }
}

impl Mpi {
    pub(crate) fn request(&self, steps: impl Future<Output = Status> + Send + 'static) -> Request {
        Request::Task(self.spawn(steps))
    }
}
