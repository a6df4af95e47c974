//! The receiving side. All peers share one buffer, whose owner is the peer that was read last.
//!
//! A peer that has had several reads in a row is the favourite: it is read without asking epoll, and in time is
//! taken out of the epoll set, which spares its sender a wake-up call for every frame.

use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::time::Duration;

use railmpi_btl_api::{Endpoint, Error, Event, Frame, host};
use rustix::event::epoll;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use crate::connection::Link;
use crate::memory::receive_into;
use crate::rail::{Rail, source};
use crate::wire::{FRAME_PREFIX, Item, MAX_FRAME, PUT_PREFIX};

const CAPACITY: usize = 2 * MAX_FRAME;
/// The buffer begins 16 bytes into a page, and some processors [copy slowly](host::processor::copies_slowly) to there.
const MARGIN: usize = 48;
/// How far to read ahead while a put may come, whose payload should not pass through the buffer.
const CAUTIOUS: usize = 8 << 10;
const BATCH: usize = 64;
const FAVOURITE_AFTER: u32 = 4;
const UNWATCHED_AFTER: u32 = 64;
/// While there is a favourite, one attempt in this many asks epoll.
const SWEEP_EVERY: u32 = 32;
/// A favourite that has been silent for this many attempts is one no longer.
const SILENCE: u32 = 4096;

pub struct Inbox {
    bytes: Vec<u8>,
    start: usize,
    owner: Option<usize>,
    /// What epoll has reported, and has yet to be handled.
    ready: Vec<(u64, epoll::EventFlags)>,
    /// The owner's reads in a row.
    streak: u32,
    attempts: u32,
    misses: u32,
    pub unwatched: Option<usize>,
}

impl Inbox {
    pub fn new() -> Self {
        let (bytes, ready) = (Vec::new(), Vec::with_capacity(BATCH));
        Self { bytes, start: 0, owner: None, ready, streak: 0, attempts: 0, misses: 0, unwatched: None }
    }

    fn unread(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub fn has_item(&self) -> bool {
        !matches!(Item::parse(self.unread()), Item::Short(_))
    }

    /// Drops what has come from a peer.
    pub fn forget(&mut self, index: usize) {
        if self.owner == Some(index) {
            self.bytes.clear();
            (self.start, self.owner, self.streak, self.unwatched) = (0, None, 0, None);
        }
    }
}

impl Rail {
    #[inline]
    pub fn next_event(&mut self) -> Option<Event<'_>> {
        let mut asked = false;
        loop {
            if let Some((_, event)) = self.events.pop_front() {
                return Some(event);
            }
            if let Some(index) = self.inbox.owner.filter(|_| !self.inbox.unread().is_empty()) {
                match Item::parse(self.inbox.unread()) {
                    Item::Frame(head, len) => {
                        let body = self.inbox.start + FRAME_PREFIX;
                        self.inbox.start = body + len;
                        let (from, body) = (Endpoint(index as u32), &self.inbox.bytes[body..body + len]);
                        return Some(Event::Frame(Frame { from, head, body }));
                    }
                    Item::Put(put) => {
                        self.inbox.start += PUT_PREFIX;
                        self.peers[index].incoming = Some(put);
                        self.land(index);
                        continue;
                    }
                    Item::Filler => {
                        self.inbox.start += FRAME_PREFIX;
                        continue;
                    }
                    Item::Garbage => {
                        self.fail(index, &"it sent a malformed frame");
                        continue;
                    }
                    Item::Short(_) => {}
                }
            }
            if let Some((data, flags)) = self.inbox.ready.pop() {
                self.handle(data, flags);
            } else if std::mem::replace(&mut asked, true) {
                return None;
            } else {
                self.ask_kernel();
            }
        }
    }

    fn ask_kernel(&mut self) {
        let inbox = &mut self.inbox;
        inbox.attempts = inbox.attempts.wrapping_add(1);
        let favourite = inbox.owner.filter(|_| inbox.streak >= FAVOURITE_AFTER);
        if favourite.is_none() || self.stalled_peers > 0 || inbox.attempts.is_multiple_of(SWEEP_EVERY) {
            let mut events = [MaybeUninit::<epoll::Event>::uninit(); BATCH];
            let ready = host::epoll::wait(self.epoll.as_fd(), &mut events, Some(Duration::ZERO));
            inbox.ready.extend(ready.iter().map(|event| (event.data.u64(), event.flags)));
        }
        let Some(index) = favourite else { return };
        inbox.misses += 1;
        if inbox.misses > SILENCE {
            self.forget_favourite();
        } else if inbox.streak >= UNWATCHED_AFTER && !self.armed && inbox.unwatched.replace(index).is_none() {
            self.rewatch(index);
        }
        self.read(index);
    }

    pub fn forget_favourite(&mut self) {
        self.inbox.streak = 0;
        if let Some(index) = self.inbox.unwatched.take() {
            self.rewatch(index);
        }
    }

    /// The event may be stale, so every handler copes with a socket that is not ready.
    fn handle(&mut self, data: u64, flags: epoll::EventFlags) {
        let index = data as u32 as usize;
        match (data >> 32) as u32 {
            source::LISTENER => self.accept(),
            source::CLOCK => self.tick(),
            source::CALLER => self.hear_caller(index),
            _ => match self.peers.get(index).map(|peer| &peer.link) {
                Some(Link::Open(_)) => {
                    if flags.contains(epoll::EventFlags::OUT) {
                        self.push(index);
                    }
                    if flags != epoll::EventFlags::OUT {
                        self.read(index);
                    }
                }
                Some(_) => self.continue_call(index),
                None => {}
            },
        }
    }

    /// Gives the buffer, which holds no whole item, to another peer.
    fn switch_to(&mut self, index: usize) {
        self.forget_favourite();
        let inbox = &mut self.inbox;
        if let Some(old) = inbox.owner.replace(index).filter(|_| !inbox.unread().is_empty()) {
            self.peers[old].partial = self.spare.pop().unwrap_or_default();
            self.peers[old].partial.extend_from_slice(inbox.unread());
        }
        inbox.bytes.clear();
        inbox.bytes.reserve_exact(CAPACITY);
        inbox.start = 0;
        let mut partial = std::mem::take(&mut self.peers[index].partial);
        inbox.bytes.append(&mut partial);
        self.spare.extend((partial.capacity() > 0 && self.spare.len() < 8).then_some(partial));
    }

    fn read(&mut self, index: usize) {
        if self.inbox.owner != Some(index) {
            self.switch_to(index);
        }
        let (inbox, peer) = (&mut self.inbox, &self.peers[index]);
        let Link::Open(socket) = &peer.link else { return };
        if peer.incoming.is_some() {
            return self.land(index);
        }
        let Item::Short(missing) = Item::parse(inbox.unread()) else { return };
        if inbox.unread().is_empty() {
            inbox.bytes.resize(MARGIN, 0);
            inbox.start = MARGIN;
        } else if inbox.bytes.len() + missing > CAPACITY {
            inbox.bytes.drain(..std::mem::take(&mut inbox.start));
        }
        let wanted = if self.regions.expects_puts() { missing + CAUTIOUS } else { usize::MAX };
        let result = receive_into(&mut inbox.bytes, socket, wanted);
        self.count_read(index, result);
    }

    /// Notes a read that gave bytes, or reports the end of the connection.
    fn count_read(&mut self, index: usize, result: Result<usize, Errno>) {
        match result {
            Ok(0) => self.fail(index, &"it has closed the connection"),
            Ok(_) => (self.inbox.streak, self.inbox.misses) = (self.inbox.streak.saturating_add(1), 0),
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(Errno::TIMEDOUT) => self.fail(index, &crate::liveness::VERDICT),
            Err(error) => self.fail(index, &Error::os("read from it", error)),
        }
    }

    /// Moves more of the owner's put into place: what was read ahead, and then straight from the socket.
    fn land(&mut self, index: usize) {
        let peer = &mut self.peers[index];
        let (Some(put), Link::Open(socket)) = (&mut peer.incoming, &peer.link) else { return };
        // The region is looked up anew each time, since it may have been deregistered in between.
        let Some(target) = self.regions.target(put) else {
            return self.fail(index, &"it wrote outside registered memory");
        };
        let (ahead, rest) = target.split_at_mut(put.len.min(self.inbox.unread().len()));
        ahead.write_copy_of_slice(&self.inbox.unread()[..ahead.len()]);
        self.inbox.start += ahead.len();
        let result = if rest.is_empty() {
            Err(Errno::AGAIN)
        } else {
            recv(socket, rest, RecvFlags::empty()).map(|(_, count)| count)
        };
        let count = ahead.len() + result.unwrap_or(0);
        (put.offset, put.len) = (put.offset + count as u64, put.len - count);
        let notice = peer.incoming.take_if(|put| put.len == 0).and_then(|put| put.notice);
        if let Some(head) = notice {
            self.events.push_back((index, Event::Frame(Frame { from: Endpoint(index as u32), head, body: &[] })));
        }
        self.count_read(index, result);
    }
}
