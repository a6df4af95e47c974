//! Which protocol moves a payload that is contiguous at both ends.
//!
//! An adapter's put or get beats copying once the buffers are registered.
//!
//! Where processors do the work, the best way depends on the machine and on
//! what the program does with its buffers before and after, so the receiver tries each, and keeps the one with
//! which messages of that size follow each other fastest. That pace includes the program's own cache misses. Where its
//! computing drowns the difference, the choice does not matter.

use std::time::{Duration, Instant};

use railmpi_btl_api::host::processor;
use railmpi_btl_api::{Access, Features, LONGEST_COPIED};
use railmpi_datatype::Buffer;

use super::ahead;
use crate::lane::LaneId;
use crate::params::Protocol;
use crate::wire::Rts;
use crate::{Engine, rdma};

const CANDIDATES: [Protocol; 4] = [Protocol::Get, Protocol::Copy, Protocol::Split, Protocol::Uncached];
/// A lap is as many messages as come to this, within the bounds below.
const LAP_BYTES: usize = 8 << 20;
const LAP_MESSAGES: (u32, u32) = (8, 128);
/// The fewest and the most laps that a winner runs before it is challenged again.
const REIGN: (u32, u32) = (16, 512);
/// The same for the one that begins, whose first laps include the program's setting up. Short messages take the most,
/// since their laps are over soon, and a loser can be several times slower there.
const FIRST_REIGN: (u32, u32) = (4, 16);

/// The contest among the candidates for one size of message.
#[derive(Clone, Copy, Default)]
struct Contest {
    running: usize,
    champion: usize,
    /// The champion's last lap.
    last_lap: Option<Duration>,
    /// The better of its last two, since one lap alone may have been interrupted.
    record: Option<Duration>,
    /// Its record when it was last challenged.
    proven: Duration,
    /// One bit for each candidate that is still to run.
    challengers: u8,
    /// How many laps the champion has run alone, and how many it is to.
    laps: u32,
    reign: u32,
    /// Messages until the clock starts. Those of the last candidate are still under way at first.
    warming: u32,
    remaining: u32,
    started: Option<Instant>,
}

impl Contest {
    /// Many programs send too few messages of a size for a challenge, so the likeliest winner begins.
    fn opened_by(favorite: Protocol, lap: u32) -> Self {
        let champion = CANDIDATES.iter().position(|candidate| *candidate == favorite).expect("it is a candidate");
        let reign = (FIRST_REIGN.1 * lap / LAP_MESSAGES.1).max(FIRST_REIGN.0);
        Self { running: champion, champion, reign, ..Self::default() }
    }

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
            self.judge_champion(took);
        } else if self.record.is_some_and(|record| took * 21 < record * 20) {
            // The loser gets a return match, since its record may be from a slower spell of the machine.
            self.challengers |= 1 << self.champion;
            (self.champion, self.reign) = (self.running, REIGN.0);
            (self.last_lap, self.record, self.proven) = (Some(took), Some(took), took);
        }
        self.running = if self.challengers == 0 { self.champion } else { self.challengers.trailing_zeros() as usize };
        self.challengers &= !(1 << self.running);
    }

    fn judge_champion(&mut self, took: Duration) {
        let record = self.last_lap.replace(took).map_or(took, |before| before.min(took));
        (self.record, self.laps) = (Some(record), self.laps + 1);
        // Another pace means that the program is doing something else now. One that keeps changing is followed ever
        // more slowly, as each challenge costs time.
        let changed = !self.proven.is_zero() && (record * 3 > self.proven * 4 || record * 4 < self.proven * 3);
        if self.laps >= self.reign || (changed && self.laps >= (self.reign / 32).max(2)) {
            self.challengers = ((1 << CANDIDATES.len()) - 1) & !(1 << self.champion);
            (self.laps, self.reign, self.proven) = (0, (self.reign * 4).clamp(REIGN.0, REIGN.1), record);
        }
    }
}

#[derive(Default)]
pub(crate) struct Chooser {
    /// One for each power of two.
    contests: Vec<Contest>,
    /// Whether a sender cannot be expected to run at the same time.
    pub oversubscribed: bool,
}

impl Chooser {
    fn race(&mut self, len: usize) -> Protocol {
        let class = len.ilog2() as usize;
        let lap = |class: usize| ((LAP_BYTES >> class) as u32).clamp(LAP_MESSAGES.0, LAP_MESSAGES.1);
        if class >= self.contests.len() {
            let favorite = if processor::attaches_slowly() { Protocol::Copy } else { Protocol::Get };
            let classes = self.contests.len()..=class;
            self.contests.extend(classes.map(|class| Contest::opened_by(favorite, lap(class))));
        }
        self.contests[class].next(lap(class), Instant::now)
    }
}

impl Engine {
    /// Says whether ranks outnumber cores on this host.
    pub fn set_oversubscribed(&mut self, oversubscribed: bool) {
        self.chooser.oversubscribed = oversubscribed;
    }

    pub(super) fn choose(&mut self, lane: LaneId, rts: &Rts, into: &Buffer) -> Protocol {
        let features = self.state.lanes[lane].features;
        let get = rts.has(Rts::REGISTERED) && features.contains(Features::GET);
        let (put, by_processor) = (features.contains(Features::PUT), features.contains(Features::CPU_COPY));
        let forced = self.state.config.protocol;
        match forced {
            Some(copy @ (Protocol::Copy | Protocol::Uncached)) => copy,
            Some(Protocol::Split) if get && put => Protocol::Split,
            Some(Protocol::Put) if put => Protocol::Put,
            None if get && put && by_processor && !self.chooser.oversubscribed => {
                let unattended = rts.has(Rts::UNATTENDED);
                // Taking over is one get.
                let too_long = rts.len > self.rails[self.state.lanes[lane].rail].btl.caps().max_transfer as u64;
                if unattended && (too_long || !self.state.takeover.trusts()) {
                    return Protocol::Get;
                }
                match self.chooser.race(rts.len as usize) {
                    // A put that has been asked for cannot be taken back.
                    Protocol::Split if unattended => Protocol::Get,
                    protocol => protocol,
                }
            }
            // A put that both processors must work for saves a copy, but frames can follow their RTS at once.
            None if features.contains(Features::EMULATED_RDMA) && rts.len <= ahead::LONGEST as u64 => Protocol::Copy,
            None if !by_processor && !self.gains_from_rdma(lane, rts, into) => Protocol::Copy,
            _ if get => Protocol::Get,
            _ if put && !by_processor => Protocol::Put,
            _ => Protocol::Copy,
        }
    }

    /// A middling message is copied unless both ends find it worth a registration.
    fn gains_from_rdma(&mut self, lane: LaneId, rts: &Rts, into: &Buffer) -> bool {
        let lane = &self.state.lanes[lane];
        let sender_declined = lane.features.contains(Features::GET) && !rts.has(Rts::REGISTERED);
        let (btl, len) = (&mut *self.rails[lane.rail].btl, into.len().min(rts.len as usize));
        let is_middling = len <= LONGEST_COPIED.min(btl.caps().max_transfer);
        !is_middling || rdma::is_worth_registering(btl, &into.slice(0, len), Access::ReadWrite) && !sender_declined
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `messages` each candidate moves, when each takes this many microseconds.
    fn shares(contest: &mut Contest, clock: &mut Instant, costs: [u64; 4], messages: usize) -> [usize; 4] {
        let mut shares = [0; 4];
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
        for (costs, fastest) in [([10, 20, 30, 15], 0), ([40, 30, 15, 20], 2), ([9, 8, 8, 5], 3)] {
            let shares = shares(&mut contest, &mut clock, costs, 10_000);
            assert!(shares[fastest] > 9300, "{costs:?} gave {shares:?}");
        }
    }

    #[test]
    fn the_favorite_moves_the_first_messages_and_still_loses_to_a_faster_one() {
        let (mut contest, mut clock) = (Contest::opened_by(Protocol::Copy, 16), Instant::now());
        assert_eq!(shares(&mut contest, &mut clock, [20, 30, 10, 40], 64), [0, 64, 0, 0]);
        assert!(shares(&mut contest, &mut clock, [20, 30, 10, 40], 2000)[2] > 1700);
    }

    #[test]
    fn a_slow_spell_of_the_machine_leaves_no_slow_protocol_in_charge() {
        for spell in 1..100 {
            let (mut contest, mut clock) = (Contest::default(), Instant::now());
            shares(&mut contest, &mut clock, [20, 10, 13, 16], 2000);
            shares(&mut contest, &mut clock, [60, 30, 39, 48], spell);
            let shares = shares(&mut contest, &mut clock, [20, 10, 13, 16], 2000);
            assert!(shares[1] > 1700, "a spell of {spell} gave {shares:?}");
        }
    }
}
