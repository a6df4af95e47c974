//! Operations that have been started, and those that can be started again and again.

use std::pin::Pin;
use std::task::{Context, Poll};

use railmpi_pml::{RequestId, Started};

use crate::progress::{EngineGuard, Task, output_now};
use crate::{Mpi, Result, Status};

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
    /// All its messages are under way, so its last step can wait until somebody asks for it.
    Lazy(Pin<Box<dyn Future<Output = Status> + Send + Sync>>),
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
            Self::Message(id) => mpi.collect(*id)?,
            Self::Task(task) if !task.is_finished() => return None,
            Self::Task(task) => output_now(Pin::new(task))?,
            Self::Lazy(rest) => output_now(rest.as_mut())?,
        };
        *self = Self::Complete(status);
        self.status(mpi)
    }

    /// The same, and otherwise has the waker woken on completion. Somebody must still make progress.
    pub fn poll(&mut self, mpi: &Mpi, context: &mut Context<'_>) -> Poll<Status> {
        let status = match self {
            Self::Done => return Poll::Ready(Status::EMPTY),
            Self::Complete(status) => return Poll::Ready(status.clone()),
            Self::Task(task) => std::task::ready!(Pin::new(task).poll(context)),
            Self::Lazy(rest) => std::task::ready!(rest.as_mut().poll(context)),
            Self::Message(id) => {
                let mut engine = mpi.engine();
                let Some(done) = engine.collect(*id) else {
                    engine.wake_on_completion(*id, context.waker());
                    return Poll::Pending;
                };
                done.into()
            }
        };
        *self = Self::Complete(status);
        self.poll(mpi, context)
    }

    /// Waits for the operation within a task.
    pub(crate) async fn completion(mut self, mpi: &Mpi) -> Status {
        std::future::poll_fn(|context| self.poll(mpi, context)).await
    }

    /// Waits for the operation.
    #[inline]
    pub fn wait(mut self, mpi: &Mpi, call: &'static str) -> Status {
        match self {
            Self::Message(id) => mpi.wait_message(call, id),
            _ => {
                mpi.end_burst();
                mpi.wait(call, || self.status(mpi).cloned())
            }
        }
    }

    /// Tries to take back a send or receive that has not been matched. It must still be finished.
    pub fn cancel(&self, mpi: &Mpi) {
        if let Self::Message(id) = self {
            mpi.engine().cancel(*id);
        }
    }

    /// Lets the operation finish by itself.
    pub fn release(self, mpi: &Mpi) {
        match self {
            Self::Done | Self::Complete(_) => {}
            Self::Message(id) => mpi.engine().detach(id),
            Self::Task(task) => task.detach(),
            Self::Lazy(rest) => mpi.spawn(rest).detach(),
        }
    }
}

/// An operation whose arguments have been checked, and which can be started again and again.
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

/// The short way to end many sends and receives. No other call of MPI may be made while it exists.
pub struct Collector<'a> {
    engine: EngineGuard<'a>,
    polls: u32,
}

impl Collector<'_> {
    /// Ends the send or receive whose id has this short form, if it has gone well after a little polling.
    #[inline(always)]
    pub fn collect(&mut self, short: u32) -> Option<Status> {
        let mut polls = self.polls;
        loop {
            if let Some(done) = self.engine.collect_if_done(short) {
                return Some(done.into());
            }
            polls = polls.checked_sub(1)?;
            self.engine.stride();
        }
    }

    /// Ends the first of some receives, for as long as their messages arrive in order, and says how many. `done` gets
    /// each one's number.
    #[inline(always)]
    pub fn collect_arrivals(
        &mut self,
        shorts: impl Iterator<Item = u32>,
        mut done: impl FnMut(usize, Status),
    ) -> usize {
        self.engine.collect_arrivals(shorts, self.polls, move |number, summary| done(number, summary.into()))
    }
}

/// The C libraries use the id of a send or receive as its handle, with no [`Request`] in between.
impl Mpi {
    pub(crate) fn request(&self, steps: impl Future<Output = Status> + Send + 'static) -> Request {
        Request::Task(self.spawn(steps))
    }

    /// The same for steps that start all their messages when they are first polled.
    pub(crate) fn lazy_request(&self, steps: impl Future<Output = Status> + Send + Sync + 'static) -> Request {
        let mut steps = Box::pin(steps);
        let status = output_now(steps.as_mut());
        self.end_burst();
        status.map_or_else(|| Request::Lazy(steps), Request::Complete)
    }

    /// The send or receive whose id has this short form, and the number of its context.
    #[inline]
    pub fn find_message(&self, short: u32) -> Option<(RequestId, u32)> {
        let engine = self.engine();
        engine.request(short).map(|id| (id, engine.context_of(id)))
    }

    /// Ends the burst of sends, and begins collecting.
    #[inline(always)]
    pub fn collector(&self) -> Collector<'_> {
        let mut engine = self.engine();
        engine.end_burst();
        Collector { engine, polls: if self.is_crowded() { 1 } else { 16 } }
    }

    /// Whether a send or receive is complete.
    #[inline]
    pub fn is_complete(&self, id: RequestId) -> bool {
        self.engine().peek(id).is_some()
    }

    /// The status of a send or receive that is complete.
    pub fn peek(&self, id: RequestId) -> Option<Status> {
        self.engine().peek(id).map(Status::from)
    }

    /// The same, and its end.
    #[inline]
    pub fn collect(&self, id: RequestId) -> Option<Status> {
        self.engine().collect(id).map(Status::from)
    }

    /// Waits for a send or receive, and ends it.
    #[inline(always)]
    pub fn wait_message(&self, call: &'static str, id: RequestId) -> Status {
        self.finish(call, self.engine(), id).into()
    }
}
