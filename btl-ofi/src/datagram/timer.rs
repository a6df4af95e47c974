//! The thread that retransmits and acknowledges while the program is outside MPI.
//!
//! It may take a datagram that would have woken a sleeping caller, so it rings a bell of its own for those.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rustix::event::{EventfdFlags, epoll, eventfd};

use super::exchange::Exchange;

const PERIOD: Duration = Duration::from_millis(1);
/// The period once nothing has happened for as long. A peer's first datagram may wait this long for its answer.
const DOZE: Duration = Duration::from_millis(20);
/// How long a rail that is dropped waits for its last datagrams to arrive.
const LINGER: Duration = Duration::from_millis(500);

struct Shared {
    exchange: Mutex<Exchange>,
    bell: OwnedFd,
    armed: AtomicBool,
    dozing: AtomicBool,
    stop: AtomicBool,
}

/// An exchange, and the thread that attends to it.
pub struct Attended {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    /// An epoll set of the bell and the port's descriptor.
    doorbell: OwnedFd,
}

impl Attended {
    pub fn start(exchange: Exchange) -> io::Result<Self> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let doorbell = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for source in exchange.port.doorbell().into_iter().chain([bell.as_fd()]) {
            epoll::add(&doorbell, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        }
        let (armed, dozing, stop) = Default::default();
        let shared = Arc::new(Shared { exchange: Mutex::new(exchange), bell, armed, dozing, stop });
        let theirs = Arc::clone(&shared);
        let thread = std::thread::Builder::new().name("railmpi-ofi".into()).spawn(move || theirs.run())?;
        Ok(Self { shared, thread: Some(thread), doorbell })
    }

    pub fn lock(&self) -> MutexGuard<'_, Exchange> {
        self.shared.exchange.lock()
    }

    /// Makes the thread attend closely. The caller holds the lock.
    pub fn rouse(&self) {
        if self.shared.dozing.load(Relaxed) {
            self.shared.dozing.store(false, Relaxed);
            self.thread.iter().for_each(|thread| thread.thread().unpark());
        }
    }

    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }

    /// The caller holds the lock.
    pub fn arm(&self) {
        // It fails if the bell is silent already.
        _ = rustix::io::read(&self.shared.bell, &mut [0; 8]);
        self.shared.armed.store(true, Relaxed);
    }

    pub fn disarm(&self) {
        self.shared.armed.store(false, Relaxed);
    }
}

impl Shared {
    fn attend(&self, exchange: &mut Exchange, now: Instant) {
        exchange.receive(now, |_| false);
        exchange.hurry();
        exchange.transmit_all(now);
        if exchange.stirred && self.armed.swap(false, Relaxed) {
            // A counter that is full is readable already.
            _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
        }
    }

    fn run(&self) {
        let (mut last_busy, mut dozed) = (Instant::now(), false);
        while !self.stop.load(Relaxed) {
            // Whoever has the lock is doing the same work.
            if let Some(mut exchange) = self.exchange.try_lock() {
                let now = Instant::now();
                self.attend(&mut exchange, now);
                let roused = dozed && !self.dozing.load(Relaxed);
                if roused || !exchange.is_delivered() {
                    last_busy = now;
                }
                dozed = now - last_busy > DOZE;
                self.dozing.store(dozed, Relaxed);
            }
            std::thread::park_timeout(if self.dozing.load(Relaxed) { DOZE } else { PERIOD });
        }
    }
}

impl Drop for Attended {
    fn drop(&mut self) {
        self.shared.stop.store(true, Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            _ = thread.join();
        }
        let (mut exchange, end) = (self.lock(), Instant::now() + LINGER);
        loop {
            self.shared.attend(&mut exchange, Instant::now());
            if exchange.is_delivered() || Instant::now() > end {
                break;
            }
            std::thread::sleep(PERIOD);
        }
    }
}
