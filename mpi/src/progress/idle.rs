//! What a wait does after a turn in which nothing has happened: spin, yield, and at last sleep.

use std::time::{Duration, Instant};

use railmpi_btl_api::host;
use railmpi_collectives::Area;

use crate::Mpi;

/// The turns of pure spinning, during which the clock is not read.
const SPINS: u32 = 2000;
/// The same where other threads of the process use MPI, and may need the core.
const SPINS_AMONG_THREADS: u32 = 100;
/// The clock is read once in this many yields.
const YIELDS_PER_READING: u32 = 8;
/// How long a wait lasts before the hang report hears of it.
const REPORT_AFTER: Duration = Duration::from_millis(100);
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

pub(crate) struct Idle<'a> {
    mpi: &'a Mpi,
    call: &'static str,
    rouser: Rouser<'a>,
    turns: u32,
    since: Option<Instant>,
    /// Set once the wait has asked to be woken. It checks its condition again before it sleeps.
    announced: Option<u64>,
    reported: Report,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Report {
    None,
    Posted,
    Printed,
}

impl<'a> Idle<'a> {
    #[inline(always)]
    pub fn new(mpi: &'a Mpi, call: &'static str, rouser: Rouser<'a>) -> Self {
        Self { mpi, call, rouser, turns: 0, since: None, announced: None, reported: Report::None }
    }

    #[inline(always)]
    pub fn reset(&mut self) {
        self.turns = 0;
        if self.since.take().is_some() {
            self.withdraw();
        }
    }

    #[cold]
    fn withdraw(&mut self) {
        if self.announced.take().is_some() {
            self.mpi.sleepers.leave();
            if let Rouser::Area(area) = self.rouser {
                area.set_sleeping(false);
            }
        }
        if std::mem::replace(&mut self.reported, Report::None) != Report::None {
            self.mpi.report_running();
        }
    }

    #[inline(always)]
    pub fn pause(&mut self) {
        self.turns = self.turns.saturating_add(1);
        let spins = if self.mpi.engine.is_shared() { SPINS_AMONG_THREADS } else { SPINS };
        if self.turns > spins || self.mpi.is_crowded() || matches!(self.rouser, Rouser::Background) {
            self.give_way();
        }
    }

    #[inline(never)]
    fn give_way(&mut self) {
        if let Some(epoch) = self.announced {
            self.sleep(epoch);
            self.announced = Some(self.mpi.sleepers.epoch());
        } else if self.is_out_of_patience() {
            self.announced = Some(self.mpi.sleepers.join());
            if let Rouser::Area(area) = self.rouser {
                area.set_sleeping(true);
                host::fence_all_processes();
            }
        } else {
            std::thread::yield_now();
        }
    }

    fn is_out_of_patience(&mut self) -> bool {
        let patience = if let Rouser::Background = self.rouser { Duration::ZERO } else { self.mpi.patience };
        (patience.is_zero() || self.turns.is_multiple_of(YIELDS_PER_READING))
            && self.since.get_or_insert_with(Instant::now).elapsed() >= patience
    }

    fn sleep(&mut self, epoch: u64) {
        let waited = self.since.map_or(Duration::ZERO, |since| since.elapsed());
        let stages = [(Report::Posted, Some(REPORT_AFTER)), (Report::Printed, self.mpi.hang_report_after)];
        let mut limit = matches!(self.rouser, Rouser::Clock).then(|| (waited / 16).min(LONGEST_NAP));
        for (stage, due) in stages {
            match due.filter(|_| self.reported < stage && !self.call.is_empty()) {
                Some(due) if due <= waited => {
                    self.reported = stage;
                    self.mpi.report_blocked(self.call, (stage == Report::Printed).then_some(waited));
                }
                Some(due) => limit = Some(limit.unwrap_or(Duration::MAX).min(due - waited)),
                None => {}
            }
        }
        self.mpi.sleep(epoch, limit);
    }
}

impl Drop for Idle<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.reset();
    }
}
