//! One port of the simulated fabric, as a [`Btl`].

use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::world::{Action, Arrival, Operation, Port, Span, World};
use crate::{Access, Atomic, Btl, Caps, Endpoint, Error, Event, Features, Frame, Header, Pace, Posted, Process};
use crate::{Rdma, Region, Remote, Sent, Sleep, Transfer};

pub(super) struct Rail {
    world: Arc<Mutex<World>>,
    port: usize,
    caps: Caps,
    address: Vec<u8>,
    lent: Vec<u8>,
}

impl Rail {
    pub fn open(shared: Arc<Mutex<World>>, process: Process, subnet: usize) -> Self {
        let mut world = shared.lock();
        let mut caps = Caps::new("sim", format!("sim{subnet}"), world.config.max_frame);
        caps.features = world.config.features;
        caps.subnet = subnet as u128;
        caps.eager_limit = world.config.eager_limit.min(caps.max_frame);
        caps.max_transfer = world.config.max_transfer;
        let (port, token) = (world.ports.len(), world.rng.u64(..));
        let (ends, endpoints, regions) = Default::default();
        world.ports.push(Port { process, subnet, token, dropped: false, ends, endpoints, regions, frames_sent: 0 });
        drop(world);
        let address = [(port as u64).to_le_bytes(), token.to_le_bytes()].concat();
        Self { world: shared, port, caps, address, lent: Vec::new() }
    }

    fn enqueue(&mut self, to: Endpoint, head: Header, len: usize, body: impl FnOnce() -> Vec<u8>) -> Sent {
        let world = &mut *self.world.lock();
        assert!(len <= self.caps.max_frame, "seed {}: a frame of {len} bytes is too long", world.seed);
        let end = world.end_of(self.port, to);
        if world.is_down(end) {
            return Sent::Down;
        }
        let held = world.ends[end].held.len();
        if held + world.ends[end ^ 1].inbox.len() >= world.config.queue_depth || world.chance(|c| c.full_chance) {
            return Sent::Full;
        }
        world.ports[self.port].frames_sent += 1;
        let delay = world.delay();
        if held > 0 || world.chance(|config| config.held_chance) {
            world.ends[end].held.push(delay, (head, body()));
            return Sent::Held;
        }
        world.ends[end ^ 1].inbox.push(delay, (head, body()));
        Sent::Done
    }

    fn post(&mut self, feature: Features, transfer: Transfer, action: Action) -> Posted {
        let world = &mut *self.world.lock();
        let Transfer { peer, local, region, remote, len, token } = transfer;
        if !self.caps.features.contains(feature) {
            return Posted::Refused;
        }
        assert!((1..=self.caps.max_transfer).contains(&len), "seed {}: a transfer of {len} bytes", world.seed);
        let end = world.end_of(self.port, peer);
        if world.is_down(end) {
            return Posted::Down;
        }
        let pending = world.ends[end].posted.len() + world.ends[end].travelling.len();
        if pending >= world.config.queue_depth || world.chance(|config| config.full_chance) {
            return Posted::Full;
        }
        let local = Span { key: region.id, address: local.expose_provenance() as u64, len };
        let remote = Span { key: remote.key, address: remote.address, len };
        let delay = world.delay();
        world.ends[end].posted.push(delay, Operation { action, local, remote, token });
        Posted::Started
    }
}

impl Btl for Rail {
    fn caps(&self) -> &Caps {
        &self.caps
    }

    fn address(&self) -> &[u8] {
        &self.address
    }

    fn connect(&mut self, peer: Process, address: &[u8]) -> Result<Endpoint, Error> {
        let mut world = self.world.lock();
        let ([far, token], []) = address.as_chunks() else { return Err(Error::new("the address is malformed")) };
        let (far, expected) = (u64::from_le_bytes(*far) as usize, (peer, u64::from_le_bytes(*token), self.caps.subnet));
        if world.ports.get(far).map(|port| (port.process, port.token, port.subnet as u128)) != Some(expected) {
            return Err(Error::new(format!("{peer} has no such port on this subnet")));
        }
        Ok(world.connect(self.port, far))
    }

    fn send(&mut self, to: Endpoint, head: Header, body: &[u8], _pace: Pace) -> Sent {
        self.enqueue(to, head, body.len(), || body.to_vec())
    }

    fn send_packed(
        &mut self,
        to: Endpoint,
        head: Header,
        len: usize,
        pack: &mut dyn FnMut(&mut [MaybeUninit<u8>]),
    ) -> Sent {
        self.enqueue(to, head, len, || {
            let mut body = vec![MaybeUninit::new(0xdb); len];
            pack(&mut body);
            // SAFETY: every byte was initialised, and `pack` only writes values.
            unsafe { body.assume_init_ref() }.to_vec()
        })
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        Some(match self.world.lock().poll(self.port)? {
            Arrival::Other(event) => event,
            Arrival::Frame(from, head, body) => {
                self.lent = body;
                Event::Frame(Frame { from, head, body: &self.lent })
            }
        })
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn arm(&mut self, now: Instant) -> Sleep {
        let world = self.world.lock();
        let busy = world.ports[self.port].ends.iter().any(|end| world.ends[*end].inbox.len() > 0);
        if busy { Sleep::Busy } else { Sleep::Until(now + Duration::from_micros(50)) }
    }

    fn close(&mut self, endpoint: Endpoint) {
        let mut world = self.world.lock();
        let end = world.end_of(self.port, endpoint);
        world.close(end);
    }

    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        self.caps.features.intersects(Features::PUT | Features::GET | Features::ATOMICS).then_some(self)
    }
}

impl Rdma for Rail {
    unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<Region, Error> {
        let mut world = self.world.lock();
        assert!(len > 0, "seed {}: an empty registration", world.seed);
        let (key, address) = (world.rng.u64(..), base.expose_provenance() as u64);
        world.ports[self.port].regions.insert(key, (address..address + len as u64, access));
        Ok(Region { id: key, remote: Remote { address, key } })
    }

    fn deregister(&mut self, region: Region) {
        let mut world = self.world.lock();
        let known = world.ports[self.port].regions.remove(&region.id).is_some();
        assert!(known, "seed {}: {region:x?} is not registered", world.seed);
    }

    unsafe fn put(&mut self, transfer: Transfer, notice: Option<Header>) -> Posted {
        self.post(Features::PUT, transfer, Action::Put(notice))
    }

    unsafe fn get(&mut self, transfer: Transfer) -> Posted {
        self.post(Features::GET, transfer, Action::Get)
    }

    unsafe fn atomic(&mut self, transfer: Transfer, operation: Atomic) -> Posted {
        self.post(Features::ATOMICS, transfer, Action::Atomic(operation))
    }
}

impl Drop for Rail {
    fn drop(&mut self) {
        let mut world = self.world.lock();
        world.ports[self.port].dropped = true;
        while let Some(&end) = world.ports[self.port].ends.last() {
            world.close(end);
        }
    }
}
