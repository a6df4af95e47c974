//! The only file that knows how messages travel: each rank has a real engine, on the simulated fabric.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use memmap2::{MmapMut, MmapRaw};
use railmpi_btl_api::testkit::fabric::{Config, Fabric};
use railmpi_btl_api::{Process, Scope, Settings, Setup, loopback};
use railmpi_collectives::{Area, Channel, Error, PARAMS, Placement, Tuning};
use railmpi_datatype::Buffer;
use railmpi_pml::{
    Caller, ContextId, Counters, Directory, Engine, Envelope, Identity, Mode, Outcome, PeerId, Selector, Started,
};

#[derive(Clone, Debug, Default)]
pub struct World {
    /// The host of each rank.
    pub hosts: Vec<u64>,
    /// An operation and its algorithm.
    pub forced: Option<(&'static str, &'static str)>,
    pub shared: bool,
    pub oversubscribed: bool,
    pub seed: u64,
}

/// The most that any rank used.
#[derive(Debug)]
pub struct Cost {
    pub messages: usize,
    pub scratch: usize,
}

#[derive(Clone, Default)]
struct Modexes(Arc<Mutex<Vec<Vec<u8>>>>);

impl Directory for Modexes {
    fn modex(&mut self, rank: u32) -> Result<Vec<u8>, railmpi_btl_api::Error> {
        Ok(self.0.lock().unwrap()[rank as usize].clone())
    }
}

struct Node {
    engine: Engine,
    context: railmpi_pml::Context,
    sent: usize,
}

pub struct Request(Arc<Mutex<Node>>, Started);

impl Future for Request {
    type Output = Result<usize, Error>;

    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        let Started::Pending(id) = self.1 else { return Poll::Ready(Ok(0)) };
        let Some(report) = self.0.lock().unwrap().engine.collect(id) else { return Poll::Pending };
        self.1 = Started::Done;
        Poll::Ready(if report.outcome == Outcome::Done { Ok(report.len) } else { Err(Error::Truncated) })
    }
}

/// One rank's channel to a range of the world's ranks.
pub struct Rank {
    id: usize,
    peers: std::ops::Range<usize>,
    placement: Placement,
    tuning: Arc<Tuning>,
    area: Option<(Area, Arc<MmapRaw>)>,
    node: Arc<Mutex<Node>>,
    woken: Arc<Mutex<Vec<usize>>>,
}

impl Rank {
    /// Cuts the world before `boundary`, and gives channels to this rank's side and to the other.
    pub fn split(&self, boundary: usize) -> (Rank, Rank) {
        let (low, high) = (0..boundary, boundary..self.size());
        let side = |peers: std::ops::Range<usize>| {
            let placement = Placement::one_host(peers.len(), self.id.saturating_sub(peers.start), false);
            let (tuning, node, woken) = (self.tuning.clone(), self.node.clone(), self.woken.clone());
            Rank { id: self.id, peers, placement, tuning, area: None, node, woken }
        };
        if self.id < boundary { (side(low), side(high)) } else { (side(high), side(low)) }
    }

    /// Every rank that has been woken so far.
    pub fn woken(&self) -> Vec<usize> {
        self.woken.lock().unwrap().clone()
    }
}

impl Channel for Rank {
    type Request = Request;

    fn rank(&self) -> usize {
        self.id.saturating_sub(self.peers.start)
    }

    fn size(&self) -> usize {
        self.peers.len()
    }

    fn send(&self, to: usize, data: Buffer) -> Request {
        assert!(to < self.size());
        let Node { engine, context, sent } = &mut *self.node.lock().unwrap();
        let (peer, source) = (PeerId((self.peers.start + to) as u32), self.id as i32);
        *sent += 1;
        // No algorithm may count on buffering, so some sends wait for their receive.
        let mode = Mode { synchronous: (*sent + self.id + to).is_multiple_of(3), caller: Caller::Leaves };
        let started =
            engine.send(*context, peer, Envelope { context: ContextId(0), source, tag: 0 }, data, mode).unwrap();
        Request(self.node.clone(), started)
    }

    fn recv(&self, from: usize, into: Buffer) -> Request {
        assert!(from < self.size());
        let Node { engine, context, .. } = &mut *self.node.lock().unwrap();
        let id = engine.recv(*context, Selector { source: (self.peers.start + from) as i32, tag: 0 }, || into);
        Request(self.node.clone(), Started::Pending(id))
    }

    fn placement(&self) -> &Placement {
        &self.placement
    }

    fn tuning(&self) -> &Tuning {
        &self.tuning
    }

    fn area(&self) -> Option<&Area> {
        self.area.as_ref().map(|(area, _)| area)
    }

    fn wake(&self, rank: usize) {
        self.woken.lock().unwrap().push(rank);
    }
}

impl World {
    pub fn one_host(size: usize) -> Self {
        Self { hosts: vec![0; size], ..Self::default() }
    }

    fn node(&self, rank: u32, fabric: &Fabric, modexes: &Modexes) -> Node {
        let (me, job_size, settings) = (Process { job: 1, rank }, self.hosts.len() as u32, Settings::default());
        let identity = Identity { me, job_size, host: "sim".into(), numa_node: None, warn: |_| {} };
        let mut engine = Engine::new(identity, &settings, Box::new(modexes.clone()));
        let own = (loopback::PLUGIN.open)(&Setup::new(me, &settings, Scope::Process)).unwrap();
        own.into_iter().chain([fabric.rail(me, 0)]).for_each(|rail| _ = engine.add_rail(rail));
        modexes.0.lock().unwrap().push(engine.modex().to_bytes());
        Node { context: engine.open_context(ContextId(0)), engine, sent: 0 }
    }

    fn ranks(&self) -> Vec<Rank> {
        let limits = Config { max_frame: 32 << 10, eager_limit: 256, max_transfer: 128 << 10, ..Config::default() };
        let (fabric, modexes, woken) =
            (Fabric::new(self.seed, Config { max_delay: 3, ..limits }), Modexes::default(), Arc::default());
        let mut settings = Settings::default();
        if let Some((operation, algorithm)) = self.forced {
            let param = PARAMS.iter().find(|param| param.name == format!("coll_{operation}_algorithm"));
            settings.set(param.unwrap(), algorithm).unwrap();
        }
        let mut maps = HashMap::new();
        let rank = |(id, &host): (usize, &u64)| {
            let placement = Placement::new(self.hosts.iter().copied(), id, self.oversubscribed);
            let locals = placement.local_ranks().len();
            // Some hosts go without, as they do where memory cannot be shared.
            let area = (self.shared && host % 4 != 3).then(|| {
                let map = || Arc::new(MmapRaw::from(MmapMut::map_anon(Area::bytes_needed(locals)).unwrap()));
                let map = Arc::clone(maps.entry(host).or_insert_with(map));
                // SAFETY: the mapping is fresh, large enough, and kept beside the area.
                (unsafe { Area::new(map.as_mut_ptr(), placement.local_rank(), locals) }, map)
            });
            let tuning = Arc::new(Tuning::new(&settings));
            let node = Arc::new(Mutex::new(self.node(id as u32, &fabric, &modexes)));
            Rank { id, peers: 0..self.hosts.len(), placement, tuning, area, node, woken: Arc::clone(&woken) }
        };
        self.hosts.iter().enumerate().map(rank).collect()
    }

    /// Runs `program` on every rank, and checks that nothing stalls or is left over.
    pub fn run(&self, program: impl AsyncFn(&Rank)) -> Cost {
        eprintln!("{self:?}");
        let mut random = fastrand::Rng::with_seed(self.seed);
        let ranks = self.ranks();
        let mut tasks: Vec<_> = ranks.iter().map(|rank| Box::pin(program(rank))).collect();
        for _ in 0..100_000 {
            // Ranks that are passed over fall behind.
            random.shuffle(&mut tasks);
            tasks.retain_mut(|task| {
                random.bool() || task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
            });
            let nodes = ranks.iter().map(|rank| rank.node.lock().unwrap());
            nodes.clone().for_each(|mut node| _ = node.engine.progress());
            if tasks.is_empty() {
                let is_clean = nodes.clone().all(|node| node.engine.counters() == Counters::default());
                assert!(is_clean, "a message or a receive is left over");
                let scratch = ranks.iter().map(|rank| rank.tuning.scratch_bytes()).max().unwrap();
                return Cost { messages: nodes.map(|node| node.sent).max().unwrap(), scratch };
            }
        }
        panic!("{} ranks stalled", tasks.len());
    }
}
