//! Finds ranks that wait for each other, by passing a probe along their waits.
//!
//! A probe says how many notes its sender has had from the rank that it goes to. If that rank has sent more, one of them
//! may end the wait, and the probe is dropped. So one that returns has passed only waits that last.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::State;
use super::collectives::Key;
use super::messages::Pattern;
use super::notes::{Note, Origin, PartyId};

const PROBE_EVERY: Duration = Duration::from_millis(200);
/// How long the library must have kept a rank, before that is taken for a deadlock.
const DEADLOCK_AFTER: Duration = Duration::from_secs(2);

/// Who keeps a call from returning.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Blocker {
    Library,
    Check,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Wait {
    Receiver {
        to: u32,
        serial: u64,
    },
    Sender {
        from: u32,
        party: PartyId,
        pattern: Pattern,
    },
    /// For the rank before this one: until that comes, or within the library for whoever it waits for.
    Collective {
        before: u32,
        key: Key,
        blocker: Blocker,
    },
}

#[derive(Clone, Serialize, Deserialize)]
struct Hop {
    origin: Origin,
    serial: u64,
    blocker: Blocker,
    wait: Wait,
}

#[derive(Serialize, Deserialize)]
pub struct Probe {
    seen: u64,
    hops: Vec<Hop>,
}

struct Blocked {
    origin: Origin,
    serial: u64,
    blocker: Blocker,
    waits: Vec<Wait>,
    since: Instant,
    probes: u32,
}

pub struct Stalls {
    blocked: Option<Blocked>,
    /// How many more calls may be held back in vain.
    pub holds_left: u32,
    /// Which of its waits a rank follows next.
    turn: usize,
}

impl Stalls {
    pub fn new(holds_left: u32) -> Self {
        Self { blocked: None, holds_left, turn: 0 }
    }
}

impl Wait {
    fn peer(&self) -> u32 {
        let (Self::Receiver { to: peer, .. } | Self::Sender { from: peer, .. } | Self::Collective { before: peer, .. }) =
            self;
        *peer
    }

    fn collective(&self) -> Option<Key> {
        if let Self::Collective { key, .. } = self { Some(*key) } else { None }
    }
}

impl State {
    pub(super) fn block(&mut self, origin: &Origin, waits: Vec<Wait>, blocker: Blocker) {
        let serial = self.next_serial();
        let is_known = !waits.is_empty() && self.only_thread.is_some();
        self.stalls.blocked = is_known.then(|| Blocked {
            origin: origin.clone(),
            serial,
            blocker,
            waits,
            since: Instant::now(),
            probes: 0,
        });
    }

    pub(super) fn unblock(&mut self) {
        self.stalls.blocked = None;
    }

    pub(super) fn lasts(&mut self, wait: &Wait) -> bool {
        match *wait {
            Wait::Receiver { serial, .. } => self.messages.unmatched.contains(&serial),
            Wait::Sender { party, pattern, .. } => !self.has_message(party, pattern),
            Wait::Collective { key, blocker, .. } => blocker == Blocker::Library || self.collectives.is_ahead(key),
        }
    }

    fn pass_on(&mut self, mut hops: Vec<Hop>) {
        let Some(blocked) = self.stalls.blocked.take() else { return };
        let lasting: Vec<_> = blocked.waits.iter().filter(|wait| self.lasts(wait)).collect();
        self.stalls.turn = self.stalls.turn.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        if let Some(&wait) = lasting.get((self.stalls.turn >> 32) % lasting.len().max(1)) {
            hops.push(Hop {
                origin: blocked.origin.clone(),
                serial: blocked.serial,
                blocker: blocked.blocker,
                wait: wait.clone(),
            });
            self.post.send(wait.peer(), &Note::Probe(Probe { seen: self.post.counts(wait.peer())[1], hops }));
        }
        self.stalls.blocked = Some(blocked);
    }

    pub(super) fn probe_if_stalled(&mut self) {
        if let Some(blocked) =
            self.stalls.blocked.as_mut().filter(|it| it.since.elapsed() > PROBE_EVERY * (it.probes + 1))
        {
            blocked.probes += 1;
            self.pass_on(Vec::new());
        }
    }

    pub(super) fn follow(&mut self, from: u32, Probe { seen, hops }: Probe) {
        let (Some(blocked), [first, ..], [.., last]) = (&self.stalls.blocked, &hops[..], &hops[..]) else { return };
        let is_within = |key| blocked.waits.iter().any(|wait| wait.collective() == Some(key));
        let has_left = last.wait.collective().is_some_and(|key| self.collectives.has_reached(key) && !is_within(key));
        if has_left || seen != self.post.counts(from)[0] || self.only_thread.is_none() {
            return;
        }
        // The lowest rank of a cycle finds it by its own probe.
        if self.rank > first.origin.rank && hops.iter().all(|hop| hop.origin.rank != self.rank) {
            self.pass_on(hops);
        } else if self.rank == first.origin.rank && blocked.serial == first.serial {
            let lasted = blocked.since.elapsed();
            self.judge(&hops, lasted);
        }
    }

    fn judge(&mut self, hops: &[Hop], lasted: Duration) {
        let first = hops[0].wait.collective();
        if first.is_some() && hops.iter().all(|hop| hop.wait.collective() == first) {
            return;
        }
        let side = |hop: &Hop| match hop.wait {
            Wait::Receiver { to, .. } => format!("waits for rank {to} to receive"),
            Wait::Sender { from, .. } => format!("waits for rank {from} to send"),
            Wait::Collective { before, .. } => format!("waits for rank {before}"),
        };
        let sides: Vec<_> = hops.iter().map(|hop| (&hop.origin, side(hop))).collect();
        let held = |is_send| {
            hops.iter().any(|hop| hop.blocker == Blocker::Check && hop.wait.collective().is_none() == is_send)
        };
        if held(true) || held(false) {
            let luck =
                if held(true) { "its sends buffered" } else { "a collective to return before all ranks have come" };
            self.report(&format!("the program needs {luck}, or these wait for each other"), &sides);
            (0..self.post.ranks()).for_each(|rank| self.post.send(rank, &Note::Release));
        } else if lasted > DEADLOCK_AFTER {
            self.report("these wait for each other", &sides);
            self.end_job();
        }
    }
}
