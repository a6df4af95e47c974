//! How endpoints and their connections end: by failure, by the engine's choice, and with the rail.
//!
//! A queue pair that may still have work is halted at once, but destroyed only later, since some drivers then drop its
//! completions and with them the receive buffers that they name.

use std::fmt::Display;
use std::time::{Duration, Instant};

use railmpi_btl_api::{Endpoint, Error, Event, Sent};

use super::Rail;
use super::peer::{Connection, Phase, State};
use crate::manager::Life;
use crate::wire::{Kind, Purpose};

/// How long a rail that is dropped waits for its last frames to be acknowledged, and then for its farewells to leave.
const LINGER: Duration = Duration::from_secs(3);
const FAREWELL: Duration = Duration::from_millis(200);
/// How long a halted queue pair takes to give up its work.
const FLUSHING: Duration = Duration::from_secs(1);

pub struct Halted {
    _connection: Box<Connection>,
    since: Instant,
    /// Its requests, which may still take places in the completion queue.
    outstanding: usize,
}

impl Rail {
    #[cold]
    pub(super) fn fail(&mut self, id: usize, cause: &dyn Display) {
        match self.peers[id].state {
            State::Failed => {}
            State::Closing => self.forget(id),
            State::Open => {
                self.halt_connection(id);
                self.manager.exchange().halt(self.peers[id].stream);
                self.peers[id].state = State::Failed;
                let (caps, process) = (&self.port.caps, self.peers[id].process);
                let omen = self.omen.map(|omen| format!(" ({omen})")).unwrap_or_default();
                let message = format!("port {} ({}) cannot reach {process}{omen}: {cause}", caps.port, caps.details);
                self.events.push_back(Event::Down(Endpoint(id as u32), Error::new(message)));
                // Whoever waits for a send buffer may now have one, with no completion to say so.
                self.wake_sleeper();
            }
        }
    }

    #[cold]
    pub(super) fn fail_all(&mut self, cause: &dyn Display) {
        for id in Vec::from_iter(self.peers.iter().map(|(id, _)| id)) {
            self.fail(id, cause);
        }
    }

    fn take_connection(&mut self, id: usize) -> Option<Box<Connection>> {
        self.outlet.drop_burst_of(id, &self.manager);
        let connection = self.peers[id].connection.take()?;
        self.by_queue_pair.remove(&connection.pair.end.queue_pair);
        self.manager.dialer().into_iter().for_each(|mut dialer| dialer.hang_up(connection.pair.end));
        self.outlet.signals.give_back(connection.signal);
        self.rings.retain(|ring| *ring != id);
        self.inlet.forget(id);
        Some(connection)
    }

    /// Ends a connection that has no work left in either direction.
    pub(super) fn destroy_connection(&mut self, id: usize) {
        self.take_connection(id);
    }

    fn halt_connection(&mut self, id: usize) {
        let Some(mut connection) = self.take_connection(id) else { return };
        connection.pair.halt();
        let outstanding = connection.pending.len();
        for pending in std::mem::take(&mut connection.pending) {
            self.outlet.release(&mut connection, pending);
        }
        self.halted.push_back(Halted { _connection: connection, since: Instant::now(), outstanding });
    }

    pub(super) fn forget(&mut self, id: usize) {
        self.halt_connection(id);
        self.peers.remove(id);
    }

    pub(super) fn destroy_halted(&mut self) {
        while self.completions.peek().is_none()
            && let Some(halted) = self.halted.pop_front_if(|halted| halted.since.elapsed() > FLUSHING)
        {
            self.outlet.outstanding -= halted.outstanding;
        }
        self.do_chores();
    }

    pub(super) fn close_peer(&mut self, id: usize) {
        let Some(peer) = self.peers.get(id).filter(|peer| peer.state != State::Closing) else { return };
        let (stream, phase) = (peer.stream, peer.connection.as_ref().map(|connection| connection.phase));
        // Frames may go on leaving, but no transfer may touch the program's memory any more.
        let may_linger = peer.connection.as_ref().is_some_and(|it| {
            it.next_sent != 0
                && it.pending.iter().all(|pending| pending.token.is_none())
                && it.pair.forbid_access().is_ok()
        });
        let is_told = may_linger
            && matches!(phase, Some(Phase::Up | Phase::Leaving))
            && self.send_control(id, Purpose::Goodbye, [0; 2]) == Sent::Done;
        let mut exchange = self.manager.exchange();
        let known = exchange.stream(stream);
        if !is_told && known.life == Life::Open(id) && (known.is_greeted || known.is_heard) {
            exchange.send(stream, Kind::Goodbye, &[]);
        }
        exchange.close(stream);
        drop(exchange);
        self.manager.rouse();
        if may_linger && self.connection(id).is_some_and(|connection| !connection.pending.is_empty()) {
            self.rings.retain(|ring| *ring != id);
            self.inlet.forget(id);
            self.peers[id].state = State::Closing;
        } else {
            self.forget(id);
        }
        let is_its =
            |event: &Event<'_>| matches!(event, Event::Accepted(of, _) | Event::Down(of, _) if of.0 as usize == id);
        self.events.retain(|event| !is_its(event));
    }

    /// Whether a peer that is still there may lack a frame.
    fn is_sending(&self) -> bool {
        let mut exchange = self.manager.exchange();
        let mut peers = self.by_queue_pair.values().map(|&id| &self.peers[id]);
        peers.any(|peer| {
            peer.connection.as_ref().is_some_and(|it| !it.pending.is_empty())
                && !exchange.stream(peer.stream).has_departed
        }) || !exchange.is_delivered()
    }
}

impl Drop for Rail {
    fn drop(&mut self) {
        if self.manager.is_forked() {
            return;
        }
        self.end_burst();
        let limit = Instant::now() + LINGER;
        while self.is_sending() && Instant::now() < limit {
            if self.next_event().is_none() {
                for id in self.connected_peers() {
                    if self.connection(id).is_some_and(|it| it.unsignaled > 0 && it.awaits_no_completion()) {
                        self.probe(id);
                    }
                }
                self.datagrams.warm();
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        self.manager.stop();
        self.manager.exchange().say_farewell(Instant::now() + FAREWELL);
    }
}
