//! A rail on a datagram endpoint, such as usNIC's.
//!
//! A frame is cut to the MTU and copied into its peer's window, whole or not at all, and from there arrives without
//! another call. Datagrams are consumed only in `poll`, so the rail's thread never touches the program's memory.

mod exchange;
#[expect(unsafe_code, reason = "it implements `Rdma`")]
mod put;

use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use railmpi_btl_api::{Btl, Caps, Endpoint, Error, Event, Features, Frame, Header, Pace, Process, Rdma};
use railmpi_btl_api::{Sent, Setup, Sleep};

use crate::attended::Attended;
use crate::libfabric::{self, Description, Port, Prefixes, Shape};
use crate::nap::{self, Nap};
use crate::peers::{Peers, State};
use crate::plan;
use crate::wire::{self, HEAD, Kind, PREAMBLE};
use exchange::Exchange;
use put::Puts;
use railmpi_datagram::WINDOW;

/// The longest datagram, whatever the provider allows: a jumbo frame.
const LONGEST: usize = 9000;
/// The least room for a body, which a hello needs.
const LEAST_PAYLOAD: usize = 256;

pub struct Rail {
    exchange: Attended<Exchange>,
    puts: Puts,
    caps: Caps,
    address: Vec<u8>,
    /// The longest body of a datagram.
    payload: usize,
    /// The frame that is being cut, and the one that the last poll lent.
    staged: Vec<u8>,
    lent: Vec<u8>,
    nap: Nap,
}

/// Whether the peer is open. If so, its window has begun with our address.
fn greet(exchange: &mut Exchange, to: Endpoint) -> bool {
    let open = exchange.peers[to].state == State::Open;
    if open && !std::mem::replace(&mut exchange.peers[to].stream.greeted, true) {
        let address = exchange.peers.address.clone();
        exchange.window(to).push(Kind::Hello, &[&address]);
    }
    open
}

/// Consumes datagrams until a frame is whole, which it leaves in `frame`, or until there is another event.
fn consume(exchange: &mut Exchange, puts: &mut Puts, longest: usize, frame: &mut Vec<u8>) -> Option<Endpoint> {
    while exchange.peers.events.is_empty() {
        let from = exchange.ready.pop_front()?;
        exchange.window(from);
        let peer = &mut exchange.peers[from];
        let (stream, mut whole) = (&mut peer.stream, false);
        let outcome = match (stream.window.consume(), peer.state) {
            (None, _) | (_, State::Ended) | (Some((Kind::Hello, _)), _) => Ok(()),
            (Some((Kind::Put, body)), State::Open) => puts.store(body).ok_or("a put outside registered memory"),
            (Some((kind @ (Kind::Piece | Kind::Frame), body)), State::Open) => {
                stream.pieces.extend_from_slice(body);
                whole = kind == Kind::Frame;
                let fits = (HEAD..=HEAD + longest).contains(&stream.pieces.len());
                fits.then_some(()).ok_or("a frame of an impossible length")
            }
            _ => Err("a datagram that is out of place"),
        };
        stream.ready = stream.window.has_next();
        exchange.ready.extend(stream.ready.then_some(from));
        match outcome {
            Err(what) => exchange.peers.fail(from, Error::new(format!("the peer sent {what}"))),
            Ok(()) if whole => {
                frame.clear();
                std::mem::swap(frame, &mut stream.pieces);
                return Some(from);
            }
            Ok(()) => exchange.peers.announce(from),
        }
    }
    None
}

impl Rail {
    pub fn open(setup: &Setup<'_>, description: &Description, mut caps: Caps) -> Result<Self, Error> {
        let facts = &description.facts;
        let prefixes = match setup.settings.number(&crate::PREFIX) as usize {
            size if facts.prefixes.longer() == 0 => Prefixes { sending: size, receiving: size },
            _ => facts.prefixes,
        };
        let room = facts.longest_message.min(LONGEST).saturating_sub(prefixes.longer());
        if room < PREAMBLE + LEAST_PAYLOAD {
            return Err(Error::new(format!("its datagrams hold only {room} bytes; raise the MTU")));
        }
        let port = Port::open(setup, description, Shape { prefixes, room })?;
        let (peers, payload) =
            (Peers::new(setup.me, plan::dialect(facts, port.room()), 0, &port)?, port.room() - PREAMBLE);
        caps.max_frame = WINDOW / 4 * payload - HEAD;
        caps.eager_limit = caps.max_frame;
        caps.features |= Features::PUT | Features::EMULATED_RDMA;
        let address = peers.address.clone();
        let exchange = Attended::start(Exchange::new(setup, port, peers))?;
        let (puts, staged, lent, nap) = Default::default();
        Ok(Self { exchange, puts, caps, address, payload, staged, lent, nap })
    }

    fn send_frame(&mut self, to: Endpoint, head: Header, len: usize, append: impl FnOnce(&mut Vec<u8>)) -> Sent {
        let mut exchange = self.exchange.lock();
        if !greet(&mut exchange, to) {
            return Sent::Down;
        }
        let (window, count) = (exchange.window(to), (HEAD + len).div_ceil(self.payload));
        if window.room() < count {
            return Sent::Full;
        }
        self.staged.clear();
        self.staged.extend_from_slice(&wire::frame_head(head));
        append(&mut self.staged);
        for (index, piece) in self.staged.chunks(self.payload).enumerate() {
            window.push(if index + 1 == count { Kind::Frame } else { Kind::Piece }, &[piece]);
        }
        exchange.transmit(Instant::now(), to);
        self.exchange.rouse();
        self.nap.note_activity();
        Sent::Done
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
        let Exchange { peers, port, .. } = &mut *self.exchange.lock();
        peers.connect(port, peer, address)
    }

    fn send(&mut self, to: Endpoint, head: Header, body: &[u8], _pace: Pace) -> Sent {
        self.send_frame(to, head, body.len(), |staged| staged.extend_from_slice(body))
    }

    fn send_packed(
        &mut self,
        to: Endpoint,
        head: Header,
        len: usize,
        pack: &mut dyn FnMut(&mut [MaybeUninit<u8>]),
    ) -> Sent {
        self.send_frame(to, head, len, |staged| {
            staged.resize(HEAD + len, 0);
            libfabric::pack_into(&mut staged[HEAD..], pack);
        })
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        let (mut exchange, now) = (self.exchange.lock(), Instant::now());
        if exchange.ready.is_empty() {
            exchange.receive(now, |exchange| !exchange.ready.is_empty());
        }
        if std::mem::take(&mut exchange.stirred) {
            self.nap.note_activity();
            self.exchange.rouse();
        }
        let from = consume(&mut exchange, &mut self.puts, self.caps.max_frame, &mut self.lent);
        self.puts.advance(&mut exchange, self.payload);
        exchange.transmit_all(now);
        let Some(from) = from else { return exchange.peers.events.pop_front() };
        wire::parse_frame(&self.lent).map(|(head, body)| Event::Frame(Frame { from, head, body }))
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        Some(self.exchange.doorbell())
    }

    fn arm(&mut self, now: Instant) -> Sleep {
        let mut exchange = self.exchange.lock();
        exchange.hurry();
        exchange.transmit_all(now);
        self.exchange.arm();
        let has_work = exchange.stirred || !exchange.ready.is_empty() || !exchange.peers.events.is_empty();
        if has_work || self.puts.can_advance(&exchange) || !exchange.port.may_sleep() {
            return Sleep::Busy;
        }
        self.nap.sleep(now, if exchange.port.doorbell().is_some() { nap::WATCHED } else { nap::UNWATCHED })
    }

    fn disarm(&mut self) {
        self.exchange.disarm();
    }

    fn close(&mut self, endpoint: Endpoint) {
        self.exchange.lock().peers.close(endpoint);
    }

    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        Some(self)
    }
}
