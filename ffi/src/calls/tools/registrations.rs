//! The tools that listen to events, and the raising of one.
//!
//! A callback runs in the call that causes its event, with no lock held, and so may call anything. Where the program
//! may be in MPI with several threads it must be thread-safe.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use railmpi_mpi::Info;

use super::events::{EVENTS, Event, Instance};
use super::refusal::{Refusal, Result, pick, ready};
use super::sources;
use crate::abi::{Abi, ThreadLevel};
use crate::kind::pointers::Word;

type OnEvent = extern "C" fn(usize, usize, i32, usize);
type OnDropped = extern "C" fn(i64, usize, i32, i32, usize);
type OnFreed = extern "C" fn(usize, i32, usize);

/// The ABI's constants for the levels of safety, from the least.
type Levels = [i32; 4];
const THREAD_SAFE: usize = 2;

#[derive(Default)]
struct Callbacks {
    /// For each level, with the program's state.
    on_event: [Option<(OnEvent, usize)>; 4],
    on_dropped: Option<OnDropped>,
    on_freed: Option<(OnFreed, usize)>,
    /// The events since the last callback for which none was safe enough.
    dropped: i64,
}

struct Registration {
    handle: usize,
    event: usize,
    levels: Levels,
    callbacks: Mutex<Callbacks>,
}

static REGISTRATIONS: Mutex<BTreeMap<usize, Arc<Registration>>> = Mutex::new(BTreeMap::new());
/// The last handle that was given out. While it is zero, raising an event takes no lock.
static LAST_HANDLE: AtomicUsize = AtomicUsize::new(0);

fn required_level() -> usize {
    if matches!(crate::state::thread_level(), Ok(ThreadLevel::Multiple)) { THREAD_SAFE } else { 0 }
}

impl Registration {
    fn of(handle: Word) -> Result<Arc<Self>> {
        ready()?;
        REGISTRATIONS.lock().get(&handle.0).cloned().ok_or(Refusal::Handle)
    }

    fn level_of(&self, safety: i32) -> Result<usize> {
        self.levels.iter().position(|&known| known == safety).ok_or(Refusal::Invalid)
    }

    fn deliver(&self, instance: Instance) {
        let (level, mut callbacks) = (required_level(), self.callbacks.lock());
        let Some(&(on_event, state)) = callbacks.on_event[level..].iter().flatten().next() else {
            callbacks.dropped += 1;
            return;
        };
        let (dropped, on_dropped) = (std::mem::take(&mut callbacks.dropped), callbacks.on_dropped);
        drop(callbacks);
        if let Some(on_dropped) = on_dropped.filter(|_| dropped != 0) {
            on_dropped(dropped, self.handle, sources::CLOCK, self.levels[level], state);
        }
        instance.lend(|instance| on_event(instance, self.handle, self.levels[level], state));
    }
}

/// The last reference goes when the handle has been freed and no callback runs any more.
impl Drop for Registration {
    fn drop(&mut self) {
        if let Some((on_freed, state)) = self.callbacks.get_mut().on_freed {
            on_freed(self.handle, self.levels[required_level()], state);
        }
    }
}

/// Tells the tools that something has happened to the object with this handle.
pub fn raise(event: Event, object: u32, amount: i64) {
    if LAST_HANDLE.load(Relaxed) == 0 {
        return;
    }
    let listeners: Vec<_> = REGISTRATIONS.lock().values().filter(|it| it.event == event as usize).cloned().collect();
    let instance = Instance { elements: [(object as i32).into(), amount], timestamp: sources::ticks() };
    listeners.iter().for_each(|listener| listener.deliver(instance));
}

pub(super) fn forget_all() {
    let forgotten = std::mem::take(&mut *REGISTRATIONS.lock());
    drop(forgotten);
}

pub fn allocate<A: Abi>(index: i32, _object: Word, _: Info) -> Result<usize> {
    pick(&EVENTS, index)?;
    let levels = [
        A::T_CB_REQUIRE_NONE,
        A::T_CB_REQUIRE_MPI_RESTRICTED,
        A::T_CB_REQUIRE_THREAD_SAFE,
        A::T_CB_REQUIRE_ASYNC_SIGNAL_SAFE,
    ];
    let handle = LAST_HANDLE.fetch_add(1, Relaxed) + 1;
    let registration = Registration { handle, event: index as usize, levels, callbacks: Mutex::default() };
    REGISTRATIONS.lock().insert(handle, Arc::new(registration));
    Ok(handle)
}

pub fn free(handle: Word, Word(state): Word, on_freed: Word) -> Result<()> {
    let registration = Registration::of(handle)?;
    registration.callbacks.lock().on_freed = on_freed.function().map(|function| (function, state));
    REGISTRATIONS.lock().remove(&handle.0);
    Ok(())
}

pub fn set_callback(handle: Word, safety: i32, _: Info, Word(state): Word, on_event: Word) -> Result<()> {
    let registration = Registration::of(handle)?;
    let callback = on_event.function().map(|function| (function, state));
    registration.callbacks.lock().on_event[registration.level_of(safety)?] = callback;
    Ok(())
}

pub fn set_dropped_handler(handle: Word, on_dropped: Word) -> Result<()> {
    Registration::of(handle)?.callbacks.lock().on_dropped = on_dropped.function();
    Ok(())
}

/// No hint changes how events are delivered, so none is ever in effect.
pub fn hints(handle: Word) -> Result<Info> {
    Registration::of(handle).map(|_| Info::default())
}

pub fn set_hints(handle: Word, _: Info) -> Result<()> {
    hints(handle).map(drop)
}

pub fn callback_hints(handle: Word, safety: i32) -> Result<Info> {
    Registration::of(handle)?.level_of(safety).map(|_| Info::default())
}

pub fn set_callback_hints(handle: Word, safety: i32, _: Info) -> Result<()> {
    callback_hints(handle, safety).map(drop)
}
