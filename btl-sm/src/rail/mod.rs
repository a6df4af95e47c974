//! The rail: polling this process's rings, and sleeping until a peer rings.

mod burial;
mod senders;
mod single_copy;

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use railmpi_btl_api::host::{self, processor};
use railmpi_btl_api::{
    Btl, Caps, Endpoint, Error, Event, Features, Frame, Header, Pace, Process, Rdma, Sent, Setup, Sleep,
};
use rustix::event::epoll;
use rustix::fs::{Mode, OFlags};
use rustix::pipe::PipeFlags;

use crate::address::Address;
use crate::attach;
use crate::outbox::Outbox;
use crate::peers::Peers;
use crate::ring::{Consumer, Label};
use crate::segment::{MAX_FRAME, Segment};

/// How many polls pass between looks at the handover socket, each of which is a system call, and at who has a ring.
const HANDOVER_INTERVAL: u32 = 4096;
/// How long to sleep while something is awaited that may ring no doorbell.
const RETRY: Duration = Duration::from_millis(2);
/// A peer may miss a flag only while its own last store is on its way, which takes a hundredth of this at worst.
const SECOND_LOOK: Duration = Duration::from_millis(1);

/// A lone frame up to this length leaves as fast from cold lines.
const WORTH_WARMING: usize = 512;
/// From this length on, the string instruction repays the time that it takes to start.
const WORTH_OVERWRITING: usize = 2048;

struct Inbox {
    consumer: Consumer,
    index: usize,
    /// Its one sender, unless it is the shared ring.
    seat: Option<u16>,
    /// How many frames it had delivered when the rings were last reviewed.
    reviewed: Option<u32>,
    /// Whether its sender has been asked for it. One that computes answers late, and is asked only once.
    recalled: bool,
}

impl Inbox {
    /// It must be dropped with the segment, or before.
    fn new(segment: &Segment, index: usize, seat: Option<u16>) -> Self {
        // SAFETY: the rail owns both.
        Self { consumer: Consumer::new(unsafe { segment.ring(index) }), index, seat, reviewed: None, recalled: false }
    }
}

/// What is known of the sender in a seat.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sender {
    Stranger,
    Known(Endpoint),
    /// Its endpoint was closed, so its frames are dropped until it leaves.
    Shunned,
}

pub struct SharedMemoryRail {
    /// The shared ring, and then those that senders have moved to.
    inboxes: Vec<Inbox>,
    /// The inbox that was looked at last.
    current: usize,
    polls: u32,
    /// One bit for each of the first endpoints whose outbox is to be warmed up when there is nothing else to do.
    cooled: u64,
    /// The slot after the last lone short frame, or zero. What arrives next is often answered there, and the line can be
    /// on its way while the program decides how.
    answer_slot: usize,
    senders: Vec<Sender>,
    /// The seats of dead senders whose last claim may still be open.
    unsettled: Vec<u16>,
    peers: Peers,
    /// Events other than frames and failures.
    events: VecDeque<Event<'static>>,
    segment: Segment,
    /// When a flag that peers ring for was last set.
    flagged_at: Instant,
    address: Address,
    caps: Caps,
    /// The pipe that peers write to, open for both reading and writing.
    pipe: OwnedFd,
    /// An epoll set of the pipe and the handover socket.
    doorbell: OwnedFd,
}

fn open_pipe() -> rustix::io::Result<OwnedFd> {
    let (reader, _writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    let path = format!("/proc/self/fd/{}", reader.as_raw_fd());
    rustix::fs::open(path, OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
}

fn watch(sources: [BorrowedFd<'_>; 2]) -> rustix::io::Result<OwnedFd> {
    let set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    for source in sources {
        epoll::add(&set, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
    }
    Ok(set)
}

/// # Safety
/// The event must not be used after the consumer's next release.
#[inline(always)]
unsafe fn take_frame<'a>(consumer: &mut Consumer, from: Endpoint, label: Label) -> Event<'a> {
    // SAFETY: the body stays in place until then.
    Event::Frame(Frame { from, head: Header(label.head[0], label.head[1]), body: unsafe { &*consumer.take(label) } })
}

impl SharedMemoryRail {
    pub fn open(setup: &Setup<'_>) -> Result<Self, Error> {
        let segment = Segment::create()?;
        let pipe = open_pipe().map_err(|cause| Error::os("open a pipe through /proc", cause))?;
        let memory = segment.memory();
        let cookie_at = (memory.base().addr() + memory.size()) as u64;
        let address = Address::new(setup.me, memory.ticket(), pipe.as_raw_fd() as u32, cookie_at, host::secret());
        let peers = Peers::new(address)?;
        Ok(Self {
            inboxes: vec![Inbox::new(&segment, 0, None)],
            current: 0,
            polls: 0,
            cooled: 0,
            answer_slot: 0,
            senders: Vec::new(),
            unsettled: Vec::new(),
            events: VecDeque::new(),
            doorbell: watch([pipe.as_fd(), peers.socket()]).map_err(|cause| Error::os("create an epoll set", cause))?,
            caps: Self::describe(setup),
            peers,
            segment,
            flagged_at: Instant::now(),
            address,
            pipe,
        })
    }

    fn describe(setup: &Setup<'_>) -> Caps {
        let mut caps = Caps::new("sm", "sm", MAX_FRAME);
        if setup.settings.text(&crate::SINGLE_COPY) == "cma" {
            attach::admit_siblings();
            caps.features = Features::PUT | Features::GET | Features::CPU_COPY;
        }
        caps.priority = 900;
        caps.subnet = host::identity().into();
        caps.eager_limit = setup.settings.number(&crate::EAGER_LIMIT) as usize;
        caps.max_transfer = 1 << 30;
        caps.latency_ns = 100;
        caps.bandwidth_mbs = 15_000;
        caps
    }

    #[inline(always)]
    fn push(&mut self, to: Endpoint, head: Header, len: usize, fill: impl FnOnce(*mut u8)) -> Sent {
        assert!(len <= MAX_FRAME, "the frame is longer than max_frame");
        self.cooled |= u64::from(len > WORTH_WARMING) << (to.0 % u64::BITS);
        match self.peers.outbox(to).map(|outbox| outbox.push(head, len, fill)) {
            Ok(true) => Sent::Done,
            Ok(false) => Sent::Full,
            Err(refusal) => refusal,
        }
    }

    #[inline(never)]
    fn push_bytes(&mut self, to: Endpoint, head: Header, body: &[u8]) -> Sent {
        if body.len() >= WORTH_OVERWRITING && processor::overwrites_unread() {
            // SAFETY: the ring gives room for `body.len()` bytes.
            let sent = self.push(to, head, body.len(), |room| unsafe { processor::overwrite(room, body) });
            self.peers.mapped(to).into_iter().for_each(Outbox::stay_cold);
            return sent;
        }
        // SAFETY: as above.
        self.push(to, head, body.len(), |room| unsafe { room.copy_from_nonoverlapping(body.as_ptr(), body.len()) })
    }

    #[inline(always)]
    fn poll_further(&mut self) -> Option<Event<'_>> {
        self.polls = self.polls.wrapping_add(1);
        // Another inbox holds room only if it had a frame left, or until the current one gives up its own.
        let is_quiet = !self.inboxes[self.current].consumer.holds_room()
            && self.inboxes.iter().all(|inbox| !inbox.consumer.has_frame())
            && self.events.is_empty()
            && !self.peers.has_failure()
            && !self.polls.is_multiple_of(HANDOVER_INTERVAL);
        match is_quiet {
            true if self.cooled == 0 => None,
            true => self.warm_up(),
            false => self.poll_all(),
        }
    }

    #[inline(never)]
    fn poll_all(&mut self) -> Option<Event<'_>> {
        if self.polls.is_multiple_of(HANDOVER_INTERVAL) {
            self.exchange_descriptors();
            self.review_rings();
            self.settle_claims();
        }
        loop {
            if self.inboxes[self.current].consumer.holds_much_room() {
                self.release_current();
            }
            let found = self.find_frame();
            if !self.events.is_empty() {
                return self.events.pop_front();
            }
            // A failure waits until the frames that came before it have been delivered.
            let Some(label) = found else { return self.peers.next_failure() };
            let Some(&Sender::Known(from)) = self.senders.get(usize::from(label.sender)) else {
                self.handle_unusual(label);
                continue;
            };
            // SAFETY: the body stays in place until the next release, which needs `self` back.
            return Some(unsafe { take_frame(&mut self.inboxes[self.current].consumer, from, label) });
        }
    }

    #[inline(never)]
    fn warm_up(&mut self) -> Option<Event<'_>> {
        let endpoint = Endpoint(self.cooled.trailing_zeros());
        if !self.peers.mapped(endpoint).is_some_and(Outbox::warm_up) {
            self.cooled &= self.cooled - 1;
        }
        None
    }

    #[cold]
    fn exchange_descriptors(&mut self) {
        let segment = self.segment.memory().descriptor().expect("the segment stays shared");
        self.peers.exchange_descriptors([segment, self.pipe.as_fd()]);
    }

    #[inline(always)]
    fn release_current(&mut self) {
        self.inboxes[self.current].consumer.release();
        if self.segment.lobby.is_room_wanted() {
            self.wake_those_who_want_room();
        }
    }

    #[cold]
    fn wake_those_who_want_room(&mut self) {
        for seat in self.segment.lobby.hear_wishes() {
            if self.segment.lobby.seat(seat).take_wish()
                && let Sender::Known(sender) = self.sender_in(seat)
                && let Ok(outbox) = self.peers.outbox(sender)
            {
                outbox.wake();
            }
        }
    }

    /// Makes the next inbox that has a frame the current one. Taking turns keeps one sender from starving the rest.
    #[inline(always)]
    fn find_frame(&mut self) -> Option<Label> {
        for _ in 0..self.inboxes.len() {
            self.current = if self.current + 1 < self.inboxes.len() { self.current + 1 } else { 0 };
            let consumer = &self.inboxes[self.current].consumer;
            if let Some(label) = consumer.peek() {
                return Some(label);
            }
            if consumer.holds_room() {
                self.release_current();
            }
        }
        None
    }
}

impl Btl for SharedMemoryRail {
    fn caps(&self) -> &Caps {
        &self.caps
    }

    fn address(&self) -> &[u8] {
        bytemuck::bytes_of(&self.address)
    }

    fn connect(&mut self, peer: Process, address: &[u8]) -> Result<Endpoint, Error> {
        let address = Address::parse(address)?;
        if address.owner() != peer {
            return Err(Error::new(format!("the shared-memory address of {peer} belongs to another process")));
        }
        self.peers.endpoint_of(peer).map_or_else(|| self.peers.connect(address), Ok)
    }

    fn send(&mut self, to: Endpoint, head: Header, body: &[u8], pace: Pace) -> Sent {
        if let Some(outbox) = self.peers.mapped(to)
            && outbox.push_short(head, body)
        {
            match pace {
                Pace::Now => self.answer_slot = outbox.next_slot(),
                Pace::MoreMayFollow => self.cooled |= 1 << (to.0 % u64::BITS),
            }
            return Sent::Done;
        }
        self.push_bytes(to, head, body)
    }

    fn send_packed(
        &mut self,
        to: Endpoint,
        head: Header,
        len: usize,
        pack: &mut dyn FnMut(&mut [MaybeUninit<u8>]),
    ) -> Sent {
        // SAFETY: the ring gives room for `len` bytes, which nobody else touches until they are published.
        self.push(to, head, len, |room| pack(unsafe { std::slice::from_raw_parts_mut(room.cast(), len) }))
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        // The last sender keeps its turn until it has filled a good part of its ring.
        let consumer = &mut self.inboxes[self.current].consumer;
        if let Some(label) = consumer.peek()
            && let Some(&Sender::Known(from)) = self.senders.get(usize::from(label.sender))
            && !consumer.holds_much_room()
            && self.events.is_empty()
        {
            if self.answer_slot != 0 {
                host::prefetch_for_writing(std::ptr::without_provenance::<u8>(std::mem::take(&mut self.answer_slot)));
            }
            // SAFETY: the body stays in place until the next release, which needs `self` back.
            return Some(unsafe { take_frame(consumer, from, label) });
        }
        self.poll_further()
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        Some(self.doorbell.as_fd())
    }

    fn arm(&mut self, now: Instant) -> Sleep {
        while rustix::io::read(&self.pipe, &mut [0; 64]) == Ok(64) {}
        self.settle_claims();
        let was_asking = self.peers.is_asking();
        self.exchange_descriptors();
        let is_news = self.segment.lobby.fall_asleep();
        let is_news = self.peers.outboxes().fold(is_news, |is_news, outbox| outbox.ask_for_room() | is_news);
        fence(SeqCst);
        if is_news {
            self.flagged_at = Instant::now();
        }
        let got_room = self.peers.outboxes().fold(false, |room, outbox| outbox.got_room() | room);
        if got_room || self.find_frame().is_some() || !self.events.is_empty() || self.peers.has_failure() {
            Sleep::Busy
        } else if was_asking || !self.unsettled.is_empty() {
            Sleep::Until(now + RETRY)
        } else if now < self.flagged_at + SECOND_LOOK {
            Sleep::Until(self.flagged_at + SECOND_LOOK)
        } else {
            Sleep::Armed
        }
    }

    fn disarm(&mut self) {
        self.segment.lobby.wake_up();
    }

    fn close(&mut self, endpoint: Endpoint) {
        self.peers.remove(endpoint);
        for sender in self.senders.iter_mut().filter(|sender| **sender == Sender::Known(endpoint)) {
            *sender = Sender::Shunned;
        }
    }

    fn bury(&mut self, process: Process) {
        self.bury_sender(process);
    }

    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        if self.caps.features.is_empty() { None } else { Some(self) }
    }
}
