//! Connects queue pairs, and acts on the courier's other news.
//!
//! The handshake is call, answer, ready. It is the same for both sides, so two calls that cross join the same two
//! queue pairs. Letters arrive once each, but in any order.

use railmpi_btl_api::{Endpoint, Error, Event};
use railmpi_rdma_core_sys as sys;

use super::Rail;
use super::connection::State;
use crate::courier::News;
use crate::diagnosis;
use crate::hardware::{Incident, QueuePair};
use crate::wire::{Letter, Stage};

impl Rail {
    /// Calls the peer, unless that has been done.
    #[cold]
    pub(super) fn dial(&mut self, id: usize) {
        if self.connections[id].state == State::Idle {
            match self.create_pair(id) {
                Ok(()) => self.tell(id, Stage::Call),
                Err(cause) => self.fail(id, &cause),
            }
        }
    }

    fn create_pair(&mut self, id: usize) -> Result<(), Error> {
        let limits = &self.outlet.limits;
        let pair =
            QueuePair::reliable(&self.port.device, &self.completions, &self.receives, limits.depth, limits.inline)?;
        self.by_queue_pair.insert(pair.end.queue_pair, id);
        let connection = &mut self.connections[id];
        connection.pending.reserve(limits.depth);
        (connection.pair, connection.state) = (Some(pair), State::Calling);
        Ok(())
    }

    pub(super) fn tell(&self, id: usize, stage: Stage) {
        let connection = &self.connections[id];
        let mut letter = Letter::new(stage, self.me, self.courier.address, &connection.address);
        letter.senders_end = connection.end().unwrap_or_default();
        letter.receivers_end = connection.remote.unwrap_or_default();
        self.courier.send(connection.address, letter);
    }

    #[cold]
    pub(super) fn read_news(&mut self) {
        for news in self.courier.take_news() {
            match news {
                News::Letter(letter) if letter.stage() == Stage::Call => self.on_call(&letter),
                News::Letter(letter) => self.on_reply(&letter),
                News::Undelivered(letter) => self.on_undelivered(&letter),
                News::Incident(incident) => self.on_incident(incident),
                News::Tick => self.on_tick(),
            }
        }
    }

    pub(super) fn on_call(&mut self, letter: &Letter) {
        let process = letter.process();
        let id = self.by_process.get(&process).copied().unwrap_or_else(|| {
            let id = self.add_connection(process, letter.sender);
            self.events.push_back(Event::Accepted(Endpoint(id as u32), process));
            id
        });
        let connection = &mut self.connections[id];
        if let State::Idle | State::Calling = connection.state {
            match self.join(id, letter) {
                Ok(()) => self.tell(id, Stage::Answer),
                Err(cause) => self.fail(id, &cause),
            }
        } else if connection.remote != Some(letter.senders_end) {
            connection.successor = Some(Box::new(*letter));
        }
    }

    fn on_reply(&mut self, letter: &Letter) {
        let Some(&id) = self.by_process.get(&letter.process()) else { return };
        let connection = &mut self.connections[id];
        if connection.end() != Some(letter.receivers_end) {
            return;
        }
        if letter.stage() == Stage::Gone {
            connection.departed = true;
            return;
        }
        if connection.state == State::Calling {
            match self.join(id, letter) {
                Ok(()) => self.tell(id, Stage::Ready),
                Err(cause) => self.fail(id, &cause),
            }
        }
        self.come_up(id);
    }

    /// Connects our queue pair to the one that the letter names.
    fn join(&mut self, id: usize, letter: &Letter) -> Result<(), Error> {
        if self.connections[id].state == State::Idle {
            self.create_pair(id)?;
        }
        let connection = &mut self.connections[id];
        (connection.state, connection.remote) = (State::Answered, Some(letter.senders_end));
        let pair = connection.pair.as_ref().expect("a connection that calls has a queue pair");
        pair.connect(&self.port.device, &self.port.path, &letter.sender.location, letter.senders_end)
    }

    /// Takes note that the peer's queue pair is connected too.
    #[cold]
    pub(super) fn come_up(&mut self, id: usize) {
        if self.connections[id].state == State::Answered {
            self.connections[id].state = State::Up;
            self.send_held(id);
        }
    }

    fn on_undelivered(&mut self, letter: &Letter) {
        let Some(&id) = self.by_queue_pair.get(&letter.senders_end.queue_pair) else { return };
        let connection = &self.connections[id];
        if connection.end() == Some(letter.senders_end) && matches!(connection.state, State::Calling | State::Answered)
        {
            let cause = "it does not answer; check that the ports can reach each other and that the peer still runs, \
                         or raise btl_verbs_connect_timeout";
            self.fail(id, &cause);
        }
    }

    fn on_incident(&mut self, incident: Incident) {
        match incident {
            Incident::Port(port, sys::IBV_EVENT_PORT_ACTIVE) if port == self.port.path.port => self.omen = None,
            // A link that comes back before the retries run out costs nothing, so this alone is no failure.
            Incident::Port(port, event) if port == self.port.path.port => {
                self.omen = self.omen.or(diagnosis::port_event(event));
            }
            Incident::QueuePair(number, cause) => {
                if let Some(&id) = self.by_queue_pair.get(&number) {
                    self.fail(id, &format_args!("{cause}: the peer has probably addressed memory that was freed"));
                }
            }
            Incident::Fatal(cause) => {
                self.fail_all(&format_args!("{cause}: the device has failed; see the kernel's log"))
            }
            Incident::Port(..) | Incident::Harmless => {}
        }
    }

    /// Tests the path to each peer, since a rank that only receives would never learn of its death.
    fn on_tick(&mut self) {
        self.destroy_halted();
        for id in self.connection_ids() {
            let connection = &self.connections[id];
            match connection.state {
                State::Calling | State::Answered => self.tell(id, Stage::Ping),
                _ if connection.awaits_no_completion() => self.probe(id),
                _ => {}
            }
        }
    }

    pub(super) fn connection_ids(&self) -> Vec<usize> {
        self.connections.iter().map(|(id, _)| id).collect()
    }
}
