//! Counts the heap of each thread.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    /// The bytes now, and the most that there have been.
    static BYTES: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn add(bytes: isize) {
    let (now, most) = BYTES.get();
    BYTES.set((now + bytes, most.max(now + bytes)));
}

// SAFETY: it passes each call on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        add(layout.size() as isize);
        // SAFETY: as the caller has promised.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        add(-(layout.size() as isize));
        // SAFETY: as the caller has promised.
        unsafe { System.dealloc(block, layout) }
    }
}

pub fn reset() {
    BYTES.set((0, 0));
}

/// The most that this thread has had beyond what it had at the reset.
pub fn peak() -> usize {
    BYTES.get().1 as usize
}

/// Runs the simulation's own work.
pub fn uncounted<T>(work: impl FnOnce() -> T) -> T {
    let (before, output) = (BYTES.get(), work());
    BYTES.set(before);
    output
}
