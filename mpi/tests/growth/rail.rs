//! A rail of the simulated fabric that counts its traffic, and has a doorbell, so that idle ranks take no time.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Instant;

use railmpi_btl_api::testkit::fabric::{Config, Fabric};
use railmpi_btl_api::{Btl, Caps, Endpoint, Error, Event, Features, Header, Pace, Plugin, Process, Scope, Sent, Sleep};
use rustix::net::RecvFlags;

use crate::heap::uncounted;

#[derive(Default)]
struct Inbox {
    frames: AtomicUsize,
    is_armed: AtomicBool,
}

pub struct Network {
    fabric: Fabric,
    inboxes: Vec<Inbox>,
}

#[derive(Default)]
pub struct Traffic {
    pub frames: usize,
    pub bytes: usize,
    pub peers: HashSet<Endpoint>,
}

thread_local! {
    pub static NETWORK: RefCell<Option<Arc<Network>>> = const { RefCell::new(None) };
    /// What this rank has sent and received.
    pub static TRAFFIC: RefCell<Traffic> = RefCell::default();
}

pub static PLUGIN: Plugin = Plugin::new("sim", Scope::Network, &[], |setup| Ok(vec![uncounted(|| open(setup.me))]));

impl Network {
    pub fn new(ranks: usize) -> Self {
        let config = Config {
            queue_depth: usize::MAX,
            max_frame: 64 << 10,
            eager_limit: 16 << 10,
            features: Features::empty(),
            full_chance: 0.0,
            held_chance: 0.0,
            delay_chance: 0.0,
            ..Config::default()
        };
        Self { fabric: Fabric::new(1, config), inboxes: (0..ranks).map(|_| Inbox::default()).collect() }
    }
}

struct Counted {
    rail: Box<dyn Btl>,
    network: Arc<Network>,
    me: Process,
    peers: HashMap<Endpoint, Process>,
    doorbell: UnixDatagram,
}

fn doorbell_of(Process { job, rank }: Process) -> SocketAddr {
    SocketAddr::from_abstract_name(format!("railmpi-growth-{job:x}-{rank}")).unwrap()
}

fn open(me: Process) -> Box<dyn Btl> {
    let (network, doorbell) = (NETWORK.take().unwrap(), UnixDatagram::bind_addr(&doorbell_of(me)).unwrap());
    Box::new(Counted { rail: network.fabric.rail(me, 0), network, me, peers: HashMap::new(), doorbell })
}

fn count(peer: Endpoint, len: usize) {
    TRAFFIC.with_borrow_mut(|traffic| {
        traffic.frames += 1;
        traffic.bytes += size_of::<Header>() + len;
        traffic.peers.insert(peer);
    });
}

impl Counted {
    fn emit(&mut self, to: Endpoint, len: usize, send: impl FnOnce(&mut dyn Btl) -> Sent) -> Sent {
        uncounted(|| {
            let (peer, inbox) = (self.peers[&to], &self.network.inboxes[self.peers[&to].rank as usize]);
            inbox.frames.fetch_add(1, SeqCst);
            let sent = send(&mut *self.rail);
            if inbox.is_armed.swap(false, SeqCst) {
                _ = self.doorbell.send_to_addr(&[], &doorbell_of(peer));
            }
            count(to, len);
            sent
        })
    }

    fn inbox(&self) -> &Inbox {
        &self.network.inboxes[self.me.rank as usize]
    }
}

impl Btl for Counted {
    fn caps(&self) -> &Caps {
        self.rail.caps()
    }

    fn address(&self) -> &[u8] {
        self.rail.address()
    }

    fn connect(&mut self, peer: Process, address: &[u8]) -> Result<Endpoint, Error> {
        uncounted(|| self.rail.connect(peer, address).inspect(|&endpoint| _ = self.peers.insert(endpoint, peer)))
    }

    fn send(&mut self, to: Endpoint, head: Header, body: &[u8], pace: Pace) -> Sent {
        self.emit(to, body.len(), |rail| rail.send(to, head, body, pace))
    }

    fn send_packed(
        &mut self,
        to: Endpoint,
        head: Header,
        len: usize,
        pack: &mut dyn FnMut(&mut [MaybeUninit<u8>]),
    ) -> Sent {
        self.emit(to, len, |rail| rail.send_packed(to, head, len, pack))
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        let Self { rail, network, me, peers, .. } = self;
        let frames = Some(&network.inboxes[me.rank as usize].frames).filter(|frames| frames.load(SeqCst) != 0)?;
        uncounted(|| {
            rail.poll().inspect(|event| match event {
                Event::Accepted(endpoint, peer) => _ = peers.insert(*endpoint, *peer),
                Event::Frame(frame) => {
                    frames.fetch_sub(1, SeqCst);
                    count(frame.from, frame.body.len());
                }
                _ => {}
            })
        })
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        Some(self.doorbell.as_fd())
    }

    fn arm(&mut self, _: Instant) -> Sleep {
        self.disarm();
        self.inbox().is_armed.store(true, SeqCst);
        if self.inbox().frames.load(SeqCst) == 0 { Sleep::Armed } else { Sleep::Busy }
    }

    fn disarm(&mut self) {
        self.inbox().is_armed.store(false, SeqCst);
        while rustix::net::recv(&self.doorbell, &mut [0], RecvFlags::DONTWAIT).is_ok() {}
    }

    fn close(&mut self, endpoint: Endpoint) {
        uncounted(|| self.rail.close(endpoint));
    }
}
