//! A thread for each rail that carries the handshake's datagrams reliably, and listens to the device's events.
//!
//! It gives receipts while the program computes, so silence means a dead path. It never touches a connection: what it
//! learns goes to the rail as [`News`]. That also keeps all timers off the rail's hot path.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use railmpi_btl_api::{Error, Process};
use rustc_hash::FxHashMap;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::hardware::{Action, CompletionQueue, Destination, Device, Incident, Path, QueuePair, Slots, Work};
use crate::port::Port;
use crate::wire::{Address, Letter, Location, Stage};

/// The buffers for each direction.
const DEPTH: usize = 128;
/// What the device puts before a datagram.
const ROUTING_HEADER: usize = 40;
/// How many letters are remembered, in order to drop their duplicates.
const MEMORY: usize = 4096;
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LAST_RETRY: Duration = Duration::from_millis(320);
/// No attempt counts for more than this, since this process may itself have been stopped.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(2);
const FAREWELL: Duration = Duration::from_millis(200);
pub const TICK: Duration = Duration::from_secs(2);

pub enum News {
    Letter(Letter),
    /// A letter of ours got no receipt.
    Undelivered(Letter),
    Incident(Incident),
    /// Another [`TICK`] has passed. There is none before the first letter, or while other news is unread.
    Tick,
}

/// A letter to send, and where to.
type Order = (Address, Letter);

struct Bells {
    has_news: AtomicBool,
    for_rail: OwnedFd,
    for_thread: OwnedFd,
}

fn ring(bell: &OwnedFd) {
    // A counter that is full is readable too.
    let _ = rustix::io::write(bell, &1u64.to_ne_bytes());
}

fn silence(bell: &OwnedFd) {
    // It fails only if the bell is silent.
    let _ = rustix::io::read(bell, &mut [0; 8]);
}

/// The rail's side.
pub struct Courier {
    pub address: Address,
    bells: Arc<Bells>,
    news: Receiver<News>,
    /// Dropping the sender ends the thread.
    thread: Option<(Sender<Order>, JoinHandle<()>)>,
    owner: u32,
}

impl Courier {
    pub fn start(port: &Port, me: Process, patience: Duration) -> Result<Self, Error> {
        let (device, path) = (port.device.clone(), port.path);
        let completions = CompletionQueue::new(&device, 2 * DEPTH)?;
        let pair = QueuePair::datagram(&device, &completions, DEPTH)?;
        let buffers = Slots::private(&device, 2 * DEPTH, ROUTING_HEADER + size_of::<Letter>())?;
        let (mailbox, max_frame) = (pair.end.queue_pair, port.caps.max_frame as u32);
        let address = Address { location: path.here, mailbox, max_frame, token: railmpi_btl_api::host::secret() };
        let mut mailbox = Mailbox { device, path, pair, completions, buffers, free: vec![], known: Default::default() };
        mailbox.restart().map_err(|cause| Error::os("start a datagram queue pair", cause))?;

        let bell = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let bell = || bell().map_err(|cause| Error::os("create an eventfd", cause));
        let bells = Arc::new(Bells { has_news: false.into(), for_rail: bell()?, for_thread: bell()? });
        let ((orders, ordered), (tell, news)) = (channel(), channel());
        let (parcels, seen) = Default::default();
        let worker = Worker { mailbox, me, address, patience, bells: bells.clone(), tell, parcels, seen, serial: 0 };
        let thread = std::thread::Builder::new().name("railmpi-verbs".into()).spawn(move || worker.run(&ordered));
        let thread = thread.map_err(|cause| Error::os("start a thread", cause))?;
        Ok(Self { address, bells, news, thread: Some((orders, thread)), owner: std::process::id() })
    }

    pub fn send(&self, to: Address, letter: Letter) {
        if self.thread.as_ref().is_some_and(|(orders, _)| orders.send((to, letter)).is_ok()) {
            ring(&self.bells.for_thread);
        }
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        self.bells.has_news.load(Ordering::Acquire)
    }

    pub fn take_news(&self) -> Vec<News> {
        self.bells.has_news.swap(false, Ordering::AcqRel);
        self.news.try_iter().collect()
    }

    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.bells.for_rail.as_fd()
    }

    pub fn ring_doorbell(&self) {
        ring(&self.bells.for_rail);
    }

    pub fn silence_doorbell(&self) {
        silence(&self.bells.for_rail);
    }

    /// Whether this is a child of the process that has the thread and the device.
    pub fn is_forked(&self) -> bool {
        self.owner != std::process::id()
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        match self.thread.take() {
            Some((orders, thread)) if !self.is_forked() => {
                drop(orders);
                ring(&self.bells.for_thread);
                // A panic there has been printed already.
                let _ = thread.join();
            }
            absent => std::mem::forget(absent),
        }
    }
}

/// Unreliable datagrams. The first half of the buffers receives, and the second sends.
struct Mailbox {
    device: Device,
    path: Path,
    pair: QueuePair,
    completions: CompletionQueue,
    buffers: Slots,
    free: Vec<usize>,
    known: FxHashMap<Location, Destination>,
}

impl Mailbox {
    fn restart(&mut self) -> io::Result<()> {
        self.pair.reset()?;
        while self.completions.pop().is_some() {}
        self.free = (DEPTH..2 * DEPTH).collect();
        self.pair.start(&self.path)?;
        self.pair.receive(&self.buffers, &Vec::from_iter(0..DEPTH))
    }

    /// A failure is like a loss on the way.
    fn send(&mut self, to: &Address, letter: &Letter) -> Option<()> {
        let destination = match self.known.entry(to.location) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Destination::new(&self.device, &self.path, &to.location).ok()?),
        };
        let (slot, bytes) = (*self.free.last()?, bytemuck::bytes_of(letter));
        self.buffers.get_mut(slot)[..bytes.len()].copy_from_slice(bytes);
        let (action, bytes) = (Action::SendTo(destination, to.mailbox), self.buffers.bytes(slot, bytes.len()));
        self.pair.post(Work { action, bytes, id: slot as u64, signaled: true }).ok()?;
        self.free.pop().map(drop)
    }

    /// The letters that show `token`, from a bounded number of completions, so that a flood delays nothing else.
    fn receive(&mut self, token: u64) -> Vec<Letter> {
        let mut letters = Vec::new();
        for _ in 0..2 * DEPTH {
            let Some(completion) = self.completions.pop() else { break };
            // If the device refuses any of this, letters go undelivered, and that is reported.
            let _ = match completion.buffer() {
                _ if !completion.succeeded() => self.restart(),
                Ok(slot) => {
                    let bytes = self.buffers.get(slot).get(ROUTING_HEADER..completion.len);
                    letters.extend(bytes.and_then(|bytes| Letter::parse(bytes, token)));
                    self.pair.receive(&self.buffers, &[slot])
                }
                Err(slot) => {
                    self.free.push(slot as usize);
                    Ok(())
                }
            };
        }
        letters
    }
}

/// A letter that awaits its receipt.
struct Parcel {
    to: Address,
    letter: Letter,
    tried: Instant,
    pause: Duration,
    waited: Duration,
}

struct Worker {
    mailbox: Mailbox,
    me: Process,
    address: Address,
    patience: Duration,
    bells: Arc<Bells>,
    tell: Sender<News>,
    parcels: Vec<Parcel>,
    /// The senders' tokens and serial numbers.
    seen: VecDeque<(u64, u32)>,
    serial: u32,
}

impl Worker {
    fn run(mut self, orders: &Receiver<Order>) {
        let (mut tick, mut leave_by) = (None, None);
        loop {
            silence(&self.bells.for_thread);
            let now = Instant::now();
            if self.take_orders(orders, now) == TryRecvError::Disconnected {
                self.parcels.retain(|parcel| parcel.letter.stage() == Stage::Gone);
                leave_by.get_or_insert(now + FAREWELL);
            }
            self.mailbox.completions.arm();
            for letter in self.mailbox.receive(self.address.token) {
                self.on_letter(letter);
            }
            while let Some(incident) = self.mailbox.device.next_incident() {
                self.report(News::Incident(incident));
            }
            self.send_what_is_due();
            if leave_by.is_some_and(|limit| now > limit || self.parcels.is_empty() && self.mailbox.free.len() == DEPTH)
            {
                return;
            }
            if self.serial > 0 && tick.is_none_or(|tick| now >= tick) {
                tick = Some(now + TICK);
                if !self.bells.has_news.load(Ordering::Acquire) {
                    self.report(News::Tick);
                }
            }
            self.sleep(leave_by.or(tick));
        }
    }

    fn take_orders(&mut self, orders: &Receiver<Order>, now: Instant) -> TryRecvError {
        loop {
            let (to, mut letter) = match orders.try_recv() {
                Ok(order) => order,
                Err(end) => return end,
            };
            self.serial = self.serial.wrapping_add(1);
            letter.serial = self.serial;
            self.parcels.push(Parcel { to, letter, tried: now, pause: Duration::ZERO, waited: Duration::ZERO });
        }
    }

    fn on_letter(&mut self, letter: Letter) {
        let name = (letter.sender.token, letter.serial);
        if letter.stage() == Stage::Receipt {
            return self.parcels.retain(|parcel| (parcel.to.token, parcel.letter.serial) != name);
        }
        if letter.stage() != Stage::Gone {
            let mut receipt = Letter::new(Stage::Receipt, self.me, self.address, &letter.sender);
            receipt.serial = letter.serial;
            self.mailbox.send(&letter.sender, &receipt);
        }
        if letter.stage() != Stage::Ping && !self.seen.contains(&name) {
            self.seen.truncate(MEMORY);
            self.seen.push_front(name);
            self.report(News::Letter(letter));
        }
    }

    fn send_what_is_due(&mut self) {
        let mut parcels = std::mem::take(&mut self.parcels);
        parcels.retain_mut(|parcel| {
            let (now, is_farewell) = (Instant::now(), parcel.letter.stage() == Stage::Gone);
            if now < parcel.tried + parcel.pause {
                return true;
            }
            parcel.waited += (now - parcel.tried).min(LONGEST_ATTEMPT);
            if parcel.waited > self.patience {
                self.report(News::Undelivered(parcel.letter));
                return false;
            }
            (parcel.tried, parcel.pause) = (now, (parcel.pause * 2).clamp(FIRST_RETRY, LAST_RETRY));
            self.mailbox.send(&parcel.to, &parcel.letter).is_none() || !is_farewell
        });
        self.parcels = parcels;
    }

    fn report(&self, news: News) {
        if self.tell.send(news).is_ok() {
            self.bells.has_news.swap(true, Ordering::AcqRel);
            ring(&self.bells.for_rail);
        }
    }

    fn sleep(&mut self, limit: Option<Instant>) {
        if self.mailbox.completions.peek().is_some() {
            return;
        }
        let due = self.parcels.iter().map(|parcel| parcel.tried + parcel.pause).chain(limit).min();
        let timeout = due.and_then(|due| Timespec::try_from(due.saturating_duration_since(Instant::now())).ok());
        let Mailbox { completions, device, .. } = &self.mailbox;
        let sources = [self.bells.for_thread.as_fd(), completions.doorbell(), device.incidents()];
        let mut sources = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        // A device that was removed stays readable for ever.
        let is_gone = |source: &PollFd<'_>| source.revents().intersects(PollFlags::ERR | PollFlags::HUP);
        if poll(&mut sources, timeout.as_ref()).is_ok() && sources.iter().any(is_gone) {
            std::thread::sleep(LAST_RETRY);
        }
    }
}
