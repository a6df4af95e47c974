//! One interface as a [`Btl`]: its state, and the sending side.
//!
//! All sockets and one timer are in a level-triggered epoll set, which is also the doorbell.

use std::collections::{HashMap, VecDeque};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use railmpi_btl_api::{Btl, Caps, Endpoint, Error, Event, Header, Pace, Process, Rdma, Sent, Setup, Sleep};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};
use slab::Slab;
use socket2::Socket;

use crate::connection::{Closing, Greeter, Link};
use crate::interfaces::{Host, Interface};
use crate::liveness::Sentinel;
use crate::memory::{Regions, pack_into};
use crate::outbox::Outbox;
use crate::receive::Inbox;
use crate::timer::Timer;
use crate::wire::{Address, FRAME_PREFIX, MAX_FRAME, Put, frame_prefix};
use crate::{CONNECT_TIMEOUT, RAIL_TIMEOUT};

/// A body up to this long is cheaper to copy than to write from where it is.
const COPIED: usize = 4 << 10;
/// A burst is written once it has this many bytes, and a stalled connection takes no frame beyond them.
const BACKLOG: usize = 32 << 10;

/// What an epoll event is about: this in its high half, and an index in its low half.
pub mod source {
    pub const LISTENER: u32 = 0;
    pub const CLOCK: u32 = 1;
    pub const CALLER: u32 = 2;
    pub const PEER: u32 = 3;
}

pub fn event_data(source: u32, index: usize) -> EventData {
    EventData::new_u64(u64::from(source) << 32 | index as u64)
}

pub struct Peer {
    pub process: Process,
    /// Unknown for a peer that called us, until the engine connects to it too.
    pub address: Option<Address>,
    pub link: Link,
    pub outbox: Arc<Mutex<Outbox>>,
    /// The start of an item, kept while the inbox serves another peer.
    pub partial: Vec<u8>,
    pub incoming: Option<Put>,
    /// What epoll watches the socket for. It is not in the set if that is nothing.
    pub watched: EventFlags,
    /// The outbox holds what the socket would not take.
    pub stalled: bool,
    held: bool,
    gathering: bool,
    /// Calls that the peer hung up on.
    pub redials: u32,
    pub sentinel: Option<Sentinel>,
}

pub struct Rail {
    pub caps: Caps,
    pub me: Process,
    pub own: Address,
    published: [u8; 40],
    pub host: Host,
    pub patience: Duration,
    /// Within which a dead path is to be noticed. Loopback has none.
    pub silence_limit: Option<Duration>,
    pub paths_tested: Instant,
    pub warn: Option<fn(&str)>,
    pub epoll: OwnedFd,
    pub listener: Socket,
    /// Keeps the port closed that peers knock on.
    _closed_port: Option<Socket>,
    /// Given up in order to tell a caller that there is no descriptor for it.
    pub spare_descriptor: Option<OwnedFd>,
    /// Ticks fast while a connection is being made or closed, and slowly while there are paths to test.
    pub clock: OwnedFd,
    pub ticking: bool,
    pub peers: Slab<Peer>,
    pub endpoints: HashMap<Process, usize>,
    pub callers: Slab<Greeter>,
    pub closing: Vec<Closing>,
    pub events: VecDeque<(usize, Event<'static>)>,
    pub inbox: Inbox,
    pub regions: Regions,
    pub spare: Vec<Vec<u8>>,
    pub stalled_peers: usize,
    gathering: Vec<usize>,
    timer: Timer,
    pub armed: bool,
}

impl Rail {
    pub fn open(setup: &Setup<'_>, host: &Host, interface: &Interface) -> Result<Self, Error> {
        let (listener, socket) = interface.listen(setup.settings)?;
        let (closed_port, knock) = interface.closed_port(setup.settings)?;
        let descriptors = || -> rustix::io::Result<_> {
            let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            let clock = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
            epoll::add(&epoll, &listener, event_data(source::LISTENER, 0), EventFlags::IN)?;
            epoll::add(&epoll, &clock, event_data(source::CLOCK, 0), EventFlags::IN)?;
            Ok((rustix::io::fcntl_dupfd_cloexec(&clock, 0)?, epoll, clock))
        };
        let (spare, epoll, clock) = descriptors().map_err(|error| Error::os("make an epoll set", error))?;
        let own = Address { socket, knock, host: host.id, token: railmpi_btl_api::host::secret() };
        Ok(Self {
            caps: interface.caps(host, setup.settings),
            me: setup.me,
            own,
            published: own.encode(),
            host: host.clone(),
            patience: Duration::from_secs(setup.settings.number(&CONNECT_TIMEOUT)),
            silence_limit: (!socket.ip().is_loopback())
                .then(|| Duration::from_secs(setup.settings.number(&RAIL_TIMEOUT))),
            paths_tested: Instant::now(),
            warn: Some(setup.warn),
            epoll,
            listener,
            _closed_port: closed_port,
            spare_descriptor: Some(spare),
            clock,
            ticking: false,
            peers: Slab::new(),
            endpoints: HashMap::new(),
            callers: Slab::new(),
            closing: Vec::new(),
            events: VecDeque::new(),
            inbox: Inbox::new(),
            regions: Regions::default(),
            spare: Vec::new(),
            stalled_peers: 0,
            gathering: Vec::new(),
            timer: Timer::default(),
            armed: false,
        })
    }

    pub fn add_peer(&mut self, process: Process, address: Option<Address>) -> usize {
        let index = self.peers.insert(Peer {
            process,
            address,
            link: Link::Idle,
            outbox: Arc::default(),
            partial: Vec::new(),
            incoming: None,
            watched: EventFlags::empty(),
            stalled: false,
            held: false,
            gathering: false,
            redials: 0,
            sentinel: None,
        });
        self.endpoints.insert(process, index);
        index
    }

    /// Brings the epoll set into line with what a peer's socket is waiting for.
    pub fn rewatch(&mut self, index: usize) {
        let peer = &mut self.peers[index];
        let (socket, wanted) = match &peer.link {
            Link::Dialing(greeter) => (&greeter.socket, EventFlags::OUT),
            Link::Calling(greeter) => (&greeter.socket, EventFlags::IN),
            Link::Open(socket) if peer.stalled => (&**socket, EventFlags::IN | EventFlags::OUT),
            Link::Open(socket) if self.inbox.unwatched == Some(index) => (&**socket, EventFlags::empty()),
            Link::Open(socket) => (&**socket, EventFlags::IN),
            Link::Idle | Link::Redial | Link::Down => return,
        };
        let result = match std::mem::replace(&mut peer.watched, wanted) {
            old if old == wanted => Ok(()),
            old if old.is_empty() => epoll::add(&self.epoll, socket, event_data(source::PEER, index), wanted),
            _ if wanted.is_empty() => epoll::delete(&self.epoll, socket),
            _ => epoll::modify(&self.epoll, socket, event_data(source::PEER, index), wanted),
        };
        if let Err(error) = result {
            self.fail(index, &Error::os("watch its socket", error));
        }
    }

    pub fn set_stalled(&mut self, index: usize, stalled: bool) {
        if std::mem::replace(&mut self.peers[index].stalled, stalled) != stalled {
            self.stalled_peers = if stalled { self.stalled_peers + 1 } else { self.stalled_peers - 1 };
            self.rewatch(index);
        }
    }

    /// Writes what a peer's outbox holds, and reports what has thereby left.
    pub fn push(&mut self, index: usize) {
        let peer = &mut self.peers[index];
        let mut outbox = peer.outbox.lock();
        if let Some(token) = outbox.advance() {
            self.events.push_back((index, Event::RdmaDone(token)));
        }
        let empty = outbox.is_empty();
        outbox.shrink(&mut self.spare);
        drop(outbox);
        if empty && std::mem::take(&mut peer.held) {
            self.events.push_back((index, Event::Drained(Endpoint(index as u32))));
        }
        self.set_stalled(index, !empty);
    }

    /// Starts a connection or retries a stalled one. `Some` is the answer if the peer takes no frame now.
    #[cold]
    pub fn prepare(&mut self, index: usize) -> Option<Sent> {
        match self.peers[index].link {
            Link::Idle => self.dial(index),
            Link::Open(_) => self.push(index),
            _ => {}
        }
        let peer = &self.peers[index];
        match peer.link {
            Link::Down => Some(Sent::Down),
            _ => (peer.outbox.lock().waiting() >= BACKLOG).then_some(Sent::Full),
        }
    }

    /// Sends a frame whose body is either the `copied` bytes that `fill` appends, or `tail`.
    #[inline]
    fn transmit(
        &mut self,
        to: Endpoint,
        head: Header,
        copied: usize,
        fill: impl FnOnce(&mut Vec<u8>),
        tail: &[u8],
        pace: Pace,
    ) -> Sent {
        let (index, len) = (to.0 as usize, copied + tail.len());
        assert!(len <= MAX_FRAME, "a frame of {len} bytes is too long");
        let flowing = |peer: &Peer| !peer.stalled && matches!(peer.link, Link::Open(_));
        if !flowing(&self.peers[index])
            && let Some(refusal) = self.prepare(index)
        {
            return refusal;
        }
        let flowing = flowing(&self.peers[index]);
        let peer = &mut self.peers[index];
        let mut outbox = peer.outbox.lock();
        if tail.is_empty() {
            outbox.reserve(FRAME_PREFIX + copied, &mut self.spare);
            outbox.bytes.extend_from_slice(&frame_prefix(head, len));
            fill(&mut outbox.bytes);
        } else {
            outbox.announce(&frame_prefix(head, len), tail.as_ptr(), &mut self.spare);
        }
        let mut rest = tail;
        if flowing {
            if pace == Pace::MoreMayFollow && tail.is_empty() && outbox.waiting() < BACKLOG {
                outbox.timed = outbox.timed || self.timer.watch(&peer.outbox);
                if outbox.timed {
                    self.gathering.extend((!std::mem::replace(&mut peer.gathering, true)).then_some(index));
                    return Sent::Done;
                }
            }
            rest = &tail[outbox.write(tail)..];
            if rest.is_empty() && outbox.is_empty() {
                if copied > COPIED {
                    outbox.shrink(&mut self.spare);
                }
                return Sent::Done;
            }
        }
        outbox.reserve(rest.len(), &mut self.spare);
        outbox.bytes.extend_from_slice(rest);
        drop(outbox);
        if !std::mem::replace(&mut peer.held, true) {
            // A `Drained` that the caller has yet to see would now claim too much.
            self.events.retain(|(about, event)| *about != index || !matches!(event, Event::Drained(_)));
        }
        self.set_stalled(index, true);
        Sent::Held
    }
}

impl Btl for Rail {
    fn caps(&self) -> &Caps {
        &self.caps
    }

    fn address(&self) -> &[u8] {
        &self.published
    }

    fn connect(&mut self, peer: Process, address: &[u8]) -> Result<Endpoint, Error> {
        let address =
            Address::parse(address).ok_or_else(|| Error::new(format!("the tcp address of {peer} is malformed")))?;
        if let Some(index) = self.endpoints.get(&peer) {
            self.peers[*index].address.get_or_insert(address);
            return Ok(Endpoint(*index as u32));
        }
        let (ip, own) = (address.socket.ip(), self.own.socket.ip());
        let obstacle = if peer == self.me {
            "a process reaches itself through the transport self"
        } else if address.host != self.own.host && self.host.has(ip) {
            "this host has that address too"
        } else if ip.is_ipv4() != own.is_ipv4() {
            "the IP versions differ"
        } else {
            return Ok(Endpoint(self.add_peer(peer, Some(address)) as u32));
        };
        Err(Error::new(format!("{} ({}) does not reach {peer} at {ip}: {obstacle}", self.caps.port, self.caps.details)))
    }

    fn send(&mut self, to: Endpoint, head: Header, body: &[u8], pace: Pace) -> Sent {
        let (copied, tail) = body.split_at(if body.len() <= COPIED { body.len() } else { 0 });
        self.transmit(to, head, copied.len(), |bytes| bytes.extend_from_slice(copied), tail, pace)
    }

    fn send_packed(
        &mut self,
        to: Endpoint,
        head: Header,
        len: usize,
        pack: &mut dyn FnMut(&mut [MaybeUninit<u8>]),
    ) -> Sent {
        self.transmit(to, head, len, |bytes| pack_into(bytes, len, pack), &[], Pace::Now)
    }

    fn flush(&mut self) {
        while let Some(index) = self.gathering.pop() {
            self.peers[index].gathering = false;
            self.push(index);
        }
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        self.next_event()
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        Some(self.epoll.as_fd())
    }

    fn arm(&mut self, _now: Instant) -> Sleep {
        self.flush();
        self.forget_favourite();
        self.armed = self.events.is_empty() && !self.inbox.has_item();
        if self.armed { Sleep::Armed } else { Sleep::Busy }
    }

    fn disarm(&mut self) {
        self.armed = false;
    }

    fn close(&mut self, endpoint: Endpoint) {
        let index = endpoint.0 as usize;
        self.hang_up(index);
        self.events.retain(|(about, _)| *about != index);
        self.gathering.retain(|gathering| *gathering != index);
        self.endpoints.remove(&self.peers.remove(index).process);
    }

    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        Some(self)
    }
}
