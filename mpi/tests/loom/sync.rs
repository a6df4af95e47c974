//! Loom's primitives, with the interface that the code under test expects.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

pub use loom::cell::UnsafeCell;
pub use loom::hint::spin_loop;
pub use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, fence};
pub use loom::thread::yield_now;

pub struct Mutex<T>(loom::sync::Mutex<T>);

/// It is empty only during a wait.
pub struct MutexGuard<'a, T>(Option<loom::sync::MutexGuard<'a, T>>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard(Some(self.0.lock().unwrap()))
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().unwrap()
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().unwrap()
    }
}

pub struct Condvar(loom::sync::Condvar);

impl Condvar {
    pub fn new() -> Self {
        Self(loom::sync::Condvar::new())
    }

    pub fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        guard.0 = Some(self.0.wait(guard.0.take().unwrap()).unwrap());
    }

    /// No time passes in a model, so no timeout can hide a lost wake-up.
    pub fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, _: Duration) -> bool {
        self.wait(guard);
        false
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}

pub fn this_thread() -> usize {
    static NEXT: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(1);
    loom::thread_local!(static NUMBER: usize = NEXT.fetch_add(1, SeqCst));
    NUMBER.with(|number| *number)
}

pub fn prepare_fences() -> bool {
    true
}

/// A light fence and a heavy one promise each other what two full fences do.
pub fn light_fence() {
    fence(SeqCst);
}

pub fn store_for_adapter(word: &AtomicU32, value: u32) {
    word.store(value, SeqCst);
    fence(SeqCst);
}

pub fn heavy_fence() {
    fence(SeqCst);
}
