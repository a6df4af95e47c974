//! A thread that writes gathered frames if the program makes no further call. It starts with the first burst.
//!
//! It never waits for an outbox's lock, so the rail may call it while holding one.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::outbox::Outbox;

const PERIOD: Duration = Duration::from_micros(500);
/// Idle periods before the thread parks. A program that keeps sending thus never pays for waking it.
const IDLE_PERIODS: u32 = 10;

#[derive(Default)]
struct Work {
    outboxes: Vec<Arc<Mutex<Outbox>>>,
    stop: bool,
}

#[derive(Default)]
pub struct Timer {
    shared: Arc<(Mutex<Work>, Condvar)>,
    thread: Option<JoinHandle<()>>,
}

impl Timer {
    /// Whether the outbox will be written soon. It will not if no thread can be started.
    pub fn watch(&mut self, outbox: &Arc<Mutex<Outbox>>) -> bool {
        if self.thread.is_none() {
            let shared = Arc::clone(&self.shared);
            let builder = std::thread::Builder::new().name("railmpi-tcp".into());
            self.thread = without_signals(|| builder.spawn(move || run(&shared.0, &shared.1)).ok());
        }
        if self.thread.is_some() {
            self.shared.0.lock().outboxes.push(Arc::clone(outbox));
            self.shared.1.notify_one();
        }
        self.thread.is_some()
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.shared.0.lock().stop = true;
        self.shared.1.notify_one();
        _ = self.thread.take().map(JoinHandle::join);
    }
}

/// A thread that starts within this inherits a full mask, and so never takes the program's signals.
fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    // SAFETY: all zeros is a valid set, and the mask is restored.
    unsafe {
        let (mut all, mut old) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut old);
        let started = start();
        libc::pthread_sigmask(libc::SIG_SETMASK, &old, std::ptr::null_mut());
        started
    }
}

fn run(work: &Mutex<Work>, wake: &Condvar) {
    let (mut work, mut idle) = (work.lock(), 0);
    while !work.stop {
        idle = if work.outboxes.is_empty() { idle + 1 } else { 0 };
        if idle > IDLE_PERIODS {
            wake.wait(&mut work);
            continue;
        }
        MutexGuard::unlocked(&mut work, || std::thread::sleep(PERIOD));
        work.outboxes.retain(|outbox| {
            let Some(mut outbox) = outbox.try_lock() else { return true };
            outbox.write(&[]);
            outbox.timed = outbox.socket.is_some() && outbox.waiting() > 0;
            outbox.timed
        });
    }
}
