//! The progress thread, which drives the engine while the program computes.
//!
//! While the program keeps polling, the thread only *looks* now and then. Once a look finds that it has not polled
//! since the last, the thread borrows the lock, does what there is to do, and rests: it sleeps until a doorbell rings,
//! with no timer. The program's next call ends the rest, and starts the timer of the looks again.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use railmpi_btl_api::{Error, Sleep};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::doorbells::Doorbells;
use super::sleep::Bell;
use super::{Driver, without_unwinding};

/// How long the program must have been outside MPI.
const ABSENCE: Duration = Duration::from_millis(1);
/// After so many looks in vain, a pause comes before each further one.
const EAGER_LOOKS: u32 = 8;
const PAUSE: Duration = Duration::from_millis(7);

/// When to look next. A program that is never away is disturbed less often, and one that is gets help soon.
#[derive(Default)]
struct Lookout {
    in_vain: u32,
}

impl Lookout {
    fn next_look(&mut self) -> Duration {
        self.in_vain = self.in_vain.wrapping_add(1);
        if self.in_vain > EAGER_LOOKS && !self.in_vain.is_multiple_of(2) { PAUSE } else { ABSENCE }
    }
}

/// What the progress thread and the program share.
pub(super) struct Background {
    /// Its own bell and timer, and the rails' doorbells while it rests.
    doorbells: Doorbells,
    timer: OwnedFd,
    /// Set by every turn of the program, and cleared by every look.
    pub polled: AtomicBool,
    /// Whether the looks have stopped because the program sleeps inside MPI.
    parked: AtomicBool,
    stopping: AtomicBool,
    /// The microseconds from the end of this rest to the first look.
    after_rest: AtomicU32,
    /// How many times as long everything takes, since ranks wait for a core.
    pub slowness: AtomicU32,
}

impl Background {
    pub fn new() -> Result<Self, Error> {
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC);
        let (doorbells, timer) = (Doorbells::new()?, timer.map_err(|cause| Error::os("create a timer", cause))?);
        doorbells.watch(timer.as_fd())?;
        let (polled, parked, stopping, after_rest) = Default::default();
        Ok(Self { doorbells, timer, polled, parked, stopping, after_rest, slowness: AtomicU32::new(1) })
    }

    /// Setting the timer also silences it.
    fn set_timer(&self, delay: Option<Duration>) {
        let nanoseconds = |delay: Duration| Timespec::try_from(delay.max(Duration::from_nanos(1))).ok();
        let value =
            Itimerspec { it_interval: Timespec::default(), it_value: delay.and_then(nanoseconds).unwrap_or_default() };
        rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &value).expect("the timer is ours");
    }

    fn look_in(&self, delay: Duration) {
        self.set_timer(Some(delay * self.slowness.load(Relaxed)));
    }

    /// A thread of the program has left the sleepers.
    pub fn unpark(&self) {
        if self.parked.swap(false, SeqCst) {
            self.look_in(ABSENCE);
        }
    }
}

impl Driver {
    /// The program has come back during the rest. The caller holds the lock.
    pub(super) fn end_rest(&self) {
        self.background.doorbells.unwatch(self.doorbells().as_fd());
        self.background.look_in(Duration::from_micros(self.background.after_rest.load(Relaxed).into()));
    }

    /// Has whichever thread drives the engine run the tasks. It is for a thread that has woken one from outside.
    pub fn summon(&self) {
        self.stir();
        self.background.doorbells.ring();
    }

    /// Has the engine attend to an obituary that a thread which never locks it has posted.
    pub fn alert(&self) {
        super::sync::fence(SeqCst);
        self.sleepers.wake_all();
        self.background.doorbells.ring();
    }

    /// Makes [`Driver::serve`] return.
    pub fn stop_serving(&self) {
        self.background.stopping.store(true, SeqCst);
        self.summon();
    }

    pub fn is_stopping(&self) -> bool {
        self.background.stopping.load(SeqCst)
    }

    /// Hands the engine to the progress thread, so that a program which now computes never sees that thread wake.
    pub fn begin_serving(&self) {
        if !(self.lock.try_borrow() && self.work(&mut Lookout::default())) {
            self.background.look_in(ABSENCE);
        }
    }

    /// The body of the progress thread.
    pub fn serve(&self) {
        super::task::IS_OURS.set(true);
        let (background, mut lookout) = (&self.background, Lookout::default());
        loop {
            background.doorbells.wait(None);
            background.doorbells.silence();
            if self.is_stopping() {
                return;
            }
            let has_lock = self.lock.try_resume() || (self.is_program_away() && self.lock.try_borrow());
            if !(has_lock && self.work(&mut lookout)) {
                self.look_again(&mut lookout);
            }
        }
    }

    fn is_program_away(&self) -> bool {
        !self.background.polled.swap(false, Relaxed) && self.yielding.load(Relaxed) == 0
    }

    fn look_again(&self, lookout: &mut Lookout) {
        if self.sleepers.is_empty() {
            return self.background.look_in(lookout.next_look());
        }
        self.background.set_timer(None);
        self.background.parked.store(true, SeqCst);
        if self.sleepers.is_empty() {
            self.background.unpark();
        }
    }

    /// Works with the borrowed lock until nothing is left, and says whether it has ended in a rest.
    fn work(&self, lookout: &mut Lookout) -> bool {
        loop {
            let mut engine = self.engine();
            if engine.guard.is_recalled() || !self.sleepers.is_empty() || self.is_stopping() {
                self.background.doorbells.unwatch(self.doorbells().as_fd());
                if self.sleepers.is_empty() {
                    engine.disarm();
                }
                engine.guard.give_back();
                return false;
            }
            if engine.progress() || engine.take_over(Instant::now) || self.tasks.has_work_for_any_thread() {
                drop(engine);
                without_unwinding(|| self.run_tasks());
                *lookout = Lookout::default();
                continue;
            }
            let now = Instant::now();
            match engine.arm_for_need(now) {
                Sleep::Busy => continue,
                Sleep::Armed => self.background.set_timer(None),
                Sleep::Until(deadline) => self.background.set_timer(Some(deadline.saturating_duration_since(now))),
            }
            // It fails only if they are still watched from the last rest.
            _ = self.background.doorbells.watch(self.doorbells().as_fd());
            self.background.after_rest.store(lookout.next_look().as_micros() as u32, Relaxed);
            engine.guard.rest();
            return true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_is_never_away_is_looked_at_250_times_a_second() {
        let mut lookout = Lookout::default();
        assert!((0..EAGER_LOOKS).all(|_| lookout.next_look() == ABSENCE));
        assert_eq!((0..250).map(|_| lookout.next_look()).sum::<Duration>(), Duration::from_secs(1));
    }
}
