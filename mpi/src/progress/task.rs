//! Operations that go on while the program does something else: futures that the wait loop runs when they are woken.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Waker};

use async_task::Runnable;
use crossbeam_queue::SegQueue;

use crate::Mpi;

/// Dropping it cancels the future; `detach` lets that run to its end.
pub(crate) type Task<T> = async_task::Task<T>;

/// The waker of a future that is polled again and again in any case. A static has one address, which tells it apart.
pub(crate) static NO_WAKER: &Waker = Waker::noop();

/// Polls such a future once.
#[inline(always)]
pub(crate) fn output_now<F: Future + ?Sized>(future: Pin<&mut F>) -> Option<F::Output> {
    if let Poll::Ready(output) = future.poll(&mut Context::from_waker(NO_WAKER)) { Some(output) } else { None }
}

/// The tasks that have been woken, by whichever thread.
#[derive(Default)]
pub(crate) struct Tasks {
    woken: Arc<SegQueue<Runnable>>,
    /// How many batches of them have begun to run, and how many have ended.
    begun: AtomicU64,
    ended: AtomicU64,
}

impl Tasks {
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.woken.is_empty()
    }

    /// A number that grows whenever tasks run, unless some are running now or waiting to.
    pub fn activity(&self) -> Option<u64> {
        let ended = self.ended.load(SeqCst);
        (self.is_idle() && self.begun.load(SeqCst) == ended).then_some(ended)
    }
}

impl Mpi {
    /// Starts a task, which runs here until it first has to wait.
    pub(crate) fn spawn<T: Send + 'static>(&self, future: impl Future<Output = T> + Send + 'static) -> Task<T> {
        let woken = Arc::clone(&self.tasks.woken);
        let (runnable, task) = async_task::spawn(future, move |runnable| woken.push(runnable));
        runnable.run();
        self.end_burst();
        task
    }

    #[inline(always)]
    pub(super) fn run_tasks(&self) -> bool {
        !self.tasks.is_idle() && self.run_woken_tasks()
    }

    #[inline(never)]
    fn run_woken_tasks(&self) -> bool {
        self.tasks.begun.fetch_add(1, SeqCst);
        // Only those that are there now, so that a task which wakes itself cannot hold the turn.
        for runnable in (0..self.tasks.woken.len()).map_while(|_| self.tasks.woken.pop()) {
            runnable.run();
        }
        self.end_burst();
        self.tasks.ended.fetch_add(1, SeqCst);
        self.stir();
        true
    }
}
