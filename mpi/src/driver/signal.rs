//! State that tasks can wait on.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

/// A value, and the tasks that want to hear when it changes.
#[derive(Default)]
pub(crate) struct Signal<T>(Mutex<(T, Vec<Waker>)>);

impl<T> Signal<T> {
    pub fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.0.lock().0)
    }

    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let (value, waiting) = &mut *self.0.lock();
        waiting.drain(..).for_each(Waker::wake);
        change(value)
    }

    /// Waits until `check` gives a value. What it changes wakes nobody.
    pub async fn until<R>(&self, mut check: impl FnMut(&mut T) -> Option<R>) -> R {
        poll_fn(|context| {
            let (value, waiting) = &mut *self.0.lock();
            check(value).map_or_else(
                || {
                    if !waiting.iter().any(|known| known.will_wake(context.waker())) {
                        waiting.push(context.waker().clone());
                    }
                    Poll::Pending
                },
                Poll::Ready,
            )
        })
        .await
    }
}
