//! A rail that reports what it is told to, notes what the engine sends, and moves no memory.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use railmpi_btl_api::{Access, Btl, Caps, Endpoint, Error, Event, Features, Frame, Header, Pace, Posted, Process};
use railmpi_btl_api::{Rdma, Region, Sent, Sleep, Transfer};

#[derive(Clone, Copy, Default, PartialEq)]
enum Link {
    #[default]
    Unknown,
    Open,
    Ended,
}

#[derive(Default)]
pub struct Script {
    /// The words of the headers that were sent, and the first of each body.
    pub heard: Vec<u64>,
    /// Endpoint 0 is rank 1.
    links: [Link; crate::PEERS as usize],
    /// Each with the body of its frame.
    events: VecDeque<(Endpoint, Event<'static>, Vec<u8>)>,
}

impl Script {
    pub fn deliver(&mut self, from: Endpoint, head: Header, mut body: Vec<u8>) {
        body.truncate(MAX_FRAME);
        self.queue(from, Event::Frame(Frame { from, head, body: &[] }), body);
    }

    pub fn report(&mut self, of: Endpoint, event: Event<'static>) {
        self.queue(of, event, Vec::new());
    }

    /// The peer may break every rule, but the rail keeps its contract.
    fn queue(&mut self, of: Endpoint, event: Event<'static>, body: Vec<u8>) {
        let link = &mut self.links[of.0 as usize];
        match *link {
            Link::Ended => return,
            Link::Unknown => {
                self.events.push_back((of, Event::Accepted(of, Process { job: 1, rank: of.0 + 1 }), vec![]))
            }
            Link::Open => {}
        }
        *link = if matches!(event, Event::Down(..)) { Link::Ended } else { Link::Open };
        self.events.push_back((of, event, body));
    }
}

const MAX_FRAME: usize = 512;

pub struct ScriptedRail {
    caps: Caps,
    script: Arc<Mutex<Script>>,
    lent: Vec<u8>,
    regions: Vec<std::ops::Range<usize>>,
}

impl ScriptedRail {
    pub fn new(script: &Arc<Mutex<Script>>, features: Features) -> Self {
        let mut caps = Caps::new("script", "0", MAX_FRAME);
        (caps.features, caps.eager_limit, caps.max_transfer) = (features, 256, 1024);
        Self { caps, script: Arc::clone(script), lent: Vec::new(), regions: Vec::new() }
    }

    fn transfer(&mut self, Transfer { peer, local, region, len, token, .. }: Transfer) -> Posted {
        let registered = &self.regions[region.id as usize];
        assert!(registered.start <= local.addr() && local.addr() + len <= registered.end, "it leaves its region");
        self.script.lock().unwrap().report(peer, Event::RdmaDone(token));
        Posted::Started
    }
}

impl Btl for ScriptedRail {
    fn caps(&self) -> &Caps {
        &self.caps
    }

    fn address(&self) -> &[u8] {
        b"script"
    }

    fn connect(&mut self, peer: Process, _: &[u8]) -> Result<Endpoint, Error> {
        match &mut self.script.lock().unwrap().links[peer.rank as usize - 1] {
            Link::Ended => return Err(Error::new("it has ended")),
            link => *link = Link::Open,
        }
        Ok(Endpoint(peer.rank - 1))
    }

    fn send(&mut self, _: Endpoint, head: Header, body: &[u8], _: Pace) -> Sent {
        assert!(body.len() <= MAX_FRAME);
        let first = body.first_chunk().copied().map(u64::from_ne_bytes);
        self.script.lock().unwrap().heard.extend([head.0 >> 8, head.1].into_iter().chain(first));
        Sent::Done
    }

    fn send_packed(
        &mut self,
        to: Endpoint,
        head: Header,
        len: usize,
        pack: &mut dyn FnMut(&mut [MaybeUninit<u8>]),
    ) -> Sent {
        let mut body = vec![MaybeUninit::new(0); len];
        pack(&mut body);
        // SAFETY: every byte began as zero.
        self.send(to, head, unsafe { body.assume_init_ref() }, Pace::Now)
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        let event;
        (_, event, self.lent) = self.script.lock().unwrap().events.pop_front()?;
        Some(if let Event::Frame(frame) = event { Event::Frame(Frame { body: &self.lent, ..frame }) } else { event })
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn arm(&mut self, _: Instant) -> Sleep {
        Sleep::Armed
    }

    fn close(&mut self, endpoint: Endpoint) {
        let mut script = self.script.lock().unwrap();
        script.links[endpoint.0 as usize] = Link::Ended;
        script.events.retain(|(of, ..)| *of != endpoint);
    }

    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        Some(self)
    }
}

impl Rdma for ScriptedRail {
    unsafe fn register(&mut self, base: *mut u8, len: usize, _: Access) -> Result<Region, Error> {
        self.regions.push(base.addr()..base.addr() + len);
        Ok(Region { id: self.regions.len() as u64 - 1, ..Region::default() })
    }

    fn deregister(&mut self, region: Region) {
        self.regions[region.id as usize] = 0..0;
    }

    unsafe fn put(&mut self, transfer: Transfer, _: Option<Header>) -> Posted {
        self.transfer(transfer)
    }

    unsafe fn get(&mut self, transfer: Transfer) -> Posted {
        self.transfer(transfer)
    }
}
