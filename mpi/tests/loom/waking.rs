//! Sleeping and waking, with real engines. A lost wake-up is a deadlock, which loom reports.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use loom::cell::Cell;
use railmpi_btl_api::testkit::fabric::{Config, Fabric};
use railmpi_btl_api::{Error, Process, Settings, Sleep};
use railmpi_pml::{Directory, Engine, Identity, PeerId};

use crate::lock::Lock;
use crate::sleep::{Bell, Sleepers};
use crate::sync::{AtomicBool, AtomicU32, AtomicU64, Condvar, Mutex, fence};
use crate::{explore, flags, spawn};

/// The descriptors that a sleeper waits on: its process's own bell, and the rail's.
#[derive(Default)]
struct Descriptors {
    rung: bool,
    rail_is_armed: bool,
    rail_has_rung: bool,
    peer: Option<Engine>,
}

/// Its mutex also shows loom each access to the fabric.
struct Kernel(Mutex<Descriptors>, Condvar);

impl Kernel {
    fn new() -> Self {
        Self(Mutex::new(Descriptors::default()), Condvar::new())
    }

    fn wait(&self) {
        let mut descriptors = self.0.lock();
        while !descriptors.rung && !descriptors.rail_has_rung {
            self.1.wait(&mut descriptors);
        }
    }
}

impl Bell for Kernel {
    fn ring(&self) {
        self.0.lock().rung = true;
        self.1.notify_all();
    }

    fn silence(&self) {
        self.0.lock().rung = false;
    }
}

#[test]
fn two_sleepers_both_hear_of_a_change() {
    explore(3, || {
        let shared = Arc::new((Sleepers::new(Kernel::new()), AtomicBool::new(false)));
        let waiters = [Arc::clone(&shared), Arc::clone(&shared)].map(|shared| {
            spawn(move || {
                let (sleepers, is_done) = &*shared;
                let mut epoch = sleepers.join();
                while !is_done.load(Relaxed) {
                    sleepers.sleep(epoch, None, || sleepers.bell.wait());
                    epoch = sleepers.epoch();
                }
                sleepers.leave();
            })
        });
        shared.1.store(true, Relaxed);
        fence(SeqCst);
        shared.0.wake_all();
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
        assert!(shared.0.is_empty() && !shared.0.bell.0.lock().rung);
    });
}

#[derive(Clone, Default)]
struct Modexes(Arc<[OnceLock<Vec<u8>>; 2]>);

impl Directory for Modexes {
    fn modex(&mut self, rank: u32) -> Result<Vec<u8>, Error> {
        Ok(self.0[rank as usize].get().unwrap().clone())
    }
}

/// Two engines that have met, on a fabric that delays nothing.
fn engines() -> [Engine; 2] {
    let config = Config { full_chance: 0.0, held_chance: 0.0, delay_chance: 0.0, ..Config::default() };
    let (fabric, modexes) = (Fabric::new(1, config), Modexes::default());
    let mut engines = [0, 1].map(|rank| {
        let me = Process { job: 1, rank };
        let identity = Identity { me, job_size: 2, host: "model".into(), numa_node: None, warn: |_| {} };
        let mut engine = Engine::new(identity, &Settings::default(), Box::new(modexes.clone()));
        engine.add_rail(fabric.rail(me, 0));
        modexes.0[rank as usize].get_or_init(|| engine.modex().to_bytes());
        engine
    });
    engines[1].rouse(PeerId(0)).unwrap();
    for _ in 0..10 {
        engines.iter_mut().for_each(|engine| _ = (engine.progress(), engine.take_stirred()));
    }
    engines
}

/// A rank that waits in a collective, and the shared memory in which its peer posts.
struct Waiter {
    engine: Lock<Engine>,
    sleepers: Sleepers<Kernel>,
    post: flags::Header,
    payload: Cell<u32>,
    is_sleeping: AtomicU32,
    sleeping_ranks: AtomicU32,
    /// Whether a frame that is only meant to wake counts as an event, which it must.
    waking_stirs: bool,
}

// SAFETY: the payload is ordered by the post, and loom checks that.
unsafe impl Sync for Waiter {}

impl Waiter {
    fn poll(&self) {
        let mut engine = self.engine.lock_as_owner().unwrap_or_else(|| self.engine.lock_slowly().0);
        _ = (self.sleepers.bell.0.lock(), engine.progress());
        if engine.is_shared() && engine.take_stirred() && self.waking_stirs {
            self.sleepers.wake_all();
        }
    }

    fn watch(&self) {
        let (mut engine, mut descriptors) = (self.engine.lock_slowly().0, self.sleepers.bell.0.lock());
        (descriptors.rail_is_armed, descriptors.rail_has_rung) = (true, engine.arm(Instant::now()) == Sleep::Busy);
        drop((descriptors, engine));
        self.sleepers.bell.wait();
    }

    fn wait_for_post(&self) {
        let mut epoch = self.sleepers.join();
        flags::set_sleeping(&self.is_sleeping, &self.sleeping_ranks, true);
        while !flags::has_posted(&self.post, 1) {
            self.sleepers.sleep(epoch, None, || self.watch());
            epoch = self.sleepers.epoch();
        }
        self.sleepers.leave();
        assert_eq!((self.payload.get(), self.post[1].load(Relaxed)), (42, 7));
    }

    fn post_from(&self, mut peer: Engine) {
        self.payload.set(42);
        if flags::post(&self.post, 1, 7, &self.sleeping_ranks) && flags::is_sleeping(&self.is_sleeping) {
            let mut descriptors = self.sleepers.bell.0.lock();
            peer.rouse(PeerId(0)).unwrap();
            descriptors.rail_has_rung |= descriptors.rail_is_armed;
            self.sleepers.bell.1.notify_all();
        }
        // The peer lives on, and its leaving must not wake anybody.
        let mut descriptors = self.sleepers.bell.0.lock();
        descriptors.peer = Some(peer);
    }
}

/// One thread sleeps in a collective, a second one probes, and the peer arrives.
fn meet_a_probing_thread(waking_stirs: bool) {
    explore(2, move || {
        let [engine, peer] = engines();
        let waiter = Arc::new(Waiter {
            engine: Lock::new(engine),
            sleepers: Sleepers::new(Kernel::new()),
            post: [AtomicU64::new(0), AtomicU64::new(0)],
            payload: Cell::new(0),
            is_sleeping: AtomicU32::new(0),
            sleeping_ranks: AtomicU32::new(0),
            waking_stirs,
        });
        let (for_peer, for_prober) = (Arc::clone(&waiter), Arc::clone(&waiter));
        let others = [spawn(move || for_peer.post_from(peer)), spawn(move || for_prober.poll())];
        waiter.wait_for_post();
        others.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn a_sleeper_in_a_collective_is_woken_whoever_polls_the_frame() {
    meet_a_probing_thread(std::env::var_os("TEST_WITHOUT_STIRRING").is_none());
}

/// Loom ends the process on a deadlock, so the model runs in another.
#[test]
fn the_model_finds_the_wake_up_lost_if_its_frame_stirs_nobody() {
    let mut model = std::process::Command::new(std::env::current_exe().unwrap());
    let output = model.args(["--nocapture", "whoever_polls"]).env("TEST_WITHOUT_STIRRING", "1").output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("deadlock"));
}
