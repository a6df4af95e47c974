//! The thread that keeps a rail going while the program is outside MPI, since most providers move only when called.
//!
//! It may take a completion that would have woken a sleeping caller, so it rings a bell of its own for those.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use railmpi_adapters::bell::{self, Bell};
use railmpi_btl_api::Error;

use crate::libfabric::Port;

/// How long a rail that is dropped waits for its last messages to leave.
const LINGER: Duration = Duration::from_millis(500);
/// After this many looks that found the rail in use, the thread waits for its turn, since timers are its alone.
const MOST_MISSES: u32 = 64;

/// What the rail and its thread take turns at.
pub trait Attend: Send + 'static {
    /// How often the thread looks, and how often once it has had nothing to do for that long.
    const PERIOD: Duration;
    const DOZE: Duration;

    fn port(&self) -> &Port;

    /// Does what is due, and says whether more is expected soon.
    fn attend(&mut self, now: Instant) -> bool;

    /// Whether there is something for the rail's caller.
    fn is_stirred(&self) -> bool;

    /// Whether closing the endpoint would lose nothing.
    fn is_delivered(&self) -> bool;
}

struct Shared<T> {
    state: Mutex<T>,
    bell: Bell,
    armed: AtomicBool,
    dozing: AtomicBool,
    stop: AtomicBool,
}

pub struct Attended<T: Attend> {
    shared: Arc<Shared<T>>,
    thread: Option<JoinHandle<()>>,
    /// An epoll set of the bell and the port's descriptor.
    doorbell: OwnedFd,
    owner: u32,
}

impl<T: Attend> Attended<T> {
    pub fn start(state: T) -> Result<Self, Error> {
        let (bell, doorbell, (armed, dozing, stop)) = (Bell::new()?, bell::set()?, Default::default());
        bell::watch(&doorbell, state.port().doorbell().into_iter().chain([bell.as_fd()]))?;
        let shared = Arc::new(Shared { state: Mutex::new(state), bell, armed, dozing, stop });
        let theirs = Arc::clone(&shared);
        let thread = std::thread::Builder::new().name("railmpi-ofi".into()).spawn(move || theirs.run());
        let thread = Some(thread.map_err(|cause| Error::os("start a thread", cause))?);
        Ok(Self { shared, thread, doorbell, owner: std::process::id() })
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.shared.state.lock()
    }

    /// Makes the thread attend closely. The caller holds the lock.
    #[inline]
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
        self.shared.bell.silence();
        self.shared.armed.store(true, Relaxed);
    }

    pub fn disarm(&self) {
        self.shared.armed.store(false, Relaxed);
    }
}

impl<T: Attend> Shared<T> {
    fn run(&self) {
        railmpi_btl_api::host::block_signals();
        let (mut last_busy, mut dozed, mut misses) = (Instant::now(), false, 0);
        while !self.stop.load(Relaxed) {
            // Whoever has the lock is doing the same work.
            misses += 1;
            if let Some(mut state) = if misses < MOST_MISSES { self.state.try_lock() } else { Some(self.state.lock()) }
            {
                let (now, roused) = (Instant::now(), dozed && !self.dozing.load(Relaxed));
                if state.attend(now) || roused {
                    last_busy = now;
                }
                if state.is_stirred() && self.armed.swap(false, Relaxed) {
                    self.bell.ring();
                }
                (dozed, misses) = (now - last_busy > T::DOZE, 0);
                self.dozing.store(dozed, Relaxed);
            }
            std::thread::park_timeout(if self.dozing.load(Relaxed) && misses == 0 { T::DOZE } else { T::PERIOD });
        }
    }
}

impl<T: Attend> Drop for Attended<T> {
    fn drop(&mut self) {
        let thread = self.thread.take().expect("it is dropped once");
        // A child process has no such thread, whose share keeps the parent's endpoint open.
        if self.owner != std::process::id() {
            return std::mem::forget(thread);
        }
        self.shared.stop.store(true, Relaxed);
        thread.thread().unpark();
        _ = thread.join();
        let (mut state, end) = (self.lock(), Instant::now() + LINGER);
        loop {
            state.attend(Instant::now());
            if state.is_delivered() || Instant::now() > end {
                break;
            }
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}
