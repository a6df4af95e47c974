//! Polls the rings and the completion queue, and delivers each peer's frames in the order of their numbers.
//!
//! A write lands before a later send on the same queue pair completes. So when a frame from the shared queue is ahead
//! of its turn, those before it are in the ring already, and no frame ever has to be set aside.

use std::ops::Range;

use railmpi_btl_api::{Endpoint, Error, Event, Frame, Header, Sent};

use super::connection::State;
use super::{Rail, SHORTEST_NAP, ring};
use crate::diagnosis;
use crate::hardware::Completion;
use crate::wire::{FOOTER, Footer, Purpose};

/// After this many frames from rings, the completion queue has a turn.
const LONGEST_STREAK: usize = 16;

enum Place {
    Ring(usize),
    Shared(usize),
}

/// A frame for the engine.
struct Arrival {
    from: usize,
    head: Header,
    place: Place,
    body: Range<usize>,
}

impl Rail {
    #[inline]
    pub(super) fn next_event(&mut self) -> Option<Event<'_>> {
        let Arrival { from, head, place, body } = loop {
            if self.courier.has_news() {
                self.read_news();
            }
            if let Err(cause) = self.receives.refill() {
                self.fail_all(&Error::os("post receive buffers", cause));
            }
            if !self.events.is_empty() {
                return self.events.pop_front();
            }
            let ring = if self.completions.has_fetched() { None } else { self.ready_ring() };
            let arrival = match ring {
                Some(turn) if self.streak < LONGEST_STREAK || self.completions.peek().is_none() => {
                    self.streak = self.streak % LONGEST_STREAK + 1;
                    let id = self.rings[turn];
                    self.rings[turn..].rotate_left(1);
                    self.take_from_ring(id)
                }
                _ => {
                    self.streak = 0;
                    let completion = self.completions.peek()?;
                    self.on_completion(completion)
                }
            };
            if let Some(arrival) = arrival {
                break arrival;
            }
        };
        let bytes = match place {
            Place::Ring(slot) => self.connections[from].reader.as_ref()?.slots.get(slot),
            Place::Shared(buffer) => self.receives.buffers.get(buffer),
        };
        Some(Event::Frame(Frame { from: Endpoint(from as u32), head, body: &bytes[body] }))
    }

    /// The place in `rings` of one whose next frame is due.
    #[inline]
    pub(super) fn ready_ring(&self) -> Option<usize> {
        self.rings.iter().position(|&id| self.connections[id].ring_has_next_frame())
    }

    #[inline]
    fn take_from_ring(&mut self, id: usize) -> Option<Arrival> {
        // This comes first, so that the slot which is about to be lent is not among those returned.
        if self.connections[id].reader.as_ref()?.is_half_owed() {
            let _or_with_the_next_frame = self.send_control(id, Purpose::Credit, [0; 2]);
        }
        self.nap = SHORTEST_NAP;
        let reader = self.connections[id].reader.as_mut()?;
        let frame = Footer::parse(reader.peek());
        let place = Place::Ring(reader.advance());
        self.accept(id, frame, place)
    }

    /// Handles the oldest completion, unless a frame in the peer's ring must go before it.
    #[inline]
    fn on_completion(&mut self, completion: Completion) -> Option<Arrival> {
        let id = self.by_queue_pair.get(&completion.queue_pair).copied();
        if let Some(id) = id.filter(|&id| self.connections[id].ring_has_next_frame()) {
            return self.take_from_ring(id);
        }
        self.completions.pop();
        if let Ok(buffer) = completion.buffer() {
            self.receives.spend(buffer);
        }
        let id = id?;
        match completion.buffer() {
            _ if !completion.succeeded() => self.fail(id, &diagnosis::completion(completion.status)),
            Err(work) => self.on_sent(id, work),
            Ok(buffer) => return self.on_received(id, buffer, completion.len),
        }
        None
    }

    #[inline]
    fn on_received(&mut self, id: usize, buffer: usize, len: usize) -> Option<Arrival> {
        if self.connections[id].state != State::Up {
            self.come_up(id);
        }
        if self.rings.len() < self.policy.most && len <= ring::SLOT {
            self.consider_ring(id);
        }
        if self.connections[id].state != State::Up {
            return None;
        }
        let frame = self.receives.buffers.get(buffer).get(..len).and_then(Footer::parse);
        self.accept(id, frame.filter(|(.., body)| body.len() + FOOTER == len), Place::Shared(buffer))
    }

    #[inline]
    fn accept(&mut self, id: usize, frame: Option<(Footer, Purpose, Range<usize>)>, place: Place) -> Option<Arrival> {
        let connection = &mut self.connections[id];
        let mut is_sound = |footer: &Footer| {
            footer.sequence == connection.next_received && connection.writer.credit(footer.credits).is_some()
        };
        let Some((footer, purpose, body)) = frame.filter(|(footer, ..)| is_sound(footer)) else {
            self.fail(
                id,
                &"a frame is malformed or out of order; if eager RDMA is on, set btl_verbs_use_eager_rdma to 0",
            );
            return None;
        };
        connection.next_received = connection.next_received.wrapping_add(1);
        match purpose {
            Purpose::Data => {
                return Some(Arrival { from: id, head: Header(footer.head[0], footer.head[1]), place, body });
            }
            Purpose::Grant => connection.writer = ring::Writer::granted(footer.head),
            Purpose::Credit => {}
            Purpose::Goodbye => self.fail(id, &"it has closed the connection"),
        }
        None
    }

    /// Counts a small frame, and gives its sender a ring once it has sent enough of them.
    fn consider_ring(&mut self, id: usize) {
        let connection = &mut self.connections[id];
        connection.small_frames += 1;
        let is_due = connection.reader.is_none() && connection.small_frames >= self.policy.threshold;
        if !is_due || connection.state != State::Up || !self.outlet.has_room(connection, 1, Some(0)) {
            return;
        }
        let Ok(reader) = ring::Reader::new(&self.port.device, self.policy.slots) else {
            // Memory is short, and the send queue does the same job.
            self.policy.most = self.rings.len();
            return;
        };
        if self.send_control(id, Purpose::Grant, reader.grant()) == Sent::Done {
            self.connections[id].reader = Some(reader);
            self.rings.push(id);
            // Another thread may be asleep with no deadline.
            self.courier.ring_doorbell();
        }
    }
}
