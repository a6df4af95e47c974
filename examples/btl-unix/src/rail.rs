//! The rail: one socket, and a table of peers whose indexes are the endpoints.

use std::collections::{HashMap, VecDeque};
use std::io::ErrorKind;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

use railmpi_btl_api::{Btl, Caps, Endpoint, Error, Event, Frame, Header, Pace, Process, Sent, Sleep, host};

use crate::wire::{Address, MAX_BODY, PREFIX, Prefix};

/// Nothing tells a sender that a peer's queue has room again, so it tries this often.
const RETRY: Duration = Duration::from_millis(1);

#[derive(PartialEq)]
enum State {
    Open,
    Full,
    Closed,
}

struct Peer {
    socket: SocketAddr,
    token: u64,
    state: State,
    /// A packed datagram that the kernel has refused, if not empty. Nothing may pass it.
    held: Vec<u8>,
}

/// What `poll` has yet to report.
enum News {
    Accepted(Endpoint, Process),
    /// The frame that is in `incoming`, and where its body ends.
    Frame(Endpoint, Header, usize),
    Drained(Endpoint),
    Down(Endpoint, Error),
}

pub struct Rail {
    me: Process,
    own: Address,
    published: Vec<u8>,
    caps: Caps,
    socket: UnixDatagram,
    peers: Vec<Peer>,
    endpoints: HashMap<Process, Endpoint>,
    news: VecDeque<News>,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
}

impl Rail {
    pub fn open(me: Process, max_frame: usize) -> Result<Self, Error> {
        let own = Address { name: host::secret(), token: host::secret() };
        let socket = UnixDatagram::bind_addr(&own.socket())
            .and_then(|socket| socket.set_nonblocking(true).map(|()| socket))
            .map_err(|cause| Error::os("open a Unix socket", cause))?;
        let mut caps = Caps::new("unix", "datagram", max_frame);
        // Only the rails of one host are paired.
        caps.subnet = host::identity().into();
        let (peers, endpoints, news, outgoing) = Default::default();
        let (published, incoming) = (own.encode(), vec![0; PREFIX + MAX_BODY]);
        Ok(Self { me, own, published, caps, socket, peers, endpoints, news, incoming, outgoing })
    }

    fn add_peer(&mut self, process: Process, address: Address) -> Endpoint {
        let endpoint = Endpoint(self.peers.len() as u32);
        self.peers.push(Peer { socket: address.socket(), token: address.token, state: State::Open, held: Vec::new() });
        self.endpoints.insert(process, endpoint);
        endpoint
    }

    fn is_open(&self, endpoint: Endpoint) -> bool {
        self.peers[endpoint.0 as usize].state != State::Closed
    }

    fn fail(&mut self, endpoint: Endpoint, cause: Error) {
        self.close(endpoint);
        self.news.push_back(News::Down(endpoint, cause));
    }

    /// Writes the prefix into `outgoing`, unless the peer cannot take a frame.
    fn begin_frame(&mut self, to: Endpoint, head: Header) -> Result<(), Sent> {
        let peer = &self.peers[to.0 as usize];
        match peer.state {
            State::Closed => return Err(Sent::Down),
            _ if !peer.held.is_empty() => return Err(Sent::Full),
            _ => self.outgoing.clear(),
        }
        Prefix { token: peer.token, sender: self.me, reply_to: self.own, head: Some(head) }
            .append_to(&mut self.outgoing);
        Ok(())
    }

    fn swap_held(&mut self, to: Endpoint) {
        std::mem::swap(&mut self.outgoing, &mut self.peers[to.0 as usize].held);
    }

    fn retry_held(&mut self) {
        for to in (0..self.peers.len() as u32).map(Endpoint) {
            if self.is_open(to) && !self.peers[to.0 as usize].held.is_empty() {
                self.outgoing.clear();
                self.swap_held(to);
                match self.transmit(to) {
                    Sent::Done => self.news.push_back(News::Drained(to)),
                    _ => self.swap_held(to),
                }
            }
        }
    }

    fn transmit(&mut self, to: Endpoint) -> Sent {
        let peer = &mut self.peers[to.0 as usize];
        let (state, sent) = match self.socket.send_to_addr(&self.outgoing, &peer.socket) {
            Ok(_) => (State::Open, Sent::Done),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => (State::Full, Sent::Full),
            Err(cause) => {
                self.fail(to, Error::os("send to a Unix socket", cause));
                return Sent::Down;
            }
        };
        peer.state = state;
        sent
    }

    /// Turns the datagram in `incoming` into news, unless it is a stranger's or comes after a close.
    fn digest(&mut self, len: usize) {
        let Some(Prefix { token, sender, reply_to, head }) = Prefix::decode(&self.incoming[..len]) else { return };
        if token != self.own.token {
            if head.is_some() {
                // A refusal must not give the token away.
                self.outgoing.clear();
                let hidden = Address { name: 0, token: 0 };
                Prefix { token: reply_to.token, sender: self.me, reply_to: hidden, head: None }
                    .append_to(&mut self.outgoing);
                _ = self.socket.send_to_addr(&self.outgoing, &reply_to.socket());
            }
            return;
        }
        match (self.endpoints.get(&sender).copied(), head) {
            (Some(known), _) if !self.is_open(known) => {}
            (Some(known), Some(head)) => self.news.push_back(News::Frame(known, head, len)),
            (Some(known), None) => self.fail(known, Error::new("the peer has refused the token in its address")),
            (None, Some(head)) => {
                let new = self.add_peer(sender, reply_to);
                self.news.extend([News::Accepted(new, sender), News::Frame(new, head, len)]);
            }
            (None, None) => {}
        }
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
        let address = Address::decode(address).ok_or_else(|| Error::new("the peer's address is malformed"))?;
        let known = self.endpoints.get(&peer).copied().filter(|&endpoint| self.is_open(endpoint));
        Ok(known.unwrap_or_else(|| self.add_peer(peer, address)))
    }

    fn send(&mut self, to: Endpoint, head: Header, body: &[u8], _pace: Pace) -> Sent {
        if let Err(refused) = self.begin_frame(to, head) {
            return refused;
        }
        self.outgoing.extend_from_slice(body);
        self.transmit(to)
    }

    fn send_packed(
        &mut self,
        to: Endpoint,
        head: Header,
        len: usize,
        pack: &mut dyn FnMut(&mut [MaybeUninit<u8>]),
    ) -> Sent {
        if let Err(refused) = self.begin_frame(to, head) {
            return refused;
        }
        self.outgoing.reserve(len);
        pack(&mut self.outgoing.spare_capacity_mut()[..len]);
        // SAFETY: `pack` has written all `len` bytes.
        unsafe { self.outgoing.set_len(PREFIX + len) };
        match self.transmit(to) {
            // `pack` runs only for a frame that is taken, so it is too late to refuse this one.
            Sent::Full => {
                self.swap_held(to);
                Sent::Held
            }
            sent => sent,
        }
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        if self.news.is_empty() {
            self.retry_held();
        }
        while self.news.is_empty() {
            let len = self.socket.recv(&mut self.incoming).ok()?;
            self.digest(len);
        }
        Some(match self.news.pop_front()? {
            News::Accepted(endpoint, process) => Event::Accepted(endpoint, process),
            News::Frame(from, head, end) => Event::Frame(Frame { from, head, body: &self.incoming[PREFIX..end] }),
            News::Drained(endpoint) => Event::Drained(endpoint),
            News::Down(endpoint, cause) => Event::Down(endpoint, cause),
        })
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }

    fn arm(&mut self, now: Instant) -> Sleep {
        if !self.news.is_empty() {
            Sleep::Busy
        } else if self.peers.iter().any(|peer| peer.state == State::Full) {
            Sleep::Until(now + RETRY)
        } else {
            Sleep::Armed
        }
    }

    fn close(&mut self, endpoint: Endpoint) {
        self.peers[endpoint.0 as usize].state = State::Closed;
        self.news.retain(|(News::Accepted(of, _) | News::Frame(of, ..) | News::Drained(of) | News::Down(of, _))| {
            *of != endpoint
        });
    }
}
