//! A rail on a reliable endpoint.
//!
//! Providers may complete messages out of order, so each is numbered. Most advance only while they are called, so a
//! frame counts as held until its completion.

mod receive;
mod rma;
mod send;

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use railmpi_btl_api::{Btl, Caps, Endpoint, Error, Event, Features, Header, Pace, Process, Rdma, Sent, Setup, Sleep};

use crate::libfabric::{Completion, Offer, Port, Shape, Slot};
use crate::nap::{self, Nap};
use crate::peers::Peers;
use crate::{choose, wire};
use send::{Errand, Waiting};

/// The longest message, which is the most that `ofi_rxm` sends without a rendezvous of its own.
const MESSAGE: usize = 16 << 10;
/// How long a rail that is dropped waits for its last messages to leave.
const LINGER: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Stream {
    /// The number of the next message to the peer, and of the next from it.
    sent: u32,
    expected: u32,
    greeted: bool,
    /// The slots that are in use for the peer.
    slots: usize,
    /// Those of them that hold a frame.
    frames: usize,
    /// Messages that have overtaken an earlier one.
    early: HashMap<u32, (wire::Kind, Vec<u8>)>,
}

pub struct Rail {
    port: Port,
    peers: Peers<Stream>,
    caps: Caps,
    progresses_alone: bool,
    /// What each sending slot is in use for.
    errands: Vec<Option<Errand>>,
    /// Messages that the provider has had no room for.
    waiting: Vec<Waiting>,
    /// Whether the caller has met `Full` since it last slept.
    turned_away: bool,
    /// The peer whose next message may be among its early ones.
    catching_up: Option<Endpoint>,
    /// The early message that the last poll lent.
    lent: Vec<u8>,
    refusals: usize,
    nap: Nap,
}

impl Rail {
    pub fn open(setup: &Setup<'_>, offer: &Offer) -> Result<Self, Error> {
        let room = offer.longest_message.min(MESSAGE);
        let port = Port::open(setup, offer, Shape { prefixes: offer.prefixes, room })?;
        let mut caps = choose::describe(offer, room - wire::PREAMBLE - wire::HEAD);
        caps.max_transfer = caps.max_transfer.min(offer.longest_message);
        caps.features.set(Features::PUT | Features::GET, offer.has_rma);
        caps.features.set(Features::EMULATED_RDMA, offer.has_rma && !offer.progresses_alone);
        Ok(Self {
            peers: Peers::new(setup.me, choose::dialect(offer, room), &port)?,
            errands: vec![None; port.send_slots()],
            port,
            caps,
            progresses_alone: offer.progresses_alone,
            waiting: Vec::new(),
            turned_away: false,
            catching_up: None,
            lent: Vec::new(),
            refusals: 0,
            nap: Nap::default(),
        })
    }

    fn is_sending(&self) -> bool {
        self.port.free_slots() < self.port.send_slots()
    }

    fn bytes(&mut self, place: Place) -> &[u8] {
        match place {
            Place::Slot(slot, len) => &self.port.bytes(slot)[wire::PREAMBLE..len],
            Place::Lent => &self.lent,
        }
    }
}

/// Where the body of a message that has arrived is.
#[derive(Clone, Copy)]
enum Place {
    Slot(Slot, usize),
    Lent,
}

impl Btl for Rail {
    fn caps(&self) -> &Caps {
        &self.caps
    }

    fn address(&self) -> &[u8] {
        &self.peers.address
    }

    fn connect(&mut self, peer: Process, address: &[u8]) -> Result<Endpoint, Error> {
        self.peers.connect(&mut self.port, peer, address)
    }

    fn send(&mut self, to: Endpoint, head: Header, body: &[u8], _pace: Pace) -> Sent {
        self.send_frame(to, head, body.len(), |room| room.copy_from_slice(body))
    }

    fn send_packed(
        &mut self,
        to: Endpoint,
        head: Header,
        len: usize,
        pack: &mut dyn FnMut(&mut [MaybeUninit<u8>]),
    ) -> Sent {
        self.send_frame(to, head, len, |room| crate::pack_into(room, pack))
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        self.retry_waiting();
        loop {
            if let Some(event) = self.peers.events.pop_front() {
                return Some(event);
            }
            let frame = match self.catching_up.take() {
                Some(from) => self.catch_up(from),
                None => match self.port.complete().inspect(|_| self.nap.note_activity())? {
                    Completion::Received(slot, len) => self.on_message(slot, len),
                    Completion::Finished(slot, outcome) => match self.on_finished(slot, outcome) {
                        Some(event) => return Some(event),
                        None => None,
                    },
                },
            };
            if let Some((from, place)) = frame {
                let (head, body) = wire::parse_frame(self.bytes(place))?;
                return Some(Event::Frame(railmpi_btl_api::Frame { from, head, body }));
            }
        }
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        self.port.doorbell()
    }

    fn arm(&mut self, now: Instant) -> Sleep {
        if !self.peers.events.is_empty() || self.catching_up.is_some() || !self.port.may_sleep() {
            return Sleep::Busy;
        }
        // Providers do not ring for a connection that is ready, for room, or for their own timers.
        let unwatched = std::mem::take(&mut self.turned_away) || self.is_sending() || self.port.doorbell().is_none();
        self.nap.sleep(now, if unwatched { nap::UNWATCHED } else { nap::WATCHED })
    }

    fn close(&mut self, endpoint: Endpoint) {
        self.peers.close(endpoint);
        self.peers[endpoint].stream.early = HashMap::new();
    }

    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        self.caps.features.contains(Features::PUT).then_some(self)
    }
}

impl Drop for Rail {
    /// Where frames were reported as done, closing the endpoint at once could lose them.
    fn drop(&mut self) {
        let end = Instant::now() + LINGER;
        while self.progresses_alone && self.is_sending() && Instant::now() < end {
            if self.poll().is_none() {
                std::thread::yield_now();
            }
        }
    }
}
