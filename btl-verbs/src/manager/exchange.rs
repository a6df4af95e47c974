//! Moves datagrams between the carrier and the peers' streams. The rail and the manager's thread take turns at this.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use railmpi_btl_api::Process;
use railmpi_datagram::WINDOW;
use rustc_hash::FxHashMap;

use super::carrier::{Carrier, Way};
use super::stream::{Life, Stream};
use crate::wire::{Address, HEAD, Hello, Kind, PREAMBLE, Preamble};

/// When a datagram is first sent again. A peer that computes answers within the thread's period.
const RETRANSMIT: Duration = Duration::from_millis(10);
/// After a longer gap this process has been stopped, and its peers get as long to answer.
const LONGEST_GAP: Duration = Duration::from_secs(2);
/// How often a caller that spins looks at the timers of all streams.
const SWEEP: Duration = Duration::from_micros(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId(usize);

/// How long a peer may be silent.
#[derive(Clone, Copy)]
pub struct Patience {
    pub at_first: Duration,
    pub later: Duration,
}

pub struct Exchange {
    pub carrier: Carrier,
    hello: Hello,
    patience: Patience,
    /// They are never removed, so that late datagrams of a closed one stay out.
    streams: Vec<Stream>,
    by_token: FxHashMap<u64, StreamId>,
    /// The streams that may have something to send, something to consume, and memory to give back.
    active: Vec<StreamId>,
    ready: VecDeque<StreamId>,
    resting: Vec<StreamId>,
    /// Endpoints that have failed, and why.
    pub failures: Vec<(usize, &'static str)>,
    /// Whether a datagram has arrived, or a stream has failed, since the rail last looked.
    pub is_stirred: bool,
    /// Counts what was sent and received.
    pub traffic: u64,
    swept: Instant,
    lenient_until: Instant,
}

impl Exchange {
    pub fn new(carrier: Carrier, me: Process, address: Address, patience: Patience) -> Self {
        let (hello, now) = (Hello { address, job: me.job, rank: me.rank.into() }, Instant::now());
        let (streams, by_token, active, ready, resting, failures) = Default::default();
        let (is_stirred, traffic, swept, lenient_until) = (false, 0, now, now);
        Self {
            carrier,
            hello,
            patience,
            streams,
            by_token,
            active,
            ready,
            resting,
            failures,
            is_stirred,
            traffic,
            swept,
            lenient_until,
        }
    }

    pub fn stream(&mut self, id: StreamId) -> &mut Stream {
        &mut self.streams[id.0]
    }

    /// The stream to the rail with this address. One that was closed begins afresh.
    pub fn open(&mut self, address: Address) -> StreamId {
        let id = self.by_token.get(&address.token).copied().unwrap_or_else(|| self.add(address, 0));
        let stream = self.stream(id);
        if stream.life == Life::Closed {
            stream.restart(stream.generation.saturating_add(1), Life::Unannounced);
        }
        id
    }

    fn add(&mut self, address: Address, generation: u32) -> StreamId {
        let id = StreamId(self.streams.len());
        self.streams.push(Stream::new(address, generation));
        self.by_token.insert(address.token, id);
        id
    }

    /// Stops a stream, and drops what it holds.
    pub fn halt(&mut self, id: StreamId) {
        let stream = self.stream(id);
        let life = if let Life::Open(endpoint) = stream.life { Life::Failed(endpoint) } else { stream.life };
        stream.restart(stream.generation, life);
    }

    pub fn close(&mut self, id: StreamId) {
        let stream = self.stream(id);
        if let Life::Open(endpoint) | Life::Failed(endpoint) = std::mem::replace(&mut stream.life, Life::Closed) {
            self.failures.retain(|(failed, _)| *failed != endpoint);
        }
        self.resume(id);
    }

    fn fail(&mut self, id: StreamId, cause: &'static str) {
        if let Life::Open(endpoint) = self.stream(id).life {
            self.failures.push((endpoint, cause));
            self.is_stirred = true;
        }
        self.halt(id);
    }

    /// Lets a stream's datagrams be consumed again.
    pub fn resume(&mut self, id: StreamId) {
        self.stream(id).is_paused = false;
        self.note_change(id);
    }

    fn note_change(&mut self, id: StreamId) {
        let stream = &mut self.streams[id.0];
        while stream.life == Life::Closed && stream.window.consume().is_some() {}
        if !std::mem::replace(&mut stream.is_active, true) {
            self.active.push(id);
        }
        if stream.has_next() && !std::mem::replace(&mut stream.is_ready, true) {
            self.ready.push_back(id);
        }
    }

    /// Sends a datagram, or a frame in as many pieces as it takes.
    pub fn send(&mut self, id: StreamId, kind: Kind, bytes: &[u8]) {
        let (stream, here) = (&mut self.streams[id.0], self.hello.address.location);
        if !std::mem::replace(&mut stream.is_greeted, true) && !stream.is_heard {
            stream.push(Kind::Hello, bytemuck::bytes_of(&self.hello));
        }
        let (room, mut rest) = (here.mtu_bytes().min(stream.address.location.mtu_bytes()) - PREAMBLE, bytes);
        while rest.len() > room {
            stream.push(Kind::Piece, &rest[..room]);
            rest = &rest[room..];
        }
        stream.push(kind, rest);
        self.note_change(id);
        self.transmit(Instant::now(), id);
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// A stream that may have a datagram to consume. Each gets its turn.
    pub fn next_ready(&mut self) -> Option<StreamId> {
        self.ready.pop_front().inspect(|id| self.streams[id.0].is_ready = false)
    }

    /// Consumes a stream's datagrams until one is whole, which it leaves in `body`.
    pub fn consume(&mut self, id: StreamId, body: &mut Vec<u8>) -> Option<Kind> {
        let (stream, longest, mut whole) =
            (&mut self.streams[id.0], self.hello.address.max_frame as usize + HEAD, None);
        while whole.is_none() && stream.has_next() {
            let (kind, bytes) = stream.window.consume()?;
            stream.pieces.extend_from_slice(bytes);
            if kind != Kind::Piece || stream.pieces.len() > longest {
                whole = Some(if stream.pieces.len() > longest { Kind::Piece } else { kind });
                body.clear();
                std::mem::swap(body, &mut stream.pieces);
            }
        }
        stream.is_paused |= whole == Some(Kind::Switch);
        self.note_change(id);
        self.transmit(Instant::now(), id);
        whole
    }

    /// Takes in what has arrived, but never so much that a flood delays all else. Says whether that was all.
    pub fn receive(&mut self) -> bool {
        (0..8 * WINDOW).any(|_| self.receive_one().is_none())
    }

    fn receive_one(&mut self) -> Option<()> {
        let bytes = self.carrier.receive()?;
        let Some((preamble, kind, body)) = Preamble::parse(bytes, self.hello.address.token) else { return Some(()) };
        let id = match self.by_token.get(&preamble.from) {
            Some(&id) => id,
            None => {
                // What has overtaken the hello cannot be acknowledged, and will come again.
                let hello = Hello::parse(body).filter(|it| kind == Kind::Hello && it.address.token == preamble.from);
                let Some(Hello { address, .. }) = hello else { return Some(()) };
                self.streams.push(Stream::new(address, preamble.generation));
                *self.by_token.entry(preamble.from).or_insert(StreamId(self.streams.len() - 1))
            }
        };
        let (stream, now) = (&mut self.streams[id.0], Instant::now());
        match stream.life {
            Life::Failed(_) => return Some(()),
            _ if preamble.generation < stream.generation => return Some(()),
            _ if preamble.generation == stream.generation => {}
            Life::Open(_) => {
                self.fail(id, "it has closed the connection");
                return Some(());
            }
            Life::Closed | Life::Unannounced => stream.restart(preamble.generation, Life::Unannounced),
        }
        stream.window.receive(now, if kind == Kind::Gone { Kind::Ack } else { kind }, preamble.numbers, body);
        stream.refill();
        (stream.is_heard, stream.has_departed) = (true, stream.has_departed || kind == Kind::Gone);
        // Its sender waits for the acknowledgement.
        if kind == Kind::Switch {
            stream.window.hurry();
        }
        (self.is_stirred, self.traffic) = (true, self.traffic + 1);
        self.note_change(id);
        self.transmit(now, id);
        Some(())
    }

    /// Sends what is due to one peer, as far as there is room.
    fn transmit(&mut self, now: Instant, id: StreamId) {
        let stream = &mut self.streams[id.0];
        while !stream.window.is_idle() {
            let way = self.carrier.way_to(&stream.address);
            stream.unknown_since = (way == Way::Unknown).then(|| stream.unknown_since.unwrap_or(now));
            let (to, generation) = (stream.address, stream.generation);
            let next = (way == Way::Clear).then(|| stream.window.transmit(now, RETRANSMIT)).flatten();
            let Some((kind, numbers, body)) = next else { return };
            let preamble =
                Preamble { to: to.token, from: self.hello.address.token, generation, kind: kind as u32, numbers };
            self.carrier.send(&to, bytemuck::bytes_of(&preamble), body);
            self.traffic += 1;
        }
    }

    /// [`Exchange::sweep`], unless that has just been done.
    pub fn sweep_now_and_then(&mut self) {
        if !self.active.is_empty() && self.swept.elapsed() > SWEEP {
            self.sweep();
        }
    }

    /// Has the next sweep send every acknowledgement that waits for a datagram to ride on.
    pub fn hurry(&mut self) {
        self.active.iter().for_each(|id| self.streams[id.0].window.hurry());
    }

    /// Sends what is due to all peers, and gives up on those that have been silent for too long.
    pub fn sweep(&mut self) {
        let now = Instant::now();
        if now - std::mem::replace(&mut self.swept, now) > LONGEST_GAP {
            self.lenient_until = now + LONGEST_GAP;
        }
        for index in (0..self.active.len()).rev() {
            let id = self.active[index];
            self.transmit(now, id);
            let stream = &self.streams[id.0];
            let silence = stream.unknown_since.map_or(stream.window.silence(now), |since| now - since);
            match stream.is_heard {
                _ if now < self.lenient_until => {}
                false if silence > self.patience.at_first => self.fail(
                    id,
                    "it does not answer; check that the ports can reach each other (btl_verbs_routed, \
                     btl_verbs_max_ports) and that the peer still runs, or raise btl_verbs_connect_timeout",
                ),
                true if silence > self.patience.later => self.fail(
                    id,
                    "it answers no more datagrams; check cables and switches, or raise btl_verbs_timeout if it is only stopped",
                ),
                _ => {}
            }
            let stream = &mut self.streams[id.0];
            if stream.window.is_idle() {
                (stream.is_active, stream.unknown_since) = (false, None);
                self.active.swap_remove(index);
                self.resting.extend((!std::mem::replace(&mut stream.is_resting, true)).then_some(id));
            }
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.active.is_empty()
    }

    /// Whether every peer that is still there has all that was sent.
    pub fn is_delivered(&self) -> bool {
        self.active.iter().map(|id| &self.streams[id.0]).all(|stream| stream.has_departed || stream.is_delivered())
    }

    /// Gives back the memory of the streams that have fallen idle.
    pub fn shrink(&mut self) {
        for id in self.resting.drain(..) {
            self.streams[id.0].is_resting = false;
            self.streams[id.0].shrink();
        }
    }

    /// Tells the peers that the rail is gone. Without this, one that leaves a moment later would wait in vain for its own
    /// last acknowledgement.
    pub fn say_farewell(&mut self, limit: Instant) {
        let from = self.hello.address.token;
        for stream in self.streams.iter().filter(|stream| stream.is_heard && !stream.has_departed) {
            while self.carrier.way_to(&stream.address) != Way::Clear && Instant::now() < limit {
                self.carrier.receive();
            }
            let (to, generation, numbers) = (stream.address.token, stream.generation, stream.window.numbers());
            let preamble = Preamble { to, from, generation, kind: Kind::Gone as u32, numbers };
            self.carrier.send(&stream.address, bytemuck::bytes_of(&preamble), &[]);
        }
        while !self.carrier.is_drained() && Instant::now() < limit {
            self.carrier.receive();
        }
    }
}
