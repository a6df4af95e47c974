//! Threads that sleep. One keeps watch in the kernel, without the engine's lock, and the others park behind it.
//!
//! A thread joins the sleepers and reads the epoch before it checks its condition for the last time. Whoever changes
//! a condition afterwards sees it among the sleepers and advances the epoch, so that the sleep does not begin, or ends.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::sync::{AtomicUsize, Condvar, Mutex, fence};

/// What ends the watch of a thread that is in the kernel. It rings until it is silenced.
pub(crate) trait Bell {
    fn ring(&self);
    fn silence(&self);
}

#[derive(Default)]
struct Dormitory {
    epoch: u64,
    /// Whether a thread keeps watch, or is about to.
    watched: bool,
    /// Whether the bell has been rung for it.
    rung: bool,
}

pub(crate) struct Sleepers<B> {
    count: AtomicUsize,
    dormitory: Mutex<Dormitory>,
    parked: Condvar,
    pub bell: B,
}

impl<B: Bell> Sleepers<B> {
    pub fn new(bell: B) -> Self {
        Self { count: AtomicUsize::new(0), dormitory: Mutex::new(Dormitory::default()), parked: Condvar::new(), bell }
    }

    pub fn join(&self) -> u64 {
        self.count.fetch_add(1, SeqCst);
        fence(SeqCst);
        self.epoch()
    }

    pub fn leave(&self) {
        self.count.fetch_sub(1, SeqCst);
    }

    pub fn is_empty(&self) -> bool {
        self.count.load(SeqCst) == 0
    }

    pub fn epoch(&self) -> u64 {
        self.dormitory.lock().epoch
    }

    /// What has changed must have been written under the engine's lock, or be followed by a fence.
    #[inline(never)]
    pub fn wake_all(&self) {
        if !self.is_empty() {
            let mut dormitory = self.dormitory.lock();
            dormitory.epoch += 1;
            self.parked.notify_all();
            if dormitory.watched && !std::mem::replace(&mut dormitory.rung, true) {
                self.bell.ring();
            }
        }
    }

    /// Sleeps until something may have happened since `epoch`, or for `limit`. If no other thread keeps watch, this
    /// one does, in `watch`.
    pub fn sleep(&self, epoch: u64, limit: Option<Duration>, watch: impl FnOnce()) {
        let mut dormitory = self.dormitory.lock();
        if dormitory.epoch != epoch {
            return;
        }
        if std::mem::replace(&mut dormitory.watched, true) {
            match limit {
                Some(limit) => _ = self.parked.wait_for(&mut dormitory, limit),
                None => self.parked.wait(&mut dormitory),
            }
            return;
        }
        drop(dormitory);
        watch();
        let mut dormitory = self.dormitory.lock();
        if std::mem::take(&mut dormitory.rung) {
            self.bell.silence();
        }
        // One of the parked threads must take over the watch.
        (dormitory.watched, dormitory.epoch) = (false, dormitory.epoch + 1);
        self.parked.notify_all();
    }
}
