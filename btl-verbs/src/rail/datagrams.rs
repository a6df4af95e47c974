//! Frames that travel as datagrams, and the rail's turn at the exchange.

use railmpi_btl_api::{Endpoint, Event, Header, Process, Sent};

use super::peer::{Phase, State};
use super::receive::{Arrival, Place};
use super::send::{Body, Outgoing};
use super::{Rail, endpoint_of};
use crate::manager::{Life, StreamId};
use crate::wire::{HEAD, Handshake, Hello, Kind, Purpose};

/// While no datagrams come, only one poll in this many looks for them.
const COLD_INTERVAL: u32 = 16;
/// After a datagram, this many polls in a row do.
const HEAT: u32 = 256;

#[derive(Default)]
pub struct Desk {
    /// The frame that is being cut, and the one that the last poll lent.
    staged: Vec<u8>,
    pub lent: Vec<u8>,
    polls: u32,
    heat: u32,
}

impl Desk {
    pub fn warm(&mut self) {
        self.heat = HEAT;
    }

    /// Counts a poll, and says whether datagrams go first in it.
    #[inline]
    pub fn has_turn(&mut self) -> bool {
        self.polls = self.polls.wrapping_add(1);
        self.polls.is_multiple_of(COLD_INTERVAL)
    }

    #[inline]
    pub fn is_warm(&self) -> bool {
        self.heat != 0
    }
}

/// What a look at the datagrams has found.
pub enum Found {
    Nothing,
    /// Something that was not a frame.
    Other,
    Frame(Arrival),
}

impl Rail {
    /// Sends to a peer whose connection is not up.
    #[inline(never)]
    pub(super) fn send_datagram(&mut self, id: usize, head: Header, body: Body<'_>) -> Sent {
        if self.connection(id).is_some() && self.comes_up(id) {
            return self.send_frame(id, Outgoing { purpose: Purpose::Data, head: [head.0, head.1], token: None }, body);
        }
        let Some(peer) = self.peers.get_mut(id).filter(|peer| peer.state == State::Open) else { return Sent::Down };
        let mut exchange = self.manager.exchange();
        let must_wait =
            peer.connection.as_ref().is_some_and(|it| matches!(it.phase, Phase::Switching | Phase::Leaving));
        self.datagrams.warm();
        match exchange.stream(peer.stream) {
            stream if stream.life != Life::Open(id) => return Sent::Down,
            stream if must_wait || !stream.has_room() => return Sent::Full,
            _ => {}
        }
        let (staged, len) = (&mut self.datagrams.staged, body.len());
        staged.resize(len, 0);
        body.write(staged);
        staged.extend_from_slice(bytemuck::bytes_of(&[head.0, head.1]));
        exchange.send(peer.stream, Kind::Frame, staged);
        drop(exchange);
        self.manager.rouse();
        self.note_demand(id, 1 + (len >> 10) as i64);
        Sent::Done
    }

    /// Takes the handshake as far as it can go, since a caller that only sends may never poll.
    fn comes_up(&mut self, id: usize) -> bool {
        let stream = self.peers[id].stream;
        self.manager.exchange().receive();
        while self.manager.exchange().stream(stream).has_next_that_is_no_frame() {
            self.take_datagram(stream);
        }
        self.do_chores();
        self.connection(id).is_some_and(|connection| connection.phase == Phase::Up)
    }

    /// Sends a datagram that is not a frame. There is always room for those.
    pub(super) fn tell(&mut self, id: usize, kind: Kind, body: &[u8]) {
        self.manager.exchange().send(self.peers[id].stream, kind, body);
        self.manager.rouse();
        self.datagrams.warm();
    }

    #[inline(never)]
    pub(super) fn poll_datagrams(&mut self) -> Found {
        let Some(mut exchange) = self.manager.try_exchange() else { return Found::Nothing };
        if !exchange.has_ready() {
            exchange.receive();
            exchange.sweep_now_and_then();
        }
        let (is_stirred, stream) = (std::mem::take(&mut exchange.is_stirred), exchange.next_ready());
        if !is_stirred && stream.is_none() {
            self.datagrams.heat = self.datagrams.heat.saturating_sub(1);
            return Found::Nothing;
        }
        let failures = std::mem::take(&mut exchange.failures);
        drop(exchange);
        self.manager.rouse();
        self.datagrams.warm();
        failures.into_iter().for_each(|(id, cause)| self.fail(id, &cause));
        self.do_chores();
        match stream.map(|stream| self.take_datagram(stream)) {
            Some(Found::Frame(arrival)) => Found::Frame(arrival),
            _ => Found::Other,
        }
    }

    /// Handles the next datagram of a stream.
    pub(super) fn take_datagram(&mut self, stream: StreamId) -> Found {
        let (mut exchange, body) = (self.manager.exchange(), &mut self.datagrams.lent);
        let Some(kind) = exchange.consume(stream, body) else { return Found::Nothing };
        let Life::Open(id) = exchange.stream(stream).life else {
            match Hello::parse(body).filter(|_| kind == Kind::Hello) {
                Some(hello) => {
                    let process = Process { job: hello.job, rank: hello.rank as u32 };
                    let id = endpoint_of(&mut self.peers, &mut exchange, stream, process);
                    self.events.push_back(Event::Accepted(Endpoint(id as u32), process));
                }
                None => exchange.close(stream),
            }
            return Found::Other;
        };
        drop(exchange);
        self.manager.rouse();
        if let (Kind::Frame, Some((bytes, head))) = (kind, body.split_last_chunk::<HEAD>()) {
            let [first, second] = bytemuck::cast(*head);
            let (head, body) = (Header(first, second), 0..bytes.len());
            return Found::Frame(Arrival { from: id, head, place: Place::Datagram, body });
        }
        match (kind, Handshake::parse(body)) {
            (Kind::Hello, _) => {}
            (Kind::Call, Some(call)) => self.on_call(id, &call),
            (Kind::Answer, Some(answer)) => self.on_answer(id, &answer),
            (Kind::Decline, Some(refusal)) => self.on_decline(id, &refusal),
            (Kind::Switch, _) => self.on_switch(id),
            (Kind::Retired, _) => self.on_retired(id),
            (Kind::Goodbye, _) => self.fail(id, &"it has closed the connection"),
            _ => self.fail(id, &"a datagram is malformed"),
        }
        Found::Other
    }
}
