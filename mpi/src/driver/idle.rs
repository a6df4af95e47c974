//! What a wait does after a turn in which nothing has happened: spin, yield, and at last sleep.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use railmpi_btl_api::Sleep;
use railmpi_btl_api::host::processor;
use railmpi_collectives::Area;

use super::Driver;

/// The polls of pure spinning, during which the clock is not read.
const SPINS: u32 = 2000;
/// The same where other threads of the process use MPI, and may need the core.
const SPINS_AMONG_THREADS: u32 = 100;
/// The clock is read once in this many yields.
const YIELDS_PER_READING: u32 = 8;
/// The longest sleep between two looks at something that wakes nobody.
const LONGEST_NAP: Duration = Duration::from_millis(4);

/// Who ends a sleep, apart from the rails and the other threads.
#[derive(Clone, Copy)]
pub(crate) enum Rouser<'a> {
    Engine,
    /// Peers that post to this area, once they have been asked to.
    Area(&'a Area),
    /// Nobody, so the sleep must be short.
    Clock,
    /// As for `Engine`, but nobody is in a hurry, so the wait sleeps at once.
    Background,
}

/// Hears of a wait that lasts.
pub(crate) trait Witness {
    /// The wait is about to sleep. `stage` is zero at first, and is the witness's to count in. It says when it wants
    /// to hear again, as a time since the wait began.
    fn is_blocked(&self, call: &'static str, waited: Duration, stage: &mut u8) -> Option<Duration>;

    /// A wait whose stage is not zero has ended, or has made progress.
    fn is_running(&self);
}

/// A call that waits.
#[derive(Clone, Copy)]
pub(crate) struct Wait<'a> {
    pub call: &'static str,
    pub rouser: Rouser<'a>,
    pub witness: &'a dyn Witness,
}

/// What a wait knows once it has stopped spinning.
struct Lull {
    yields: u32,
    /// When it began, if the driver measures that.
    began: Option<Instant>,
    since: Option<Instant>,
    /// The epoch, and when the wait asked to be woken. It checks its condition again before it sleeps.
    announced: Option<(u64, Instant)>,
    stage: u8,
}

#[derive(Default)]
pub(super) struct Idle {
    polls: u32,
    lull: Option<Lull>,
}

impl Idle {
    /// Something has happened, or the wait is over.
    #[inline(always)]
    pub fn reset(&mut self, driver: &Driver, wait: Wait<'_>) {
        self.polls = 0;
        if self.lull.is_some() {
            self.withdraw(driver, wait);
        }
    }

    #[inline(never)]
    fn withdraw(&mut self, driver: &Driver, wait: Wait<'_>) {
        let Some(lull) = self.lull.take() else { return };
        driver.yielding.fetch_sub(1, Relaxed);
        if let Some(began) = lull.began {
            driver.lull_nanoseconds.fetch_add(began.elapsed().as_nanos() as u64, Relaxed);
        }
        if lull.announced.is_some() {
            if let Rouser::Area(area) = wait.rouser {
                area.set_sleeping(false);
            }
            driver.leave_sleepers();
        }
        if lull.stage != 0 {
            wait.witness.is_running();
        }
    }

    /// So many polls have found nothing.
    #[inline(always)]
    pub fn pause(&mut self, driver: &Driver, wait: Wait<'_>, polls: u32) {
        self.polls = self.polls.saturating_add(polls);
        let spins = if driver.lock.is_shared() { SPINS_AMONG_THREADS } else { SPINS };
        if self.polls > spins || driver.is_oversubscribed() || matches!(wait.rouser, Rouser::Background) {
            self.give_way(driver, wait);
        } else {
            processor::relax();
        }
    }

    #[inline(never)]
    fn give_way(&mut self, driver: &Driver, wait: Wait<'_>) {
        let lull = self.lull.get_or_insert_with(|| {
            driver.yielding.fetch_add(1, Relaxed);
            let is_timed = driver.times_lulls.load(Relaxed) && !matches!(wait.rouser, Rouser::Background);
            Lull { yields: 0, began: is_timed.then(Instant::now), since: None, announced: None, stage: 0 }
        });
        let patience = if let Rouser::Background = wait.rouser { Duration::ZERO } else { driver.patience };
        lull.yields = lull.yields.wrapping_add(1);
        if let Some((epoch, announced)) = lull.announced {
            let limit = lull.limit(wait, announced);
            driver.sleepers.sleep(epoch, limit, || driver.watch_rails(limit));
            lull.announced = Some((driver.sleepers.epoch(), announced));
        } else if (patience.is_zero() || lull.yields.is_multiple_of(YIELDS_PER_READING))
            && lull.since.get_or_insert_with(Instant::now).elapsed() >= patience
        {
            let epoch = driver.sleepers.join();
            if let Rouser::Area(area) = wait.rouser {
                area.set_sleeping(true);
            }
            lull.announced = Some((epoch, Instant::now()));
        } else {
            std::thread::yield_now();
        }
    }
}

impl Lull {
    /// How long the next sleep may last.
    fn limit(&mut self, wait: Wait<'_>, announced: Instant) -> Option<Duration> {
        let waited = self.since.map_or(Duration::ZERO, |since| since.elapsed());
        let nap = match wait.rouser {
            Rouser::Clock => Some((waited / 16).min(LONGEST_NAP)),
            // The sleep that begins after the second look must have a look before it, too.
            Rouser::Area(_) => Some(Area::SECOND_LOOK).filter(|_| announced.elapsed() < 2 * Area::SECOND_LOOK),
            Rouser::Engine | Rouser::Background => None,
        };
        let report = wait.witness.is_blocked(wait.call, waited, &mut self.stage).map(|due| due.saturating_sub(waited));
        nap.into_iter().chain(report).min()
    }
}

impl Driver {
    pub fn time_lulls(&self) {
        self.times_lulls.store(true, Relaxed);
    }

    #[inline]
    pub fn lull_nanoseconds(&self) -> u64 {
        self.lull_nanoseconds.load(Relaxed)
    }

    fn watch_rails(&self, limit: Option<Duration>) {
        let now = Instant::now();
        let allowed = self.engine().arm(now);
        let limit = match allowed {
            Sleep::Busy => Some(Duration::ZERO),
            Sleep::Armed => limit,
            Sleep::Until(deadline) => Some(limit.unwrap_or(Duration::MAX).min(deadline.saturating_duration_since(now))),
        };
        if limit != Some(Duration::ZERO) && self.tasks.is_idle() {
            self.doorbells().wait(limit);
        }
        // The turn after this one might skip the idle rail that has rung.
        self.engine().wake_rails();
    }

    fn leave_sleepers(&self) {
        self.sleepers.leave();
        let mut engine = self.engine();
        // Whoever else has armed the rails has joined the sleepers before it took this lock.
        if self.sleepers.is_empty() {
            engine.disarm();
        }
        drop(engine);
        self.background.unpark();
    }
}
