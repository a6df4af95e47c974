//! The place in the program that a call comes from, found in a few nanoseconds.
//!
//! That is usually the return address. Behind the Fortran or C++ library it lies at a fixed distance up the stack, which
//! is learnt from the unwinder once.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use railmpi_runtime::site;
use rustc_hash::FxHashMap;

/// Where a stub was called from.
#[derive(Clone, Copy)]
pub struct Frame {
    pub return_address: usize,
    /// The caller's stack pointer.
    pub stack: *const usize,
}

/// A return address in the program, or with the top bit set the number of a line of Python.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site(pub usize);

const PYTHON_BIT: usize = 1 << 63;
/// In place of a distance in words.
const DIRECT: u64 = 0xffff;
const IN_PYTHON: u64 = 0xfffe;
const FARTHEST: usize = 1024;

/// A return address, above the sixteen bits that say where its site is.
static RECENT: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; 4096];
static KNOWN: Mutex<Option<FxHashMap<usize, u64>>> = Mutex::new(None);
static PYTHON_LINES: Mutex<Option<FxHashMap<String, usize>>> = Mutex::new(None);

impl Frame {
    fn word(self, distance: usize) -> usize {
        // SAFETY: the distance is at most that of a return address of this thread.
        unsafe { self.stack.add(distance).read_volatile() }
    }

    fn learn(self) -> u64 {
        if site::is_python(self.return_address) {
            return IN_PYTHON;
        }
        let outer = site::is_ours(self.return_address).then(site::callers).and_then(|callers| callers.first().copied());
        let distance = outer.and_then(|outer| (0..FARTHEST).find(|distance| self.word(*distance) == outer));
        distance.map_or(DIRECT, |distance| distance as u64)
    }

    #[cold]
    fn look_up(self, recent: &AtomicU64) -> u64 {
        let known = KNOWN.lock().get_or_insert_default().get(&self.return_address).copied();
        let way = known.unwrap_or_else(|| self.learn());
        KNOWN.lock().get_or_insert_default().insert(self.return_address, way);
        recent.store((self.return_address as u64) << 16 | way, Relaxed);
        way
    }
}

#[inline(never)]
fn of_python() -> Option<Site> {
    let (line, mut lines) = (site::python_line()?, PYTHON_LINES.lock());
    let lines = lines.get_or_insert_default();
    let next = lines.len();
    Some(Site(PYTHON_BIT | *lines.entry(line).or_insert(next)))
}

#[inline(always)]
pub fn of(frame: Frame) -> Site {
    let recent = &RECENT[frame.return_address % RECENT.len()];
    let entry = recent.load(Relaxed);
    match if entry >> 16 == frame.return_address as u64 { entry & 0xffff } else { frame.look_up(recent) } {
        DIRECT => Site(frame.return_address),
        IN_PYTHON => of_python().unwrap_or(Site(frame.return_address)),
        distance => Site(frame.word(distance as usize)),
    }
}

impl Site {
    /// A line of Python, or a mark for `railmpi report`.
    pub fn text(self) -> String {
        let python = || {
            let lines = PYTHON_LINES.lock();
            lines.as_ref()?.iter().find(|(_, number)| PYTHON_BIT | **number == self.0).map(|(line, _)| line.clone())
        };
        (if self.0 & PYTHON_BIT == 0 { site::mark(&[self.0]) } else { python() }).unwrap_or(UNKNOWN.into())
    }
}

pub const UNKNOWN: &str = "an unknown place";
