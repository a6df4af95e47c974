//! The driver: the one owner of the engine, its lock, the tasks, the sleepers and the progress thread.
//!
//! Every wait, test and probe goes through [`Driver::drive`]. A turn of it polls the engine under the lock, and then
//! runs the tasks that were woken, without the lock. A wait that nothing advances spins, yields, and then sleeps.

mod background;
mod doorbells;
mod idle;
mod in_flight;
#[allow(unsafe_code, reason = "it is a lock")]
mod lock;
mod messages;
mod offload;
mod signal;
mod sleep;
mod sync;
mod task;
#[allow(unsafe_code, reason = "it sets a thread's signal mask and time slice")]
mod thread;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use railmpi_btl_api::Error;
use railmpi_pml::{Effort, Engine, PeerId, PeerLost};

pub(crate) use idle::{Rouser, Wait, Witness};
pub(crate) use in_flight::InFlight;
pub use messages::Messages;
pub(crate) use offload::Worker;
pub(crate) use signal::Signal;
pub(crate) use task::{NO_WAKER, Task, Threads, output_now};
pub(crate) use thread::start_thread;

use self::background::Background;
use self::doorbells::Doorbells;
use self::idle::Idle;
use self::lock::{Lock, Rest};
use self::sleep::Sleepers;
use self::task::Tasks;

/// How many times a turn polls before it lets go of the lock, if only the engine can end its wait.
const TIGHT_POLLS: u32 = 32;

pub(crate) struct Driver {
    lock: Lock<Engine>,
    tasks: Arc<Tasks>,
    sleepers: Sleepers<Doorbells>,
    background: Background,
    /// How many waits have stopped spinning.
    yielding: AtomicU32,
    /// For a profile: how long waits have gone on after their spinning, with nothing happening.
    times_lulls: std::sync::atomic::AtomicBool,
    lull_nanoseconds: std::sync::atomic::AtomicU64,
    oversubscribed: AtomicBool,
    /// How long a wait yields before it sleeps.
    patience: Duration,
    prefetch: Prefetch,
}

/// Asks the launcher for a peer's modex, which may take long, and so is done without the lock.
type Prefetch = Box<dyn Fn(PeerId) + Send + Sync>;

/// How long [`Driver::drive`] goes on.
#[derive(Clone, Copy)]
pub(crate) enum Persistence<'a> {
    /// For one turn over all rails. Where ranks outnumber cores, a turn in vain gives the core away.
    Test,
    /// The same, for a caller that has other things to do than to give way.
    CatchUp,
    Wait(Wait<'a>),
}

/// What a call drives the engine for.
pub(crate) trait Goal {
    type Output;
    /// How many events a turn handles before it asks again.
    const EVENTS: u32 = 1;
    /// Whether it is asked under the lock, or else without.
    const IN_ENGINE: bool;

    fn ask_engine(&mut self, _: &mut Engine) -> Option<Self::Output> {
        None
    }

    fn ask(&mut self) -> Option<Self::Output> {
        None
    }
}

/// A goal that the engine alone decides. Its function must call nothing else.
pub(crate) struct InEngine<F, const EVENTS: u32 = 1>(pub F);

impl<T, F: FnMut(&mut Engine) -> Option<T>, const EVENTS: u32> Goal for InEngine<F, EVENTS> {
    type Output = T;
    const EVENTS: u32 = EVENTS;
    const IN_ENGINE: bool = true;

    #[inline(always)]
    fn ask_engine(&mut self, engine: &mut Engine) -> Option<T> {
        self.0(engine)
    }
}

/// Any other goal. What reaches it must be a completion, an arrival, or be followed by [`Driver::stir`].
pub(crate) struct Anywhere<F>(pub F);

impl<T, F: FnMut() -> Option<T>> Goal for Anywhere<F> {
    type Output = T;
    const IN_ENGINE: bool = false;

    #[inline(always)]
    fn ask(&mut self) -> Option<T> {
        self.0()
    }
}

/// Runs code that must not unwind, since its caller may have lent the engine a buffer that the unwinding would free.
#[inline(always)]
pub(crate) fn without_unwinding<T>(run: impl FnOnce() -> T) -> T {
    struct Abort;
    impl Drop for Abort {
        fn drop(&mut self) {
            railmpi_runtime::tell("a panic inside MPI cannot unwind past transfers that are under way");
            std::process::abort();
        }
    }
    let abort = Abort;
    let output = run();
    std::mem::forget(abort);
    output
}

/// The engine, locked. Letting go wakes the threads that may have been waiting for what has happened meanwhile.
pub(crate) struct EngineGuard<'a> {
    guard: lock::Guard<'a, Engine>,
    driver: &'a Driver,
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
            self.driver.sleepers.wake_all();
        }
    }
}

impl Driver {
    pub fn new(engine: Engine, patience: Duration, prefetch: Prefetch) -> Result<Self, Error> {
        Ok(Self {
            lock: Lock::new(engine),
            tasks: Arc::default(),
            sleepers: Sleepers::new(Doorbells::new()?),
            background: Background::new()?,
            yielding: AtomicU32::new(0),
            times_lulls: false.into(),
            lull_nanoseconds: 0.into(),
            oversubscribed: AtomicBool::new(false),
            patience,
            prefetch,
        })
    }

    /// No callback of the program may run, and no communicator be dropped, while this is held.
    #[inline(always)]
    pub fn engine(&self) -> EngineGuard<'_> {
        EngineGuard { guard: self.lock.lock_as_owner().unwrap_or_else(|| self.lock_slowly()), driver: self }
    }

    #[inline(never)]
    fn lock_slowly(&self) -> lock::Guard<'_, Engine> {
        let (mut engine, rest) = self.lock.lock_slowly();
        if rest == Rest::Ended {
            engine.disarm();
            self.end_rest();
        }
        engine
    }

    /// The descriptors that end a sleep.
    pub fn doorbells(&self) -> &Doorbells {
        &self.sleepers.bell
    }

    #[inline(always)]
    pub fn is_oversubscribed(&self) -> bool {
        self.oversubscribed.load(Relaxed)
    }

    /// Says whether waits yield at once, and how many ranks share each core.
    pub fn set_oversubscribed(&self, oversubscribed: bool, ranks_per_core: u32) {
        self.oversubscribed.store(oversubscribed, Relaxed);
        self.background.slowness.store(if ranks_per_core > 1 { 2 * ranks_per_core } else { 1 }, Relaxed);
        self.engine().set_oversubscribed(oversubscribed);
    }

    /// Makes progress until the goal is reached, or a test has had its turn. Woken tasks run in any case.
    ///
    /// It never unwinds.
    #[inline(always)]
    pub fn drive<G: Goal>(
        &self,
        persistence: Persistence<'_>,
        mut goal: G,
    ) -> Result<Option<G::Output>, Box<PeerLost>> {
        without_unwinding(
            #[inline(always)]
            || {
                let mut idle = Idle::default();
                let outcome = loop {
                    let (outcome, polls_in_vain) = self.turn(persistence, &mut goal);
                    let is_idle = !self.run_tasks() && polls_in_vain != 0;
                    match persistence {
                        _ if !matches!(outcome, Ok(None)) => break outcome,
                        Persistence::Wait(wait) if is_idle => idle.pause(self, wait, polls_in_vain),
                        Persistence::Wait(wait) => idle.reset(self, wait),
                        Persistence::Test if is_idle && self.is_oversubscribed() => {
                            std::thread::yield_now();
                            break Ok(goal.ask());
                        }
                        Persistence::Test | Persistence::CatchUp => break Ok(goal.ask()),
                    }
                };
                if let Persistence::Wait(wait) = persistence {
                    idle.reset(self, wait);
                }
                outcome
            },
        )
    }

    /// Polls unless the goal has been reached. If nothing has happened, it says how many polls that has taken.
    #[inline(always)]
    fn turn<G: Goal>(
        &self,
        persistence: Persistence<'_>,
        goal: &mut G,
    ) -> (Result<Option<G::Output>, Box<PeerLost>>, u32) {
        let reached = goal.ask();
        let mut engine = self.engine();
        engine.end_burst();
        let (mut reached, mut polls_in_vain) = (reached.or_else(|| goal.ask_engine(&mut engine)), 0);
        if reached.is_none() {
            self.background.polled.store(true, Relaxed);
            let is_alone = G::IN_ENGINE && !engine.guard.is_shared() && !self.is_oversubscribed();
            let effort = Effort { polls: if is_alone { TIGHT_POLLS } else { 1 }, events: G::EVENTS };
            let is_wait = matches!(persistence, Persistence::Wait(_));
            let happened = if is_wait { engine.advance(effort) } else { engine.progress() };
            if happened {
                reached = goal.ask_engine(&mut engine);
            } else if !engine.take_over(Instant::now) && !engine.attend() {
                polls_in_vain = effort.polls;
            }
        }
        // The loss comes first, since a request that it has failed does not know the cause.
        (engine.failure().map_or(Ok(reached), |lost| Err(boxed(lost))), polls_in_vain)
    }

    /// Sends what nonblocking sends have left waiting for company.
    #[inline(always)]
    pub fn end_burst(&self) {
        self.engine().end_burst();
    }

    /// Wakes the threads that sleep in [`Driver::drive`], so that they ask again.
    pub fn stir(&self) {
        if self.lock.is_shared() {
            sync::fence(SeqCst);
            self.sleepers.wake_all();
        }
    }
}

#[cold]
fn boxed(lost: &PeerLost) -> Box<PeerLost> {
    Box::new(lost.clone())
}
