//! Sleeping in the kernel. One thread waits in epoll, without the engine's lock, and the others park behind it.
//!
//! A thread joins the sleepers and reads the epoch before it checks its condition for the last time. Whoever changes
//! a condition afterwards sees it among the sleepers and advances the epoch, so that the sleep does not begin, or ends.

use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use railmpi_btl_api::{Error, Sleep};
use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};

use crate::Mpi;

#[derive(Default)]
struct Dormitory {
    epoch: u64,
    /// Whether a thread is in epoll, or on its way there.
    watched: bool,
    /// Whether the bell has been rung for it.
    rung: bool,
}

pub(crate) struct Sleepers {
    count: AtomicUsize,
    dormitory: Mutex<Dormitory>,
    parked: Condvar,
    epoll: OwnedFd,
    bell: OwnedFd,
}

impl Sleepers {
    pub fn new() -> Result<Self, Error> {
        let fail = |cause| Error::os("create an epoll set", cause);
        let sleepers = Self {
            count: AtomicUsize::new(0),
            dormitory: Mutex::default(),
            parked: Condvar::new(),
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC).map_err(fail)?,
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(fail)?,
        };
        sleepers.watch(std::os::fd::AsFd::as_fd(&sleepers.bell))?;
        Ok(sleepers)
    }

    /// Ends every sleep while this descriptor is readable.
    pub fn watch(&self, doorbell: BorrowedFd<'_>) -> Result<(), Error> {
        epoll::add(&self.epoll, doorbell, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
            .map_err(|cause| Error::os("watch a descriptor", cause))
    }

    pub fn unwatch(&self, doorbell: BorrowedFd<'_>) {
        // It fails only for a descriptor that is not watched.
        let _ = epoll::delete(&self.epoll, doorbell);
    }

    pub fn join(&self) -> u64 {
        self.count.fetch_add(1, SeqCst);
        self.epoch()
    }

    pub fn leave(&self) {
        self.count.fetch_sub(1, SeqCst);
    }

    pub fn epoch(&self) -> u64 {
        self.dormitory.lock().epoch
    }

    #[inline(never)]
    pub fn wake_all(&self) {
        if self.count.load(SeqCst) != 0 {
            let mut dormitory = self.dormitory.lock();
            dormitory.epoch += 1;
            self.parked.notify_all();
            if dormitory.watched && !std::mem::replace(&mut dormitory.rung, true) {
                let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
            }
        }
    }
}

impl Mpi {
    /// Sleeps until something may have happened since `epoch`, or for `limit`.
    pub(super) fn sleep(&self, epoch: u64, limit: Option<Duration>) {
        let sleepers = &self.sleepers;
        let mut dormitory = sleepers.dormitory.lock();
        if dormitory.epoch != epoch {
            return;
        }
        if std::mem::replace(&mut dormitory.watched, true) {
            match limit {
                Some(limit) => _ = sleepers.parked.wait_for(&mut dormitory, limit),
                None => sleepers.parked.wait(&mut dormitory),
            }
            return;
        }
        drop(dormitory);
        self.watch_rails(limit);
        let mut dormitory = sleepers.dormitory.lock();
        if std::mem::take(&mut dormitory.rung) {
            let _ = rustix::io::read(&sleepers.bell, &mut [0; 8]);
        }
        // One of the parked threads must take over the watch.
        (dormitory.watched, dormitory.epoch) = (false, dormitory.epoch + 1);
        sleepers.parked.notify_all();
    }

    fn watch_rails(&self, limit: Option<Duration>) {
        let now = Instant::now();
        let allowed = self.engine().arm(now);
        let limit = match allowed {
            Sleep::Busy => Some(Duration::ZERO),
            Sleep::Armed => limit,
            Sleep::Until(deadline) => Some(limit.unwrap_or(Duration::MAX).min(deadline.saturating_duration_since(now))),
        };
        if limit != Some(Duration::ZERO) && self.tasks.is_idle() {
            let timeout = limit.and_then(|limit| Timespec::try_from(limit).ok());
            // A signal ends the sleep early, which does no harm.
            let _ = epoll::wait(&self.sleepers.epoll, &mut [MaybeUninit::uninit(); 1], timeout.as_ref());
        }
        let mut engine = self.engine();
        engine.disarm();
        // The turn after this one may skip the idle rail that has rung.
        engine.wake_rails();
    }
}
