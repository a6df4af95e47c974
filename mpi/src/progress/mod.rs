//! The one wait loop, through which every blocking call, test and probe goes.
//!
//! A turn polls the engine under its lock, and then runs the tasks that were woken, without the lock. A wait that
//! nothing advances spins, then yields, and then sleeps in the kernel.

mod hang;
mod idle;
mod in_flight;
mod lock;
mod quiesce;
mod signal;
mod sleep;
mod task;

use std::ops::{Deref, DerefMut};
use std::pin::pin;

use railmpi_datatype::Buffer;
use railmpi_pml::{Completion, Engine, Received, RequestId, Selector};

pub(crate) use idle::{Idle, Rouser};
pub(crate) use in_flight::InFlight;
pub(crate) use lock::Lock;
pub(crate) use signal::Signal;
pub(crate) use sleep::Sleepers;
pub(crate) use task::{NO_WAKER, Task, Tasks, output_now};

use crate::{Mpi, Status};

/// How many times a blocking call polls before it lets go of the engine and enters the general loop.
const TIGHT_POLLS: u32 = 64;

/// The engine, locked. Letting go wakes the threads that may have been waiting for what has happened meanwhile.
pub(crate) struct EngineGuard<'a> {
    guard: lock::Guard<'a, Engine>,
    sleepers: &'a Sleepers,
}

impl Deref for EngineGuard<'_> {
    type Target = Engine;

    #[inline(always)]
    fn deref(&self) -> &Engine {
        &self.guard
    }
}

impl DerefMut for EngineGuard<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.guard
    }
}

impl Drop for EngineGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.guard.is_shared() && self.guard.take_stirred() {
            self.sleepers.wake_all();
        }
    }
}

impl Mpi {
    /// No callback of the program may run, and no communicator be dropped, while this is held.
    #[inline(always)]
    pub(crate) fn engine(&self) -> EngineGuard<'_> {
        EngineGuard { guard: self.engine.lock(), sleepers: &self.sleepers }
    }

    /// The same for the short ways, unless several threads use it.
    #[inline(always)]
    pub(crate) fn unshared_engine(&self) -> Option<EngineGuard<'_>> {
        self.engine.lock_as_owner().map(|guard| EngineGuard { guard, sleepers: &self.sleepers })
    }

    /// Polls once, and says whether anything happened.
    #[inline]
    fn turn(&self, poll: impl FnOnce(&mut Engine) -> bool) -> bool {
        let mut engine = self.engine();
        let happened = poll(&mut engine);
        if let Some(cause) = engine.failure() {
            let cause = cause.clone();
            drop(engine);
            self.fail(&cause);
        }
        drop(engine);
        self.run_tasks() | happened
    }

    /// Handles what has arrived, for a call that does not wait.
    pub fn progress(&self) {
        if !self.turn(Engine::progress) && self.is_crowded() {
            std::thread::yield_now();
        }
    }

    /// The same, for a call that has other things to do than to give way.
    pub fn catch_up(&self) {
        self.turn(Engine::progress);
    }

    /// Asks `check` before and after making progress.
    #[inline]
    pub fn test<T>(&self, mut check: impl FnMut() -> Option<T>) -> Option<T> {
        self.end_burst();
        check().or_else(|| {
            self.progress();
            check()
        })
    }

    /// Sends what nonblocking sends have left waiting for company.
    #[inline]
    pub fn end_burst(&self) {
        self.engine().end_burst();
    }

    /// Makes progress until `check` gives a value. `call` names the wait in a hang report.
    ///
    /// Whatever makes `check` succeed must be a completion, an arrival, or be followed by [`Mpi::stir`].
    #[inline]
    pub fn wait<T>(&self, call: &'static str, check: impl FnMut() -> Option<T>) -> T {
        self.wait_for(call, Rouser::Engine, check)
    }

    #[inline]
    pub(crate) fn wait_for<T>(
        &self,
        call: &'static str,
        rouser: Rouser<'_>,
        mut check: impl FnMut() -> Option<T>,
    ) -> T {
        let mut idle = Idle::new(self, call, rouser);
        loop {
            if let Some(value) = check() {
                return value;
            }
            self.advance(&mut idle);
        }
    }

    #[inline(never)]
    fn advance(&self, idle: &mut Idle<'_>) {
        if self.turn(Engine::step) { idle.reset() } else { idle.pause() }
    }

    /// Receives a message. `into` makes the buffer.
    #[inline(always)]
    pub(crate) fn receive(&self, context: railmpi_pml::Context, wanted: Selector, into: impl Fn() -> Buffer) -> Status {
        let mut engine = self.engine();
        let has_others_to_serve = self.is_crowded() || engine.guard.is_shared() || !self.tasks.is_idle();
        match engine.recv_now(context, wanted, into, if has_others_to_serve { 0 } else { u32::MAX }) {
            Received::Done(summary) => {
                drop(engine);
                self.run_tasks();
                summary.into()
            }
            Received::Pending(id) => {
                drop(engine);
                self.finish_receive(id)
            }
        }
    }

    #[inline(never)]
    fn finish_receive(&self, id: RequestId) -> Status {
        self.wait_message("MPI_Recv", id)
    }

    /// Waits for one send or receive. The engine comes locked from starting it.
    #[inline(always)]
    pub(crate) fn finish(&self, call: &'static str, mut engine: EngineGuard<'_>, id: RequestId) -> Completion {
        engine.end_burst();
        for _ in 0..if self.is_crowded() { 2 } else { TIGHT_POLLS } {
            if let Some(done) = engine.collect(id) {
                drop(engine);
                self.run_tasks();
                return done;
            }
            engine.step();
        }
        drop(engine);
        self.wait(call, || self.engine().collect(id))
    }

    /// Runs a future on this thread. It is polled in every turn, so it needs no waker.
    #[inline]
    pub(crate) fn block_on<F: Future>(&self, call: &'static str, rouser: Rouser<'_>, future: F) -> F::Output {
        let mut future = pin!(future);
        let output = self.wait_for(call, rouser, || output_now(future.as_mut()));
        self.end_burst();
        output
    }

    /// Wakes the threads that sleep in [`Mpi::wait`], so that they check again.
    pub fn stir(&self) {
        if self.engine.is_shared() {
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
            self.sleepers.wake_all();
        }
    }
}
