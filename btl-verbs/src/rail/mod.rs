//! One port as a rail.
//!
//! Every peer is reached by datagrams, which need nothing of the adapter for each. A bounded number of busy peers have
//! a *connection*, a reliable queue pair, and the busiest of those a ring. All connections share one completion queue.
//!
//! Nothing overflows: a connection has at most `depth` requests posted, and all together no more than the completion
//! queue holds beside the receives.

mod announcement;
mod datagrams;
mod ending;
mod handshake;
#[expect(unsafe_code, reason = "it implements `Rdma`, and copies the bytes of small transfers")]
mod one_sided;
mod peer;
mod receive;
mod ring;
mod send;
mod sleep;
#[allow(unsafe_code, reason = "it has the barriers that reach an adapter")]
mod sync;
mod upkeep;

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use railmpi_adapters::bell;
use railmpi_btl_api::registration::Cache;
use railmpi_btl_api::{Btl, Caps, Endpoint, Error, Event, Header, Pace, Process, Rdma, Sent, Setup, Sleep};
use rustc_hash::FxHashMap;
use slab::Slab;

use self::peer::{Connection, Peer, State};
use self::send::{Body, Outlet};
use crate::hardware::{CompletionQueue, Device, Pinner, ReceiveQueue};
use crate::manager::{Exchange, Life, Manager, Patience, StreamId};
use crate::plan::Port;
use crate::{params, route};

const LONGEST_TICK: Duration = Duration::from_secs(1);

/// Who is given a connection or a ring, and who loses it.
struct Policy {
    connect_threshold: i64,
    ring_threshold: u64,
    /// The ticks after which a connection counts as idle, and after which it is probed.
    idle_ticks: u32,
    probe_ticks: u32,
}

pub struct Rail {
    port: Port,
    device: Device,
    policy: Policy,
    /// Indexed by endpoint.
    peers: Slab<Peer>,
    /// The peers that have a connection.
    by_queue_pair: FxHashMap<u32, usize>,
    events: VecDeque<Event<'static>>,
    completions: CompletionQueue,
    receives: Option<ReceiveQueue>,
    inlet: receive::Inlet,
    outlet: Outlet,
    /// The peers that have a ring here, in the order in which they are polled.
    rings: Vec<usize>,
    /// The peers whose connections wait for something before their next step.
    chores: Vec<usize>,
    datagrams: datagrams::Desk,
    halted: VecDeque<ending::Halted>,
    ticks: u32,
    /// The latest bad event of the port, which may explain a failure.
    omen: Option<&'static str>,
    job: u64,
    /// It is taken by the first shortage.
    warn: Option<fn(&str)>,
    cache: Cache<Pinner>,
    manager: Manager,
    doorbell: OwnedFd,
}

impl Rail {
    pub fn open(port: Port, setup: &Setup<'_>) -> Result<Self, Error> {
        let (mut device, sizes, number) =
            (Device::open(&port.device)?, port.sizes, |param| setup.settings.number(param));
        device.drop_locks();
        let completions = CompletionQueue::new(&device, sizes.completions())?;
        let receives =
            sizes.shared_receives.map(|count| ReceiveQueue::shared(&device, count, sizes.buffer)).transpose()?;
        let outlet = Outlet::new(&device, sizes)?;

        let idle = Duration::from_millis(number(&params::IDLE_TIMEOUT));
        let (tick, at_first) = (idle.min(LONGEST_TICK), Duration::from_secs(number(&params::CONNECT_TIMEOUT)));
        let in_ticks = |time: Duration| time.div_duration_f32(tick).ceil() as u32;
        let policy = Policy {
            connect_threshold: number(&params::CONNECT_THRESHOLD) as i64,
            ring_threshold: number(&params::EAGER_RDMA_THRESHOLD),
            idle_ticks: in_ticks(idle),
            probe_ticks: in_ticks((port.path.patience() / 2).clamp(LONGEST_TICK, 20 * LONGEST_TICK)),
        };
        let doorbell = bell::set()?;
        bell::watch(&doorbell, [completions.doorbell()])?;
        let patience = Patience { at_first, later: port.path.patience().max(at_first) };
        Ok(Self {
            manager: Manager::start(&device, &port, setup.me, patience, tick, &doorbell)?,
            cache: Cache::new(Pinner(device.clone()), setup),
            port,
            device,
            policy,
            peers: Slab::new(),
            by_queue_pair: FxHashMap::default(),
            events: VecDeque::new(),
            completions,
            receives,
            inlet: receive::Inlet::default(),
            outlet,
            rings: Vec::new(),
            chores: Vec::new(),
            datagrams: datagrams::Desk::default(),
            halted: VecDeque::new(),
            ticks: 0,
            omen: None,
            job: setup.me.job,
            warn: Some(setup.warn),
            doorbell,
        })
    }

    /// Makes a caller that sleeps arm the rail anew.
    fn wake_sleeper(&self) {
        self.manager.bell().ring();
    }

    #[inline(always)]
    fn connection(&mut self, id: usize) -> Option<&mut Connection> {
        self.peers.get_mut(id)?.connection.as_deref_mut()
    }
}

/// The endpoint of a stream, which is new unless the stream has been announced.
fn endpoint_of(peers: &mut Slab<Peer>, exchange: &mut Exchange, stream: StreamId, process: Process) -> usize {
    let known = exchange.stream(stream);
    if let Life::Open(id) | Life::Failed(id) = known.life {
        return id;
    }
    let (state, address) = (State::Open, known.address);
    let id = peers.insert(Peer { connection: None, state, process, address, stream, demand: 0, refusals: 0 });
    known.life = Life::Open(id);
    id
}

impl Btl for Rail {
    fn caps(&self) -> &Caps {
        &self.port.caps
    }

    fn address(&self) -> &[u8] {
        bytemuck::bytes_of(&self.manager.address)
    }

    fn connect(&mut self, peer: Process, address: &[u8]) -> Result<Endpoint, Error> {
        let (address, mut exchange) = (route::check(&self.port, address)?, self.manager.exchange());
        let stream = exchange.open(address);
        Ok(Endpoint(endpoint_of(&mut self.peers, &mut exchange, stream, peer) as u32))
    }

    fn send(&mut self, to: Endpoint, head: Header, body: &[u8], pace: Pace) -> Sent {
        self.send_data(to.0 as usize, head, Body::Bytes(body), pace)
    }

    fn send_packed(
        &mut self,
        to: Endpoint,
        head: Header,
        len: usize,
        pack: &mut dyn FnMut(&mut [MaybeUninit<u8>]),
    ) -> Sent {
        self.send_data(to.0 as usize, head, Body::Packed(len, pack), Pace::Now)
    }

    fn flush(&mut self) {
        self.end_burst();
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        self.next_event()
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        Some(self.doorbell.as_fd())
    }

    fn arm(&mut self, now: Instant) -> Sleep {
        self.prepare_for_sleep(now)
    }

    fn close(&mut self, endpoint: Endpoint) {
        self.close_peer(endpoint.0 as usize);
    }

    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        Some(self)
    }
}
