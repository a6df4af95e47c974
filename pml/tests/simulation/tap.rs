//! A wrapper around a rail, through which a test sees arriving frames, damages them, and refuses RDMA.

use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use railmpi_btl_api::{Access, Btl, Caps, Endpoint, Error, Event, Frame, Header, Pace, Posted, Process};
use railmpi_btl_api::{Rdma, Region, Sent, Sleep, Transfer};

/// What sees, and may change, each frame before the engine does.
pub type Watcher = Box<dyn FnMut(&mut Header, &mut Vec<u8>) + Send>;

/// What the taps of one engine share.
#[derive(Default)]
pub struct Controls {
    pub watcher: Option<Watcher>,
    /// One in this many registrations and transfers is refused; none if it is zero.
    pub refuse_every: usize,
    /// Whether every put and get is refused, although registration works.
    pub refuse_transfers: bool,
    calls: usize,
}

pub struct Tap {
    rail: Box<dyn Btl>,
    controls: Arc<Mutex<Controls>>,
    lent: Vec<u8>,
}

impl Tap {
    pub fn new(rail: Box<dyn Btl>, controls: &Arc<Mutex<Controls>>) -> Self {
        Self { rail, controls: Arc::clone(controls), lent: Vec::new() }
    }

    fn for_transfer(&mut self) -> Option<&mut dyn Rdma> {
        let allowed = !self.controls.lock().unwrap().refuse_transfers;
        self.unless_refused().filter(|_| allowed)
    }

    fn unless_refused(&mut self) -> Option<&mut dyn Rdma> {
        let mut controls = self.controls.lock().unwrap();
        controls.calls += 1;
        self.rail.rdma().filter(|_| !controls.calls.is_multiple_of(controls.refuse_every))
    }
}

impl Btl for Tap {
    fn caps(&self) -> &Caps {
        self.rail.caps()
    }

    fn address(&self) -> &[u8] {
        self.rail.address()
    }

    fn connect(&mut self, peer: Process, address: &[u8]) -> Result<Endpoint, Error> {
        self.rail.connect(peer, address)
    }

    fn send(&mut self, to: Endpoint, head: Header, body: &[u8], pace: Pace) -> Sent {
        self.rail.send(to, head, body, pace)
    }

    fn send_packed(
        &mut self,
        to: Endpoint,
        head: Header,
        len: usize,
        pack: &mut dyn FnMut(&mut [MaybeUninit<u8>]),
    ) -> Sent {
        self.rail.send_packed(to, head, len, pack)
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        let event = self.rail.poll()?;
        let Event::Frame(Frame { from, mut head, body }) = event else { return Some(event) };
        body.clone_into(&mut self.lent);
        if let Some(watcher) = &mut self.controls.lock().unwrap().watcher {
            watcher(&mut head, &mut self.lent);
        }
        Some(Event::Frame(Frame { from, head, body: &self.lent }))
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn arm(&mut self, now: Instant) -> Sleep {
        self.rail.arm(now)
    }

    fn close(&mut self, endpoint: Endpoint) {
        self.rail.close(endpoint);
    }

    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        self.rail.rdma()?;
        Some(self)
    }
}

impl Rdma for Tap {
    unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<Region, Error> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.unless_refused().ok_or(Error::new("the test refuses"))?.register(base, len, access) }
    }

    fn deregister(&mut self, region: Region) {
        self.rail.rdma().unwrap().deregister(region);
    }

    unsafe fn put(&mut self, transfer: Transfer, notice: Option<Header>) -> Posted {
        // SAFETY: the caller's promise is passed on.
        self.for_transfer().map_or(Posted::Refused, |rdma| unsafe { rdma.put(transfer, notice) })
    }

    unsafe fn get(&mut self, transfer: Transfer) -> Posted {
        // SAFETY: the caller's promise is passed on.
        self.for_transfer().map_or(Posted::Refused, |rdma| unsafe { rdma.get(transfer) })
    }
}
