//! Sending, from taking a slot to its completion.

use railmpi_btl_api::{Endpoint, Error, Event, Header, Sent, Token};

use super::Rail;
use crate::libfabric::{Destination, Slot, Taken};
use crate::peers::{Route, State};
use crate::wire::{self, HEAD, Kind, Numbers, PREAMBLE};

/// One peer gets this part of the slots at most, so that one that is away does not hold up the others.
const SHARE: usize = 8;

/// What a slot is in use for, and with whom. A refusal has no errand.
pub type Errand = (Endpoint, Task);

#[derive(Clone, Copy)]
pub enum Task {
    Hello,
    Frame,
    /// A put or get, and the notice that follows it.
    Transfer(Token, Option<Header>),
    Notice(Token),
}

#[derive(Clone, Copy)]
pub struct Waiting {
    slot: Slot,
    len: usize,
    to: Destination,
}

impl Rail {
    /// A slot for an open peer, which has been greeted by then; or else what to tell the caller.
    pub(super) fn reserve(&mut self, to: Endpoint, task: Task) -> Result<Slot, Sent> {
        let peer = &mut self.peers[to];
        if peer.state != State::Open {
            return Err(Sent::Down);
        }
        self.nap.note_activity();
        if peer.stream.slots > self.port.send_slots() / SHARE || self.port.free_slots() < 2 {
            self.turned_away = true;
            return Err(Sent::Full);
        }
        if !std::mem::replace(&mut peer.stream.greeted, true) {
            let (slot, len) = (self.assign(to, Task::Hello), self.peers.address.len());
            self.port.bytes(slot)[PREAMBLE..][..len].copy_from_slice(&self.peers.address);
            self.post_next(to, slot, Kind::Hello, len);
        }
        Ok(self.assign(to, task))
    }

    fn assign(&mut self, to: Endpoint, task: Task) -> Slot {
        let slot = self.port.take().expect("a slot is free");
        self.errands[slot.0] = Some((to, task));
        self.peers[to].stream.slots += 1;
        slot
    }

    pub(super) fn free(&mut self, slot: Slot) -> Option<Errand> {
        self.port.give_back(slot);
        self.errands[slot.0].take().inspect(|(to, _)| self.peers[*to].stream.slots -= 1)
    }

    pub(super) fn send_frame(&mut self, to: Endpoint, head: Header, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        let slot = match self.reserve(to, Task::Frame) {
            Ok(slot) => slot,
            Err(refusal) => return refusal,
        };
        self.peers[to].stream.frames += 1;
        fill(&mut self.port.bytes(slot)[PREAMBLE + HEAD..][..len]);
        self.post_frame(to, slot, head, len);
        if self.progresses_alone && self.waiting.is_empty() { Sent::Done } else { Sent::Held }
    }

    fn post_frame(&mut self, to: Endpoint, slot: Slot, head: Header, len: usize) {
        self.port.bytes(slot)[PREAMBLE..][..HEAD].copy_from_slice(&wire::frame_head(head));
        self.post_next(to, slot, Kind::Frame, HEAD + len);
    }

    fn post_next(&mut self, to: Endpoint, slot: Slot, kind: Kind, len: usize) {
        let peer = &mut self.peers[to];
        let (route, sequence) = (peer.route.expect("an open peer has a route"), peer.stream.sent);
        peer.stream.sent = sequence.wrapping_add(1);
        self.post(route, slot, kind, sequence, len);
    }

    /// Sends a message whose body of `len` bytes is in its slot, now or once the provider has room.
    pub(super) fn post(&mut self, route: Route, slot: Slot, kind: Kind, sequence: u32, len: usize) {
        let preamble = route.preamble(self.peers.me, kind, Numbers { sequence, ..Numbers::default() });
        self.port.bytes(slot)[..PREAMBLE].copy_from_slice(&preamble.to_bytes());
        let message = Waiting { slot, len: PREAMBLE + len, to: route.destination };
        if self.waiting.iter().any(|other| other.to == message.to) || !self.attempt(message) {
            self.waiting.push(message);
        }
    }

    /// Whether the message is off our hands.
    fn attempt(&mut self, Waiting { slot, len, to }: Waiting) -> bool {
        let taken = self.port.send(slot, len, to).map_err(|cause| self.on_finished(slot, Err(cause)));
        !matches!(taken, Ok(Taken::NotNow))
    }

    pub(super) fn retry_waiting(&mut self) {
        let mut index = 0;
        while let Some(&message) = self.waiting.get(index) {
            if self.waiting[..index].iter().all(|earlier| earlier.to != message.to) && self.attempt(message) {
                self.waiting.remove(index);
            } else {
                index += 1;
            }
        }
    }

    /// The event that a completion gives. `Drained` cannot be queued, since another frame may be held meanwhile.
    pub(super) fn on_finished(&mut self, slot: Slot, outcome: Result<(), Error>) -> Option<Event<'static>> {
        let (to, task) = self.free(slot)?;
        if let Err(cause) = outcome {
            self.peers.fail(to, cause);
        }
        let peer = &mut self.peers[to];
        match task {
            _ if peer.state != State::Open => None,
            Task::Hello => None,
            Task::Frame => {
                peer.stream.frames -= 1;
                (peer.stream.frames == 0).then_some(Event::Drained(to))
            }
            Task::Transfer(token, Some(notice)) => {
                let slot = self.assign(to, Task::Notice(token));
                self.post_frame(to, slot, notice, 0);
                None
            }
            Task::Transfer(token, None) | Task::Notice(token) => Some(Event::RdmaDone(token)),
        }
    }
}
