//! Taking events from the rails, and preparing them for the owner's sleep.
//!
//! The rail that had the last event is *hot*, and is polled first and most. Others that were used lately keep it
//! company, and idle ones get a poll now and then, since that may be a system call.

use std::mem::ManuallyDrop;
use std::time::Instant;

use railmpi_btl_api::{Caps, Sleep};

use crate::Engine;
use crate::event::Rest;
use crate::lane::is_near;
use crate::rendezvous::takeover;

/// How many rounds a rail counts as active after it was last used.
const ACTIVE_ROUNDS: u32 = 4096;
/// How many polls of a hot network rail pass between two polls of the idle ones.
const IDLE_INTERVAL: u32 = 64;
/// The most events that one rail gets handled in a row, so that a flood cannot keep a call from returning.
const BATCH: u32 = 256;
/// How often [`Engine::progress`] polls again after it has answered something. That sees a process's dealings with
/// itself to their end, such as a cancellation, which programs expect of a single test.
const EXCHANGES: usize = 4;

/// How long [`Engine::advance`] stays with the hot rail.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    /// The most polls for a first event.
    pub polls: u32,
    /// The most events that are handled.
    pub events: u32,
}

impl Effort {
    /// One poll, for one event.
    pub const LEAST: Self = Self { polls: 1, events: 1 };
    /// One poll, and then all the events that there are.
    pub const BATCH: Self = Self { polls: 1, events: BATCH };
}

/// Whose turn it is among the rails.
#[derive(Default)]
pub(crate) struct Rota {
    round: u32,
    hot: usize,
    /// Whether another rail may be active too.
    company: bool,
    /// The polls of the hot rail until the idle ones get one.
    until_sweep: u32,
}

impl Rota {
    /// Gives the hot rail a turn, unless another rail is due.
    #[inline(always)]
    pub fn lone_turn(&mut self) -> Option<usize> {
        self.until_sweep = self.until_sweep.saturating_sub(1);
        (!self.company && self.until_sweep != 0).then_some(self.hot)
    }

    /// Makes a new rail the hot one. Gives its patience, and a round of last use that is long ago.
    pub fn admit(&mut self, rail: usize, caps: &Caps) -> (u32, u32) {
        self.hot = rail;
        (if is_near(caps) { 8 * IDLE_INTERVAL } else { IDLE_INTERVAL }, self.round.wrapping_sub(ACTIVE_ROUNDS))
    }
}

impl Engine {
    /// Handles one event if there is any, and says whether anything happened.
    pub fn step(&mut self) -> bool {
        self.end_burst();
        self.advance(Effort::LEAST)
    }

    /// Looks for events, mostly on the hot rail, and says whether anything happened.
    #[inline(always)]
    pub fn advance(&mut self, effort: Effort) -> bool {
        self.rota.round = self.rota.round.wrapping_add(1);
        let polls = if self.rota.company | self.state.has_work() { 1 } else { effort.polls };
        let mut happened = self.poll(self.rota.hot, Effort { polls, ..effort });
        self.rota.until_sweep = self.rota.until_sweep.saturating_sub(if happened { 1 } else { polls });
        if (self.rota.company && !happened) || self.rota.until_sweep == 0 {
            happened |= self.poll_others();
        }
        if self.state.has_work() {
            happened |= self.pump();
        }
        happened
    }

    /// Handles what has arrived on all rails, and says whether anything happened.
    #[inline]
    pub fn progress(&mut self) -> bool {
        self.end_burst();
        if self.is_cm() {
            self.sweep_if_idle(Instant::now);
        }
        let mut happened = self.attend();
        for _ in 0..EXCHANGES {
            happened |= self.poll_all();
            if !(self.state.has_work() && self.pump()) {
                break;
            }
            happened = true;
        }
        happened
    }

    /// Most tests find nothing, so a rail gets one bare poll before the loop that handles events.
    #[inline(always)]
    pub(crate) fn poll_all(&mut self) -> bool {
        let (mut happened, mut index) = (false, 0);
        while let Some(rail) = self.rails.get_mut(index) {
            let mut event = ManuallyDrop::new(rail.btl.poll());
            if event.is_some() {
                let rest = self.state.on_event_aside(&rail.lanes, &rail.paths, &mut event);
                self.finish_batch(index, rest);
                happened = true;
            }
            index += 1;
        }
        happened
    }

    #[inline(never)]
    fn finish_batch(&mut self, rail: usize, rest: Option<Rest>) {
        rest.into_iter().for_each(|rest| self.follow_up(rail, rest));
        self.poll(rail, Effort::BATCH);
        self.make_hot(rail);
    }

    /// Sends what nonblocking sends have left waiting for company.
    #[inline(always)]
    pub fn end_burst(&mut self) {
        if self.burst.end(Instant::now) {
            self.flush();
        }
    }

    #[inline(never)]
    fn flush(&mut self) {
        self.rails.iter_mut().for_each(|rail| rail.btl.flush());
    }

    #[inline(never)]
    fn poll_others(&mut self) -> bool {
        let (hot, idle_ones_too, mut happened) = (self.rota.hot, self.rota.until_sweep == 0, false);
        self.rota.company = false;
        for rail in (0..self.rails.len()).filter(|rail| *rail != hot) {
            let active = self.rota.round.wrapping_sub(self.rails[rail].used) < ACTIVE_ROUNDS;
            self.rota.company |= active;
            happened |= (active || idle_ones_too) && self.poll_any(rail, Effort::LEAST);
        }
        if idle_ones_too {
            if self.is_cm() {
                self.sweep_if_idle(Instant::now);
            }
            happened |= self.attend();
            self.rota.until_sweep = self.rails.get(self.rota.hot).map_or(0, |rail| rail.patience);
        }
        happened
    }

    /// Polls a rail, and makes it the hot one if it has an event.
    #[inline(always)]
    fn poll_any(&mut self, rail: usize, effort: Effort) -> bool {
        let happened = self.poll(rail, effort);
        if happened {
            self.make_hot(rail);
        }
        happened
    }

    #[inline(always)]
    fn make_hot(&mut self, rail: usize) {
        let old = std::mem::replace(&mut self.rota.hot, rail);
        self.note_use(old);
    }

    /// Has a rail polled in every round for some time.
    #[inline(always)]
    pub(crate) fn note_use(&mut self, rail: usize) {
        if rail != self.rota.hot {
            (self.rails[rail].used, self.rota.company) = (self.rota.round, true);
        }
    }

    /// Takes events from a rail.
    #[inline(never)]
    fn poll(&mut self, index: usize, Effort { mut polls, mut events }: Effort) -> bool {
        let Some(rail) = self.rails.get_mut(index) else { return false };
        let (btl, lanes, paths, wanted) = (&mut *rail.btl, &rail.lanes[..], &rail.paths[..], events);
        loop {
            let mut event = ManuallyDrop::new(btl.poll());
            if event.is_none() {
                polls -= 1;
                if polls == 0 || events != wanted {
                    return events != wanted;
                }
            } else if let Some(rest) = self.state.on_event(lanes, paths, &mut event) {
                self.follow_up(index, rest);
                if events > 1 {
                    self.poll(index, Effort { polls: 1, events: events - 1 });
                }
                return true;
            } else {
                events -= 1;
                if events == 0 {
                    return true;
                }
            }
        }
    }

    /// Prepares every rail for the caller's sleep, and says how long that may last. They stay armed until
    /// [`Engine::disarm`], through any number of sleeps.
    pub fn arm(&mut self, now: Instant) -> Sleep {
        self.end_burst();
        self.sweep_all();
        if self.attend() | self.pump() {
            return Sleep::Busy;
        }
        let own = self.state.takeover.watched.front().map_or(Sleep::Armed, |_| Sleep::Until(now + takeover::PATIENCE));
        let own = sooner(own, self.state.recovery.deadline.map_or(Sleep::Armed, Sleep::Until));
        self.rails.iter_mut().fold(own, |sleep, rail| sooner(sleep, rail.btl.arm(now)))
    }

    /// The same for a thread that serves a process which computes. With no request under way and no task listening,
    /// only networks are armed, for the sake of their callers.
    pub fn arm_for_need(&mut self, now: Instant) -> Sleep {
        let is_needed =
            self.state.has_work() || !self.state.watchers.is_empty() || self.state.recovery.deadline.is_some();
        if is_needed || self.state.requests.in_progress().next().is_some() {
            return self.arm(now);
        }
        self.rails.iter_mut().fold(Sleep::Armed, |sleep, rail| {
            // Arming also silences a doorbell that still rings.
            let allowed = rail.btl.arm(now);
            if !is_near(rail.btl.caps()) {
                return sooner(sleep, allowed);
            }
            rail.btl.disarm();
            sleep
        })
    }

    /// Says that nobody sleeps any more.
    pub fn disarm(&mut self) {
        self.rails.iter_mut().for_each(|rail| rail.btl.disarm());
    }

    /// Makes the next steps poll every rail, since any of them may have rung.
    pub fn wake_rails(&mut self) {
        self.rota.company = true;
        let used = self.rota.round.wrapping_sub(ACTIVE_ROUNDS - IDLE_INTERVAL);
        self.rails.iter_mut().for_each(|rail| rail.used = used);
    }
}

fn sooner(one: Sleep, other: Sleep) -> Sleep {
    match (one, other) {
        (Sleep::Busy, _) | (_, Sleep::Busy) => Sleep::Busy,
        (Sleep::Until(one), Sleep::Until(other)) => Sleep::Until(one.min(other)),
        (Sleep::Armed, other) | (other, Sleep::Armed) => other,
    }
}
