//! The ways in which calls drive the engine, and their policy for a lost peer: it ends the job.

use std::pin::pin;

use railmpi_pml::{Completion, Effort, Engine, RequestId};

use crate::driver::{Anywhere, Goal, InEngine, Messages, Persistence, Rouser, Task, Threads, Wait, output_now};
use crate::{Mpi, Result, Status};

impl Mpi {
    #[inline(always)]
    pub(crate) fn drive<G: Goal>(&self, persistence: Persistence<'_>, goal: G) -> Option<G::Output> {
        self.driver.drive(persistence, goal).unwrap_or_else(|lost| self.fail(&lost.cause))
    }

    /// A wait if `call` names one, and otherwise a test.
    #[inline(always)]
    pub(crate) fn persistence(&self, call: Option<&'static str>) -> Persistence<'_> {
        call.map_or(Persistence::Test, |call| Persistence::Wait(Wait { call, rouser: Rouser::Engine, witness: self }))
    }

    #[inline(always)]
    fn reach<G: Goal>(&self, call: &'static str, rouser: Rouser<'_>, goal: G) -> G::Output {
        self.drive(Persistence::Wait(Wait { call, rouser, witness: self }), goal).expect("a wait reaches its goal")
    }

    /// Handles what has arrived, for a call that does not wait.
    #[inline(never)]
    pub fn progress(&self) {
        self.drive(Persistence::Test, Anywhere(|| None::<()>));
    }

    /// The same, for a call that has other things to do than to give way.
    #[inline(never)]
    pub fn catch_up(&self) {
        self.drive(Persistence::CatchUp, Anywhere(|| None::<()>));
    }

    /// Asks `check` before and after making progress.
    #[inline]
    pub fn test<T>(&self, check: impl FnMut() -> Option<T>) -> Option<T> {
        self.drive(Persistence::Test, Anywhere(check))
    }

    /// The fast path of a test of sends and receives: whether they are `under_way`, and progress brings no news.
    #[inline(always)]
    pub fn tests_in_vain(&self, under_way: impl FnOnce(&Messages<'_>) -> bool) -> bool {
        self.driver.turns_in_vain(|engine| under_way(&Messages(engine)))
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
        let mut output = None;
        self.wait_until(call, rouser, &mut || check().map(|value| output = Some(value)));
        output.expect("the wait has ended")
    }

    /// One copy of the loop serves all the goals that are outside the engine.
    #[inline(never)]
    fn wait_until(&self, call: &'static str, rouser: Rouser<'_>, check: &mut dyn FnMut() -> Option<()>) {
        self.reach(call, rouser, Anywhere(check));
    }

    /// The same for a check that asks only about sends and receives, and wants to hear of all that have completed.
    #[inline(never)]
    pub fn wait_messages<T>(&self, call: &'static str, mut check: impl FnMut(&mut Messages<'_>) -> Option<T>) -> T {
        let goal = InEngine::<_, { Effort::BATCH.events }>(
            #[inline(always)]
            |engine: &mut Engine| check(&mut Messages(engine)),
        );
        self.reach(call, Rouser::Engine, goal)
    }

    /// Asks about sends and receives, and makes no progress.
    #[inline(always)]
    pub fn messages<T>(&self, ask: impl FnOnce(&mut Messages<'_>) -> T) -> T {
        self.driver.messages(ask)
    }

    /// Waits for one send or receive, and ends it.
    #[inline(always)]
    pub fn wait_message(&self, call: &'static str, id: RequestId) -> Status {
        let mut report = Completion::BLANK;
        self.await_report(call, id, &mut report);
        report.into()
    }

    /// The report is written in its place, so that the loop has nothing to carry.
    #[inline(never)]
    fn await_report(&self, call: &'static str, id: RequestId, report: &mut Completion) {
        let goal = InEngine::<_>(
            #[inline(always)]
            |engine: &mut Engine| engine.collect(id).map(|done| *report = done),
        );
        self.reach(call, Rouser::Engine, goal);
    }

    /// Runs a future on this thread. It is polled in every turn, so it needs no waker.
    #[inline]
    pub(crate) fn block_on<F: Future>(&self, call: &'static str, rouser: Rouser<'_>, future: F) -> F::Output {
        let mut future = pin!(future);
        self.wait_for(call, rouser, || output_now(future.as_mut()))
    }

    /// Starts a task that any thread may run.
    pub(crate) fn spawn<T: Send + 'static>(&self, future: impl Future<Output = T> + Send + 'static) -> Task<T> {
        self.driver.spawn(Threads::Any, future)
    }

    /// Has work that blocks done beside the program.
    pub(crate) fn offload<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<Task<T>> {
        Ok(self.worker.run(&self.driver, work)?)
    }

    /// Sends what nonblocking sends have left waiting for company.
    #[inline]
    pub fn end_burst(&self) {
        self.driver.end_burst();
    }

    /// Wakes the threads that sleep in [`Mpi::wait`], so that they check again.
    pub fn stir(&self) {
        self.driver.stir();
    }
}
