//! Engines joined by a simulated fabric. Every wait is limited by a number of steps.

use std::sync::{Arc, Mutex};

use railmpi_btl_api::testkit::fabric::{Config, Fabric};
use railmpi_btl_api::{Error, Features, Process, Scope, Settings, Setup, loopback};
use railmpi_pml::{Completion, Context, ContextId, Counters, Directory, Engine, Envelope, Identity, Mode, PARAMS};
use railmpi_pml::{PeerId, RequestId, Selector, Started};

use crate::memory::Memory;
use crate::tap::{Controls, Tap};

pub const CONTEXTS: usize = 3;
pub const PROTOCOLS: [&str; 6] = ["auto", "copy", "uncached", "put", "get", "split"];
pub const STEP_LIMIT: usize = 300_000;

/// Every combination of the features that the engine's protocols look at.
pub fn any_features(rng: &mut fastrand::Rng) -> Features {
    let features = [Features::PUT, Features::GET, Features::EMULATED_RDMA, Features::CPU_COPY];
    features.into_iter().zip([3, 3, 1, 1]).filter(|(_, odds)| rng.u8(..4) < *odds).map(|(feature, _)| feature).collect()
}

/// Runs `test` on each seed, and names the one that fails.
pub fn each_seed(test: fn(u64)) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let seeds = number("TEST_SEED").map_or(0..number("TEST_SEEDS").unwrap_or(1000), |one| one..one + 1);
    for seed in seeds {
        assert!(std::panic::catch_unwind(|| test(seed)).is_ok(), "repeat this failure with TEST_SEED={seed}");
    }
}

#[derive(Clone, Default)]
struct Modexes(Arc<Mutex<Vec<Vec<u8>>>>);

impl Directory for Modexes {
    fn modex(&mut self, rank: u32) -> Result<Vec<u8>, Error> {
        Ok(self.0.lock().unwrap()[rank as usize].clone())
    }
}

pub struct Rank {
    pub engine: Engine,
    /// Each has its index as its number.
    pub contexts: [Context; CONTEXTS],
    pub controls: Arc<Mutex<Controls>>,
}

pub struct Cluster {
    pub ranks: Vec<Rank>,
    pub fabric: Fabric,
}

impl Cluster {
    pub fn new(seed: u64, size: usize, rails: usize, config: Config, params: &[(&str, &str)]) -> Self {
        let (fabric, modexes, mut settings) = (Fabric::new(seed, config), Modexes::default(), Settings::default());
        for (name, value) in params {
            settings.set(PARAMS.iter().find(|param| param.name == *name).unwrap(), value).unwrap();
        }
        let open = |rank| {
            let (me, controls) = (Process { job: 1, rank }, Arc::default());
            let identity = Identity { me, job_size: size as u32, host: "sim".into(), numa_node: None, warn: |_| {} };
            let mut engine = Engine::new(identity, &settings, Box::new(modexes.clone()));
            let own = (loopback::PLUGIN.open)(&Setup::new(me, &settings, Scope::Process)).unwrap();
            for rail in (0..rails).map(|index| fabric.rail(me, index)).chain(own) {
                engine.add_rail(Box::new(Tap::new(rail, &controls)));
            }
            modexes.0.lock().unwrap().push(engine.modex().to_bytes());
            Rank {
                contexts: std::array::from_fn(|number| engine.open_context(ContextId(number as u32))),
                engine,
                controls,
            }
        };
        Self { ranks: (0..size as u32).map(open).collect(), fabric }
    }

    /// Starts a send from rank 0 to rank 1.
    pub fn send(&mut self, tag: i32, data: &mut Memory, mode: Mode) -> Option<RequestId> {
        let (Rank { engine, contexts, .. }, envelope) =
            (&mut self.ranks[0], Envelope { context: ContextId(0), source: 0, tag });
        match engine.send(contexts[0], PeerId(1), envelope, data.buffer(), mode).unwrap() {
            Started::Done => None,
            Started::Pending(id) => Some(id),
        }
    }

    /// Starts a receive at rank 1.
    pub fn recv(&mut self, tag: i32, into: &mut Memory) -> RequestId {
        let Rank { engine, contexts, .. } = &mut self.ranks[1];
        engine.recv(contexts[0], Selector { source: 0, tag }, || into.buffer())
    }

    pub fn step(&mut self) {
        self.ranks.iter_mut().for_each(|rank| _ = rank.engine.step());
    }

    #[track_caller]
    pub fn until(&mut self, mut met: impl FnMut(&mut Self) -> bool) {
        for _ in 0..STEP_LIMIT {
            if met(self) {
                return;
            }
            self.step();
        }
        panic!("the engines have stalled");
    }

    #[track_caller]
    pub fn wait(&mut self, rank: usize, id: RequestId) -> Completion {
        self.until(|cluster| cluster.ranks[rank].engine.peek(id).is_some());
        self.ranks[rank].engine.collect(id).unwrap()
    }

    pub fn is_quiet(&self) -> bool {
        self.fabric.in_flight() == 0 && self.ranks.iter().all(|rank| rank.engine.is_drained())
    }

    #[track_caller]
    pub fn assert_nothing_is_left(&mut self) {
        self.until(|cluster| cluster.is_quiet() && !cluster.ranks.iter_mut().any(|rank| rank.engine.progress()));
        for rank in &self.ranks {
            assert_eq!((rank.engine.counters(), rank.engine.failure()), (Counters::default(), None));
        }
        assert_eq!(self.fabric.registered(), 0);
    }
}
