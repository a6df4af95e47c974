//! The table of one rail's registrations.
//!
//! An entry is in `index` exactly while it may be handed out again, and in `idle` while it is indexed and unused.
//! One that is neither indexed nor used is unpinned at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use slab::Slab;

use super::cost::Costs;
use super::monitor::Watcher;
use super::{HITS, LEAVE_PINNED, LIMIT, MISSES, PINNED_BYTES, Pin, Span, covers, overlap};
use crate::{Access, Error, LONGEST_COPIED, Setup};

/// How many entries that begin below a buffer are tried. Missing one that covers it costs only time.
const CANDIDATES: usize = 16;

/// The caches that share `mpi_leave_pinned_limit`.
static SHARERS: AtomicUsize = AtomicUsize::new(0);

/// A registration that covers the bytes that were asked for.
#[derive(Clone, Debug)]
pub struct Pinned<K> {
    /// Its name in the cache, for [`Region::id`](crate::Region::id).
    pub id: u64,
    /// What [`Pin::pin`] gave.
    pub key: K,
    /// How far into the registration the first byte is.
    pub offset: usize,
}

/// Why an entry may be handed out again.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tenure {
    Once,
    /// It is not, and neither is it like other registrations.
    Window,
    Kept,
    Watched,
}

struct Entry<K> {
    span: Span,
    access: Access,
    key: K,
    tenure: Tenure,
    users: usize,
    last_use: u64,
}

struct Kept {
    span: Span,
    /// Set once the device has refused the span as a whole.
    too_large: bool,
}

/// The registrations of one rail. Dropping it ends them all.
pub struct Cache<P: Pin> {
    device: P,
    entries: Slab<Entry<P::Key>>,
    /// First address and id.
    index: BTreeSet<(usize, usize)>,
    /// Ids by their last use.
    idle: BTreeMap<u64, usize>,
    clock: u64,
    kept: Vec<Kept>,
    watcher: Option<Watcher>,
    watched_bytes: usize,
    limit: usize,
    /// Measured when they are first needed.
    costs: Option<Box<Costs>>,
}

impl<P: Pin> Cache<P> {
    /// An empty cache, which follows [`PARAMS`](super::PARAMS).
    pub fn new(device: P, setup: &Setup<'_>) -> Self {
        let watcher = match setup.settings.tristate(&LEAVE_PINNED) {
            Some(false) => None,
            Some(true) => Watcher::new(setup.warn),
            None => Watcher::new(|_| {}),
        };
        SHARERS.fetch_add(usize::from(watcher.is_some()), Relaxed);
        let limit = usize::try_from(setup.settings.number(&LIMIT)).unwrap_or(usize::MAX);
        let (entries, index, idle, kept) = Default::default();
        Self { device, entries, index, idle, clock: 0, kept, watcher, watched_bytes: 0, limit, costs: None }
    }

    /// Finds or makes a registration, which lasts at least until [`Cache::deregister`].
    ///
    /// # Errors
    /// The device's, when it refuses although no idle registration is left.
    pub fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<Pinned<P::Key>, Error> {
        let span = base.addr()..base.addr() + len;
        let kept = self.kept.iter().position(|kept| covers(&kept.span, &span));
        let tenure = match kept {
            Some(_) => Tenure::Kept,
            None if self.catch_up() => Tenure::Watched,
            None => Tenure::Once,
        };
        let found = self.find(&span, access, tenure);
        if found.is_some() { &HITS } else { &MISSES }.fetch_add(1, Relaxed);
        let id = match (found, kept) {
            (Some(id), _) => id,
            (None, Some(kept)) => self.pin_kept(base, kept, &span, access)?,
            (None, None) if tenure == Tenure::Watched => self.pin_watched(base, &span, access)?,
            (None, None) => self.pin_or_evict(base, &span, access, Tenure::Once)?,
        };
        Ok(self.hand_out(id, base))
    }

    fn hand_out(&mut self, id: usize, base: *mut u8) -> Pinned<P::Key> {
        let entry = &mut self.entries[id];
        self.idle.remove(&entry.last_use);
        entry.users += 1;
        Pinned { id: id as u64, key: entry.key.clone(), offset: base.addr() - entry.span.start }
    }

    /// Makes a registration of a window, which lasts until [`Cache::deregister`].
    ///
    /// # Errors
    /// As for [`Cache::register`].
    pub fn expose(&mut self, base: *mut u8, len: usize) -> Result<Pinned<P::Key>, Error> {
        MISSES.fetch_add(1, Relaxed);
        let id = self.pin_or_evict(base, &(base.addr()..base.addr() + len), Access::ReadWrite, Tenure::Window)?;
        Ok(self.hand_out(id, base))
    }

    /// Serves [`Rdma::is_worth_registering`](crate::Rdma::is_worth_registering).
    pub fn is_worth_registering(&mut self, base: *mut u8, len: usize, access: Access) -> bool {
        let span = base.addr()..base.addr() + len;
        let is_kept = self.kept.iter().any(|kept| covers(&kept.span, &span));
        // An entry that has gone stale meanwhile costs one registration, and is never used.
        if len > LONGEST_COPIED || is_kept || self.find(&span, access, Tenure::Watched).is_some() {
            return true;
        }
        let costs = self.costs.get_or_insert_with(|| Box::new(Costs::measure(&mut self.device)));
        costs.pays_at_once(len)
            || self.watcher.as_mut().is_some_and(|watcher| costs.is_earned(span.start, len) && watcher.may_watch(&span))
    }

    /// The key of a registration that is in use.
    pub fn key(&self, id: u64) -> Option<&P::Key> {
        self.entries.get(id as usize).map(|entry| &entry.key)
    }

    /// Ends one use of a registration.
    pub fn deregister(&mut self, id: u64) {
        let Some(entry) = self.entries.get_mut(id as usize).filter(|entry| entry.users > 0) else { return };
        entry.users -= 1;
        if entry.users == 0 && matches!(entry.tenure, Tenure::Once | Tenure::Window) {
            self.retire(id as usize);
        } else if entry.users == 0 {
            self.clock += 1;
            entry.last_use = self.clock;
            self.idle.insert(self.clock, id as usize);
        }
    }

    /// Notes that this memory stays mapped until [`Cache::release`]. It is registered when it is first used.
    pub fn keep(&mut self, base: *mut u8, len: usize) {
        self.kept.push(Kept { span: base.addr()..base.addr() + len, too_large: false });
    }

    /// Undoes one [`Cache::keep`] of the same bytes.
    pub fn release(&mut self, base: *mut u8, len: usize) {
        let span = base.addr()..base.addr() + len;
        if let Some(place) = self.kept.iter().position(|kept| kept.span == span) {
            self.kept.swap_remove(place);
            self.retire_within(&span, Tenure::Kept);
        }
    }

    /// Drops what the kernel has reported as changed, and says whether all other watched entries are valid.
    fn catch_up(&mut self) -> bool {
        while let Some(watcher) = &mut self.watcher {
            match watcher.next_change() {
                Ok(Some(span)) => self.retire_within(&span, Tenure::Watched),
                Ok(None) => return true,
                Err(_unsettled) => break,
            }
        }
        false
    }

    fn find(&self, span: &Span, access: Access, tenure: Tenure) -> Option<usize> {
        let below = self.index.range(..=(span.start, usize::MAX)).rev().take(CANDIDATES);
        below.map(|&(_, id)| id).find(|&id| {
            let entry = &self.entries[id];
            entry.tenure == tenure && covers(&entry.span, span) && (entry.access == access || access == Access::Read)
        })
    }

    fn pin_kept(&mut self, base: *mut u8, kept: usize, span: &Span, access: Access) -> Result<usize, Error> {
        if !self.kept[kept].too_large {
            match self.pin(base, &self.kept[kept].span.clone(), access, Tenure::Kept) {
                Ok(id) => return Ok(id),
                Err(_) => self.kept[kept].too_large = true,
            }
        }
        self.pin_or_evict(base, span, access, Tenure::Kept)
    }

    fn pin_watched(&mut self, base: *mut u8, span: &Span, access: Access) -> Result<usize, Error> {
        let page = rustix::param::page_size();
        let pages = span.start / page * page..span.end.next_multiple_of(page);
        // The watch begins before the pages are pinned, so that no change falls between the two.
        if self.make_room(pages.len()) && self.watcher.as_mut().is_some_and(|watcher| watcher.watch(&pages)) {
            self.pin_or_evict(base, &pages, access, Tenure::Watched)
        } else {
            self.pin_or_evict(base, span, access, Tenure::Once)
        }
    }

    fn make_room(&mut self, len: usize) -> bool {
        let Some(most) = (self.limit / SHARERS.load(Relaxed)).checked_sub(len) else { return false };
        while self.watched_bytes > most {
            match self.idle.values().find(|&&id| self.entries[id].tenure == Tenure::Watched) {
                Some(&oldest) => self.retire(oldest),
                None => return false,
            }
        }
        true
    }

    fn pin_or_evict(&mut self, base: *mut u8, span: &Span, access: Access, tenure: Tenure) -> Result<usize, Error> {
        let first = self.pin(base, span, access, tenure);
        if first.is_ok() || self.idle.is_empty() {
            return first;
        }
        while let Some((_, id)) = self.idle.pop_first() {
            self.retire(id);
        }
        self.pin(base, span, access, tenure)
    }

    fn pin(&mut self, base: *mut u8, span: &Span, access: Access, tenure: Tenure) -> Result<usize, Error> {
        let key = match tenure {
            Tenure::Window => self.device.pin_window(base, span.len())?,
            _ => self.device.pin(base.with_addr(span.start), span.len(), access)?,
        };
        PINNED_BYTES.fetch_add(span.len() as u64, Relaxed);
        let id = self.entries.insert(Entry { span: span.clone(), access, key, tenure, users: 0, last_use: 0 });
        if matches!(tenure, Tenure::Kept | Tenure::Watched) {
            self.index.insert((span.start, id));
        }
        if tenure == Tenure::Watched {
            self.watched_bytes += span.len();
        }
        Ok(id)
    }

    fn retire_within(&mut self, span: &Span, tenure: Tenure) {
        let touched = self.entries.iter().filter(|(_, entry)| entry.tenure == tenure && overlap(&entry.span, span));
        for id in touched.map(|(id, _)| id).collect::<Vec<_>>() {
            self.retire(id);
        }
    }

    /// Makes sure that an entry is not handed out again, and unpins it unless it is in use.
    fn retire(&mut self, id: usize) {
        let entry = &mut self.entries[id];
        self.index.remove(&(entry.span.start, id));
        self.idle.remove(&entry.last_use);
        if std::mem::replace(&mut entry.tenure, Tenure::Once) == Tenure::Watched {
            self.watched_bytes -= entry.span.len();
        }
        if entry.users == 0 {
            let entry = self.entries.remove(id);
            PINNED_BYTES.fetch_sub(entry.span.len() as u64, Relaxed);
            self.device.unpin(entry.key);
        }
    }
}

impl<P: Pin> Drop for Cache<P> {
    fn drop(&mut self) {
        SHARERS.fetch_sub(usize::from(self.watcher.is_some()), Relaxed);
        for entry in self.entries.drain() {
            PINNED_BYTES.fetch_sub(entry.span.len() as u64, Relaxed);
            self.device.unpin(entry.key);
        }
    }
}
