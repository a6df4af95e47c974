//! Polls the rings, the completion queue and the datagrams, and delivers each peer's frames in order.
//!
//! A write lands before a later send on the same queue pair completes. So when a frame from a receive buffer is ahead
//! of its turn, those before it are in the ring or among the datagrams already, and no frame ever has to be set aside.

use std::ops::Range;

use railmpi_btl_api::{Endpoint, Error, Event, Frame, Header, Sent};

use super::datagrams::Found;
use super::peer::{Credits, Phase, State};
use super::{Rail, ring};
use crate::diagnosis;
use crate::hardware::Completion;
use crate::wire::{Footer, Purpose};

/// After this many frames from rings, the completion queue has a turn.
const LONGEST_STREAK: usize = 16;

#[derive(Clone, Copy)]
pub enum Place {
    Ring(usize),
    Buffer(usize),
    Datagram,
}

/// A frame for the engine.
pub struct Arrival {
    pub from: usize,
    pub head: Header,
    pub place: Place,
    pub body: Range<usize>,
}

#[derive(Default)]
pub struct Inlet {
    /// How many frames have come from rings since the completion queue had its turn.
    streak: usize,
    /// The peer and the buffer of the latest receive, until that has been recycled.
    latest: Option<(usize, usize)>,
    /// Where the frames end that it still holds, the next one last.
    ends: Vec<usize>,
}

impl Inlet {
    #[inline]
    pub fn is_unpacking(&self) -> bool {
        !self.ends.is_empty()
    }

    pub fn forget(&mut self, id: usize) {
        if self.latest.is_some_and(|(from, _)| from == id) {
            self.ends.clear();
        }
    }
}

impl Rail {
    #[inline]
    pub(super) fn next_event(&mut self) -> Option<Event<'_>> {
        self.end_burst();
        let Arrival { from, head, place, body } = loop {
            if self.manager.has_news() {
                self.read_news();
            }
            if !self.events.is_empty() {
                return self.events.pop_front();
            }
            let found = if let Some(end) = self.inlet.ends.pop() { self.unpack(end) } else { self.look() };
            match found {
                Found::Frame(arrival) => break arrival,
                Found::Nothing if self.events.is_empty() => return None,
                _ => {}
            }
        };
        let bytes = match place {
            Place::Ring(slot) => self.peers[from].connection.as_ref()?.reader.as_ref()?.slots.get(slot),
            Place::Buffer(buffer) => self.buffer(from, buffer)?,
            Place::Datagram => &self.datagrams.lent,
        };
        Some(Event::Frame(Frame { from: Endpoint(from as u32), head, body: &bytes[body] }))
    }

    #[inline(always)]
    fn look(&mut self) -> Found {
        self.recycle();
        if self.datagrams.has_turn()
            && let found @ (Found::Frame(_) | Found::Other) = self.poll_datagrams()
        {
            return found;
        }
        let is_ready = |&id: &usize| self.peers[id].connection.as_ref().is_some_and(|it| it.ring_has_next_frame());
        let ring = if self.completions.has_fetched() { None } else { self.rings.iter().position(is_ready) };
        if let Some(turn) = ring.filter(|_| self.inlet.streak < LONGEST_STREAK || self.completions.peek().is_none()) {
            self.inlet.streak = self.inlet.streak % LONGEST_STREAK + 1;
            let id = self.rings[turn];
            self.rings[turn..].rotate_left(1);
            return self.take_from_ring(id);
        }
        self.inlet.streak = 0;
        match self.completions.peek() {
            Some(completion) => self.on_completion(completion),
            None if self.datagrams.is_warm() => self.poll_datagrams(),
            None => Found::Nothing,
        }
    }

    #[inline(always)]
    fn buffer(&self, from: usize, buffer: usize) -> Option<&[u8]> {
        let queue = self.receives.as_ref().or_else(|| self.peers[from].connection.as_ref()?.receives.as_ref());
        Some(queue?.buffers.get(buffer))
    }

    /// Gives the buffer of the latest receive back to the device, now that it is lent no more.
    #[inline(always)]
    pub(super) fn recycle(&mut self) {
        let Some((from, buffer)) = self.inlet.latest.take() else { return };
        let Some(shared) = &mut self.receives else { return self.recycle_own(from, buffer) };
        shared.spend(buffer);
        if let Err(cause) = shared.refill() {
            self.fail_all(&Error::os("post receive buffers", cause));
        }
    }

    #[inline(never)]
    fn recycle_own(&mut self, id: usize, buffer: usize) {
        let Some(connection) = self.connection(id).filter(|it| it.is_source) else { return };
        let Some(queue) = &mut connection.receives else { return };
        queue.spend(buffer);
        match (queue.refill(), &mut connection.credits) {
            (Ok(count), Some(credits)) => credits.owed += count as u16,
            (Ok(_), None) => {}
            (Err(cause), _) => return self.fail(id, &Error::os("post receive buffers", cause)),
        }
        if connection.credits.as_ref().is_some_and(Credits::are_due) {
            self.add_chore(id);
        }
    }

    #[inline(always)]
    fn take_from_ring(&mut self, id: usize) -> Found {
        // This comes first, so that the slot which is about to be lent is not among those returned.
        let owes = |it: &mut super::Connection| {
            it.phase == Phase::Up && it.reader.as_ref().is_some_and(ring::Reader::is_half_owed)
        };
        if self.connection(id).is_some_and(owes) {
            let _or_with_the_next_frame = self.send_control(id, Purpose::Credit, [0; 2]);
        }
        let Some(reader) = self.connection(id).and_then(|it| it.reader.as_mut()) else { return Found::Other };
        let frame = Footer::parse(reader.peek());
        let place = Place::Ring(reader.advance());
        self.accept(id, frame, place)
    }

    /// Handles the oldest completion, unless another frame of that peer must go before it.
    #[inline(always)]
    fn on_completion(&mut self, completion: Completion) -> Found {
        let is_stale = |id: usize| {
            self.receives.is_none()
                && self.peers[id].connection.as_ref().is_some_and(|it| completion.predates(&it.pair))
        };
        let id =
            self.by_queue_pair.get(&completion.queue_pair).copied().filter(|id| !is_stale(*id)).unwrap_or(usize::MAX);
        let open = self.peers.get(id).filter(|peer| peer.state == State::Open);
        let connection = open.and_then(|peer| peer.connection.as_deref());
        let is_frame = completion.succeeded() && completion.buffer().is_ok();
        match connection {
            Some(connection) if connection.ring_has_next_frame() => return self.take_from_ring(id),
            Some(connection) if is_frame && !connection.is_source => return self.catch_up(id),
            Some(connection) if !completion.succeeded() && !connection.is_source && self.has_datagram(id) => {
                return self.take_datagram(self.peers[id].stream);
            }
            _ => {}
        }
        let phase = connection.map(|connection| connection.phase);
        // On iWARP the peer's end may go first: of a retired connection, or of one that it has yet to switch to. Its
        // datagrams then say why, after the frames that may still be on their way there.
        let may_break = connection.is_some_and(|it| {
            let loses_no_frame = !it.is_established || completion.buffer().is_ok();
            it.phase == Phase::Retired || it.credits.is_some() && !it.is_source && loses_no_frame
        });
        self.completions.pop();
        self.inlet.latest = completion.buffer().ok().map(|buffer| (id, buffer));
        match completion.buffer() {
            Ok(buffer) if is_frame && phase.is_some() => return self.on_received(id, buffer, completion.len),
            _ if id == usize::MAX || is_frame => {}
            _ if !completion.succeeded() && may_break => {}
            _ if !completion.succeeded() => self.fail(id, &diagnosis::completion(completion.status)),
            Err(work) => self.on_sent(id, work),
            Ok(_) => {}
        }
        Found::Other
    }

    #[cold]
    fn has_datagram(&self, id: usize) -> bool {
        let mut exchange = self.manager.exchange();
        exchange.receive();
        exchange.stream(self.peers[id].stream).has_next()
    }

    /// Takes one of the datagrams that were sent before the first frame on a queue pair.
    #[cold]
    fn catch_up(&mut self, id: usize) -> Found {
        let found = self.take_datagram(self.peers[id].stream);
        if let Found::Nothing = found {
            self.fail(id, &"a frame has come on a queue pair that was not announced");
            return Found::Other;
        }
        found
    }

    #[inline(always)]
    fn on_received(&mut self, id: usize, buffer: usize, len: usize) -> Found {
        if self.connection(id).is_some_and(|it| it.phase != Phase::Up || it.may_have_ring && len <= ring::SLOT) {
            self.switch(id);
            self.consider_ring(id);
        }
        let bytes = self.buffer(id, buffer).and_then(|bytes| bytes.get(..len)).unwrap_or_default();
        match Footer::parse(bytes) {
            Some((.., body)) if body.start != 0 => self.split_burst(id, buffer, len),
            frame => self.accept(id, frame, Place::Buffer(buffer)),
        }
    }

    /// Finds the frames of a burst, from the last one back.
    #[inline(never)]
    fn split_burst(&mut self, id: usize, buffer: usize, len: usize) -> Found {
        let mut ends = std::mem::take(&mut self.inlet.ends);
        let start =
            |end: &usize| Some(Footer::parse(&self.buffer(id, buffer)?[..*end])?.2.start).filter(|start| *start != 0);
        ends.extend(std::iter::successors(Some(len), start));
        self.inlet.ends = ends;
        Found::Other
    }

    #[inline(always)]
    fn unpack(&mut self, end: usize) -> Found {
        let Some((id, buffer)) = self.inlet.latest else { return Found::Other };
        let frame = self.buffer(id, buffer).and_then(|bytes| Footer::parse(&bytes[..end]));
        self.accept(id, frame, Place::Buffer(buffer))
    }

    #[inline(always)]
    fn accept(&mut self, id: usize, frame: Option<(Footer, Purpose, Range<usize>)>, place: Place) -> Found {
        let ticks = self.ticks;
        let Some(connection) = self.connection(id) else { return Found::Other };
        connection.used = ticks;
        match frame.filter(|(footer, ..)| connection.accept(footer).is_some()) {
            Some((Footer { head, .. }, Purpose::Data, body)) => {
                return Found::Frame(Arrival { from: id, head: Header(head[0], head[1]), place, body });
            }
            Some((footer, purpose, _)) => self.on_control(id, purpose, footer.head),
            None => self.fail(
                id,
                &"a frame is malformed or out of order; if eager RDMA is on, set btl_verbs_use_eager_rdma to 0",
            ),
        }
        Found::Other
    }

    #[cold]
    fn on_control(&mut self, id: usize, purpose: Purpose, head: [u64; 2]) {
        let Some(connection) = self.connection(id) else { return };
        match purpose {
            Purpose::Grant => connection.writer = ring::Writer::granted(head),
            Purpose::Keep => connection.is_kept = true,
            Purpose::Goodbye => self.fail(id, &"it has closed the connection"),
            Purpose::Retire => self.on_retire(id),
            Purpose::Credit | Purpose::Data => self.do_chores(),
        }
    }

    /// Counts a small frame, and gives its sender a ring once it has sent enough of them.
    #[inline(never)]
    fn consider_ring(&mut self, id: usize) {
        let Some(connection) = self.peers.get_mut(id).and_then(|peer| peer.connection.as_deref_mut()) else { return };
        connection.small_frames += 1;
        let is_due = connection.may_have_ring && connection.small_frames >= self.policy.ring_threshold;
        if !is_due || connection.phase != Phase::Up || !self.outlet.has_room(connection, 1, true) {
            return;
        }
        connection.small_frames = 0;
        if self.rings.len() >= self.port.sizes.rings {
            return self.retire_idlest(|connection| connection.reader.is_some());
        }
        let Ok(reader) = ring::Reader::new(&self.device, self.port.sizes.ring_slots) else {
            // Memory is short, and sends do the same job.
            self.port.sizes.rings = self.rings.len();
            return;
        };
        if self.send_control(id, Purpose::Grant, reader.grant()) == Sent::Done
            && let Some(connection) = self.connection(id)
        {
            (connection.reader, connection.may_have_ring) = (Some(reader), false);
            self.rings.push(id);
            // Another thread may be asleep, and has not hushed this ring.
            self.wake_sleeper();
        }
    }
}
