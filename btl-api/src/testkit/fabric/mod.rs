//! A seeded, simulated fabric, on which many engines run in one thread.
//!
//! The same seed and the same calls give the same events. Time is counted in polls. A caller that breaks the
//! contract, say with a transfer outside a live registration, gets a panic that names the seed.

mod rail;
mod world;

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Btl, Features, Process};
use world::World;

/// The limits of a fabric's rails, and how badly they behave.
#[derive(Clone, Debug)]
pub struct Config {
    /// How many frames, and how many one-sided operations, may be under way to one peer.
    pub queue_depth: usize,
    /// See [`Caps::max_frame`](crate::Caps::max_frame).
    pub max_frame: usize,
    /// See [`Caps::eager_limit`](crate::Caps::eager_limit).
    pub eager_limit: usize,
    /// See [`Caps::max_transfer`](crate::Caps::max_transfer).
    pub max_transfer: usize,
    /// What the rails can do.
    pub features: Features,
    /// The chance, from 0 to 1, that a send or transfer meets `Full` although there is room.
    pub full_chance: f64,
    /// The chance that a frame is `Held`, and so leaves only when its sender polls.
    pub held_chance: f64,
    /// The chance that a frame or a step of a transfer is delayed.
    pub delay_chance: f64,
    /// The longest delay, in polls.
    pub max_delay: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            queue_depth: 4,
            max_frame: 256,
            eager_limit: 128,
            max_transfer: 512,
            features: Features::PUT | Features::GET | Features::ATOMICS,
            full_chance: 0.1,
            held_chance: 0.1,
            delay_chance: 0.3,
            max_delay: 8,
        }
    }
}

/// The fabric. Clones are handles to the same one.
#[derive(Clone)]
pub struct Fabric(Arc<Mutex<World>>);

impl Fabric {
    /// A fabric with no rails yet.
    pub fn new(seed: u64, config: Config) -> Self {
        Self(Arc::new(Mutex::new(World::new(seed, config))))
    }

    /// Opens a rail of `process` on subnet `index`.
    pub fn rail(&self, process: Process, index: usize) -> Box<dyn Btl> {
        Box::new(rail::Rail::open(Arc::clone(&self.0), process, index))
    }

    /// Cuts subnet `index` for good. What is under way there is lost, and every endpoint on it goes down.
    pub fn kill(&self, index: usize) {
        self.0.lock().kill(index);
    }

    /// Cuts a process off for good, as its death would. Of the frames that it has sent, the last few may be lost.
    pub fn halt(&self, process: Process) {
        self.0.lock().halt(process);
    }

    /// The frames, transfers and completions that have yet to be delivered.
    pub fn in_flight(&self) -> usize {
        self.0.lock().ends.iter().map(world::End::in_flight).sum()
    }

    /// The live registrations on all rails, including those that a dropped rail left behind.
    pub fn registered(&self) -> usize {
        self.0.lock().ports.iter().map(|port| port.regions.len()).sum()
    }

    /// How many frames the rails of `process` have taken.
    pub fn frames_sent(&self, process: Process) -> usize {
        self.0.lock().ports.iter().filter(|port| port.process == process).map(|port| port.frames_sent).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testkit::conformance;
    use crate::{Event, Header, Pace, Sent};

    #[test]
    fn the_fabric_conforms_with_any_features() {
        let emulated = Features::PUT | Features::EMULATED_RDMA;
        for (seed, features) in (0..12).zip([Config::default().features, emulated, Features::empty()].iter().cycle()) {
            let fabric = Fabric::new(seed, Config { features: *features, ..Config::default() });
            conformance::run(|process| fabric.rail(process, 0));
            assert_eq!((fabric.in_flight(), fabric.registered()), (0, 0), "seed {seed}");
        }
    }

    #[test]
    fn a_killed_subnet_loses_its_frames_and_reports_down() {
        let fabric = Fabric::new(1, Config { full_chance: 0.0, ..Config::default() });
        let [first, second] = [0, 1].map(|rank| Process { job: 1, rank });
        let (mut a, b) = (fabric.rail(first, 0), fabric.rail(second, 0));
        let to = a.connect(second, b.address()).unwrap();
        assert_ne!(a.send(to, Header(0, 0), &[], Pace::Now), Sent::Full);
        assert_eq!((fabric.in_flight(), fabric.frames_sent(first)), (1, 1));
        fabric.kill(0);
        assert_eq!(fabric.in_flight(), 0);
        assert!(matches!(a.poll(), Some(Event::Down(..))));
        assert_eq!(a.send(to, Header(0, 0), &[], Pace::Now), Sent::Down);
    }
}
