//! One port as a rail. All its connections share one receive queue and one completion queue.
//!
//! Frames take the send queue or the peer's ring, and are numbered across both. Nothing overflows: a connection has at
//! most `depth` requests posted, and all together no more than the completion queue holds beside the receives.

mod connection;
mod ending;
mod handshake;
mod one_sided;
mod receive;
mod ring;
mod send;

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use railmpi_btl_api::registration::Cache;
use railmpi_btl_api::{Btl, Caps, Endpoint, Error, Event, Header, Pace, Process, Rdma, Sent, Setup, Sleep};
use rustc_hash::FxHashMap;
use rustix::event::epoll;
use slab::Slab;

use self::connection::Connection;
use crate::courier::Courier;
use crate::hardware::{CompletionQueue, Pinner, QueuePair, SharedQueue, fill_with};
use crate::params;
use crate::port::Port;
use crate::wire::{Address, FOOTER};

const MOST_COMPLETIONS: usize = 16 << 10;
const DEEPEST_SEND_QUEUE: usize = 128;
const DEFAULT_INLINE: u32 = 128;
/// A write to a ring rings no doorbell, so a rail with rings only naps, for longer each time.
const SHORTEST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(4);

/// Who is given a ring.
struct RingPolicy {
    /// Zero where eager RDMA is off.
    most: usize,
    threshold: u64,
    slots: usize,
}

pub struct Rail {
    port: Port,
    me: Process,
    /// Indexed by endpoint.
    connections: Slab<Connection>,
    by_process: FxHashMap<Process, usize>,
    by_queue_pair: FxHashMap<u32, usize>,
    events: VecDeque<Event<'static>>,
    completions: CompletionQueue,
    receives: SharedQueue,
    outlet: send::Outlet,
    policy: RingPolicy,
    /// The connections that have a ring here, in the order in which they are polled.
    rings: Vec<usize>,
    /// How many frames have come from rings since the completion queue had its turn.
    streak: usize,
    nap: Duration,
    halted: VecDeque<ending::Halted>,
    /// The latest bad event of the port, which may explain a failure.
    omen: Option<&'static str>,
    cache: Cache<Pinner>,
    courier: Courier,
    doorbell: OwnedFd,
}

impl Rail {
    pub fn open(mut port: Port, setup: &Setup<'_>) -> Result<Self, Error> {
        let (device, settings, size) = (&port.device, setup.settings, port.caps.max_frame + FOOTER);
        let number = |param| settings.number(param) as usize;
        let most_completions = device.limits.max_cqe as usize;
        let buffers = number(&params::RECEIVE_BUFFERS).min(device.limits.max_srq_wr as usize).min(most_completions / 2);
        let capacity = most_completions.min(MOST_COMPLETIONS + buffers);
        let depth = DEEPEST_SEND_QUEUE.min(device.limits.max_qp_wr as usize);
        let completions = CompletionQueue::new(device, capacity)?;
        let receives = SharedQueue::new(device, buffers, size)?;

        // No attribute gives the inline size: a device only refuses one that is too large.
        let mut inline = port.tuning.max_inline_data.unwrap_or(DEFAULT_INLINE) as usize;
        let sample = loop {
            match QueuePair::reliable(device, &completions, &receives, depth, inline) {
                Err(_) if inline > 0 => inline = (inline - 1) / 32 * 32,
                result => break result?,
            }
        };
        let chosen = settings.tristate(&params::USE_EAGER_RDMA).or(port.tuning.use_eager_rdma);
        let has_rings = chosen.unwrap_or_else(|| sample.writes_land_in_order());
        let policy = RingPolicy {
            most: if has_rings { number(&params::MAX_EAGER_RDMA) } else { 0 },
            threshold: settings.number(&params::EAGER_RDMA_THRESHOLD),
            slots: number(&params::EAGER_RDMA_NUM),
        };
        let limits = send::Limits { depth, inline, total: capacity - buffers };
        let outlet = send::Outlet::new(device, buffers / 2, size, limits)?;
        let cache = Cache::new(Pinner(device.clone()), setup);
        let courier = Courier::start(&port, setup.me, Duration::from_secs(settings.number(&params::CONNECT_TIMEOUT)))?;
        let doorbell = either([completions.doorbell(), courier.doorbell()])
            .map_err(|cause| Error::os("create an epoll set", cause))?;
        if policy.most > 0 {
            port.caps.details += ", eager RDMA";
        }
        Ok(Self {
            port,
            me: setup.me,
            connections: Slab::new(),
            by_process: FxHashMap::default(),
            by_queue_pair: FxHashMap::default(),
            events: VecDeque::new(),
            completions,
            receives,
            outlet,
            policy,
            rings: Vec::new(),
            streak: 0,
            nap: SHORTEST_NAP,
            halted: VecDeque::new(),
            omen: None,
            cache,
            courier,
            doorbell,
        })
    }

    fn add_connection(&mut self, process: Process, address: Address) -> usize {
        let id = self.connections.insert(Connection::new(process, address));
        self.by_process.insert(process, id);
        id
    }
}

/// One descriptor that is readable while either of these is.
fn either(sources: [BorrowedFd<'_>; 2]) -> rustix::io::Result<OwnedFd> {
    let set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    for source in sources {
        epoll::add(&set, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
    }
    Ok(set)
}

impl Btl for Rail {
    fn caps(&self) -> &Caps {
        &self.port.caps
    }

    fn address(&self) -> &[u8] {
        bytemuck::bytes_of(&self.courier.address)
    }

    fn connect(&mut self, peer: Process, address: &[u8]) -> Result<Endpoint, Error> {
        let address = Address::parse(address).ok_or_else(|| Error::new("its verbs address is malformed"))?;
        let (here, there) = (self.courier.address.max_frame, address.max_frame);
        if here != there {
            return Err(Error::new(format!("btl_verbs_eager_limit is {here} here and {there} there; make them equal")));
        }
        let known = self.by_process.get(&peer).copied();
        Ok(Endpoint(known.unwrap_or_else(|| self.add_connection(peer, address)) as u32))
    }

    fn send(&mut self, to: Endpoint, head: Header, body: &[u8], _: Pace) -> Sent {
        self.send_data(to.0 as usize, head, body.len(), |place| place.copy_from_slice(body))
    }

    fn send_packed(
        &mut self,
        to: Endpoint,
        head: Header,
        len: usize,
        pack: &mut dyn FnMut(&mut [MaybeUninit<u8>]),
    ) -> Sent {
        self.send_data(to.0 as usize, head, len, |place| fill_with(place, pack))
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        self.next_event()
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        Some(self.doorbell.as_fd())
    }

    fn arm(&mut self, now: Instant) -> Sleep {
        self.courier.silence_doorbell();
        self.completions.arm();
        let has_work = self.courier.has_news() || !self.events.is_empty() || self.completions.peek().is_some();
        if has_work || self.ready_ring().is_some() {
            Sleep::Busy
        } else if self.rings.is_empty() {
            Sleep::Armed
        } else {
            let longer = (self.nap * 2).min(LONGEST_NAP);
            Sleep::Until(now + std::mem::replace(&mut self.nap, longer))
        }
    }

    fn close(&mut self, endpoint: Endpoint) {
        self.close_connection(endpoint.0 as usize);
    }

    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        Some(self)
    }
}
