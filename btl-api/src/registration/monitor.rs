//! Tells the caches which memory has been unmapped, moved or discarded.
//!
//! A mapping can belong to only one userfaultfd, so a process has one monitor. A thread that changes watched memory
//! waits until the monitor's thread has read the event, perhaps while it holds the allocator's lock. So that thread
//! never allocates or frees, and neither does anyone who holds the log's lock.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Barrier, Mutex, MutexGuard, OnceLock, PoisonError};

use super::userfaultfd::{self, Userfaultfd};
use super::{Span, covers, overlap};

const LOG_LEN: usize = 256;
const MOST_REFUSED: usize = 32;

/// The latest changes, in a ring.
struct Log {
    spans: [Span; LOG_LEN],
    count: usize,
}

static LOG: Mutex<Log> = Mutex::new(Log { spans: [const { 0..0 }; LOG_LEN], count: 0 });

/// Set in a child process, which has no monitor thread, and whose descriptor speaks of its parent's memory.
static FORKED: AtomicBool = AtomicBool::new(false);

fn log() -> MutexGuard<'static, Log> {
    LOG.lock().unwrap_or_else(PoisonError::into_inner)
}

fn start() -> io::Result<&'static Userfaultfd> {
    static RUNNING: Barrier = Barrier::new(2);
    extern "C" fn note_fork() {
        FORKED.store(true, Relaxed);
    }
    let kernel: &Userfaultfd = Box::leak(Box::new(Userfaultfd::open()?));
    userfaultfd::in_every_child(note_fork)?;
    std::thread::Builder::new().name("railmpi-unmap".into()).spawn(move || {
        crate::host::block_signals();
        RUNNING.wait();
        loop {
            kernel.wait();
            // Reading lets the other thread go on, so the lock must already be held.
            let mut log = log();
            while let Some(span) = kernel.read() {
                let place = log.count % LOG_LEN;
                log.spans[place] = span;
                log.count += 1;
            }
        }
    })?;
    // A thread allocates as it starts.
    RUNNING.wait();
    Ok(kernel)
}

/// A change is under way that is not yet in the log, or this is a child process.
pub struct Unsettled;

/// One cache's view of the monitor.
pub struct Watcher {
    kernel: &'static Userfaultfd,
    seen: usize,
    /// Mappings that are known to be private, anonymous and watched.
    mappings: Vec<Span>,
    /// The latest pages that could not be watched. They are not looked up again, which is slow, until they are pushed out.
    refused: VecDeque<Span>,
}

impl Watcher {
    /// Starts the monitor if this is the first call. Only that call warns.
    pub fn new(warn: fn(&str)) -> Option<Self> {
        static KERNEL: OnceLock<Option<&Userfaultfd>> = OnceLock::new();
        let refused = |cause: &io::Error| {
            warn(&format!(
                "mpi_leave_pinned is off, since userfaultfd cannot be used: {cause}; it needs Linux 5.7, and in a \
                 container a seccomp profile that allows it"
            ));
        };
        let kernel = (*KERNEL.get_or_init(|| start().inspect_err(refused).ok()))?;
        (!FORKED.load(Relaxed)).then(|| Self {
            kernel,
            seen: log().count,
            mappings: Vec::new(),
            refused: VecDeque::new(),
        })
    }

    /// The next change that this watcher has not seen. After `Ok(None)` it has seen all that began before the call.
    pub fn next_change(&mut self) -> Result<Option<Span>, Unsettled> {
        if FORKED.load(Relaxed) || !self.kernel.is_settled() {
            return Err(Unsettled);
        }
        let log = log();
        let (span, seen) = match log.count - self.seen {
            0 => return Ok(None),
            1..=LOG_LEN => (log.spans[self.seen % LOG_LEN].clone(), self.seen + 1),
            _ => (0..usize::MAX, log.count),
        };
        drop(log);
        self.seen = seen;
        self.mappings.retain(|mapping| !overlap(mapping, &span));
        Ok(Some(span))
    }

    /// False if [`Watcher::watch`] has just refused these bytes.
    pub fn may_watch(&self, span: &Span) -> bool {
        !self.refused.iter().any(|pages| covers(pages, span))
    }

    /// Has changes to these pages reported from now on, if that is possible.
    pub fn watch(&mut self, pages: &Span) -> bool {
        if !self.mappings.iter().any(|mapping| covers(mapping, pages)) {
            if !self.may_watch(pages) {
                return false;
            }
            // Watching a part would split the mapping, and the program's `mremap` of it would then fail.
            let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
            let whole = anonymous_around(&String::from_utf8_lossy(&maps), pages);
            let Some(whole) = whole.filter(|whole| self.kernel.watch(whole).is_ok()) else {
                self.refused.truncate(MOST_REFUSED);
                self.refused.push_front(pages.clone());
                return false;
            };
            self.mappings.push(whole);
        }
        // Another thread may have replaced a part of the mapping between the reading and the watch.
        self.kernel.watch(pages).is_ok()
    }
}

/// The mappings that hold `pages`, if all are private and anonymous. Others can lose their pages with no event, as
/// by `ftruncate` or `shmdt`.
fn anonymous_around(maps: &str, pages: &Span) -> Option<Span> {
    let mut whole: Option<Span> = None;
    for line in maps.lines() {
        let mut fields = line.split_ascii_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let mapping = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        if overlap(&mapping, pages) {
            let (permissions, inode) = (fields.next()?, fields.nth(2)?);
            if !permissions.ends_with('p') || inode != "0" {
                return None;
            }
            whole = Some(whole.map_or(mapping.start, |whole| whole.start)..mapping.end);
        }
    }
    whole.filter(|whole| covers(whole, pages))
}
