//! The requests of single sends and receives: starting them, and asking about them.

use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context as TaskContext, Poll};
use std::time::Instant;

use railmpi_btl_api::Error;
use railmpi_datatype::Buffer;
use railmpi_pml::{Caller, Completion, Context, ContextId, Effort, Engine, Envelope, Lookup, Message, Mode, PartialId};
use railmpi_pml::{Outcome, PeerId, Received, RequestId, Selector, Started};

use super::{Driver, EngineGuard, NO_WAKER, TIGHT_POLLS};
use crate::Status;

const LINGERING_TURNS: u32 = 4;

/// The sends and receives of a process, for a caller that asks about many. No other call may be made while it exists.
pub struct Messages<'a>(pub(crate) &'a mut Engine);

impl Messages<'_> {
    /// Finds one by a part of its id.
    #[inline(always)]
    pub fn look_up(&self, partial: PartialId) -> Lookup {
        self.0.look_up(partial)
    }

    /// The context that it was started in.
    #[inline(always)]
    pub fn context_of(&self, id: RequestId) -> ContextId {
        self.0.context_of(id)
    }

    /// Its status, if it is complete.
    #[inline(always)]
    pub fn peek(&self, id: RequestId) -> Option<Status> {
        self.0.peek(id).map(Status::from)
    }

    /// The same, and its end.
    #[inline(always)]
    pub fn collect(&mut self, id: RequestId) -> Option<Status> {
        self.0.collect(id).map(Status::from)
    }

    /// The same, except that one whose status [is pending](Status::is_pending) goes on.
    pub fn collect_unless_pending(&mut self, id: RequestId) -> Option<Status> {
        if self.0.peek(id)?.outcome == Outcome::Interrupted { self.peek(id) } else { self.collect(id) }
    }

    /// The status and the end of one that has gone well.
    #[inline(always)]
    pub fn collect_done(&mut self, partial: PartialId) -> Option<Status> {
        self.0.collect_done(partial).map(Status::from)
    }
}

impl Driver {
    /// The fast path of a standard send of one run of bytes. With `None` nothing has happened.
    #[inline(always)]
    pub fn send_run(
        &self,
        context: Context,
        (to, envelope): (PeerId, Envelope),
        bytes: &[u8],
        caller: Caller,
    ) -> Option<Started> {
        let mut engine = EngineGuard { guard: self.lock.lock_as_owner()?, driver: self };
        let started = engine.send_run(context, to, envelope, bytes, caller)?;
        if caller == Caller::Waits {
            engine.end_burst();
        }
        Some(started)
    }

    /// Starts any send.
    #[inline(always)]
    pub fn send(
        &self,
        context: Context,
        (to, envelope): (PeerId, Envelope),
        data: Buffer,
        mode: Mode,
    ) -> Result<Started, Error> {
        let mut engine = self.engine();
        let bytes = data.as_bytes().filter(|_| !mode.synchronous);
        let started = match bytes.and_then(|bytes| engine.send_run(context, to, envelope, bytes, mode.caller)) {
            Some(started) => Ok(started),
            None => {
                if engine.lacks_modex(to) {
                    drop(engine);
                    (self.prefetch)(to);
                    engine = self.engine();
                }
                engine.send(context, to, envelope, data, mode)
            }
        };
        if mode.caller == Caller::Waits {
            engine.end_burst();
        }
        started
    }

    /// The fast path of [`Driver::recv`]. With `None` nothing has happened.
    #[inline(always)]
    pub fn post_recv(&self, context: Context, wanted: Selector, into: impl FnOnce() -> Buffer) -> Option<RequestId> {
        self.lock.lock_as_owner()?.post(context, wanted, into)
    }

    /// The fast path of a blocking receive, which is one turn of [`Driver::drive`]. With `None` nothing has happened.
    #[inline(always)]
    pub fn recv_now(&self, context: Context, wanted: Selector, into: impl Fn() -> Buffer) -> Option<Received> {
        let mut engine = self.lock.lock_as_owner()?;
        self.background.polled.store(true, Relaxed);
        let is_undisturbed = self.tasks.is_idle() && engine.failure().is_none();
        let polls = if self.is_oversubscribed() { 1 } else { 2 * TIGHT_POLLS };
        if is_undisturbed { engine.recv_now(context, wanted, into, polls) } else { None }
    }

    /// The fast path of a test or probe that finds nothing, which is one turn of [`Driver::drive`] in which nothing happens.
    #[inline(always)]
    pub fn turns_in_vain(&self, is_unmet: impl FnOnce(&mut Engine) -> bool) -> bool {
        let Some(mut engine) = self.lock.lock_as_owner() else { return false };
        self.background.polled.store(true, Relaxed);
        let is_undisturbed = self.tasks.is_idle() && !self.is_oversubscribed() && engine.failure().is_none();
        is_undisturbed && is_unmet(&mut engine) && !engine.progress() && !engine.take_over(Instant::now)
    }

    /// Starts any receive. `from` gives its peer unless that is a wildcard, and `into` makes its buffer.
    #[inline(always)]
    pub fn recv(
        &self,
        context: Context,
        wanted: Selector,
        from: impl FnOnce() -> Option<PeerId>,
        into: impl FnOnce() -> Buffer,
    ) -> RequestId {
        self.engine().recv_from(context, wanted, from, into)
    }

    /// Starts the receive of a message that has been claimed.
    pub fn recv_message(&self, message: Message, into: Buffer) -> RequestId {
        self.engine().recv_message(message, into)
    }

    /// Takes a message out of matching, within a task.
    pub fn poll_claim(&self, context: Context, wanted: Selector, task: &TaskContext<'_>) -> Poll<Message> {
        let mut engine = self.engine();
        let claimed = engine.claim(context, wanted);
        if claimed.is_none() {
            engine.wake_on_arrival(context, task.waker());
        }
        claimed.map_or(Poll::Pending, Poll::Ready)
    }

    /// Ends a request that completes within a few polls, which are much shorter than the turns of a future.
    #[inline(never)]
    pub fn linger_for(&self, id: RequestId) -> Option<Completion> {
        let mut engine = self.lock.lock_as_owner().filter(|_| self.tasks.is_idle() && !self.is_oversubscribed())?;
        engine.end_burst();
        for _ in 0..LINGERING_TURNS {
            if let Some(done) = engine.collect(id) {
                return Some(done);
            }
            engine.advance(Effort { polls: TIGHT_POLLS, events: 1 });
        }
        None
    }

    /// Ends a request that is complete, and otherwise has the task woken when it is.
    #[inline]
    pub fn poll_request(&self, id: RequestId, task: &TaskContext<'_>) -> Poll<Completion> {
        let mut engine = self.engine();
        let done = engine.collect(id);
        if done.is_none() && !std::ptr::eq(task.waker(), NO_WAKER) {
            engine.wake_on_completion(id, task.waker());
        }
        done.map_or(Poll::Pending, Poll::Ready)
    }

    #[inline(always)]
    pub fn messages<T>(&self, ask: impl FnOnce(&mut Messages<'_>) -> T) -> T {
        ask(&mut Messages(&mut self.engine()))
    }

    pub fn cancel(&self, id: RequestId) {
        self.engine().cancel(id);
    }

    pub fn detach(&self, id: RequestId) {
        self.engine().detach(id);
    }
}
