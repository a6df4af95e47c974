//! Moving datagrams between the port and the peers' windows. The rail and its thread take turns at this.

use std::time::{Duration, Instant};

use railmpi_btl_api::{Endpoint, Error, Setup};

use crate::attended::Attend;
use crate::libfabric::{Completion, Port, Reader, Taken};
use crate::peers::{Peers, State};
use crate::wire::{Kind, PREAMBLE, Preamble};
use railmpi_datagram::WINDOW;

type Window = railmpi_datagram::Window<Kind>;

#[derive(Default)]
pub struct Stream {
    pub window: Window,
    pub greeted: bool,
    /// The pieces of the frame that is arriving.
    pub pieces: Vec<u8>,
    /// Whether it is among the active peers, and among the ready ones.
    active: bool,
    pub ready: bool,
}

pub struct Exchange {
    pub port: Port,
    pub peers: Peers<Stream>,
    /// The peers whose windows are not idle.
    active: Vec<Endpoint>,
    /// The peers that may have a datagram to consume.
    pub ready: std::collections::VecDeque<Endpoint>,
    /// Whether a datagram has arrived since the rail's caller last polled.
    pub stirred: bool,
    reader: Reader,
    timeout: Duration,
    patience: Duration,
}

impl Exchange {
    pub fn new(setup: &Setup<'_>, port: Port, peers: Peers<Stream>) -> Self {
        let timeout = Duration::from_micros(setup.settings.number(&crate::RETRANSMIT));
        let patience = Duration::from_secs(setup.settings.number(&crate::PEER_TIMEOUT));
        let ((active, ready), reader) = (Default::default(), port.reader());
        Self { port, peers, active, ready, stirred: false, reader, timeout, patience }
    }

    /// A peer's window, for a change after which it may have something to send.
    pub fn window(&mut self, peer: Endpoint) -> &mut Window {
        let stream = &mut self.peers[peer].stream;
        if !std::mem::replace(&mut stream.active, true) {
            self.active.push(peer);
        }
        &mut stream.window
    }

    pub fn hurry(&mut self) {
        self.active.iter().for_each(|peer| self.peers[*peer].stream.window.hurry());
    }

    /// Takes in what has arrived. It stops early for a caller that can use the first datagram.
    pub fn receive(&mut self, now: Instant, enough: impl Fn(&Self) -> bool) {
        for _ in 0..4 * WINDOW {
            match self.port.complete() {
                None => break,
                // A datagram that could not be sent is as good as lost.
                Some(Completion::Tagged(..)) => {}
                Some(Completion::Finished(slot, _)) => self.port.give_back(slot),
                Some(Completion::Received(message)) => {
                    self.on_datagram(now, self.reader.clone().read(&message));
                    self.port.release(message);
                }
            }
            if enough(self) {
                break;
            }
        }
    }

    fn on_datagram(&mut self, now: Instant, bytes: &[u8]) -> Option<()> {
        let (preamble, body) = Preamble::parse(bytes)?;
        let from = (preamble.token == self.peers.token).then(|| self.peers.endpoint_of(preamble.from))?;
        if self.peers[from].route.is_none() {
            // What has overtaken the hello cannot be acknowledged, and will come again.
            let address = (preamble.kind == Kind::Hello).then_some(body)?;
            self.peers.learn_route(&mut self.port, from, address).ok()?;
        }
        self.window(from);
        let stream = &mut self.peers[from].stream;
        stream.window.receive(now, preamble.kind, preamble.numbers, body);
        if stream.window.has_next() && !std::mem::replace(&mut stream.ready, true) {
            self.ready.push_back(from);
        }
        self.stirred = true;
        Some(())
    }

    /// Sends what is due to one peer, as far as there are slots.
    pub fn transmit(&mut self, now: Instant, to: Endpoint) {
        let me = self.peers.me;
        let peer = &mut self.peers[to];
        while self.port.free_slots() > 0
            && let Some(route) = peer.route
            && let Some((kind, numbers, body)) = peer.stream.window.transmit(now, self.timeout)
            && let Some(slot) = self.port.take()
        {
            let (preamble, rest) = self.port.bytes(slot).split_at_mut(PREAMBLE);
            preamble.copy_from_slice(&route.preamble(me, kind, numbers).to_bytes());
            rest[..body.len()].copy_from_slice(body);
            if self.port.send(slot, PREAMBLE + body.len(), route.destination) != Ok(Taken::Yes) {
                self.port.give_back(slot);
                break;
            }
        }
    }

    /// Sends what is due to all peers, and gives up on those that have been silent for too long.
    pub fn transmit_all(&mut self, now: Instant) {
        for index in (0..self.active.len()).rev() {
            let to = self.active[index];
            self.transmit(now, to);
            if self.peers[to].stream.window.silence(now) > self.patience {
                let seconds = self.patience.as_secs();
                let advice = "check the link and any firewall, or raise btl_ofi_peer_timeout";
                self.peers.fail(to, Error::new(format!("no datagram was answered for {seconds} s; {advice}")));
                self.peers[to].stream.window = Window::default();
                self.stirred = true;
            }
            let peer = &mut self.peers[to];
            // A peer that has been closed still gets what was sent before, but need not consume it.
            if peer.stream.window.is_idle() || peer.state == State::Ended && peer.stream.window.is_delivered() {
                peer.stream.active = false;
                self.active.swap_remove(index);
            }
        }
    }
}

impl Attend for Exchange {
    const PERIOD: Duration = Duration::from_millis(1);
    /// A peer's first datagram may wait this long for its answer.
    const DOZE: Duration = Duration::from_millis(20);

    fn port(&self) -> &Port {
        &self.port
    }

    fn attend(&mut self, now: Instant) -> bool {
        self.receive(now, |_| false);
        self.hurry();
        self.transmit_all(now);
        !self.is_delivered()
    }

    fn is_stirred(&self) -> bool {
        self.stirred
    }

    fn is_delivered(&self) -> bool {
        self.active.iter().all(|peer| self.peers[*peer].stream.window.is_delivered())
    }
}
