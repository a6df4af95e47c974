//! Giving back the pages of an area that its communicator no longer uses for long payloads.
//!
//! A rank that *retires* from the slots notes the round through which it has finished with them. Once all have noted the
//! same one, nobody has anything left to read there, and the last of them frees the pages. A rank that comes back wipes
//! its note and then waits at the gate, which whoever frees holds from before it reads the notes.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

use super::{Area, gate};

const RETIRED: u8 = 0;
const IN_USE: u8 = 1;
const IDLE: u8 = 2;
const RETIRING: u8 = 3;

/// One rank's use of the slots. Another thread than the user's may retire it.
#[derive(Debug, Default)]
pub(super) struct Residence {
    state: AtomicU8,
    finished: AtomicU64,
    /// The longest payload since it last retired, and what its owner has been told.
    longest: AtomicUsize,
    reported: AtomicUsize,
}

impl Area {
    /// Comes before each access to a slot.
    #[inline]
    pub(super) fn occupy(&self, len: usize) {
        if self.residence.state.load(Relaxed) != IN_USE || len > self.residence.longest.load(Relaxed) {
            self.move_in(len);
        }
    }

    #[inline(never)]
    fn move_in(&self, len: usize) {
        let Residence { state, longest, .. } = &self.residence;
        let before = loop {
            match state.fetch_update(Acquire, Relaxed, |state| (state != RETIRING).then_some(IN_USE)) {
                Ok(before) => break before,
                Err(_) => std::thread::yield_now(),
            }
        };
        longest.store(longest.load(Relaxed).max(len), Relaxed);
        if before == RETIRED {
            gate::come_back(self.gate(), self.retired_after(self.rank));
        }
    }

    /// Comes after each collective. If this rank's slots now take more memory than it has last said, it says how much.
    #[inline]
    pub fn end_collective(&self) -> Option<usize> {
        let Residence { state, finished, longest, reported } = &self.residence;
        (state.load(Relaxed) == IN_USE).then_some(())?;
        let longest = Some(longest.load(Relaxed)).filter(|&longest| longest != reported.load(Relaxed));
        longest.into_iter().for_each(|longest| reported.store(longest, Relaxed));
        finished.store(self.round.load(Relaxed), Relaxed);
        state.store(IDLE, Release);
        longest.map(Self::bytes_for_slots)
    }

    /// Lets go of the slots, unless a collective is using them, and says whether it has. Using them again is allowed.
    pub fn retire(&self) -> bool {
        let Residence { state, finished, longest, reported } = &self.residence;
        if state.compare_exchange(IDLE, RETIRING, Acquire, Relaxed).is_err() {
            return false;
        }
        let (own, notes) = (self.retired_after(self.rank), (0..self.ranks).map(|rank| self.retired_after(rank)));
        gate::retire(self.gate(), (own, finished.load(Relaxed)), notes, |for_all| self.drop_slots(for_all));
        [longest, reported].into_iter().for_each(|bytes| bytes.store(0, Relaxed));
        state.store(RETIRED, Release);
        true
    }
}
