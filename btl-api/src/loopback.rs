//! The transport `self`: frames from a process to itself.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use crate::{Access, Btl, Caps, Endpoint, Error, Event, Features, Frame, Header, Pace, Plugin, Posted, Process};
use crate::{Rdma, Region, Remote, Scope, Sent, Sleep, Token, Transfer};

/// The plugin.
pub static PLUGIN: Plugin =
    Plugin::new("self", Scope::Process, &[], |setup| Ok(vec![Box::new(Loopback::new(setup.me))]));

const ME: Endpoint = Endpoint(0);
const MAX_QUEUED: usize = 64;

enum Queued {
    Frame(Header, Vec<u8>),
    Done(Token),
}

struct Loopback {
    me: Process,
    caps: Caps,
    queue: VecDeque<Queued>,
    /// The body that the last poll lent.
    lent: Vec<u8>,
    spare: Vec<Vec<u8>>,
}

impl Loopback {
    fn new(me: Process) -> Self {
        let mut caps = Caps::new("self", "self", 64 << 10);
        caps.features = Features::GET | Features::PUT;
        caps.priority = 1000;
        caps.subnet = u128::from(me.job) << 32 | u128::from(me.rank);
        caps.max_transfer = 1 << 30;
        caps.latency_ns = 30;
        caps.bandwidth_mbs = 10_000;
        Self { me, caps, queue: VecDeque::new(), lent: Vec::new(), spare: Vec::new() }
    }

    fn enqueue(&mut self, head: Header, fill: impl FnOnce(&mut Vec<u8>)) -> Sent {
        if self.queue.len() >= MAX_QUEUED {
            return Sent::Full;
        }
        let mut body = self.spare.pop().unwrap_or_default();
        body.clear();
        fill(&mut body);
        self.queue.push_back(Queued::Frame(head, body));
        Sent::Done
    }
}

impl Btl for Loopback {
    fn caps(&self) -> &Caps {
        &self.caps
    }

    fn address(&self) -> &[u8] {
        &[]
    }

    fn connect(&mut self, peer: Process, _address: &[u8]) -> Result<Endpoint, Error> {
        if peer == self.me { Ok(ME) } else { Err(Error::new("self reaches no other process")) }
    }

    fn send(&mut self, _to: Endpoint, head: Header, body: &[u8], _pace: Pace) -> Sent {
        self.enqueue(head, |queued| queued.extend_from_slice(body))
    }

    fn send_packed(
        &mut self,
        _to: Endpoint,
        head: Header,
        len: usize,
        pack: &mut dyn FnMut(&mut [MaybeUninit<u8>]),
    ) -> Sent {
        self.enqueue(head, |queued| {
            queued.reserve(len);
            pack(&mut queued.spare_capacity_mut()[..len]);
            // SAFETY: `pack` has written all `len` bytes.
            unsafe { queued.set_len(len) };
        })
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        Some(match self.queue.pop_front()? {
            Queued::Done(token) => Event::RdmaDone(token),
            Queued::Frame(head, body) => {
                let returned = std::mem::replace(&mut self.lent, body);
                if self.spare.len() < MAX_QUEUED {
                    self.spare.push(returned);
                }
                Event::Frame(Frame { from: ME, head, body: &self.lent })
            }
        })
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn arm(&mut self, _now: Instant) -> Sleep {
        if self.queue.is_empty() { Sleep::Armed } else { Sleep::Busy }
    }

    fn close(&mut self, _endpoint: Endpoint) {
        self.queue.clear();
    }

    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        Some(self)
    }
}

impl Rdma for Loopback {
    unsafe fn register(&mut self, base: *mut u8, _len: usize, _access: Access) -> Result<Region, Error> {
        Ok(Region { id: 0, remote: Remote { address: base.expose_provenance() as u64, key: 0 } })
    }

    fn deregister(&mut self, _region: Region) {}

    unsafe fn put(&mut self, transfer: Transfer, notice: Option<Header>) -> Posted {
        // SAFETY: both ends are memory that this process has registered.
        unsafe { transfer.local.copy_to(transfer.remote.address as *mut u8, transfer.len) };
        self.queue.extend(notice.map(|head| Queued::Frame(head, Vec::new())));
        self.queue.push_back(Queued::Done(transfer.token));
        Posted::Started
    }

    unsafe fn get(&mut self, transfer: Transfer) -> Posted {
        // SAFETY: both ends are memory that this process has registered.
        unsafe { transfer.local.copy_from(transfer.remote.address as *const u8, transfer.len) };
        self.queue.push_back(Queued::Done(transfer.token));
        Posted::Started
    }
}
