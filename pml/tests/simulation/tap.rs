//! A wrapper around a rail, through which a test sees arriving frames, damages them, and refuses RDMA.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use railmpi_btl_api::{Access, Btl, Caps, Endpoint, Error, Event, Frame, Header, Pace, Posted, Process};
use railmpi_btl_api::{Rdma, Region, Sent, Sleep, Transfer};

// The frames of a bond that have no number, by the low byte of their header.
const PUT_DONE: u8 = 7;
const RESUME: u8 = 15;
const LOST: u8 = 17;

/// What sees, and may change, each frame before the engine does. A replay shows only its new frames.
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
    /// How many numbered frames have come from each process.
    received: HashMap<Process, u64>,
}

pub struct Tap {
    rail: Box<dyn Btl>,
    controls: Arc<Mutex<Controls>>,
    lent: Vec<u8>,
    /// Each endpoint's process, and the number of its next frame.
    ends: HashMap<Endpoint, (Process, Option<u64>)>,
}

/// Counts a frame as its engine should, and says whether it has come before.
fn is_repeat(head: Header, next: &mut Option<u64>, received: &mut u64) -> bool {
    match (head.0 as u8, head.0 >> 8, &mut *next) {
        (RESUME, first, _) => *next = Some(first),
        (RESUME..=LOST, ..) | (PUT_DONE, 0, _) | (.., None) => {}
        (.., Some(next)) => {
            *next += 1;
            return std::mem::replace(received, (*received).max(*next)) >= *next;
        }
    }
    false
}

impl Tap {
    pub fn new(rail: Box<dyn Btl>, controls: &Arc<Mutex<Controls>>) -> Self {
        Self { rail, controls: Arc::clone(controls), lent: Vec::new(), ends: HashMap::new() }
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
        self.rail.connect(peer, address).inspect(|&endpoint| _ = self.ends.entry(endpoint).or_insert((peer, None)))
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
        if let Event::Accepted(endpoint, process) = event {
            self.ends.insert(endpoint, (process, None));
        }
        let Event::Frame(Frame { from, mut head, body }) = event else { return Some(event) };
        body.clone_into(&mut self.lent);
        let (controls, (process, next)) = (&mut *self.controls.lock().unwrap(), self.ends.get_mut(&from).unwrap());
        let repeated = is_repeat(head, next, controls.received.entry(*process).or_default());
        if let Some(watcher) = controls.watcher.as_mut().filter(|_| !repeated) {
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
        self.ends.remove(&endpoint);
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
