//! Which sends a rail may hold back, in order to write several at once.
//!
//! A *burst* is the nonblocking sends between two polls. On a network the first few to each peer, a halo's worth, leave
//! at once. Further ones are gathered, unless the program has been seen to compute among or after its sends.

use std::time::{Duration, Instant};

use railmpi_btl_api::Pace;

/// How many sends of a burst leave for one peer at once.
const HALO: u32 = 8;
/// A program that makes no call for this long is computing.
const PAUSE: Duration = Duration::from_micros(50);

/// One lane's part in the current burst.
pub(crate) struct Lead {
    burst: u32,
    /// How many more sends leave at once.
    left: u32,
    near: bool,
}

impl Lead {
    pub fn new(near: bool) -> Self {
        Self { burst: u32::MAX, left: 0, near }
    }
}

#[derive(Default)]
pub(crate) struct Burst {
    number: u32,
    near_sends: u64,
    /// Whether any lane has gone beyond its lead.
    is_long: bool,
    /// When that last happened on a network.
    last_send: Option<Instant>,
    /// Whether the program has paused in this long burst, or at the end of the last.
    computes: bool,
}

impl Burst {
    #[inline(always)]
    pub fn pace(&mut self, lead: &mut Lead, now: impl FnOnce() -> Instant) -> Pace {
        // Within a host the pace only tells the rail what to prefetch.
        if lead.near {
            self.near_sends += 1;
            return if self.near_sends == 1 { Pace::Now } else { Pace::MoreMayFollow };
        }
        self.pace_on_network(lead, now)
    }

    #[inline(never)]
    fn pace_on_network(&mut self, lead: &mut Lead, now: impl FnOnce() -> Instant) -> Pace {
        if lead.burst != self.number {
            (lead.burst, lead.left) = (self.number, HALO);
        }
        if let Some(left) = lead.left.checked_sub(1) {
            lead.left = left;
            return Pace::Now;
        }
        let now = now();
        self.is_long = true;
        self.computes |= self.last_send.replace(now).is_some_and(|last| now - last > PAUSE);
        if self.computes { Pace::Now } else { Pace::MoreMayFollow }
    }

    /// Ends it, and says whether rails may be holding frames.
    #[inline(always)]
    pub fn end(&mut self, now: impl FnOnce() -> Instant) -> bool {
        self.number = self.number.wrapping_add(1);
        let is_long_nearby = std::mem::take(&mut self.near_sends) > 1;
        if !self.is_long {
            return is_long_nearby;
        }
        if let Some(last) = self.last_send.take() {
            self.computes = now() - last > PAUSE;
        }
        std::mem::take(&mut self.is_long)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Program(Burst, Vec<Lead>, Instant);

    impl Program {
        fn new(peers: usize) -> Self {
            Self(Burst::default(), (0..peers).map(|_| Lead::new(false)).collect(), Instant::now())
        }

        /// How many sends are held back, of `count` to each peer with these microseconds after each and after all.
        fn held(&mut self, count: usize, gap: u64, tail: u64) -> usize {
            let (Self(burst, leads, clock), mut held) = (self, 0);
            for peer in (0..leads.len()).cycle().take(count * leads.len()) {
                held += usize::from(burst.pace(&mut leads[peer], || *clock) == Pace::MoreMayFollow);
                *clock += Duration::from_micros(gap);
            }
            *clock += Duration::from_micros(tail);
            assert!(burst.end(|| *clock) || held == 0);
            held
        }
    }

    #[test]
    fn a_halo_leaves_at_once_to_one_peer_or_to_many() {
        assert_eq!(Program::new(1).held(6, 1, 1000), 0);
        assert_eq!(Program::new(26).held(3, 1, 1000), 0);
    }

    #[test]
    fn a_stream_is_gathered_until_the_program_computes_behind_it() {
        let mut program = Program::new(1);
        let held = [0, 0, 1000, 1000, 0, 0].map(|tail| program.held(64, 0, tail));
        assert_eq!(held, [56, 56, 56, 0, 0, 56]);
    }

    #[test]
    fn sends_with_work_between_them_are_no_stream() {
        let mut program = Program::new(1);
        assert_eq!([program.held(64, 200, 0), program.held(64, 200, 0)], [1, 0]);
    }
}
