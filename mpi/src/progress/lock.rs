//! A lock that costs nothing until a second thread uses it.
//!
//! It begins biased towards the thread that made it, which enters by setting a flag and checking that it still has the
//! bias. The first other thread takes the bias away for good, with `membarrier` standing in for the fence that the
//! owner leaves out, and waits for the flag to clear. From then on it is an ordinary mutex.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};

use parking_lot::RawMutex;
use parking_lot::lock_api::RawMutex as _;
use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};

const NOBODY: usize = 0;

/// A number that no other living thread has.
#[inline(always)]
fn this_thread() -> usize {
    #[cfg(target_arch = "x86_64")]
    {
        let control_block: usize;
        // SAFETY: by the x86-64 ABI, `fs:0` holds the address of the thread's control block.
        unsafe {
            std::arch::asm!("mov {}, fs:0", out(reg) control_block, options(nostack, pure, readonly, preserves_flags))
        };
        control_block
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::pthread_self() as usize
    }
}

pub(crate) struct Lock<T> {
    owner: AtomicUsize,
    owner_inside: AtomicBool,
    mutex: RawMutex,
    value: UnsafeCell<T>,
}

// SAFETY: the lock hands the value to one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub(crate) struct Guard<'a, T> {
    lock: &'a Lock<T>,
    shared: bool,
    stays_on_thread: PhantomData<*mut T>,
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        let revocable = membarrier_query().contains_command(MembarrierCommand::PrivateExpedited);
        let owner = AtomicUsize::new(if revocable { this_thread() } else { NOBODY });
        Self { owner, owner_inside: AtomicBool::new(false), mutex: RawMutex::INIT, value: UnsafeCell::new(value) }
    }

    /// Whether the caller may not be the only thread to have used the lock.
    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.owner.load(Relaxed) != this_thread()
    }

    /// Locks it if the caller still has the bias.
    #[inline(always)]
    pub fn lock_as_owner(&self) -> Option<Guard<'_, T>> {
        if !self.is_shared() {
            assert!(!self.owner_inside.load(Relaxed), "MPI was called from a signal handler, or from within itself");
            self.owner_inside.store(true, Relaxed);
            compiler_fence(SeqCst);
            if self.owner.load(Relaxed) != NOBODY {
                return Some(Guard { lock: self, shared: false, stays_on_thread: PhantomData });
            }
            self.owner_inside.store(false, Release);
        }
        None
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        self.lock_as_owner().unwrap_or_else(|| {
            self.lock_mutex();
            Guard { lock: self, shared: true, stays_on_thread: PhantomData }
        })
    }

    #[cold]
    fn lock_mutex(&self) {
        self.mutex.lock();
        if self.owner.load(Relaxed) != NOBODY {
            self.owner.store(NOBODY, SeqCst);
            membarrier(MembarrierCommand::RegisterPrivateExpedited)
                .and_then(|()| membarrier(MembarrierCommand::PrivateExpedited))
                .expect("the kernel has said that it offers membarrier");
            while self.owner_inside.load(Acquire) {
                std::thread::yield_now();
            }
        }
    }
}

impl<T> Guard<'_, T> {
    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.shared
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard is the only way to the value.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard is the only way to the value.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.shared {
            // SAFETY: a shared guard holds the mutex.
            unsafe { self.lock.mutex.unlock() };
        } else {
            self.lock.owner_inside.store(false, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_increment_is_lost_while_the_bias_is_taken_away() {
        for _ in 0..200 {
            let counter = Lock::new(0u32);
            let count = || {
                for _ in 0..5000 {
                    let mut value = counter.lock();
                    *value = std::hint::black_box(*value) + 1;
                }
            };
            std::thread::scope(|scope| {
                scope.spawn(count);
                scope.spawn(count);
                count();
            });
            assert_eq!(*counter.lock(), 15_000);
        }
    }
}
