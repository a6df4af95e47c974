//! The connection manager of a rail: its datagrams, and a thread that stands in while the program is outside MPI.
//!
//! The thread acknowledges and retransmits, so silence means a dead path. It posts a burst that was never flushed, and
//! listens to the device. It consumes nothing and touches no connection: what it learns goes to the rail as [`News`].
//! It looks every [`PERIOD`] while there is traffic of these kinds, and otherwise *dozes* until there is some.

mod carrier;
mod destinations;
mod exchange;
mod stream;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub use exchange::{Exchange, Patience, StreamId};
use parking_lot::{Mutex, MutexGuard};
use railmpi_adapters::bell::{self, Bell};
use railmpi_btl_api::{Error, Process};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
pub use stream::Life;

use self::carrier::Carrier;
use crate::hardware::{Action, Bytes, Device, Dialer, DialerEvent, Incident, QueuePair, Work};
use crate::plan::Port;
use crate::wire::Address;

const PERIOD: Duration = Duration::from_millis(4);
/// After this many periods without traffic the thread dozes.
const DROWSY: u32 = 5;
const SHRINK_EVERY: Duration = Duration::from_secs(1);

pub enum News {
    Incident(Incident),
    Dialer(DialerEvent),
    /// Another tick has passed. There is none while other news is unread.
    Tick,
}

/// Frames that wait for more, in order to leave in one send.
#[derive(Default)]
pub struct Burst {
    /// The queue pair, the bytes, and the id of the request.
    pub waiting: Option<(QueuePair, Bytes<'static>, u64)>,
    pub failure: Option<io::Error>,
    /// How many there have been.
    pub count: u64,
}

impl Burst {
    pub fn post(&mut self) {
        if let Some((pair, bytes, id)) = self.waiting.take() {
            self.failure = pair.post(Work { action: Action::Send, bytes, id, signaled: true }).err();
        }
    }
}

struct Shared {
    exchange: Mutex<Exchange>,
    burst: Mutex<Burst>,
    dialer: Option<Mutex<Dialer>>,
    news: Mutex<Vec<News>>,
    has_news: AtomicBool,
    wants_ticks: AtomicBool,
    is_dozing: AtomicBool,
    stop: AtomicBool,
    for_rail: Bell,
    for_thread: Arc<Bell>,
}

/// The rail's side.
pub struct Manager {
    pub address: Address,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    owner: u32,
}

impl Manager {
    /// Adds to `doorbell` all that should wake a sleeping rail.
    pub fn start(
        device: &Device,
        port: &Port,
        me: Process,
        patience: Patience,
        tick: Duration,
        doorbell: &OwnedFd,
    ) -> Result<Self, Error> {
        let (for_rail, for_thread, token) = (Bell::new()?, Arc::new(Bell::new()?), railmpi_btl_api::host::secret());
        let (carrier, mailbox) = Carrier::open(device, port, for_thread.clone())?;
        let dialer = port.is_iwarp().then(|| Dialer::listen(port.path.here.ip(), token)).transpose()?;
        let address = Address { location: port.path.here, mailbox, max_frame: port.caps.max_frame as u32, token };
        let (always, datagrams) = (bell::set()?, bell::set()?);
        bell::watch(doorbell, [for_rail.as_fd(), carrier.doorbell()])?;
        bell::watch(&datagrams, [carrier.doorbell()])?;
        bell::watch(&always, [for_thread.as_fd()].into_iter().chain(dialer.as_ref().map(Dialer::doorbell)))?;
        let (exchange, dialer) = (Exchange::new(carrier, me, address, patience).into(), dialer.map(Mutex::new));
        let (burst, news, has_news, wants_ticks, is_dozing, stop) = Default::default();
        let shared = Arc::new(Shared {
            exchange,
            burst,
            dialer,
            news,
            has_news,
            wants_ticks,
            is_dozing,
            stop,
            for_rail,
            for_thread,
        });
        let worker = Worker { shared: shared.clone(), device: device.clone(), always, datagrams, tick };
        let thread = std::thread::Builder::new().name("railmpi-verbs".into()).spawn(move || worker.run());
        let thread = Some(thread.map_err(|cause| Error::os("start a thread", cause))?);
        Ok(Self { address, shared, thread, owner: std::process::id() })
    }

    /// Whoever leaves work in it calls [`Manager::rouse`] afterwards.
    pub fn exchange(&self) -> MutexGuard<'_, Exchange> {
        self.shared.exchange.lock()
    }

    /// `None` while the thread has it, which then tells of what it has found.
    pub fn try_exchange(&self) -> Option<MutexGuard<'_, Exchange>> {
        self.shared.exchange.try_lock()
    }

    /// As for [`Manager::exchange`]. While a burst waits, only its holder may post to any reliable queue pair.
    #[inline]
    pub fn burst(&self) -> MutexGuard<'_, Burst> {
        self.shared.burst.lock()
    }

    /// Only iWARP has one.
    pub fn dialer(&self) -> Option<MutexGuard<'_, Dialer>> {
        self.shared.dialer.as_ref().map(Mutex::lock)
    }

    /// Ends the thread's doze.
    #[inline]
    pub fn rouse(&self) {
        if self.shared.is_dozing.load(Ordering::Relaxed) && self.shared.is_dozing.swap(false, Ordering::Relaxed) {
            self.shared.for_thread.ring();
        }
    }

    pub fn want_ticks(&self, wanted: bool) {
        if !self.shared.wants_ticks.swap(wanted, Ordering::Relaxed) && wanted {
            self.shared.for_thread.ring();
        }
    }

    /// Whether there is news, or the thread has taken in datagrams.
    #[inline]
    pub fn has_news(&self) -> bool {
        self.shared.has_news.load(Ordering::Acquire)
    }

    pub fn take_news(&self) -> Vec<News> {
        self.shared.has_news.swap(false, Ordering::AcqRel);
        std::mem::take(&mut self.shared.news.lock())
    }

    /// The one that wakes the rail's caller.
    pub fn bell(&self) -> &Bell {
        &self.shared.for_rail
    }

    /// Whether this is a child of the process that has the thread and the device.
    pub fn is_forked(&self) -> bool {
        self.owner != std::process::id()
    }

    /// Ends the thread.
    pub fn stop(&mut self) {
        match self.thread.take() {
            Some(thread) if !self.is_forked() => {
                self.shared.stop.store(true, Ordering::Release);
                self.shared.for_thread.ring();
                // A panic there has been printed already.
                let _ = thread.join();
            }
            absent => std::mem::forget(absent),
        }
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Worker {
    shared: Arc<Shared>,
    device: Device,
    /// What wakes the thread at any time, and what wakes it only from a doze.
    always: OwnedFd,
    datagrams: OwnedFd,
    tick: Duration,
}

impl Worker {
    fn run(self) {
        railmpi_btl_api::host::block_signals();
        let shared = &*self.shared;
        let (mut seen, mut calm, mut ticked, mut shrunk) = (0, DROWSY, Instant::now(), Instant::now());
        loop {
            shared.for_thread.silence();
            if shared.stop.load(Ordering::Acquire) {
                return;
            }
            // This comes before the look, so that the rail rings for all that the look misses.
            let is_drowsy = calm >= DROWSY;
            shared.is_dozing.store(is_drowsy, Ordering::Relaxed);
            let shrinks = is_drowsy || shrunk.elapsed() > SHRINK_EVERY;
            let (traffic, is_quiet) = self.look(is_drowsy, shrinks);
            calm = if std::mem::replace(&mut seen, traffic) == traffic && is_quiet { DROWSY.min(calm + 1) } else { 0 };
            let dozes = is_drowsy && calm >= DROWSY;
            shared.is_dozing.fetch_and(dozes, Ordering::Relaxed);
            if shrinks {
                shrunk = Instant::now();
            }
            let wants_ticks = shared.wants_ticks.load(Ordering::Relaxed);
            if ticked.elapsed() >= self.tick {
                ticked = Instant::now();
                if wants_ticks && !shared.has_news.load(Ordering::Acquire) {
                    self.report(Some(News::Tick));
                }
            }
            let until_tick = wants_ticks.then(|| self.tick.saturating_sub(ticked.elapsed()));
            self.sleep(dozes, until_tick.into_iter().chain((!dozes).then_some(PERIOD)).min());
        }
    }

    /// Does all that is due. Returns a count of the traffic so far, and whether no timer is running.
    fn look(&self, arms: bool, shrinks: bool) -> (u64, bool) {
        let bursts = {
            let mut burst = self.shared.burst.lock();
            burst.post();
            burst.count
        };
        while let Some(incident) = self.device.next_incident() {
            self.report(Some(News::Incident(incident)));
        }
        while let Some(event) = self.shared.dialer.as_ref().and_then(|dialer| dialer.lock().next_event()) {
            self.report(Some(News::Dialer(event)));
        }
        let mut exchange = self.shared.exchange.lock();
        if arms {
            exchange.carrier.arm();
        }
        let has_all = exchange.receive();
        exchange.hurry();
        exchange.sweep();
        if shrinks {
            exchange.shrink();
        }
        if exchange.is_stirred && !self.shared.has_news.load(Ordering::Acquire) {
            self.report(None);
        }
        (bursts + exchange.traffic, has_all && exchange.is_quiet())
    }

    fn report(&self, news: Option<News>) {
        self.shared.news.lock().extend(news);
        self.shared.has_news.swap(true, Ordering::AcqRel);
        self.shared.for_rail.ring();
    }

    fn sleep(&self, dozes: bool, limit: Option<Duration>) {
        let sources = [self.device.incidents(), self.always.as_fd(), self.datagrams.as_fd()];
        let mut sources = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        let timeout = limit.and_then(|limit| Timespec::try_from(limit).ok());
        // A device that was removed stays readable for ever.
        if poll(&mut sources[..2 + usize::from(dozes)], timeout.as_ref()).is_ok()
            && sources[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
        {
            std::thread::sleep(50 * PERIOD);
        }
    }
}
