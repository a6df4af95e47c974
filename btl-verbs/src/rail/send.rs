//! Posts frames, and takes back what their completions free.
//!
//! Work completes in order, so one completion stands for all before it. Work that holds a buffer or a token always
//! asks for one, and other work often enough that a sender who meets `Full` has a completion to wake it.

use std::io;

use railmpi_btl_api::{Endpoint, Error, Event, Header, Remote, Sent, Token};

use super::Rail;
use super::connection::{Connection, Pending, State};
use crate::hardware::{Action, Bytes, Device, Slots, Work};
use crate::wire::{FOOTER, Footer, Purpose};

const MOST_UNSIGNALED: usize = 16;
/// The frames that may wait for a connection to come up.
const MOST_HELD: usize = 16;
/// A peer that computes may hold up only this part of the send buffers.
const SHARE: usize = 4;

pub struct Limits {
    /// The requests in one send queue.
    pub depth: usize,
    /// The bytes that a request can carry itself.
    pub inline: usize,
    /// The requests in all send queues. Any of them may fail, and then takes a place in the completion queue.
    pub total: usize,
}

/// What the send queues of a rail share.
pub struct Outlet {
    pub limits: Limits,
    pub outstanding: usize,
    buffers: Slots,
    free: Vec<u16>,
    share: usize,
    /// Where an inline frame is put together.
    scratch: Box<[u8]>,
    /// The connections that are up, and still hold frames.
    backlog: Vec<usize>,
}

/// All of a frame but its body.
#[derive(Clone, Copy)]
pub struct Outgoing {
    pub purpose: Purpose,
    pub head: [u64; 2],
    pub len: usize,
    /// Set for the notice of a put, which it completes.
    pub token: Option<Token>,
}

impl Outlet {
    pub fn new(device: &Device, count: usize, size: usize, limits: Limits) -> Result<Self, Error> {
        let (buffers, free) = (Slots::private(device, count, size)?, (0..count as u16).collect());
        let scratch = vec![0; limits.inline].into();
        Ok(Self { limits, outstanding: 0, buffers, free, share: count / SHARE, scratch, backlog: Vec::new() })
    }

    /// Whether there is room for this many requests, of which one may be a frame of `len` bytes.
    #[inline]
    pub fn has_room(&self, connection: &Connection, requests: usize, len: Option<usize>) -> bool {
        let needs_buffer = len.is_some_and(|len| len + FOOTER > self.limits.inline);
        connection.pending.len() + requests <= self.limits.depth
            && self.outstanding + requests <= self.limits.total
            && (!needs_buffer || (!self.free.is_empty() && connection.buffers < self.share))
    }

    /// Counts one more request, and says whether it must make a completion.
    #[inline]
    fn admit(&mut self, connection: &Connection) -> bool {
        self.outstanding += 1;
        connection.unsignaled >= MOST_UNSIGNALED.min(self.limits.depth / 2) || self.outstanding > self.limits.total / 2
    }

    #[inline(always)]
    fn post_frame(&mut self, to: &mut Connection, frame: Outgoing, fill: impl FnOnce(&mut [u8])) -> io::Result<()> {
        let Outgoing { purpose, head, len, token } = frame;
        let credits = to.reader.as_mut().map_or(0, |reader| std::mem::take(&mut reader.owed));
        let (footer, total) = (Footer::new(purpose, head, len, to.next_sent, credits), len + FOOTER);
        to.next_sent = to.next_sent.wrapping_add(1);
        let buffer = (total > self.limits.inline).then(|| self.free.pop().expect("the caller found room"));
        let place = buffer.map_or(&mut *self.scratch, |buffer| self.buffers.get_mut(buffer.into()));
        fill(&mut place[..len]);
        place[len..total].copy_from_slice(bytemuck::bytes_of(&footer));
        // Only a receive's completion shows that an earlier put has landed, so a notice never takes the ring.
        let slot = if purpose == Purpose::Data && token.is_none() { to.writer.claim(total) } else { None };
        let signaled = self.admit(to) || buffer.is_some() || token.is_some() || purpose == Purpose::Goodbye;
        let bytes = match buffer {
            Some(buffer) => self.buffers.bytes(buffer.into(), total),
            None => Bytes::Inline(&self.scratch[..total]),
        };
        post(to, slot.map_or(Action::Send, Action::Write), bytes, Pending { buffer, token }, signaled)
    }

    pub fn release(&mut self, connection: &mut Connection, pending: Pending) {
        if let Some(buffer) = pending.buffer {
            self.free.push(buffer);
            connection.buffers -= 1;
        }
    }
}

#[inline(always)]
fn post(to: &mut Connection, action: Action<'_>, bytes: Bytes<'_>, pending: Pending, signaled: bool) -> io::Result<()> {
    to.posted += 1;
    let posted = to.pair.as_ref().expect("the connection is up").post(Work { action, bytes, id: to.posted, signaled });
    to.pending.push_back(pending);
    to.buffers += usize::from(pending.buffer.is_some());
    to.unsignaled = if signaled { 0 } else { to.unsignaled + 1 };
    posted
}

impl Rail {
    #[inline(always)]
    pub(super) fn send_data(&mut self, id: usize, head: Header, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        match self.connections.get(id) {
            Some(connection) if connection.state == State::Up && connection.held.is_empty() => {
                self.send_frame(id, Outgoing { purpose: Purpose::Data, head: [head.0, head.1], len, token: None }, fill)
            }
            Some(_) => self.hold(id, head, len, fill),
            None => Sent::Down,
        }
    }

    #[cold]
    fn hold(&mut self, id: usize, head: Header, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        self.dial(id);
        let connection = &mut self.connections[id];
        match connection.state {
            State::Failed | State::Closing => Sent::Down,
            State::Calling | State::Answered if connection.held.len() < MOST_HELD => {
                let mut body = vec![0; len];
                fill(&mut body);
                connection.held.push_back((head, body));
                Sent::Held
            }
            _ => Sent::Full,
        }
    }

    pub(super) fn send_held(&mut self, id: usize) {
        while let Some((head, body)) = self.connections[id].held.pop_front() {
            let frame = Outgoing { purpose: Purpose::Data, head: [head.0, head.1], len: body.len(), token: None };
            match self.send_frame(id, frame, |place| place.copy_from_slice(&body)) {
                Sent::Full => {
                    self.connections[id].held.push_front((head, body));
                    return self.outlet.backlog.push(id);
                }
                Sent::Done if self.connections[id].held.is_empty() => {
                    self.events.push_back(Event::Drained(Endpoint(id as u32)));
                }
                _ => {}
            }
        }
    }

    /// Sends the held frames for which there was no room, if there is now.
    #[inline]
    pub(super) fn send_backlog(&mut self) {
        for id in std::mem::take(&mut self.outlet.backlog) {
            if self.connections.get(id).is_some_and(|connection| connection.state == State::Up) {
                self.send_held(id);
            }
        }
    }

    #[inline(always)]
    pub(super) fn send_frame(&mut self, id: usize, frame: Outgoing, fill: impl FnOnce(&mut [u8])) -> Sent {
        let connection = &mut self.connections[id];
        if !self.outlet.has_room(connection, 1, Some(frame.len)) {
            return Sent::Full;
        }
        let posted = self.outlet.post_frame(connection, frame, fill);
        self.outcome(id, posted)
    }

    pub(super) fn send_control(&mut self, id: usize, purpose: Purpose, head: [u64; 2]) -> Sent {
        self.send_frame(id, Outgoing { purpose, head, len: 0, token: None }, |_| {})
    }

    /// Posts work other than a frame, for which the caller has found room.
    pub(super) fn post_work(&mut self, id: usize, action: Action<'_>, bytes: Bytes<'_>, token: Option<Token>) -> Sent {
        let connection = &mut self.connections[id];
        let signaled = self.outlet.admit(connection) || token.is_some();
        let posted = post(connection, action, bytes, Pending { buffer: None, token }, signaled);
        self.outcome(id, posted)
    }

    /// Posts an empty write, which the peer's device acknowledges by itself. It completes after all earlier work.
    pub(super) fn probe(&mut self, id: usize) {
        let connection = &mut self.connections[id];
        if self.outlet.has_room(connection, 1, None) {
            self.outlet.admit(connection);
            let posted =
                post(connection, Action::Write(Remote::default()), Bytes::Inline(&[]), Pending::default(), true);
            let _reported_by_an_event = self.outcome(id, posted);
        }
    }

    #[inline]
    fn outcome(&mut self, id: usize, posted: io::Result<()>) -> Sent {
        let Err(cause) = posted else { return Sent::Done };
        self.fail(id, &Error::os("post to the queue pair", cause));
        Sent::Down
    }

    /// Handles the completion of the work with this id.
    pub(super) fn on_sent(&mut self, id: usize, work: u64) {
        let connection = &mut self.connections[id];
        let still_out = connection.posted.saturating_sub(work) as usize;
        while connection.pending.len() > still_out
            && let Some(pending) = connection.pending.pop_front()
        {
            self.outlet.outstanding -= 1;
            self.outlet.release(connection, pending);
            self.events.extend(pending.token.map(Event::RdmaDone));
        }
        if connection.state == State::Closing && connection.pending.is_empty() {
            self.forget(id);
        }
        self.send_backlog();
    }
}
