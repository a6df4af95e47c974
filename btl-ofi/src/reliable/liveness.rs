//! Notices a dead path, which a provider may never report.
//!
//! A peer that has been sent something is pinged soon after, and its thread answers even while it computes. One that is
//! stopped cannot. But on an IP network its kernel still refuses a call to its *witness*, a TCP port that is bound and
//! never listens, and that is as good as an answer.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use railmpi_btl_api::{Endpoint, Error, Setup};
use rustc_hash::FxHashMap;
use socket2::{Domain, Socket, Type};

use super::Core;
use crate::libfabric::{Facts, Port};
use crate::peers::State;
use crate::wire::{self, Kind};

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Pulse {
    /// Whether something was sent after the last ping.
    is_used: bool,
    /// While a ping is unanswered, for how many intervals nothing has come.
    silence: Option<u64>,
    is_watched: bool,
    is_dead: bool,
}

impl Pulse {
    #[inline]
    pub fn note_sign_of_life(&mut self, is_answer: bool) {
        self.silence = self.silence.filter(|_| !is_answer).map(|_| 0);
    }

    pub fn stop(&mut self) {
        self.is_dead = true;
    }

    pub fn is_dead(&self) -> bool {
        self.is_dead
    }
}

pub struct Liveness {
    /// In intervals. It is zero within a host, where the launcher sees a death.
    patience: u64,
    witness: Option<Socket>,
    watched: Vec<Endpoint>,
    /// The calls that are under way, one for each host.
    calls: FxHashMap<IpAddr, Socket>,
    checked: Instant,
    is_asking: bool,
}

fn tcp_socket(address: SocketAddr) -> Option<Socket> {
    Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None).ok()
}

impl Liveness {
    pub fn new(setup: &Setup<'_>, facts: &Facts, port: &Port) -> Self {
        let patience = if facts.is_local() { 0 } else { setup.settings.number(&crate::RAIL_TIMEOUT) };
        let bind = |ip| {
            let address = SocketAddr::new(ip, 0);
            tcp_socket(address).filter(|socket| socket.bind(&address.into()).is_ok())
        };
        let name = port.name().ok().filter(|_| facts.has_ip_address && patience != 0);
        let witness = name.and_then(|name| wire::ip_of(&name)).and_then(bind);
        Self {
            patience,
            witness,
            watched: Vec::new(),
            calls: FxHashMap::default(),
            checked: Instant::now(),
            is_asking: false,
        }
    }

    pub fn witness_port(&self) -> u16 {
        let address = self.witness.as_ref().and_then(|socket| socket.local_addr().ok()?.as_socket());
        address.map_or(0, |address| address.port())
    }

    /// Whether a ping has just been sent.
    pub fn is_asking(&self) -> bool {
        self.is_asking
    }

    #[inline]
    pub fn note_use(&mut self, peer: Endpoint, pulse: &mut Pulse) {
        pulse.is_used = true;
        if self.patience != 0 && !std::mem::replace(&mut pulse.is_watched, true) {
            self.watched.push(peer);
        }
    }

    /// The hosts that have refused our calls of the last interval.
    fn hear_witnesses(&mut self) -> Vec<IpAddr> {
        let is_refused = |socket: &Socket| matches!(socket.take_error(), Ok(Some(cause)) if cause.kind() == std::io::ErrorKind::ConnectionRefused);
        self.calls.drain().filter(|(_, socket)| is_refused(socket)).map(|(host, _)| host).collect()
    }

    fn call(&mut self, witness: SocketAddr) {
        if !self.calls.contains_key(&witness.ip())
            && let Some(socket) = tcp_socket(witness)
        {
            // What becomes of it shows in the socket's error.
            let _ = socket.connect(&witness.into());
            self.calls.insert(witness.ip(), socket);
        }
    }
}

impl Core {
    /// Time is counted in looks, so that a stop of this process counts against nobody.
    pub(super) fn check_pulses(&mut self, now: Instant) {
        if now - self.liveness.checked < INTERVAL {
            return;
        }
        (self.liveness.checked, self.liveness.is_asking) = (now, false);
        let alive = self.liveness.hear_witnesses();
        let mut watched = std::mem::take(&mut self.liveness.watched);
        watched.retain(|&peer| self.check_pulse(peer, &alive));
        self.liveness.watched = watched;
    }

    /// Says whether the peer is still to be watched.
    fn check_pulse(&mut self, id: Endpoint, alive: &[IpAddr]) -> bool {
        let peer = &mut self.peers[id];
        let (pulse, witness) = (&mut peer.stream.pulse, peer.route.and_then(|route| route.witness));
        pulse.is_watched =
            peer.state == State::Open && (pulse.is_used || pulse.silence.is_some() || peer.stream.slots > 0);
        match &mut pulse.silence {
            _ if !pulse.is_watched => return false,
            None => {
                (pulse.is_used, pulse.silence, self.liveness.is_asking) = (false, Some(0), true);
                self.tell(id, Kind::Ping);
            }
            Some(silence) if *silence + 2 < self.liveness.patience => {
                *silence = if witness.is_some_and(|witness| alive.contains(&witness.ip())) { 0 } else { *silence + 1 };
                witness.into_iter().for_each(|witness| self.liveness.call(witness));
            }
            Some(_) => {
                pulse.stop();
                self.peers.fail(
                    id,
                    Error::new("nothing comes back; check the cables and switches, or raise btl_ofi_rail_timeout"),
                );
            }
        }
        true
    }
}
