//! Posts frames to connections, and takes back what their completions free.
//!
//! Work completes in order, so one completion stands for all before it. Work that holds a buffer or a token always
//! asks for one, and other work often enough that a sender who meets `Full` has a completion to wake it.
//!
//! Small frames that follow each other to one peer form a *burst*, which takes one buffer, one request and one doorbell.

use std::io;
use std::mem::MaybeUninit;

use railmpi_btl_api::{Error, Event, Header, Pace, Sent, Token};

use super::Rail;
use super::peer::{Connection, Pending, Phase, State};
use super::ring::Signals;
use crate::hardware::{Action, Bytes, Device, Slots, Work, fill_with};
use crate::manager::Manager;
use crate::plan::Sizes;
use crate::wire::{FOOTER, Purpose};

const MOST_UNSIGNALED: usize = 16;
/// One peer may hold only this part of the common send buffers.
const SHARE: usize = 4;
/// The longest frame that joins a burst, and the length at which a burst leaves, so that its receiver can begin.
const LONGEST_GATHERED: usize = 1024;
const FULL_BURST: usize = 4096;

pub enum Body<'a> {
    Bytes(&'a [u8]),
    Packed(usize, &'a mut dyn FnMut(&mut [MaybeUninit<u8>])),
}

impl Body<'_> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Packed(len, _) => *len,
        }
    }

    #[inline(always)]
    pub fn write(self, place: &mut [u8]) {
        match self {
            Self::Bytes(bytes) => place.copy_from_slice(bytes),
            Self::Packed(_, pack) => fill_with(place, pack),
        }
    }
}

/// All of a frame but its body.
#[derive(Clone, Copy)]
pub struct Outgoing {
    pub purpose: Purpose,
    pub head: [u64; 2],
    /// Set for the notice of a put, which it completes.
    pub token: Option<Token>,
}

/// The peer of the last frame that more may follow, and the buffer of its burst once there has been a second.
#[derive(Clone, Copy)]
struct Run {
    peer: usize,
    buffer: Option<u16>,
}

/// What the send queues of a rail share.
pub struct Outlet {
    sizes: Sizes,
    pub outstanding: usize,
    pub buffers: Slots,
    pub signals: Signals,
    free: Vec<u16>,
    run: Option<Run>,
}

impl Outlet {
    pub fn new(device: &Device, sizes: Sizes) -> Result<Self, Error> {
        let (buffers, signals) =
            (Slots::outgoing(device, sizes.send_buffers(), sizes.buffer)?, Signals::new(device, sizes.connections)?);
        Ok(Self {
            sizes,
            outstanding: 0,
            buffers,
            signals,
            free: (0..sizes.send_buffers() as u16).collect(),
            run: None,
        })
    }

    /// Whether there is room for this many requests, of which one may need a buffer. Each connection can always have
    /// one, however many peers hold theirs while they compute.
    #[inline(always)]
    pub fn has_room(&self, connection: &Connection, requests: usize, needs_buffer: bool) -> bool {
        let Sizes { depth, connections, common_sends, .. } = self.sizes;
        let has_buffer = || match connection.buffers {
            0 => !self.free.is_empty(),
            held => held < common_sends / SHARE && self.free.len() > connections,
        };
        connection.pending.len() + requests <= depth
            && self.outstanding + requests <= self.sizes.requests
            && (!needs_buffer || has_buffer())
    }

    pub fn take_buffer(&mut self) -> u16 {
        self.free.pop().expect("the caller found room")
    }

    /// Counts one more request, and says whether it makes a completion.
    #[inline(always)]
    fn admit(&mut self, to: &mut Connection, pending: Pending, signaled: bool) -> bool {
        self.outstanding += 1;
        let signaled = signaled
            || pending.buffer.is_some()
            || pending.token.is_some()
            || to.unsignaled >= MOST_UNSIGNALED.min(self.sizes.depth / 2)
            || self.outstanding > self.sizes.requests / 2;
        to.posted += 1;
        to.pending.push_back(pending);
        to.buffers += usize::from(pending.buffer.is_some());
        to.unsignaled = if signaled { 0 } else { to.unsignaled + 1 };
        signaled
    }

    #[inline(always)]
    fn post(
        &mut self,
        to: &mut Connection,
        action: Action<'_>,
        bytes: Bytes<'_>,
        pending: Pending,
        signaled: bool,
    ) -> io::Result<()> {
        let signaled = self.admit(to, pending, signaled);
        to.pair.post(Work { action, bytes, id: to.posted, signaled })
    }

    /// Writes a frame into a buffer from `start` on, and says where it ends.
    #[inline(always)]
    fn stage(&mut self, to: &mut Connection, buffer: u16, start: usize, frame: Outgoing, body: Body<'_>) -> usize {
        let (len, place) = (body.len(), &mut self.buffers.get_mut(buffer.into())[start..]);
        body.write(&mut place[..len]);
        place[len..len + FOOTER].copy_from_slice(bytemuck::bytes_of(&to.next_footer(frame.purpose, frame.head, len)));
        start + len + FOOTER
    }

    /// `None` if there is no room.
    #[inline(always)]
    fn post_frame(&mut self, to: &mut Connection, frame: Outgoing, body: Body<'_>) -> Option<io::Result<()>> {
        let (Outgoing { purpose, head, token }, total) = (frame, body.len() + FOOTER);
        let inline = if let Body::Bytes(bytes) = body { Some(bytes).filter(|_| total <= to.pair.inline) } else { None };
        if !self.has_room(to, 1, inline.is_none()) || !to.has_credit(purpose) {
            return None;
        }
        if let Some(credits) = &mut to.credits {
            (credits.left, credits.must_greet) = (credits.left - 1, false);
        }
        // Only a receive's completion shows that an earlier put has landed, so a notice never takes the ring.
        let fits_ring = purpose == Purpose::Data && token.is_none() && to.writer.has_slot_for(total);
        let takes_ring = fits_ring && self.signals.announce(to.signal, to.next_sent.wrapping_add(1));
        let action = if takes_ring { Action::Write(to.writer.claim(total)) } else { Action::Send };
        let is_last = matches!(purpose, Purpose::Goodbye | Purpose::Retire);
        Some(if let Some(bytes) = inline {
            let footer = to.next_footer(purpose, head, bytes.len());
            self.post(
                to,
                action,
                Bytes::Inline(bytes, bytemuck::bytes_of(&footer)),
                Pending { token, ..Pending::default() },
                is_last,
            )
        } else {
            let buffer = self.take_buffer();
            self.stage(to, buffer, 0, frame, body);
            self.post(
                to,
                action,
                self.buffers.bytes(buffer.into(), total),
                Pending { buffer: Some(buffer), token, copy_out: None },
                true,
            )
        })
    }

    pub fn release(&mut self, connection: &mut Connection, pending: Pending) {
        if let Some(buffer) = pending.buffer {
            self.free.push(buffer);
            connection.buffers -= 1;
        }
    }

    /// Forgets the burst of a connection that ends.
    pub fn drop_burst_of(&mut self, id: usize, manager: &Manager) {
        if self.run.take_if(|run| run.peer == id).is_some() {
            let mut burst = manager.burst();
            (burst.waiting, burst.failure) = (None, None);
        }
    }
}

impl Rail {
    #[inline(always)]
    pub(super) fn send_data(&mut self, id: usize, head: Header, body: Body<'_>, pace: Pace) -> Sent {
        let ticks = self.ticks;
        match self.connection(id) {
            Some(connection) if connection.phase == Phase::Up => connection.used = ticks,
            _ => return self.send_datagram(id, head, body),
        }
        let frame = Outgoing { purpose: Purpose::Data, head: [head.0, head.1], token: None };
        if pace == Pace::Now {
            return self.send_frame(id, frame, body);
        }
        if let Body::Bytes(bytes) = body
            && bytes.len() <= LONGEST_GATHERED
            && self.outlet.run.is_some_and(|run| run.peer == id)
            && self.gather(id, frame, bytes).is_some()
        {
            return Sent::Done;
        }
        // The first leaves at once, so that a lone frame costs no more than at the other pace.
        let sent = self.send_frame(id, frame, body);
        self.outlet.run = (sent == Sent::Done).then_some(Run { peer: id, buffer: None });
        sent
    }

    /// Adds a frame to the peer's burst, or begins one, if there is room.
    #[inline(never)]
    fn gather(&mut self, id: usize, frame: Outgoing, bytes: &[u8]) -> Option<()> {
        let (outlet, to, mut burst) =
            (&mut self.outlet, self.peers[id].connection.as_deref_mut()?, self.manager.burst());
        if let (Some(buffer), Some((_, Bytes::Registered { len, .. }, _))) = (outlet.run?.buffer, &mut burst.waiting)
            && *len + bytes.len() + FOOTER <= FULL_BURST.min(outlet.sizes.buffer)
        {
            *len = outlet.stage(to, buffer, *len, frame, Body::Bytes(bytes));
            return Some(());
        }
        burst.post();
        if burst.failure.is_some() || !outlet.has_room(to, 1, true) || !to.has_credit(Purpose::Data) {
            return None;
        }
        to.credits.iter_mut().for_each(|credits| credits.left -= 1);
        let buffer = outlet.take_buffer();
        let len = outlet.stage(to, buffer, 0, frame, Body::Bytes(bytes));
        outlet.admit(to, Pending { buffer: Some(buffer), ..Pending::default() }, true);
        outlet.run = Some(Run { peer: id, buffer: Some(buffer) });
        burst.waiting = Some((to.pair.clone(), outlet.buffers.bytes(buffer.into(), len), to.posted));
        burst.count += 1;
        drop(burst);
        self.manager.rouse();
        Some(())
    }

    /// Posts the burst that waits. All else that is posted or polled comes after this.
    #[inline(always)]
    pub(super) fn end_burst(&mut self) {
        if let Some(Run { peer, buffer: Some(_) }) = self.outlet.run.take() {
            self.post_burst(peer);
        }
    }

    #[inline(never)]
    fn post_burst(&mut self, id: usize) {
        let mut burst = self.manager.burst();
        burst.post();
        let failure = burst.failure.take();
        drop(burst);
        let _reported_by_an_event = self.outcome(id, failure.map_or(Ok(()), Err));
    }

    #[inline(always)]
    pub(super) fn send_frame(&mut self, id: usize, frame: Outgoing, body: Body<'_>) -> Sent {
        self.end_burst();
        let Some(connection) = self.peers.get_mut(id).and_then(|peer| peer.connection.as_deref_mut()) else {
            return Sent::Down;
        };
        self.outlet.post_frame(connection, frame, body).map_or(Sent::Full, |posted| self.outcome(id, posted))
    }

    #[inline(never)]
    pub(super) fn send_control(&mut self, id: usize, purpose: Purpose, head: [u64; 2]) -> Sent {
        self.send_frame(id, Outgoing { purpose, head, token: None }, Body::Bytes(&[]))
    }

    /// Posts work other than a frame, for which the caller has found room.
    pub(super) fn post_work(
        &mut self,
        id: usize,
        action: Action<'_>,
        bytes: Bytes<'_>,
        pending: Pending,
        signaled: bool,
    ) -> Sent {
        self.end_burst();
        let Some(connection) = self.peers.get_mut(id).and_then(|peer| peer.connection.as_deref_mut()) else {
            return Sent::Down;
        };
        let posted = self.outlet.post(connection, action, bytes, pending, signaled);
        self.outcome(id, posted)
    }

    #[inline(always)]
    fn outcome(&mut self, id: usize, posted: io::Result<()>) -> Sent {
        let Err(cause) = posted else { return Sent::Done };
        self.fail(id, &Error::os("post to the queue pair", cause));
        Sent::Down
    }

    /// Handles the completion of the work with this id.
    pub(super) fn on_sent(&mut self, id: usize, work: u64) {
        let peer = &mut self.peers[id];
        let Some(connection) = peer.connection.as_deref_mut() else { return };
        let still_out = connection.posted.saturating_sub(work) as usize;
        while connection.pending.len() > still_out
            && let Some(pending) = connection.pending.pop_front()
        {
            self.outlet.outstanding -= 1;
            self.outlet.copy_out(pending);
            self.outlet.release(connection, pending);
            self.events.extend(pending.token.map(Event::RdmaDone));
        }
        if peer.state == State::Closing && connection.pending.is_empty() {
            self.forget(id);
        }
        self.do_chores();
    }
}
