//! How connections end: by failure, by the engine's choice, and with the rail.
//!
//! A queue pair is halted at once, but destroyed only later, since some drivers then drop its completions and with
//! them the receive buffers that they name.

use std::fmt::Display;
use std::time::{Duration, Instant};

use railmpi_btl_api::{Endpoint, Error, Event, Sent};

use super::Rail;
use super::connection::State;
use crate::courier::TICK;
use crate::hardware::QueuePair;
use crate::wire::{Purpose, Stage};

/// How long a rail that is dropped waits for its last frames to be acknowledged.
const LINGER: Duration = Duration::from_secs(3);

pub struct Halted {
    _pair: QueuePair,
    since: Instant,
    /// Its requests, which may still take places in the completion queue.
    outstanding: usize,
}

impl Rail {
    #[cold]
    pub(super) fn fail(&mut self, id: usize, cause: &dyn Display) {
        match self.connections[id].state {
            State::Failed => {}
            State::Closing => self.forget(id),
            _ => {
                self.halt(id);
                let (caps, process) = (&self.port.caps, self.connections[id].process);
                let omen = self.omen.map(|omen| format!(" ({omen})")).unwrap_or_default();
                let message = format!("port {} ({}) cannot reach {process}{omen}: {cause}", caps.port, caps.details);
                self.events.push_back(Event::Down(Endpoint(id as u32), Error::new(message)));
            }
        }
    }

    #[cold]
    pub(super) fn fail_all(&mut self, cause: &dyn Display) {
        for id in self.connection_ids() {
            self.fail(id, cause);
        }
    }

    fn halt(&mut self, id: usize) {
        let connection = &mut self.connections[id];
        if let Some(pair) = connection.pair.take() {
            pair.halt();
            self.by_queue_pair.remove(&pair.end.queue_pair);
            self.halted.push_back(Halted { _pair: pair, since: Instant::now(), outstanding: connection.pending.len() });
        }
        for pending in std::mem::take(&mut connection.pending) {
            self.outlet.release(connection, pending);
        }
        (connection.state, connection.reader) = (State::Failed, None);
        connection.held.clear();
        self.rings.retain(|ring| *ring != id);
        // Whoever waits for a send buffer may now have one, with no completion to say so.
        self.courier.ring_doorbell();
    }

    pub(super) fn forget(&mut self, id: usize) {
        self.halt(id);
        self.connections.remove(id);
    }

    pub(super) fn destroy_halted(&mut self) {
        while self.completions.peek().is_none()
            && let Some(halted) = self.halted.pop_front_if(|halted| halted.since.elapsed() > TICK / 2)
        {
            self.outlet.outstanding -= halted.outstanding;
        }
        self.send_backlog();
    }

    pub(super) fn close_connection(&mut self, id: usize) {
        let Some(connection) = self.connections.get_mut(id).filter(|it| it.state != State::Closing) else { return };
        self.by_process.remove(&connection.process);
        let successor = connection.successor.take();
        // Frames may go on leaving, but no transfer may touch the program's memory any more.
        let lingers = connection.state == State::Up
            && connection.pending.iter().all(|pending| pending.token.is_none())
            && connection.pair.as_ref().is_some_and(|pair| pair.forbid_access().is_ok())
            && self.send_control(id, Purpose::Goodbye, [0; 2]) != Sent::Down;
        if lingers {
            self.rings.retain(|ring| *ring != id);
            let connection = &mut self.connections[id];
            (connection.state, connection.reader) = (State::Closing, None);
        } else {
            self.forget(id);
        }
        self.events.retain(|event| match event {
            Event::Accepted(endpoint, _) | Event::Drained(endpoint) | Event::Down(endpoint, _) => {
                endpoint.0 as usize != id
            }
            _ => true,
        });
        if let Some(call) = successor {
            self.on_call(&call);
        }
    }
}

impl Drop for Rail {
    fn drop(&mut self) {
        if self.courier.is_forked() {
            return;
        }
        let limit = Instant::now() + LINGER;
        while self.connections.iter().any(|(_, it)| !it.pending.is_empty() && !it.departed) && Instant::now() < limit {
            if self.next_event().is_none() {
                for id in self.connection_ids() {
                    if self.connections[id].unsignaled > 0 && self.connections[id].awaits_no_completion() {
                        self.probe(id);
                    }
                }
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        // Without this, a peer that leaves a moment later would wait in vain for its own last acknowledgement.
        for (id, _) in self.connections.iter().filter(|(_, it)| it.remote.is_some() && !it.departed) {
            self.tell(id, Stage::Gone);
        }
    }
}
