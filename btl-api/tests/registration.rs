//! The registration cache, on a device that only records what is pinned.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use memmap2::{MmapMut, RemapOptions, UncheckedAdvice};
use railmpi_btl_api::registration::{Cache, PARAMS, Pin, statistics};
use railmpi_btl_api::{Access, Error, Process, Scope, Settings, Setup};

const UNIT: usize = 64 << 10;

/// The length of each registration ever made, or zero once it has ended. A key is an index.
#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<usize>>>);

impl Recorder {
    const CAPACITY: usize = 8 * UNIT;

    fn pinned(&self) -> usize {
        self.0.lock().unwrap().iter().sum()
    }
}

impl Pin for Recorder {
    type Key = usize;

    fn pin(&mut self, _: *mut u8, len: usize, _: Access) -> Result<usize, Error> {
        if self.pinned() + len > Self::CAPACITY {
            return Err(Error::new("the device is full"));
        }
        let mut lengths = self.0.lock().unwrap();
        lengths.push(len);
        Ok(lengths.len() - 1)
    }

    fn unpin(&mut self, key: usize) {
        assert_ne!(std::mem::take(&mut self.0.lock().unwrap()[key]), 0);
    }
}

/// Runs one test at a time, since caches share their limit, and fails one that hangs.
fn with_cache(leave_pinned: bool, test: fn(&mut Cache<Recorder>, &Recorder)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn: MutexGuard<'_, ()> = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let (done, finished) = mpsc::channel();
    let thread = std::thread::spawn(move || {
        let (mut settings, device) = (Settings::default(), Recorder::default());
        settings.set(PARAMS[0], &leave_pinned.to_string()).and(settings.set(PARAMS[1], "256K")).unwrap();
        let mut cache = Cache::new(device.clone(), &Setup::new(Process { job: 0, rank: 0 }, &settings, Scope::Host));
        let mut probe = map(1);
        if leave_pinned && key(&mut cache, probe.as_mut_ptr()) != key(&mut cache, probe.as_mut_ptr()) {
            assert!(std::env::var("CI").as_deref() != Ok("true"), "userfaultfd is refused");
            eprintln!("SKIPPED: userfaultfd is refused");
        } else {
            drop(probe);
            test(&mut cache, &device);
        }
        drop(cache);
        assert_eq!((device.pinned(), statistics().pinned_bytes), (0, 0));
        done.send(()).unwrap();
    });
    finished.recv_timeout(Duration::from_secs(60)).expect("the test failed or hangs");
    thread.join().unwrap();
}

fn map(units: usize) -> MmapMut {
    MmapMut::map_anon(units * UNIT).unwrap()
}

/// Uses one unit once.
fn key(cache: &mut Cache<Recorder>, base: *mut u8) -> usize {
    let pinned = cache.register(base, UNIT, Access::ReadWrite).unwrap();
    cache.deregister(pinned.id);
    pinned.key
}

fn map_over(base: *mut u8) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: the callers own this unit, and hold no reference into it.
    assert_eq!(unsafe { libc::mmap(base.cast(), UNIT, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) }, base.cast());
}

#[test]
fn by_default_a_registration_ends_with_its_use() {
    with_cache(false, |cache, device| {
        key(cache, map(1).as_mut_ptr());
        assert_eq!(device.pinned(), 0);
    });
}

#[test]
fn kept_memory_is_pinned_once_and_outlives_its_release_only_while_in_use() {
    with_cache(false, |cache, device| {
        let mut memory = map(4);
        cache.keep(memory.as_mut_ptr(), 4 * UNIT);
        let first = key(cache, memory.as_mut_ptr());
        let second = cache.register(memory[UNIT..].as_mut_ptr(), 9, Access::Read).unwrap();
        cache.release(memory.as_mut_ptr(), 4 * UNIT);
        assert_eq!((second.key, second.offset, device.pinned()), (first, UNIT, 4 * UNIT));
        assert_ne!(key(cache, memory.as_mut_ptr()), first);
        cache.deregister(second.id);
        assert_eq!(device.pinned(), 0);
    });
}

#[test]
fn idle_registrations_give_way_when_the_device_is_full() {
    with_cache(false, |cache, _| {
        let mut memory = map(20);
        cache.keep(memory.as_mut_ptr(), 20 * UNIT);
        for unit in memory.chunks_mut(UNIT) {
            assert_eq!(key(cache, unit.as_mut_ptr()), key(cache, unit.as_mut_ptr()));
        }
        assert!(cache.register(memory.as_mut_ptr(), 9 * UNIT, Access::Read).is_err());
    });
}

#[test]
fn a_registration_for_reading_never_serves_a_write() {
    with_cache(true, |cache, _| {
        let mut memory = map(1);
        let reading = cache.register(memory.as_mut_ptr(), UNIT, Access::Read).unwrap();
        assert_ne!(key(cache, memory.as_mut_ptr()), reading.key);
    });
}

#[test]
fn the_least_recently_used_goes_at_the_limit() {
    with_cache(true, |cache, device| {
        let mut memory = map(12);
        let favourite = key(cache, memory.as_mut_ptr());
        for unit in 1..12 {
            key(cache, memory[unit * UNIT..].as_mut_ptr());
            assert_eq!(key(cache, memory.as_mut_ptr()), favourite);
            assert!(device.pinned() <= 4 * UNIT);
        }
    });
}

#[test]
fn nothing_is_stale_after_munmap_madvise_or_mremap() {
    with_cache(true, |cache, _| {
        let mut memory = map(3);
        let base = memory[UNIT..].as_mut_ptr();
        let mut keys = vec![key(cache, base)];
        // SAFETY: nothing refers to the memory.
        unsafe { memory.unchecked_advise(UncheckedAdvice::DontNeed) }.unwrap();
        keys.push(key(cache, base));
        // SAFETY: as above. It fails if the watch has split the mapping.
        unsafe { memory.remap(4096 * UNIT, RemapOptions::new().may_move(true)) }.unwrap();
        if memory[UNIT..].as_mut_ptr() != base {
            // The recorder does not mind that nothing is mapped there.
            keys.push(key(cache, base));
        }
        let base = memory.as_mut_ptr();
        for _ in 0..200 {
            keys.push(key(cache, base));
            map_over(base);
        }
        assert!(keys.is_sorted_by(|earlier, later| earlier < later), "{keys:?}");
    });
}

#[test]
fn a_change_is_not_lost_among_more_than_the_log_holds() {
    with_cache(true, |cache, _| {
        let mut memory = map(2);
        let before = key(cache, memory.as_mut_ptr());
        for offset in [0].into_iter().chain([UNIT; 1000]) {
            // SAFETY: nothing refers to the memory.
            unsafe { memory.unchecked_advise_range(UncheckedAdvice::DontNeed, offset, UNIT) }.unwrap();
        }
        assert_ne!(key(cache, memory.as_mut_ptr()), before);
    });
}

#[test]
fn nothing_is_stale_after_brk() {
    with_cache(true, |cache, _| {
        // SAFETY: the allocator uses `brk` only for the main thread, which is waiting.
        let move_break = |units: isize| unsafe { libc::sbrk(units * UNIT as isize) }.cast::<u8>();
        let base = move_break(2);
        let before = key(cache, base);
        assert_eq!(key(cache, base), before);
        move_break(-2);
        assert_ne!(key(cache, move_break(2)), before);
    });
}

#[test]
fn a_child_process_trusts_nothing_and_disturbs_nothing() {
    with_cache(true, |cache, _| {
        let mut memory = map(1);
        let (before, mut status) = (key(cache, memory.as_mut_ptr()), -1);
        // SAFETY: the child takes no lock that another thread may hold, and ends without unwinding.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                map_over(memory.as_mut_ptr());
                libc::_exit(i32::from(key(cache, memory.as_mut_ptr()) == before));
            }
            libc::waitpid(child, &raw mut status, 0);
        }
        assert_eq!((status, key(cache, memory.as_mut_ptr())), (0, before));
    });
}
