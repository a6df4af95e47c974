//! Operations that go on while the program does something else: futures that the driver runs when they are woken.

use std::cell::Cell;
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::task::{Context, Poll, Waker};

use async_task::Runnable;
use parking_lot::Mutex;

use super::Driver;

/// Dropping it cancels the future; `detach` lets that run to its end.
pub(crate) type Task<T> = async_task::Task<T>;

/// The waker of a future that is polled again and again in any case. A static has one address, which tells it apart.
pub(crate) static NO_WAKER: &Waker = Waker::noop();

/// Polls such a future once.
#[inline(always)]
pub(crate) fn output_now<F: Future + ?Sized>(future: Pin<&mut F>) -> Option<F::Output> {
    if let Poll::Ready(output) = future.poll(&mut Context::from_waker(NO_WAKER)) { Some(output) } else { None }
}

/// Which threads may run a task.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Threads {
    Any,
    /// None of the library, since the task calls the program.
    Program,
}

thread_local! {
    /// Whether this thread is one of the library, on which the program expects no callback.
    pub(super) static IS_OURS: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
struct Woken {
    /// One for each of [`Threads`].
    queues: [VecDeque<Runnable>; 2],
    /// How many tasks have been taken out to run.
    begun: u64,
}

/// The tasks that have been woken, by whichever thread.
#[derive(Default)]
pub(super) struct Tasks {
    woken: Mutex<Woken>,
    /// One bit for each queue that has any. It is written under the lock.
    waiting: AtomicU8,
    ended: AtomicU64,
}

impl Tasks {
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.waiting.load(SeqCst) == 0
    }

    pub fn has_work_for_any_thread(&self) -> bool {
        self.waiting.load(SeqCst) & 1 << Threads::Any as u8 != 0
    }

    fn push(&self, threads: Threads, runnable: Runnable) {
        let mut woken = self.woken.lock();
        woken.queues[threads as usize].push_back(runnable);
        self.waiting.store(self.waiting.load(Relaxed) | 1 << threads as u8, Relaxed);
    }

    /// The next task of a queue, and how many are behind it.
    fn pop(&self, threads: Threads) -> Option<(Runnable, usize)> {
        let mut woken = (self.waiting.load(Relaxed) & 1 << threads as u8 != 0).then(|| self.woken.lock())?;
        let (runnable, behind) = (woken.queues[threads as usize].pop_front()?, woken.queues[threads as usize].len());
        woken.begun += 1;
        if behind == 0 {
            self.waiting.store(self.waiting.load(Relaxed) & !(1 << threads as u8), Relaxed);
        }
        Some((runnable, behind))
    }

    /// Runs only those that are there now, so that a task which wakes itself cannot hold the turn.
    fn run(&self, threads: Threads) -> bool {
        let Some((first, behind)) = self.pop(threads) else { return false };
        for runnable in std::iter::once(first).chain((0..behind).map_while(|_| Some(self.pop(threads)?.0))) {
            runnable.run();
            self.ended.fetch_add(1, SeqCst);
        }
        true
    }
}

impl Driver {
    /// Starts a task, which runs here until it first has to wait.
    pub fn spawn<T: Send + 'static>(
        &self,
        threads: Threads,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        let tasks = Arc::clone(&self.tasks);
        let (runnable, task) = async_task::spawn(future, move |runnable| tasks.push(threads, runnable));
        super::without_unwinding(|| runnable.run());
        self.end_burst();
        task
    }

    /// Runs the woken tasks that this kind of thread may run, and says whether there were any.
    #[inline(always)]
    pub(super) fn run_tasks(&self) -> bool {
        !self.tasks.is_idle() && self.run_woken_tasks()
    }

    #[inline(never)]
    fn run_woken_tasks(&self) -> bool {
        let ran = self.tasks.run(Threads::Any) | (!IS_OURS.get() && self.tasks.run(Threads::Program));
        if ran {
            self.end_burst();
            self.stir();
        }
        ran
    }

    /// A number that grows whenever tasks run, unless some are running now or waiting to.
    pub fn task_activity(&self) -> Option<u64> {
        let (ended, woken) = (self.tasks.ended.load(SeqCst), self.tasks.woken.lock());
        (self.tasks.is_idle() && woken.begun == ended).then_some(ended)
    }
}
