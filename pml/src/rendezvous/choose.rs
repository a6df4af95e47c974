//! Which protocol moves a payload that is contiguous at both ends.
//!
//! An adapter's put or get always beats copying. Where processors do the work, the best way depends on the machine and
//! on what the program does with its buffers before and after, so the receiver tries each, and keeps the one with
//! which messages of that size follow each other fastest. That pace includes the program's own cache misses. Where its
//! computing drowns the difference, the choice does not matter.

use std::time::{Duration, Instant};

use railmpi_btl_api::Features;

use crate::Engine;
use crate::lane::LaneId;
use crate::params::Protocol;
use crate::wire::Offer;

/// The first needs nothing of the sender, and so is the one to begin with.
const CANDIDATES: [Protocol; 3] = [Protocol::Get, Protocol::Split, Protocol::Copy];
/// A lap is as many messages as come to this, within the bounds below.
const LAP_BYTES: usize = 8 << 20;
const LAP_MESSAGES: (u32, u32) = (8, 128);
/// The most laps that a winner runs before it is challenged again.
const LONGEST_REIGN: u32 = 256;

/// The contest among the candidates for one size of message.
#[derive(Clone, Copy, Default)]
struct Contest {
    running: usize,
    champion: usize,
    /// The champion's last lap.
    record: Option<Duration>,
    /// How many more candidates are to run, and after them how many laps the champion runs alone.
    challengers: usize,
    reign: u32,
    last_reign: u32,
    /// Messages until the clock starts. Those of the last candidate are still under way at first.
    warming: u32,
    remaining: u32,
    started: Option<Instant>,
}

impl Contest {
    fn next(&mut self, lap: u32, now: impl FnOnce() -> Instant) -> Protocol {
        if self.warming != 0 {
            self.warming -= 1;
        } else if self.remaining == 0 || self.running != self.champion {
            self.consult_clock(lap, now());
        }
        self.remaining = self.remaining.saturating_sub(u32::from(self.warming == 0));
        CANDIDATES[self.running]
    }

    fn consult_clock(&mut self, lap: u32, now: Instant) {
        if let Some(took) = self.started.map(|started| now - started) {
            // A challenger that has lost already need not finish its lap.
            if self.remaining != 0 && self.record.is_none_or(|record| took <= record) {
                return;
            }
            let before = self.running;
            self.judge(took);
            if self.running != before {
                (self.warming, self.remaining, self.started) = (lap / 2, 0, None);
                return;
            }
        }
        (self.remaining, self.started) = (lap, Some(now));
    }

    fn judge(&mut self, took: Duration) {
        if self.running == self.champion {
            // Another pace means that the program is doing something else now.
            let changed = self.record.is_none_or(|record| took * 3 > record * 4 || took * 4 < record * 3);
            (self.record, self.reign) = (Some(took), self.reign.saturating_sub(1));
            if self.reign == 0 || (changed && self.reign + 2 <= self.last_reign) {
                self.challengers = CANDIDATES.len() - 1;
                self.last_reign = (self.last_reign * 2).clamp(8, LONGEST_REIGN);
                self.reign = self.last_reign;
            }
        } else if self.record.is_some_and(|record| took * 21 < record * 20) {
            (self.champion, self.record, self.last_reign) = (self.running, Some(took), 8);
            self.reign = self.last_reign;
        }
        self.running = if self.challengers == 0 { self.champion } else { (self.running + 1) % CANDIDATES.len() };
        self.challengers = self.challengers.saturating_sub(1);
    }
}

#[derive(Default)]
pub(crate) struct Chooser {
    /// One for each power of two.
    contests: Vec<Contest>,
    /// Whether a sender cannot be expected to run at the same time.
    pub crowded: bool,
}

impl Chooser {
    fn race(&mut self, len: usize) -> Protocol {
        let class = len.ilog2() as usize;
        self.contests.resize(self.contests.len().max(class + 1), Contest::default());
        self.contests[class].next(((LAP_BYTES >> class) as u32).clamp(LAP_MESSAGES.0, LAP_MESSAGES.1), Instant::now)
    }
}

impl Engine {
    /// Says whether ranks outnumber cores on this host.
    pub fn set_crowded(&mut self, crowded: bool) {
        self.chooser.crowded = crowded;
    }

    pub(super) fn choose(&mut self, lane: LaneId, offer: &Offer) -> Protocol {
        let features = self.state.lanes[lane].features;
        let get = offer.has(Offer::REGISTERED) && features.contains(Features::GET);
        let (put, by_processor) = (features.contains(Features::PUT), features.contains(Features::CPU_COPY));
        match self.state.config.protocol {
            Some(Protocol::Copy) => Protocol::Copy,
            Some(Protocol::Split) if get && put => Protocol::Split,
            Some(Protocol::Put) if put => Protocol::Put,
            None if get && put && by_processor && !self.chooser.crowded => self.chooser.race(offer.len as usize),
            _ if get => Protocol::Get,
            _ if put && !by_processor => Protocol::Put,
            _ => Protocol::Copy,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `messages` each candidate moves, when each takes this many microseconds.
    fn shares(contest: &mut Contest, clock: &mut Instant, costs: [u64; 3], messages: usize) -> [usize; 3] {
        let mut shares = [0; 3];
        for _ in 0..messages {
            let protocol = contest.next(16, || *clock);
            let chosen = CANDIDATES.iter().position(|candidate| *candidate == protocol).unwrap();
            *clock += Duration::from_micros(costs[chosen]);
            shares[chosen] += 1;
        }
        shares
    }

    #[test]
    fn the_fastest_protocol_moves_nearly_everything_and_follows_the_program() {
        let (mut contest, mut clock) = (Contest::default(), Instant::now());
        for (costs, fastest) in [([10, 20, 30], 0), ([40, 30, 15], 2), ([9, 5, 8], 1)] {
            let shares = shares(&mut contest, &mut clock, costs, 5000);
            assert!(shares[fastest] > 4600, "{costs:?} gave {shares:?}");
        }
    }
}
