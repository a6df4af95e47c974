//! A lock that costs nothing until a second thread of the program uses it.
//!
//! It begins *biased* towards the thread that made it, which enters by setting a flag and checking that it still has
//! the bias. Any other thread takes the bias away, with a heavy fence standing in for the one that the owner leaves
//! out, and waits for the flag to clear. From then on the lock is an ordinary mutex.
//!
//! The progress thread only *borrows* the bias. When its work is done it leaves the lock unbiased and *rests*, so the
//! program's next call takes the slow way, and learns there that it must tell that thread. Then the bias is back.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{self, AtomicBool, AtomicUsize, Mutex, MutexGuard, UnsafeCell, this_thread};

const NOBODY: usize = 0;

/// What the progress thread has to do with the lock.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Loan {
    None,
    /// This thread works, and the program has or has not come back since it began.
    Working {
        thread: usize,
        recalled: bool,
    },
    Resting,
}

struct Custody {
    /// The thread that may have the bias.
    home: usize,
    loan: Loan,
}

pub(crate) struct Lock<T> {
    owner: AtomicUsize,
    owner_inside: AtomicBool,
    custody: Mutex<Custody>,
    value: UnsafeCell<T>,
}

// SAFETY: the lock hands the value to one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub(crate) struct Guard<'a, T> {
    lock: &'a Lock<T>,
    /// Unless it has come by the bias.
    custody: Option<MutexGuard<'a, Custody>>,
    stays_on_thread: PhantomData<*mut T>,
}

/// Whether taking the lock has ended the progress thread's rest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rest {
    Unchanged,
    Ended,
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        let home = if sync::prepare_fences() { this_thread() } else { NOBODY };
        Self {
            owner: AtomicUsize::new(home),
            owner_inside: AtomicBool::new(false),
            custody: Mutex::new(Custody { home, loan: Loan::None }),
            value: UnsafeCell::new(value),
        }
    }

    /// Whether another thread than the caller may be using the lock.
    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.owner.load(Relaxed) != this_thread()
    }

    /// Locks it if the caller has the bias.
    #[inline(always)]
    pub fn lock_as_owner(&self) -> Option<Guard<'_, T>> {
        if !self.is_shared() {
            assert!(!self.owner_inside.load(Relaxed), "MPI was called from a signal handler, or from within itself");
            self.owner_inside.store(true, Relaxed);
            sync::light_fence();
            if self.owner.load(Relaxed) != NOBODY {
                return Some(Guard { lock: self, custody: None, stays_on_thread: PhantomData });
            }
            self.owner_inside.store(false, Release);
        }
        None
    }

    /// Locks it in any case.
    #[inline(always)]
    pub fn lock_slowly(&self) -> (Guard<'_, T>, Rest) {
        let mut custody = self.custody.lock();
        let is_settled = custody.home == NOBODY && custody.loan == Loan::None;
        let rest = if is_settled { Rest::Unchanged } else { self.settle(&mut custody) };
        (Guard { lock: self, custody: Some(custody), stays_on_thread: PhantomData }, rest)
    }

    /// Decides who has the bias from now on.
    #[cold]
    fn settle(&self, custody: &mut Custody) -> Rest {
        let me = this_thread();
        let rest = if custody.loan == Loan::Resting { Rest::Ended } else { Rest::Unchanged };
        if !matches!(custody.loan, Loan::Working { thread, .. } if thread == me) {
            if custody.home != me {
                custody.home = NOBODY;
                while !self.try_revoke() {
                    sync::yield_now();
                }
            }
            match &mut custody.loan {
                Loan::Working { recalled, .. } => *recalled = true,
                _ => {
                    custody.loan = Loan::None;
                    // With threads this line is read by all, and must not be written again and again.
                    if custody.home != NOBODY {
                        self.owner.store(me, Relaxed);
                    }
                }
            }
        }
        rest
    }

    /// Takes the bias away, and says whether its owner is outside. The caller holds the mutex.
    fn try_revoke(&self) -> bool {
        if self.owner.load(Relaxed) != NOBODY {
            self.owner.store(NOBODY, Relaxed);
            sync::heavy_fence();
        }
        !self.owner_inside.load(Acquire)
    }

    /// Lets the calling thread work without costing the program its bias, unless the program is inside just now.
    pub fn try_borrow(&self) -> bool {
        let mut custody = self.custody.lock();
        let before = self.owner.load(Relaxed);
        let is_free = self.try_revoke();
        if is_free {
            custody.loan = Loan::Working { thread: this_thread(), recalled: false };
        } else {
            // After an earlier loan the program has to come by the mutex, which alone orders it behind that work.
            self.owner.store(before, Relaxed);
        }
        is_free
    }

    /// Lets the progress thread work again, if the program has made no call during its rest.
    pub fn try_resume(&self) -> bool {
        let mut custody = self.custody.lock();
        let is_resting = custody.loan == Loan::Resting;
        if is_resting {
            custody.loan = Loan::Working { thread: this_thread(), recalled: false };
        }
        is_resting
    }
}

impl<T> Guard<'_, T> {
    /// Whether it has come by the mutex.
    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.custody.is_some()
    }

    /// For the thread that has borrowed the lock: whether the program has come back since.
    pub fn is_recalled(&self) -> bool {
        self.custody.as_ref().is_some_and(|custody| matches!(custody.loan, Loan::Working { recalled: true, .. }))
    }

    /// Ends the loan. The program gets its bias back with its next call.
    pub fn give_back(&mut self) {
        self.custody.iter_mut().for_each(|custody| custody.loan = Loan::None);
    }

    /// The same, and that call reports [`Rest::Ended`].
    pub fn rest(&mut self) {
        self.custody.iter_mut().for_each(|custody| custody.loan = Loan::Resting);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard is the only way to the value.
        self.lock.value.with_mut(|value| unsafe { &*value })
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard is the only way to the value.
        self.lock.value.with_mut(|value| unsafe { &mut *value })
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.custody.is_none() {
            self.lock.owner_inside.store(false, Release);
        }
    }
}
