//! A rail under test with a record of its events, and the loops that drive several of them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Open;
use crate::{Btl, Endpoint, Error, Event, Header, Pace, Process, Sent, Sleep, Token};

/// Fails a test that waits for too long.
pub(super) struct Limit(Instant, &'static str);

impl Limit {
    pub fn on(awaited: &'static str) -> Self {
        Self(Instant::now() + Duration::from_secs(60), awaited)
    }

    #[track_caller]
    pub fn check(&self) {
        assert!(Instant::now() < self.0, "timed out waiting for {}", self.1);
    }
}

pub(super) fn pattern(number: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251 + number * 7) as u8).collect()
}

pub(super) struct Node {
    pub me: Process,
    pub rail: Box<dyn Btl>,
    pub peers: HashMap<Endpoint, Process>,
    pub frames: Vec<(Endpoint, Header, Vec<u8>)>,
    pub completed: Vec<Token>,
    pub down: Vec<Error>,
    /// Whether a frame was held since the last `Drained`.
    pub holding: bool,
}

impl Node {
    pub fn open<const N: usize>(open: Open<'_>) -> [Self; N] {
        static JOBS: AtomicU32 = AtomicU32::new(0);
        let job = u64::from(std::process::id()) << 32 | u64::from(JOBS.fetch_add(1, Ordering::Relaxed));
        std::array::from_fn(|rank| {
            let me = Process { job, rank: rank as u32 };
            let (peers, frames, completed, down) = Default::default();
            Self { me, rail: open(me), peers, frames, completed, down, holding: false }
        })
    }

    /// Two nodes that have exchanged a frame each way, and the first one's endpoint of the second.
    pub fn pair(open: Open<'_>) -> (Self, Self, Endpoint) {
        let [mut a, mut b] = Self::open(open);
        let to = a.connect(&b);
        a.send(&mut b, to, 0, 0);
        a.until(&mut b, "the first frame", |_, b| b.frames.len() == 1);
        let (back, ..) = b.frames.remove(0);
        b.send(&mut a, back, 0, 0);
        a.until(&mut b, "the first reply", |a, b| a.frames.len() == 1 && !a.holding && !b.holding);
        a.frames.clear();
        (a, b, to)
    }

    pub fn connect(&mut self, other: &Self) -> Endpoint {
        let endpoint = self.rail.connect(other.me, other.rail.address()).expect("a good address connects");
        self.peers.insert(endpoint, other.me);
        endpoint
    }

    pub fn poll(&mut self) -> bool {
        match self.rail.poll() {
            None => return false,
            Some(Event::Frame(frame)) => {
                assert!(self.peers.contains_key(&frame.from), "a frame came from an unknown or closed endpoint");
                self.frames.push((frame.from, frame.head, frame.body.to_vec()));
            }
            Some(Event::Accepted(endpoint, process)) => {
                self.peers.insert(endpoint, process);
                assert_eq!(self.peers.values().filter(|peer| **peer == process).count(), 1, "one endpoint each");
            }
            Some(Event::Drained(_)) => self.holding = false,
            Some(Event::RdmaDone(token)) => self.completed.push(token),
            Some(Event::Down(_, error)) => self.down.push(error),
            Some(Event::Tagged(..)) => panic!("a tagged operation has ended that nobody began"),
        }
        true
    }

    #[track_caller]
    pub fn until(&mut self, other: &mut Self, awaited: &'static str, mut met: impl FnMut(&mut Self, &Self) -> bool) {
        let limit = Limit::on(awaited);
        while !met(self, other) {
            limit.check();
            if !(self.poll() | other.poll()) {
                std::thread::yield_now();
            }
            assert_eq!((&self.down[..], &other.down[..]), (&[][..], &[][..]), "while waiting for {awaited}");
        }
    }

    /// Whether the frame was taken.
    pub fn note(&mut self, sent: Sent) -> bool {
        assert_ne!(sent, Sent::Down);
        self.holding |= sent == Sent::Held;
        sent != Sent::Full
    }

    pub fn try_send(&mut self, to: Endpoint, number: usize, len: usize, pace: Pace) -> bool {
        let sent = self.rail.send(to, Header(number as u64, !(len as u64)), &pattern(number, len), pace);
        self.note(sent)
    }

    pub fn send(&mut self, other: &mut Self, to: Endpoint, number: usize, len: usize) {
        self.until(other, "room", |me, _| me.try_send(to, number, len, Pace::Now));
    }

    /// Sends to a peer that does not poll until nothing more fits, and returns the number of frames.
    pub fn fill(&mut self, to: Endpoint) -> usize {
        let (limit, len) = (Limit::on("Full"), self.rail.caps().max_frame);
        let (mut count, mut refusals) = (0, 0);
        while refusals < 200 {
            limit.check();
            assert!(count * len < 1 << 28, "the rail's buffering has no bound");
            if self.try_send(to, count, len, Pace::Now) {
                (count, refusals) = (count + 1, 0);
            } else {
                refusals += 1;
                self.poll();
            }
        }
        count
    }

    /// Asserts that exactly the frames numbered `0..count` came from `peer`, whole and in order.
    #[track_caller]
    pub fn assert_received(&self, peer: Process, count: usize) {
        let frames: Vec<_> = self.frames.iter().filter(|(from, ..)| self.peers[from] == peer).collect();
        assert_eq!(frames.len(), count);
        for (number, (_, head, body)) in frames.into_iter().enumerate() {
            assert_eq!(*head, Header(number as u64, !(body.len() as u64)));
            assert!(*body == pattern(number, body.len()), "the body of frame {number} is damaged");
        }
    }

    /// Polls until the rail lets its caller sleep, and returns the deadline of that sleep.
    pub fn arm(&mut self) -> Option<Instant> {
        let limit = Limit::on("a rail that may sleep");
        loop {
            match self.rail.arm(Instant::now()) {
                Sleep::Busy => limit.check(),
                Sleep::Armed => return None,
                Sleep::Until(deadline) => return Some(deadline),
            }
            self.poll();
        }
    }

    pub fn rings(&self) -> bool {
        let Some(doorbell) = self.rail.doorbell() else { return false };
        poll(&mut [PollFd::new(&doorbell, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    /// Sleeps as an engine would, while `other` runs.
    pub fn sleep(&mut self, other: &mut Self, deadline: Option<Instant>) {
        let limit = Limit::on("the doorbell");
        // On a slow machine a short sleep is over before it has begun, and the other side must still get its turn.
        other.poll();
        while !self.rings() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            limit.check();
            other.poll();
        }
        self.rail.disarm();
    }
}
