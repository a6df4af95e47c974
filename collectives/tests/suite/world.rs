//! The only file that knows how messages travel. Each is buffered or a rendezvous, at random.

use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};

use memmap2::{MmapMut, MmapRaw};
use railmpi_btl_api::Settings;
use railmpi_collectives::{Area, Channel, Error, Layout, PARAMS, Tuning};
use railmpi_datatype::Buffer;

#[derive(Clone, Debug, Default)]
pub struct World {
    /// The host of each rank.
    pub hosts: Vec<u64>,
    /// An operation and its algorithm.
    pub forced: Option<(&'static str, &'static str)>,
    pub shared: bool,
    pub crowded: bool,
    pub seed: u64,
}

/// The most that any rank used.
#[derive(Debug)]
pub struct Cost {
    pub messages: usize,
    pub scratch: usize,
}

#[derive(Clone, Default)]
pub struct Request(Arc<OnceLock<Result<(), Error>>>);

impl Future for Request {
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.get().map_or(Poll::Pending, |result| Poll::Ready(*result))
    }
}

#[derive(Default)]
struct Link {
    /// With the bytes, if they were taken when the send started.
    sends: VecDeque<(Buffer, Option<Vec<u8>>, Request)>,
    receives: VecDeque<(Buffer, Request)>,
}

struct Network {
    links: HashMap<(usize, usize), Link>,
    sent: Vec<usize>,
    woken: Vec<usize>,
    random: fastrand::Rng,
}

impl Network {
    fn deliver(&mut self, key: (usize, usize)) {
        let link = self.links.get_mut(&key).unwrap();
        if !link.sends.is_empty() && !link.receives.is_empty() {
            let ((data, copy, send), (into, receive)) =
                (link.sends.pop_front().unwrap(), link.receives.pop_front().unwrap());
            let bytes = copy.unwrap_or_else(|| data.to_vec());
            into.unpack(0, &bytes[..bytes.len().min(into.len())]);
            send.0.get_or_init(|| Ok(()));
            receive.0.get_or_init(|| if bytes.len() > into.len() { Err(Error::Truncated) } else { Ok(()) });
        }
        if link.sends.is_empty() && link.receives.is_empty() {
            self.links.remove(&key);
        }
    }
}

/// One rank's channel to a range of the world's ranks.
pub struct Rank {
    id: usize,
    peers: std::ops::Range<usize>,
    layout: Layout,
    tuning: Arc<Tuning>,
    area: Option<(Area, Arc<MmapRaw>)>,
    network: Arc<Mutex<Network>>,
}

impl Rank {
    /// Cuts the world before `boundary`, and gives channels to this rank's side and to the other.
    pub fn split(&self, boundary: usize) -> (Rank, Rank) {
        let (low, high) = (0..boundary, boundary..self.size());
        let side = |peers: std::ops::Range<usize>| {
            let layout = Layout::one_host(peers.len(), self.id.saturating_sub(peers.start), false);
            Rank { id: self.id, peers, layout, tuning: self.tuning.clone(), area: None, network: self.network.clone() }
        };
        if self.id < boundary { (side(low), side(high)) } else { (side(high), side(low)) }
    }

    /// Every rank that has been woken so far.
    pub fn woken(&self) -> Vec<usize> {
        self.network.lock().unwrap().woken.clone()
    }
}

impl Channel for Rank {
    type Request = Request;

    fn rank(&self) -> usize {
        self.id - self.peers.start
    }

    fn size(&self) -> usize {
        self.peers.len()
    }

    fn send(&self, to: usize, data: Buffer) -> Request {
        assert!(to < self.size());
        let (mut network, key, request) =
            (self.network.lock().unwrap(), (self.id, self.peers.start + to), Request::default());
        let copy = network.random.bool().then(|| data.to_vec());
        if copy.is_some() {
            request.0.get_or_init(|| Ok(()));
        }
        network.sent[self.id] += 1;
        network.links.entry(key).or_default().sends.push_back((data, copy, request.clone()));
        network.deliver(key);
        request
    }

    fn recv(&self, from: usize, into: Buffer) -> Request {
        assert!(from < self.size());
        let (mut network, key, request) =
            (self.network.lock().unwrap(), (self.peers.start + from, self.id), Request::default());
        network.links.entry(key).or_default().receives.push_back((into, request.clone()));
        network.deliver(key);
        request
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn tuning(&self) -> &Tuning {
        &self.tuning
    }

    fn area(&self) -> Option<&Area> {
        self.area.as_ref().map(|(area, _)| area)
    }

    fn wake(&self, rank: usize) {
        self.network.lock().unwrap().woken.push(rank);
    }
}

impl World {
    pub fn one_host(size: usize) -> Self {
        Self { hosts: vec![0; size], ..Self::default() }
    }

    fn ranks(&self, network: &Arc<Mutex<Network>>) -> Vec<Rank> {
        let mut settings = Settings::default();
        if let Some((operation, algorithm)) = self.forced {
            let param = PARAMS.iter().find(|param| param.name == format!("coll_{operation}_algorithm"));
            settings.set(param.unwrap(), algorithm).unwrap();
        }
        let mut maps = HashMap::new();
        let rank = |(id, &host): (usize, &u64)| {
            let layout = Layout::new(self.hosts.iter().copied(), id, self.crowded);
            let locals = layout.local_ranks().len();
            // Some hosts go without, as they do where memory cannot be shared.
            let area = (self.shared && host % 4 != 3).then(|| {
                let map = || Arc::new(MmapRaw::from(MmapMut::map_anon(Area::bytes_needed(locals)).unwrap()));
                let map = Arc::clone(maps.entry(host).or_insert_with(map));
                // SAFETY: the mapping is fresh, large enough, and kept beside the area.
                (unsafe { Area::new(map.as_mut_ptr(), layout.local_rank(), locals) }, map)
            });
            let tuning = Arc::new(Tuning::new(&settings));
            Rank { id, peers: 0..self.hosts.len(), layout, tuning, area, network: network.clone() }
        };
        self.hosts.iter().enumerate().map(rank).collect()
    }

    /// Runs `program` on every rank, and checks that nothing stalls or is left over.
    pub fn run(&self, program: impl AsyncFn(&Rank)) -> Cost {
        eprintln!("{self:?}");
        let mut random = fastrand::Rng::with_seed(self.seed);
        let network =
            Network { links: HashMap::new(), sent: vec![0; self.hosts.len()], woken: vec![], random: random.fork() };
        let network = Arc::new(Mutex::new(network));
        let ranks = self.ranks(&network);
        let mut tasks: Vec<_> = ranks.iter().map(|rank| Box::pin(program(rank))).collect();
        for _ in 0..100_000 {
            // Ranks that are passed over fall behind.
            random.shuffle(&mut tasks);
            tasks.retain_mut(|task| {
                random.bool() || task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
            });
            if tasks.is_empty() {
                let network = network.lock().unwrap();
                assert!(network.links.is_empty(), "a message or a receive is left over");
                let scratch = ranks.iter().map(|rank| rank.tuning.scratch_bytes()).max().unwrap();
                return Cost { messages: *network.sent.iter().max().unwrap(), scratch };
            }
        }
        panic!("{} ranks stalled", tasks.len());
    }
}
